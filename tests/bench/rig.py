"""The provider, the load tool and the gauges. They keep to one core, and the contender in turn to another."""

import json
import os
import resource
import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import Json, free_port, wait_until
from harness.system import environment, stop

ALL_CORES = sorted(os.sched_getaffinity(0))
LOAD_CORE, GATEWAY_CORE = ALL_CORES[0], ALL_CORES[-1]

COMPLETION = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "created": 1700000000,
    "model": "m",
    "choices": [{"index": 0, "message": {"role": "assistant", "content": "word " * 100}, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 250, "completion_tokens": 100, "total_tokens": 350},
}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "m",
    "content": [{"type": "text", "text": "word " * 100}],
    "stop_reason": "end_turn",
    "usage": {"input_tokens": 250, "output_tokens": 100},
}
RESPONSE = {
    "id": "resp_1",
    "object": "response",
    "created_at": 1700000000,
    "model": "m",
    "status": "completed",
    "output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "word " * 100}]}],
    "usage": {"input_tokens": 250, "output_tokens": 100, "total_tokens": 350},
}
_CHUNK = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1700000000, "model": "m"}
SHORT_STREAM = [
    {**_CHUNK, "choices": [{"index": 0, "delta": {"role": "assistant", "content": "word"}}]},
    {**_CHUNK, "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]},
    {**_CHUNK, "choices": [], "usage": {"prompt_tokens": 250, "completion_tokens": 1, "total_tokens": 251}},
]
_NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events { worker_connections 4096; }
http {
  access_log off; keepalive_requests 100000000; client_max_body_size 0; default_type application/json;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  client_body_buffer_size 32m;
  # A mirror makes nginx read the whole request before it answers, as a real provider does.
  server {
    listen 127.0.0.1:%(healthy)d;
    location / { mirror /read; try_files /none @answer; }
    location /v1/messages { mirror /read; try_files /none @message; }
    location /v1/responses { mirror /read; try_files /none @response; }
    location /read { internal; return 204; }
    location @answer { return 200 '%(completion)s'; }
    location @message { return 200 '%(message)s'; }
    location @response { return 200 '%(response)s'; }
  }
  server { listen 127.0.0.1:%(streaming)d; default_type text/event-stream; return 200 '%(stream)s'; }
  server { listen 127.0.0.1:%(failing)d; return 503 '{"error":{"message":"overloaded"}}'; }
}
"""
_POST = """
wrk.method, wrk.body = "POST", io.open("body.json"):read("*a")
wrk.headers["content-type"], wrk.headers["authorization"] = "application/json", "Bearer bench"
"""
_REPORT = """
function done(run, latency)
  local errors = run.errors.connect + run.errors.read + run.errors.write + run.errors.status
  print(string.format("[%d, %d, %f, %f, %f]", run.requests, errors, run.duration / 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
"""
# wrk would sit out its whole duration, and start more streams meanwhile.
_EACH_STREAM_ONCE = """
local unsent, unfinished = %(count)d, %(count)d
function delay() unsent = unsent - 1; return unsent >= 0 and 0 or 3600000 end
function response(status, headers, body)
  if not body:find("data: [DONE]", 1, true) then os.exit(1) end
  unfinished = unfinished - 1
  if unfinished == 0 then os.exit(0) end
end
function done() os.exit(1) end
"""


def prepare_process() -> None:
    os.environ["PATH"] += ":/usr/sbin"
    for program in ("nginx", "wrk", "taskset"):
        if not shutil.which(program):
            raise SystemExit(f"the benchmark needs {program} on PATH")
    if len(ALL_CORES) < 2:
        raise SystemExit("the benchmark needs two cores")
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.sched_setaffinity(0, {LOAD_CORE})


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def server(
    argv: Sequence[object], directory: Path, port: int, cores: Sequence[int], env: Mapping[str, str] | None = None
) -> Iterator[int]:
    """Gives the process id once the port is open."""
    pinned = ["taskset", "-c", ",".join(map(str, cores)), *map(str, argv)]
    log = directory / f"{port}.log"
    with log.open("wb") as output:
        process = subprocess.Popen(pinned, cwd=directory, env=environment(env), stdout=output, stderr=output)
    try:
        wait_until(lambda: process.poll() is not None or _listens(port), f"{argv[0]} to start", 120)
        if process.poll() is not None:
            raise SystemExit(f"{argv[0]} did not start:\n{log.read_text()}")
        yield process.pid
    finally:
        stop(process)


@contextmanager
def nginx(directory: Path) -> Iterator[tuple[int, int, int]]:
    """The ports of a provider that answers at once, of one that fails at once, and of one that streams at once."""
    healthy, failing, streaming = free_port(), free_port(), free_port()
    events = "".join(f"data: {data}\n\n" for data in [*map(json.dumps, SHORT_STREAM), "[DONE]"])
    values = {"healthy": healthy, "failing": failing, "completion": json.dumps(COMPLETION)}
    values |= {
        "message": json.dumps(MESSAGE),
        "response": json.dumps(RESPONSE),
        "streaming": streaming,
        "stream": events,
    }
    (directory / "nginx.conf").write_text(_NGINX % values)
    with server(["nginx", "-e", "stderr", "-p", directory, "-c", "nginx.conf"], directory, healthy, [LOAD_CORE]):
        yield healthy, failing, streaming


@dataclass
class Run:
    requests: int
    errors: int
    seconds: float
    median_ms: float
    p99_ms: float


def wrk_command(directory: Path, url: str, body: Json, connections: int, seconds: int, script: str = "") -> list[str]:
    """To be run in `directory`."""
    (directory / "body.json").write_text(json.dumps(body))
    (directory / "post.lua").write_text(_POST + script)
    return ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "300s", "-s", "post.lua", url]


def read_streams(directory: Path, url: str, body: Json, count: int) -> None:
    command = wrk_command(directory, url, body, count, 120, _EACH_STREAM_ONCE % {"count": count})
    if subprocess.run(command, cwd=directory, stdout=subprocess.DEVNULL).returncode != 0:
        raise SystemExit(f"{url} did not finish every stream, so its figures would mean nothing")


def wrk(directory: Path, url: str, body: Json, connections: int, seconds: int) -> Run:
    command = wrk_command(directory, url, body, connections, seconds, _REPORT)
    output = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=True).stdout
    run = Run(*json.loads(output.splitlines()[-1]))
    if run.errors or run.requests == 0:
        raise SystemExit(f"{url} failed requests, so its figures would mean nothing:\n{output}")
    return run


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def forget_peak_memory(pid: int) -> None:
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def memory_kb(pid: int, field: str = "VmRSS") -> float:
    """In thousands of bytes. The kernel counts in 1,024s."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) * 1.024
