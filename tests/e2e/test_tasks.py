"""Transcription, speech, images, rerank and moderation, through the official SDKs."""

import gzip
import json
import random
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import cohere
import httpx2
import openai
import pytest

from harness import ROOT, in_parallel, wait_until
from harness.tasks import AUDIO, PICTURE, Conduct, TaskProvider, Upload, error

# The SDK marks the translation of audio so.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

MEGABYTE = 1 << 20
RECORDING = random.Random(1).randbytes(100_000) + b"\r\n--\r\n\r\n"
FILE = ("réunion.mp3", RECORDING, "audio/mpeg")
UPLOAD = Upload("réunion.mp3", "audio/mpeg", RECORDING)
KEYS = {"A_KEY": "key-of-a", "B_KEY": "key-of-b"}
PRICES = {
    "hear": {"per_minute": 0.01},
    "speak": {"per_million_characters": 1000},
    "draw": {"per_image": 0.04},
    "rank": {"per_request": 0.002},
    "judge": {"input": 0},
    "by-token": {"input": 1, "output": 2, "media_input": 10, "media_output": 20},
}
MODES = ["full", "drop_in", "filter_alone"]


def config_for(a, b, **more):
    """Each of `PRICES` is a route, whose targets are `ROUTE-a` and `ROUTE-b`."""
    names = [(route, it.name) for route in PRICES for it in (a, b)]
    return {
        "providers": {it.name: {"base_url": it.url, "api_key_env": f"{it.name.upper()}_KEY"} for it in (a, b)},
        "targets": {f"{route}-{name}": {"provider": name, "price": PRICES[route]} for route, name in names},
        "routes": {route: [f"{route}-a", f"{route}-b"] for route in PRICES},
        "breaker": {"failure_threshold": 1000, "min_requests": 1000},
        **more,
    }


class Scene:
    def __init__(self, lab, mode="full", config=None, **options):
        self.a, self.b = TaskProvider(lab, "a"), TaskProvider(lab, "b")
        self.gateway = lab.gateway(config_for(self.a, self.b, **(config or {})), mode=mode, env=KEYS, **options)
        self.sdk = self.gateway.openai()
        self.mode = mode

    def line_of(self, reply):
        """Its line in the access log."""
        wanted = reply.headers["x-request-id"]
        return wait_until(lambda: [line for line in self.gateway.access_log() if line["request_id"] == wanted])[0]

    def speak(self, **fields):
        body = {"model": "speak", "input": "Héllo", "voice": "alloy", **fields}
        return self.gateway.http.stream("POST", "/v1/audio/speech", json=body)


@pytest.fixture(scope="module")
def scenes(module_lab):
    made = {}

    def scene_in(mode):
        if mode not in made:
            for old in made.values():
                old.gateway.stop()
            made.clear()
            made[mode] = Scene(module_lab, mode)
        made[mode].a.reset()
        made[mode].b.reset()
        return made[mode]

    return scene_in


@pytest.fixture
def mode():
    return "full"


@pytest.fixture
def scene(scenes, mode):
    return scenes(mode)


def transcribe(scene):
    asked = {"file": FILE, "prompt": "Zoë\n", "timestamp_granularities": ["word", "segment"]}
    reply = scene.sdk.audio.transcriptions.with_raw_response.create(model="hear", **asked)
    assert reply.parse().text.startswith("Heard by")
    sent = {"file": UPLOAD, "prompt": "Zoë\n", "timestamp_granularities[]": ["word", "segment"]}
    return reply, "/v1/audio/transcriptions", sent, {"api": "transcriptions", "audio_ms": 30_000, "cost_usd": 0.005}


def translate(scene):
    reply = scene.sdk.audio.translations.with_raw_response.create(model="hear", file=FILE, response_format="srt")
    assert reply.parse().startswith("Heard by")
    sent = {"file": UPLOAD, "response_format": "srt"}
    return reply, "/v1/audio/translations", sent, {"api": "transcriptions", "cost_usd": None}


