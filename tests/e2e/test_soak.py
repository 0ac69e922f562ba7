"""Mixed traffic while providers fail at random, clients hang up and the configuration reloads.

`make soak` sets FUSEBOX_SOAK_REQUESTS for a long run, and FUSEBOX_SOAK_SEED picks other faults.
"""

import asyncio
import json
import os
import random
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import product

import pytest

from harness import PATHS, chain, fault, flood, question, text_of, wait_until
from harness.load import Connection

REQUESTS = int(os.environ.get("FUSEBOX_SOAK_REQUESTS", 5000))
SEED = int(os.environ.get("FUSEBOX_SOAK_SEED", 1))
ROUNDS = 10
TEXT = "Alpha beta gamma delta epsilon zeta eta theta iota kappa."

KINDS = ["reset", "end", "error", "corrupt"]
POINTS = ["before_headers", "after_headers", "after_opener", "after_text", "mid_event", "after_finish", "mid_body"]
COMMON = [
    *({"fault": fault(kind, at, after=3)} for kind, at in product(KINDS, POINTS)),
    *({"status": status} for status in (408, 429, 500, 502, 503, 504, 529)),
    {"status": 503, "body": ""},
    {"status": 429, "headers": {"retry-after-ms": "20"}},
    {"status": 400, "body": '{"error":{"code":"context_length_exceeded","message":"too long"}}'},
    {"body": "\n\n"},
    {"omit_usage": True},
    {"continuation": "restart"},
    {"delay_ms": 150},
]
SLOW = [{"fault": fault("stall", at, after=3)} for at in POINTS]
LASTING = [{"status": status} for status in (401, 402, 403, 404)]


def behaviour(rng):
    (choices,) = rng.choices([[{}], COMMON, SLOW], [65, 34, 1])
    return {"text": TEXT, **rng.choice(choices)}


def configuration(providers, round_number):
    """Calls to the `exact` targets are never cancelled, so the providers' counts must equal the gateway's."""
    breaker = {"recovery_timeout": "100ms", "max_recovery_timeout": "200ms", "jitter": "50ms"}
    config = chain(*providers, breaker={**breaker, "failure_threshold": 3 + round_number % 3})
    config["providers"]["locked-out"] = config["providers"]["a"]
    config["targets"] = {"locked-out": {"provider": "locked-out"}}
    for group, provider in product(["exact", "loose"], providers):
        target = {"provider": provider.name, "price": {"input": 1, "output": 2 + round_number}}
        if provider is not providers[-1]:
            target |= {"max_concurrency": 20, "timeouts": {"first_token": "2s", "idle": "2s", "response": "2s"}}
        config["targets"][f"{group}-{provider.name}"] = target
    exact, loose = ([f"{group}-{provider.name}" for provider in providers] for group in ("exact", "loose"))
    config["routes"] = {
        "ordered": {"targets": ["locked-out", *exact]},
        "weighted": {"targets": exact, "strategy": "weighted", "weights": {"exact-a": 1, "exact-b": 1}},
        "hedged": {"targets": loose, "hedge_after": "100ms", "hedge_share": 0.5},
    }
    return config


def text_in(body):
    if not body.startswith(b"data:"):
        return json.loads(body)["choices"][0]["message"]["content"]
    assert body.endswith(b"data: [DONE]\n\n"), body
    chunks = [json.loads(data) for data in re.findall(rb"^data: (\{.*)$", body, re.MULTILINE)]
    return "".join(choice["delta"].get("content") or "" for chunk in chunks for choice in chunk["choices"])


def mixed_question(rng, routes=("ordered", "weighted", "hedged")):
    size = 300_000 if rng.random() < 0.005 else rng.randrange(10, 2000)
    messages = [{"role": "user", "content": "x" * size}]
    return question(model=rng.choice(routes), stream=rng.random() < 0.5, messages=messages)


def over_http1(gateway, rng, count):
    answers = flood(gateway, count, 40, lambda _: mixed_question(rng))
    return [text_in(answer.body) if answer.status == 200 else answer.body for answer in answers]


def over_http2(gateway, rng, count):
    def ask(client):
        if rng.random() < 0.3:
            return text_of(client.post(PATHS["responses"], json=question("responses", "ordered")))
        reply = client.post(PATHS["chat"], json=mixed_question(rng))
        return text_in(reply.content) if reply.status_code == 200 else reply.content

    with gateway.client(http2=True) as client:
        return [ask(client) for _ in range(count)]


def hang_up(gateway, rng, count):
    async def client():
        for _ in range(count // 5):
            connection = await Connection.open(gateway.port)
            with suppress(TimeoutError):
                await asyncio.wait_for(connection.chat(mixed_question(rng, ["hedged"])), rng.uniform(0.001, 0.03))
            connection.close()

    async def clients():
        await asyncio.gather(*(client() for _ in range(5)))

    asyncio.run(clients())
    return []


@pytest.mark.timeout(600 + REQUESTS // 20)
def test_no_client_sees_an_error_while_one_target_is_healthy(lab):
    providers = a, _, c = lab.providers("a", "b", "c")
    views = {
        f"{group}-{each.name}": each.for_model(f"{group}-{each.name}")
        for group in ("exact", "loose")
        for each in providers
    }
    locked_out = a.for_model("locked-out")
    for view in views.values():
        view.always(text=TEXT)
    gateway = lab.gateway(configuration(providers, 0), mode="run", workers=4)
    rng, share = random.Random(SEED), REQUESTS // ROUNDS
    texts, memory = Counter(), []

    for round_number in range(1, ROUNDS + 1):
        locked_out.always(**rng.choice(LASTING))
        for name, view in views.items():
            if view.name != c.name:
                view.script([behaviour(rng) for _ in range(share // (2 if name.startswith("exact") else 3))])
        loads = [(over_http1, share * 93 // 100), (over_http2, share * 2 // 100), (hang_up, share * 5 // 100)]
        with ThreadPoolExecutor() as pool:
            running = [pool.submit(load, gateway, random.Random(rng.random()), count) for load, count in loads]
            gateway.reconfigure(configuration(providers, round_number))
        texts.update(text for load in running for text in load.result())
        assert set(texts) == {TEXT}
        memory.append(gateway.resident_bytes())

    gateway.wait_for_stat("fusebox_in_flight", 0)
    wait_until(lambda: not any(view.counts().active for view in views.values()), "every call to end")
    for name, view in views.items():
        attempts, calls = gateway.stat("fusebox_attempts_total", target=name), view.counts().requests
        cancelled = gateway.stat("fusebox_attempts_total", target=name, outcome="cancelled")
        assert attempts - cancelled <= calls <= attempts, name
        assert cancelled == 0 or name.startswith("loose")
    tokens = {labels["type"]: count for labels, count in gateway.samples("fusebox_tokens_total", target="exact-c")}
    assert tokens == views["exact-c"].counts().tokens

    outcomes = Counter()
    for labels, count in gateway.samples("fusebox_requests_total"):
        outcomes[labels["outcome"]] += int(count)
    print(f"\n{dict(+outcomes)}; resident MB after each round: {[size >> 20 for size in memory]}")
    assert set(+outcomes) == {"ok", "failed_over", "resumed", "cancelled"}
    assert texts.total() <= outcomes.total() - outcomes["cancelled"] < outcomes.total() <= REQUESTS
    assert memory[-1] < max(memory[: ROUNDS // 2]) * 1.15
