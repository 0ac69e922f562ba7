"""A name server on loopback, so that a test with host names sends no query anywhere else."""

import socket
import socketserver
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .system import Json

_ANSWER, _NO_SUCH_NAME = 0x8180, 0x8183
_TYPE_A = 1


class NameServer(socketserver.UDPServer):
    """Names in `known` are 127.0.0.1, those in `ignored` get no reply, and no other exists."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.known: set[str] = set()
        self.ignored: set[str] = set()
        self.asked: set[str] = set()

    def serve(self, bootstrap: Json) -> None:
        """Makes it the only name server of every cluster. Pass this as a gateway's `edit`."""
        address = {"socket_address": {"address": "127.0.0.1", "port_value": self.server_address[1]}}
        for cluster in bootstrap["static_resources"]["clusters"]:
            assert cluster.get("type", "STATIC") == "STATIC", f"{cluster['name']} would ask the system's name server"
            if "cluster_type" in cluster:
                resolver = cluster["cluster_type"]["typed_config"]["typed_dns_resolver_config"]
                resolver["typed_config"]["resolvers"] = [address]


class _Handler(socketserver.BaseRequestHandler):
    server: NameServer

    def handle(self) -> None:
        query, connection = self.request
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1 : end + 1 + length].decode().lower())
            end += 1 + length
        name, question = ".".join(labels), query[12 : end + 5]
        self.server.asked.add(name)
        if name in self.server.ignored:
            return
        known = name in self.server.known
        record = b""
        if known and int.from_bytes(query[end + 1 : end + 3]) == _TYPE_A:
            record = struct.pack("!HHHIH", 0xC00C, _TYPE_A, 1, 60, 4) + socket.inet_aton("127.0.0.1")
        head = query[:2] + struct.pack("!5H", _ANSWER if known else _NO_SUCH_NAME, 1, bool(record), 0, 0)
        connection.sendto(head + question + record, self.client_address)


@contextmanager
def name_server() -> Iterator[NameServer]:
    with NameServer() as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
