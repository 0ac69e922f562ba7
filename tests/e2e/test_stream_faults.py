"""Each fault at each point of a chat stream, in full and with the filter alone."""

import json
from functools import cache

import pytest

from harness import Stage, fault, wait_until
from reading import MESSAGES, SENT, SHORT_TIMEOUTS, TEXT, Reading, break_after_text, with_text

TOOL_CALL = {"name": "weather", "arguments": {"city": "Paris"}}
KINDS = ["reset", "end", "error", "stall", "corrupt"]
# The filter alone can act only on a stream that ends cleanly.
CLEAN_ENDS = ["end", "error", "corrupt"]
RESCUES = [("full", kind) for kind in KINDS] + [("filter_alone", kind) for kind in CLEAN_ENDS]
every_rescue = pytest.mark.parametrize(("mode", "kind"), RESCUES)


@pytest.fixture(scope="module")
def stages(module_lab):
    return cache(lambda mode: Stage(module_lab, 40, mode, impatient_size=8, short_timeouts=SHORT_TIMEOUTS))


@pytest.fixture
def scene(stages, mode, kind):
    return with_text(stages(mode).take(impatient=kind == "stall"))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("at", ["before_headers", "after_headers", "after_opener", "mid_event"])
@pytest.mark.parametrize("mode", ["full"])
def test_before_output_a_fault_fails_over_unseen(scene, at, kind):
    scene.a.always(text=TEXT, fault=fault(kind, at, after=0))
    reading = Reading(scene)
    reading.assert_whole()
    assert {chunk.model for chunk in reading.chunks} == {scene.target(scene.b)}
    assert [request.json["messages"] for request in scene.a.requests() + scene.b.requests()] == [MESSAGES] * 2
    closed_early = kind == "reset" or (kind, at) == ("end", "before_headers")
    assert scene.attempts(scene.a) == {
        "timeout" if kind == "stall" else "reset" if closed_early else "provider_error": 1
    }
    assert scene.outcomes() == {"failed_over": 1}
    assert scene.is_open(scene.a)
    scene.a.wait_for(active=0)


@pytest.mark.parametrize("at", ["after_text", "mid_event"])
@every_rescue
def test_after_output_the_next_target_finishes_the_answer(scene, at, kind):
    break_after_text(scene, kind, at)
    scene.b.always(text=TEXT, usage={"input": 100, "output": 7})
    reading = Reading(scene, max_tokens=100, stream_options={"include_usage": True})
    reading.assert_whole()
    assert (reading.chunks[0].model, reading.chunks[-1].model) == (scene.target(scene.a), scene.target(scene.b))

    (request,) = scene.b.requests()
    *asked, said, instruction = request.json["messages"]
    assert (asked, said, instruction["role"]) == (MESSAGES, {"role": "assistant", "content": SENT}, "user")
    first_output = scene.stat("fusebox_tokens_total", scene.a, type="output")
    assert 3 <= first_output <= 5
    assert request.json["max_tokens"] == 100 - first_output

    (usage,) = [chunk.usage for chunk in reading.chunks if chunk.usage]
    costs = [scene.stat("fusebox_cost_nanousd_total", each) for each in (scene.a, scene.b)]
    assert costs[0] > 0
    assert costs[1] == 1_140_000
    assert (usage.completion_tokens, usage.estimated) == (first_output + 7, True)
    assert round(usage.cost * 1e9) == sum(costs)
    assert scene.stat("fusebox_usage_missing_total", scene.a) == 1
    assert (scene.attempts(scene.a), scene.attempts(scene.b)) == ({"broken_stream": 1}, {"ok": 1})
    assert scene.outcomes() == {"resumed": 1}
    assert scene.is_open(scene.a)
    scene.a.wait_for(active=0)


@every_rescue
def test_a_tool_call_that_breaks_off_is_made_by_the_next_target(scene, kind):
    scene.a.always(tool_call=TOOL_CALL, fault=fault(kind, "in_tool_call", gate="seen"))
    scene.b.always(tool_call=TOOL_CALL)
    with scene.gateway.open_stream(scene.route) as stream:
        scene.a.release("seen")
        deltas = [choice["delta"] for chunk in stream.read_to_end().chunks for choice in chunk["choices"]]
    functions = [call["function"] for delta in deltas for call in delta.get("tool_calls", [])]
    assert stream.finished and [each["name"] for each in functions if "name" in each] == ["weather"]
    assert json.loads("".join(each["arguments"] for each in functions)) == TOOL_CALL["arguments"]
    assert scene.attempts(scene.a) == {"broken_stream": 1}
    assert scene.outcomes() == {"resumed": 1}
    assert scene.is_open(scene.a)


@every_rescue
def test_after_the_finish_a_fault_does_no_harm(scene, kind):
    scene.a.always(text=TEXT, fault=fault(kind, "after_finish", gate="seen"))
    Reading(scene, after=TEXT).assert_whole()
    assert scene.b.counts().requests == 0
    assert scene.attempts(scene.a) == scene.outcomes() == {"ok": 1}
    assert scene.stat("fusebox_cost_nanousd_total", scene.a) > 0


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize("kind", ["reset", "end", "error"])
@pytest.mark.parametrize("mode", ["full"])
def test_a_fault_right_behind_the_text_loses_and_repeats_nothing(scene, kind, http2):
    scene.a.always(text=TEXT, fault=fault(kind, "after_text", after=3))
    stream = scene.stream(http2=http2)
    assert (stream.text, stream.finished) == (TEXT, True)
    assert stream.raw.count(b"[DONE]") == 1


@pytest.mark.parametrize("kind", CLEAN_ENDS)
@pytest.mark.parametrize("at", ["after_opener", "after_text"])
@pytest.mark.parametrize("mode", ["filter_alone"])
def test_dropped_in_a_stream_that_ends_cleanly_is_rescued(scene, at, kind):
    scene.a.always(text=TEXT, fault=fault(kind, at, after=3))
    Reading(scene).assert_whole()
    assert scene.outcomes() == {"failed_over" if at == "after_opener" else "resumed": 1}


@pytest.mark.parametrize("kind", ["reset", "stall"])
@pytest.mark.parametrize("at", ["after_opener", "after_text"])
@pytest.mark.parametrize("mode", ["filter_alone"])
def test_dropped_in_a_reset_or_a_stall_counts_even_where_it_is_not_rescued(scene, at, kind):
    scene.a.always(text=TEXT, fault=fault(kind, at, after=3, gate="seen" if at == "after_text" else None))
    reading = Reading(scene)
    wait_until(lambda: scene.is_open(scene.a))
    if (at, kind) == ("after_opener", "stall"):
        reading.assert_whole()
    else:
        assert reading.error is not None
    assert set(scene.outcomes()) == {"failed" if reading.error else "failed_over"}
    Reading(scene).assert_whole()
