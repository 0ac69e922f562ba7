"""One gateway with many identical routes, so that each test of a table has breakers and stats of its own."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import httpx2

from .client import Stream
from .gateway import Gateway
from .lab import Lab
from .provider import Provider
from .system import Json

PRICES = {"a": {"input": 1, "output": 2}, "b": {"input": 10, "output": 20}}


@dataclass
class Scene:
    """A route that tries `a` and then `b`, at PRICES. Their targets are `ROUTE-a` and `ROUTE-b`."""

    gateway: Gateway
    route: str
    a: Provider
    b: Provider

    def target(self, provider: Provider) -> str:
        return f"{self.route}-{provider.name}"

    def chat(self, **options: Any) -> httpx2.Response:
        return self.gateway.chat(self.route, **options)

    def stream(self, **options: Any) -> Stream:
        return self.gateway.stream(self.route, **options)

    def stat(self, name: str, provider: Provider, **labels: str) -> float:
        return self.gateway.stat(name, target=self.target(provider), **labels)

    def _counted(self, name: str, label: str, **owner: str) -> dict[str, float]:
        samples = self.gateway.samples(name, **owner)
        return {labels[label]: value for labels, value in samples if value}

    def attempts(self, provider: Provider) -> dict[str, float]:
        """By outcome, without the zeros."""
        return self._counted("fusebox_attempts_total", "outcome", target=self.target(provider))

    def outcomes(self) -> dict[str, float]:
        return self._counted("fusebox_requests_total", "outcome", route=self.route)

    def is_open(self, provider: Provider) -> bool:
        return self.stat("fusebox_breaker_state", provider) == 2


def stage(
    lab: Lab,
    size: int,
    *,
    route: Json | None = None,
    a: Json | None = None,
    b: Json | None = None,
    settings: Json | None = None,
    **options: Any,
) -> Iterator[Scene]:
    """`a` and `b` add to their targets, and `settings` to the top level. One failure opens a breaker for an hour."""
    providers = lab.providers("a", "b")
    routes = [f"r{number}" for number in range(size)]
    config: Json = {"providers": {}, "targets": {}, "routes": {}}
    config["breaker"] = {"failure_threshold": 1, "recovery_timeout": "1h"}
    for name in routes:
        for provider, extra in zip(providers, (a, b), strict=True):
            target = f"{name}-{provider.name}"
            config["providers"][target] = {"base_url": provider.url, "cluster": provider.name}
            config["targets"][target] = {"provider": target, "price": PRICES[provider.name], **(extra or {})}
        config["routes"][name] = {"targets": [f"{name}-a", f"{name}-b"], **(route or {})}
    gateway = lab.gateway({**config, **(settings or {})}, **options)
    return (Scene(gateway, name, *(each.for_model(f"{name}-{each.name}") for each in providers)) for name in routes)
