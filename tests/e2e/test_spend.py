"""Spend by day, from `/v1/costs` and `fusebox spend`, and what an incident cost."""

import csv
import io
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from hashlib import sha256

import pytest

from harness import chain, fault, flood, fusebox, question, wait_until
from harness.fleet import ADMIN
from spending import assert_spend_is_logged, exact, logged_lines, spend_rows

ENV = {"ADMIN_KEY": "admin-key", "FUSEBOX_ADMIN_KEY": "admin-key"}
ACCESS = {"admin_key_env": "ADMIN_KEY", "tenant_from": {"header": "x-tenant"}, "teams": {"search": {}}}
ACCESS["tenants"] = {"ann": {"team": "search"}, "*": {}}
ODD_NAMES = ["=1+1", '@SUM(A1),"x"', "-2", "007", "zoë"]


@pytest.fixture(scope="module", params=["full", "drop_in"])
def spent(module_lab, request):
    a, b = module_lab.providers("a", "b")
    config = chain(a, b, **ACCESS)
    config["targets"]["a"]["price"] = {"input": 0.333333, "output": 1.777777, "cached_input": 0.031}
    config["targets"]["b"] |= {"model": "*"}
    config["routes"]["quick"] = {"targets": ["a", "a2"], "hedge_after": "50ms", "hedge_share": 1}
    config["targets"]["a2"] = {"provider": "b", "price": {"input": 3, "output": 5}}
    gateway = module_lab.gateway(config, mode=request.param, env=ENV)
    ann = {"x-tenant": "ann"}
    a.once(usage={"input": 1001, "cached_input": 77, "output": 13})
    gateway.chat(headers=ann)
    a.once(status=503)
    gateway.chat("other-model", headers=ann)
    a.once(fault=fault("reset", "after_text", after=2))
    assert gateway.stream(headers=ann).finished
    a.once(delay_ms=2000)
    assert gateway.chat("quick", headers=ann).headers["x-fusebox-target"] == "a2"
    a.once(status=400)
    gateway.chat(headers=ann)
    assert gateway.chat().status_code == 401
    for name in ODD_NAMES:
        gateway.chat(headers={"x-tenant": name.encode()})
    assert_spend_is_logged(gateway, at_least=11)
    return gateway


def test_each_call_is_charged_to_its_own_target_and_a_request_counts_where_it_was_answered(spent):
    rows = {(row["target"], row["model"]): row for row in spend_rows(spent, "target,model")}
    requests = {("a", "a-model"): 6, ("a2", "a2"): 1, ("b", "any"): 1, ("b", "other-model"): 1}
    assert {names: row["requests"] for names, row in rows.items()} == requests | {(None, None): 2}
    assert rows["a", "a-model"]["cost_usd"] * 10**9 == spent.stat("fusebox_cost_nanousd_total", target="a")
    costs = [row["cost_usd"] for row in rows.values()]
    assert costs == sorted(costs, reverse=True)


def test_the_default_is_this_month_by_day_and_a_query_is_read_as_people_write_it(spent):
    today = datetime.now(UTC).date()
    report = spent.http.get("/v1/costs", headers=ADMIN).json()
    assert (report["from"], report["to"]) == (str(today.replace(day=1)), str(today))
    assert [(row["day"], row["requests"]) for row in report["rows"]] == [(str(today), 11)]
    loose = spent.http.get("/v1/costs/?by=Team,%20route&by=team&from=&to=2999-01-01", headers=ADMIN)
    assert exact(loose.text)["rows"] == spend_rows(spent, "team,route")
    assert spend_rows(spent, "day", to=today - timedelta(1)) == []
    assert spend_rows(spent, "")[0]["requests"] == 11
    assert spent.http.get("/v1/costs", headers={"x-tenant": "ann"}).status_code == 401
    assert spent.http.get("/fusebox/history").status_code == 401


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("by=user", 'not "user"'),
        ("from=01/02/2027", "must be a date"),
        ("to=2027-01-02T10:00", "must be a date"),
        ("from=2020-01-01", "kept for 92 days"),
        ("to=2020-01-01", "no date can be before"),
        ("from=2999-01-01", "which is after"),
        ("tenant=ann", "takes from, to and by"),
    ],
)
def test_a_query_that_cannot_be_met_names_its_cause(spent, query, message):
    reply = spent.http.get(f"/v1/costs?{query}", headers=ADMIN)
    assert reply.status_code == 400 and message in reply.json()["error"]["message"]


