"""Tenants' keys, limits and budgets, on four workers."""

import hashlib
import os
import time
from collections import Counter

import pytest

from harness import JWT_METADATA, TENANT_HEADER, chain, fault, flood, fusebox, question, token, wait_until

# `make soak` asks for 100,000.
NAMES = int(os.environ.get("FUSEBOX_SOAK_NAMES", 5000))
LIMITS = {
    "open": {},
    "narrow": {"routes": ["cheap"]},
    "rated": {"requests_per_minute": 20},
    "wordy": {"tokens_per_minute": 1000},
    "thrifty": {"budget": {"usd": 0.01, "per": "month"}},
    "rude": {"budget": {"usd": 1, "per": "day"}},
    "patient": {"budget": {"usd": 0.01, "per": "day"}},
}


def bearer(tenant):
    return {"authorization": f"Bearer key-of-{tenant}"}


@pytest.fixture(scope="module")
def served(module_lab):
    a, b = module_lab.providers("a", "b")
    tenants = {
        name: {"key_sha256": hashlib.sha256(f"key-of-{name}".encode()).hexdigest(), **limits}
        for name, limits in LIMITS.items()
    }
    config = chain(a, tenants=tenants | {"from-env": {"key_env": "TENANT_KEY"}})
    config["providers"]["b"] = {"base_url": b.url}
    config["targets"]["dear"] = {"provider": "b", "price": {"input": 0, "output": 100}}
    config["routes"] |= {"cheap": {"targets": ["a"]}, "capped": {"targets": ["dear", "a"], "max_cost_usd": 0.05}}
    return module_lab.gateway(config, workers=4, env={"TENANT_KEY": "key-of-from-env\n"}), a


@pytest.fixture
def gateway(served):
    served[1].always()
    return served[0]


@pytest.fixture
def a(served):
    return served[1]


def test_a_request_needs_a_tenants_key(gateway):
    for headers in ({}, bearer("nobody"), {"authorization": "Bearer"}, {"authorization": "key-of-open"}):
        reply = gateway.chat(headers=headers)
        assert (reply.status_code, reply.json()["error"]["code"]) == (401, "invalid_api_key")
    for headers in (bearer("open"), bearer("from-env"), {"x-api-key": "key-of-open"}):
        assert gateway.chat(headers=headers).status_code == 200


def test_a_tenant_has_only_its_routes(gateway):
    assert gateway.chat("cheap", headers=bearer("narrow")).status_code == 200
    reply = gateway.chat("capped", headers=bearer("narrow"))
    assert (reply.status_code, reply.json()["error"]["code"]) == (403, "route_not_allowed")
    assert [model["id"] for model in gateway.http.get("/v1/models", headers=bearer("narrow")).json()["data"]] == [
        "cheap"
    ]


def test_a_flood_is_held_to_its_rate_and_starves_nobody(gateway):
    began = time.monotonic()
    answers = flood(gateway, 400, 100, key=lambda number: "key-of-open" if number % 4 == 0 else "key-of-rated")
    assert {answer.status for answer in answers[::4]} == {200}
    rated = [answer for number, answer in enumerate(answers) if number % 4]
    admitted = [answer for answer in rated if answer.status == 200]
    # One more is allowed every three seconds.
    assert 20 <= len(admitted) <= 21 + (time.monotonic() - began) // 3
    assert max(int(answer.headers["x-ratelimit-remaining-requests"]) for answer in admitted) == 19
    refused = next(answer for answer in rated if answer.status != 200)
    assert (refused.status, refused.error_code) == (429, "rate_limit_exceeded")
    assert refused.headers["x-ratelimit-limit-requests"] == "20"
    assert refused.headers["x-ratelimit-remaining-requests"] == "0"
    assert 1 <= int(refused.headers["retry-after"]) <= 3


def test_tokens_per_minute_count_the_real_usage(gateway, a):
    a.always(usage={"input": 10, "output": 10})
    assert {gateway.chat(headers=bearer("wordy")).status_code for _ in range(5)} == {200}
    a.always(usage={"input": 1000, "output": 1000})
    assert gateway.chat(headers=bearer("wordy")).headers["x-ratelimit-limit-tokens"] == "1000"
    reply = gateway.chat(headers=bearer("wordy"))
    assert (reply.status_code, reply.headers["x-ratelimit-remaining-tokens"]) == (429, "0")


def test_a_hundred_parallel_requests_cannot_overshoot_a_budget(gateway, a):
    # Each costs a tenth of the budget. The last gets a slightly lower limit, since its prompt is reserved too.
    a.always(usage={"input": 0, "output": 500}, delay_ms=200)

    def burst():
        ask = lambda number: question(max_tokens=500, stream=number % 2 == 0)  # noqa: E731
        return flood(gateway, 100, 100, ask, lambda _: "key-of-thrifty")

    assert Counter(answer.error_code for answer in burst()) == {None: 10, "budget_exceeded": 90}
    assert gateway.stat("fusebox_tenant_cost_nanousd_total", tenant="thrifty") == 10_000_000
    assert {answer.status for answer in burst()} == {402}


