"""Which target a request tries first."""

from collections import Counter
from contextlib import ExitStack

import pytest

from harness import chain, fault, flood, question, wait_until


@pytest.fixture(scope="module")
def split(module_lab):
    a, b, c = module_lab.providers("a", "b", "c")
    config = chain(a, b, c, breaker={"failure_threshold": 1, "recovery_timeout": "1h"})
    config["targets"] |= {
        "doomed": {"provider": "a"},
        "doomed-too": {"provider": "a"},
        "cheap-in": {"provider": "a", "price": {"input": 1, "output": 100}},
        "cheap-out": {"provider": "b", "price": {"input": 100, "output": 1}},
    }
    config["routes"] |= {
        "split": {"targets": ["c", "a", "b"], "strategy": "weighted", "weights": {"a": 70, "b": 30}},
        "three": {"targets": ["doomed", "a", "b"], "strategy": "weighted", "weights": {"doomed": 6, "a": 3, "b": 1}},
        "sticky": {"targets": ["doomed-too", "a", "b"], "strategy": "weighted", "affinity": True},
        "cheapest": {"targets": ["cheap-in", "cheap-out"], "strategy": "cheapest"},
        "least": {"targets": ["a", "b"], "strategy": "least_busy", "weights": {"a": 2, "b": 1}},
    }
    return module_lab.gateway(config, workers=4), a, b


@pytest.mark.slow
def test_a_70_30_split_holds(split):
    targets = Counter(answer.target for answer in flood(split[0], 10_000, 16, lambda _: question(model="split")))
    assert set(targets) == {"a", "b"}
    assert 6800 <= targets["a"] <= 7200


def test_an_open_targets_share_goes_to_the_others_by_their_weights(split):
    gateway, a, _ = split
    a.for_model("doomed").always(status=500)
    targets = Counter(answer.target for answer in flood(gateway, 2000, 8, lambda _: question(model="three")))
    assert set(targets) == {"a", "b"}
    assert 1400 <= targets["a"] <= 1600


def test_a_conversation_keeps_its_target_and_only_a_failed_ones_move(split):
    gateway, a, _ = split

    def targets_at(turns):
        def conversation(number):
            messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": f"Topic {number}"}]
            later = [{"role": "assistant", "content": "Yes."}, {"role": "user", "content": "Go on."}]
            return question(model="sticky", messages=messages + later * turns)

        return [answer.target for answer in flood(gateway, 200, 8, conversation)]

    first = targets_at(0)
    assert min(Counter(first).values()) > 40
    assert targets_at(1) == targets_at(3) == first
    a.for_model("doomed-too").always(status=500)
    moves = {(before, after) for before, after in zip(first, targets_at(4), strict=True) if before != after}
    assert moves == {("doomed-too", "a"), ("doomed-too", "b")}


def test_cheapest_depends_on_the_request(split):
    gateway = split[0]
    long_prompt = [{"role": "user", "content": "word " * 4000}]
    assert gateway.chat("cheapest", messages=long_prompt, max_tokens=10).headers["x-fusebox-target"] == "cheap-in"
    assert gateway.chat("cheapest", max_tokens=4000).headers["x-fusebox-target"] == "cheap-out"


def test_least_busy_counts_every_workers_calls(split):
    gateway, a, b = split
    gateway.wait_for_stat("fusebox_in_flight", 0)
    for provider in (a, b):
        provider.always(fault=fault("stall", "after_text"))
    with ExitStack() as streams:
        targets = [streams.enter_context(gateway.open_stream("least")).headers["x-fusebox-target"] for _ in range(30)]
    for provider in (a, b):
        provider.always()
    assert Counter(targets) == {"a": 20, "b": 10}


def test_a_model_that_names_a_target_tries_it_first(split):
    assert split[0].chat("b").headers["x-fusebox-target"] == "b"


def test_a_recovered_target_gets_its_traffic_back_gradually(lab):
    a, b = lab.providers("a", "b")
    breaker = {"failure_threshold": 1, "success_threshold": 1, "recovery_timeout": "100ms", "jitter": 0}
    gateway = lab.gateway(chain(a, b, breaker=breaker))
    a.once(status=500)
    gateway.chat()
    gateway.wait_for_stat("fusebox_breaker_state", 1, target="a")
    assert {answer.target for answer in flood(gateway, 30, 1)[1:]} >= {"b"}
    wait_until(lambda: {answer.target for answer in flood(gateway, 100, 4)} == {"a"})
