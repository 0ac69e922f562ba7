"""Finds the parts of an Envoy bootstrap, however many listeners and clusters it has and in whatever order."""

from collections.abc import Iterator
from typing import Any

from .system import Json


def objects_with(key: str, node: Any) -> Iterator[Json]:
    """Every object at any depth that has this key."""
    if isinstance(node, dict) and key in node:
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from objects_with(key, child)


def plugins(bootstrap: Json, role: str) -> list[Json]:
    """The configuration of each wasm plugin that has this role, such as "edge"."""
    found = [plugin for plugin in objects_with("root_id", bootstrap) if plugin["root_id"] == role]
    assert found, f"no plugin has the role {role}"
    return found


def connection_manager(bootstrap: Json) -> Json:
    """The settings of the clients' listener, which is the only one with a socket."""
    [listener] = [each for each in bootstrap["static_resources"]["listeners"] if "address" in each]
    [manager] = objects_with("http_filters", listener)
    return manager
