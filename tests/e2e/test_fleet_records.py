"""Records that were in Redis before the gateway came: those of a dead instance, and those that do not decode."""

import json
from pathlib import Path

import pytest

from harness import wait_until
from harness.fleet import Redis, fleet_config, fleet_health, join, wait_for_fleet, wait_for_syncs

RECORDS = "fusebox:v1:records"
DAMAGED = '{"sums": {"cost": 4'


@pytest.fixture(scope="module")
def fleet(module_lab):
    server = Redis(module_lab)
    tenants = {"tenant_from": {"header": "x-tenant"}, "tenants": {"*": {"budget": {"usd": 50, "per": "month"}}}}
    gateway = join(module_lab, fleet_config(module_lab.provider(), {"a": {}}, **tenants), server.url)
    wait_for_fleet([gateway])
    return server, gateway


def bury(server, instance):
    server.client.zadd("fusebox:v1:instances", {instance: 1})
    server.client.zadd("fusebox:v1:leases", {instance: 2})
    wait_until(lambda: server.client.zscore("fusebox:v1:leases", instance) is None, "the instance to be given up")


def test_what_a_dead_instance_held_in_format_v1_is_released(fleet):
    """The sample is what users have stored. Never change it: a later format gets a sample of its own."""
    server, _ = fleet
    records = json.loads((Path(__file__).parent / "stored/fleet_v1_held.json").read_text())
    server.client.hset(RECORDS, mapping={name: json.dumps(record) for name, record in records.items()})
    bury(server, "00112233aabbccdd")
    account = server.record("tenant:acme")
    assert (account["reserved"], account["sums"]) == (1_000_000_000, {"cost": 5})
    assert not server.client.hexists(RECORDS, "held:00112233aabbccdd")


def test_a_damaged_record_is_reported_and_left_while_the_others_go_on(fleet):
    server, gateway = fleet
    damaged = {"tenant:ann": DAMAGED, "tenant:list": '["x"]', "tenant:text": '{"sums": "x"}', "held:dead": DAMAGED}
    server.client.hset(RECORDS, mapping=damaged)
    bury(server, "dead")
    for tenant in ["ann", "list", "text", "bob"]:
        assert gateway.chat("a", headers={"x-tenant": tenant}).status_code == 200
    wait_until(lambda: server.record("tenant:bob").get("sums", {}).get("cost"), "bob's spend to reach Redis")
    wait_for_syncs([gateway], 2)

    assert server.client.hmget(RECORDS, list(damaged)) == list(damaged.values())
    assert gateway.stat("fusebox_unreadable_records_total") >= len(damaged)
    wait_until(lambda: gateway.http.get("/v1/health").json()["status"] == "degraded", "health to say so")
    for name in damaged:
        wait_until(lambda name=name: f'the record "{name}" in Redis cannot be read' in gateway.log(), name)


def test_a_damaged_fleet_record_stops_the_sync_and_is_named(fleet):
    server, gateway = fleet
    sound = server.client.hget(RECORDS, "fleet")
    server.client.hset(RECORDS, "fleet", DAMAGED)
    wait_until(lambda: "the record fleet cannot be read" in gateway.log(), "the log to name the record")
    assert fleet_health(gateway)["state"] == "disconnected"
    assert gateway.chat("a", headers={"x-tenant": "bob"}).status_code == 200
    assert server.client.hget(RECORDS, "fleet") == DAMAGED

    server.client.hset(RECORDS, "fleet", sound)
    wait_for_fleet([gateway])
