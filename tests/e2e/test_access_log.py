"""The access log, its ClickHouse table, and the ids that follow a request through every attempt."""

import json
import re
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from harness import ROOT, chain, fault, wait_until

MONITORING = ROOT / "envoy/monitoring"
ODD_TENANT = 'o\'dd "é" \\ %RESP(x)%'
FORGED = 'x"}\n{"tenant": "other'
KEYS = {"A_KEY": "sk-SECRET-of-a", "TEAM_KEY": "SECRET-of-the-team", "ODD_KEY": "SECRET-of-the-odd"}
PROMPT = [{"role": "user", "content": "My SECRET prompt"}]
ANSWER = "My SECRET answer, in several words."
USAGE = {"input": 1000, "cached_input": 200, "output": 500}
TRACE = {
    "x-request-id": "the-clients-own-id",
    "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
    "tracestate": "vendor=opaque",
    "baggage": "team=search",
    "x-b3-traceid": "80f198ee56343ba864fe8b2a57d3eff7",
}


class Scene:
    def __init__(self, lab, mode):
        self.mode = mode
        self.a, self.b, self.free = lab.providers("a", "b", "free")
        for provider in (self.a, self.b, self.free):
            provider.always(text=ANSWER, usage=USAGE)
        config = chain(self.a, self.b, self.free, breaker={"failure_threshold": 1000, "min_requests": 1000})
        config["providers"]["a"]["api_key_env"] = "A_KEY"
        config["targets"]["b"]["price"] = {"input": 10, "cached_input": 0.005, "output": 20}
        del config["targets"]["free"]["price"]
        config["routes"] = {"*": {"targets": ["a", "b"]}, "local": {"targets": ["free"]}}
        config["tenants"] = {"team": {"key_env": "TEAM_KEY"}, ODD_TENANT: {"key_env": "ODD_KEY"}}
        self.gateway = lab.gateway(config, mode=mode, env=KEYS)
        self.gateway.key = KEYS["TEAM_KEY"]

    def logged(self, request):
        """The line that this request leaves."""
        before = len(self.gateway.access_log())
        request()
        [line] = self.gateway.access_log(before + 1)[before:]
        return line

    def chat(self, model="any", **options):
        return self.logged(lambda: self.gateway.chat(model, **{"messages": PROMPT, **options}))

    def stream(self, **options):
        return self.logged(lambda: self.gateway.stream(messages=PROMPT, **options))

    def leave(self):
        def hang_up():
            with self.gateway.open_stream(messages=PROMPT) as stream:
                stream.read_text()

        self.a.once(text=ANSWER, fault=fault("stall", "after_text"))
        return self.logged(hang_up)


@pytest.fixture(scope="module", params=["full", "filter_alone"])
def scene(request, module_lab):
    scene = Scene(module_lab, request.param)
    yield scene
    scene.gateway.stop()


def calls(line):
    return [(attempt["target"], attempt["outcome"], attempt["status"]) for attempt in line["attempts"]]


def test_a_line_tells_a_requests_whole_story(scene):
    began = datetime.now(UTC).replace(microsecond=0)
    scene.a.once(status=503, delay_ms=50)
    line = scene.chat()
    assert calls(line) == [("a", "provider_error", 503), ("b", "ok", 200)]
    assert 50 <= line.pop("attempts")[0]["duration_ms"] <= line.pop("duration_ms")
    assert began <= datetime.fromisoformat(line.pop("time")) <= datetime.now(UTC)
    assert line == {
        "request_id": scene.b.requests()[-1].headers["x-request-id"],
        "tenant": "team",
        "team": None,
        "user": None,
        "model": "any",
        "route": "*",
        "api": "chat",
        "stream": False,
        "outcome": "failed_over",
        "status": 200,
        "error": None,
        "target": "b",
        "charges": [{"target": "b", "model": "b-model", "cost_usd": 0.020001}],
        "input_tokens": 1000,
        "cached_input_tokens": 200,
        "cache_write_tokens": 0,
        "output_tokens": 500,
        "usage_estimated": False,
        "cost_usd": 0.020001,
        "first_token_ms": None,
    }


def test_a_stream_has_its_first_token_time(scene):
    scene.a.once(usage=USAGE, delay_ms=50)
    line = scene.stream()
    assert (line["stream"], line["outcome"], line["cost_usd"]) == (True, "ok", 0.0022)
    assert 50 <= line["first_token_ms"] <= line["duration_ms"]


def test_a_client_that_leaves_is_logged_with_an_estimate(scene):
    line = scene.leave()
    assert (line["outcome"], line["status"], line["usage_estimated"]) == ("cancelled", 499, True)
    assert line["cost_usd"] > 0


def test_only_api_requests_leave_a_line(scene):
    for path in ("/v1/health", "/v1/models", "/fusebox/", "/app"):
        scene.gateway.http.get(path)
    line = scene.chat(headers={"authorization": "Bearer a-wrong-SECRET"})
    assert (line["outcome"], line["status"], line["error"], line["tenant"]) == (
        "rejected",
        401,
        "invalid_api_key",
        None,
    )


