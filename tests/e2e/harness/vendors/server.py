"""A vendor's HTTP server, its script and its records."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from http.server import ThreadingHTTPServer
from typing import Any

from ..client import PATHS
from ..handler import ProviderHandler
from ..lab import Lab
from ..system import PATIENCE, Json
from . import chat, gemini, messages, responses
from .model import Account, Answer, Prompt, Refusal, require

PROTOCOLS = {"chat": chat, "responses": responses, "messages": messages, "gemini": gemini}
COUNTED_TOKENS = 4321
_GEMINI_PATH = re.compile(r"/v1\w*/models/([^/:]+):(generateContent|streamGenerateContent\?alt=sse|countTokens)")


@dataclass
class Received:
    """`prompt` is empty if the request was refused, or the vendor was down."""

    api: str
    path: str
    headers: dict[str, str]
    body: bytes
    prompt: Prompt = field(default_factory=Prompt)
    reply: bytes = b""

    @property
    def json(self) -> Any:
        return json.loads(self.body)

    @property
    def is_check(self) -> bool:
        """The gateway's own request after several refusals. A script is not meant for it, and it is not recorded."""
        return b'"Say OK."' in self.body


class Vendor(ThreadingHTTPServer):
    """It follows its script, and then `policy`. `violations` lists the rules that requests broke."""

    def __init__(self, lab: Lab, account: Account, apis: Sequence[str]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.account, self.name, self.apis = account, account.name, list(apis)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.key = f"key-of-{self.name}"
        # A subscription's token, which it then takes in place of its key.
        self.login: str | None = None
        self.greeting = f"Hello from {self.name}."
        self.reset()
        lab.serve(self)

    def reset(self) -> None:
        self.is_down = self.is_overflowing = False
        self.policy: Callable[[Prompt], Answer] = lambda _: Answer(self.greeting)
        self.received: list[Received] = []
        self.violations: list[str] = []
        self._script: list[Answer | Refusal] = []

    def script(self, *steps: Answer | Refusal) -> None:
        self._script += steps

    @property
    def last(self) -> Received:
        return self.received[-1]

    def respond(self, request: Received) -> Json | Iterator[bytes]:
        protocol, account = PROTOCOLS[request.api], self.account
        if self.is_down:
            raise Refusal("Overloaded", 529 if account.kind == "anthropic" else 503)
        if request.api == "gemini":
            operation = ":countTokens" if request.path.endswith(":countTokens") else ""
        else:
            operation = request.path.partition("?")[0].removeprefix(PATHS[request.api])
        body = self._admit(request, operation)
        if request.is_check:
            return dict(protocol.whole(account, body, Answer("OK")))
        if self.is_overflowing:
            raise protocol.overflow(account)
        if operation == ":countTokens":
            return {"totalTokens": COUNTED_TOKENS}
        if operation:
            return responses.compaction(account) if operation == "/compact" else {"input_tokens": COUNTED_TOKENS}
        answer = self._script.pop(0) if self._script else self.policy(request.prompt)
        if isinstance(answer, Refusal):
            raise answer
        if body.get("stream"):
            return self._stream(request.api, body, answer)
        return dict(protocol.whole(account, body, answer))

    def _admit(self, request: Received, operation: str) -> Json:
        try:
            operations = {"messages": ["/count_tokens"], "responses": ["/compact", "/input_tokens"]}
            operations["gemini"] = [":countTokens"]
            is_served = request.api in self.apis and operation in ("", *operations.get(request.api, []))
            require(is_served, f"there is no {request.path}", 404)
            if self.login:
                require(request.headers.get("authorization") == f"Bearer {self.login}", "Invalid bearer token", 401)
                require("oauth-" in request.headers.get("anthropic-beta", ""), "OAuth is currently not supported", 401)
            elif request.api == "messages":
                require(request.headers.get("x-api-key") == self.key, "invalid x-api-key", 401)
                require("anthropic-version" in request.headers, "anthropic-version: header is required")
            elif request.api == "gemini":
                require(request.headers.get("x-goog-api-key") == self.key, "API key not valid.")
                require("authorization" not in request.headers, "Request had invalid authentication credentials.", 401)
            else:
                require(request.headers.get("authorization") == f"Bearer {self.key}", "Incorrect API key", 401)
            try:
                body: Json = _with_path(request) if request.api == "gemini" else request.json
                require(fnmatchcase(body["model"], self.account.model), f"there is no model {body['model']}", 404)
                if operation == "/count_tokens":
                    require("max_tokens" not in body, "max_tokens: extra inputs are not permitted")
                    body["max_tokens"] = self.account.output_limit
                request.prompt = PROTOCOLS[request.api].read(self.account, body)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                raise Refusal(f"malformed request: {error!r}") from error
        except Refusal as refusal:
            self.violations.append(f"{refusal.message}\n{request.body[:3000]!r}")
            raise
        return body

    def _stream(self, api: str, body: Json, answer: Answer) -> Iterator[bytes]:
        def framed(event: Json | str) -> bytes:
            if isinstance(event, str):
                return f"data: {event}\n\n".encode()
            if api == "gemini":
                # An error is written bare.
                data = json.dumps(event, ensure_ascii=False, indent=2 if "error" in event else None)
                return (f"{data}\n" if "error" in event else f"data: {data}\r\n\r\n").encode()
            name = "" if api == "chat" else f"event: {event['type']}\n"
            return f"{name}data: {json.dumps(event, ensure_ascii=False)}\n\n".encode()

        for event in PROTOCOLS[api].events(self.account, body, answer):
            if event is not None:
                yield framed(event)
                continue
            if answer.gate and not answer.gate.wait(PATIENCE):
                self.violations.append("the gate was never opened")
            if answer.breaks:
                yield framed(PROTOCOLS[api].error_event())
                return


def _with_path(request: Received) -> Json:
    call = _GEMINI_PATH.fullmatch(request.path)
    if not call:
        raise Refusal(f"there is no {request.path}", 404)
    body: Json = request.json
    require(not {"model", "stream"} & body.keys(), 'Invalid JSON payload received. Unknown name "stream"')
    if call[2] == "countTokens" and body.keys() != {"contents"}:
        body = body["generateContentRequest"]
        require(body.pop("model") == f"models/{call[1]}", "the request names two models")
    return body | {"model": call[1], "stream": call[2].startswith("stream")}


class _Handler(ProviderHandler):
    server: Vendor

    def _read_body(self) -> bytes:
        if "content-length" in self.headers:
            return self.rfile.read(int(self.headers["content-length"]))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def do_POST(self) -> None:
        fixed = (api for api in PATHS if api in PROTOCOLS and self.path.startswith(PATHS[api]))
        api = next(fixed, "gemini" if "/models/" in self.path else "chat")
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Received(api, self.path, headers, self._read_body())
        if not request.is_check:
            self.server.received.append(request)
        try:
            status, reply = 200, self.server.respond(request)
        except Refusal as refusal:
            status, reply = refusal.status, PROTOCOLS[api].error(self.server.account, refusal)
        self.send_response(status)
        if not isinstance(reply, Iterator):
            request.reply = json.dumps(reply, ensure_ascii=False, indent=1).encode()
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(request.reply)))
            self.end_headers()
            self.wfile.write(request.reply)
            return
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for event in reply:
            request.reply += event
            self.wfile.write(b"%x\r\n%s\r\n" % (len(event), event))
        self.wfile.write(b"0\r\n\r\n")
