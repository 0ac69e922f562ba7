"""How long a worker's other clients wait when thousands of its streams break at once."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from itertools import pairwise
from urllib.parse import urlsplit

from harness import Lab, fault, question, wait_until

from .contenders import Contender, Setup, Starter

TEXT = "Begin " + "word " * 19 + "end."


def _ask(contender: Contender) -> socket.socket:
    url, body = urlsplit(contender.url), json.dumps(question(model=contender.model, stream=True))
    client = socket.create_connection((url.hostname, url.port))
    client.sendall(f"POST {url.path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode())
    return client


def _arrivals(client: socket.socket) -> list[float]:
    times = []
    while client.recv(1 << 16):
        times.append(time.monotonic())
    return times


def longest_pause(lab: Lab, setup: Setup, start: Starter, streams: int, kind: str, continues: bool) -> float:
    """In ms, in a stream that has an event every 5 ms, while `streams` others have a fault of this `kind`."""
    doomed, survivor = lab.providers("a", "b")
    doomed.once(text="word " * 50_000, event_delay_ms=5)
    doomed.always(text=TEXT, fault=fault(kind, "after_text", after=10, gate="all"))
    survivor.always(text=TEXT)
    setup = replace(setup, ports=(doomed.port, survivor.port))
    with ThreadPoolExecutor() as pool, start(setup) as contender, ExitStack() as clients:
        bystander = clients.enter_context(_ask(contender))
        arrivals = pool.submit(_arrivals, bystander)
        doomed.wait_for(active=1)
        for _ in range(streams):
            clients.enter_context(_ask(contender))
        wait_until(lambda: doomed.counts().active == streams + 1, "the streams to open", 100)
        time.sleep(2)
        began = time.monotonic()
        doomed.release("all")
        wait_until(lambda: survivor.counts().requests == streams * continues, "the streams to be continued", 100)
        time.sleep(2)
        bystander.shutdown(socket.SHUT_RDWR)
        return max(later - earlier for earlier, later in pairwise(arrivals.result()) if later > began) * 1000
