"""How long a worker's other clients wait when thousands of its streams break at once."""

import os
import time
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path

from harness import Lab, chain, fault, wait_until

from .rig import GATEWAY_CORE

STREAMS = 5000
TEXT = "word " * 19 + "end."


def measure(lab: Lab) -> tuple[float, float]:
    """The longest pause in another client's stream, and the time until the last answer is finished, in ms."""
    doomed, survivor, other = lab.providers("a", "b", "c")
    doomed.always(text="Begin " + TEXT, fault=fault("reset", "after_text", after=10, gate="all"))
    survivor.always(text="Begin " + TEXT)
    other.always(text="word " * 20_000, event_delay_ms=5)
    config = chain(doomed, survivor, other, timeouts={"idle": "5m"})
    config["routes"] = {"broken": {"targets": ["a", "b"]}, "other": {"targets": ["c"]}}
    gateway = lab.gateway(config, own_process=True, workers=1, args=["--access-log", "off"])
    for thread in Path(f"/proc/{gateway.process.pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), {GATEWAY_CORE})
    with ExitStack() as clients:
        clients.callback(gateway.stop)
        for _ in range(STREAMS):
            clients.enter_context(gateway.pending("broken", stream=True))
        wait_until(lambda: doomed.counts().active == STREAMS)
        stream = clients.enter_context(gateway.open_stream("other"))
        arrivals = [time.monotonic()]
        doomed.release("all")

        def has_ended(_: object) -> bool:
            arrivals.append(time.monotonic())
            return len(arrivals) % 50 == 0 and survivor.counts().requests == STREAMS

        stream.read_until(has_ended)
        gateway.wait_for_stat("fusebox_requests_total", STREAMS, route="broken", outcome="resumed")
    return max(later - earlier for earlier, later in pairwise(arrivals)) * 1000, (arrivals[-1] - arrivals[0]) * 1000