def speak(scene):
    asked = {"input": "Héllo", "voice": "alloy"}
    reply = scene.sdk.audio.speech.with_raw_response.create(model="speak", **asked)
    assert (reply.content, reply.headers["content-type"]) == (b"".join(AUDIO), "audio/mpeg")
    return reply, "/v1/audio/speech", asked, {"api": "speech", "characters": 5, "cost_usd": 0.005}


def draw(scene):
    asked = {"prompt": "A cat", "n": 2, "size": "1024x1024"}
    reply = scene.sdk.images.with_raw_response.generate(model="draw", **asked)
    assert [image.b64_json for image in reply.parse().data] == [PICTURE] * 2
    return reply, "/v1/images/generations", asked, {"api": "images", "images": 2, "cost_usd": 0.08}


def edit(scene):
    reply = scene.sdk.images.with_raw_response.edit(model="by-token", prompt="A hat", image=[FILE, FILE], mask=FILE)
    assert reply.parse().data[0].b64_json == PICTURE
    sent = {"prompt": "A hat", "image[]": [UPLOAD, UPLOAD], "mask": UPLOAD}
    return reply, "/v1/images/edits", sent, {"images": 1, "input_tokens": 30, "cost_usd": 0.00221}


def moderate(scene):
    reply = scene.sdk.moderations.with_raw_response.create(model="judge", input=["Hello"])
    assert reply.parse().results[0].flagged is False
    return reply, "/v1/moderations", {"input": ["Hello"]}, {"api": "moderations", "cost_usd": 0}


def rerank_with(kind):
    def rerank(scene):
        sdk = kind("client-key", base_url=scene.gateway.url, httpx_client=None)
        sdk = sdk.v2 if kind is cohere.ClientV2 else sdk
        asked = {"query": "cats", "documents": ["dogs", "cats"], "top_n": 2}
        reply = sdk.with_raw_response.rerank(model="rank", request_options={"max_retries": 0}, **asked)
        assert [result.index for result in reply.data.results] == [0, 1]
        return reply, "/v1/rerank", asked, {"api": "rerank", "cost_usd": 0.002}

    return pytest.param(rerank, id=kind.__name__)


CALLS = [transcribe, translate, speak, draw, edit, moderate, rerank_with(cohere.Client), rerank_with(cohere.ClientV2)]


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("mode", MODES)
def test_a_call_is_passed_on_and_fails_over(scene, call):
    failures = [error(503), Conduct(200, "application/json", [b'{"error": {"message": "Oops"}}'])]
    failures += [Conduct(200, "text/html", [b"<h1>Welcome</h1>"])]
    failures += [Conduct(breaks_after=0)] if scene.mode != "filter_alone" and call not in (draw, edit) else []
    for failure in [None, *failures]:
        scene.a.conduct = failure or Conduct()
        answerer = scene.b if failure else scene.a
        reply, path, sent, logged = call(scene)
        target = reply.headers["x-fusebox-target"]
        assert target.endswith(f"-{answerer.name}")
        received = answerer.calls[-1]
        assert (received.path, received.fields) == (path, {"model": target, **sent})
        assert received.headers["authorization"] == f"Bearer key-of-{answerer.name}"
        cost = reply.headers.get("x-fusebox-cost-usd")
        assert (cost and float(cost)) == logged["cost_usd"]
    line = scene.line_of(reply)
    assert line.items() >= (logged | {"outcome": "failed_over", "target": target}).items()
    assert set(line) <= set((ROOT / "envoy/monitoring/access_log.sql").read_text().split())


@pytest.mark.parametrize("mode", ["full", "drop_in"])
def test_an_image_that_breaks_on_its_way_back_is_charged_and_not_made_again(scene):
    patient = scene.sdk.with_options(max_retries=2)
    half = b'{"data": [{"b64_json": "AAAA'
    for conduct, is_stream in [
        (Conduct(breaks_after=1, closes=True), False),
        (Conduct(200, "application/json", [half]), False),
        (Conduct(200, "text/event-stream", [b"data: " + half], breaks_after=1, closes=True), True),
    ]:
        scene.a.reset()
        scene.a.conduct = conduct
        with pytest.raises(openai.InternalServerError, match=r"502 .* no second one") as broken:
            patient.images.generate(model="draw", prompt="A cat", stream=is_stream)
        assert (len(scene.a.calls), scene.b.calls, scene.line_of(broken.value.response)["cost_usd"]) == (1, [], 0.04)


