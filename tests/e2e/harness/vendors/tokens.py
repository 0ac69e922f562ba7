"""Google's, Entra's and AWS's services for credentials, all on loopback."""

import json
import ssl
import threading
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import jwt
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from ..lab import Lab
from ..system import PATIENCE, Json

CLIENT_ID = "11111111-2222-3333-4444-555555555555"
_GOOGLE_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


@dataclass
class Issuer:
    """What one path of the service does. While `gate` is closed, it does not answer."""

    life: int = 3600
    is_down: bool = False
    client_secret: str = "secret-of-entra&=+%"
    issued: list[str] = field(default_factory=list)
    calls: int = 0
    gate: threading.Event | None = None


class TokenService(ThreadingHTTPServer):
    """Its paths are /KIND/NAME, where the kind is `google`, `workload`, `entra` or `aws`."""

    def __init__(self, lab: Lab, *, tls: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.issuers: dict[str, Issuer] = defaultdict(Issuer)
        self.expiries: dict[str, float] = {}
        # By access key: the secret, and the session's token.
        self.aws_keys = {"AKIDSTATIC": ("secret-of-aws", None), "ASIAROLE": ("secret-of-role", "secret-session")}
        self._accounts: dict[str, rsa.RSAPublicKey] = {}
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(lab.tls_flags("127.0.0.1")[1])
            self.socket = context.wrap_socket(self.socket, server_side=True)
        lab.serve(self)

    def is_valid(self, token: str) -> bool:
        return time.monotonic() < self.expiries.get(token, 0)

    def service_account(self, name: str) -> str:
        """The file of a new key, which from now on is the account's only one."""
        key = rsa.generate_private_key(65537, 2048)
        self._accounts[name] = key.public_key()
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "private_key_id": "1", "private_key": pem.decode()}
        account |= {"client_email": f"{name}@example.test", "token_uri": f"{self.url}/google/{name}"}
        return json.dumps(account, indent=2)

    def answer(self, path: str, headers: dict[str, str], form: dict[str, str]) -> tuple[int, Json]:
        _, kind, name = path.split("/")
        issuer = self.issuers[name]
        issuer.calls += 1
        if issuer.gate:
            issuer.gate.wait(PATIENCE)
        if issuer.is_down:
            return 503, {}
        if kind == "aws":
            expires = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + 3600))
            secret, session = self.aws_keys["ASIAROLE"]
            return 200, {"AccessKeyId": "ASIAROLE", "SecretAccessKey": secret, "Token": session, "Expiration": expires}
        if not self._accepts(kind, name, headers, form):
            return 401, {"error": "invalid_client", "error_description": f"Not {form}", "error_codes": [7000215]}
        issuer.issued.append(token := f"secret-token-{name}-{len(issuer.issued)}")
        self.expiries[token] = time.monotonic() + issuer.life
        return 200, {"access_token": token, "expires_in": issuer.life, "token_type": "Bearer"}

    def _accepts(self, kind: str, name: str, headers: dict[str, str], form: dict[str, str]) -> bool:
        if kind == "workload":
            return headers.get("metadata-flavor") == "Google" and "x-forwarded-for" not in headers
        if kind == "entra":
            client = {"client_id": CLIENT_ID, "client_secret": self.issuers[name].client_secret}
            scope = "https://cognitiveservices.azure.com/.default"
            return form == {"grant_type": "client_credentials", "scope": scope, **client}
        with suppress(jwt.InvalidTokenError):
            audience, email = f"{self.url}/google/{name}", f"{name}@example.test"
            claims = jwt.decode(form["assertion"], self._accounts[name], ["RS256"], audience=audience, issuer=email)
            is_bearer = form["grant_type"] == "urn:ietf:params:oauth:grant-type:jwt-bearer"
            return is_bearer and claims["scope"] == _GOOGLE_SCOPE and claims["exp"] - claims["iat"] <= 3600
        return False


class _Handler(BaseHTTPRequestHandler):
    server: TokenService

    def do_POST(self) -> None:
        form = dict(parse_qsl(self.rfile.read(int(self.headers.get("content-length", 0))).decode()))
        status, reply = self.server.answer(self.path, {name.lower(): it for name, it in self.headers.items()}, form)
        body = json.dumps(reply).encode()
        with suppress(OSError):
            self.send_response(status)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    do_GET = do_POST

    def log_message(self, *_: object) -> None:
        pass
