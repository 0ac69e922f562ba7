"""Spans, as a collector receives them over OTLP."""

from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from harness import chain, fault, fusebox, wait_until
from harness.lab import DROP_IN_FLAGS

PROMPT = [{"role": "user", "content": "My SECRET prompt"}]
USAGE = {"input": 1000, "cached_input": 200, "output": 500}
TRACE_ID, PARENT_ID = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


class Collector(ThreadingHTTPServer):
    def __init__(self, lab):
        super().__init__(("127.0.0.1", 0), Handler)
        self.spans, self.raw = [], b""
        self.url = f"http://127.0.0.1:{self.server_port}"
        lab.serve(self)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        assert (self.path, self.headers["content-type"]) == ("/v1/traces", "application/x-protobuf")
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:size]
        self.rfile.readline()
        self.server.raw += body
        for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
            assert attributes(resource.resource)["service.name"] == "fusebox"
            self.server.spans += [span for scope in resource.scope_spans for span in scope.spans]
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def attributes(owner):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in owner.attributes}


@dataclass
class Scene:
    gateway: object
    collector: Collector
    a: object
    b: object
    mode: str

    def trace(self, response, attempts):
        """The request's span and its attempts' spans, found by way of the access log."""
        wanted = response.headers["x-request-id"]
        [line] = wait_until(lambda: [each for each in self.gateway.access_log() if each["request_id"] == wanted])

        def spans():
            found = [span for span in self.collector.spans if span.trace_id.hex() == line["trace_id"]]
            return len(found) > attempts and found

        request, *calls = sorted(wait_until(spans), key=lambda span: span.start_time_unix_nano)
        assert [(span.kind, span.parent_span_id) for span in calls] == [
            (Span.SPAN_KIND_CLIENT, request.span_id)
        ] * attempts
        assert request.kind == Span.SPAN_KIND_SERVER
        return request, *calls


@pytest.fixture(scope="module", params=["full", "drop_in"])
def scene(request, module_lab):
    collector, (a, b) = Collector(module_lab), module_lab.providers("a", "b")
    b.always(usage=USAGE, headers={"x-request-id": "req_b"})
    config = chain(a, b, tracing={"otlp_url": collector.url}, breaker={"failure_threshold": 100, "min_requests": 100})
    config["providers"]["b"] |= {"kind": "openai", "api_key_env": "B_KEY"}
    gateway = module_lab.gateway(config, mode=request.param, env={"B_KEY": "the-SECRET-key"})
    yield Scene(gateway, collector, a, b, request.param)
    gateway.stop()


@pytest.mark.parametrize("ask", ["chat", "stream"])
def test_a_failover_is_one_span_with_a_child_for_each_attempt(scene, ask):
    scene.a.once(status=503, body='{"error": {"message": "No room for My SECRET prompt"}}')
    response = getattr(scene.gateway, ask)("smart", messages=PROMPT)
    request, failed, answered = scene.trace(response, attempts=2)
    assert [span.name for span in (request, failed, answered)] == ["chat *", "chat a-model", "chat b-model"]
    assert [span.status.code == Status.STATUS_CODE_ERROR for span in (request, failed, answered)] == [
        False,
        True,
        False,
    ]
    assert {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "smart",
        "http.url": "/v1/chat/completions",
        "fusebox.request_id": response.headers["x-request-id"],
        "fusebox.outcome": "failed_over",
        "fusebox.target": "b",
    }.items() <= attributes(request).items()
    assert {"error.type": "provider_error", "http.status_code": "503"}.items() <= attributes(failed).items()
    assert {
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "b-model",
        "gen_ai.usage.input_tokens": 1200,
        "gen_ai.usage.cache_read.input_tokens": 200,
        "gen_ai.usage.output_tokens": 500,
        "server.port": scene.b.port,
        "fusebox.cost_usd": 0.0022,
        "fusebox.provider_request_id": "req_b",
    }.items() <= attributes(answered).items()
    assert "error.type" not in attributes(answered) | attributes(request)
    assert "gen_ai.usage.output_tokens" not in attributes(failed) | attributes(request)
    assert scene.b.requests()[-1].headers["traceparent"] == f"00-{request.trace_id.hex()}-{answered.span_id.hex()}-01"
    assert b"SECRET" not in scene.collector.raw and b"demo answer" not in scene.collector.raw


def test_it_joins_the_clients_trace_and_shows_a_stream_that_broke(scene):
    scene.a.once(fault=fault("reset", "after_text", after=2))
    headers = {"traceparent": f"00-{TRACE_ID}-{PARENT_ID}-01", "x-request-id": "not-a-uuid"}
    request, broken, _ = scene.trace(scene.gateway.stream(headers=headers), attempts=2)
    assert (request.trace_id.hex(), request.parent_span_id.hex()) == (TRACE_ID, PARENT_ID)
    assert (attributes(request)["fusebox.outcome"], attributes(broken)["error.type"]) == ("resumed", "reset")


def test_health_checks_and_unsampled_requests_leave_no_span(scene):
    unsampled = "1" * 32
    before = len(scene.collector.spans)
    if scene.mode == "full":
        scene.gateway.http.get("/v1/health")
    scene.gateway.chat(headers={"traceparent": f"00-{unsampled}-{PARENT_ID}-00"})
    scene.trace(scene.gateway.chat(), attempts=1)
    assert len(scene.collector.spans) == before + 2


def test_a_refusals_span_has_no_query(scene):
    parent = {"traceparent": f"00-{'2' * 32}-{PARENT_ID}-01"}
    refused = scene.gateway.http.post("/v1/chat/completions?api-key=SECRET", content="{", headers=parent)
    [span] = scene.trace(refused, attempts=0)
    assert attributes(span)["http.url"] == "/v1/chat/completions"


def test_a_dead_collector_costs_no_request_and_a_refusal_has_its_trace_id(lab):
    gateway = lab.gateway(chain(lab.provider(), tracing={"otlp_url": lab.dead_provider("gone").url}))
    assert {gateway.chat().status_code for _ in range(12)} == {200}
    assert gateway.http.post("/v1/chat/completions", content="{").status_code == 400
    assert len({line["trace_id"] for line in gateway.access_log(13)}) == 13


def test_mistakes_are_named(lab):
    for url, flags, words in [
        ("collector:4318", [], "whole URL"),
        ("http://127.0.0.1:1", DROP_IN_FLAGS["filter_alone"], "--with-listeners"),
    ]:
        gateway = lab.prepare(chain(lab.dead_provider("a"), tracing={"otlp_url": url}))
        rendered = fusebox("render", gateway.config_file, "--module", "fusebox.wasm", *flags)
        assert rendered.returncode == 1 and "tracing.otlp_url" in rendered.stderr and words in rendered.stderr


@pytest.mark.slow
def test_it_starts_in_a_new_envoy(lab):
    collector, (a, b) = Collector(lab), lab.providers("a", "b")
    gateway = lab.gateway(chain(a, b, tracing={"otlp_url": collector.url}), mode="drop_in", own_process=True)
    a.once(status=503)
    request, *_ = Scene(gateway, collector, a, b, "drop_in").trace(gateway.stream(), attempts=2)
    assert attributes(request)["fusebox.outcome"] == "failed_over"
