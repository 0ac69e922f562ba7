"""Requests that are odd, bad or large."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import h2.connection
import h2.events
import pytest

from harness import PATHS, Stage, chain, fault, in_parallel, question, text_of, wait_until, without_checks
from harness.system import PATIENCE
from harness.vendors import Market

CHAT = PATHS["chat"]
MEGABYTE = 1 << 20


@pytest.fixture(scope="module", params=["full", "filter_alone"])
def scenes(module_lab, request):
    return Stage(module_lab, mode=request.param)


@pytest.fixture
def scene(scenes):
    return scenes.take()


def large(model, size, **fields):
    return question(model=model, messages=[{"role": "user", "content": "x" * size}], **fields)


def send_raw(gateway, head, body=b""):
    with socket.create_connection(("127.0.0.1", gateway.port), timeout=PATIENCE) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nhost: x\r\nconnection: close\r\n".encode() + head + b"\r\n" + body)
        return client.makefile("rb").read()


BAD_BODIES = {
    "none": (b"", "no body"),
    "cut short": (b'{"model":"r0","messages":[', "not valid JSON"),
    "a list": (b"[]", "must be a JSON object"),
    "two values": (b'{"model":"r0"} {}', "not valid JSON"),
    "deep": (b'{"model":"r0","messages":' + b"[" * 200_000 + b"]" * 200_000 + b"}", "nested"),
    "two models": (b'{"model":"r0","model":"r1"}', "duplicate"),
    "an escaped second model": (b'{"model":"r0","mod\\u0065l":"r1"}', "duplicate"),
    "a number for a model": (b'{"model":4}', "must be a string"),
    "not UTF-8": (b'{"model":"r0","user":"\xc0"}', "UTF-8"),
}


@pytest.mark.parametrize("name", BAD_BODIES)
def test_a_bad_body_gets_a_400_that_says_why(scene, name):
    body, cause = BAD_BODIES[name]
    for client in (scene.gateway.http, scene.gateway.http2):
        reply = client.post(CHAT, content=body)
        assert (reply.status_code, reply.json()["error"]["code"]) == (400, "invalid_request")
        assert cause in reply.json()["error"]["message"]
    assert text_of(scene.chat()) == scene.a.answer


def test_an_unknown_model_is_a_404(scene):
    reply = scene.gateway.chat("no such\nmodel")
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "model_not_found")


@pytest.mark.parametrize("stream", [False, True])
def test_a_chunked_upload_whose_model_comes_last(scene, stream):
    scene.a.always(status=429)
    messages = [{"role": "user", "content": "x" * 2 * MEGABYTE}]
    body = json.dumps({"messages": messages, "stream": stream, "model": scene.route}).encode()
    reply = scene.gateway.http.post(CHAT, content=(body[at : at + 70_000] for at in range(0, len(body), 70_000)))
    assert reply.status_code == 200
    (request,) = scene.b.requests()
    assert request.json["messages"] == messages
    assert request.headers["content-length"] == str(len(request.body))


@pytest.mark.parametrize("stream", [False, True])
def test_a_request_that_ends_with_trailers(scene, stream):
    scene.a.always(status=500)
    connection = h2.connection.H2Connection()
    connection.initiate_connection()
    connection.send_headers(1, [(":method", "POST"), (":scheme", "http"), (":authority", "x"), (":path", CHAT)])
    connection.send_data(1, json.dumps(question(model=scene.route, stream=stream)).encode())
    connection.send_headers(1, [("x-checksum", "1")], end_stream=True)
    events = []
    with socket.create_connection(("127.0.0.1", scene.gateway.port), timeout=PATIENCE) as client:
        while not any(isinstance(event, h2.events.StreamEnded | h2.events.StreamReset) for event in events):
            client.sendall(connection.data_to_send())
            events += connection.receive_data(client.recv(65536))
    (head,) = [dict(event.headers) for event in events if isinstance(event, h2.events.ResponseReceived)]
    assert (head[b":status"], head[b"x-fusebox-target"].decode()) == (b"200", scene.target(scene.b))


def test_a_client_that_expects_100_continue(scene):
    body = json.dumps(question(model=scene.route)).encode()
    reply = send_raw(scene.gateway, b"expect: 100-continue\r\ncontent-length: %d\r\n" % len(body), body)
    assert scene.a.answer.encode() in reply


def test_header_bytes_that_are_not_utf8(scene):
    body = json.dumps(question(model=scene.route)).encode()
    scene.a.always(status=500)
    head = b"user-agent: \xc0\r\nx-request-id: \xc0\r\nauthorization: Bearer \xc0\r\ncontent-length: %d\r\n" % len(body)
    assert scene.b.answer.encode() in send_raw(scene.gateway, head, body)


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize("mode", ["full", "filter_alone"])
@pytest.mark.slow
def test_25_megabytes_fail_over_whole(lab, mode, stream, http2):
    """With stand-ins for vendors, since a demo provider is slow to give a large request back."""
    market = Market(lab, {"groq,gpt-chat": {}}, mode)
    second = market.only_up("gpt-chat")
    body = large("groq,gpt-chat", 25_000_000, stream=stream)
    with market.gateway.client(http2=http2) as client:
        headers = client.post(CHAT, json=body).headers
    assert (headers["x-fusebox-target"], headers["x-fusebox-failover"]) == ("gpt-chat", "groq=provider_error")
    assert second.last.json["messages"] == body["messages"]


@pytest.mark.parametrize("http2", [False, True], ids=["http1", "http2"])
@pytest.mark.parametrize("first", [{}, {"status": 500}, {"fault": fault("reset", "before_headers")}])
def test_a_large_reply_arrives_whole(scene, first, http2):
    text = "x" * 5_000_000
    body = json.dumps({"choices": [{"message": {"content": text}, "finish_reason": "stop"}]})
    scene.a.always(**first or {"body": body})
    scene.b.always(body=body)
    assert text_of(scene.chat(http2=http2)) == text


def test_a_declared_size_past_the_limit_is_refused_before_the_body(scene):
    reply = send_raw(scene.gateway, b"content-length: 99999999999\r\n")
    assert reply.startswith(b"HTTP/1.1 413")
    assert b"request_too_large" in reply


def test_an_undeclared_size_past_the_limit_is_refused(scene):
    chunk = b"%x\r\n%s\r\n" % (MEGABYTE, b" " * MEGABYTE)
    reply = send_raw(scene.gateway, b"transfer-encoding: chunked\r\n", chunk * 32 + b"1\r\n \r\n")
    assert reply.startswith(b"HTTP/1.1 413")
    assert b"request_too_large" in reply


def test_large_requests_past_the_budget_of_bytes_get_a_503(lab):
    a = lab.provider("a", fault=fault("pause", "before_headers", gate="go"))
    limits = {"max_request_bytes": 8 * MEGABYTE, "max_buffered_bytes": 20 * MEGABYTE}
    gateway = lab.gateway(chain(a, limits=limits), workers=1)
    body = json.dumps(large("any", 6 * MEGABYTE)).encode()

    def act(number):
        if number < 3:
            return gateway.http.post(CHAT, content=body).status_code
        a.wait_for(active=3)
        refusal = send_raw(gateway, b"content-length: %d\r\n" % len(body))
        a.release("go")
        return refusal

    *statuses, refusal = in_parallel(act, 4)
    assert statuses == [200] * 3
    assert refusal.startswith(b"HTTP/1.1 503")
    assert b'"overloaded"' in refusal
    assert gateway.http.post(CHAT, content=body).status_code == 200


@pytest.mark.slow
def test_the_largest_budget_of_bytes_can_fail_over_all_at_once(lab):
    a, b = lab.provider("a", fault=fault("reset", "before_headers", gate="go")), lab.provider("b")
    gateway = lab.gateway(without_checks(chain(a, b, limits={"max_buffered_bytes": 384 * MEGABYTE})), workers=1)
    body = json.dumps(large("any", 32 * MEGABYTE - 1000)).encode()

    def post():
        return gateway.http.post(CHAT, content=body, timeout=400).status_code

    with ThreadPoolExecutor(12) as pool:
        replies = [pool.submit(post) for _ in range(12)]
        wait_until(lambda: a.counts().active == 12, "the budget to fill", 240)
        refusals = [send_raw(gateway, b"content-length: %d\r\n" % len(body)) for _ in range(28)]
        a.release("go")
    assert all(refusal.startswith(b"HTTP/1.1 503") for refusal in refusals)
    assert [reply.result() for reply in replies] == [200] * 12
    assert b.counts().requests == 12


def test_an_unfinished_first_event_counts_toward_the_budget_of_bytes(lab):
    endless = [{"send": "data: " + "x" * 2 * MEGABYTE}, "hang"]
    a, b = lab.provider("a", headers={"content-type": "text/event-stream"}, steps=endless), lab.provider("b")
    gateway = lab.gateway(chain(a, b, limits={"max_buffered_bytes": MEGABYTE}))
    assert gateway.stream().text == b.answer
    assert gateway.stat("fusebox_attempts_total", target="a", outcome="timeout") == 0


def test_an_abandoned_upload_gives_its_bytes_back(lab):
    limits = {"max_request_bytes": MEGABYTE, "max_buffered_bytes": MEGABYTE}
    gateway = lab.gateway(chain(lab.provider(), limits=limits), workers=1)
    with socket.create_connection(("127.0.0.1", gateway.port)) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nhost: x\r\ncontent-length: {MEGABYTE}\r\n\r\n".encode())
        client.sendall(b" " * (MEGABYTE - 1))
        # An invalid request holds no bytes while it waits, so it cannot crowd the upload out.
        wait_until(lambda: gateway.http.post(CHAT, content=b"[1, 2, 3]").status_code == 503)
    gateway.wait_for_stat("fusebox_requests_total", 1, outcome="cancelled")
    assert gateway.chat().status_code == 200


def test_names_with_punctuation_become_exact_labels(lab):
    a = lab.provider()
    names = ["gpt-4.1", "org/model:free", "org/model_free", "modèle 2"]
    config = chain(a)
    config["targets"] = {name: {"provider": "a"} for name in names}
    config["routes"] = {"*": {"targets": names}}
    gateway = lab.gateway(config)
    series = len(gateway.samples("fusebox_attempts_total") + gateway.samples("fusebox_requests_total"))
    for name in names + [f"unknown-{number}" for number in range(20)]:
        assert gateway.chat(name).status_code == 200
    answered = {labels["target"]: count for labels, count in gateway.samples("fusebox_attempts_total", outcome="ok")}
    assert answered == dict.fromkeys(names, 1) | {"gpt-4.1": 21}
    assert len(gateway.samples("fusebox_attempts_total") + gateway.samples("fusebox_requests_total")) == series
    gateway.wait_for_stat("fusebox_latency_ms_count", 21, target="gpt-4.1")
    assert "x-fusebox-cost-usd" not in gateway.chat().headers, "a target without a price is not free"
