"""Three Envoys whose clocks differ by seconds agree on times, and say each alert once."""

import time
from datetime import datetime

import pytest

from harness import Lab, wait_until
from harness.clock import skewed_clock
from harness.fleet import (
    ADMIN,
    Fleet,
    Redis,
    Wire,
    costs,
    fleet_config,
    fleet_health,
    join,
    spread,
    target_status,
    wait_for_fleet,
    wait_for_syncs,
)
from harness.webhook import FIRING, RESOLVED, Webhook

SKEWS = [0, 40, -40]
# A wrong clock takes a process of its own.
SKEWED = pytest.param(SKEWS, id="skewed", marks=pytest.mark.slow)
only_skewed = pytest.mark.parametrize("skews", [SKEWED], indirect=True)


@pytest.fixture(scope="module", params=[SKEWED, pytest.param([0, 0, 0], id="agreed")])
def skews(request):
    return request.param


@pytest.fixture(scope="module")
def fleet_lab(skews, tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def hook(fleet_lab):
    return Webhook(fleet_lab)


@pytest.fixture(scope="module")
def running(fleet_lab, skews, hook):
    provider, server = fleet_lab.provider(usage={"input": 1000, "output": 0}), Redis(fleet_lab)
    config = fleet_config(
        provider,
        {name: {} for name in ["plain", "down", "lost", "alone", "shared", "late", "rested", "turns"]},
        breaker={"failure_threshold": 1, "recovery_timeout": "1h", "jitter": 0},
        alerts={"webhook_url_env": "HOOK", "open_for": 0},
        tenant_from={"header": "x-tenant"},
        tenants={"*": {}, "thrifty": {"budget": {"usd": 3.5, "per": "month"}}, "slow": {"requests_per_minute": 2}},
    )
    wires = [Wire(fleet_lab, server.port) for _ in skews]
    clocks = [skewed_clock(fleet_lab.directory, skew) if skew else {} for skew in skews]
    gateways = [
        join(fleet_lab, config, wire.url, {"HOOK": hook.url, **clock}, own_process=bool(clock))
        for wire, clock in zip(wires, clocks, strict=True)
    ]
    return Fleet(server, wires, gateways, provider)


@pytest.fixture
def fleet(running):
    wait_for_fleet(running.gateways)
    return running


def ask(gateway, route="plain", tenant="anyone"):
    return gateway.chat(route, headers={"x-tenant": tenant}, max_tokens=1)


def force(gateway, target, order):
    assert gateway.http.post(f"/fusebox/targets/{target}/{order}", headers=ADMIN).status_code == 200


def wait_for_incident(gateways, key):
    def has_it(gateway):
        return key in [each["key"] for each in gateway.http.get("/fusebox/status", headers=ADMIN).json()["incidents"]]

    wait_until(lambda: all(map(has_it, gateways)), f"each instance to know of {key}")
    spread(gateways)


@only_skewed
def test_the_clocks_do_differ(fleet):
    for gateway, skew in zip(fleet.gateways, SKEWS, strict=True):
        ask(gateway)
        logged = datetime.fromisoformat(gateway.access_log(1)[-1]["time"]).timestamp()
        assert logged - time.time() == pytest.approx(skew, abs=15)


@only_skewed
def test_a_rest_is_as_long_on_every_clock(fleet):
    fleet.provider.for_model("rested").once(status=429, headers={"retry-after": "200"})
    ask(fleet.gateways[1], "rested")
    spread(fleet.gateways)
    assert all(180_000 < target_status(each, "rested")["next_probe_ms"] < 202_000 for each in fleet.gateways)


@only_skewed
def test_the_later_order_wins_though_its_clock_is_behind(fleet):
    _, ahead, behind = fleet.gateways
    for gateway, order in [(ahead, "close"), (behind, "auto")]:
        force(gateway, "turns", order)
        spread(fleet.gateways)
    assert [target_status(each, "turns")["forced"] for each in fleet.gateways] == [None] * 3


@only_skewed
def test_a_clock_that_is_ahead_refills_no_rate(fleet):
    _, ahead, behind = fleet.gateways
    assert [ask(behind, tenant="slow").status_code for _ in range(2)] == [200, 200]
    spread(fleet.gateways)
    assert ask(ahead, tenant="slow").status_code == 429


def test_an_outage_is_one_alert_and_one_resolution(fleet, hook):
    fleet.provider.for_model("down").always(status=500)
    for gateway in fleet.gateways:
        ask(gateway, "down")
    wait_for_incident(fleet.gateways, "breaker_open/down")
    hook.wait_for("down", FIRING)
    force(fleet.gateways[2], "down", "close")
    hook.wait_for("down", FIRING, RESOLVED)
    spread(fleet.gateways)
    assert hook.about("down") == [FIRING, RESOLVED]


def test_a_budget_that_no_instance_spent_alone_alerts_once(fleet, hook):
    assert [ask(gateway, tenant="thrifty").status_code for gateway in fleet.gateways] == [200] * 3
    wait_for_incident(fleet.gateways, "budget_low/thrifty")
    hook.wait_for("thrifty", ("firing", "budget_low"))
    assert [costs(each)["by_tenant"]["thrifty"]["budget"]["spent_usd"] for each in fleet.gateways] == [3] * 3


def test_an_emptied_redis_repeats_no_alert(fleet, hook):
    force(fleet.gateways[0], "lost", "open")
    wait_for_incident(fleet.gateways, "breaker_open/lost")
    fleet.redis.client.flushall()
    wait_until(lambda: "breaker_open/lost" in fleet.redis.record("alerts"))
    wait_for_syncs(fleet.gateways, 4)
    force(fleet.gateways[1], "lost", "auto")
    hook.wait_for("lost", FIRING, RESOLVED)


def test_an_instance_without_redis_speaks_for_itself_and_nobody_repeats_it(fleet, hook):
    first, lonely, last = fleet.gateways

    def disconnections():
        return sum(each.log().count("fleet: disconnected from Redis") for each in (first, last))

    before = disconnections()
    with fleet.wires[1].broken("cut"):
        wait_until(lambda: fleet_health(lonely)["state"] == "disconnected")
        force(lonely, "alone", "open")
        hook.wait_for("alone", FIRING)
    wait_for_incident(fleet.gateways, "breaker_open/alone")
    force(first, "alone", "auto")
    wait_until(lambda: RESOLVED in hook.about("alone"))
    *firings, ending = hook.about("alone")
    assert (set(firings), ending) == ({FIRING}, RESOLVED)
    # An instance that a busy machine stalls for seconds counts as cut off, and rightly sends its own alert.
    assert len(firings) <= 1 + disconnections() - before


def test_an_instance_without_redis_resolves_nothing_for_the_others(fleet, hook):
    lonely = fleet.gateways[1]
    force(fleet.gateways[0], "shared", "open")
    wait_for_incident(fleet.gateways, "breaker_open/shared")
    with fleet.wires[1].broken("cut"):
        wait_until(lambda: fleet_health(lonely)["state"] == "disconnected")
        force(lonely, "shared", "auto")
        wait_until(lambda: "alert resolved breaker_open/shared" in lonely.log())
        wait_for_syncs(fleet.gateways[:1], 4)
        assert hook.about("shared") == [FIRING]
    hook.wait_for("shared", FIRING, RESOLVED)


def test_a_resolution_never_overtakes_an_alert_that_is_being_retried(fleet, hook):
    hook.script["late"] = [503] * 7
    force(fleet.gateways[0], "late", "open")
    wait_until(lambda: hook.about("late"))
    force(fleet.gateways[0], "late", "auto")
    hook.wait_for("late", *[FIRING] * 8, RESOLVED)
