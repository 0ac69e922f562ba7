"""Teams, weekly budgets and keys that expire."""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from hashlib import sha256

import pytest

from harness import chain, flood, fusebox, question, wait_until
from harness.fleet import Redis, fleet_config, join, spread, wait_for_fleet
from harness.webhook import Webhook

DOLLAR = {"input": 0, "output": 500_000}
TEAMS = {
    "search": {"budget": {"usd": 3, "per": "week"}},
    "rush": {"budget": {"usd": 0.1, "per": "day"}},
    "rated": {"requests_per_minute": 3},
    "wordy": {"tokens_per_minute": 1000},
    "narrow": {"routes": ["cheap", "other"]},
}
TENANTS = {f"{team}-{number}": {"team": team} for team in TEAMS for number in (1, 2)}
TENANTS["search-1"] |= {"budget": {"usd": 1, "per": "month"}}
TENANTS["rated-1"] |= {"requests_per_minute": 2}
TENANTS["narrow-1"] |= {"routes": ["cheap", "*"]}
TENANTS |= {"gone": {"expires": "2020-01-01", "team": "narrow"}, "stays": {"expires": "2100-01-01T12:00:00+02:00"}}


def bearer(tenant):
    return {"authorization": f"Bearer {tenant}"}


def keyed(tenants):
    return {name: {"key_sha256": sha256(name.encode()).hexdigest(), **more} for name, more in tenants.items()}


class Scene:
    def __init__(self, lab):
        self.a, self.hook = lab.provider(), Webhook(lab)
        config = chain(self.a, teams=TEAMS, tenants=keyed(TENANTS), alerts={"webhook_url_env": "HOOK"})
        config["routes"] |= {"cheap": ["a"], "other": ["a"]}
        self.gateway = lab.gateway(config, workers=4, env={"HOOK": self.hook.url})

    def ask(self, tenant, model="any", **fields):
        return self.gateway.chat(model, headers=bearer(tenant), **fields)

    def refusal(self, tenant, model="any", **fields):
        reply = self.ask(tenant, model, **fields)
        return reply.status_code, reply.json()["error"]["message"]

    def usage(self, tenant):
        return self.gateway.http.get("/v1/usage", headers=bearer(tenant)).json()

    def line_of(self, reply):
        wanted = reply.headers["x-request-id"]
        return wait_until(lambda: [line for line in self.gateway.access_log() if line["request_id"] == wanted])[0]


@pytest.fixture(scope="module")
def shared(module_lab):
    return Scene(module_lab)


@pytest.fixture
def scene(shared):
    shared.a.always()
    return shared


def test_a_tenant_must_fit_its_own_budget_and_its_teams_and_is_told_whose_ran_out(scene):
    scene.a.always(usage=DOLLAR)
    assert scene.ask("search-1").status_code == 200
    status, message = scene.refusal("search-1")
    assert status == 402 and message.startswith("The tenant's budget")
    assert [scene.ask("search-2").status_code for _ in range(2)] == [200, 200]
    status, message = scene.refusal("search-2")
    assert status == 402 and message.startswith("The team search's budget") and "Of $3 a week" in message

    usage = scene.usage("search-2")
    today = datetime.now(UTC).date()
    assert (usage["spent_this_week_usd"], usage["budget"], usage["team"]["name"]) == (2, None, "search")
    assert (usage["team"]["spent_this_week_usd"], usage["team"]["budget"]["remaining_usd"]) == (3, 0)
    assert usage["team"]["budget"]["resets_at"] == f"{today + timedelta(7 - today.weekday())}T00:00:00.000Z"
    wait_until(lambda: ("budget_exhausted", "team/search") in {(it["kind"], it["subject"]) for it in scene.hook.bodies})
    assert any("Tenant search-1 of team search has run out" in body["summary"] for body in scene.hook.bodies)


def test_a_teams_budget_holds_when_its_tenants_all_ask_at_once(scene):
    scene.a.always(usage={"input": 0, "output": 2500}, delay_ms=50)
    answers = flood(scene.gateway, 64, 32, lambda _: question(max_tokens=2500), lambda n: f"rush-{1 + n % 2}")
    assert Counter(answer.status for answer in answers).keys() == {200, 402}
    assert 0.09 <= scene.usage("rush-1")["team"]["spent_today_usd"] <= 0.105


def test_many_that_wait_for_both_their_own_budget_and_their_teams_are_all_served(lab):
    a = lab.provider(usage={"input": 0, "output": 1}, delay_ms=20)
    tenants = {"app": {"team": "t", "budget": {"usd": 0.011, "per": "day"}}, "mate": {"team": "t"}}
    config = chain(a, tenants=keyed(tenants), teams={"t": {"budget": {"usd": 0.016, "per": "day"}}})
    config["routes"]["*"]["deadline"] = "40s"
    gateway = lab.gateway(config, workers=1)
    answers = flood(gateway, 120, 120, lambda _: question(max_tokens=2500), lambda n: "app" if n % 5 else "mate")
    assert {(answer.status, answer.headers.get("x-fusebox-output-limit")) for answer in answers} == {(200, None)}


