# envoy.yaml on the official Envoy image, in front of two demo providers. `make docker` starts it.
name: fusebox

# envoy.yaml looks for its providers on 127.0.0.1, so they share the gateway's network.
x-demo-provider: &demo-provider
  image: fusebox
  pull_policy: never
  network_mode: service:gateway
  # As process 1 it would ignore SIGTERM.
  init: true

services:
  gateway:
    image: fusebox
    pull_policy: build
    build: { context: .., dockerfile: envoy/Dockerfile }
    # On loopback only: nothing here asks for a key. The second port is the primary's, to break it from outside.
    ports:
    - 127.0.0.1:10000:10000
    - 127.0.0.1:10001:10001
  primary:
    <<: *demo-provider
    command: [fusebox, demo-provider, --name, primary, --listen, "0.0.0.0:10001"]
  backup:
    <<: *demo-provider
    command: [fusebox, demo-provider, --name, backup, --listen, "127.0.0.1:10002"]
