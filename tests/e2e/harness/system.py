"""The builds under test, ports, child processes and waiting."""

import http.client
import os
import shutil
import socket
import ssl
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

import httpx2
import yaml

T = TypeVar("T")
Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[3]
TARGET = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target"))
PATIENCE = 60.0

# Loading the system's certificates for every client is slow, and no test may reach a host that needs them.
_TRUSTS_NOBODY = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
_reserved_ports: list[socket.socket] = []


def _built(variable: str, default: Path) -> Path:
    path = Path(os.environ.get(variable, default)).absolute()
    assert path.is_file(), f"there is no {path}; `make test-e2e` builds it"
    return path


def command() -> Path:
    return _built("FUSEBOX", TARGET / "debug/fusebox")


def shipped_module() -> Path:
    return _built("FUSEBOX_MODULE", TARGET / "wasm32-wasip1/release/fusebox.wasm")


def trap_module() -> Path:
    return _built("FUSEBOX_TRAP_MODULE", TARGET / "wasm32-wasip1/trap/finished.wasm")


def envoy() -> str:
    found = os.environ.get("ENVOY") or shutil.which("envoy") or shutil.which("envoy", path=ROOT / ".tools/envoy/bin")
    assert found, "there is no Envoy; `make envoy` installs one"
    return found


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """Little of the caller's own, so that no test ever sees a real provider's key or asks a cloud for one.

    `fusebox run` keeps no state unless a test asks, with a folder or with an empty FUSEBOX_STATE_DIR.
    """
    kept = {name: os.environ[name] for name in ("PATH", "HOME", "TMPDIR") if name in os.environ}
    merged = {
        **kept,
        "ENVOY": envoy(),
        "FUSEBOX_STATE_DIR": "off",
        **(extra or {}),
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return {name: value for name, value in merged.items() if value or name != "FUSEBOX_STATE_DIR"}


def fusebox(*args: object, env: Mapping[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    """Runs the command to its end."""
    env = environment({"FUSEBOX_MODULE": str(shipped_module()), **(env or {})})
    return subprocess.run([command(), *map(str, args)], env=env, capture_output=True, text=True, timeout=120)


def read_yaml(text: str) -> Any:
    return yaml.load(text, yaml.CSafeLoader)


def free_port() -> int:
    """A port that refuses connections until a server takes it.

    A bound socket that never listens keeps the kernel from handing the port to another test process, and
    SO_REUSEADDR on both sides lets the server bind it all the same.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reserved_ports.append(holder)
    return int(holder.getsockname()[1])


def release_ports() -> None:
    while _reserved_ports:
        _reserved_ports.pop().close()


def http_client(base_url: str, *, http2: bool = False, trust: ssl.SSLContext | None = None) -> httpx2.Client:
    return httpx2.Client(
        base_url=base_url,
        http1=not http2,
        http2=http2,
        verify=trust or _TRUSTS_NOBODY,
        trust_env=False,
        timeout=2 * PATIENCE,
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=64),
    )


def exchange(
    port: int, method: str, path: str, body: str | None = None, trust: ssl.SSLContext | None = None
) -> tuple[int, str]:
    """One request to loopback, at a fraction of httpx's cost. It is for the harness's own reading and polling."""
    if trust:
        connection: http.client.HTTPConnection = http.client.HTTPSConnection("127.0.0.1", port, context=trust)
    else:
        connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.timeout = 2 * PATIENCE
    with closing(connection):
        connection.request(method, path, body and body.encode())
        reply = connection.getresponse()
        return reply.status, reply.read().decode()


def start(argv: Sequence[object], directory: Path, env: Mapping[str, str] | None = None) -> subprocess.Popen[bytes]:
    """Its output goes to the files `stdout` and `stderr` in its directory."""
    with (directory / "stdout").open("wb") as stdout, (directory / "stderr").open("wb") as stderr:
        return subprocess.Popen(list(map(str, argv)), env=environment(env), cwd=directory, stdout=stdout, stderr=stderr)


def stop(process: subprocess.Popen[Any]) -> None:
    process.terminate()
    try:
        process.wait(PATIENCE)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
        raise


def wait_until(condition: Callable[[], T | None], what: str = "the condition", timeout: float = PATIENCE) -> T:
    """Returns the condition's first true value."""
    deadline, pause = time.monotonic() + timeout, 0.005
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout:g} s for {what}"
        time.sleep(pause)
        # A long wait should not take the processor from the tests that run beside it.
        pause = min(pause * 1.3, 0.1)
    return value


def in_parallel(work: Callable[[int], T], count: int, concurrency: int | None = None) -> list[T]:
    """Returns `work(0)`, `work(1)` and so on, in order."""
    with ThreadPoolExecutor(concurrency or count) as pool:
        return list(pool.map(work, range(count)))
