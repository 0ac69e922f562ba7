"""A request that its first target fails is finished by the second, in full and with the filter alone."""

import json
from functools import cache

import openai
import pytest

from harness import Stage, chain, fault, text_of, wait_until
from harness.bootstrap import objects_with

USAGE = {"input": 100, "output": 50}

# What the first target does, the reason given for leaving it, and whether that opens its breaker.
FAULTS = {
    "500": ({"status": 500}, "provider_error", True),
    "502 in HTML": (
        {"status": 502, "body": "<html>", "headers": {"content-type": "text/html"}},
        "provider_error",
        True,
    ),
    "503 with no body": ({"status": 503, "body": ""}, "provider_error", True),
    "504": ({"status": 504}, "timeout", True),
    "529": ({"status": 529}, "provider_error", True),
    "408": ({"status": 408}, "timeout", True),
    "429": ({"status": 429}, "rate_limit", True),
    "429 with a hint": ({"status": 429, "headers": {"retry-after": "60"}}, "rate_limit", False),
    "401": ({"status": 401}, "auth", False),
    "402": ({"status": 402}, "quota", False),
    "403": ({"status": 403}, "auth", False),
    "404": ({"status": 404}, "unknown_model", False),
    "redirect": ({"status": 307, "headers": {"location": "http://127.0.0.1:1/"}}, "provider_error", True),
    "204": ({"status": 204, "body": ""}, "provider_error", True),
    "reset before the headers": ({"fault": fault("reset", "before_headers")}, "reset", True),
    "close before the headers": ({"fault": fault("end", "before_headers")}, "reset", True),
    "no headers in time": ({"fault": fault("stall", "before_headers")}, "timeout", True),
    "200 with an error": ({"body": '{"error":{"message":"overloaded","code":503}}'}, "provider_error", True),
    "200 with no completion": ({"body": '{"choices":[]}'}, "provider_error", True),
    "200 with blank lines": ({"body": "\n\n\n"}, "provider_error", True),
    "200 with no body": ({"body": ""}, "provider_error", True),
    "500 with trailers": (
        {"status": 500, "steps": [{"send": "{}"}, {"trailers": {"x-end": "1"}}]},
        "provider_error",
        True,
    ),
    "500 that forges the mark": (
        {"status": 500, "headers": {"x-fusebox-committed": "1", "x-envoy-ratelimited": "true"}},
        "provider_error",
        True,
    ),
}
FAULTS_IN_A_BODY = {
    "end": (fault("end", "mid_body"), "provider_error"),
    "corrupt": (fault("corrupt", "mid_body"), "provider_error"),
    "reset": (fault("reset", "mid_body"), "reset"),
    "reset after the headers": (fault("reset", "after_headers"), "reset"),
    "stall": (fault("stall", "mid_body"), "timeout"),
}
SHORT_TIMEOUTS = {"response": "3s", "first_token": "3s"}


@pytest.fixture(scope="module")
def stages(module_lab):
    return cache(lambda mode: Stage(module_lab, 30, mode, impatient_size=4, short_timeouts=SHORT_TIMEOUTS))


@pytest.fixture(params=["full", "filter_alone"])
def mode(request):
    return request.param


@pytest.fixture
def stage(stages, mode):
    return stages(mode)


@pytest.fixture
def scene(stage):
    return stage.take()


def assert_failed_over(scene, reply, reason):
    a, b = scene.target(scene.a), scene.target(scene.b)
    assert reply.headers["x-fusebox-target"] == b
    assert reply.headers["x-fusebox-attempts"] == "2"
    assert reply.headers["x-fusebox-failover"] == f"{a}={reason}"
    assert "retry-after" not in reply.headers
    assert [request.json["model"] for request in scene.a.requests() + scene.b.requests()] == [a, b]
    assert scene.attempts(scene.a) == {reason: 1}
    assert scene.attempts(scene.b) == {"ok": 1}
    assert scene.outcomes() == {"failed_over": 1}
    assert scene.stat("fusebox_failovers_total", scene.a, reason=reason) == 1
    assert scene.stat("fusebox_cost_nanousd_total", scene.a) == 0
    assert scene.stat("fusebox_cost_nanousd_total", scene.b) == 2_000_000
    scene.a.wait_for(active=0)
    scene.gateway.wait_until_at_rest()


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_whole_reply_fails_over(stage, name, http2):
    behaviour, reason, opens = FAULTS[name]
    scene = stage.take(impatient=name == "no headers in time")
    scene.a.always(**behaviour)
    scene.b.always(usage=USAGE)
    reply = scene.chat(http2=http2)
    assert text_of(reply) == scene.b.answer
    assert reply.headers["content-type"] == "application/json"
    assert reply.headers["x-fusebox-cost-usd"] == "0.002"
    assert_failed_over(scene, reply, reason)
    assert scene.is_open(scene.a) == opens
    assert scene.chat().headers["x-fusebox-failover"].endswith("=open" if opens else "=resting")


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize("name", FAULTS)
def test_a_stream_fails_over_before_it_begins(stage, name, http2):
    behaviour, reason, opens = FAULTS[name]
    scene = stage.take(impatient=name == "no headers in time")
    scene.a.always(**behaviour)
    scene.b.always(usage=USAGE)
    stream = scene.stream(http2=http2)
    assert (stream.text, stream.finished) == (scene.b.answer, True)
    assert stream.headers["content-type"] == "text/event-stream"
    assert all(chunk["choices"] for chunk in stream.chunks), "the client did not ask for a usage chunk"
    assert_failed_over(scene, stream, reason)
    assert scene.is_open(scene.a) == opens


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize("name", FAULTS_IN_A_BODY)
@pytest.mark.parametrize("mode", ["full"])
def test_a_body_that_breaks_off_fails_over(stage, name, http2):
    scene = stage.take(impatient=name == "stall")
    broken, reason = FAULTS_IN_A_BODY[name]
    scene.a.always(fault=broken)
    scene.b.always(usage=USAGE)
    reply = scene.chat(http2=http2)
    assert text_of(reply) == scene.b.answer
    assert_failed_over(scene, reply, reason)


