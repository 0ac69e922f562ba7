"""A real Redis, a faulty way to it, and gateways that share it."""

import json
import socket
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, Literal

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from . import programs, system
from .gateway import Gateway
from .lab import Lab, without_checks
from .provider import Provider
from .system import Json, wait_until

ADMIN = {"authorization": "Bearer admin-key"}
FLEET = {"redis_url_env": "REDIS_URL"}
# Most of a fleet's tests wait for syncs.
SYNC_SECONDS = 0.1


class Redis:
    """It writes to disk only where `flags` say so. `client` is the default user's."""

    process: subprocess.Popen[bytes]

    def __init__(self, lab: Lab, *flags: object, password: str | None = None) -> None:
        self.port = system.free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.directory = lab.directory / f"redis-{self.port}"
        self.directory.mkdir()
        self._flags = [*flags, *(["--requirepass", password] if password else [])]
        never = Retry(NoBackoff(), 0)
        self.client: Any = redis.Redis("127.0.0.1", self.port, password=password, decode_responses=True, retry=never)
        self.start()
        lab.on_exit(self.kill)

    def start(self) -> None:
        argv = [programs.redis_server(), "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--logfile", "log"]
        self.process = subprocess.Popen([str(arg) for arg in argv + self._flags], cwd=self.directory)

        def answers() -> bool:
            assert self.process.poll() is None, (self.directory / "log").read_text()
            with suppress(redis.ConnectionError):
                return bool(self.client.ping())
            return False

        wait_until(answers, "Redis to start")

    def kill(self) -> None:
        self.client.close()
        self.process.kill()
        self.process.wait()

    def record(self, name: str, prefix: str = "fusebox") -> Json:
        return dict(json.loads(self.client.hget(f"{prefix}:v1:records", name) or "{}"))


Fault = Literal["none", "cut", "silent", "lose_replies", "lose_history_replies"]
# What marks a call that adds something.
DOOMED = {"lose_replies": b'"add":{"', "lose_history_replies": b'"add":[['}


class Wire:
    """A TCP proxy. "cut" closes every connection, and "silent" passes nothing on.

    "lose_replies" lets each batch that adds something reach Redis, and hangs up in place of the reply.
    "lose_history_replies" does the same to each change of the history.
    """

    def __init__(self, lab: Lab, to_port: int) -> None:
        self.fault: Fault = "none"
        self.lost_replies = 0
        self._to_port = to_port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"redis://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()
        lab.on_exit(self._close)

    @contextmanager
    def broken(self, fault: Fault) -> Iterator[None]:
        self.fault = fault
        try:
            yield
        finally:
            self.fault = "none"

    def _close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[self._listener.accept()[0]], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._to_port)) as server:
            doomed = threading.Event()
            threading.Thread(target=self._pass_replies, args=[server, client, doomed], daemon=True).start()
            while (data := client.recv(1 << 16)) and self.fault != "cut":
                if self.fault in DOOMED and DOOMED[self.fault] in data:
                    doomed.set()
                if self.fault != "silent":
                    server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def _pass_replies(self, server: socket.socket, client: socket.socket, doomed: threading.Event) -> None:
        with suppress(OSError):
            while (data := server.recv(1 << 16)) and not doomed.is_set():
                client.sendall(data)
        self.lost_replies += doomed.is_set()
        with suppress(OSError):
            client.shutdown(socket.SHUT_RDWR)


def fleet_health(gateway: Gateway) -> Json:
    return dict(gateway.http.get("/v1/health").json()["fleet"])


def costs(gateway: Gateway) -> Json:
    return dict(gateway.http.get("/v1/costs/summary", headers=ADMIN).json())


def target_status(gateway: Gateway, name: str) -> Json:
    targets = gateway.http.get("/fusebox/status", headers=ADMIN).json()["targets"]
    return dict(next(target for target in targets if target["name"] == name))


def wait_for_syncs(gateways: Sequence[Gateway], count: int) -> None:
    """Waits until each has finished this many more."""
    done = [gateway.stat("fusebox_fleet_syncs_total", outcome="ok") for gateway in gateways]
    for gateway, before in zip(gateways, done, strict=True):

        def is_done(gateway: Gateway = gateway, enough: float = before + count) -> bool:
            return gateway.stat("fusebox_fleet_syncs_total", outcome="ok") >= enough

        wait_until(is_done, f"{count} syncs")


def spread(gateways: Sequence[Gateway]) -> None:
    """Waits for one sync that carries the news out and one that brings it in, beyond those under way."""
    wait_for_syncs(gateways, 2)
    wait_for_syncs(gateways, 2)


def wait_for_fleet(gateways: Sequence[Gateway]) -> None:
    def is_whole() -> bool:
        healths = [fleet_health(gateway) for gateway in gateways]
        return all((each["state"], each["instances"]) == ("connected", len(gateways)) for each in healths)

    wait_until(is_whole, f"a fleet of {len(gateways)}")


@dataclass
class Fleet:
    """Each gateway reaches Redis over the wire with the same index."""

    redis: Redis
    wires: list[Wire]
    gateways: list[Gateway]
    provider: Provider


def fleet_config(provider: Provider, targets: dict[str, Json], **top_level: Any) -> Json:
    """Each target has a route of its name, which falls back on `spare`. An input token costs a tenth of a cent."""
    price = {"input": 1000, "output": 0}
    config = {
        "providers": {name: {"base_url": provider.url, "cluster": "demo"} for name in [*targets, "spare"]},
        "targets": {
            name: {"provider": name, "price": price, **more} for name, more in {**targets, "spare": {}}.items()
        },
        "routes": {name: {"targets": [name, "spare"]} for name in targets},
        "admin_key_env": "ADMIN_KEY",
        "fleet": FLEET | {"sync_interval": f"{SYNC_SECONDS * 1000:.0f}ms"},
        **top_level,
    }
    return without_checks(config)


def join(lab: Lab, config: Json, url: str, env: dict[str, str] | None = None, **options: Any) -> Gateway:
    return lab.gateway(config, env={"REDIS_URL": url, "ADMIN_KEY": "admin-key", **(env or {})}, **options)


def start_fleet(lab: Lab, server: Redis, provider: Provider, configs: Sequence[Json]) -> Fleet:
    """Three gateways. The first can be reconfigured, and the last is the filter alone."""
    wires = [Wire(lab, server.port) for _ in configs]
    ways: list[Json] = [{"live": True}, {}, {"mode": "filter_alone"}]
    gateways = [join(lab, config, wire.url, **way) for config, wire, way in zip(configs, wires, ways, strict=True)]
    wait_for_fleet(gateways)
    return Fleet(server, wires, gateways, provider)
