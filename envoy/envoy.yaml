# Written by `fusebox render`.
#
#   client -> edge role -> provider                            a whole reply's first attempt
#                       -> pipe listener                       the response to a stream or a hedged request
#             edge role -> lanes listener -> provider          every other attempt
#
# The filter owns every deadline, so the routes have no timeout.

admin:
  address: { socket_address: { address: "127.0.0.1", port_value: 9901 } }
  # The rest of this interface could stop Envoy, or make it log keys.
  allow_paths:
  - { exact: /stats }
  - { prefix: "/stats?" }
  - { exact: /stats/prometheus }
  - { prefix: "/stats/prometheus?" }
  - { exact: /ready }
  - { prefix: "/ready?" }

static_resources:
  listeners:
  - name: fusebox
    address: { socket_address: { address: "0.0.0.0", port_value: 10000 } }
    traffic_direction: INBOUND
    # Room to read an agent's request in one go. Beyond that, what a slow client has not read stays where the filter can count it.
    per_connection_buffer_limit_bytes: 262144
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: fusebox
          preserve_external_request_id: true
          # nginx speaks HTTP/1.0 to its upstreams unless it is told otherwise.
          http_protocol_options: { accept_http_10: true, default_host_for_http_10: localhost }
          http2_protocol_options: { initial_stream_window_size: 262144 }
          request_headers_timeout: 60s
          # Lets the filter tell a WebSocket client to use HTTP. Envoy's own answer would be 403.
          upgrade_configs: [{ upgrade_type: websocket }]
          # A backstop. Keep it above the longest deadline plus timeouts.idle.
          stream_idle_timeout: 900s
          http_filters:
          - name: fusebox
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm
              config:
                name: fusebox-edge
                root_id: edge
                allow_on_headers_stop_iteration: true
                failure_policy: FAIL_RELOAD
                vm_config: { vm_id: fusebox, runtime: envoy.wasm.runtime.v8, code: { local: { filename: "/usr/local/share/fusebox/fusebox.wasm" } } }
                # You can edit this JSON. To change a value that "rendered" repeats, run `fusebox render` again.
                configuration:
                  "@type": type.googleapis.com/google.protobuf.StringValue
                  value: |
                    {
                      "$schema": "./fusebox.schema.json",
                      "providers": {
                        "primary": { "base_url": "http://127.0.0.1:10001/v1" },
                        "backup":  { "base_url": "http://127.0.0.1:10002/v1" }
                      },
                      "targets": {
                        "primary": { "provider": "primary", "model": "demo-large", "price": { "input": 2, "output": 8 } },
                        "backup":  { "provider": "backup", "model": "demo-small", "price": { "input": 0.28, "output": 0.42 } }
                      },
                      "routes": {
                        "*": { "targets": ["primary", "backup"] }
                      },
                      "baseline_price": { "input": 2, "output": 8 },
                      "breaker": { "failure_threshold": 5, "recovery_timeout": "12s" },
                      "timeouts": { "first_token": "120s", "response": "300s" },
                      "rendered": { "buffer_bytes": 138412032, "callers": "anyone", "idle_timeout_ms": 900000, "listeners": true, "placement": "full",
                        "providers": {
                          "backup": {"origin":"http://127.0.0.1:10002"},
                          "primary": {"origin":"http://127.0.0.1:10001"} } }
                    }
          - { name: envoy.filters.http.router, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router, suppress_envoy_headers: true, dynamic_stats: false } }
          # Edge replaces every request header, so a client cannot choose the cluster.
          route_config:
            virtual_hosts:
            - name: fusebox
              domains: ["*"]
              request_body_buffer_limit: 138412032
              typed_per_filter_config: { fusebox-headers: { "@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true } }
              routes:
              - { name: fusebox_direct, match: { prefix: / }, route: { cluster_header: x-fusebox-cluster, timeout: 0s },
                  request_headers_to_remove: [x-fusebox-cluster, x-forwarded-proto] }
          # One JSON line for each API request, as edge wrote it.
          access_log:
          - name: fusebox
            typed_config: { "@type": type.googleapis.com/envoy.extensions.access_loggers.stream.v3.StdoutAccessLog,
              log_format: { omit_empty_values: true, text_format_source: { inline_string: "%FILTER_STATE(wasm.fusebox_log:PLAIN)%" } } }

  # Neither of these two has a socket. Their vm_config must equal that of the filter `fusebox`, since the three meet in one VM.
  - name: fusebox_pipe
    internal_listener: {}
    filter_chains:
    - filters:
      - { name: fusebox-pipe, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm, config: {
          name: fusebox-pipe, root_id: pipe, allow_on_headers_stop_iteration: true, failure_policy: FAIL_RELOAD,
          vm_config: { vm_id: fusebox, runtime: envoy.wasm.runtime.v8, code: { local: { filename: "/usr/local/share/fusebox/fusebox.wasm" } } } } } }
      - { name: envoy.filters.network.echo, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.network.echo.v3.Echo } }
  - name: fusebox_lanes
    internal_listener: {}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: fusebox_lanes
          codec_type: HTTP2
          delayed_close_timeout: 0s
          generate_request_id: false
          stream_idle_timeout: 0s
          http_filters:
          - { name: fusebox-lane, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm, config: {
              name: fusebox-lane, root_id: lane, allow_on_headers_stop_iteration: true, failure_policy: FAIL_RELOAD,
              vm_config: { vm_id: fusebox, runtime: envoy.wasm.runtime.v8, code: { local: { filename: "/usr/local/share/fusebox/fusebox.wasm" } } } } } }
          - { name: envoy.filters.http.router, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router, suppress_envoy_headers: true, dynamic_stats: false } }
          route_config: { virtual_hosts: [{ name: fusebox_lanes, domains: ["*"], request_body_buffer_limit: 138412032,
            typed_per_filter_config: { fusebox-hold: { "@type": type.googleapis.com/envoy.config.route.v3.FilterConfig, disabled: true } },
            routes: [{ name: fusebox_lane, match: { prefix: / }, route: { cluster_header: x-fusebox-cluster, timeout: 0s },
              request_headers_to_remove: [x-fusebox-cluster, x-forwarded-proto] }] }] }

  clusters:
  - name: fusebox_pipe
    load_assignment: { cluster_name: fusebox_pipe, endpoints: [{ lb_endpoints: [{ endpoint: { address: {
      envoy_internal_address: { server_listener_name: fusebox_pipe } } } }] }] }
    per_connection_buffer_limit_bytes: 65536
    circuit_breakers: { thresholds: [{ max_connections: 1000000, max_pending_requests: 1000000, max_requests: 1000000, max_retries: 1000000 }] }
    typed_extension_protocol_options: { envoy.extensions.upstreams.http.v3.HttpProtocolOptions: { explicit_http_config: { http_protocol_options: {} },
      "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions,
      common_http_protocol_options: { idle_timeout: 10s, max_headers_count: 200, max_response_headers_kb: 96 } } }
  - name: fusebox_lanes
    load_assignment: { cluster_name: fusebox_lanes, endpoints: [{ lb_endpoints: [{ endpoint: { address: {
      envoy_internal_address: { server_listener_name: fusebox_lanes } } } }] }] }
    per_connection_buffer_limit_bytes: 65536
    circuit_breakers: { thresholds: [{ max_connections: 1000000, max_pending_requests: 1000000, max_requests: 1000000, max_retries: 1000000 }] }
    typed_extension_protocol_options: { envoy.extensions.upstreams.http.v3.HttpProtocolOptions: { explicit_http_config: { http2_protocol_options: {} },
      "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions,
      common_http_protocol_options: { idle_timeout: 10s, max_requests_per_connection: 200 } } }

  - name: "backup"
    load_assignment: { cluster_name: "backup", endpoints: [{ lb_endpoints: [{ endpoint: { address: {
      socket_address: { address: "127.0.0.1", port_value: 10002 } } } }] }] }
    upstream_connection_options: { tcp_keepalive: { keepalive_time: 30, keepalive_interval: 10, keepalive_probes: 3 } }
    per_connection_buffer_limit_bytes: 262144
    circuit_breakers: { thresholds: [{ max_connections: 1000000, max_pending_requests: 1000000, max_requests: 1000000, max_retries: 1000000 }] }
    typed_extension_protocol_options: { envoy.extensions.upstreams.http.v3.HttpProtocolOptions: { explicit_http_config: { http_protocol_options: {} },
      "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions, common_http_protocol_options: { idle_timeout: 50s }, http_filters: [
        { name: fusebox-headers, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation,
          mutations: { request_mutations: [{ remove_on_match: { key_matcher: { prefix: x-envoy- } } }] } } },
        { name: fusebox-hold, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm, config: {
          name: fusebox-hold, root_id: hold, allow_on_headers_stop_iteration: true, failure_policy: FAIL_RELOAD,
          configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: "138412032" },
          vm_config: { vm_id: fusebox-helpers, runtime: envoy.wasm.runtime.v8, code: { local: { filename: "/usr/local/share/fusebox/fusebox.wasm" } } } } } },
        { name: envoy.filters.http.upstream_codec, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec } }] } }

  - name: "primary"
    load_assignment: { cluster_name: "primary", endpoints: [{ lb_endpoints: [{ endpoint: { address: {
      socket_address: { address: "127.0.0.1", port_value: 10001 } } } }] }] }
    upstream_connection_options: { tcp_keepalive: { keepalive_time: 30, keepalive_interval: 10, keepalive_probes: 3 } }
    per_connection_buffer_limit_bytes: 262144
    circuit_breakers: { thresholds: [{ max_connections: 1000000, max_pending_requests: 1000000, max_requests: 1000000, max_retries: 1000000 }] }
    typed_extension_protocol_options: { envoy.extensions.upstreams.http.v3.HttpProtocolOptions: { explicit_http_config: { http_protocol_options: {} },
      "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions, common_http_protocol_options: { idle_timeout: 50s }, http_filters: [
        { name: fusebox-headers, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.header_mutation.v3.HeaderMutation,
          mutations: { request_mutations: [{ remove_on_match: { key_matcher: { prefix: x-envoy- } } }] } } },
        { name: fusebox-hold, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.wasm.v3.Wasm, config: {
          name: fusebox-hold, root_id: hold, allow_on_headers_stop_iteration: true, failure_policy: FAIL_RELOAD,
          configuration: { "@type": type.googleapis.com/google.protobuf.StringValue, value: "138412032" },
          vm_config: { vm_id: fusebox-helpers, runtime: envoy.wasm.runtime.v8, code: { local: { filename: "/usr/local/share/fusebox/fusebox.wasm" } } } } } },
        { name: envoy.filters.http.upstream_codec, typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec } }] } }