def test_a_hedge_that_fails_after_a_broken_image_is_the_last_call(lab):
    route = {"targets": ["draw-a", "draw-b"], "hedge_after": "50ms", "hedge_share": 1}
    scene = Scene(lab, config={"routes": {"draw": route}})
    scene.a.conduct = Conduct(gate=threading.Event(), breaks_after=1, closes=True)
    scene.b.conduct = Conduct(503, "application/json", [b"{", b"}"], gate=threading.Event())
    with ThreadPoolExecutor() as pool:
        drawn = pool.submit(scene.sdk.with_options(max_retries=2).images.generate, model="draw", prompt="A cat")
        wait_until(lambda: scene.b.calls)
        scene.a.conduct.gate.set()
        scene.gateway.wait_for_stat("fusebox_cost_nanousd_total", 40_000_000, target="draw-a")
        scene.b.conduct.gate.set()
        assert (drawn.exception().code, len(scene.a.calls), len(scene.b.calls)) == ("reply_broken", 1, 1)


def test_a_stream_that_ends_before_any_image_fails_over_for_nothing(scene):
    keep_alive = b'data: {"type": "keepalive"}\n\n'
    for pieces in [[b": ping\n\n"], [b"data: [DONE]\n\n"], [keep_alive, b'data: {"error": "Overloaded"}\n\n']]:
        scene.a.conduct = Conduct(200, "text/event-stream", pieces)
        reply = scene.gateway.http.post("/v1/images/generations", json={"model": "draw", "prompt": "A", "stream": True})
        assert (reply.headers["x-fusebox-target"], scene.line_of(reply)["cost_usd"]) == ("draw-b", 0.04)


@pytest.mark.parametrize("mode", MODES)
def test_an_answer_in_its_vendors_own_shape_is_passed_on(scene):
    answer = {"audio_data": PICTURE}
    scene.a.conduct = Conduct(200, "application/json", [json.dumps(answer).encode()])
    drawn = scene.gateway.http.post("/v1/images/generations", json={"model": "draw", "prompt": "A", "stream": True})
    spoken = scene.sdk.audio.speech.create(model="speak", input="Hi", voice="alloy")
    assert (drawn.json(), spoken.json(), len(scene.a.calls), scene.b.calls) == (answer, answer, 2, [])


def test_a_stream_of_two_images_may_end_after_one_but_not_break(scene):
    image = b'data: {"type": "image_generation.completed", "b64_json": "AAAA"}\n\n'
    scene.a.conduct = Conduct(200, "text/event-stream", [image])
    assert len(list(scene.sdk.images.generate(model="draw", prompt="A cat", n=2, stream=True))) == 1
    scene.a.conduct = Conduct(200, "text/event-stream", [image], breaks_after=1, closes=True, gate=threading.Event())
    events = iter(scene.sdk.images.generate(model="draw", prompt="A cat", n=2, stream=True))
    next(events)
    scene.a.conduct.gate.set()
    with pytest.raises(openai.APIError, match="broke off"):
        next(events)


def test_a_plain_transcript_becomes_the_events_that_were_asked_for(scene):
    scene.a.conduct = Conduct(ignores_stream=True)
    asked = {"model": "hear", "response_format": "text", "stream": "true"}
    reply = scene.gateway.http.post("/v1/audio/transcriptions", data=asked, files={"file": FILE})
    last = [json.loads(line[6:]) for line in reply.text.splitlines() if line.startswith("data: {")][-1]
    assert (last["type"], last["text"]) == ("transcript.text.done", scene.a.words)


