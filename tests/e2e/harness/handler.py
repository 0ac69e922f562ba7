"""What the stand-ins for providers share as HTTP servers."""

from contextlib import suppress
from http.server import BaseHTTPRequestHandler


class ProviderHandler(BaseHTTPRequestHandler):
    """It keeps connections open, sends each piece at once, and says nothing when the gateway hangs up."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_: object) -> None:
        pass
