"""Health, metrics, costs, forcing a breaker, the admin key and `fusebox status`."""

import json
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from harness import chain, fault, free_port, fusebox, in_parallel, wait_until

ADMIN_KEY = "the-admin-key"
ADMIN = {"x-fusebox-admin-key": ADMIN_KEY}
KEYS = {"FUSEBOX_ADMIN_KEY": ADMIN_KEY, "TEAM_KEY": "the-team-key"}
STAYS_OPEN = {"failure_threshold": 2, "recovery_timeout": "1h", "max_recovery_timeout": "1h"}
GUARDED = ["/v1/metrics", "/v1/costs/summary", "/fusebox/", "/fusebox/status"]
ODD_NAME = "org/model:free 100%?"


class Desk:
    """An operator's view of a gateway."""

    def __init__(self, gateway):
        self.gateway = gateway

    def call(self, method, path, headers=ADMIN):
        with self.gateway.client() as client:
            return client.request(method, self.gateway.prefix + path, headers=headers)

    def read(self, path):
        reply = self.call("GET", path)
        assert reply.status_code == 200, reply.text
        return reply.json()

    def force(self, target, action, headers=ADMIN):
        return self.call("POST", f"/fusebox/targets/{quote(target, safe='')}/{action}", headers)

    def target(self, name):
        return next(target for target in self.read("/fusebox/status")["targets"] if target["name"] == name)


@pytest.fixture(scope="module")
def providers(module_lab):
    return module_lab.providers("a", "b")


@pytest.fixture(
    scope="module", params=[("full", ""), ("full", "/llm"), ("filter_alone", ""), ("filter_alone", "/ai/llm")], ids=str
)
def shared_gateway(request, module_lab, providers):
    mode, prefix = request.param
    config = chain(
        *providers,
        breaker=STAYS_OPEN,
        admin_key_env="FUSEBOX_ADMIN_KEY",
        tenants={"team": {"key_env": "TEAM_KEY"}},
        mount={"prefix": prefix},
    )
    config["targets"][ODD_NAME] = {"provider": "a"}
    gateway = module_lab.gateway(config, mode=mode, env=KEYS)
    gateway.key = KEYS["TEAM_KEY"]
    yield gateway
    gateway.stop()


@pytest.fixture
def desk(shared_gateway, providers):
    desk = Desk(shared_gateway)
    yield desk
    for provider in providers:
        provider.always()
    for target in ("a", "b", ODD_NAME):
        for action in ("close", "auto"):
            assert desk.force(target, action).status_code == 200


@pytest.mark.slow
def test_health_follows_the_breakers_and_needs_no_key(desk, providers):
    def health(query=""):
        reply = desk.call("GET", "/v1/health" + query, {})
        return reply.status_code, {name: value for name, value in reply.json().items() if name != "last_heard_ms_ago"}

    assert health("?strict=1") == (200, {"status": "healthy", "circuit_state": "closed"})
    for provider, strict_status, status in zip(providers, (200, 503), ("degraded", "down"), strict=True):
        provider.always(status=500)
        for _ in range(2):
            desk.gateway.chat()
        assert health() == (200, {"status": status, "circuit_state": "open"})
        assert health("?from=lb&strict=1")[0] == strict_status
        assert desk.call("HEAD", "/v1/health?strict=1", {}).status_code == strict_status


@pytest.mark.parametrize("path", GUARDED)
def test_only_the_admin_key_opens_a_report(desk, path):
    for wrong in ("", ADMIN_KEY[:-1], ADMIN_KEY + "x", ADMIN_KEY.upper(), KEYS["TEAM_KEY"]):
        for headers in ({"x-fusebox-admin-key": wrong}, {"authorization": f"Bearer {wrong}".strip()}):
            refused = desk.call("GET", path, headers)
            assert (refused.status_code, refused.headers["www-authenticate"]) == (401, "Bearer")
            assert "a-model" not in refused.text
    assert desk.call("GET", f"{path}?key={ADMIN_KEY}", {}).status_code == 401
    for headers in (ADMIN, {"authorization": f"bearer {ADMIN_KEY}"}, {"authorization": "Bearer a-jwt", **ADMIN}):
        reply = desk.call("GET", path, headers)
        assert (reply.status_code, reply.headers["cache-control"]) == (200, "no-store")


def test_the_admin_key_is_no_tenants_key(desk):
    assert desk.gateway.chat(headers={"authorization": f"Bearer {ADMIN_KEY}"}).status_code == 401


