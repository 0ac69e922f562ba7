"""Each fault at each point of a chat stream, read through the official SDK."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from harness import chain, fault, question, stage, wait_until

TEXT = "One two three four five six seven eight nine ten."
SENT = "One two three "
MESSAGES = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Count."}]
TOOL_CALL = {"name": "weather", "arguments": {"city": "Paris"}}
KINDS = ["reset", "end", "error", "stall", "corrupt"]
IMPATIENT = {"timeouts": {"first_token": "3s", "idle": "3s"}}


@pytest.fixture(scope="module")
def scenes(module_lab):
    return stage(module_lab, 100, a=IMPATIENT)


@pytest.fixture(scope="module")
def dropped_in_scenes(module_lab):
    return stage(module_lab, 20, a=IMPATIENT, mode="drop_in")


def with_text(scene):
    scene.a.always(text=TEXT)
    scene.b.always(text=TEXT)
    return scene


@pytest.fixture
def scene(scenes):
    return with_text(next(scenes))


@pytest.fixture
def dropped_in(dropped_in_scenes):
    return with_text(next(dropped_in_scenes))


class Reading:
    """What an application sees. A fault with the gate `seen` strikes once the first output has arrived."""

    def __init__(self, scene, after=SENT, **fields):
        self.chunks, self.error = [], None
        create = scene.gateway.openai().chat.completions.create
        try:
            for chunk in create(model=scene.route, messages=MESSAGES, stream=True, **fields):
                self.chunks.append(chunk)
                if self.text == after or any(choice.delta.tool_calls for choice in self.choices):
                    scene.a.release("seen")
        except Exception as error:
            self.error = error

    @property
    def choices(self):
        return [choice for chunk in self.chunks for choice in chunk.choices]

    @property
    def text(self):
        return "".join(choice.delta.content or "" for choice in self.choices)

    @property
    def finishes(self):
        return [choice.finish_reason for choice in self.choices if choice.finish_reason]

    def assert_whole(self, text=TEXT):
        assert self.error is None
        assert self.text == text
        assert self.finishes == ["stop"]
        assert [choice.delta.role for choice in self.choices if choice.delta.role] == ["assistant"]
        assert len({chunk.id for chunk in self.chunks}) == 1

    def assert_cut(self, text=SENT):
        assert isinstance(self.error, openai.APIError)
        assert "broke off" in self.error.message
        assert (self.text, self.finishes) == (text, [])


def break_after_text(scene, kind="end", at="after_text"):
    scene.a.always(text=TEXT, fault=fault(kind, at, after=3, gate="seen"))


def chunk_of(delta, finish=None):
    chunk = {"id": "c1", "model": "m", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk)}\n\n"


OPENER, FINISH, DONE = chunk_of({"role": "assistant"}), chunk_of({}, "stop"), "data: [DONE]\n\n"


def sends(*pieces):
    return [{"send": piece} for piece in pieces]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("at", ["before_headers", "after_headers", "after_opener", "mid_event"])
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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("at", ["after_text", "mid_event"])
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


@pytest.mark.parametrize("kind", KINDS)
def test_a_tool_call_that_breaks_off_is_an_error(scene, kind):
    scene.a.always(tool_call=TOOL_CALL, fault=fault(kind, "in_tool_call", gate="seen"))
    Reading(scene).assert_cut("")
    assert scene.b.counts().requests == 0
    assert scene.attempts(scene.a) == {"broken_stream": 1}
    assert scene.outcomes() == {"failed": 1}
    assert scene.is_open(scene.a)


@pytest.mark.parametrize("kind", KINDS)
def test_after_the_finish_a_fault_does_no_harm(scene, kind):
    scene.a.always(text=TEXT, fault=fault(kind, "after_finish", gate="seen"))
    Reading(scene, after=TEXT).assert_whole()
    assert scene.b.counts().requests == 0
    assert scene.attempts(scene.a) == scene.outcomes() == {"ok": 1}
    assert scene.stat("fusebox_cost_nanousd_total", scene.a) > 0


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize("kind", ["reset", "end", "error"])
def test_a_fault_right_behind_the_text_loses_and_repeats_nothing(scene, kind, http2):
    scene.a.always(text=TEXT, fault=fault(kind, "after_text", after=3))
    stream = scene.stream(http2=http2)
    assert (stream.text, stream.finished) == (TEXT, True)
    assert stream.raw.count(b"[DONE]") == 1


@pytest.mark.parametrize("continuation", ["restart", {"overlap": 10}])
def test_a_model_that_repeats_itself_is_trimmed(scene, continuation):
    break_after_text(scene)
    scene.b.always(text=TEXT, continuation=continuation)
    Reading(scene).assert_whole()


@pytest.mark.parametrize(
    "fields",
    [{"response_format": {"type": "json_object"}}, {"n": 2}, {"logprobs": True}, {"modalities": ["text", "audio"]}],
    ids=lambda fields: next(iter(fields)),
)
def test_only_plain_text_is_resumed(scene, fields):
    break_after_text(scene)
    Reading(scene, **fields).assert_cut()
    assert scene.b.counts().requests == 0


@pytest.mark.parametrize(
    "behaviour",
    [{"status": 500}, {"status": 400}, {"fault": fault("end", "after_text")}, {"fault": fault("reset", "after_text")}],
    ids=["500", "400", "end", "reset"],
)
def test_when_resuming_fails_too_the_sdk_raises(scene, behaviour):
    break_after_text(scene)
    scene.b.always(text=TEXT, **behaviour)
    Reading(scene).assert_cut()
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


def test_keep_alives_are_not_a_first_token(scene):
    scene.a.always(steps=sends(OPENER) + [{"send": ": ping\n\n"}, {"wait_ms": 200}] * 300)
    Reading(scene).assert_whole()
    assert scene.attempts(scene.a) == {"timeout": 1}


def test_keep_alives_are_not_idleness(scene):
    pings = [{"send": ": ping\n\n"}, {"wait_ms": 200}] * 20
    scene.a.always(steps=sends(OPENER, chunk_of({"content": TEXT})) + pings + sends(FINISH, DONE))
    Reading(scene).assert_whole()
    assert scene.outcomes() == {"ok": 1}


def test_an_endless_opening_is_left(scene):
    scene.a.always(steps=[*sends(OPENER, *[": " + "x" * 1_000_000 + "\n\n"] * 20), "hang"])
    Reading(scene).assert_whole()
    assert scene.outcomes() == {"failed_over": 1}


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


def test_a_client_that_leaves_during_a_rescue_leaks_nothing(scene):
    scene.a.always(text=TEXT, fault=fault("end", "after_text", after=3))
    scene.b.always(text=TEXT, usage={"input": 100, "output": 7}, fault=fault("pause", "before_headers", gate="go"))
    with scene.gateway.open_stream(scene.route):
        scene.b.wait_for(active=1)
    wait_until(lambda: scene.outcomes() == {"cancelled": 1})
    scene.b.release("go")
    scene.gateway.wait_for_stat("fusebox_cost_nanousd_total", 1_140_000, target=scene.target(scene.b))
    scene.gateway.wait_for_stat("fusebox_in_flight", 0, target=scene.target(scene.b))


@pytest.mark.parametrize("mode", ["run", "drop_in"])
def test_a_slow_client_holds_its_provider_back_and_is_not_blamed_on_it(lab, mode):
    a = lab.provider("a", steps=sends(OPENER, *[chunk_of({"content": "x" * 20_000})] * 2000, FINISH, DONE))
    gateway = lab.gateway(chain(a, timeouts={"idle": "1s"}, breaker={"failure_threshold": 1}), mode=mode)
    body = json.dumps(question(stream=True))
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=60) as client:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: x\r\nconnection: close\r\ncontent-length: {len(body)}"
        client.sendall(f"{head}\r\n\r\n{body}".encode())
        wait_until(lambda: gateway.envoy_stat("cluster.a.upstream_flow_control_paused_reading_total"))
        # A second stream that goes quiet for three times the idle timeout measures the wait.
        a.always(steps=[{"send": ": ping\n\n"}, {"wait_ms": 3000}, *sends(chunk_of({"content": "x"}), FINISH)])
        assert gateway.stream().finished
        assert gateway.envoy_stat("cluster.a.upstream_cx_rx_bytes_total") < 20_000_000
        received = client.makefile("rb").read()
    # Dropped in, the filter cannot tell who is idle, so it ends the stream and blames nobody.
    assert (received.count(b"x") >= 40_000_000) == (b"[DONE]" in received[-100:]) == (mode == "run")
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


@pytest.mark.parametrize("kind", ["end", "error", "corrupt"])
@pytest.mark.parametrize("at", ["after_opener", "after_text"])
def test_dropped_in_a_stream_that_ends_cleanly_is_rescued(dropped_in, at, kind):
    dropped_in.a.always(text=TEXT, fault=fault(kind, at, after=3))
    Reading(dropped_in).assert_whole()
    assert dropped_in.outcomes() == {"failed_over" if at == "after_opener" else "resumed": 1}


@pytest.mark.parametrize("kind", ["reset", "stall"])
@pytest.mark.parametrize("at", ["after_opener", "after_text"])
def test_dropped_in_a_reset_or_a_stall_counts_even_where_it_is_not_rescued(dropped_in, at, kind):
    dropped_in.a.always(text=TEXT, fault=fault(kind, at, after=3, gate="seen" if at == "after_text" else None))
    reading = Reading(dropped_in)
    wait_until(lambda: dropped_in.is_open(dropped_in.a))
    if (at, kind) == ("after_opener", "stall"):
        reading.assert_whole()
    else:
        assert reading.error is not None
    assert set(dropped_in.outcomes()) == {"failed" if reading.error else "failed_over"}
    Reading(dropped_in).assert_whole()


@pytest.mark.xdist_group("streams_that_linger")
class TestStreamsThatLinger:
    PINGS = ({"send": ": ping\n\n"}, {"wait_ms": 100}) * 600
    FLOWS = ({"send": chunk_of({"content": "word "})}, {"wait_ms": 100}) * 600

    @pytest.fixture(scope="class")
    @staticmethod
    def scenes(module_lab):
        hasty = {"timeouts": {"idle": "2s", "response": "2s"}}
        breaker = {"stall_after": "300ms", "success_threshold": 1, "recovery_timeout": "1s", "jitter": 0}
        return stage(module_lab, 6, a={**hasty, "breaker": breaker}, b=hasty)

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

    def test_a_rest_that_is_too_long_is_no_fault_of_its_target(self, scene):
        scene.a.always(text=TEXT, fault=fault("end", "after_text", after=3))
        scene.b.always(steps=[*sends(OPENER), *self.FLOWS])
        assert isinstance(Reading(scene).error, openai.APIError)
        assert (scene.attempts(scene.b), scene.is_open(scene.b)) == ({"timeout": 1}, False)

    def test_a_rest_that_breaks_is_charged(self, scene):
        scene.a.always(text=TEXT, fault=fault("end", "after_text", after=3))
        scene.b.always(steps=sends(OPENER, chunk_of({"content": "word" * 1000})))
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
