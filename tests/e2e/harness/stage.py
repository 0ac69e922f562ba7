"""One gateway with many identical routes, so that each test of a table has breakers and stats of its own."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from typing import Any

import httpx2

from .client import Stream
from .drop_in import token
from .gateway import Gateway
from .lab import Lab, Mode, without_checks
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


@dataclass
class Stage:
    """Hands out scenes. One gateway has `size` of them, and `impatient_size` whose first target has `short_timeouts`.

    When they run out, a new gateway replaces it: stats take longer to read the more routes there are. `a` and `b` add
    to their targets, and `settings` to the top level. `apis` names the one API that each of them speaks. With `jwt`,
    the SDKs call with a token, from the origin that CORS allows. One failure opens a breaker for an hour.
    """

    lab: Lab
    size: int = 12
    mode: Mode = "full"
    route: Json = field(default_factory=dict)
    a: Json = field(default_factory=dict)
    b: Json = field(default_factory=dict)
    settings: Json = field(default_factory=dict)
    apis: Mapping[str, str] = field(default_factory=dict)
    jwt: bool = False
    impatient_size: int = 0
    short_timeouts: Json = field(default_factory=dict)
    _gateway: Gateway | None = field(default=None, init=False)
    _unused: dict[bool, list[str]] = field(default_factory=dict, init=False)
    _numbers: Iterator[int] = field(default_factory=count, init=False)

    def take(self, *, impatient: bool = False) -> Scene:
        """Only a test of a timeout should be impatient: on a busy machine, any other could run into it."""
        if not self._gateway or self._gateway.stopped or not self._unused[impatient]:
            self._gateway = self._start()
        name = self._unused[impatient].pop()
        return Scene(self._gateway, name, *(each.for_model(f"{name}-{each.name}") for each in self._providers))

    @cached_property
    def _providers(self) -> list[Provider]:
        return self.lab.providers("a", "b")

    def _start(self) -> Gateway:
        names = [f"r{number}" for number in islice(self._numbers, self.size + self.impatient_size)]
        self._unused = {False: names[: self.size], True: names[self.size :]}
        config: Json = {"providers": {}, "targets": {}, "routes": {}}
        config["breaker"] = {"failure_threshold": 1, "recovery_timeout": "1h"}
        for name in names:
            for provider, extra in zip(self._providers, (self.a, self.b), strict=True):
                target = f"{name}-{provider.name}"
                config["providers"][target] = {"base_url": provider.url, "cluster": provider.name}
                config["providers"][target] |= {"apis": [self.apis[provider.name]]} if self.apis else {}
                config["targets"][target] = {"provider": target, "price": PRICES[provider.name], **extra}
            config["routes"][name] = {"targets": [f"{name}-a", f"{name}-b"], **self.route}
        for name in self._unused[True]:
            config["targets"][f"{name}-a"]["timeouts"] = self.short_timeouts
        # A lab has one stage at a time, so that no Envoy stands idle.
        if self.lab.staged:
            self.lab.staged.stop()
        config = without_checks(config | self.settings)
        gateway = self.lab.staged = self.lab.gateway(config, mode=self.mode, workers=4, jwt=self.jwt)
        if self.jwt:
            gateway.http.auth = _sign_in
        return gateway


def _sign_in(request: httpx2.Request) -> httpx2.Request:
    request.headers.update({"authorization": f"Bearer {token()}", "origin": "https://app.example"})
    return request
