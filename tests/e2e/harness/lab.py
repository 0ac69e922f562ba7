"""Starts providers and gateways, and stops them all."""

import json
import ssl
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import count
from pathlib import Path
from socketserver import BaseServer
from typing import Any, ClassVar, Literal, Self, TypeVar

import trustme

from . import drop_in, system
from .gateway import ENVOY_FLAGS, Gateway
from .provider import Provider
from .system import Json
from .warm import WarmGateway

G = TypeVar("G", bound=Gateway)
Mode = Literal["full", "drop_in", "filter_alone", "run"]
# The flags of `fusebox render` for each mode that is pasted into another configuration.
DROP_IN_FLAGS = {"drop_in": ["--drop-in"], "filter_alone": ["--drop-in", "--with-listeners=false"]}


def chain(*providers: Provider, route: Json | None = None, **top_level: Any) -> Json:
    """A configuration in which the route `*` tries the providers in order.

    Provider `a` has the target `a`, with the model `a-model`, at $1 for input and $2 for output.
    """
    price = {"input": 1, "output": 2}
    return {
        "providers": {each.name: {"base_url": each.url} for each in providers},
        "targets": {
            each.name: {"provider": each.name, "model": f"{each.name}-model", "price": dict(price)}
            for each in providers
        },
        "routes": {"*": {"targets": [each.name for each in providers], **(route or {})}},
        **top_level,
    }


def without_checks(config: Json) -> Json:
    """The same with no call of the gateway's own, except where the configuration asks for one.

    A gateway that outlives a test, or whose provider holds a call, would else add to the requests that a test counts.
    """
    targets = {name: {"check_every": "off", **target} for name, target in config.get("targets", {}).items()}
    return config | {"targets": targets, "breaker": {"detect_hangs": False, **config.get("breaker", {})}}


