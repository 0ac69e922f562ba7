#!/usr/bin/env bash
# Builds envoy/Dockerfile with buildah, and checks that the image fails over as its own user. It needs no Docker engine
# and no registry: the base images are stand-ins, made from Debian and this machine's Rust and Envoy.
# Usage, as root: image-test.sh ENVOY_BINARY [OUTPUT_DIR], where OUTPUT_DIR gets a copy of the image's /usr/local.
set -euo pipefail
cd "$(dirname "$0")/.."
envoy=$1 output=${2:-}

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
# The stand-ins bear the real images' names, so they are kept out of the machine's own store.
export BUILDAH_ISOLATION=chroot TMPDIR=$work
buildah=(buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs)
{ read -r rust_image && read -r envoy_image; } < <(awk '$1 == "FROM" { print $2 }' envoy/Dockerfile)

# Makes the image $1 from the folder $2, with the settings that follow.
commit() {
  local container
  container=$("${buildah[@]}" from scratch)
  "${buildah[@]}" add --quiet "$container" "$2" /
  "${buildah[@]}" config "${@:3}" "$container"
  "${buildah[@]}" commit --quiet --rm "$container" "docker.io/$1"
}

echo "making stand-ins for $rust_image and $envoy_image"
root=$work/root
debootstrap --variant=minbase --include=ca-certificates,gcc,libc6-dev,make bookworm "$root" >"$work/log" \
  || { cat "$work/log"; exit 1; }
rm -r "$root"/var/cache/apt/archives/*.deb
path=/usr/local/bin:/usr/bin:/bin

# As in the official image, the user envoy is number 101 and has no home.
install "$envoy" "$root/usr/local/bin/envoy"
groupadd --root "$root" --system --gid 101 envoy
useradd --root "$root" --system --uid 101 --gid 101 --home-dir /nonexistent envoy
mkdir "$root/etc/envoy"
commit "$envoy_image" "$root" --env PATH=$path --entrypoint '["/docker-entrypoint.sh"]'
rm "$root/usr/local/bin/envoy"

toolchain=$(rustc --print sysroot) host=$(rustc --print host-tuple)
(cd "$toolchain" && cp -a --parents bin/{cargo,rustc} lib/*.so* lib/rustlib/{"$host",wasm32-wasip1} "$root/usr/local")
# The crates come with the stand-in, so that the build needs no network.
mkdir "$root/usr/local/cargo"
(cd "$root" && cargo vendor --locked --manifest-path "$OLDPWD/Cargo.toml" crates 2>"$work/log") \
  | sed 's|^directory = .*|directory = "/crates"|' >"$root/usr/local/cargo/config.toml" || { cat "$work/log"; exit 1; }
commit "library/$rust_image" "$root" --env PATH=$path --env CARGO_HOME=/usr/local/cargo
rm -rf --one-file-system "$root"

"${buildah[@]}" build --pull-never --format docker --file envoy/Dockerfile --tag fusebox .

setting() { "${buildah[@]}" inspect --type image --format "$1" fusebox; }
container=$("${buildah[@]}" from --pull-never fusebox)
test -z "$output" || cp -R "$("${buildah[@]}" mount "$container")/usr/local/." "$output"
user=$("${buildah[@]}" run "$container" id -un)
[[ $user == envoy && $(setting '{{.Docker.Config.User}}') =~ ^[1-9][0-9]*:[0-9]+$ ]] \
  || { echo "the image must run as envoy, and name it by number; it runs as $user"; exit 1; }

# The image's own command, beside two demo providers. They get a network of their own, since their ports are fixed,
# and process ids of their own, so that all of them end with the check.
command=$(setting '{{range .Docker.Config.Cmd}}{{.}} {{end}}')
unshare --net --pid --fork --kill-child --mount-proc bash -euc '
  ip link set lo up
  "${@:2}" sh -c "
    fusebox demo-provider --name primary --listen 10001 &
    fusebox demo-provider --name backup --listen 10002 &
    exec $1" </dev/null &
  envoy/check-failover.sh http://127.0.0.1:10000 http://127.0.0.1:10001
' bash "$command" "${buildah[@]}" run "$container"
echo "ok: the image fails over as the user $user"