def test_a_providers_refusal_goes_to_the_client_and_nothing_is_mended(scene):
    scene.a.conduct = error(400, "Invalid value: 'robot'. Supported values are: 'alloy' for voice.")
    with pytest.raises(openai.BadRequestError, match="Supported values"):
        scene.sdk.audio.speech.create(model="speak", input="Hi", voice="robot")
    assert (len(scene.a.calls), scene.b.calls) == (1, [])
    scene.a.conduct, scene.b.conduct = error(429), error(400, "Unknown parameter: 'style'.")
    with pytest.raises(openai.APIStatusError, match="Unknown parameter"):
        scene.sdk.images.generate(model="draw", prompt="A cat", style="vivid")
    assert [call.fields["style"] for call in scene.b.calls] == ["vivid"]


@pytest.mark.parametrize("mode", MODES)
def test_speech_flows_as_it_comes(scene):
    scene.a.conduct = Conduct(gate=threading.Event())
    with scene.speak() as reply:
        pieces = reply.iter_raw()
        first = next(pieces)
        assert first == AUDIO[0]
        scene.a.conduct.gate.set()
        assert first + b"".join(pieces) == b"".join(AUDIO)


@pytest.mark.parametrize("closes", [False, True])
@pytest.mark.parametrize("http2", [False, True])
@pytest.mark.parametrize("mode", MODES)
def test_speech_that_breaks_off_is_an_error_and_is_not_begun_again(scene, closes, http2):
    scene.a.conduct = Conduct(gate=threading.Event(), breaks_after=2, closes=closes)
    with scene.gateway.client(http2=http2) as client:
        speech = scene.gateway.openai(http_client=client).audio.speech.with_streaming_response
        with speech.create(model="speak", input="Hello", voice="alloy") as reply:
            scene.a.conduct.gate.set()
            with pytest.raises((httpx2.TransportError, openai.APIConnectionError)):
                reply.read()
    line = scene.line_of(reply)
    assert (line["outcome"], line["error"], line["cost_usd"], scene.b.calls) == ("failed", "stream_broken", 0.005, [])


def test_speech_that_falls_silent_is_cut_and_never_gets_a_keep_alive(lab):
    scene = Scene(lab, config={"timeouts": {"idle": "700ms", "keep_alive": "100ms"}})
    scene.a.conduct = Conduct(gate=threading.Event())
    lab.on_exit(scene.a.conduct.gate.set)
    heard = []
    with scene.speak() as reply, pytest.raises(httpx2.TransportError):
        heard.extend(reply.iter_raw())
    assert heard == AUDIO[:1]


