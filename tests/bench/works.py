"""Each kind of work. It prints its medians, and Fusebox's ratio to each of the others."""

import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import astuple, dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path
from statistics import median

import httpx2

from harness import PATHS, Json, Lab, fault, flood, question, wait_until
from harness.fleet import Redis, fleet_config, join, wait_for_fleet, wait_for_syncs
from harness.system import stop

from . import agents, breaks, scale
from .agent_requests import agent_request
from .contenders import Contender, Setup, Starter, ours
from .rig import ALL_CORES, Run, cpu_seconds, forget_peak_memory, memory_kb, read_streams, wrk, wrk_command

OPEN_STREAMS, BUSY_TENANTS = 5000, 20


def request(contender: Contender, size: int, **fields: object) -> Json:
    """A conversation of about `size` bytes, in turns of 1 KB, with the escapes that real text has."""
    turn = ('A line of a prompt, with a "quoted" word in it and nothing else that is of any special interest.\n' * 10)[
        :930
    ]
    messages = [{"role": "assistant" if number % 2 else "user", "content": turn} for number in range(size // 1000)]
    return {"model": contender.model, "messages": messages[::-1], **fields}


def report(title: str, figures: Mapping[str, float], ratios: bool = True) -> None:
    print(f"\n{title}")
    for name, figure in figures.items():
        ratio = f"   fusebox / this = {figures['fusebox'] / figure:.2f}" if ratios and name != "fusebox" else ""
        print(f"  {name:34}{figure:10,.{0 if figure >= 100 else 3 if figure < 1 else 1}f}{ratio}", flush=True)


@dataclass
class Bench:
    lab: Lab
    setup: Setup
    failing_port: int
    streaming_port: int
    starters: Mapping[str, Starter]
    built: Path
    rounds: int
    seconds: int

    @contextmanager
    def _started(self, setups: Mapping[str, tuple[Starter, Setup]]) -> Iterator[dict[str, Contender]]:
        with ExitStack() as stack:
            contenders = {name: stack.enter_context(start(setup)) for name, (start, setup) in setups.items()}
            yield contenders

    def _everyone(self, setup: Setup) -> dict[str, tuple[Starter, Setup]]:
        return {name: (start, setup) for name, start in self.starters.items()}

    def _floor(self, setup: Setup) -> dict[str, tuple[Starter, Setup]]:
        module = self.built / "wasm32-wasip1/release/floor.wasm"
        return {"floor": (ours, replace(setup, module=module, has_access_log=False))}

    def _in_rounds(
        self, setups: Mapping[str, tuple[Starter, Setup]], *measures: Callable[[Contender], list[float]]
    ) -> list[dict[str, float]]:
        """The median of each figure, for each contender. The first round only warms up."""
        with self._started(setups) as contenders:
            rounds = [
                {
                    name: [figure for measure in measures for figure in measure(each)]
                    for name, each in contenders.items()
                }
                for _ in range(1 + self.rounds)
            ][1:]
        columns = range(len(next(iter(rounds[0].values()))))
        return [{name: median(each[name][column] for each in rounds) for name in setups} for column in columns]

    def _load(self, contender: Contender, size: int, connections: int) -> Run:
        return wrk(self.setup.directory, contender.url, request(contender, size), connections, self.seconds)

    def _throughput(self, size: int, extra: Mapping[str, tuple[Starter, Setup]]) -> None:
        def measure(contender: Contender) -> list[float]:
            before = cpu_seconds(contender.pid)
            run = self._load(contender, size, 32)
            return [run.requests / run.seconds, (cpu_seconds(contender.pid) - before) / run.seconds * 100]

        rates, busy = self._in_rounds(self._everyone(self.setup) | self._floor(self.setup) | dict(extra), measure)
        report(f"Whole replies, {size // 1000} KB request, 32 connections: requests a second", rates)
        report("The same: percent of its core in use; well under 100, the load was the limit", busy, ratios=False)

    def small(self) -> None:
        self._throughput(1000, {"fusebox without its access log": (ours, replace(self.setup, has_access_log=False))})

    def large(self) -> None:
        self._throughput(100_000, {})

    def huge(self) -> None:
        times, memories = {}, {}
        for megabytes in (1, 5, 25):
            with ours(self.setup) as contender:
                self._load(contender, 1000, 1)
                forget_peak_memory(contender.pid)
                before = memory_kb(contender.pid)
                times[f"{megabytes} MB"] = self._load(contender, megabytes * 1_000_000, 1).median_ms / megabytes
                memories[f"{megabytes} MB"] = (memory_kb(contender.pid, "VmHWM") - before) / 1000 / megabytes
        report("Fusebox, one large request at a time: ms for each MB", times, ratios=False)
        report("The same: MB of peak memory for each MB", memories, ratios=False)

    def latency(self) -> None:
        (medians,) = self._in_rounds(self._everyone(self.setup), lambda each: [self._load(each, 1000, 1).median_ms])
        added = {name: figure - medians["plain envoy"] for name, figure in medians.items() if name != "plain envoy"}
        report("One connection, 1 KB request: median ms over plain Envoy", added)

    def failover(self) -> None:
        never_opens = {"breaker": {"failure_threshold": 10**9, "min_requests": 10**9}}
        failing = replace(self.setup, ports=(self.failing_port, self.setup.ports[0]), settings=never_opens)

        attempts: set[str] = set()

        def measure(contender: Contender) -> list[float]:
            reply = httpx2.post(contender.url, json=request(contender, 1000), trust_env=False)
            attempts.add(reply.headers["x-fusebox-attempts"])
            alone, loaded = self._load(contender, 1000, 1), self._load(contender, 1000, 16)
            return [alone.median_ms, loaded.median_ms, loaded.p99_ms]

        figures = self._in_rounds({"healthy": (ours, self.setup), "every request fails over": (ours, failing)}, measure)
        if attempts != {"1", "2"}:
            raise SystemExit(f"requests took {sorted(attempts)} attempts, so the figures would mean nothing")
        titles = ["one connection: median", "16 connections: median", "16 connections: 99th percentile"]
        for title, column in zip(titles, figures, strict=True):
            report(f"Fusebox, {title} ms for the whole request", column, ratios=False)

    def translation(self) -> None:
        apis, url = ["chat", "responses", "messages"], self.setup.urls["a"]
        settings = {
            "providers": {api: {"base_url": url, "api_key_env": "KEY", "apis": [api]} for api in apis},
            "targets": {api: {"provider": api, "price": {"input": 2, "output": 8}} for api in apis},
            "routes": {api: {"targets": [api]} for api in apis},
        }
        pairs = [(client, provider) for client in ("messages", "responses") for provider in apis]
        with ours(replace(self.setup, settings=settings)) as gateway:

            def median_ms(client: str, provider: str, size: int, seconds: int) -> float:
                address = gateway.url.replace(PATHS["chat"], PATHS[client])
                body = {"model": provider, **agent_request(client, size)}
                return wrk(self.setup.directory, address, body, 1, seconds).median_ms

            for title, size, rounds, seconds in [
                ("100 KB", 100_000, self.rounds, self.seconds),
                ("25 MB", 25_000_000, 1, 2 * self.seconds),
            ]:
                runs = [{pair: median_ms(*pair, size, seconds) for pair in pairs} for _ in range(1 + rounds)][1:]
                times = {pair: median(run[pair] for run in runs) for pair in pairs}
                print(f"\nFusebox, an agent's request of {title}, one connection: median ms for the whole request")
                for (client, provider), time in times.items():
                    passed = times[client, client]
                    comparison = f"{time / passed:.2f} times passing through, {time - passed:+.3f} ms"
                    row = f"  {f'{client} to {provider}':34}{time:10,.3f}"
                    print(row if client == provider else f"{row}   {comparison}", flush=True)

    def short_streams(self) -> None:
        def measure(contender: Contender) -> list[float]:
            body = {**request(contender, 1000), "stream": True}
            read_streams(self.setup.directory, contender.url, body, 1)
            run = wrk(self.setup.directory, contender.url, body, 32, self.seconds)
            return [run.requests / run.seconds]

        (rates,) = self._in_rounds(self._everyone(replace(self.setup, ports=(self.streaming_port,) * 2)), measure)
        report("Streams of three events, 32 connections: streams a second", rates)

    @contextmanager
    def _for_turns(self) -> Iterator[tuple[Setup, Callable[[Contender, int], agents.Turns]]]:
        program, directory = self.built / "release/turns", self.setup.directory
        with agents.provider(program, directory) as port:
            yield replace(self.setup, ports=(port, port)), partial(agents.take_turns, program, directory)

    def turns(self, at_once: int = agents.AT_ONCE) -> None:
        with self._for_turns() as (setup, take_turns):
            in_messages = {
                name: {"base_url": url, "api_key_env": "KEY", "apis": ["messages"]} for name, url in setup.urls.items()
            }
            translated = {"fusebox, translated": (ours, replace(setup, settings={"providers": in_messages}))}
            setups = self._everyone(setup) | self._floor(setup) | translated
            cpu, *delays = self._in_rounds(setups, lambda each: list(astuple(take_turns(each, at_once))))
        report(f"An agent's turn, {at_once} at once: ms of CPU", cpu)
        for title, column in zip(["median", "99th percentile", "median for the first"], delays, strict=True):
            report(f"The same: ms by which a token is late, {title}", column, ratios=False)

    def few_turns(self) -> None:
        self.turns(agents.FEW_AT_ONCE)

    def most_streams(self) -> None:
        with self._for_turns() as (setup, take_turns), self._started(self._everyone(setup)) as contenders:

            def p99_delay_ms(contender: Contender, streams: int) -> float:
                return take_turns(contender, streams).p99_delay_ms

            held = {name: agents.most_streams(partial(p99_delay_ms, each)) for name, each in contenders.items()}
        report(f"The most turns at once, with 99% of tokens under {agents.LONGEST_DELAY_MS} ms late", held)

    def start(self) -> None:
        def seconds(start: Starter) -> float:
            with start(self.setup) as contender:
                httpx2.post(
                    contender.url, json=request(contender, 1000), trust_env=False, timeout=60
                ).raise_for_status()
                return cpu_seconds(contender.pid)

        rounds = [{name: seconds(start) for name, start in self.starters.items()} for _ in range(self.rounds)]
        figures = {name: median(each[name] for each in rounds) for name in self.starters}
        report("From the start to the first answer: seconds of CPU", figures)

    def open_streams(self) -> None:
        provider = self.lab.provider("stalling", fault=fault("stall", "after_text", after=5))
        sizes = {}
        for name in ("fusebox", "plain envoy"):
            with self.starters[name](replace(self.setup, ports=(provider.port,) * 2)) as contender:
                before, body = memory_kb(contender.pid), request(contender, 1000, stream=True)
                command = wrk_command(self.setup.directory, contender.url, body, OPEN_STREAMS, 120)
                load = subprocess.Popen(command, cwd=self.setup.directory, stdout=subprocess.DEVNULL)
                try:
                    wait_until(lambda: provider.counts().active >= OPEN_STREAMS, "the streams to open", 100)
                    sizes[name] = (memory_kb(contender.pid) - before) / OPEN_STREAMS
                finally:
                    stop(load)
            provider.wait_for(active=0)
        report(f"{OPEN_STREAMS:,} open streams: KB of resident memory for each", sizes)

    def workers(self) -> None:
        tenant = {"key_env": "KEY", "requests_per_minute": 10**9, "budget": {"usd": 10**6, "per": "day"}}
        limited = replace(self.setup, settings={"tenants": {"t": tenant}}, target_settings={"max_concurrency": 1000})
        setups: dict[str, tuple[Starter, Setup]] = {}
        for name, setup in [("", self.setup), (", cap and budget", limited)]:
            setups[f"one worker{name}"] = (ours, setup)
            setups[f"two workers{name}"] = (ours, replace(setup, cores=ALL_CORES[-2:]))

        def measure(contender: Contender) -> list[float]:
            before = cpu_seconds(contender.pid)
            run = self._load(contender, 1000, 64)
            return [run.requests / run.seconds, (cpu_seconds(contender.pid) - before) / run.requests * 12_000]

        rates, cores = self._in_rounds(setups, measure)
        report("Fusebox, 1 KB request, 64 connections: requests a second", rates, ratios=False)
        report("The same: cores that 12,000 requests a second need", cores, ratios=False)

    def scale(self) -> None:
        answered, refused = scale.measure(self.lab, self.rounds)
        report("Fusebox, a request that is answered: µs of CPU", answered, ratios=False)
        report("The same for one that finds the queue full", refused, ratios=False)

    def breaks(self) -> None:
        starters = {
            name: start for name, start in self.starters.items() if name in ("fusebox", "plain envoy", "baseline")
        }
        for streams, kind in [(OPEN_STREAMS, "end"), (OPEN_STREAMS, "error"), (2000, "reset"), (OPEN_STREAMS, "reset")]:
            pause = partial(breaks.longest_pause, self.lab, self.setup, streams=streams, kind=kind)
            pauses = {name: pause(start, continues=name != "plain envoy") for name, start in starters.items()}
            report(f"{streams:,} streams of one worker break at once ({kind}): ms of another's longest pause", pauses)

    def redis(self) -> None:
        server, keys = Redis(self.lab), [f"key-{number}" for number in range(BUSY_TENANTS)]
        limits = {"requests_per_minute": 10**9, "budget": {"usd": 10**6, "per": "day"}}
        tenants = {key: {"key_sha256": sha256(key.encode()).hexdigest(), **limits} for key in keys}
        gateway = join(self.lab, fleet_config(self.lab.provider(), {"a": {}}, tenants=tenants), server.url)
        wait_for_fleet([gateway])

        def busy() -> object:
            return flood(gateway, 10_000, 8, lambda _: question(model="a"), lambda number: keys[number % len(keys)])

        costs, traffic = {}, {}
        for name, work in {"idle": lambda: wait_for_syncs([gateway], 40), f"{BUSY_TENANTS} busy tenants": busy}.items():
            server.client.config_resetstat()
            work()
            syncs, stats = server.client.info("commandstats")["cmdstat_evalsha"], server.client.info("stats")
            costs[name] = syncs["usec_per_call"]
            traffic[name] = (stats["total_net_input_bytes"] + stats["total_net_output_bytes"]) / syncs["calls"] / 1000
        gateway.stop()
        report("One instance's call to Redis, for a sync or the history: µs in its script", costs, ratios=False)
        report("The same: KB on the wire", traffic, ratios=False)


WORKS = [
    "turns",
    "few_turns",
    "most_streams",
    "small",
    "large",
    "huge",
    "latency",
    "failover",
    "translation",
    "short_streams",
    "start",
    "open_streams",
    "workers",
    "scale",
    "breaks",
    "redis",
]
