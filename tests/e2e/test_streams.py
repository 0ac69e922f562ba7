"""How a chat stream is forwarded, resumed and ended. `test_stream_faults.py` has the table of faults."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from harness import Stage, chain, fault, question, wait_until
from reading import (
    DONE,
    FINISH,
    OPENER,
    SENT,
    SHORT_TIMEOUTS,
    TEXT,
    Reading,
    break_after_text,
    chunk_of,
    sends,
    with_text,
)


@pytest.fixture(scope="module")
def scenes(module_lab):
    return Stage(module_lab, impatient_size=2, short_timeouts=SHORT_TIMEOUTS)


@pytest.fixture
def scene(scenes):
    return with_text(scenes.take())


def test_a_model_that_starts_again_is_trimmed(scene):
    break_after_text(scene)
    scene.b.always(text=TEXT, continuation="restart")
    Reading(scene).assert_whole()


@pytest.mark.parametrize(
    "fields",
    [{"guided_regex": ".*"}, {"n": 2}, {"logprobs": True}, {"modalities": ["text", "audio"]}],
    ids=lambda fields: next(iter(fields)),
)
def test_what_no_model_could_continue_is_not_resumed(scene, fields):
    break_after_text(scene)
    Reading(scene, extra_body=fields).assert_cut()
    assert scene.b.counts().requests == 0


@pytest.mark.parametrize(
    ("behaviour", "added"),
    [
        ({"status": 500}, ""),
        ({"status": 400}, ""),
        ({"fault": fault("end", "after_text", after=4)}, "four "),
        ({"fault": fault("reset", "after_opener")}, ""),
    ],
    ids=["500", "400", "end", "reset"],
)
def test_when_resuming_fails_too_the_sdk_raises(scene, behaviour, added):
    break_after_text(scene)
    scene.b.always(text=TEXT, **behaviour)
    Reading(scene).assert_cut(SENT + added)
    assert scene.outcomes() == {"failed": 1}


def test_a_cut_answer_has_no_terminal_event(scene):
    scene.a.always(text=TEXT, fault=fault("end", "mid_event", after=3))
    scene.b.always(status=500)
    stream = scene.stream()
    assert stream.broken is None
    assert stream.chunks[-1]["error"]["code"] == "stream_broken"
    assert b"[DONE]" not in stream.raw


def test_if_every_stream_fails_before_output_the_status_says_so(scene):
    for provider in (scene.a, scene.b):
        provider.always(fault=fault("error", "after_opener"))
    stream = scene.stream()
    assert (stream.status_code, stream.json()["error"]["code"]) == (503, "all_targets_failed")


@pytest.mark.parametrize("ending", [[FINISH], [DONE], [FINISH, DONE, "hang"]], ids=["no done", "no finish", "no end"])
def test_a_finished_stream_with_a_sloppy_end_is_a_success(scene, ending):
    steps = sends(OPENER, chunk_of({"content": TEXT})) + [step if step == "hang" else {"send": step} for step in ending]
    scene.a.always(steps=steps)
    stream = scene.stream()
    assert (stream.text, stream.finished) == (TEXT, True)
    assert scene.attempts(scene.a) == {"ok": 1}


def test_an_error_finish_is_a_break(scene):
    scene.a.always(steps=sends(OPENER, chunk_of({"content": SENT}), chunk_of({}, "error"), DONE))
    Reading(scene).assert_whole()
    assert scene.outcomes() == {"resumed": 1}


def test_noise_is_dropped_and_counted(scene):
    noise = "data: keep-alive\n\n"
    scene.a.always(steps=sends(noise, OPENER, chunk_of({"content": TEXT}), noise, FINISH, DONE))
    Reading(scene).assert_whole()
    assert scene.stat("fusebox_dropped_events_total", scene.a) == 2


def test_keep_alives_are_not_a_first_token(scenes):
    scene = with_text(scenes.take(impatient=True))
    scene.a.always(steps=sends(OPENER) + [{"send": ": ping\n\n"}, {"wait_ms": 200}] * 300)
    Reading(scene).assert_whole()
    assert scene.attempts(scene.a) == {"timeout": 1}


def test_keep_alives_are_not_idleness(scenes):
    scene = with_text(scenes.take(impatient=True))
    pings = [{"send": ": ping\n\n"}, {"wait_ms": 200}] * 20
    scene.a.always(steps=sends(OPENER, chunk_of({"content": TEXT})) + pings + sends(FINISH, DONE))
    Reading(scene).assert_whole()
    assert scene.outcomes() == {"ok": 1}


def test_an_endless_opening_is_left(scene):
    scene.a.always(steps=[*sends(OPENER, *[": " + "x" * 1_000_000 + "\n\n"] * 20), "hang"])
    Reading(scene).assert_whole()
    assert scene.outcomes() == {"failed_over": 1}
    assert "timeout" not in scene.attempts(scene.a)


@pytest.mark.slow
def test_the_last_target_may_take_its_time(lab):
    a = lab.provider("a", delay_ms=1000)
    gateway = lab.gateway(chain(a, timeouts={"first_token": "50ms"}))
    assert gateway.stream().text == a.answer


def test_each_event_is_forwarded_once_it_is_whole(scene):
    first, second = chunk_of({"content": "é1"}), chunk_of({"content": "é2"})
    steps = [*sends(OPENER, first + second[:30]), {"wait_for": "go"}, *sends(second[30:], FINISH, DONE)]
    scene.a.always(steps=steps)
    with scene.gateway.open_stream(scene.route) as stream:
        assert stream.read_text().raw.endswith(first.encode())
        scene.a.release("go")
        assert stream.read_to_end().text == "é1é2"


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
def test_large_events_pass(scene, http2):
    large = "x" * 5_000_000
    scene.a.always(steps=sends(OPENER, chunk_of({"content": large}), chunk_of({"content": large}), FINISH, DONE))
    stream = scene.stream(http2=http2)
    assert (len(stream.text), stream.finished) == (10_000_000, True)


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
def test_a_long_rest_does_not_overflow_the_clients_window(scene, http2):
    text = SENT + "x" * 2_000_000
    scene.a.always(text=text, fault=fault("end", "after_text", after=3))
    scene.b.always(text=text)
    stream = scene.stream(http2=http2)
    assert (stream.text == text, stream.finished) == (True, True)


@pytest.mark.parametrize("declared", ["content-length", "trailers"])
def test_a_stream_with_a_length_or_trailers_is_resumed(scene, declared):
    begun = OPENER + chunk_of({"content": SENT})
    if declared == "trailers":
        scene.a.always(steps=[{"send": begun}, {"trailers": {"x-end": "1"}}])
    else:
        scene.a.always(steps=sends(begun), headers={"content-length": str(len(begun))})
    Reading(scene).assert_whole()


def test_usage_and_cost_reach_a_client_that_asks(scene):
    scene.a.always(text=TEXT, usage={"input": 100, "output": 50})
    usage = Reading(scene, stream_options={"include_usage": True}).chunks[-1].usage
    assert (usage.prompt_tokens, usage.completion_tokens, usage.cost) == (100, 50, 0.0002)
    assert scene.stat("fusebox_usage_missing_total", scene.a) == 0


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
def test_a_client_that_leaves_cancels_the_call_and_pays_an_estimate(scene, http2):
    scene.a.always(steps=sends(OPENER, chunk_of({"content": SENT})) + [{"send": ": ping\n\n"}, {"wait_ms": 200}] * 300)
    with scene.gateway.open_stream(scene.route, http2=http2) as stream:
        stream.read_text()
    scene.a.wait_for(cancelled=1, active=0)
    assert scene.attempts(scene.a) == scene.outcomes() == {"cancelled": 1}
    assert scene.stat("fusebox_usage_missing_total", scene.a) == 1
    assert scene.stat("fusebox_cost_nanousd_total", scene.a) > 0
    assert not scene.is_open(scene.a)
    assert scene.b.counts().requests == 0


def test_a_client_that_leaves_cancels_the_rescue(scene):
    scene.a.always(text=TEXT, fault=fault("end", "after_text", after=3))
    scene.b.always(fault=fault("stall", "before_headers"))
    with scene.gateway.open_stream(scene.route):
        scene.b.wait_for(active=1)
    scene.b.wait_for(cancelled=1, active=0)
    assert scene.attempts(scene.b) == scene.outcomes() == {"cancelled": 1}
    scene.gateway.wait_for_stat("fusebox_in_flight", 0, target=scene.target(scene.b))


def test_a_rescue_that_cannot_be_cancelled_leaks_nothing(lab):
    scene = Stage(lab, 1, "filter_alone").take()
    scene.a.always(text=TEXT, fault=fault("end", "after_text", after=3))
    scene.b.always(text=TEXT, usage={"input": 100, "output": 7}, fault=fault("pause", "before_headers", gate="go"))
    with scene.gateway.open_stream(scene.route):
        scene.b.wait_for(active=1)
    wait_until(lambda: scene.outcomes() == {"cancelled": 1})
    scene.b.release("go")
    scene.gateway.wait_for_stat("fusebox_cost_nanousd_total", 1_140_000, target=scene.target(scene.b))
    scene.gateway.wait_for_stat("fusebox_in_flight", 0, target=scene.target(scene.b))


@pytest.mark.slow
def test_without_the_pipe_a_slow_client_holds_its_provider_back_and_is_not_blamed_on_it(lab):
    a = lab.provider("a", steps=sends(OPENER, *[chunk_of({"content": "x" * 20_000})] * 2000, FINISH, DONE))
    config = chain(a, lab.dead_provider("b"), timeouts={"idle": "3s"}, breaker={"failure_threshold": 1})
    config["routes"]["*"]["targets"] = ["a"]
    gateway = lab.gateway(config, mode="filter_alone")
    body = json.dumps(question(stream=True))
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as client:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nconnection: close\r\ncontent-length: {len(body)}"
        client.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_until(lambda: gateway.envoy_stat("cluster.a.upstream_flow_control_paused_reading_total"))
        # A second stream that goes quiet for three times the idle timeout measures the wait.
        a.always(steps=[{"send": ": ping\n\n"}, {"wait_ms": 9000}, *sends(chunk_of({"content": "x"}), FINISH)])
        assert gateway.stream().finished
        assert gateway.envoy_stat("cluster.a.upstream_cx_rx_bytes_total") < 20_000_000
        received = client.makefile("rb").read()
    # The filter alone cannot tell who is idle, so it ends the stream and blames nobody.
    assert received.count(b"x") < 40_000_000
    assert b"[DONE]" not in received[-100:]
    assert gateway.stat("fusebox_breaker_state") == 0


def test_each_target_says_how_it_resumes(lab):
    a, b = lab.providers("a", "b")
    a.always(text=TEXT, fault=fault("end", "after_text", after=3))
    b.always(text=TEXT)
    config = chain(a, b, breaker={"failure_threshold": 100})
    config["providers"]["vllm"] = {"base_url": b.url, "kind": "vllm"}
    config["targets"] |= {
        "prefill": {"provider": "vllm", "resume": "prefill"},
        "off": {"provider": "b", "resume": "off"},
    }
    config["routes"] = {
        "prefill": {"targets": ["a", "off", "prefill"]},
        "never": {"targets": ["a", "b"], "resume": False},
    }
    gateway = lab.gateway(config)

    assert gateway.stream("prefill").text == TEXT
    (request,) = [request.json for request in b.requests()]
    assert (request["model"], request["continue_final_message"]) == ("prefill", True)
    assert request["messages"][-1] == {"role": "assistant", "content": SENT}

    assert "error" in gateway.stream("never").chunks[-1]
    assert b.counts().requests == 1


@pytest.mark.xdist_group("linger")
class TestStreamsThatLinger:
    PINGS = ({"send": ": ping\n\n"}, {"wait_ms": 100}) * 600
    FLOWS = ({"send": chunk_of({"content": "word "})}, {"wait_ms": 100}) * 600

    @pytest.fixture(scope="class")
    @staticmethod
    def scenes(module_lab):
        hasty = {"timeouts": {"idle": "2s", "response": "2s"}}
        breaker = {"stall_after": "300ms", "success_threshold": 1, "recovery_timeout": "1s", "jitter": 0}
        return Stage(module_lab, 6, a={**hasty, "breaker": breaker}, b=hasty)

    def test_a_client_that_gives_up_on_keep_alives_counts_against_the_target(self, scene):
        scene.a.always(steps=[*sends(OPENER, chunk_of({"content": SENT})), *self.PINGS])
        with scene.gateway.open_stream(scene.route) as stream:
            stream.read_until(lambda stream: stream.raw.count(b": ping") >= 6)
        wait_until(lambda: scene.stat("fusebox_breaker_state", scene.a) > 0)

    def test_keep_alives_do_not_hold_a_client_for_ever(self, scene):
        scene.a.always(steps=[*sends(OPENER, chunk_of({"content": SENT})), *self.PINGS])
        Reading(scene).assert_whole()
        scene.a.wait_for(cancelled=1)

    def test_a_probe_succeeds_before_its_long_stream_ends(self, scene):
        scene.a.script([{"status": 500}, {"steps": [*sends(OPENER), *self.FLOWS]}])
        scene.chat()
        scene.gateway.wait_for_stat("fusebox_breaker_state", 1, target=scene.target(scene.a))
        with scene.gateway.open_stream(scene.route):
            scene.gateway.wait_for_stat("fusebox_breaker_state", 0, target=scene.target(scene.a))
            assert scene.a.counts().active == 1

    def test_a_live_rest_may_take_longer_than_a_whole_reply(self, scene):
        scene.a.always(text=TEXT, fault=fault("end", "after_text", after=3))
        scene.b.always(steps=[*sends(OPENER, chunk_of({"content": SENT})), *self.FLOWS[:50], *sends(FINISH, DONE)])
        Reading(scene).assert_whole(SENT + "word " * 25)

    @pytest.mark.slow
    def test_without_lanes_a_rest_that_is_too_long_is_no_fault_of_its_target(self, lab):
        scene = Stage(lab, 1, "filter_alone", b={"timeouts": {"response": "2s"}}).take()
        scene.a.always(text=TEXT, fault=fault("end", "after_text", after=3))
        scene.b.always(steps=[*sends(OPENER), *self.FLOWS])
        assert isinstance(Reading(scene).error, openai.APIError)
        assert (scene.attempts(scene.b), scene.is_open(scene.b)) == ({"timeout": 1}, False)

    def test_a_rest_that_breaks_is_charged(self, scene):
        scene.a.always(text=TEXT, fault=fault("end", "after_text", after=3))
        scene.b.always(steps=sends(OPENER, chunk_of({"content": (SENT + "word" * 1000)[:4000]})))
        assert isinstance(Reading(scene).error, openai.APIError)
        assert scene.stat("fusebox_tokens_total", scene.b, type="output") == 1000

    def test_a_refusal_in_mid_stream_keeps_its_code(self, scene):
        refusal = 'data: {"error":{"code":"content_filter","message":"Blocked"}}\n\n'
        scene.a.always(steps=sends(OPENER, chunk_of({"content": SENT}), refusal))
        assert Reading(scene).error.code == "content_filter"


def test_a_worker_that_is_short_of_room_keeps_a_stream_flowing(lab):
    a = lab.provider()
    gateway = lab.gateway(
        chain(a, lab.dead_provider("b"), limits={"max_request_bytes": 2**20, "max_buffered_bytes": 2**20}), workers=1
    )
    a.once(text="word " * 2000, fault=fault("pause", "after_text", gate="go"))
    a.once(fault=fault("pause", "before_headers", gate="end"))
    with gateway.open_stream() as stream, ThreadPoolExecutor() as pool:
        pool.submit(gateway.chat, padding="x" * (2**20 - 2000))
        a.wait_for(active=2)
        a.release("go")
        stream.read_to_end()
        a.release("end")
    assert (stream.text, stream.finished) == ("word " * 2000, True)
