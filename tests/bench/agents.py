"""An agent's turn: a 100 KB request, answered by 200 tokens at 50 a second. The program in turns/ plays both ends."""

import json
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness import free_port

from .agent_requests import agent_request
from .contenders import Contender
from .rig import LOAD_CORE, cpu_seconds, server

AT_ONCE, LONGEST_DELAY_MS = 100, 50
# Too few for Fusebox to gather their events.
FEW_AT_ONCE = 20
# The search for the most streams ends when its bounds are this close.
PRECISION = 1.06


class FailedTurnError(Exception):
    pass


@dataclass
class Turns:
    cpu_ms: float
    median_delay_ms: float
    p99_delay_ms: float
    first_token_delay_ms: float


@contextmanager
def provider(program: Path, directory: Path) -> Iterator[int]:
    port = free_port()
    with server([program, "provide", port], directory, port, [LOAD_CORE]):
        yield port


def take_turns(program: Path, directory: Path, contender: Contender, at_once: int) -> Turns:
    body = directory / "turn.json"
    body.write_text(json.dumps({"model": contender.model, "stream": True, **agent_request("chat", 100_000)}))
    with subprocess.Popen([program, "ask", contender.url, body, str(at_once)], stdout=subprocess.PIPE) as run:
        assert run.stdout
        readings = [(line, cpu_seconds(contender.pid)) for line in run.stdout]
    if run.returncode != 0:
        raise FailedTurnError(f"{contender.url} failed a turn, so its figures would mean nothing")
    (_, before), (_, after), (figures, _) = readings
    turns, *delays = json.loads(figures)
    return Turns((after - before) / turns * 1000, *delays)


def most_streams(p99_delay_ms: Callable[[int], float]) -> int:
    """A count gets a second try, since one pause of the machine can spoil a percentile."""

    def holds(streams: int) -> bool:
        try:
            return any(p99_delay_ms(streams) < LONGEST_DELAY_MS for _ in range(2))
        except FailedTurnError:
            return False

    held, too_many = 0, 2 * AT_ONCE
    while holds(too_many):
        held, too_many = too_many, 2 * too_many
    while too_many > max(held * PRECISION, held + 10):
        middle = (held + too_many) // 2
        held, too_many = (middle, too_many) if holds(middle) else (held, middle)
    return held
