"""`fusebox maintenance`, and what a fleet shares of it and of each model's breaker."""

import json
import time
from pathlib import Path

import pytest

from harness import Lab, chain, fusebox, wait_until
from harness.fleet import ADMIN, Redis, fleet_config, join, spread, target_status, wait_for_fleet

KEY = {"FUSEBOX_ADMIN_KEY": "admin-key"}


def maintain(gateway, *args):
    return fusebox("maintenance", f"127.0.0.1:{gateway.port}", *args, env=KEY)


def left(gateway, model="any"):
    return gateway.chat(model).headers.get("x-fusebox-failover")


def test_one_command_takes_a_provider_out_and_one_puts_it_back(lab: Lab):
    config = chain(*lab.providers("a", "b"), admin_key_env="FUSEBOX_ADMIN_KEY", alerts={"open_for": 0})
    config["routes"]["only"] = ["a/other model"]
    gateway = lab.gateway(config, env=KEY)
    reason = 'Neue GPUs & <b>"größer"</b> 100%+'
    begun = maintain(gateway, "--provider", "a", "--reason", reason, "--for", "2h")
    assert begun.stdout.startswith("Out until 20") and begun.stdout.endswith(": a, a/other model\n")
    assert "no target is left for these routes: only" in begun.stderr
    assert left(gateway) == "a=maintenance"
    assert target_status(gateway, "a")["maintenance"]["reason"] == reason
    gateway.wait_for_stat("fusebox_maintenance", 1, target="a")
    shown = fusebox("status", f"127.0.0.1:{gateway.port}", env=KEY).stdout
    assert reason in shown and "ALERT" not in shown

    assert maintain(gateway, "--target", "a/other model", "--end").stdout.startswith("Still out")
    assert maintain(gateway, "--provider", "a", "--end").stdout == "In service: a, a/other model\n"
    assert left(gateway) is None

    assert maintain(gateway, "--target", "a", "--reason", "Brief", "--for", "1").stdout.startswith("Out until")
    wait_until(lambda: left(gateway) is None, "its end")
    for mistake, words in [
        (["--provider", "z"], "No target has a provider"),
        (["--target", "a", "--for", "soon"], "not a duration"),
    ]:
        refused = maintain(gateway, *mistake, "--reason", "x")
        assert refused.returncode == 1 and words in refused.stderr
    with_body = gateway.http.post("/fusebox/targets/a/maintenance?reason=x", headers=ADMIN, json={"for": "1h"})
    assert (with_body.status_code, gateway.http.post("/fusebox/targets/a/maintenance?reason=x").status_code) == (
        400,
        401,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("order", "stays_firing"), [("maintenance?reason=Looking", False), ("open", True)])
def test_an_incident_keeps_its_cause_when_its_target_is_taken_out(lab: Lab, order, stays_firing):
    a, b = lab.provider("a", status=503, body='{"error": {"message": "Out of GPUs"}}'), lab.provider("b")
    gateway = lab.gateway(chain(a, b, admin_key_env="FUSEBOX_ADMIN_KEY", alerts={"open_for": 0}), env=KEY)

    def report():
        return gateway.http.get("/fusebox/status", headers=ADMIN).json()

    wait_until(lambda: left(gateway) == "a=open")
    wait_until(lambda: report()["incidents"] and report()["incident_history"], "an alert")
    assert gateway.http.post(f"/fusebox/targets/a/{order}", headers=ADMIN).status_code == 200
    if stays_firing:
        wait_until(lambda: "forced" in str(report()["incidents"]), "the alert to tell of the order")
    else:
        wait_until(lambda: not report()["incidents"], "the alert to end")
    cause = report()["incident_history"][0]["causes"][0]
    assert ("HTTP 503" in cause["text"], cause["words"]) == (True, "Out of GPUs")


@pytest.fixture(scope="module")
def fleet(module_lab):
    server, provider = Redis(module_lab), module_lab.provider()
    # The sample is what users have stored. Never change it: a later format gets a sample of its own.
    records = json.loads((Path(__file__).parent / "stored/fleet_v1_maintenance.json").read_text())
    server.client.hset("fusebox:v1:records", mapping={name: json.dumps(record) for name, record in records.items()})
    version = int(time.time() * 1e6)
    server.client.hset("fusebox:v1:records", "fleet", json.dumps({"version": version}))
    server.client.zadd("fusebox:v1:changes", {"maintenance": version})
    config = fleet_config(provider, {"a": {}, "b": {}, "any": {"model": "*"}})
    config["routes"]["*"] = config["routes"].pop("any")
    gateways = [join(module_lab, config, server.url) for _ in range(2)]
    wait_for_fleet(gateways)
    spread(gateways)
    return server, provider, gateways


def test_a_fleet_shares_maintenance_and_restores_it_to_redis(fleet):
    server, _, (one, other) = fleet
    assert target_status(other, "a")["maintenance"]["reason"] == "New GPUs"
    maintain(one, "--target", "b", "--reason", "Shared")
    maintain(other, "--target", "a", "--end")
    wait_until(lambda: (left(other, "b"), left(one, "a")) == ("b=maintenance", None))
    server.client.flushall()
    wait_until(lambda: server.record("maintenance").get("entries", {}).get("target:b"), "Redis to have it again")
    maintain(other, "--target", "b", "--end")
    wait_until(lambda: left(one, "b") is None)


def test_a_fleet_shares_each_models_breaker(fleet):
    _, provider, (one, other) = fleet
    provider.for_model("opus").always(status=529)
    wait_until(lambda: left(one, "opus") == "any=open")
    one.http.post("/fusebox/targets/any/open?model=haiku", headers=ADMIN)
    spread([one, other])
    assert [left(other, model) for model in ("opus", "haiku", "sonnet")] == ["any=open", "any=open", None]
