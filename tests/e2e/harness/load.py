"""Many requests from one thread, for tests in which the client must not be the bottleneck."""

import asyncio
import json
from collections.abc import Callable
from dataclasses import dataclass

import h11

from .client import PATHS, question
from .gateway import Gateway
from .system import PATIENCE, Json, wait_until


@dataclass
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes

    @property
    def target(self) -> str | None:
        return self.headers.get("x-fusebox-target")

    @property
    def error_code(self) -> str | None:
        return None if self.status == 200 else str(json.loads(self.body)["error"]["code"])


class Connection:
    """HTTP/1.1, kept alive between requests."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._http = h11.Connection(h11.CLIENT)

    @classmethod
    async def open(cls, port: int) -> "Connection":
        return cls(*await asyncio.open_connection("127.0.0.1", port))

    @property
    def is_reusable(self) -> bool:
        return bool(self._http.our_state is h11.IDLE)

    def close(self) -> None:
        self._writer.close()

    async def chat(self, body: Json, key: str | None = None) -> Answer:
        content = json.dumps(body).encode()
        headers = [("host", "gateway"), ("content-length", str(len(content)))]
        headers += [("authorization", f"Bearer {key}")] if key else []
        head = self._http.send(h11.Request(method="POST", target=PATHS["chat"], headers=headers))
        self._writer.write(head + self._http.send(h11.Data(data=content)) + self._http.send(h11.EndOfMessage()))
        answer = Answer(0, {}, b"")
        while not isinstance(event := self._http.next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                answer.status = event.status_code
                answer.headers = {name.decode(): value.decode() for name, value in event.headers}
            elif isinstance(event, h11.Data):
                answer.body += event.data
            else:
                self._http.receive_data(await self._reader.read(1 << 16))
        if self._http.their_state is h11.DONE:
            self._http.start_next_cycle()
        return answer


def flood(
    gateway: Gateway,
    count: int,
    concurrency: int,
    body: Callable[[int], Json] = lambda _: question(),
    key: Callable[[int], str | None] = lambda _: None,
) -> list[Answer]:
    """The answers to `body(0)`, `body(1)` and so on, in order."""
    numbers = iter(range(count))
    answers: dict[int, Answer] = {}

    async def client() -> None:
        connection = await Connection.open(gateway.port)
        try:
            for number in numbers:
                if not connection.is_reusable:
                    connection.close()
                    connection = await Connection.open(gateway.port)
                answers[number] = await asyncio.wait_for(connection.chat(body(number), key(number)), 4 * PATIENCE)
        finally:
            connection.close()

    async def clients() -> None:
        await asyncio.gather(*(client() for _ in range(concurrency)))

    def counted() -> float:
        return gateway.stat("fusebox_summary_total", field="requests")

    before = counted()
    asyncio.run(clients())
    wait_until(lambda: counted() >= before + count, "busy workers to write their counters")
    return [answers[number] for number in range(count)]