def test_a_reservation_is_replaced_by_the_real_cost(gateway, a):
    a.always(usage={"input": 1, "output": 1})
    assert {gateway.chat(headers=bearer("patient"), max_tokens=4000).status_code for _ in range(20)} == {200}


def test_hanging_up_is_not_free(gateway, a):
    a.always(fault=fault("stall", "after_text", after=5))
    with gateway.open_stream(headers=bearer("rude")) as stream:
        stream.read_text()
    assert wait_until(lambda: gateway.stat("fusebox_tenant_cost_nanousd_total", tenant="rude")) > 1000


def test_max_cost_skips_dear_targets(gateway):
    def ask(max_tokens, **headers):
        reply = gateway.chat("capped", max_tokens=max_tokens, headers=bearer("open") | headers)
        return reply.headers.get("x-fusebox-target") or reply.json()["error"]["code"]

    assert [ask(500), ask(501), ask(30_000)] == ["dear", "a", "cost_limit_exceeded"]
    assert ask(500, **{"x-fusebox-max-cost-usd": "0.01"}) == "a"
    assert ask(501, **{"x-fusebox-max-cost-usd": "100"}) == "a"
    assert ask(500, **{"x-fusebox-max-cost-usd": "$1"}) == "invalid_request"


def test_a_budget_needs_prices(tmp_path):
    file = tmp_path / "fusebox.json"
    file.write_text("""{
        "providers": {"p": {"base_url": "http://127.0.0.1:1/v1"}}, "targets": {"t": {"provider": "p"}},
        "routes": {"*": {"targets": ["t"]}}, "tenants": {"n": {"key_env": "K", "budget": {"usd": 1, "per": "day"}}}
    }""")
    checked = fusebox("check", file)
    assert checked.returncode != 0
    assert "tenants.n.budget" in checked.stderr


@pytest.mark.parametrize("source", [{"header": TENANT_HEADER}, {"metadata": [*JWT_METADATA, "tenant"]}], ids=str)
def test_jwt_authn_names_the_tenant(lab, source):
    tenants = {"big": {}, "*": {"requests_per_minute": 1}}
    gateway = lab.gateway(
        chain(lab.provider(), tenants=tenants, tenant_from=source), mode="filter_alone", jwt=True, workers=4
    )

    def statuses(**claims):
        headers = {"authorization": f"Bearer {token(**claims)}", TENANT_HEADER: "big"}
        return [gateway.chat(headers=headers).status_code for _ in range(2)]

    assert statuses(tenant="big") == [200, 200]
    assert statuses(tenant="small") == statuses(tenant="other") == [200, 429]
    assert statuses() == [401, 401]
    assert {labels["tenant"] for labels, _ in gateway.samples("fusebox_tenant_cost_nanousd_total")} == {"big", "*"}


@pytest.mark.slow
@pytest.mark.timeout(600 + NAMES // 100)
def test_shared_data_does_not_grow_with_new_names_and_keys(gateway):
    def send(first, count):
        def key(number):
            return "key-of-open" if number % 2 else f"guess-{first + number}"

        answers = flood(gateway, count, 16, lambda number: question(model=f"model-{first + number}"), key)
        assert Counter(answer.status for answer in answers) == {200: count // 2, 401: count // 2}
        gateway.wait_for_stat("fusebox_in_flight", 0)
        return gateway.stat("fusebox_shared_data_bytes"), gateway.admin.get("/stats?filter=fusebox_").text.count("\n")

    # The first run is as long as the second, since the counts of the last minute grow until they cover one.
    size, series = send(0, 2 * NAMES)
    size_after, series_after = send(2 * NAMES, 2 * NAMES)
    assert size > 0
    # A breaker's window and the width of its counters are all that varies.
    assert abs(size_after - size) < 200
    assert series_after == series


def test_a_tenant_that_gets_listed_keeps_its_spend(lab):
    a = lab.provider(usage={"input": 1_000_000, "output": 0})
    config = chain(a, tenant_from={"header": "x-tenant"}, tenants={"*": {"budget": {"usd": 2, "per": "month"}}})
    gateway = lab.gateway(config, live=True)

    def statuses(count):
        return [gateway.chat(headers={"x-tenant": "acme"}).status_code for _ in range(count)]

    assert statuses(3) == [200, 200, 402]
    config["tenants"]["acme"] = {"budget": {"usd": 3, "per": "month"}}
    gateway.reconfigure(config)
    assert statuses(2) == [200, 402]