def test_a_team_shares_its_rates_and_its_refusal_costs_the_tenant_nothing(scene):
    replies = [scene.ask(tenant) for tenant in ("rated-1", "rated-2", "rated-2")]
    assert [reply.headers["x-ratelimit-remaining-requests"] for reply in replies] == ["1", "1", "0"]
    for _ in range(3):
        assert scene.refusal("rated-1") == (429, "The team rated's limit of requests per minute is used up.")
    assert scene.usage("rated-1")["requests_per_minute"]["remaining"] == 1

    scene.a.once(usage={"input": 1500, "output": 0})
    assert scene.ask("wordy-1").status_code == 200
    assert scene.refusal("wordy-2") == (429, "The team wordy's limit of tokens per minute is used up.")


def test_a_tenant_has_the_routes_that_both_it_and_its_team_have(scene):
    assert scene.ask("narrow-1", "cheap").status_code == scene.ask("narrow-2", "other").status_code == 200
    assert scene.refusal("narrow-1") == (403, 'The team "narrow" may not use the route "*".')
    assert scene.refusal("narrow-1", "other") == (403, 'This tenant may not use the route "other".')
    listed = scene.gateway.http.get("/v1/models", headers=bearer("narrow-1")).json()["data"]
    assert [model["id"] for model in listed] == ["cheap"]


def test_a_key_that_has_expired_is_refused_everywhere_and_logged_by_name(scene):
    reply = scene.ask("gone", "cheap")
    assert (reply.status_code, reply.json()["error"]["code"]) == (401, "key_expired")
    assert "2020-01-01T00:00:00" in reply.text and scene.line_of(reply)["tenant"] == "gone"
    for path in ("/v1/usage", "/v1/models"):
        assert scene.gateway.http.get(path, headers=bearer("gone")).status_code == 401
    assert scene.ask("stays").status_code == 200
    assert scene.usage("stays")["expires"] == "2100-01-01T10:00:00.000Z"


def test_a_key_expires_while_the_gateway_runs(lab):
    a = lab.provider()
    soon = datetime.now(UTC) + timedelta(seconds=1)
    gateway = lab.gateway(chain(a, tenants=keyed({"brief": {"expires": soon.isoformat()}})))
    wait_until(lambda: gateway.chat(headers=bearer("brief")).status_code == 401, "the key to expire")
    assert datetime.now(UTC) >= soon - timedelta(milliseconds=1)


@pytest.mark.parametrize(
    ("api", "fields", "user"),
    [
        ("chat", {"user": 'zoë"\n'}, 'zoë"\n'),
        ("responses", {"safety_identifier": "ann", "user": "old"}, "ann"),
        ("messages", {"metadata": {"user_id": "x" * 5000}}, "x" * 300),
        ("chat", {"metadata": "none"}, None),
    ],
    ids=["user", "safety_identifier", "long", "none"],
)
def test_the_log_has_the_team_and_the_end_user(scene, api, fields, user):
    line = scene.line_of(scene.ask("narrow-2", "cheap", api=api, **fields))
    assert (line["team"], line["user"]) == ("narrow", user)


def test_a_fleet_shares_a_teams_weekly_budget_among_unlisted_tenants(lab):
    server, provider = Redis(lab), lab.provider(usage={"input": 1000, "output": 0})
    access = {"tenant_from": {"header": "x-tenant"}, "tenants": {"*": {"team": "search"}}}
    access["teams"] = {"search": TEAMS["search"]}
    gateways = [join(lab, fleet_config(provider, {"a": {}}, **access), server.url) for _ in range(2)]
    wait_for_fleet(gateways)
    statuses = []
    for number in range(4):
        spread(gateways)
        statuses.append(gateways[number % 2].chat("a", headers={"x-tenant": f"user-{number}"}).status_code)
    assert statuses == [200, 200, 200, 402]
    monday = (datetime.now(UTC) - datetime(1970, 1, 5, tzinfo=UTC)).days // 7 * 7 + 4
    assert server.record("tenant:team\tsearch")["sums"][f"week:{monday}"] == 3 * 10**9


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tenants": keyed({"t": {"team": "serch"}})}, "tenants.t.team"),
        ({"tenants": keyed({"t": {"expires": "31/03/2027"}})}, "write 2027-03-31"),
        ({"tenants": {}}, "limit nobody without tenants"),
        ({"teams": {"search": {"routes": ["none"]}}}, "teams.search.routes"),
        ({"teams": {"search": {"budget": None}}}, "teams.search.budget: has no value"),
        ({"targets": {"a": {"provider": "a"}}}, "teams.search.budget"),
    ],
)
def test_a_mistake_about_a_team_is_named(lab, change, message):
    config = chain(lab.dead_provider("a"), teams={"search": TEAMS["search"]}, tenants=keyed({"t": {"team": "search"}}))
    file = lab.directory / "fusebox.json"
    file.write_text(json.dumps(config | change))
    checked = fusebox("check", file)
    assert checked.returncode == 1 and message in checked.stderr