def test_a_lane_ends_when_its_answer_has_to_be_a_local_reply(lab):
    """That is so when the filter's timer beats Envoy's. Without the hold role, a failure with no body does the same."""

    def remove_hold(bootstrap):
        for holder in objects_with("http_filters", bootstrap):
            holder["http_filters"] = [each for each in holder["http_filters"] if each["name"] != "fusebox-hold"]

    a, b = lab.provider("a", status=503, body=""), lab.provider("b")
    gateway = lab.gateway(chain(a, b), edit=remove_hold)
    assert text_of(gateway.chat()) == b.answer
    assert gateway.envoy_stat("cluster.fusebox_lanes.upstream_rq_total") == 1
    gateway.wait_until_at_rest()


@pytest.mark.parametrize("name", ["reset", "stall"])
@pytest.mark.parametrize("mode", ["filter_alone"])
def test_dropped_in_a_body_that_breaks_off_is_an_error_that_counts(stage, name):
    scene = stage.take(impatient=name == "stall")
    scene.a.always(fault=FAULTS_IN_A_BODY[name][0])
    reply = scene.chat()
    # In a stall the filter's timer can come before Envoy's, and then there is still time for a failover.
    is_rescued = name == "stall" and reply.status_code == 200
    assert text_of(reply) == scene.b.answer if is_rescued else reply.status_code in (502, 503, 504)
    wait_until(lambda: scene.is_open(scene.a))
    assert scene.outcomes() == {"failed_over" if is_rescued else "failed": 1}
    assert text_of(scene.chat()) == scene.b.answer


@pytest.mark.parametrize("mode", ["full"])
def test_a_stream_that_failed_over_is_still_live(scene):
    scene.a.always(status=503)
    scene.b.always(fault=fault("pause", "after_text", after=2, gate="go"))
    with scene.gateway.open_stream(scene.route) as stream:
        assert stream.read_text("This is ").text == "This is "
        scene.b.release("go")
        assert stream.read_to_end().text == scene.b.answer


def test_a_healthy_answer_is_passed_on_unchanged(scene):
    body = '{ "choices":[{"message":{"content":"é"}}], "usage":{"prompt_tokens":100,"completion_tokens":50} }\n'
    scene.a.always(body=body, headers={"x-provider": "kept"})
    reply = scene.chat()
    assert reply.content == body.encode()
    own = {name: value for name, value in reply.headers.items() if name.startswith("x-fusebox-")}
    assert own.pop("x-fusebox-latency-ms").isdigit()
    assert own == {
        "x-fusebox-target": scene.target(scene.a),
        "x-fusebox-attempts": "1",
        "x-fusebox-circuit": "closed",
        "x-fusebox-cost-usd": "0.0002",
    }
    assert reply.headers["x-provider"] == "kept"
    assert scene.outcomes() == {"ok": 1}
    assert scene.stat("fusebox_tokens_total", scene.a, type="input") == 100
    assert scene.stat("fusebox_tokens_total", scene.a, type="output") == 50
    assert scene.b.counts().requests == 0


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("status", [400, 422])
def test_the_callers_mistake_passes_through(scene, status, stream):
    body = '{"error": {"message": "temperature must be at most 2", "type": "invalid_request_error"}}'
    scene.a.always(status=status, body=body)
    reply = scene.chat(stream=stream)
    assert (reply.status_code, reply.text) == (status, body)
    assert (scene.a.counts().requests, scene.b.counts().requests) == (1, 0)
    assert scene.attempts(scene.a) == scene.outcomes() == {"caller_error": 1}
    assert not scene.is_open(scene.a)