def test_the_command_prints_a_table_json_and_csv_whose_names_stay_text(spent):
    def spend(*args):
        return fusebox("spend", spent.url, *args, env=ENV)

    table = [line.split() for line in spend("--by", "team").stdout.splitlines()]
    assert [line[:2] for line in table] == [["TEAM", "REQUESTS"], ["search", "5"], ["-", "6"], ["TOTAL", "11"]]
    rows = spend_rows(spent, "day,tenant")
    assert exact(spend("--by", "day,tenant", "--json").stdout)["rows"] == rows
    cells = list(csv.DictReader(io.StringIO(spend("--by", "day", "--by", "tenant", "--csv").stdout)))
    assert {cell["tenant"] for cell in cells} == {"ann", "", "zoë", *(f"'{name}" for name in ODD_NAMES[:-1])}
    assert [(it["day"], Decimal(it["cost_usd"])) for it in cells] == [(it["day"], it["cost_usd"]) for it in rows]
    refused = spend("--from", "last week")
    assert refused.returncode == 1 and "must be a date" in refused.stderr


def test_a_name_that_a_spreadsheet_would_convert_is_marked_as_text_and_no_other(lab):
    converted, plain = ["TRUE", "mar-1", "1:30 PM", "1e5", "+a"], ["marketing-1", "may", "team 7", "a=b"]
    gateway = lab.gateway(chain(lab.provider(), **ACCESS), env=ENV)
    for name in converted + plain:
        gateway.chat(headers={"x-tenant": name})
    assert_spend_is_logged(gateway, at_least=9)
    cells = csv.DictReader(io.StringIO(fusebox("spend", gateway.url, "--by", "tenant", "--csv", env=ENV).stdout))
    assert {cell["tenant"] for cell in cells} == {*plain, *(f"'{name}" for name in converted)}


def test_the_minutes_add_up_to_the_log(spent):
    minutes, lines = exact(spent.http.get("/fusebox/history", headers=ADMIN).text)["minutes"], logged_lines(spent)
    totals = [sum(minute[name] for minute in minutes) for name in ("requests", "errors", "failovers", "cost_usd")]
    failovers = sum(line["outcome"] in ("failed_over", "resumed") for line in lines)
    assert totals == [11, 0, failovers, sum(line["cost_usd"] for line in lines)]
    answered = [line for line in lines if line["status"] == 200]
    waited = sum(line["first_token_ms"] if line["stream"] else line["duration_ms"] for line in answered)
    assert sum(minute["with_output"] for minute in minutes) == len(answered)
    assert 0 <= waited - sum(minute["latency_ms"] * minute["with_output"] for minute in minutes) < len(answered)


def test_five_thousand_tenants_each_have_their_own_sums(lab):
    names = [f"tenant-{number}" for number in range(5000)]
    tenants = {name: {"key_sha256": sha256(name.encode()).hexdigest(), "team": name[-1]} for name in names}
    config = chain(lab.provider(), tenants=tenants, teams={str(it): {} for it in range(10)}, admin_key_env="ADMIN_KEY")
    config["routes"]["other"] = ["a"]
    gateway = lab.gateway(config, env=ENV)
    flood(gateway, 7500, 32, lambda n: question(model="any" if n < 5000 else "other"), lambda n: names[n % 5000])
    assert_spend_is_logged(gateway, at_least=7500)


def test_an_incident_has_the_logs_counts_and_the_fallbacks_extra_cost(lab):
    usage = {"input": 1000, "output": 100}
    a, b = lab.provider("a", usage=usage), lab.provider("b", usage=usage)
    config = chain(a, b, **ACCESS, breaker={"failure_threshold": 3})
    config["targets"]["b"]["price"] = {"input": 3, "output": 10}
    config["routes"]["alone"] = ["a"]
    gateway = lab.gateway(config, env=ENV, workers=4)
    page = "<!DOCTYPE html><html><head><style>b{}</style><title>502 Bad Gateway</title></head><body><h1>Oh</h1>"
    a.always(status=502, body=page)
    for tenant, model in [("ann", "any")] * 5 + [("bob", "any")] * 2 + [("bob", "alone")] * 2:
        gateway.chat(model, headers={"x-tenant": tenant})
    assert [line["outcome"] for line in gateway.access_log(9)].count("failed_over") == 7

    def counted():
        history = exact(gateway.http.get("/fusebox/status", headers=ADMIN).text)["incident_history"]
        return history if sum(it["saved"] + it["lost"] for it in history) == 9 else None

    [incident] = wait_until(counted, "all requests to be counted")
    assert incident["tenants"] == [{"name": "ann", "saved": 5, "lost": 0}, {"name": "bob", "saved": 2, "lost": 2}]
    assert incident["routes"] == [{"name": "*", "saved": 7, "lost": 0}, {"name": "alone", "saved": 0, "lost": 2}]
    assert incident["extra_cost_usd"] == 7 * Decimal("0.0028")
    assert incident["causes"][0]["words"] == "502 Bad Gateway"
    assert incident["started"] <= min(line["time"] for line in gateway.access_log())
    status = fusebox("status", gateway.url, env=ENV).stdout
    assert "Tenants: ann, bob. The fallbacks cost $0.019600 more than usual." in status