def test_no_log_holds_a_prompt_an_answer_or_a_key(scene):
    echo = json.dumps({"error": {"message": f"{PROMPT} with {KEYS['A_KEY']}", "code": "SECRET"}})
    scene.a.once(status=400, body=echo)
    assert scene.chat()["outcome"] == "caller_error"
    scene.a.once(status=500, body=echo, times=3)
    scene.b.once(status=500, body=echo, times=3)
    assert scene.chat()["error"] == "all_targets_failed"
    scene.a.once(text=ANSWER, fault=fault("end", "after_text", after=3))
    assert calls(scene.stream())[0] == ("a", "broken_stream", 200)
    broken = {"content": '{"messages": SECRET', "headers": {"x-api-key": KEYS["TEAM_KEY"]}}
    assert scene.logged(lambda: scene.gateway.http.post("/v1/chat/completions?key=SECRET", **broken))["status"] == 400
    assert "SECRET" not in json.dumps(scene.gateway.access_log()) + scene.gateway.log()


def test_a_clients_text_cannot_forge_a_line(scene):
    line = scene.chat(FORGED, headers={"authorization": f"Bearer {KEYS['ODD_KEY']}"})
    assert (line["model"], line["tenant"]) == (FORGED, ODD_TENANT)
    assert len(scene.chat("m" * 100_000)["model"]) <= 300


@pytest.mark.parametrize("own_id", [True, False], ids=["with an id", "without an id"])
@pytest.mark.parametrize(
    ("ask", "failure"),
    [
        pytest.param(Scene.chat, {"status": 503}, id="direct, then a callout"),
        pytest.param(Scene.stream, {"status": 503}, id="a stream's lanes"),
        pytest.param(Scene.stream, {"text": ANSWER, "fault": fault("end", "after_text")}, id="the rest of a stream"),
    ],
)
def test_every_attempt_carries_the_request_id_and_the_trace_context(scene, ask, failure, own_id):
    sent = {name: value for name, value in TRACE.items() if own_id or name != "x-request-id"}
    scene.a.once(**failure)
    line = ask(scene, headers=sent)
    assert [target for target, *_ in calls(line)] == ["a", "b"]
    # Dropped in, the user's connection manager decides whether a client's id is kept.
    if own_id and scene.mode == "full":
        assert line["request_id"] == TRACE["x-request-id"]
    assert line["request_id"]
    for provider in (scene.a, scene.b):
        assert (sent | {"x-request-id": line["request_id"]}).items() <= provider.requests()[-1].headers.items()


@pytest.mark.slow
def test_clickhouse_loads_the_log_and_agrees_with_the_stats(scene, tmp_path):
    from chdb.session import Session

    scene.a.once(status=503, delay_ms=50)
    scene.chat()
    scene.stream()
    scene.a.once(text=ANSWER, fault=fault("end", "after_text", after=3))
    scene.stream()
    scene.a.once(status=500, times=3)
    scene.b.once(status=500, times=3)
    scene.chat()
    scene.leave()
    scene.chat(FORGED, headers={"authorization": f"Bearer {KEYS['ODD_KEY']}"})
    scene.chat(headers={"authorization": "Bearer wrong"})
    assert scene.chat("local")["cost_usd"] is None
    gateway, table = scene.gateway, (MONITORING / "access_log.sql").read_text()
    wait_until(lambda: len(gateway.access_log()) == gateway.stat("fusebox_requests_total"))
    lines = gateway.access_log()
    (tmp_path / "access.log").write_bytes(gateway.output("stdout"))

    with Session(str(tmp_path / "clickhouse")) as clickhouse:

        def rows(query):
            text = clickhouse.query(query, "JSONCompactEachRow").bytes()
            return [json.loads(row, parse_float=Decimal) for row in text.splitlines()]

        clickhouse.query(table)
        clickhouse.query((MONITORING / "spend.sql").read_text())
        clickhouse.query("SET date_time_input_format = 'best_effort', input_format_skip_unknown_fields = 0")
        clickhouse.query(f"INSERT INTO fusebox_requests FROM INFILE '{tmp_path}/access.log' FORMAT JSONEachRow")

        columns = [name for name, *_ in rows("DESCRIBE fusebox_requests")]
        optional = ("trace_id", "drill", "price_estimated", "images", "audio_ms", "characters")
        assert [name for name in columns if name not in optional] == list(lines[0])
        documented = re.findall(r"`(\w+)`", (ROOT / "docs/operations.md").read_text().partition("## Access log")[2])
        assert set(columns) <= set(documented)
        by_tenant = "SELECT tenant, sum(spend_usd), sum(unpriced_requests) FROM fusebox_spend_by_tenant GROUP BY tenant"
        assert {tenant: (usd * 10**9, unpriced) for tenant, usd, unpriced in rows(by_tenant)} == {
            tenant: (gateway.stat("fusebox_tenant_cost_nanousd_total", tenant=tenant), int(tenant == "team"))
            for tenant in ("team", ODD_TENANT)
        } | {"": (0, 0)}
        [[usd, output]] = rows("SELECT sum(spend_usd), sum(output) FROM fusebox_spend_by_target")
        assert usd * 10**9 == gateway.stat("fusebox_cost_nanousd_total")
        assert output == gateway.stat("fusebox_tokens_total", type="output")
        [[target, requests, lost_ms]] = rows(
            "SELECT target, sum(requests), sum(ms_in_failed_calls) FROM fusebox_spend_on_failovers GROUP BY target"
        )
        assert (target, requests) == ("b", sum(line["outcome"] in ("failed_over", "resumed") for line in lines))
        assert lost_ms >= 50
        [[newest]] = rows("SELECT toUnixTimestamp64Milli(max(time)) FROM fusebox_requests")
        assert newest == round(datetime.fromisoformat(lines[-1]["time"]).timestamp() * 1000)
