"""Whole replies up to `limits.max_reply_bytes` are served, and a larger one is nobody's fault."""

import json

import pytest

from harness import Stage, chain, fault

MEGABYTE = 1 << 20
USAGE = '],"model":"m","usage":{"prompt_tokens":300000,"total_tokens":300000}}'
SAME_SPACE = {"embedding_space": "s"}
BATCH = {"api": "embeddings", "input": ["text"] * 2048, "encoding_format": "base64"}


def vectors(count, end=USAGE):
    """Each has 3,072 dimensions, in base64."""
    vector = json.dumps({"object": "embedding", "index": 0, "embedding": "A" * 16384})
    return '{"object":"list","data":[' + ",".join([vector] * count) + end


def stage(lab, mode, **settings):
    return Stage(lab, 1, mode, a=SAME_SPACE, b=SAME_SPACE, settings=settings).take()


@pytest.mark.parametrize("mode", ["full", "drop_in"])
@pytest.mark.slow
def test_a_full_batch_of_embeddings_is_served_on_the_first_try_and_after_a_reset(lab, mode):
    scene, body = stage(lab, mode), vectors(2400)
    assert len(body) > 36 * MEGABYTE
    scene.a.once(body=body)
    reply = scene.chat(**BATCH)
    assert (reply.text == body, reply.headers["x-fusebox-cost-usd"]) == (True, "0.3")
    assert not scene.is_open(scene.a)
    scene.a.always(steps=[{"send": body[:-1]}, {"wait_ms": 500}, "reset"])
    scene.b.once(body=body)
    reply = scene.chat(**BATCH)
    assert (reply.text == body, reply.headers["x-fusebox-target"]) == (True, scene.target(scene.b))


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_a_reply_past_the_limit_is_one_call_with_a_clear_error_its_cost_and_no_blame(lab, mode):
    scene = stage(lab, mode, limits={"max_reply_bytes": len(vectors(60))})
    scene.a.script([{"body": vectors(60)}, {"body": vectors(61)}, {"status": 503}])
    scene.b.always(body=vectors(200))
    assert scene.chat(**BATCH).status_code == 200
    for provider, cost in [(scene.a, "0.3"), (scene.b, "3")]:
        reply = scene.chat(**BATCH)
        assert (reply.status_code, reply.json()["error"]["code"]) == (413, "reply_too_large")
        assert "limits.max_reply_bytes" in reply.json()["error"]["message"]
        assert reply.headers["x-fusebox-cost-usd"] == cost
        assert not scene.is_open(provider)
    assert (scene.a.counts().requests, scene.b.counts().requests) == (3, 1)


def test_a_reply_past_envoys_own_buffer_gets_the_same_error(lab):
    scene = stage(lab, "full", limits={"max_reply_bytes": MEGABYTE})
    scene.a.once(body=vectors(2400, end="]}"))
    assert scene.chat(**BATCH).json()["error"]["code"] == "reply_too_large"
    assert (scene.is_open(scene.a), scene.b.counts().requests) == (False, 0)
    assert scene.stat("fusebox_usage_missing_total", scene.a) == 1
    assert scene.stat("fusebox_cost_nanousd_total", scene.a) > 0


def test_an_error_past_the_limit_is_still_a_failure(lab):
    a, b = lab.provider("a", status=500, body="x" * 2 * MEGABYTE), lab.provider("b")
    reply = lab.gateway(chain(a, b, limits={"max_reply_bytes": MEGABYTE})).chat()
    assert reply.headers["x-fusebox-failover"] == "a=provider_error"


def test_a_callout_that_envoy_resets_for_its_size_blames_nobody_but_another_reset_does(lab):
    never_opens = {"breaker": {"failure_threshold": 100}}
    scene = Stage(lab, 1, "filter_alone", a=SAME_SPACE | never_opens, b=SAME_SPACE).take()
    scene.a.always(status=503)
    scene.b.once(body=vectors(2048))
    scene.b.always(fault=fault("reset", "mid_body"))
    assert "32 MiB" in scene.chat(**BATCH).json()["error"]["message"]
    assert not scene.is_open(scene.b)
    assert scene.chat(api="embeddings").status_code == 503
    assert scene.is_open(scene.b)
