"""Bedrock and Vertex: each checks its own form of a request, and passes what is left to a vendor's stand-in."""

import base64
import json
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.eventstream import EventStreamBuffer

from ..client import PATHS
from ..handler import ProviderHandler
from ..lab import Lab
from ..system import Json
from .model import Account, Refusal, require
from .server import Received, Vendor
from .tokens import TokenService

REGION, PROJECT, LOCATION = "us-east-1", "my-project", "us-east5"
UNKNOWN_BETAS = ("claude-code-20250219", "advanced-tool-use-2025-11-20", "oauth-2025-04-20")
_VERTEX = f"/v1/projects/{PROJECT}/locations/{LOCATION}"
Reply = Json | Iterator[bytes]


@dataclass
class CloudCall:
    path: str
    headers: dict[str, str]
    body: bytes

    @property
    def json(self) -> Any:
        return json.loads(self.body)


class CloudError(Exception):
    """`name` is AWS's `x-amzn-errortype`, or Google's `status`."""

    def __init__(self, status: int, name: str, message: str) -> None:
        self.status, self.name, self.message = status, name, message


def aws_frame(headers: dict[str, str], payload: Json) -> bytes:
    """botocore can only read this framing, so it checks each frame instead of writing it."""
    named = b"".join(
        struct.pack("B", len(name)) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in headers.items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(named) + len(body), len(named))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + named + body
    frame += struct.pack(">I", zlib.crc32(frame))
    reader = EventStreamBuffer()
    reader.add_data(frame)
    assert [(message.headers, message.payload) for message in reader] == [(headers, body)]
    return frame


class Cloud(ThreadingHTTPServer):
    """`claude` and `other` answer for its models. `errors` are raised for the next calls, before any check."""

    def __init__(self, lab: Lab, name: str, tokens: TokenService, claude: Account, other: Account) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.name, self.tokens, self.key = name, tokens, f"key-of-{name}"
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.claude, self.other = Vendor(lab, claude, ["messages"]), Vendor(lab, other, ["chat", "responses"])
        self.claude.greeting = f"Hello from {name}."
        self.reset()
        lab.serve(self)

    def reset(self) -> None:
        self.calls: list[CloudCall] = []
        self.errors: list[CloudError] = []
        self.claude.reset()
        self.other.reset()

    def answer(self, call: CloudCall) -> tuple[str, Reply]:
        """The content type of a stream, and the reply."""
        raise NotImplementedError

    def error(self, error: CloudError) -> tuple[dict[str, str], Any]:
        raise NotImplementedError

    def _ask(self, vendor: Vendor, api: str, body: Json, operation: str = "") -> Reply:
        headers = {"x-api-key": vendor.key, "anthropic-version": "any", "authorization": f"Bearer {vendor.key}"}
        vendor.received.append(Received(api, PATHS[api] + operation, headers, json.dumps(body).encode()))
        return vendor.respond(vendor.last)

    def _ask_claude(self, body: Json, betas: list[str], operation: str = "") -> Reply:
        require(body.pop("anthropic_version", "2023-06-01") != "2023-06-01", "anthropic_version: invalid")
        require(not set(betas) & set(UNKNOWN_BETAS), "invalid beta flag")
        return self._ask(self.claude, "messages", body | {"model": self.claude.account.model}, operation)


class Bedrock(Cloud):
    """A stream that breaks ends with `exception`. With `is_corrupt`, that frame fails its checksum."""

    def reset(self) -> None:
        super().reset()
        self.exception, self.is_corrupt = ("modelStreamErrorException", "The model failed."), False

    def error(self, error: CloudError) -> tuple[dict[str, str], Any]:
        return {"x-amzn-errortype": f"{error.name}:http://internal.amazon.com/coral/"}, {"message": error.message}

    def answer(self, call: CloudCall) -> tuple[str, Reply]:
        if call.headers.get("authorization") != f"Bearer {self.key}":
            self._verify(call)
        for api in ("chat", "responses"):
            if call.path == "/openai" + PATHS[api]:
                return "text/event-stream", self._ask(self.other, api, call.json)
        route = re.fullmatch(r"/model/([^/]+)/(invoke|invoke-with-response-stream|count-tokens)", call.path)
        require(route, f"there is no {call.path}", 404)
        assert route
        is_count, is_stream = route[2] == "count-tokens", route[2].endswith("stream")
        body = json.loads(base64.b64decode(call.json["input"]["invokeModel"]["body"])) if is_count else call.json
        require(not {"model", "stream"} & body.keys(), "extraneous key is not permitted")
        require("arn:" in route[1] or "claude" in unquote(route[1]), "The provided model identifier is invalid.")
        betas = body.pop("anthropic_beta", [])
        if is_count:
            require(body.pop("max_tokens", None), "max_tokens: Field required")
            count = self._ask_claude(body, betas, "/count_tokens")
            assert isinstance(count, dict)
            return "", {"inputTokens": count["input_tokens"]}
        reply = self._ask_claude(body | {"stream": is_stream}, betas)
        return "application/vnd.amazon.eventstream", reply if isinstance(reply, dict) else self._frames(reply)

    def _frames(self, events: Iterator[bytes]) -> Iterator[bytes]:
        for event in events:
            data = event.partition(b"data: ")[2].strip()
            if json.loads(data)["type"] == "error":
                name, message = self.exception
                frame = aws_frame({":message-type": "exception", ":exception-type": name}, {"message": message})
                yield frame[:-1] + bytes([frame[-1] ^ self.is_corrupt])
            elif json.loads(data)["type"] != "ping":
                payload = {"bytes": base64.b64encode(data).decode(), "p": "abcdef"}
                frame = aws_frame({":message-type": "event", ":event-type": "chunk"}, payload)
                yield from (frame[:2], frame[2:40], frame[40:])

    def _verify(self, call: CloudCall) -> None:
        """botocore signs the request as it arrived, and must come to the same signature."""
        credential = rf"Credential=(\w+)/\d+/{REGION}/bedrock/aws4_request"
        form = rf"AWS4-HMAC-SHA256 {credential}, ?SignedHeaders=(\S+), ?Signature=(\w+)"
        signed = re.fullmatch(form, call.headers.get("authorization", ""))
        if not signed or signed[1] not in self.tokens.aws_keys:
            raise CloudError(403, "UnrecognizedClientException", "The security token in the request is invalid.")
        secret, session = self.tokens.aws_keys[signed[1]]
        headers = {name: call.headers[name] for name in signed[2].split(";")}
        request = AWSRequest("POST", self.url + call.path, headers, call.body)
        request.context["timestamp"] = call.headers["x-amz-date"]
        signer = SigV4Auth(Credentials(signed[1], secret), "bedrock", REGION)
        signer.headers_to_sign = lambda request: request.headers
        canonical = signer.canonical_request(request)
        expected = signer.signature(signer.string_to_sign(request, canonical), request)
        covers_body = canonical.endswith(signer.payload(AWSRequest("POST", self.url, data=call.body)))
        if (signed[3], call.headers.get("x-amz-security-token"), covers_body) != (expected, session, True):
            raise CloudError(403, "InvalidSignatureException", f"The signature does not match. Expected:\n{canonical}")


