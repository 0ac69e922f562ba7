"""Breakers trip and recover for all workers together."""

import json
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import pytest

from harness import Stage, chain, fault, flood, in_parallel, text_of, wait_until

STATE = "fusebox_breaker_state"
CLOSED, HALF_OPEN, OPEN = 0, 1, 2
STALL_AFTER = 1


@contextmanager
def waiting_clients(gateway, provider, count, model="any", **fields):
    """Enters once the provider has all their calls. Leaving hangs up."""
    with ExitStack() as clients:
        for _ in range(count):
            clients.enter_context(gateway.pending(model, **fields))
        provider.wait_for(active=count)
        yield


@pytest.mark.xdist_group("recovery")
@pytest.mark.parametrize("mode", ["full", pytest.param("filter_alone", marks=pytest.mark.slow)])
def test_a_dead_target_sees_little_of_a_thousand_requests_and_comes_back(lab, mode):
    a, b = lab.providers("a", "b")
    a.always(status=503)
    gateway = lab.gateway(chain(a, b), workers=4, mode=mode)
    answers = flood(gateway, 1000, 20)
    texts = [json.loads(answer.body)["choices"][0]["message"]["content"] for answer in answers if answer.status == 200]
    assert Counter(texts) == {b.answer: 1000}
    assert 5 <= a.counts().requests <= 30
    gateway.wait_for_stat("fusebox_requests_total", 1000, outcome="failed_over")
    gateway.wait_for_stat("fusebox_attempts_total", a.counts().requests, target="a")

    a.always()
    wait_until(lambda: gateway.chat().headers["x-fusebox-circuit"] == "half_open", "a probe")
    wait_until(lambda: gateway.chat() and gateway.stat(STATE, target="a") == CLOSED)
    wait_until(lambda: all(text_of(gateway.chat()) == a.answer for _ in range(20)), "all of its traffic to be back")


@pytest.mark.parametrize("workers", [4, pytest.param(8, marks=pytest.mark.slow)])
def test_workers_that_start_together_send_exactly_the_allowed_probes(lab, workers):
    a, b = lab.providers("a", "b")
    breaker = {"recovery_timeout": "1s", "jitter": 0, "half_open_max_calls": 1, "success_threshold": 1}
    gateway = lab.gateway(chain(a, b, breaker=breaker), workers=workers)
    a.always(status=500)
    assert {text_of(reply) for reply in in_parallel(lambda _: gateway.chat(), 200)} == {b.answer}

    gateway.wait_for_stat(STATE, HALF_OPEN, target="a")
    before = a.counts().requests
    a.always(fault=fault("pause", "before_headers", gate="go"))

    def ask(number):
        if number > 0:
            return gateway.chat().headers["x-fusebox-target"]
        b.wait_for(requests=200 + 39)
        return a.release("go")

    assert Counter(in_parallel(ask, 41)[1:]) == {"a": 1, "b": 39}
    assert a.counts().requests == before + 1
    gateway.wait_for_stat(STATE, CLOSED, target="a")


@pytest.fixture(scope="module")
def scenes(module_lab):
    breaker = {"failure_threshold": 3, "recovery_timeout": "1h", "window": "10m", "stall_after": STALL_AFTER}
    return Stage(module_lab, 10, settings={"breaker": breaker})


@pytest.fixture
def scene(scenes):
    return scenes.take()


def test_a_share_of_failures_opens_it(scene):
    for number in range(15):
        assert not scene.is_open(scene.a)
        scene.a.always(status=500 if number % 2 else 200)
        assert scene.chat().status_code == 200
    assert scene.is_open(scene.a)


def test_a_hint_rests_a_target_without_counting(lab):
    scene = Stage(lab, 1, settings={"breaker": {"failure_threshold": 1, "recovery_timeout": "1h"}}).take()
    scene.a.once(status=503, headers={"retry-after": "2"})
    began = time.monotonic()
    assert text_of(scene.chat()) == scene.b.answer
    wait_until(lambda: text_of(scene.chat()) == scene.a.answer)
    assert time.monotonic() - began >= 2
    assert scene.a.counts().requests == 2
    scene.gateway.wait_for_stat("fusebox_resting", 0, target=scene.target(scene.a))

    # This rest is too long to end before the gauge is read.
    scene.a.once(status=503, headers={"retry-after": "200"})
    assert text_of(scene.chat()) == scene.b.answer
    assert (scene.stat("fusebox_resting", scene.a), scene.stat(STATE, scene.a)) == (1, CLOSED)


@pytest.mark.parametrize("stream", [False, True])
def test_a_provider_that_hangs_while_clients_give_up_opens_it(scene, stream):
    scene.a.always(fault=fault("stall", "before_headers"))
    with waiting_clients(scene.gateway, scene.a, 3, scene.route, stream=stream):
        time.sleep(STALL_AFTER + 0.1)
    wait_until(lambda: scene.is_open(scene.a))
    scene.a.wait_for(cancelled=3, active=0)
    assert text_of(scene.chat()) == scene.b.answer


def test_a_slow_call_is_no_failure_while_others_get_answers(scene):
    scene.a.once(fault=fault("stall", "before_headers"), times=3)
    with waiting_clients(scene.gateway, scene.a, 3, scene.route):
        assert text_of(scene.chat()) == scene.a.answer
        time.sleep(STALL_AFTER + 0.1)
        # A worker shares its successes on its next tick, and these give every worker a turn.
        assert {text_of(scene.chat()) for _ in range(20)} == {scene.a.answer}
    wait_until(lambda: sum(scene.attempts(scene.a).values()) == 21 + 3, "the three calls to be counted")
    scene.a.wait_for(cancelled=3)
    assert not scene.is_open(scene.a)
    assert scene.b.counts().requests == 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.slow
def test_impatient_clients_count_for_nothing_and_give_their_probe_back(lab, stream):
    a, b = lab.providers("a", "b")
    breaker = {"failure_threshold": 1, "recovery_timeout": "200ms", "jitter": 0, "half_open_max_calls": 1}
    gateway = lab.gateway(chain(a, b, breaker={**breaker, "stall_after": "10m"}))
    a.always(fault=fault("stall", "before_headers"))
    with waiting_clients(gateway, a, 10, stream=stream):
        pass
    gateway.wait_for_stat("fusebox_requests_total", 10, outcome="cancelled")
    a.wait_for(active=0)
    assert (gateway.stat(STATE, target="a"), b.counts().requests) == (CLOSED, 0)

    a.once(status=500)
    assert text_of(gateway.chat()) == b.answer
    gateway.wait_for_stat(STATE, HALF_OPEN, target="a")
    with waiting_clients(gateway, a, 1, stream=stream):
        pass
    gateway.wait_for_stat("fusebox_requests_total", 11, outcome="cancelled")
    a.always()
    reply = gateway.chat()
    assert (text_of(reply), reply.headers["x-fusebox-circuit"]) == (a.answer, "half_open")


def test_a_late_success_does_not_close_it(scene):
    scene.a.once(fault=fault("pause", "after_text", gate="go"))
    scene.a.always(status=500)
    with scene.gateway.open_stream(scene.route) as slow:
        for _ in range(3):
            scene.chat()
        scene.a.release("go")
        assert slow.read_to_end().finished
    assert scene.attempts(scene.a) == {"ok": 1, "provider_error": 3}
    assert scene.chat().headers["x-fusebox-failover"].endswith("=open")