class Lab:
    _open: ClassVar[list["Lab"]] = []

    def __init__(self, directory: Path, *, is_shared: bool = False) -> None:
        """The gateways of a lab that several tests share make no checks."""
        self.directory = directory
        self._is_shared = is_shared
        self.staged: Gateway | None = None
        self._gateways: list[Gateway] = []
        self._cleanup = ExitStack()
        self._numbers = count()

    def __enter__(self) -> Self:
        Lab._open.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        Lab._open.remove(self)
        self._cleanup.close()
        if not Lab._open:
            system.release_ports()
        for gateway in self._gateways:
            gateway.assert_sound()

    def on_exit(self, stop: Callable[[], object]) -> None:
        self._cleanup.callback(stop)

    def serve(self, server: BaseServer) -> None:
        """Runs it on a thread until the lab closes, which then waits for one poll."""
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}).start()
        self.on_exit(server.server_close)
        self.on_exit(server.shutdown)

    @classmethod
    def live_gateways(cls) -> list[Gateway]:
        return [gateway for lab in cls._open for gateway in lab._gateways]

    @cached_property
    def _authority(self) -> trustme.CA:
        return trustme.CA()

    @cached_property
    def ca_file(self) -> str:
        """The authority that signs this lab's certificates."""
        self._authority.cert_pem.write_to_path(self.directory / "ca.pem")
        return str(self.directory / "ca.pem")

    def tls_flags(self, *names: str) -> list[str]:
        """`--tls-cert` and `--tls-key` for a new certificate with these host names or addresses."""
        path = self.directory / f"server-{next(self._numbers)}.pem"
        self._authority.issue_cert(*names).private_key_and_cert_chain_pem.write_to_path(path)
        return ["--tls-cert", str(path), "--tls-key", str(path)]

    def provider(self, name: str = "a", *, port: int = 0, tls_names: Sequence[str] = (), **behaviour: Any) -> Provider:
        """With `tls_names` it serves TLS, with a certificate for those names that `ca_file` vouches for."""
        argv = [str(system.command()), "demo-provider", "--name", name, "--listen", f"127.0.0.1:{port}"]
        trust = None
        if tls_names:
            argv += self.tls_flags(*tls_names)
            trust = ssl.create_default_context(cafile=self.ca_file)
            trust.check_hostname = False
        process = self._cleanup.enter_context(subprocess.Popen(argv, stdout=subprocess.PIPE, text=True))
        self._cleanup.callback(system.stop, process)
        url = process.stdout.readline().strip() if process.stdout else ""
        assert url, "the demo provider did not start"
        provider = Provider(name, url, trust)
        if behaviour:
            provider.always(**behaviour)
        return provider

    def providers(self, *names: str) -> list[Provider]:
        return [self.provider(name) for name in names]

    def dead_provider(self, name: str) -> Provider:
        """Refuses connections, until `provider(name, port=dead.port)` brings it to life."""
        return Provider(name, f"http://127.0.0.1:{system.free_port()}/v1")

    def prepare(self, config: Json | None = None, **options: Any) -> Gateway:
        """A gateway with ports, a directory and a configuration file, for `launch` or `launch_envoy` to start."""
        return self._prepare(Gateway, config, **options)

    def _prepare(self, kind: type[G], config: Json | None, **options: Any) -> G:
        directory = self.directory / f"gateway-{next(self._numbers)}"
        directory.mkdir()
        gateway = kind(directory, **options)
        if config is not None:
            gateway.config_file.write_text(json.dumps(without_checks(config) if self._is_shared else config, indent=2))
            gateway.prefix = config.get("mount", {}).get("prefix", "")
        return gateway

    def launch(self, gateway: Gateway, argv: Sequence[object], env: Mapping[str, str] | None = None) -> Gateway:
        gateway.start(argv, env)
        self._cleanup.callback(gateway.stop)
        gateway.wait_until_ready()
        self._gateways.append(gateway)
        return gateway

    def launch_envoy(
        self, gateway: Gateway, bootstrap: str, env: Mapping[str, str] | None = None, workers: int = 2
    ) -> Gateway:
        (gateway.directory / "envoy.yaml").write_text(bootstrap)
        return self.launch(gateway, [system.envoy(), "-c", "envoy.yaml", "--concurrency", workers, *ENVOY_FLAGS], env)

    def gateway(
        self,
        config: Json,
        *,
        mode: Mode = "full",
        live: bool = False,
        own_process: bool = False,
        workers: int = 2,
        env: Mapping[str, str] | None = None,
        args: Sequence[str] = (),
        drain_timeout: str = "5s",
        tls: bool = False,
        module: Path | None = None,
        allow_traps: bool = False,
        edit: Callable[[Json], object] | None = None,
        open_admin: bool = False,
        jwt: bool = False,
        app_port: int | None = None,
    ) -> Gateway:
        """`args` go to `fusebox run` or `render`. `jwt` and `app_port` are for the dropped-in modes.

        An Envoy of its own needs `open_admin` for pages such as /config_dump.
        """
        dropped_in = mode in DROP_IN_FLAGS
        assert dropped_in or not (jwt or app_port), "jwt and app_port need a dropped-in mode"
        is_warm = not (mode == "run" or own_process)
        assert is_warm or not live, "live needs a warm Envoy"
        trust = ssl.create_default_context(cafile=self.ca_file) if tls else None
        gateway = self._prepare(WarmGateway if is_warm else Gateway, config, trust=trust, allow_traps=allow_traps)
        module = module or system.shipped_module()
        flags = [gateway.config_file, "--module", module, *args]
        flags += DROP_IN_FLAGS[mode] if dropped_in else gateway.open_admin() if open_admin else gateway.addresses()
        flags += self.tls_flags("127.0.0.1") if tls and "--tls-cert" not in args else []
        if mode == "run":
            assert edit is None, "`fusebox run` writes its own bootstrap"
            argv = [system.command(), "run", "--workers", workers, "--drain-timeout", drain_timeout, *flags]
            self.launch(gateway, argv, env)
            system.wait_until(lambda: "fusebox: serving" in gateway.log(), "`fusebox run` to say that it serves")
            return gateway

        rendered = system.fusebox("render", *flags, env=env)
        assert rendered.returncode == 0, rendered.stderr
        if not (is_warm or dropped_in or edit):
            return self.launch_envoy(gateway, rendered.stdout, env, workers)
        bootstrap = system.read_yaml(rendered.stdout)
        if dropped_in:
            ports = {"port": gateway.port, "admin_port": gateway.admin_port, "app_port": app_port or system.free_port()}
            bootstrap = drop_in.paste(bootstrap, jwt=jwt, **ports)
        if edit:
            edit(bootstrap)
        if not isinstance(gateway, WarmGateway):
            return self.launch_envoy(gateway, json.dumps(bootstrap, ensure_ascii=False), env, workers)
        gateway.load(bootstrap, module, env or {}, workers, live=live)
        self._cleanup.callback(gateway.stop)
        self._gateways.append(gateway)
        return gateway