def test_forcing_open_moves_every_workers_traffic_until_it_is_handed_back(desk):
    def answerers():
        return set(in_parallel(lambda _: desk.gateway.chat().headers["x-fusebox-target"], 12))

    assert desk.force("a", "open", {"authorization": f"Bearer {KEYS['TEAM_KEY']}"}).status_code == 401
    assert answerers() == {"a"}
    assert desk.force("a", "open").json() == {"target": "a", "circuit_state": "open", "forced": "open"}
    assert answerers() == {"b"}
    assert desk.force("a", "auto").json() == {"target": "a", "circuit_state": "closed", "forced": None}
    assert answerers() == {"a"}
    changes = [change["change"] for change in desk.read("/fusebox/status")["changes"][:2]]
    assert changes == ["handed back by an operator", "forced open by an operator"]


def test_a_breaker_forced_closed_does_not_trip(desk, providers):
    providers[0].always(status=500)
    for _ in range(2):
        desk.gateway.chat()
    assert 3_000_000 < desk.target("a")["next_probe_ms"] <= 3_602_000
    desk.force("a", "close")
    assert {desk.gateway.chat().headers["x-fusebox-failover"] for _ in range(4)} == {"a=provider_error"}
    assert desk.read("/v1/metrics")["by_model"]["a"]["circuit_state"] == "closed"


def test_mistakes_are_named(desk):
    assert desk.force(ODD_NAME, "open").json()["target"] == ODD_NAME
    unknown = desk.force("nobody", "open")
    assert (unknown.status_code, unknown.json()["error"]["code"]) == (404, "not_found")
    assert desk.force("nobody", "open", {}).status_code == 401
    by_get = desk.call("GET", "/fusebox/targets/a/open")
    assert (by_get.status_code, by_get.headers["allow"]) == (405, "POST")
    assert desk.target("a")["forced"] is None
    assert desk.call("POST", "/v1/metrics").status_code == 405
    bare = desk.call("GET", "/fusebox", {})
    assert (bare.status_code, bare.next_request.url.path) == (308, f"{desk.gateway.prefix}/fusebox/")


def test_nothing_is_served_outside_the_mount(desk):
    outside = "" if desk.gateway.prefix else "/llm"
    for path in ["/v1/health", *GUARDED]:
        # Dropped in, the request goes on to the user's own application, which is not running.
        assert desk.gateway.http.get(outside + path, headers=ADMIN).status_code in (404, 503)


def test_totals_follow_the_traffic(desk, providers):
    before = desk.read("/v1/costs/summary")["by_tenant"]["team"]["total_cost_usd"], desk.read("/v1/metrics")
    providers[0].always(usage={"input": 1_000_000, "output": 500_000})
    desk.gateway.chat()
    assert desk.read("/v1/costs/summary")["by_tenant"]["team"]["total_cost_usd"] == pytest.approx(before[0] + 2)
    assert desk.read("/v1/metrics")["total_requests"] == before[1]["total_requests"] + 1


def test_calls_in_flight_are_shown(desk, providers):
    gate = f"in-flight-{desk.gateway.port}"
    providers[0].once(fault=fault("pause", "after_text", gate=gate))
    with desk.gateway.open_stream() as stream:
        stream.read_text()
        wait_until(lambda: desk.target("a")["in_flight"] == 1)
        providers[0].release(gate)
        stream.read_to_end()
    wait_until(lambda: desk.target("a")["in_flight"] == 0)


def test_the_command_shows_an_outage(desk, providers):
    providers[0].always(status=500)
    for _ in range(2):
        desk.gateway.chat()
    url = desk.gateway.url + desk.gateway.prefix
    for pasted in (url, f"{url}/v1", f"{url}/fusebox/", url.removeprefix("http://")):
        shown = fusebox("status", pasted, env=KEYS)
        assert shown.stdout.startswith("degraded"), shown.stderr
    rows = [line.split() for line in shown.stdout.splitlines()]
    a, b = (next(row for row in rows if row[:1] == [name]) for name in "ab")
    target = desk.target("a")
    assert (a[1], a[4:7], b[1:3]) == ("open", ["ago", str(target["requests"]), str(target["errors"])], ["closed", "-"])
    assert any(row[:3] == ["*", "chat", "b"] for row in rows)
    assert "Target a: Its breaker is open (provider_error, HTTP 500" in shown.stdout
    assert "opened: failures in a row, the last one provider_error" in shown.stdout
    assert json.loads(fusebox("status", url, "--json", env=KEYS).stdout)["status"] == "degraded"
    keyless = fusebox("status", url)
    assert keyless.returncode == 1 and "FUSEBOX_ADMIN_KEY" in keyless.stderr


