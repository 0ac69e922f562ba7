"""A running gateway, as its clients and its operator see it."""

import json
import re
import socket
import ssl
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import httpx2
import psutil
from prometheus_client.parser import text_string_to_metric_families

from .client import PATHS, Stream, address, question
from .system import Json, exchange, free_port, http_client, start, stop, wait_until

if TYPE_CHECKING:
    import anthropic
    import openai
    from google import genai

Headers = Mapping[str, str] | None

START_PATIENCE = 180.0
ENVOY_FLAGS = ["--disable-hot-restart", "--file-flush-interval-msec", "50"]
ENVOY_FLAGS += ["--log-level", "warn", "--component-log-level", "wasm:info"]
_TRAP = re.compile(r"panicked at|Function: \S+ failed|Wasm VM failed|RuntimeError")
_CRASH = re.compile(r"Caught (Segmentation|Abort|Bus|Illegal|Floating)|assert failure|Envoy stopped")
_VERDICT = re.compile(r"^fusebox: (applied|refused) .*$", re.MULTILINE)


class NoSuchStat(LookupError):
    """Reading such a stat as 0 would let a misspelt name pass."""


class Gateway:
    """`http` and `http2` are httpx clients for it, and `admin` is one for Envoy's admin interface.

    `key` is sent as a bearer by the helpers that ask a question, and `prefix` goes before their paths.
    """

    process: subprocess.Popen[bytes]

    def __init__(self, directory: Path, *, trust: ssl.SSLContext | None = None, allow_traps: bool = False) -> None:
        self.directory = directory
        self.config_file = directory / "fusebox.json"
        self.port, self.admin_port = free_port(), free_port()
        self.url = f"{'https' if trust else 'http'}://127.0.0.1:{self.port}"
        self.key: str | None = None
        self.prefix = ""
        self.allow_traps = allow_traps
        self.stopped = False
        self._trust = trust
        self._checked_log = 0
        self.http, self.http2 = self.client(), self.client(http2=True)

    @cached_property
    def admin(self) -> httpx2.Client:
        return http_client(f"http://127.0.0.1:{self.admin_port}")

    def read_admin(self, path: str, **query: str) -> str:
        status, page = exchange(self.admin_port, "GET", f"{path}?{urlencode(query)}")
        assert status == 200, f"{path} gave {status}; an Envoy of its own shows most pages only with `open_admin`"
        return page

    def addresses(self) -> list[str]:
        return ["--listen", f"127.0.0.1:{self.port}", "--admin", f"127.0.0.1:{self.admin_port}"]

    def open_admin(self) -> list[str]:
        """The flags that put Envoy's whole interface at `admin`, and the usual stats at `stats_port`."""
        self.stats_port = free_port()
        admins = ["--envoy-admin", f"127.0.0.1:{self.admin_port}", "--admin", f"127.0.0.1:{self.stats_port}"]
        return ["--listen", f"127.0.0.1:{self.port}", *admins]

    def start(self, argv: Sequence[object], env: Mapping[str, str] | None = None) -> None:
        self.process = start(argv, self.directory, env)

    def is_running(self) -> bool:
        return self.process.poll() is None

    def wait_until_ready(self) -> None:
        def ready() -> bool:
            assert self.is_running(), f"the gateway did not start:\n{self.log()}"
            with suppress(ConnectionError, NoSuchStat):
                return self.envoy_stat("listener_manager.workers_started") == 1
            return False

        wait_until(ready, "Envoy to start", START_PATIENCE)

    def stop(self) -> None:
        self.stopped = True
        stop(self.process)
        self.close_clients()

    def begin_stopping(self) -> None:
        """Sends SIGTERM, and waits until the drain has begun."""
        self.stopped = True
        self.process.terminate()
        wait_until(self.refuses_connections, "the listener to close")

    def refuses_connections(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) != 0

    def close_clients(self) -> None:
        for client in (self.http, self.http2, self.admin):
            client.close()

    def assert_sound(self) -> None:
        """No trap and no crash since the last call."""
        log = self.log()
        new, self._checked_log = log[self._checked_log :], len(log)
        assert not _CRASH.search(new), f"Envoy crashed:\n{new}"
        assert self.allow_traps or not _TRAP.search(new), f"the VM trapped:\n{new}"
        assert self.stopped or self.is_running(), f"the gateway exited:\n{new}"

    def client(self, *, http2: bool = False) -> httpx2.Client:
        """A client with connections of its own, which the kernel may give to any worker."""
        return http_client(self.url, http2=http2, trust=self._trust)

    def _headers(self, headers: Headers) -> dict[str, str]:
        return {**({"authorization": f"Bearer {self.key}"} if self.key else {}), **(headers or {})}

    def chat(
        self, model: str = "any", *, api: str = "chat", http2: bool = False, headers: Headers = None, **fields: Any
    ) -> httpx2.Response:
        """Asks for a whole reply, on a new connection. `fields` go into the request's body."""
        with self.client(http2=http2) as client:
            path, body = address(api, question(api, model, **fields))
            return client.post(self.prefix + path, json=body, headers=self._headers(headers))

    @contextmanager
    def open_stream(
        self, model: str = "any", *, api: str = "chat", http2: bool = False, headers: Headers = None, **fields: Any
    ) -> Iterator[Stream]:
        """Enters once the response headers have come. Leaving before the end hangs up."""
        path, body = address(api, question(api, model, stream=True, **fields))
        with (
            self.client(http2=http2) as client,
            client.stream("POST", self.prefix + path, json=body, headers=self._headers(headers)) as response,
        ):
            yield Stream(response)

    @contextmanager
    def pending(self, model: str = "any", **fields: Any) -> Iterator[None]:
        """Sends a chat request and reads nothing. Leaving hangs up."""
        body = json.dumps(question("chat", model, **fields))
        head = f"POST {self.prefix}{PATHS['chat']} HTTP/1.1\r\nhost: gateway\r\ncontent-length: {len(body)}\r\n"
        head += f"authorization: Bearer {self.key}\r\n\r\n" if self.key else "\r\n"
        with socket.create_connection(("127.0.0.1", self.port)) as client:
            client.sendall((head + body).encode())
            yield

    def stream(self, model: str = "any", **options: Any) -> Stream:
        """A stream read to its end. Takes what `chat` takes."""
        with self.open_stream(model, **options) as stream:
            return stream.read_to_end()

    def openai(self, **options: Any) -> "openai.OpenAI":
        """The official SDK, with its retries off unless `max_retries` is given."""
        import openai

        return openai.OpenAI(base_url=f"{self.url}{self.prefix}/v1", **self._sdk_options(options))

    def anthropic(self, **options: Any) -> "anthropic.Anthropic":
        import anthropic

        return anthropic.Anthropic(base_url=self.url + self.prefix, **self._sdk_options(options))

    def gemini(self, **options: Any) -> "genai.Client":
        from google import genai

        settings: Any = {"base_url": self.url + self.prefix, "httpx_client": self.http, **options}
        return genai.Client(api_key=self.key or "client-key", vertexai=False, http_options=settings)

    def _sdk_options(self, options: Json) -> Json:
        return {"api_key": self.key or "client-key", "max_retries": 0, "http_client": self.http, **options}

    def samples(self, name: str, **labels: str) -> list[tuple[dict[str, str], float]]:
        """The labels and value of each series in /stats/prometheus that has this name and these labels."""
        # Envoy's filter sees the labels inside the stat's name. It spares a large gateway most of the work.
        plain = [f";{key}={value};" for key, value in labels.items() if key != "le" and re.fullmatch(r"[\w-]+", value)]
        pattern = r"^wasmcustom\." + re.sub(r"_(bucket|sum|count)$", "", name) + "".join(f".*{it}" for it in plain[:1])
        text = self.read_admin("/stats/prometheus", filter=pattern)
        lines = "".join(line for line in text.splitlines(keepends=True) if line.startswith((name + "{", name + " ")))
        samples = (sample for family in text_string_to_metric_families(lines) for sample in family.samples)
        found = [(sample.labels, sample.value) for sample in samples if labels.items() <= sample.labels.items()]
        if not found:
            raise NoSuchStat(f"{name}{labels}")
        return found

    def stat(self, name: str, **labels: str) -> float:
        """The sum of those series."""
        return sum(value for _, value in self.samples(name, **labels))

    def wait_for_stat(self, name: str, value: float, **labels: str) -> None:
        def is_reached() -> bool:
            with suppress(NoSuchStat):
                return self.stat(name, **labels) == value
            return False

        with suppress(AssertionError):
            wait_until(is_reached)
        assert self.stat(name, **labels) == value, f"{name}{labels} is not {value}: {self.samples(name)}"

    def envoy_stats(self, pattern: str) -> dict[str, int]:
        """The counters and gauges whose whole names match."""
        text = self.read_admin("/stats", filter=f"^({pattern})$")
        return {name: int(value) for name, value in re.findall(r"^(.*): (\d+)$", text, re.MULTILINE)}

    def envoy_stat(self, name: str) -> int:
        """One of Envoy's own counters or gauges, such as `cluster.a.upstream_rq_total`."""
        if name not in (found := self.envoy_stats(re.escape(name))):
            raise NoSuchStat(name)
        return found[name]

    def wait_until_at_rest(self) -> None:
        """Every request that Envoy has made has ended, to a provider or to one of its own listeners."""
        calls = r"cluster\..*\.upstream_rq_(pending_)?active"
        assert self.envoy_stats(calls)
        wait_until(lambda: not any(self.envoy_stats(calls).values()), "Envoy to hold no request")

    def resident_bytes(self) -> int:
        """Envoy's. It is either the process itself, or the only child of `fusebox run`."""
        process = psutil.Process(self.process.pid)
        return int((process.children() or [process])[0].memory_info().rss)

    def forget_peak(self) -> int:
        """Starts `peak_resident_bytes` again from the present, which it returns. Linux only."""
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")
        return self.peak_resident_bytes()

    def peak_resident_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def output(self, name: str) -> bytes:
        """What it has written to "stdout" or "stderr"."""
        return (self.directory / name).read_bytes()

    def log(self) -> str:
        """What Envoy, the filter and `fusebox run` have logged."""
        return self.output("stderr").decode(errors="replace")

    def access_log(self, at_least: int = 0) -> list[Json]:
        """Waits for this many lines, since Envoy writes them a little later."""

        def lines() -> list[bytes]:
            return self.output("stdout").split(b"\n")[:-1]

        wait_until(lambda: len(lines()) >= at_least, f"{at_least} lines in the access log")
        return [json.loads(line) for line in lines()]

    def verdicts(self) -> list[str]:
        """What `fusebox run` has said about each change to its file."""
        return [match[0] for match in _VERDICT.finditer(self.log())]

    def try_reconfigure(self, config: Json | str) -> str:
        """Saves a different configuration, and returns what `fusebox run` says about it."""
        before = len(self.verdicts())
        staged = self.config_file.with_suffix(".new")
        staged.write_text(config if isinstance(config, str) else json.dumps(config, indent=2))
        staged.replace(self.config_file)
        return wait_until(lambda: self.verdicts()[before:], "the change to be noticed", START_PATIENCE)[0]

    def reconfigure(self, config: Json) -> None:
        verdict = self.try_reconfigure(config)
        assert verdict.startswith("fusebox: applied"), verdict
