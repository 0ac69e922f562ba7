"""The gateways that are compared. Each is given two providers, and plain Envoy uses the first."""

import json
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from harness import PATHS, ROOT, Json, free_port
from harness.system import command, envoy, shipped_module

from .rig import GATEWAY_CORE, server


@dataclass
class Setup:
    directory: Path
    ports: tuple[int, int]
    cores: Sequence[int] = (GATEWAY_CORE,)
    # For Fusebox alone.
    settings: Json = field(default_factory=dict)
    target_settings: Json = field(default_factory=dict)
    has_access_log: bool = True
    module: Path | None = None

    @property
    def urls(self) -> dict[str, str]:
        return {name: f"http://127.0.0.1:{port}/v1" for name, port in zip("ab", self.ports, strict=True)}


@dataclass
class Contender:
    url: str
    pid: int
    model: str = "m"


# Its router has the settings of Fusebox's.
_PLAIN = """
static_resources:
  listeners:
  - address: { socket_address: { address: 127.0.0.1, port_value: %(port)d } }
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: plain
          http_filters:
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
              suppress_envoy_headers: true
              dynamic_stats: false
          route_config:
            virtual_hosts:
            - { name: plain, domains: ["*"], routes: [{ match: { prefix: / }, route: { cluster: a, timeout: 0s } }] }
  clusters:
  - name: a
    circuit_breakers: { thresholds: [{ max_connections: 100000, max_pending_requests: 100000, max_requests: 100000 }] }
    load_assignment:
      cluster_name: a
      endpoints:
      - lb_endpoints: [{ endpoint: { address: { socket_address: { address: 127.0.0.1, port_value: %(upstream)d } } } }]
"""

_TENSORZERO = """
[gateway]
disable_pseudonymous_usage_analytics = true
observability.enabled = false
[models.m]
routing = ["a", "b"]
providers.a = { type = "openai", model_name = "m", api_base = "%(a)s", api_key_location = "none" }
providers.b = { type = "openai", model_name = "m", api_base = "%(b)s", api_key_location = "none" }
"""
# It picks its own port, so a second one is opened to say that it has written that down.
_START_TENSORZERO = """
import pathlib, signal, socket, sys
from tensorzero.tensorzero import _start_http_gateway
gateway = _start_http_gateway(
    config_file="tensorzero.toml", clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False)
pathlib.Path("tensorzero.url").write_text(gateway.base_url)
ready = socket.create_server(("127.0.0.1", int(sys.argv[1])))
signal.pause()
"""


@contextmanager
def _envoy(setup: Setup, bootstrap: str, port: int) -> Iterator[Contender]:
    file = setup.directory / f"{port}.yaml"
    file.write_text(bootstrap)
    argv = [envoy(), "-c", file, "--concurrency", len(setup.cores), "--disable-hot-restart", "--log-level", "warn"]
    with server(argv, setup.directory, port, setup.cores, {"KEY": "bench"}) as pid:
        yield Contender(f"http://127.0.0.1:{port}{PATHS['chat']}", pid)


def plain(setup: Setup) -> AbstractContextManager[Contender]:
    port = free_port()
    return _envoy(setup, _PLAIN % {"port": port, "upstream": setup.ports[0]}, port)


def ours(setup: Setup, prefix: Path | None = None) -> AbstractContextManager[Contender]:
    """With `prefix`, the version that is installed there."""
    target = {"price": {"input": 2, "output": 8}, **setup.target_settings}
    config = {
        "providers": {name: {"base_url": url, "api_key_env": "KEY"} for name, url in setup.urls.items()},
        "targets": {name: {"provider": name, **target} for name in setup.urls},
        "routes": {"m": {"targets": list(setup.urls)}},
        **setup.settings,
    }
    port, file = free_port(), setup.directory / "fusebox.json"
    file.write_text(json.dumps(config))
    addresses = ["--listen", f"127.0.0.1:{port}", "--admin", f"127.0.0.1:{free_port()}"]
    log = ["--access-log", str(setup.directory / f"{port}.jsonl") if setup.has_access_log else "off"]
    module = ["--module", str(prefix / "share/fusebox/fusebox.wasm" if prefix else setup.module or shipped_module())]
    argv = [str(prefix / "bin/fusebox" if prefix else command()), "render", str(file), *addresses, *log, *module]
    argv += ["--state-dir", "off"]
    rendered = subprocess.run(argv, capture_output=True, text=True, check=False)
    if rendered.returncode != 0:
        raise SystemExit(rendered.stderr)
    return _envoy(setup, rendered.stdout, port)


@contextmanager
def tensorzero(setup: Setup) -> Iterator[Contender]:
    (setup.directory / "tensorzero.toml").write_text(_TENSORZERO % setup.urls)
    ready = free_port()
    argv = [ROOT / ".tools/tensorzero/bin/python", "-c", _START_TENSORZERO, ready]
    with server(argv, setup.directory, ready, setup.cores, {"RUST_LOG": "error"}) as pid:
        url = (setup.directory / "tensorzero.url").read_text().rstrip("/")
        yield Contender(f"{url}/chat/completions", pid, "tensorzero::model_name::m")


@contextmanager
def litellm(setup: Setup) -> Iterator[Contender]:
    models = [
        {"model_name": name, "litellm_params": {"model": "openai/m", "api_base": url, "api_key": "bench"}}
        for name, url in setup.urls.items()
    ]
    config = {"model_list": models, "litellm_settings": {"telemetry": False, "fallbacks": [{"a": ["b"]}]}}
    (setup.directory / "litellm.yaml").write_text(json.dumps(config))
    port = free_port()
    argv = [ROOT / ".tools/litellm/bin/litellm", "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port]
    env = {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_LOG": "ERROR", "LITELLM_MASTER_KEY": "bench"}
    with server([*argv, "--telemetry", "False"], setup.directory, port, setup.cores, env) as pid:
        yield Contender(f"http://127.0.0.1:{port}{PATHS['chat']}", pid, "a")


Starter = Callable[[Setup], AbstractContextManager[Contender]]
PEERS: dict[str, Starter] = {"tensorzero": tensorzero, "litellm": litellm}