class Vertex(Cloud):
    """`gemini` answers in Gemini's own API, and `other` in chat."""

    def __init__(self, lab: Lab, name: str, tokens: TokenService, claude: Account, other: Account) -> None:
        own = Account("vertex-gemini", "vertex", other.model.removeprefix("google/"), other.output_limit)
        self.gemini = Vendor(lab, own, ["gemini"])
        super().__init__(lab, name, tokens, claude, other)

    def reset(self) -> None:
        super().reset()
        self.gemini.reset()

    def error(self, error: CloudError) -> tuple[dict[str, str], Any]:
        return {}, [{"error": {"code": error.status, "message": error.message, "status": error.name}}]

    def answer(self, call: CloudCall) -> tuple[str, Reply]:
        token = call.headers.get("authorization", "").removeprefix("Bearer ")
        if token != self.key and not self.tokens.is_valid(token):
            raise CloudError(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        if call.path == f"{_VERTEX}/endpoints/openapi/chat/completions":
            return "text/event-stream", self._ask(self.other, "chat", call.json)
        if call.path.startswith(f"{_VERTEX}/publishers/google/"):
            path = "/v1" + call.path.partition("/publishers/google")[2]
            self.gemini.received.append(Received("gemini", path, {"x-goog-api-key": self.gemini.key}, call.body))
            return "text/event-stream", self.gemini.respond(self.gemini.last)
        route = re.fullmatch(
            rf"{_VERTEX}/publishers/anthropic/models/([^/:]+):(rawPredict|streamRawPredict)", call.path
        )
        require(route, f"there is no {call.path}", 404)
        assert route
        body, is_count = call.json, route[1] == "count-tokens"
        require(("model" in body) == is_count, "model: Extra inputs are not permitted")
        require(body.get("stream", False) == (route[2] == "streamRawPredict"), "stream: does not match the method")
        betas = call.headers.get("anthropic-beta", "").split(",")
        return "text/event-stream", self._ask_claude(body, betas, "/count_tokens" if is_count else "")


class _Handler(ProviderHandler):
    server: Cloud

    def do_POST(self) -> None:
        cloud, status, headers = self.server, 200, dict[str, str]()
        body = self.rfile.read(int(self.headers["content-length"]))
        call = CloudCall(self.path, {name.lower(): value for name, value in self.headers.items()}, body)
        cloud.calls.append(call)
        try:
            if cloud.errors:
                raise cloud.errors.pop(0)
            content_type, reply = cloud.answer(call)
        except Refusal as refusal:
            status = min(refusal.status, 503)
            headers, reply = cloud.error(CloudError(status, "Refused", refusal.message))
        except CloudError as error:
            status, (headers, reply) = error.status, cloud.error(error)
        if isinstance(reply, Iterator):
            headers |= {"content-type": content_type, "transfer-encoding": "chunked"}
            pieces: Iterator[bytes] = (b"%x\r\n%s\r\n" % (len(piece), piece) for piece in _then_empty(reply))
        else:
            whole = json.dumps(reply).encode()
            headers |= {"content-type": "application/json", "content-length": str(len(whole))}
            pieces = iter([whole])
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in pieces:
            self.wfile.write(piece)


def _then_empty(pieces: Iterator[bytes]) -> Iterator[bytes]:
    yield from pieces
    yield b""
