"""Mixed traffic while providers fail at random, clients hang up, keys change and the configuration reloads.

`make soak` sets FUSEBOX_SOAK_REQUESTS for a long run, and FUSEBOX_SOAK_SEED picks other faults.
"""

import os
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product

import pytest

import soaking
from harness import PATHS, question, wait_until
from harness.dns import name_server
from harness.fleet import ADMIN
from harness.tasks import TaskProvider
from soaking import GROUPS, LAST_PRICE, POOR_BUDGET_USD, TENANTS
from spending import assert_spend_is_logged, logged_lines

# For each placement.
REQUESTS = int(os.environ.get("FUSEBOX_SOAK_REQUESTS", 2000))
SEED = int(os.environ.get("FUSEBOX_SOAK_SEED", 1))
ROUNDS = 4 if REQUESTS < 10_000 else 10
# In thousandths of the requests.
CLIENTS = {soaking.over_http1: 898, soaking.over_http2: 20, soaking.hanging_up: 50, soaking.reading_slowly: 2}
CLIENTS |= {soaking.conversing: 10, soaking.with_own_keys: 10}
TASKS_SHARE = 10


@pytest.mark.slow
@pytest.mark.timeout(600 + REQUESTS // 20)
@pytest.mark.parametrize("mode", ["run", "drop_in"])
def test_no_client_sees_an_error_while_one_target_is_healthy(lab, mode):
    providers = a, *_ = lab.providers(*soaking.APIS_OF)
    views = {(group, each.name): each.for_model(f"{group}-{each.name}") for group, each in product(GROUPS, providers)}
    for (group, _), view in views.items():
        view.always(**GROUPS[group])
    others = [a.for_model(model) for model in ("own", *soaking.PASSED)]
    for view in others:
        view.always(**GROUPS["loose"])
    for_tasks = [TaskProvider(lab, name) for name in ("flaky", "steady")]
    clients = CLIENTS | {soaking.asking_for_tasks(*for_tasks): TASKS_SHARE}
    locked_out = a.for_model("locked-out")
    a.for_model("long").always(text=soaking.LONG_TEXT)
    untrusted = lab.provider("untrusted", tls_names=["127.0.0.1"])
    unusable = {"locked-out": a.url, "refusing": lab.dead_provider("refusing").url, "untrusted": untrusted.url}
    key_file = lab.directory / "key"
    key_file.write_text("the-key-of-round-0")
    rng, share, seen, memory = random.Random(SEED), REQUESTS // ROUNDS, 0, []

    with name_server() as names:
        # Only a configuration that the test can edit is given a host name, so that no query leaves loopback.
        options = {"edit": names.serve} if mode == "drop_in" else {}
        unusable |= {"nameless": "http://no-such-name.test/v1"} if options else {}
        configuration = partial(soaking.configuration, providers, for_tasks, unusable, key_file)
        gateway = lab.gateway(configuration(0), mode=mode, workers=4, env={"ADMIN_KEY": "admin-key"}, **options)
        for number in range(1, ROUNDS + 1):
            locked_out.always(**rng.choice(soaking.LASTING))
            for (group, name), view in views.items():
                if name != "c":
                    view.script([soaking.behaviour(rng, group) for _ in range(share // (2 if group == "exact" else 4))])
            for view in others:
                view.script([soaking.behaviour(rng, "loose") for _ in range(share // 50)])
            with ThreadPoolExecutor(len(clients)) as pool:
                seeded = [(client, random.Random(rng.random()), part) for client, part in clients.items()]
                running = [pool.submit(client, gateway, own, share * part // 1000) for client, own, part in seeded]
                (lab.directory / "new-key").write_text(f"the-key-of-round-{number}")
                (lab.directory / "new-key").replace(key_file)
                if mode == "run":
                    gateway.reconfigure(configuration(number))
            results = [result for client in running for result in client.result()]
            assert [wrong for wrong in results if wrong][:3] == []
            seen += len(results)
            memory.append(gateway.resident_bytes())
        assert not options or "no-such-name.test" in names.asked

    def key_in_use():
        gateway.http.post(PATHS["chat"], json=question(model="long"), headers={"authorization": f"Bearer {TENANTS[0]}"})
        asked.append(1)
        return a.for_model("long").requests()[-1].headers["authorization"]

    asked = []
    wait_until(lambda: key_in_use() == f"Bearer the-key-of-round-{ROUNDS}", "the last key to be used")
    assert_nothing_is_held(gateway, views)
    assert_calls_and_money_add_up(gateway, views)
    assert_budgets_held(gateway)
    assert_history_adds_up(gateway)
    assert_every_trouble_was_met(gateway, unusable)
    outcomes = Counter()
    for labels, count in gateway.samples("fusebox_requests_total"):
        outcomes[labels["outcome"]] += int(count)
    print(f"\n{dict(+outcomes)}; resident MB after each round: {[size >> 20 for size in memory]}")
    assert set(+outcomes) - {"failed"} == {"ok", "failed_over", "resumed", "cancelled", "rejected"}
    log_lines = gateway.output("stdout").splitlines()
    assert sum(b'"tenant":"poor"' in it and b'"outcome":"failed",' in it for it in log_lines) == outcomes["failed"]
    assert seen <= outcomes.total() <= REQUESTS + 5 * ROUNDS + len(asked)
    assert memory[-1] < max(memory[: ROUNDS // 2]) * 1.15


def usage_of(gateway, tenant):
    return gateway.http.get("/v1/usage", headers={"authorization": f"Bearer {tenant}"}).json()


def assert_nothing_is_held(gateway, views):
    gateway.wait_for_stat("fusebox_in_flight", 0)
    wait_until(lambda: not any(view.counts().active for view in views.values()), "every call to end")
    wait_until(lambda: not any(usage_of(gateway, it)["budget"]["reserved_usd"] for it in TENANTS), "nothing reserved")
    gateway.wait_until_at_rest()


def assert_every_trouble_was_met(gateway, unusable):
    assert gateway.stat("fusebox_hedges_total") > 0
    assert any(gateway.envoy_stats(r".*_flow_control_paused_reading_total").values())
    for target in unusable:
        assert gateway.stat("fusebox_attempts_total", target=target) > 0
        assert gateway.stat("fusebox_attempts_total", target=target, outcome="ok") == 0


def assert_budgets_held(gateway):
    spent = {tenant: usage_of(gateway, tenant)["budget"]["spent_usd"] for tenant in TENANTS}
    for tenant, usd in spent.items():
        assert round(usd * 10**9) == gateway.stat("fusebox_tenant_cost_nanousd_total", tenant=tenant)
    assert usage_of(gateway, "poor")["team"]["spent_this_month_usd"] == pytest.approx(sum(spent.values()), abs=1e-10)
    # A request reserves for one attempt, and may need several.
    assert 0 < spent["poor"] <= 2 * POOR_BUDGET_USD


def assert_history_adds_up(gateway):
    assert_spend_is_logged(gateway)
    minutes = gateway.http.get("/fusebox/history", headers=ADMIN).json()["minutes"]
    saved = sum(gateway.stat("fusebox_requests_total", outcome=it) for it in ("failed_over", "resumed"))
    assert sum(minute["failovers"] for minute in minutes) == saved
    incidents = gateway.http.get("/fusebox/status", headers=ADMIN).json()["incident_history"]
    assert 0 < sum(incident["saved"] for incident in incidents) <= saved


def assert_calls_and_money_add_up(gateway, views):
    for (group, name), view in views.items():
        target, calls = f"{group}-{name}", view.counts().requests
        attempts, checks = (gateway.stat(f"fusebox_{kind}_total", target=target) for kind in ("attempts", "checks"))
        unsure = sum(gateway.stat("fusebox_attempts_total", target=target, outcome=it) for it in ("cancelled", "reset"))
        assert attempts - unsure <= calls <= attempts + checks, target
        assert group != "exact" or gateway.stat("fusebox_attempts_total", target=target, outcome="cancelled") == 0

        if soaking.has_fixed_price(group, name):
            counted = {kind: gateway.stat("fusebox_tokens_total", target=target, type=kind) for kind in LAST_PRICE}
            cost = 1000 * sum(counted[kind] * price for kind, price in LAST_PRICE.items())
            assert gateway.stat("fusebox_cost_nanousd_total", target=target) == cost > 0, target
            # A provider reports nothing for a call that is cancelled, and the gateway estimates it.
            assert group not in ("exact", "billed") or counted.items() <= view.counts().tokens.items(), target

    spent, on_checks = (gateway.stat(f"fusebox_{kind}_nanousd_total") for kind in ("cost", "checks"))
    assert gateway.stat("fusebox_tenant_cost_nanousd_total") == spent - on_checks

    def logged():
        usage_of(gateway, TENANTS[0])
        return sum(line["cost_usd"] or 0 for line in logged_lines(gateway)) * 10**9

    wait_until(lambda: logged() == spent, "the access log to add up to the stats")