bootstrap_extensions:
- { name: envoy.bootstrap.internal_listener, typed_config: {
    "@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener, buffer_size_kb: 64 } }

overload_manager:
  resource_monitors:
  - name: envoy.resource_monitors.global_downstream_max_connections
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.resource_monitors.downstream_connections.v3.DownstreamConnectionsConfig
      max_active_downstream_connections: 100000

stats_config:
  stats_tags: [
    { tag_name: route, regex: '^wasmcustom\.fusebox_.*?(;route=([^;]*);)' }, { tag_name: target, regex: '^wasmcustom\.fusebox_.*?(;target=([^;]*);)' },
    { tag_name: outcome, regex: '^wasmcustom\.fusebox_.*?(;outcome=([^;]*);)' }, { tag_name: reason, regex: '^wasmcustom\.fusebox_.*?(;reason=([^;]*);)' },
    { tag_name: type, regex: '^wasmcustom\.fusebox_.*?(;type=([^;]*);)' }, { tag_name: tenant, regex: '^wasmcustom\.fusebox_.*?(;tenant=([^;]*);)' },
    { tag_name: field, regex: '^wasmcustom\.fusebox_.*?(;field=([^;]*);)' }, { tag_name: namespace, regex: '^wasmcustom\.fusebox_.*?(;namespace=([^;]*);)' },
    { tag_name: model, regex: '^wasmcustom\.fusebox_.*?(;model=([^;]*);)' }]
  histogram_bucket_settings:
  - { match: { prefix: wasmcustom.fusebox_ }, buckets: [25, 50, 100, 250, 500, 1000, 2500, 5000, 10000, 20000, 30000, 60000, 120000, 300000, 600000] }
