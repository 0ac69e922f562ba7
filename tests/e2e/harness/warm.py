"""Loads a gateway into an Envoy from the pool, with new VMs, shared data and stats."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from uuid import uuid4

import psutil

from .bootstrap import connection_manager, objects_with
from .gateway import Gateway
from .pool import SECRETS, SHARED_VM, USUAL_WORKERS, Kind, pool
from .system import Json, wait_until

_INTERNAL_LISTENERS = {
    "name": "envoy.bootstrap.internal_listener",
    "typed_config": {
        "@type": "type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener",
        "buffer_size_kb": 64,
    },
}
# For each watched file: the type of its resources, and the prefix of the stats that report on it.
_FEEDS = {
    "clusters": ("envoy.config.cluster.v3.Cluster", "cluster_manager.cds"),
    "listeners": ("envoy.config.listener.v3.Listener", "listener_manager.lds"),
    "edge": ("envoy.config.core.v3.TypedExtensionConfig", "extension_config_discovery.http_filter.fusebox"),
}


class Refused(Exception):
    """Envoy did not accept a gateway's configuration. The message is its log."""


def _kind(bootstrap: Json, module: Path, workers: int) -> Kind:
    """Each kind costs a start, so two workers become more, and the filter alone gets the listeners' extension too."""
    if any(objects_with("internal_listener", bootstrap["static_resources"])):
        assert _INTERNAL_LISTENERS["name"] in [each["name"] for each in bootstrap["bootstrap_extensions"]]
    has_listeners = any(objects_with("buffer_size_kb", bootstrap["bootstrap_extensions"]))
    extensions = bootstrap["bootstrap_extensions"] if has_listeners else [_INTERNAL_LISTENERS]
    settings = {"stats_config": bootstrap["stats_config"], "bootstrap_extensions": extensions}
    return Kind(module, 1 if workers == 1 else max(workers, USUAL_WORKERS), json.dumps(settings, sort_keys=True))


def _give_own_vms(bootstrap: Json, env: Mapping[str, str]) -> None:
    suffix = f"-{uuid4().hex}"
    for vm in objects_with("vm_id", bootstrap):
        if vm["vm_id"] != SHARED_VM:
            vm["vm_id"] += suffix
    # The process was started without this gateway's variables, so all but the pool's own go in by value.
    for variables in objects_with("host_env_keys", bootstrap):
        values = {name: env[name] for name in variables["host_env_keys"] if name in env}
        variables["host_env_keys"] = [name for name, value in values.items() if SECRETS.get(name) == value]
        variables["key_values"] = {name: value for name, value in values.items() if SECRETS.get(name) != value}


