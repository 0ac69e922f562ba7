"""A real tinyproxy on loopback."""

import re
import socket
import subprocess

from . import programs
from .lab import Lab
from .system import free_port, stop, wait_until


class Tinyproxy:
    """`login` is USER:PASSWORD."""

    def __init__(self, lab: Lab, login: str | None = None) -> None:
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        settings, self._log = (lab.directory / f"tinyproxy-{self.port}.{kind}" for kind in ("conf", "log"))
        lines = [f"Port {self.port}", "Listen 127.0.0.1", "LogLevel Connect", f'LogFile "{self._log}"']
        lines += [f"BasicAuth {login.replace(':', ' ')}"] if login else []
        settings.write_text("\n".join([*lines, ""]))
        self.process = subprocess.Popen([programs.tinyproxy(), "-d", "-c", settings])
        lab.on_exit(lambda: stop(self.process))
        wait_until(self._listens, "tinyproxy to start")

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def tunnels(self) -> set[str]:
        """The HOST:PORT of each CONNECT that it was sent."""
        return set(re.findall(r"CONNECT (\S+:\d+) HTTP/1\.1", self._log.read_text()))
