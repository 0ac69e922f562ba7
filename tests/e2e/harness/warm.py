"""Envoy processes that serve one gateway after another.

Nearly all of an Envoy's start is the compiling of the module. V8 keeps the compiled code for as long as any VM uses it,
so a warm Envoy holds one idle VM, and takes each gateway's listeners and clusters from two watched files. Each gateway
gets new VMs, shared data and stats.
"""

import json
import re
from collections.abc import Mapping
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from . import system
from .bootstrap import objects_with
from .gateway import ENVOY_FLAGS, Gateway
from .system import Json, wait_until

_ACTIVE_VMS = "wasm.envoy.wasm.runtime.v8.active"
_INTERNAL_LISTENERS = {
    "name": "envoy.bootstrap.internal_listener",
    "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener",
        "buffer_size_kb": 64,
    },
}
_FEEDS = {
    "clusters": ("type.googleapis.com/envoy.config.cluster.v3.Cluster", "cluster_manager.cds"),
    "listeners": ("type.googleapis.com/envoy.config.listener.v3.Listener", "listener_manager.lds"),
}
_numbers = count()


class Refused(Exception):
    """Envoy did not accept a gateway's configuration. The message is its log."""


def _fixed_settings(bootstrap: Json) -> Json:
    """What only a new process can change. The two placements differ in none that a test can see, so they share."""
    return {
        "stats_config": bootstrap["stats_config"],
        "bootstrap_extensions": bootstrap["bootstrap_extensions"] or [_INTERNAL_LISTENERS],
    }


class WarmEnvoy(Gateway):
    def __init__(self, settings: Json, workers: int) -> None:
        self._files = TemporaryDirectory(prefix="warm-envoy-")
        super().__init__(Path(self._files.name))
        self.settings, self.workers = settings, workers
        self.is_free = False
        vm = {"runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": str(system.shipped_module())}}}
        service = {
            "@type": "type.googleapis.com/envoy.extensions.wasm.v3.WasmService",
            "singleton": True,
            "config": {"name": "idle", "root_id": "hold", "vm_config": vm},
        }
        idle_vm = {"name": "envoy.bootstrap.wasm", "typed_config": service}
        bootstrap = {
            **settings,
            "bootstrap_extensions": [*settings["bootstrap_extensions"], idle_vm],
            "admin": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": self.admin_port}}},
            "node": {"id": "test", "cluster": "test"},
            "dynamic_resources": {
                f"{kind[0]}ds_config": {"path_config_source": {"path": str(self._write(kind, []))}} for kind in _FEEDS
            },
        }
        (self.directory / "envoy.json").write_text(json.dumps(bootstrap))
        self.start([system.envoy(), "-c", "envoy.json", "--concurrency", workers, "--drain-time-s", 0, *ENVOY_FLAGS])
        _pool.append(self)
        self.wait_until_ready()
        self._idle_vms = self.envoy_stat(_ACTIVE_VMS)

    def _write(self, kind: str, resources: list[Json]) -> Path:
        staged = self.directory / "staged"
        typed = [{"@type": _FEEDS[kind][0], **resource} for resource in resources]
        staged.write_text(json.dumps({"resources": typed}, ensure_ascii=False))
        return staged.replace(self.directory / f"{kind}.json")

    def _publish(self, kind: str, resources: list[Json]) -> None:
        prefix = f"{_FEEDS[kind][1]}.update_"

        def updates() -> dict[str, int]:
            return self.envoy_stats(re.escape(prefix) + "(success|rejected|failure)")

        before = updates()
        self._write(kind, resources)
        wait_until(lambda: updates() != before, f"Envoy to read its {kind}")
        if updates()[f"{prefix}success"] == before[f"{prefix}success"]:
            raise Refused(kind)

    def load(self, listeners: list[Json], clusters: list[Json]) -> None:
        """Returns once every worker listens."""
        listening = "listener_manager.listener_create_success"
        before = self.envoy_stat(listening)

        def listen(listeners: list[Json]) -> None:
            self._publish("listeners", listeners)
            wait_until(lambda: self.envoy_stat(listening) >= before + self.workers * len(listeners), "the listeners")

        self._publish("clusters", clusters)
        wait_until(lambda: self.envoy_stat("cluster_manager.warming_clusters") == 0, "the clusters")
        # The edge role calls Redis through an internal listener as soon as it starts, so those go first.
        if internal := [listener for listener in listeners if "internal_listener" in listener]:
            listen(internal)
        listen(listeners)

    def unload(self) -> None:
        """The Envoy stays taken if this fails, so that nothing of one gateway can reach the next."""

        def leftovers() -> list[str]:
            stats = self.envoy_stats(r"(wasmcustom|cluster|http)\..*")
            return [name for name in stats if not name.startswith(("http.admin.", "http.async-client."))]

        self._publish("listeners", [])
        self._publish("clusters", [])
        # In Envoy 1.37 this gauge can stay above its idle value after the gateway's stats have gone.
        if "/1.37." not in self.admin.get("/server_info").json()["version"]:
            wait_until(lambda: self.envoy_stat(_ACTIVE_VMS) == self._idle_vms, "the gateway's VMs to go")
        wait_until(lambda: not leftovers(), "its stats to go")
        wait_until(lambda: self.envoy_stat("filesystem.write_total_buffered") == 0, "its access log to be written")
        self.is_free = True

    def stop(self) -> None:
        super().stop()
        self._files.cleanup()


_pool: list[WarmEnvoy] = []


def stop_warm_envoys() -> None:
    while _pool:
        _pool.pop().stop()


class WarmGateway(Gateway):
    """A gateway that has a warm Envoy to itself until it stops."""

    def load(self, bootstrap: Json, env: Mapping[str, str], workers: int) -> None:
        """More than one worker means at least four, so that few kinds of Envoy are kept."""
        kind = _fixed_settings(bootstrap), workers if workers == 1 else max(workers, 4)
        free = (each for each in _pool if each.is_free and (each.settings, each.workers) == kind)
        self._envoy = next(free, None) or WarmEnvoy(*kind)
        self._envoy.is_free = False
        self._starts = {name: (self._envoy.directory / name).stat().st_size for name in ("stdout", "stderr")}
        self.admin.base_url = self._envoy.admin.base_url
        self.process, self.admin_port = self._envoy.process, self._envoy.admin_port

        suffix = f"-{next(_numbers)}"
        for vm in objects_with("vm_id", bootstrap):
            vm["vm_id"] += suffix
            # The process was started without this gateway's variables, so they go in by value.
            if names := vm.get("environment_variables", {}).pop("host_env_keys", None):
                vm["environment_variables"]["key_values"] = {name: env[name] for name in names if name in env}
        try:
            self._envoy.load(bootstrap["static_resources"]["listeners"], bootstrap["static_resources"]["clusters"])
        except Refused:
            self.stop()
            raise Refused(self.log()) from None

    def output(self, name: str) -> bytes:
        if self.stopped:
            return super().output(name)
        with (self._envoy.directory / name).open("rb") as file:
            file.seek(self._starts[name])
            return file.read()

    def stop(self) -> None:
        if self.stopped:
            return
        self.close_clients()
        try:
            self._envoy.unload()
        finally:
            for name in self._starts:
                (self.directory / name).write_bytes(self.output(name))
            self.stopped = True