def test_the_command_names_what_it_cannot_reach(providers):
    for url, problem in [
        (f"127.0.0.1:{free_port()}", "cannot read"),
        (providers[0].url, "answered"),
        ("ftp://127.0.0.1", "write the gateway's URL"),
    ]:
        shown = fusebox("status", url)
        assert shown.returncode == 1 and problem in shown.stderr, shown.stderr


def test_tenants_without_an_admin_key_close_the_reports(lab):
    config = chain(lab.provider(), tenants={"team": {"key_env": "TEAM_KEY"}})
    gateway = lab.gateway(config, env=KEYS, tls=True)
    desk = Desk(gateway)
    assert desk.read("/v1/health")["status"] == "healthy"
    assert {desk.call("GET", path).status_code for path in GUARDED} == {403}
    assert "set admin_key_env" in fusebox("status", gateway.url, env={"SSL_CERT_FILE": lab.ca_file}).stderr
    assert "certificate" in fusebox("status", gateway.url).stderr


def test_the_figures_are_exact_across_workers_and_reloads(lab):
    cheap, dear, unpriced = lab.providers("cheap", "dear", "unpriced")
    config = chain(cheap, dear, unpriced, baseline_price={"input": 2, "output": 8}, breaker={"min_requests": 1000})
    config["targets"]["cheap"]["price"] = {"input": 0.25, "cached_input": 0.05, "output": 1}
    config["targets"]["dear"]["price"] = {"input": 10, "output": 30}
    config["targets"]["cheap"]["retries"] = config["targets"]["dear"]["retries"] = 0
    del config["targets"]["unpriced"]["price"]
    began = datetime.now(UTC).replace(microsecond=0)
    gateway = lab.gateway(config, live=True, workers=3)
    desk = Desk(gateway)
    assert desk.call("GET", "/v1/metrics", {}).json()["error_rate"] == 0
    refused = desk.force("cheap", "open")
    assert (refused.status_code, refused.json()["error"]["code"]) == (403, "admin_key_not_set")

    cheap.always(usage={"input": 1000, "cached_input": 2000, "output": 500}, delay_ms=30)
    dear.always(usage={"input": 1000, "output": 500})
    in_parallel(lambda number: gateway.stream() if number % 2 else gateway.chat(), 16)
    cheap.once(status=400)
    assert gateway.chat().status_code == 400
    for failing in ([cheap], [cheap, dear], [cheap, dear, unpriced]):
        for provider in failing:
            provider.once(status=500, times=3 if provider is unpriced else 1)
        gateway.chat()
    gateway.wait_for_stat("fusebox_requests_total", 20)

    metrics = desk.read("/v1/metrics")
    assert metrics["by_model"]["cheap"].pop("avg_latency_ms") >= 30
    assert metrics["by_model"]["cheap"] == {
        "requests": 20,
        "errors": 3,
        "total_cost_usd": 0.0136,
        "cost_per_request_usd": 0.00068,
        "circuit_state": "closed",
    }
    assert metrics["by_model"]["unpriced"]["total_cost_usd"] is None
    totals = [metrics[name] for name in ("total_requests", "total_errors", "error_rate", "total_cost_usd")]
    assert totals == [20, 1, 5, 0.0386]
    assert metrics["uptime_seconds"] <= (datetime.now(UTC) - began).total_seconds()

    costs = desk.read("/v1/costs/summary")
    bill = ("total_cost_usd", "baseline_cost_usd", "savings_usd", "savings_percent")
    assert [costs[name] for name in bill] == [0.0386, 0.166, 0.1274, 76.75]
    assert [costs["by_model"]["dear"][name] for name in bill] == [0.025, 0.006, -0.019, -316.67]
    assert [costs["by_model"]["unpriced"][name] for name in (*bill, "unpriced_calls")] == [None] * 4 + [1]
    tokens = {"input": 16_000, "cached_input": 32_000, "cache_write": 0, "output": 8_000}
    assert costs["by_model"]["cheap"]["tokens"] == tokens
    assert began <= datetime.fromisoformat(costs["since"]) <= datetime.now(UTC)

    del config["targets"]["dear"]
    config["routes"]["*"]["targets"].remove("dear")
    gateway.reconfigure(config)
    wait_until(lambda: "dear" not in desk.read("/v1/costs/summary")["by_model"])
    after = desk.read("/v1/costs/summary")
    assert [after[name] for name in ("since", *bill)] == [costs[name] for name in ("since", *bill)]
