"""`max_concurrency`, spilling and the queue, on four workers."""

import hashlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Stage, chain, fault, flood, question, text_of, wait_until

HOLDS = fault("pause", "after_text", gate="go")
ONE_SLOT = {"max_concurrency": 1}


def test_a_burst_of_500_never_exceeds_the_caps_and_loses_nothing(lab):
    a, b = lab.providers("a", "b")
    config = chain(a, b, route={"queue": {"timeout": "100s"}})
    config["targets"]["a"]["max_concurrency"], config["targets"]["b"]["max_concurrency"] = 12, 8
    gateway = lab.gateway(config, workers=4)
    for provider in (a, b):
        provider.always(fault=fault("pause", "mid_body", gate="go"), delay_ms=20, event_delay_ms=2)
    with ThreadPoolExecutor() as pool:
        burst = pool.submit(flood, gateway, 500, 500, lambda number: question(stream=number % 2 == 0))
        wait_until(lambda: gateway.envoy_stat("http.fusebox.downstream_rq_active") == 500)
        a.wait_for(active=12)
        b.wait_for(active=8)
        a.release("go")
        b.release("go")
    assert Counter(answer.status for answer in burst.result()) == {200: 500}
    assert (a.counts().peak, b.counts().peak) == (12, 8)
    assert a.counts().requests + b.counts().requests == gateway.stat("fusebox_attempts_total", outcome="ok") == 500
    assert gateway.stat("fusebox_breaker_state") == 0
    gateway.wait_for_stat("fusebox_in_flight", 0)


@pytest.fixture(params=["full", "filter_alone"])
def new_scene(lab, request):
    def new_scene(queue_timeout="100s", **settings):
        route = {"queue": {"size": 1, "timeout": queue_timeout}}
        return Stage(lab, 1, request.param, a=ONE_SLOT, b=ONE_SLOT, route=route, settings=settings).take()

    return new_scene


@pytest.fixture
def scene(new_scene):
    return new_scene()


def test_a_stream_holds_its_slot_to_the_end_and_others_spill(scene):
    scene.a.once(fault=HOLDS)
    with scene.gateway.open_stream(scene.route) as held:
        reply = scene.chat()
        assert (text_of(reply), reply.headers["x-fusebox-failover"]) == (scene.b.answer, f"{scene.route}-a=full")
        scene.gateway.wait_for_stat("fusebox_in_flight", 1, target=scene.target(scene.a))
        scene.a.release("go")
        held.read_to_end()
    assert text_of(scene.chat()) == scene.a.answer


def test_a_request_that_a_stricter_target_refuses_returns_to_the_full_one(scene):
    scene.a.once(fault=HOLDS)
    scene.b.once(status=400)
    with scene.gateway.open_stream(scene.route), ThreadPoolExecutor() as pool:
        spilled = pool.submit(scene.chat)
        scene.b.wait_for(requests=1)
        scene.a.release("go")
        assert text_of(spilled.result()) == scene.a.answer


def test_a_full_or_slow_queue_is_a_429(new_scene):
    scene = new_scene(queue_timeout="3s")
    scene.a.once(fault=HOLDS)
    scene.b.once(fault=HOLDS)
    with scene.gateway.open_stream(scene.route), scene.gateway.open_stream(scene.route):
        answers = flood(scene.gateway, 2, 2, lambda _: question(model=scene.route))
    assert [(answer.status, answer.error_code) for answer in answers] == [(429, "queue_full")] * 2
    assert all("retry-after" in answer.headers for answer in answers)
    assert max(int(answer.headers["x-fusebox-latency-ms"]) for answer in answers) >= 3000
    assert not scene.is_open(scene.a)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("ending", ["disconnect", "timeout", "error"])
def test_no_slot_leaks(new_scene, ending, stream):
    timeouts = {"response": "2s", "first_token": "2s"} if ending == "timeout" else {}
    scene = new_scene(breaker={"failure_threshold": 100}, timeouts=timeouts)
    scene.a.once(fault=fault("error" if ending == "error" else "stall", "before_headers"))
    if ending == "disconnect":
        with scene.gateway.pending(scene.route, stream=stream):
            scene.a.wait_for(active=1)
    else:
        assert scene.chat(stream=stream).status_code == 200
    scene.a.wait_for(active=0)
    wait_until(lambda: scene.attempts(scene.a))
    assert text_of(scene.chat()) == scene.a.answer


def test_spill_after_waits_for_the_preferred_target(lab):
    a, b = lab.providers("a", "b")
    config = chain(a, b, route={"spill_after": "60s"})
    config["targets"]["a"] |= ONE_SLOT
    config["routes"]["brief"] = {"targets": ["a", "b"], "spill_after": "200ms"}
    gateway = lab.gateway(config, workers=4)
    a.once(fault=HOLDS)
    with gateway.open_stream(), ThreadPoolExecutor() as pool:
        patient = pool.submit(gateway.chat)
        spilled = gateway.chat("brief")
        assert text_of(spilled) == b.answer
        assert int(spilled.headers["x-fusebox-latency-ms"]) >= 200
        a.release("go")
        assert text_of(patient.result()) == a.answer


def test_tenants_take_turns_in_the_queue(lab):
    a = lab.provider("a")
    tenants = {name: {"key_sha256": hashlib.sha256(name.encode()).hexdigest()} for name in ("loud", "quiet")}
    config = chain(a, tenants=tenants, route={"queue": {"size": 40, "timeout": "100s"}})
    config["targets"]["a"] |= ONE_SLOT
    gateway = lab.gateway(config, workers=4)
    a.once(fault=HOLDS)
    with gateway.open_stream(headers={"authorization": "Bearer loud"}), ThreadPoolExecutor() as pool:
        loud = pool.submit(flood, gateway, 50, 50, lambda _: question(user="loud"), lambda _: "loud")
        gateway.wait_for_stat("fusebox_requests_total", 10, outcome="rejected")
        quiet = pool.submit(flood, gateway, 3, 3, lambda _: question(user="quiet"), lambda _: "quiet")
        gateway.wait_for_stat("fusebox_requests_total", 13, outcome="rejected")
        a.release("go")
    assert [answer.status for answer in quiet.result()] == [200] * 3
    assert Counter(answer.error_code for answer in loud.result()) == {None: 37, "queue_full": 13}
    assert [request.json["user"] for request in a.requests()[2:8]] == ["loud", "quiet"] * 3