def test_speech_in_events_is_priced_by_its_tokens(scene):
    with scene.speak(model="by-token", stream_format="sse") as reply:
        events = [json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: ")]
    assert (len(events), events[-1]["usage"]["cost"]) == (4, 0.00201)
    with scene.speak(model="by-token") as reply:
        reply.read()
    assert ("x-fusebox-cost-usd" in reply.headers, scene.line_of(reply)["cost_usd"]) == (False, None)


def streams(scene):
    return {
        "transcript.text.done": lambda: scene.sdk.audio.transcriptions.create(model="hear", file=FILE, stream=True),
        "image_generation.completed": lambda: scene.sdk.images.generate(model="draw", prompt="A cat", stream=True),
        "image_edit.completed": lambda: scene.sdk.images.edit(model="draw", prompt="A hat", image=FILE, stream=True),
    }


@pytest.mark.parametrize("mode", MODES)
def test_events_flow_as_they_come_and_a_fallback_that_cannot_stream_still_gives_them(scene):
    for last, open_stream in streams(scene).items():
        scene.a.conduct = Conduct(gate=threading.Event())
        events = iter(open_stream())
        assert next(events).type != last
        scene.a.conduct.gate.set()
        assert list(events)[-1].type == last
        scene.a.conduct, scene.b.conduct = error(503), Conduct(ignores_stream=True)
        *_, final = open_stream()
        assert (final.type, final.text if "text" in last else final.b64_json) in {
            (last, scene.b.words),
            (last, PICTURE),
        }


def test_events_that_break_off_raise_and_no_second_image_is_made(scene):
    for open_stream in streams(scene).values():
        scene.a.conduct = Conduct(gate=threading.Event(), breaks_after=1)
        events = iter(open_stream())
        next(events)
        scene.a.conduct.gate.set()
        with pytest.raises(openai.APIError, match="broke off"):
            next(events)
    assert scene.b.calls == []


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_a_25_megabyte_upload_fails_over_whole(scene):
    recording = random.Random(2).randbytes(25 * MEGABYTE)
    scene.a.conduct = error(503)
    assert scene.sdk.audio.transcriptions.create(model="hear", file=("long.wav", recording)).text == scene.b.words
    assert [it.calls[0].fields["file"].data == recording for it in (scene.a, scene.b)] == [True, True]


@pytest.mark.slow
def test_uploads_take_memory_in_proportion(lab):
    scene = Scene(lab, own_process=True, workers=1)
    recording = random.Random(3).randbytes(25 * MEGABYTE)
    scene.a.conduct = error(503)

    def peak_after(count):
        def upload(_):
            return scene.sdk.audio.transcriptions.create(model="hear", file=("long.wav", recording)).text

        for _ in range(3):
            assert in_parallel(upload, count) == [scene.b.words] * count
            scene.a.calls.clear()
            scene.b.calls.clear()
        return scene.gateway.peak_resident_bytes()

    at_rest = scene.gateway.forget_peak()
    growth = [(peak_after(count) - at_rest) / len(recording) for count in (1, 4)]
    print(f"one upload takes {growth[0]:.1f} times its size, and four at once {growth[1] / 4:.1f} times theirs")
    assert growth[0] < 6 and growth[1] < 4 * 5


def test_a_malformed_or_oversized_form_is_refused_at_once(scene):
    def refusal(content_type, body):
        reply = scene.gateway.http.post(
            "/v1/audio/transcriptions", content=body, headers={"content-type": content_type}
        )
        return reply.status_code, reply.json()["error"]["message"]

    form = b'--X\r\nContent-Disposition: form-data; name="model"\r\n\r\nhear\r\n'
    for content_type, body, cause in [
        ("multipart/form-data", form + b"--X--", "names no valid boundary"),
        ("multipart/form-data; boundary=X", form, "cut short"),
        ("multipart/form-data; boundary=X", form * 100_000, "more than 1000 parts"),
        ("audio/mpeg", RECORDING, "send files as a form"),
    ]:
        status, message = refusal(content_type, body)
        assert (status, cause in message) == (400, True), message
    head = "POST /v1/audio/transcriptions HTTP/1.1\r\nhost: localhost\r\ncontent-type: multipart/form-data; boundary=X"
    with socket.create_connection(("127.0.0.1", scene.gateway.port)) as client:
        client.sendall(f"{head}\r\ncontent-length: {40 * MEGABYTE}\r\n\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 413")
    assert scene.a.calls == []


def test_a_compressed_form_and_azures_paths_work(scene):
    request = httpx2.Request("POST", "http://unused", data={"model": "hear"}, files={"file": FILE})
    headers = {"content-type": request.headers["content-type"], "content-encoding": "gzip"}
    reply = scene.gateway.http.post("/audio/transcriptions", content=gzip.compress(request.read()), headers=headers)
    assert reply.json()["text"] == scene.a.words
    settings = {"api_key": "unused", "api_version": "2025-04-01-preview", "http_client": scene.gateway.http}
    azure = openai.AzureOpenAI(azure_endpoint=scene.gateway.url, azure_deployment="hear", **settings)
    assert azure.audio.transcriptions.create(model="other", file=FILE).text == scene.a.words
    assert [call.fields for call in scene.a.calls] == [{"model": "hear-a", "file": UPLOAD}] * 2


def test_a_request_without_a_model_takes_its_tasks_route_or_the_vendors_default(lab):
    a = TaskProvider(lab, "a")
    routes = {"pictures": ["a/dall-e-3"], "*": ["a/*"]}
    sdk = lab.gateway({"providers": {"a": {"base_url": a.url}}, "routes": routes}).openai()
    sdk.images.generate(prompt="A cat")
    sdk.moderations.create(input="Hello")
    assert [call.fields["model"] for call in a.calls] == ["dall-e-3", "omni-moderation-latest"]
    with pytest.raises(openai.BadRequestError, match='needs a "model"'):
        sdk.post("/rerank", body={"query": "cats", "documents": []}, cast_to=object)


def test_a_web_page_cannot_post_a_form(scene):
    form = {"data": {"model": "hear"}, "files": {"file": FILE}}
    reply = scene.gateway.http.post("/v1/audio/transcriptions", headers={"origin": "https://evil.example"}, **form)
    assert (reply.status_code, scene.a.calls) == (403, [])


def test_tenants_limits_and_budgets_hold(lab):
    tenants = {
        "painter": {"key_env": "A_KEY", "budget": {"usd": 0.1, "per": "day"}, "routes": ["draw", "hear"]},
        "hasty": {"key_env": "B_KEY", "requests_per_minute": 1},
    }
    scene = Scene(lab, config={"tenants": tenants}, args=["--state-dir", "off"])
    painter, hasty = (scene.gateway.openai(api_key=key) for key in KEYS.values())

    def status_of(call, **asked):
        with pytest.raises(openai.APIStatusError) as refused:
            call(**asked)
        return refused.value.status_code

    def spent():
        return scene.gateway.http.get("/v1/usage", headers={"authorization": "Bearer key-of-a"}).json()["budget"]

    assert status_of(scene.sdk.moderations.create, model="judge", input="Hi") == 401
    assert status_of(painter.moderations.create, model="judge", input="Hi") == 403
    hasty.moderations.create(model="judge", input="Hi")
    assert status_of(hasty.moderations.create, model="judge", input="Hi") == 429
    assert status_of(painter.images.generate, model="draw", prompt="A cat", n=3) == 402
    assert status_of(painter.images.generate, model="hear", prompt="A cat") == 402
    painter.images.generate(model="draw", prompt="A cat", n=2)
    assert status_of(painter.images.generate, model="draw", prompt="A cat") == 402
    # Plain text has no duration, so the budget pays for what so many bytes may hold: 26 seconds.
    painter.audio.transcriptions.create(model="hear", file=FILE, response_format="text")
    wait_until(lambda: spent()["spent_usd"] == pytest.approx(0.08 + 26 / 6000))
    scene.gateway.wait_for_stat("fusebox_unpriced_total", 1, target="hear-a")
    scene.gateway.wait_for_stat("fusebox_tenant_cost_nanousd_total", 80_000_000, tenant="painter")


def test_a_breaker_opens_and_checks_make_nothing_dear(lab):
    a, b = TaskProvider(lab, "a"), TaskProvider(lab, "b")
    config = config_for(a, b, breaker={"failure_threshold": 2, "recovery_timeout": "1h"})
    for route in ("hear", "speak", "draw", "rank"):
        config["targets"][f"{route}-b"]["check_every"] = "300ms"
    config["targets"]["rank-b"]["model"] = "bge-reranker"
    gateway = lab.gateway(config, env=KEYS)
    for route in ("hear", "speak", "draw", "rank"):
        wait_until(lambda route=route: gateway.stat("fusebox_checks_total", target=f"{route}-b", outcome="ok"))
    asked = {(call.method, call.path) for call in b.calls}
    assert asked == {("GET", "/v1/models"), ("POST", "/v1/audio/transcriptions"), ("POST", "/v1/rerank")}
    assert {call.headers["authorization"] for call in b.calls} == {"Bearer key-of-b"}
    a.conduct = error(503)
    for _ in range(4):
        gateway.openai().images.generate(model="draw", prompt="A cat")
    assert len([call for call in a.calls if call.method == "POST"]) == 2
    gateway.wait_for_stat("fusebox_breaker_state", 2, target="draw-a")
