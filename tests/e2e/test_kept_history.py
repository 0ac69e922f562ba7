"""Spend by day, minutes and incidents outlive a gateway: in its state folder, or in a fleet's Redis."""

import json
import shutil
import subprocess
import time
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest

from harness import chain, fault, wait_until
from harness.fleet import ADMIN, FLEET, Redis, Wire, fleet_config, join, wait_for_fleet
from spending import assert_spend_is_logged, exact, spend_rows

STORED = Path(__file__).with_name("stored")
# What users have stored. Never change it: a later format gets a sample of its own.
SAMPLE = json.loads((STORED / "history_1.json").read_text())
ACCESS = {"admin_key_env": "ADMIN_KEY", "tenant_from": {"header": "x-tenant"}, "teams": {"search": {}}}
ACCESS["tenants"] = {"*": {"team": "search"}}
HISTORY = "fusebox:v1:history:"
QUOTED_PROMPT = json.dumps({"error": {"message": "Cannot answer: my private prompt"}})


def page_number(table, days_ago, part):
    return (2 * (int(time.time()) // 86400 - days_ago) + ["spend", "minutes"].index(table)) * 64 + part


def sample_pages():
    """Ten days ago for the spend, and an hour ago for the minute."""
    minute = int(time.time()) // 60 - 60
    of_minute = page_number("minutes", int(time.time()) // 86400 - minute // 1440, minute % 1440 // 60)
    return {page_number("spend", 10, 5): SAMPLE["spend"], of_minute: {str(minute): SAMPLE["minute"]}}


def write_day(folder, pages):
    number = next(iter(pages))
    day = datetime.fromtimestamp(number // 128 * 86400, UTC).date()
    entries = {page: list(rows.items()) for page, rows in pages.items()}
    file = folder / f"{['spend', 'minutes'][number // 64 % 2]}-{day}.json"
    folder.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps({"format": 1, "entries": entries}))
    return file


def status(gateway):
    return exact(gateway.http.get("/fusebox/status", headers=ADMIN).text)


def minutes(gateway):
    return exact(gateway.http.get("/fusebox/history", headers=ADMIN).text)["minutes"]


def ask(gateway, count, model="a"):
    for number in range(count):
        assert gateway.chat(model, headers={"x-tenant": f"tenant-{number}"}).status_code == 200


def wait_for_incident(gateway, saved):
    """The one in which so many requests were saved."""
    return wait_until(lambda: [it for it in status(gateway)["incident_history"] if it["saved"] == saved], "it")[0]


def wait_for_minutes(gateway, requests):
    """They lie on other pages than the spend, and so can come a round later."""
    wait_until(
        lambda: sum(it["requests"] for it in minutes(gateway)) == requests, f"{requests} requests in the minutes"
    )


def assert_has_the_sample(gateway):
    day = datetime.now(UTC).date() - timedelta(10)
    first, second = spend_rows(gateway, "day,team,tenant,route,target,model", to=day)
    names = [str(day), "search", "ann", "chat", "a", "a-model"]
    assert list(first.values()) == [*names, 3, 1000, 200, 30, 400, Decimal("5.000000001")]
    assert (second["team"], second["tenant"], second["model"]) == (None, "zoë", "(other)")
    assert list(minutes(gateway)[0].values())[1:] == [9, 1, 2, 500, 8, Decimal("5.000000008")]
    incident = wait_for_incident(gateway, 5)
    assert (incident["duration_ms"], incident["lost"], incident["extra_cost_usd"]) == (60_000, 6, Decimal("-1.5"))
    assert (incident["causes_left_out"], incident["causes"][0]["ended"]) == (1, incident["ended"])
    assert incident["tenants"] == [{"name": "ann", "saved": 5, "lost": 6}]


def run(lab, config, folder, **env):
    env |= {"ADMIN_KEY": "admin-key"}
    return lab.gateway(config, mode="run", args=["--state-dir", folder], drain_timeout="60s", env=env)


@pytest.mark.slow
def test_a_state_folder_opens_whole_outlives_a_restart_and_is_handed_to_a_fleet(lab):
    a, b = lab.providers("a", "b")
    config, folder = chain(a, b, **ACCESS, breaker={"failure_threshold": 2}), lab.directory / "state"
    for number, rows in sample_pages().items():
        write_day(folder / "history", {number: rows})
    incidents = {"format": 1, "entries": {"1772357400000:00ff": json.dumps(SAMPLE["incident"])}}
    (folder / "history/incidents.json").write_text(json.dumps(incidents))
    (folder / "history/spend-2020-01-01.json").write_text('{"format": 1, "entr')
    (folder / "history/spend-2020-01-02.json").mkdir()
    write_day(folder / "history", {page_number("spend", 10 - 92, 5): {"\tfrom a wrong clock\t\t\t": [1] * 6}})
    shutil.copy(STORED / "state_3.json", folder / "state.json")

    first = run(lab, config, folder)
    assert_has_the_sample(first)
    team = first.http.get("/v1/usage", headers={"x-tenant": "ann"}).json()["team"]
    assert [team[f"spent_{period}_usd"] for period in ("today", "this_week", "this_month")] == [1, 3, 2]
    assert "it is set aside" in first.log() and (folder / "history/spend-2020-01-01.damaged").exists()
    assert "spend-2020-01-02.json: Is a directory" in first.log()
    a.always(status=503, body=QUOTED_PROMPT)
    ask(first, 4)
    assert "private" in wait_for_incident(first, 4)["causes"][0]["words"]
    ask(first, 3)
    first.stop()
    assert not any(b"private" in file.read_bytes() for file in folder.rglob("*.json") if file.is_file())

    second = run(lab, config, folder)
    assert wait_for_incident(second, 7)["ended"]
    ask(second, 2)
    assert wait_for_incident(second, 9)["ended"] is None
    second.stop()

    server = Redis(lab)
    joined = run(lab, config | {"fleet": FLEET}, folder, REDIS_URL=server.url)
    wait_until((folder / "history.joined").exists, "the fleet to have the history")
    joined.stop()
    other = join(lab, config | {"fleet": FLEET}, server.url)
    assert_has_the_sample(other)
    wait_for_incident(other, 9)
    assert sum(minute["failovers"] for minute in minutes(other)) == 2 + 9
    today = datetime.now(UTC).date() - timedelta(1)
    assert spend_rows(other, "team", **{"from": today})[0]["requests"] == 9


@pytest.mark.slow
def test_92_days_of_five_thousand_tenants_are_read_back_and_the_oldest_file_makes_way(lab):
    folder = lab.directory / "state"
    for days_ago in range(1, 93):
        pages = {page_number("spend", days_ago, part): {} for part in range(64)}
        for number, rows in zip(range(5000), list(pages.values()) * 79, strict=False):
            rows[f"team-{number % 10}\ttenant-{number}\tchat\ta\ta-model"] = [1, 1000, 0, 0, 100, 1_000_003 + number]
        oldest = write_day(folder / "history", pages)
    gateway = run(lab, chain(lab.provider(), **ACCESS), folder)
    first_day = datetime.now(UTC).date() - timedelta(91)
    rows = spend_rows(gateway, "tenant", **{"from": first_day})
    assert {it["tenant"]: it["cost_usd"] * 10**9 for it in rows} == {
        f"tenant-{number}": 91 * (1_000_003 + number) for number in range(5000)
    }
    assert len(spend_rows(gateway, "day,tenant", **{"from": first_day + timedelta(60)})) == 31 * 5000
    refused = gateway.http.get(f"/v1/costs?by=day,tenant&from={first_day}", headers=ADMIN)
    assert refused.status_code == 400 and "fewer days" in refused.text
    ask(gateway, 1)
    wait_until(lambda: not oldest.exists(), "the oldest day to be removed")


def test_a_fleet_has_one_history_through_lost_replies_and_lost_data(lab):
    server, provider = Redis(lab), lab.provider()
    wire, config = Wire(lab, server.port), fleet_config(provider, {"a": {}}, **ACCESS)
    one, other = gateways = [join(lab, config, url) for url in (wire.url, server.url)]
    wait_for_fleet(gateways)
    spend_rows(one, "day")
    with wire.broken("lose_history_replies"):
        ask(one, 3)
        wait_until(lambda: wire.lost_replies >= 2, "a change to be sent twice")
    provider.for_model("a").always(status=503, body=QUOTED_PROMPT)
    for gateway in gateways:
        ask(gateway, 4)
    for gateway in gateways:
        assert_spend_is_logged(gateway, *gateways, at_least=11)
        wait_for_incident(gateway, 8)
        wait_for_minutes(gateway, 11)
    assert "private" not in str(server.client.hgetall(HISTORY + "incidents"))

    other.stop()
    server.client.flushall()
    ask(one, 2)
    newcomer = join(lab, config, server.url)
    assert_spend_is_logged(newcomer, *gateways, at_least=13)
    wait_for_incident(newcomer, 10)
    wait_for_minutes(newcomer, 13)
    assert all(server.client.pttl(key) > 0 for key in server.client.keys(HISTORY + "*"))


def test_a_gateway_that_comes_back_late_restores_what_was_lost_beside_what_is_new(lab):
    server, provider = Redis(lab), lab.provider()
    wire, config = Wire(lab, server.port), fleet_config(provider, {"a": {}}, **ACCESS)
    old = join(lab, config, wire.url)
    ask(old, 3)
    wait_until(lambda: server.client.zcard(HISTORY + "pages") and not old.stat("fusebox_history_backlog"), "a round")
    assert_spend_is_logged(old, at_least=3)
    with wire.broken("cut"):
        server.client.flushall()
        new = join(lab, config, server.url)
        ask(new, 2)
        wait_until(lambda: server.client.zcard(HISTORY + "pages"), "the new gateway's spend to reach Redis")
        ask(old, 1)
    for gateway in (old, new):
        assert_spend_is_logged(gateway, old, new, at_least=6)


@pytest.mark.slow
def test_a_gateway_that_is_stopped_while_the_one_before_it_drains_loses_nothing(lab):
    a, folder = lab.provider(), lab.directory / "state"
    config = chain(a, **ACCESS)
    old = run(lab, config, folder)
    a.once(fault=fault("pause", "after_text", gate="go"))
    with old.open_stream(headers={"x-tenant": "ann"}) as stream:
        stream.read_text()
        old.begin_stopping()
        new = run(lab, config, folder)
        ask(new, 5)
        new.begin_stopping()
        with pytest.raises(subprocess.TimeoutExpired):
            new.process.wait(12)
        a.release("go")
        stream.read_to_end()
    assert (old.process.wait(30), new.process.wait(30)) == (0, 0)
    assert_spend_is_logged(run(lab, config, folder), old, new, at_least=6)


def test_history_in_redis_opens_whole_and_stays_bounded(lab):
    server = Redis(lab)
    for number, rows in sample_pages().items():
        server.client.hset(
            f"{HISTORY}page:{number}", mapping={k: json.dumps(v).replace(" ", "") for k, v in rows.items()}
        )
        server.client.zadd(HISTORY + "pages", {number: number})
    server.client.hset(HISTORY + "incidents", "1772357400000:00ff", json.dumps(SAMPLE["incident"]))
    for part in range(64):
        full = {f"\tearlier-{number}\t\t\t": "[0,0,0,0,0,0]" for number in range(512)}
        server.client.hset(f"{HISTORY}page:{page_number('spend', 0, part)}", mapping=full)
    gateway = join(lab, fleet_config(lab.provider(), {"a": {}}, **ACCESS), server.url)
    assert_has_the_sample(gateway)

    def requests_by_tenant():
        return {it["tenant"]: it["requests"] for it in spend_rows(gateway, "team,tenant") if it["team"] == "search"}

    ask(gateway, 3)
    wait_until(lambda: requests_by_tenant() == {"ann": 3, "(other)": 3}, "the rows to be summed in one")


def test_without_its_redis_a_new_gateway_gives_no_sums_rather_than_wrong_ones(lab):
    server = Redis(lab)
    wire = Wire(lab, server.port)
    with wire.broken("cut"):
        gateway = join(lab, fleet_config(lab.provider(), {"a": {}}, **ACCESS), wire.url)
        ask(gateway, 1)
        reply = gateway.http.get("/v1/costs", headers=ADMIN)
        assert reply.status_code == 503 and "from Redis" in reply.text and not status(gateway)["is_history_loaded"]
    assert_spend_is_logged(gateway)