@pytest.mark.parametrize("stream", [False, True])
def test_when_every_target_fails_the_error_names_each(scene, stream):
    scene.a.always(status=500)
    scene.b.always(fault=fault("reset", "before_headers"))
    reply = scene.chat(stream=stream)
    error = reply.json()["error"]
    assert (reply.status_code, error["code"]) == (503, "all_targets_failed")
    assert f"{scene.route}-a: provider_error" in error["message"]
    assert f"{scene.route}-b: reset" in error["message"]

    again = scene.chat(stream=stream)
    assert (again.status_code, again.headers["x-fusebox-attempts"]) == (503, "6")
    assert again.headers["retry-after"] == "1"
    assert again.headers["x-should-retry"] == "false"
    assert scene.outcomes() == {"failed": 2}


def test_when_every_target_is_rate_limited_so_is_the_client(scene):
    scene.a.always(status=429, headers={"retry-after": "200"})
    scene.b.always(status=429, headers={"retry-after": "100"})
    for _ in range(2):
        reply = scene.chat()
        assert (reply.status_code, reply.json()["error"]["code"]) == (429, "all_targets_failed")
        assert 60 < int(reply.headers["retry-after"]) <= 100
    assert (scene.a.counts().requests, scene.b.counts().requests) == (1, 1)


def test_the_official_sdk_sees_only_the_second_model(scene):
    scene.a.always(status=503)
    create = scene.gateway.openai().chat.completions.create
    asked = {"model": scene.route, "messages": [{"role": "user", "content": "Hello"}]}
    assert create(**asked).choices[0].message.content == scene.b.answer
    assert "".join(chunk.choices[0].delta.content or "" for chunk in create(**asked, stream=True)) == scene.b.answer


def test_the_official_sdk_does_not_triple_an_outage(scene):
    scene.a.always(status=500)
    scene.b.always(status=500)
    with pytest.raises(openai.InternalServerError):
        scene.gateway.openai(max_retries=2).chat.completions.create(model=scene.route, messages=[])
    assert scene.outcomes() == {"failed": 1}


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
@pytest.mark.slow
def test_route_limits(lab, mode):
    a, b, c = lab.providers("a", "b", "c")
    config = chain(lab.dead_provider("dead"), a, b, c, breaker={"failure_threshold": 1000, "min_requests": 1000})
    config["targets"]["stubborn"] = {"provider": "a", "retries": 2}
    config["routes"] |= {
        "two": {"targets": ["a", "b", "c"], "max_targets": 2},
        "alone": {"targets": ["a"]},
        "retried": {"targets": ["stubborn", "b"]},
        "hurried": {"targets": ["a", "b"], "deadline": "300ms"},
        "sorry": {"targets": ["dead", "a"], "fallback_message": 'We are "sorry".'},
    }
    gateway = lab.gateway(config, mode=mode)

    def ask(route, stream):
        before = [each.counts().requests for each in (a, b, c)]
        reply = gateway.stream(route) if stream else gateway.chat(route)
        return reply, [each.counts().requests - earlier for each, earlier in zip((a, b, c), before, strict=True)]

    for stream in (False, True):
        a.always(status=500)
        b.always(status=500)
        reply, calls = ask("any", stream)
        assert (reply.status_code, calls) == (200, [1, 1, 1])
        assert reply.headers["x-fusebox-failover"] == "dead=connect,a=provider_error,b=provider_error"

        reply, calls = ask("two", stream)
        assert (reply.status_code, calls) == (503, [3, 3, 0])

        reply, calls = ask("alone", stream)
        assert (reply.status_code, calls) == (503, [3, 0, 0])

        reply, _ = ask("sorry", stream)
        assert (reply.text if stream else text_of(reply)) == 'We are "sorry".'
        assert reply.headers["x-fusebox-fallback"] == "true"

        a.always()
        a.once(status=503, times=2)
        reply, calls = ask("retried", stream)
        assert (reply.headers["x-fusebox-target"], calls) == ("stubborn", [3, 0, 0])

        a.once(status=429, headers={"retry-after-ms": "300"})
        reply, calls = ask("retried", stream)
        assert (reply.headers["x-fusebox-target"], calls) == ("stubborn", [2, 0, 0])
        assert int(reply.headers["x-fusebox-latency-ms"]) >= 300

        a.always(fault=fault("stall", "before_headers"))
        reply, calls = ask("hurried", stream)
        assert (reply.status_code, calls[1]) == (503, 0)
        assert "deadline" in reply.json()["error"]["message"]
        a.wait_for(active=0)
    assert gateway.stat("fusebox_requests_total", outcome="fallback") == 2


def test_only_the_model_changes_on_the_way_to_each_target(scene):
    sent = '{"z":[],"model" : %s,"n":1.0,"seed":12345678901234567890,"metadata":{"model":"x"},"messages":[ ]}'
    scene.a.always(status=500)
    assert scene.gateway.http.post("/v1/chat/completions", content=sent % json.dumps(scene.route)).status_code == 200
    for provider in (scene.a, scene.b):
        (request,) = provider.requests()
        assert request.body.decode() == sent % json.dumps(scene.target(provider))
        assert request.headers["content-length"] == str(len(request.body))
        assert (request.path, request.headers["host"]) == ("/v1/chat/completions", f"127.0.0.1:{provider.port}")
