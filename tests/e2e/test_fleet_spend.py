"""Three Envoys share tenants' limits and spend, and count each dollar once whatever fails."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from decimal import Decimal
from hashlib import sha256

import httpx2
import pytest

from harness import fault, flood, question, trap_module, wait_until
from harness.fleet import (
    Redis,
    costs,
    fleet_config,
    fleet_health,
    join,
    spread,
    start_fleet,
    wait_for_fleet,
    wait_for_syncs,
)
from harness.writer import PRICE, Writer

ONE_DOLLAR = {"input": 1000, "output": 0}
TENANTS = {
    "*": {"budget": {"usd": 2, "per": "month"}},
    "budget": {"budget": {"usd": 3, "per": "month"}},
    "reserving": {"budget": {"usd": 3, "per": "month"}},
    "requests": {"requests_per_minute": 2},
    "tokens": {"tokens_per_minute": 1000},
    **{
        name: {"budget": {"usd": 1_000_000, "per": "month"}}
        for name in ["summed", "retried", "silent", "killed", "emptied", "rolled-back", "reloaded", "load"]
    },
}


def configuration(provider):
    targets = {
        "a": {"baseline_price": {"input": 3000, "output": 0}},
        "dear": {"price": {"input": 1000, "output": 1000}},
    }
    return fleet_config(provider, targets, tenants=TENANTS, tenant_from={"header": "x-tenant"})


@pytest.fixture(scope="module")
def fleet(module_lab):
    provider = module_lab.provider(usage=ONE_DOLLAR)
    server = Redis(module_lab, "--appendonly", "yes")
    return start_fleet(module_lab, server, provider, [configuration(provider)] * 3)


@pytest.fixture
def gateways(fleet):
    wait_for_fleet(fleet.gateways)
    return fleet.gateways


def ask(gateway, tenant, route="a", **fields):
    return gateway.chat(route, headers={"x-tenant": tenant}, **fields)


def spend(gateways, tenant):
    """A dollar on each."""
    assert [ask(gateway, tenant).status_code for gateway in gateways] == [200] * len(gateways)


def spent(gateway, tenant):
    return costs(gateway)["by_tenant"][tenant]["budget"]["spent_usd"]


def usage(gateway, tenant):
    return gateway.http.get("/v1/usage", headers={"x-tenant": tenant}).json()


def assert_all_settle_on(gateways, tenant, dollars):
    wait_for_fleet(gateways)
    with suppress(AssertionError):
        wait_until(lambda: all(spent(gateway, tenant) >= dollars for gateway in gateways))
    spread(gateways)
    assert [spent(gateway, tenant) for gateway in gateways] == [dollars] * len(gateways)


@contextmanager
def load(gateways, tenant):
    """Yields the statuses that each gateway has given so far. A gateway that was stopped is left alone."""
    statuses = [[] for _ in gateways]
    enough = threading.Event()

    def client(gateway, seen):
        while not enough.wait(0.02):
            try:
                seen.append(ask(gateway, tenant).status_code)
            except httpx2.TransportError:
                if gateway.stopped:
                    return
                raise

    with ThreadPoolExecutor(len(gateways)) as pool:
        clients = [pool.submit(client, *pair) for pair in zip(gateways, statuses, strict=True)]
        try:
            wait_until(lambda: all(len(seen) >= 10 for seen in statuses), "the load to begin")
            yield statuses
        finally:
            enough.set()
    for each in clients:
        each.result()
    assert {status for seen in statuses for status in seen} == {200}


def test_the_cost_summary_covers_the_fleet(gateways):
    spread(gateways)
    before = costs(gateways[0])
    spend(gateways + gateways[:1], "summed")
    spread(gateways)
    after = costs(gateways[2])
    assert after["total_cost_usd"] - before["total_cost_usd"] == 4
    assert after["savings_usd"] - before["savings_usd"] == 8
    assert after["by_model"]["a"]["tokens"]["input"] - before["by_model"]["a"]["tokens"]["input"] == 4000
    assert after["by_tenant"]["summed"]["total_cost_usd"] == 4
    for other in gateways[:2]:
        assert {**costs(other), "since": None} == {**after, "since": None}


def test_a_budget_is_spent_once_for_the_fleet(gateways):
    spend(gateways, "budget")
    spread(gateways)
    assert [ask(gateway, "budget").json()["error"]["code"] for gateway in gateways] == ["budget_exceeded"] * 3


def test_each_unlisted_tenant_has_a_budget_of_its_own_across_the_fleet(gateways):
    name = 'a: "tenant" {x}'
    spend(gateways[:2], name)
    spread(gateways)
    assert [ask(gateway, name).status_code for gateway in gateways] == [402] * 3
    assert costs(gateways[2])["by_tenant"]["*"]["total_cost_usd"] == 2
    spend(gateways[2:], "another")


def test_a_request_in_flight_holds_its_part_of_the_budget_on_every_instance(fleet, gateways):
    target = fleet.provider.for_model("dear")
    target.always(usage={"input": 10, "output": 0})
    target.once(usage={"input": 10, "output": 0}, fault=fault("pause", "before_headers", gate="dear"))
    with ThreadPoolExecutor(2) as pool:
        held = pool.submit(ask, gateways[0], "reserving", "dear", max_tokens=2000)
        try:
            target.wait_for(active=1)
            spread(gateways)
            assert usage(gateways[1], "reserving")["budget"]["reserved_usd"] > 2
            waiting = pool.submit(ask, gateways[1], "reserving", "dear", max_tokens=2000)
            spread(gateways)
            assert target.counts().requests == 1
        finally:
            target.release("dear")
    assert [held.result().status_code, waiting.result().status_code] == [200, 200]


@pytest.mark.slow
def test_a_burst_on_every_instance_at_once_stays_within_the_fleets_bound(lab):
    model = Writer(lab, wants=60_000)
    tenants = {"team": {"key_sha256": sha256(b"team").hexdigest(), "budget": {"usd": 5, "per": "day"}}}
    config = fleet_config(model.provider, {"any": {"price": PRICE}}, tenants=tenants)
    gateways = start_fleet(lab, Redis(lab), model.provider, [config] * 3).gateways
    with ThreadPoolExecutor() as pool:
        bursts = [pool.submit(flood, each, 16, 16, lambda _: question(), lambda _: "team") for each in gateways]
        wait_until(lambda: model.billed() > 2, "much of the budget to be reserved")
        model.go.set()
    assert {answer.status for burst in bursts for answer in burst.result()} == {200, 402}
    one_usual_answer = Decimal("0.103")
    assert Decimal("4.9") < model.billed() <= 5 + 2 * one_usual_answer


def test_rates_are_fleet_wide(gateways):
    spend(gateways[:2], "requests")
    assert ask(gateways[0], "tokens", max_tokens=1).status_code == 200
    spread(gateways)
    assert ask(gateways[2], "requests").json()["error"]["code"] == "rate_limit_exceeded"
    long_prompt = [{"role": "user", "content": "word " * 700}]
    assert ask(gateways[2], "tokens", messages=long_prompt).json()["error"]["code"] == "rate_limit_exceeded"


def test_a_batch_whose_reply_is_lost_counts_once(fleet, gateways):
    wire = fleet.wires[0]
    with wire.broken("lose_replies"):
        spend(gateways[:1], "retried")
        wait_until(lambda: wire.lost_replies >= 3, "the batch to be sent three times")
        assert fleet.redis.record("tenant:retried")["sums"]["cost"] == 10**9
        spend(gateways, "retried")
    assert_all_settle_on(gateways, "retried", 4)


def test_an_instance_serves_while_redis_hangs_and_says_so(fleet, gateways):
    lonely = gateways[1]
    with fleet.wires[1].broken("silent"):
        lonely.wait_for_stat("fusebox_fleet_connected", 0)
        health = lonely.http.get("/v1/health?strict=1")
        assert (health.status_code, health.json()["status"]) == (200, "degraded")
        assert health.json()["fleet"]["state"] == "disconnected"
        wait_until(lambda: "fleet: disconnected from Redis (no answer in time)" in lonely.log())
        assert lonely.stat("fusebox_fleet_syncs_total", outcome="failed") > 0
        spend([lonely] * 2 + gateways[:1], "silent")
        assert spent(lonely, "silent") == 2
    assert_all_settle_on(gateways, "silent", 3)
    assert lonely.http.get("/v1/health").json()["status"] == "healthy"


def test_killing_redis_under_load_fails_no_request_and_changes_no_total(fleet, gateways):
    with load(gateways, "killed") as statuses:
        fleet.redis.kill()
        wait_until(lambda: all(fleet_health(gateway)["state"] == "disconnected" for gateway in gateways))
        fleet.redis.start()
        wait_for_fleet(gateways)
    assert_all_settle_on(gateways, "killed", sum(map(len, statuses)))


def test_an_emptied_redis_gets_its_totals_back(fleet, gateways):
    with load(gateways, "emptied") as statuses:
        for _ in range(3):
            fleet.redis.client.flushall()
            wait_for_syncs(gateways, 4)
    total = sum(map(len, statuses))
    assert_all_settle_on(gateways, "emptied", total)
    assert fleet.redis.record("tenant:emptied")["sums"]["cost"] == total * 10**9
    wait_until(lambda: "fleet: Redis has lost data" in gateways[0].log())


def test_a_redis_that_goes_back_to_a_snapshot_gets_its_totals_back(fleet, gateways):
    client = fleet.redis.client
    spend(gateways, "rolled-back")
    spread(gateways)
    client.eval("for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', key, key, 'DB', 1) end", 0)
    spend(gateways, "rolled-back")
    spread(gateways)
    client.swapdb(0, 1)
    spend(gateways, "rolled-back")
    assert_all_settle_on(gateways, "rolled-back", 9)


def test_a_changed_configuration_changes_no_total(fleet, gateways):
    with load(gateways, "reloaded") as statuses:
        for threshold in (6, 7):
            gateways[0].reconfigure({**configuration(fleet.provider), "breaker": {"failure_threshold": threshold}})
            wait_for_syncs(gateways[:1], 2)
    assert_all_settle_on(gateways, "reloaded", sum(map(len, statuses)))


def test_every_key_has_the_prefix_the_version_and_an_expiry(fleet, gateways):
    spend(gateways, "load")
    spread(gateways)
    keys = fleet.redis.client.keys()
    assert {key.split(":")[2] for key in keys} == {"records", "changes", "instances", "leases", "batch", "history"}
    assert all(key.startswith("fusebox:v1:") and fleet.redis.client.ttl(key) > 0 for key in keys)


@pytest.mark.slow
def test_spend_outlives_a_trap_a_crash_and_a_restart_of_every_instance(lab):
    provider, server = lab.provider(usage=ONE_DOLLAR), Redis(lab)
    config = configuration(provider)
    trapping = join(lab, config, server.url, mode="run", workers=1, module=trap_module(), allow_traps=True)
    crashing = join(lab, config, server.url, own_process=True)
    steady = join(lab, config, server.url, mode="run")
    wait_for_fleet([trapping, crashing, steady])

    spend([trapping] * 3, "reloaded")
    with suppress(httpx2.TransportError):
        trapping.chat("a", headers={"x-fusebox-test-trap": "1"})
    wait_until(lambda: ask(trapping, "reloaded").status_code == 200, "the VM to be reloaded")
    assert_all_settle_on([trapping, crashing, steady], "reloaded", 4)

    with load([trapping, crashing, steady], "load") as statuses:
        safe = len(statuses[1])
        wait_for_syncs([crashing], 2)
        crashing.stopped = True
        crashing.process.kill()
        wait_for_fleet([trapping, steady])
    spread([trapping, steady])
    counted = spent(steady, "load")
    # The crash may have come between a request's bill and its answer.
    assert safe <= counted - len(statuses[0]) - len(statuses[2]) <= len(statuses[1]) + 1

    for gateway in (trapping, steady):
        spend([gateway], "load")
        gateway.stop()
    successor = join(lab, config, server.url)
    assert_all_settle_on([successor], "load", counted + 2)
    assert costs(successor)["total_cost_usd"] == counted + 6
