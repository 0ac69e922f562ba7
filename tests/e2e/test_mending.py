"""A fallback that refuses a request is asked again, and a target that refuses all of them is down."""

import gzip
import json
import random
import string
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from harness import PATHS, chain, question, text_of, wait_until
from harness.webhook import Webhook

HINTS = {"temperature": 0.3, "top_p": 0.9, "top_k": 40, "seed": 7, "presence_penalty": 0.5, "service_tier": "auto"}
SHAPES = [
    lambda field, word: json.dumps({"error": {"message": word, "param": field}}),
    lambda field, word: json.dumps({"detail": [{"loc": ["body", field], "msg": word}]}),
    lambda field, word: json.dumps([{word: f"{word} '{field.title().replace('_', '')}' {word}"}]),
    lambda field, word: json.dumps({"errors": {field: [word]}}),
    lambda field, word: json.dumps({"msg": f"参数{field}无效"}, ensure_ascii=False),
    lambda field, word: f"<h1>{word}</h1><p>{field}: {word}</p>",
]
ANSWER = {"choices": [{"index": 0, "message": {"role": "assistant", "content": "Fine."}, "finish_reason": "stop"}]}


class Picky(ThreadingHTTPServer):
    """Each of its models refuses one random field, in a random shape and in made-up words."""

    name = "picky"

    def __init__(self, lab):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url, self.bodies = f"http://127.0.0.1:{self.server_port}/v1", []
        lab.serve(self)

    @staticmethod
    def quirk(model):
        rng = random.Random(model)
        field, word = rng.choice([*HINTS]), "".join(rng.choices(string.ascii_lowercase, k=8))
        return field, rng.choice([400, 422]), rng.choice(SHAPES)(field, word)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.server.bodies.append(body)
        field, status, refusal = Picky.quirk(body["model"])
        reply = (refusal if field in body else json.dumps(ANSWER)).encode()
        self.send_response(status if field in body else 200)
        self.send_header("content-length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply)

    def log_message(self, *_):
        pass


def test_a_random_field_refused_in_a_random_shape_is_mended_once(lab):
    picky, models = Picky(lab), [f"model-{number}" for number in range(24)]
    providers = {each.name: {"base_url": each.url} for each in (lab.dead_provider("dead"), picky)}
    gateway = lab.gateway({"providers": providers, "routes": {"*": ["dead/*", "picky/*"]}})
    for model in models:
        field, *_ = Picky.quirk(model)
        for calls in (2, 1):
            picky.bodies.clear()
            reply = gateway.chat(model, **HINTS)
            assert (text_of(reply), reply.headers["x-fusebox-dropped"], len(picky.bodies)) == ("Fine.", field, calls)
            assert HINTS.keys() - picky.bodies[-1].keys() == {field}
        assert gateway.stream(model, **HINTS).text == "Fine."

    lessons = gateway.http.get("/fusebox/status").json()["targets"][1]["lessons"]
    expected = {(model, f"drop {Picky.quirk(model)[0]}") for model in models}
    assert {(lesson["model"], lesson["mend"]) for lesson in lessons} == expected
    first = next(line for line in gateway.access_log(3 * len(models)) if len(line["attempts"]) == 3)
    assert [attempt.get("dropped") for attempt in first["attempts"][1:]] == [None, [Picky.quirk(first["model"])[0]]]


def test_a_streams_limit_is_lowered_to_what_the_fallback_writes(lab):
    b = lab.provider("b")
    gateway = lab.gateway(chain(lab.dead_provider("a"), b))
    b.once(status=400, body=json.dumps({"error": {"message": "max_tokens must be at most 8192"}}))
    stream = gateway.stream(max_tokens=32_000)
    assert (stream.text, stream.headers["x-fusebox-changed"]) == (b.answer, "max_tokens")
    assert text_of(gateway.chat(max_tokens=64_000)) == b.answer
    assert [call.json["max_tokens"] for call in b.requests()] == [32_000, 8192, 8192]


def test_an_account_that_is_closed_in_unknown_words_fails_over_and_alerts(lab):
    (a, b), webhook = lab.providers("a", "b"), Webhook(lab)
    gateway = lab.gateway(chain(a, b, alerts={"webhook_url_env": "HOOK", "open_for": 0}), env={"HOOK": webhook.url})
    a.always(status=400, body=json.dumps({"error": {"message": "Diese Organisation wurde gesperrt."}}))
    assert [gateway.chat(seed=number).status_code for number in range(3)] == [400] * 3
    wait_until(lambda: ("firing", "breaker_open") in webhook.about("a"), "the alert")
    assert text_of(gateway.chat()) == b.answer


def test_a_huge_schema_is_refused_before_any_call(lab):
    a = lab.provider("a")
    gateway = lab.gateway(chain(a))
    schema = {"enum": ["x" * 30] * 900_000}
    for _ in range(15):
        schema = {"type": "object", "properties": {"inner": schema}}
    body = question("messages", "any", output_config={"format": {"type": "json_schema", "schema": schema}})
    packed = gzip.compress(json.dumps(body).encode(), 1)
    reply = gateway.http.post(PATHS["messages"], content=packed, headers={"content-encoding": "gzip"})
    assert (reply.status_code, a.counts().requests) == (400, 0)
    assert "1 MiB" in reply.json()["error"]["message"]
