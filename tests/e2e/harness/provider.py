"""Controls a `fusebox demo-provider`."""

import base64
import json
import ssl
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from .system import Json, exchange, wait_until


def fault(kind: str, at: str, **more: Any) -> Json:
    """Kinds: reset, end, error, stall, corrupt, pause. `more` may hold `after` (text events) and `gate`.

    Points: before_headers, after_headers, after_opener, after_text, mid_event, in_tool_call, after_finish, mid_body.
    """
    return {"kind": kind, "at": at, **more}


def _encode_bytes(value: bytes) -> Json:
    return {"base64": base64.b64encode(value).decode()}


@dataclass
class Request:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Counts:
    requests: int
    active: int
    peak: int
    cancelled: int
    tokens: dict[str, int]


class Provider:
    """A `body`, or a step's `send`, may be a string or bytes."""

    def __init__(self, name: str, url: str, trust: ssl.SSLContext | None = None, model: str | None = None) -> None:
        self.name = name
        self.url = url
        self.port = int(url.removesuffix("/v1").rpartition(":")[2])
        self.answer = f"This is a demo answer, sent one word at a time by {name}."
        self._trust = trust
        self._query = "" if model is None else f"?model={quote(model, safe='')}"

    def for_model(self, model: str) -> "Provider":
        """From now on, calls for this model follow the returned script and are recorded only there."""
        view = Provider(self.name, self.url, self._trust, model)
        view.counts()
        return view

    def _control(self, method: str, name: str, body: Any = None) -> Any:
        content = None if body is None else json.dumps(body, default=_encode_bytes)
        status, text = exchange(self.port, method, f"/demo/{name}{self._query}", content, self._trust)
        assert status == 200, text
        return json.loads(text)

    def always(self, **behaviour: Any) -> None:
        """With no arguments, makes it healthy again."""
        self._control("POST", "default", behaviour)

    def once(self, *, times: int = 1, **behaviour: Any) -> None:
        self.script([behaviour] * times)

    def script(self, behaviours: list[Json]) -> None:
        """One for each of the next calls."""
        self._control("POST", "queue", behaviours)

    def release(self, gate: str) -> None:
        """The gate stays open."""
        self._control("POST", "release", gate)

    def counts(self) -> Counts:
        return Counts(**self._control("GET", "counts"))

    def requests(self) -> list[Request]:
        """The latest 1,000, oldest first."""
        return [
            Request(record["method"], record["path"], record["headers"], base64.b64decode(record["body_base64"]))
            for record in self._control("GET", "requests")
        ]

    def wait_for(self, **counts: int) -> None:
        """Such as `wait_for(active=1)` or `wait_for(cancelled=1, active=0)`."""
        wait_until(lambda: counts.items() <= vars(self.counts()).items(), f"{self.name} to show {counts}")
