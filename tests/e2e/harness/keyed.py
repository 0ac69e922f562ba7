"""A provider that treats each key differently, and the ways in which files of secrets are replaced."""

import json
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import TypeVar

from .lab import Lab

T = TypeVar("T")


class KeyedProvider(ThreadingHTTPServer):
    """Answers chat requests, and repeats the key in a header. `refusals` gives a key's status and headers."""

    def __init__(self, lab: Lab) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.keys: list[str] = []
        self.refusals: dict[str, tuple[int, dict[str, str]]] = {}
        lab.serve(self)


class _Handler(BaseHTTPRequestHandler):
    server: KeyedProvider
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        key = self.headers.get("authorization", "").removeprefix("Bearer ")
        self.server.keys.append(key)
        status, headers = self.server.refusals.get(key, (200, {}))
        choice = {"index": 0, "message": {"role": "assistant", "content": "Hello."}, "finish_reason": "stop"}
        body = json.dumps({"choices": [choice]} if status == 200 else {"error": {"message": f"No, {key}."}}).encode()
        self.send_response(status)
        for name, value in {**headers, "x-seen": key, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def rename_over(path: Path, text: str) -> None:
    staged = path.with_suffix(".new")
    staged.write_text(text)
    staged.replace(path)


def link_swap(path: Path, text: str) -> None:
    """As the kubelet updates a mounted Secret: `path` leads through the link `..data`, which is replaced."""
    version = Path(tempfile.mkdtemp(prefix="..version", dir=path.parent))
    (version / path.name).write_text(text)
    (path.parent / "..data_tmp").symlink_to(version.name)
    (path.parent / "..data_tmp").replace(path.parent / "..data")
    if not path.is_symlink():
        path.symlink_to(f"..data/{path.name}")


@contextmanager
def steady_load(ask: Callable[[], T], clients: int = 3) -> Iterator[list[T]]:
    """Asks again and again, from before the block until after it. An exception in a client fails the test."""
    replies, done = [ask()], threading.Event()

    def client() -> None:
        while not done.wait(0.01):
            replies.append(ask())

    with ThreadPoolExecutor(clients) as pool:
        running = [pool.submit(client) for _ in range(clients)]
        try:
            yield replies
        finally:
            done.set()
        for each in running:
            each.result()