class WarmGateway(Gateway):
    """A gateway that has a warm Envoy to itself until it stops."""

    def load(self, bootstrap: Json, module: Path, env: Mapping[str, str], workers: int, *, live: bool) -> None:
        self._borrow(_kind(bootstrap, module, workers))
        _give_own_vms(bootstrap, env)
        if live:
            self._serve_edge_from_a_file(bootstrap)
        (self.directory / "envoy.yaml").write_text(json.dumps(bootstrap))
        try:
            self._publish("clusters", bootstrap["static_resources"]["clusters"])
            wait_until(lambda: self.envoy_stat("cluster_manager.warming_clusters") == 0, "the clusters")
            self._listen(bootstrap["static_resources"]["listeners"])
        except Refused:
            self.stop()
            raise

    def _borrow(self, kind: Kind) -> None:
        self._loan = pool().borrow(kind, os.getpid())
        self._process = psutil.Process(self._loan.pid)
        self._starts = {name: (self._loan.directory / name).stat().st_size for name in ("stdout", "stderr")}
        self.admin_port = self._loan.admin_port
        self.wait_until_ready()

    def _serve_edge_from_a_file(self, bootstrap: Json) -> None:
        """Through ECDS, as `fusebox run` and control planes do."""
        filters = connection_manager(bootstrap)["http_filters"]
        [self._edge] = [each for each in filters if each["name"] == "fusebox"]
        self.plugin: Json = json.loads(self._edge["typed_config"]["config"]["configuration"]["value"])
        source = {"path_config_source": {"path": str(self._write("edge", [self._edge]))}}
        discovery = {"config_source": source, "type_urls": [self._edge["typed_config"]["@type"]]}
        filters[filters.index(self._edge)] = {"name": "fusebox", "config_discovery": discovery}

    def _listen(self, listeners: list[Json]) -> None:
        """Returns once every worker listens."""
        listening = "listener_manager.listener_create_success"
        before = self.envoy_stat(listening)

        def listen(listeners: list[Json]) -> None:
            self._publish("listeners", listeners)
            expected = before + self._loan.kind.workers * len(listeners)
            wait_until(lambda: self.envoy_stat(listening) >= expected, "the listeners")

        # The edge role calls Redis through an internal listener as soon as it starts, so those go first.
        if internal := [listener for listener in listeners if "internal_listener" in listener]:
            listen(internal)
        listen(listeners)

    def _write(self, feed: str, resources: list[Json]) -> Path:
        staged = self._loan.directory / "staged"
        typed = [{"@type": f"type.googleapis.com/{_FEEDS[feed][0]}", **resource} for resource in resources]
        staged.write_text(json.dumps({"resources": typed}, ensure_ascii=False))
        return staged.replace(self._loan.directory / f"{feed}.json")

    def _publish(self, feed: str, resources: list[Json]) -> None:
        prefix = f"{_FEEDS[feed][1]}.update_"

        def updates() -> dict[str, int]:
            return self.envoy_stats(re.escape(prefix) + "(success|rejected|failure)")

        before = updates()
        self._write(feed, resources)
        after = wait_until(lambda: now if (now := updates()) != before else None, f"Envoy to read its {feed}")
        if after[f"{prefix}success"] == before[f"{prefix}success"]:
            raise Refused(self.log())

    def publish_plugin(self, plugin: Json, *, as_struct: bool = False) -> None:
        """Replaces the JSON of a `live` gateway, which began as `plugin`."""
        kind, value = ("Struct", plugin) if as_struct else ("StringValue", json.dumps(plugin))
        configuration = {"@type": f"type.googleapis.com/google.protobuf.{kind}", "value": value}
        self._edge["typed_config"]["config"]["configuration"] = configuration
        self._publish("edge", [self._edge])

    def reconfigure(self, config: Json) -> None:
        """For a `live` gateway. Its clusters stay as they are."""
        self.publish_plugin(config | {"rendered": self.plugin["rendered"]})

    def is_running(self) -> bool:
        return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE

    def resident_bytes(self) -> int:
        return int(self._process.memory_info().rss)

    def output(self, name: str) -> bytes:
        if self.stopped:
            return super().output(name)
        with (self._loan.directory / name).open("rb") as file:
            file.seek(self._starts[name])
            return file.read()

    def stop(self) -> None:
        """The Envoy is not given back if this fails, so that nothing of one gateway can reach the next."""
        if self.stopped:
            return
        try:
            self.close_clients()
            self._unload()
        finally:
            for name in self._starts:
                (self.directory / name).write_bytes(self.output(name))
            self.stopped = True
        pool().give_back(self._loan)

    def _unload(self) -> None:
        def leftovers() -> list[str]:
            stats = self.envoy_stats(r"(wasmcustom|cluster|http)\..*")
            return [name for name in stats if not name.startswith(("http.admin.", "http.async-client."))]

        self._publish("listeners", [])
        self._publish("clusters", [])
        # Each VM keeps its stats alive. Envoy's gauge of VMs can stay too high, since workers race to set it.
        wait_until(lambda: not leftovers(), "its stats to go")
        wait_until(lambda: self.envoy_stat("filesystem.write_total_buffered") == 0, "its access log to be written")
