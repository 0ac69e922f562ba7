"""A provider of transcriptions, speech, images, rerank and moderation, which records what it is sent."""

import base64
import json
import re
import socket
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from http.server import ThreadingHTTPServer
from typing import Any

from .handler import ProviderHandler
from .lab import Lab
from .system import PATIENCE, Json

AUDIO = [b"ID3\x00\xff" + bytes(range(256)), b"\n\ndata: [DONE]\n\n" + bytes(5000), b"\xff\xfb" * 4000]
PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 400).decode()
IMAGE_USAGE = {
    "input_tokens": 30,
    "input_tokens_details": {"text_tokens": 10, "image_tokens": 20},
    "output_tokens": 100,
    "total_tokens": 130,
}
TOKEN_USAGE = {"type": "tokens", "input_tokens": 10, "output_tokens": 100, "total_tokens": 110}
_PART = re.compile(
    rb'\r\nContent-Disposition: form-data; name="([^"]*)"(?:; filename="([^"]*)")?\r\n'
    rb"(?:Content-Type: ([^\r]*)\r\n)?\r\n"
)


@dataclass
class Upload:
    name: str
    content_type: str | None
    data: bytes


@dataclass
class Call:
    method: str
    path: str
    headers: dict[str, str]
    body: bytes

    @cached_property
    def fields(self) -> Json:
        """Of a JSON body or a form. A form's repeated names have lists."""
        _, is_form, boundary = self.headers["content-type"].partition("multipart/form-data; boundary=")
        if not is_form:
            return dict(json.loads(self.body))
        before, *parts, after = self.body.split(b"--" + boundary.encode())
        assert (before, after) == (b"", b"--\r\n")
        fields: Json = {}
        for part in parts:
            head = _PART.match(part)
            assert head and part.endswith(b"\r\n"), part[:200]
            name, data = head[1].decode(), part[head.end() : -2]
            value = Upload(head[2].decode(), head[3].decode() if head[3] else None, data) if head[2] else data.decode()
            fields[name] = [*fields.get(name, []), value] if name.endswith("[]") else value
        return fields


@dataclass
class Conduct:
    """What to do with one call. Without `pieces` it sends the usual answer."""

    status: int = 200
    content_type: str | None = None
    pieces: Sequence[bytes] | None = None
    # It waits for this after its first piece.
    gate: threading.Event | None = None
    # It sends so many pieces, and then resets the connection, or closes it in good order.
    breaks_after: int | None = None
    closes: bool = False
    # As models do that cannot stream.
    ignores_stream: bool = False
    headers: dict[str, str] = field(default_factory=dict)


def error(status: int, message: str = "Overloaded") -> Conduct:
    return Conduct(status, "application/json", [json.dumps({"error": {"message": message}}).encode()])


class TaskProvider(ThreadingHTTPServer):
    def __init__(self, lab: Lab, name: str) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.words = name, f"Heard by {name}."
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.reset()
        lab.serve(self)

    def reset(self) -> None:
        self.calls: list[Call] = []
        self.conduct = Conduct()

    def answer(self, call: Call) -> tuple[str, Sequence[bytes]]:
        path = call.path.partition("?")[0]
        if call.method == "GET":
            return _whole({"object": "list", "data": []})
        fields = call.fields
        is_stream = fields.get("stream") in (True, "true") and not self.conduct.ignores_stream
        if path.endswith("/speech"):
            deltas = [{"type": "speech.audio.delta", "audio": base64.b64encode(it).decode()} for it in AUDIO]
            events = [*deltas, {"type": "speech.audio.done", "usage": TOKEN_USAGE}]
            return _events(events) if fields.get("stream_format") == "sse" else ("audio/mpeg", AUDIO)
        if "/audio/" in path:
            if is_stream:
                deltas = [{"type": "transcript.text.delta", "delta": it} for it in re.findall(r"\S+ ?", self.words)]
                return _events([*deltas, {"type": "transcript.text.done", "text": self.words, "usage": TOKEN_USAGE}])
            if fields.get("response_format") in ("text", "srt"):
                return "text/plain; charset=utf-8", [self.words.encode()]
            return _whole({"text": self.words, "usage": {"type": "duration", "seconds": 30}})
        if "/images/" in path:
            about = {"background": "opaque", "output_format": "png", "quality": "low", "size": "1024x1024"}
            if is_stream:
                kind = "image_edit" if path.endswith("/edits") else "image_generation"
                image = about | {"b64_json": PICTURE, "created_at": 1}
                partial = image | {"type": f"{kind}.partial_image", "partial_image_index": 0}
                return _events([partial, image | {"type": f"{kind}.completed", "usage": IMAGE_USAGE}])
            images = [{"b64_json": PICTURE}] * int(fields.get("n", 1))
            return _whole({"created": 1, "data": images, "usage": IMAGE_USAGE, **about})
        if path.endswith("/rerank"):
            ranks = [{"index": index, "relevance_score": 0.5} for index in range(len(fields["documents"]))]
            return _whole({"id": self.name, "results": ranks, "meta": {"billed_units": {"search_units": 1}}})
        verdict = {"flagged": False, "categories": {}, "category_scores": {}}
        return _whole({"id": self.name, "model": fields["model"], "results": [verdict]})


def _whole(reply: Json) -> tuple[str, list[bytes]]:
    text = json.dumps(reply).encode()
    return "application/json", [text[:10], text[10:]]


def _events(events: Sequence[Any]) -> tuple[str, list[bytes]]:
    return "text/event-stream", [f"event: {it['type']}\ndata: {json.dumps(it)}\n\n".encode() for it in events]


class _Handler(ProviderHandler):
    server: TaskProvider

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        call = Call(self.command, self.path, headers, self.rfile.read(int(headers.get("content-length", 0))))
        self.server.calls.append(call)
        conduct = self.server.conduct
        content_type, pieces = self.server.answer(call) if conduct.pieces is None else ("", conduct.pieces)
        self.send_response(conduct.status)
        for name, value in {"content-type": conduct.content_type or content_type, **conduct.headers}.items():
            self.send_header(name, value)
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for number, piece in enumerate(pieces[: conduct.breaks_after]):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            if conduct.gate and number == 0:
                conduct.gate.wait(PATIENCE)
        if conduct.breaks_after is None:
            self.wfile.write(b"0\r\n\r\n")
            return
        self.close_connection = True
        if not conduct.closes:
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.connection.close()

    do_GET = do_POST
