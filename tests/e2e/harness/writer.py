"""A provider whose model writes all that it is allowed to, and which keeps its own bill."""

import json
import threading
from decimal import Decimal
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .lab import Lab
from .provider import Provider
from .system import PATIENCE, Json

PRICE = {"input": 5, "output": 25}


class _Handler(BaseHTTPRequestHandler):
    server: "Writer"

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        body = json.dumps(self.server.answer(request)).encode()
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


class Writer(ThreadingHTTPServer):
    """Serves chat. Each answer would have `wants` tokens, and waits until `go` is set."""

    request_queue_size = 128

    def __init__(self, lab: Lab, wants: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider = Provider("a", f"http://127.0.0.1:{self.server_port}/v1")
        self.wants = wants
        self.go = threading.Event()
        self.limits: list[int | None] = []
        self._costs: list[Decimal] = []
        lab.serve(self)
        lab.on_exit(self.go.set)

    def answer(self, request: Json) -> Json:
        limit = request.get("max_tokens")
        usage = {"prompt_tokens": 12, "completion_tokens": min(self.wants, limit or self.wants)}
        cost = usage["prompt_tokens"] * PRICE["input"] + usage["completion_tokens"] * PRICE["output"]
        self._costs.append(Decimal(cost) / 10**6)
        self.limits.append(limit)
        self.go.wait(PATIENCE)
        reason = "stop" if usage["completion_tokens"] == self.wants else "length"
        return {"choices": [{"index": 0, "message": {"content": "Hi"}, "finish_reason": reason}], "usage": usage}

    def billed(self) -> Decimal:
        return sum(self._costs, Decimal(0))
