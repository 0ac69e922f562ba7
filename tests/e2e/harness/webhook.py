"""A receiver for alerts."""

import json
import ssl
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .lab import Lab
from .system import Json, wait_until

SECRET_PATH = "/hooks/the-secret-path?token=t"
FIRING, RESOLVED = ("firing", "breaker_open"), ("resolved", "breaker_open")


class Webhook(ThreadingHTTPServer):
    """`script` holds, by an alert's subject, the statuses to answer before 200. `gate` holds every answer back."""

    def __init__(self, lab: Lab, *, tls: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.bodies: list[Json] = []
        self.script: dict[str, list[int]] = defaultdict(list)
        self.gate = threading.Event()
        self.gate.set()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}{SECRET_PATH}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(lab.tls_flags("127.0.0.1")[1])
            self.socket = context.wrap_socket(self.socket, server_side=True)
        lab.serve(self)

    def about(self, subject: str) -> list[tuple[str, str]]:
        return [(body["status"], body["kind"]) for body in self.bodies if body["subject"] == subject]

    def wait_for(self, subject: str, *alerts: tuple[str, str]) -> None:
        wait_until(lambda: len(self.about(subject)) >= len(alerts), f"{alerts} about {subject}")
        assert self.about(subject) == list(alerts)


class _Handler(BaseHTTPRequestHandler):
    server: Webhook

    def do_POST(self) -> None:
        assert (self.path, self.headers["content-type"]) == (SECRET_PATH, "application/json")
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        self.server.gate.wait(60)
        script = self.server.script[body.get("subject")]
        if status := script.pop(0) if script else 200:
            self.send_response(status)
            self.send_header("retry-after", "1")
            self.end_headers()
            self.wfile.write(self.path.encode())

    def log_message(self, *_: object) -> None:
        pass
