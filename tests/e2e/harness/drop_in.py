"""Somebody's existing Envoy configuration, and the pasting of `fusebox render --drop-in` into it.

The virtual host `gateway` takes every host but `other.example`. It answers `/app` itself, and sends every other path to
the cluster `app` (as `other.example` does with all paths), which is `app_port` or else refuses connections.
With `jwt`, every request to `gateway` needs a token, whose claim `tenant` is copied to TENANT_HEADER and whose claims
are under JWT_METADATA.
"""

import base64
import json
from typing import Any

import jwt as pyjwt

from .bootstrap import connection_manager
from .system import Json, read_yaml

TENANT_HEADER = "x-tenant"
JWT_METADATA = ["envoy.filters.http.jwt_authn", "claims"]
_ISSUER = "https://issuer.example"
_SIGNING_KEY = b"a key that signs only test tokens"

_EXISTING = """
admin:
  address: { socket_address: { address: 127.0.0.1, port_value: %(admin_port)d } }
static_resources:
  listeners:
  - name: ingress
    address: { socket_address: { address: 127.0.0.1, port_value: %(port)d } }
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: ingress
          use_remote_address: true
          http_filters:
          - name: envoy.filters.http.cors
            typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.Cors }
          - name: envoy.filters.http.router
            typed_config: { "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router }
          route_config:
            virtual_hosts:
            - name: gateway
              domains: ["*"]
              response_headers_to_add: [{ header: { key: strict-transport-security, value: max-age=60 } }]
              typed_per_filter_config:
                envoy.filters.http.cors:
                  "@type": type.googleapis.com/envoy.extensions.filters.http.cors.v3.CorsPolicy
                  allow_origin_string_match: [{ exact: "https://app.example" }]
              routes:
              - match: { path: /app }
                direct_response: { status: 200, body: { inline_string: the app } }
              - match: { prefix: / }
                route: { cluster: app }
            - name: other
              domains: [other.example]
              routes:
              - match: { prefix: / }
                route: { cluster: app }
  clusters:
  - name: app
    load_assignment:
      cluster_name: app
      endpoints:
      - lb_endpoints:
        - endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: %(app_port)d } } }
"""


def token(**claims: Any) -> str:
    return pyjwt.encode({"iss": _ISSUER, **claims}, _SIGNING_KEY, algorithm="HS256")


def _jwt_authn() -> Json:
    key = {"kty": "oct", "alg": "HS256", "k": base64.urlsafe_b64encode(_SIGNING_KEY).decode().rstrip("=")}
    provider = {
        "issuer": _ISSUER,
        "local_jwks": {"inline_string": json.dumps({"keys": [key]})},
        "payload_in_metadata": JWT_METADATA[1],
        "claim_to_headers": [{"header_name": TENANT_HEADER, "claim_name": "tenant"}],
    }
    other_host = {"name": ":authority", "string_match": {"exact": "other.example"}}
    return {
        "name": JWT_METADATA[0],
        "typed_config": {
            "@type": "type.googleapis.com/envoy.extensions.filters.http.jwt_authn.v3.JwtAuthentication",
            "providers": {"test": provider},
            "rules": [
                {"match": {"prefix": "/", "headers": [other_host]}},
                {"match": {"prefix": "/"}, "requires": {"provider_name": "test"}},
            ],
        },
    }


def paste(parts: Json, *, port: int, admin_port: int, app_port: int, jwt: bool) -> Json:
    bootstrap: Json = read_yaml(_EXISTING % {"port": port, "admin_port": admin_port, "app_port": app_port})
    manager = connection_manager(bootstrap)
    manager["http_filters"][-1:-1] = ([_jwt_authn()] if jwt else []) + parts["http_filters"]
    manager["route_config"]["virtual_hosts"][0]["routes"][:0] = parts["routes"]
    manager |= {field: parts[field] for field in ("tracing", "request_id_extension") if field in parts}
    manager["access_log"] = parts.get("access_log", [])
    bootstrap["static_resources"]["clusters"] += parts["clusters"]
    bootstrap["static_resources"]["listeners"] += parts.get("listeners", [])
    bootstrap["bootstrap_extensions"] = parts.get("bootstrap_extensions", [])
    bootstrap["stats_config"] = parts["stats_config"]
    return bootstrap
