# The official Envoy image, plus the module, the command and envoy.yaml. Build it from the repository's root.

# The command must run on the Envoy image's glibc 2.35. Built on bookworm it needs 2.34; a newer Debian raises that.
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    make install DESTDIR=/out

FROM envoyproxy/envoy:v1.40.2
COPY --from=build /out/usr/local /usr/local
COPY --chmod=644 envoy/envoy.yaml /etc/envoy/envoy.yaml
# A volume that is mounted here gets this owner.
RUN install -d -o 101 -g 101 /var/lib/fusebox
# The image's own entry point only drops root, and `docker run --user` must work too.
# This is its user envoy, by number, since Kubernetes cannot check a name against runAsNonRoot.
USER 101:101
ENTRYPOINT []
RUN fusebox --version
CMD ["envoy", "--config-path", "/etc/envoy/envoy.yaml", "--disable-hot-restart", "--file-flush-interval-msec", "100", \
     "--log-level", "warn", "--component-log-level", "wasm:info"]
