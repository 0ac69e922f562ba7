"""Three Envoys share their breakers and their slots through a real Redis."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import fault, free_port, fusebox, in_parallel, wait_until
from harness.fleet import (
    ADMIN,
    SYNC_SECONDS,
    Redis,
    fleet_config,
    fleet_health,
    spread,
    start_fleet,
    target_status,
    wait_for_fleet,
    wait_for_syncs,
)

QUICK = {"breaker": {"recovery_timeout": "1s", "max_recovery_timeout": "1s"}}
TARGETS = {
    **{name: {} for name in ["opened", "rested", "forced", "emptied", "late", "islanded", "barred"]},
    "closed": QUICK,
    "unreachable": QUICK,
    "proxied": QUICK,
    "sole": QUICK,
    "probed": {"breaker": {**QUICK["breaker"], "half_open_max_calls": 2}},
    "capped": {"max_concurrency": 7},
    "single": {"max_concurrency": 1},
}


@pytest.fixture(scope="module")
def fleet(module_lab):
    """The second instance alone cannot reach `unreachable` and `islanded`, and gets a 502 from `proxied`."""
    provider = module_lab.provider()
    breaker = {"failure_threshold": 2, "recovery_timeout": "1h", "jitter": 0}
    configs = [fleet_config(provider, TARGETS, breaker=breaker) for _ in range(3)]
    for name in ["unreachable", "islanded"]:
        configs[1]["providers"][name] = {"base_url": f"http://127.0.0.1:{free_port()}/v1"}
    configs[1]["providers"]["proxied"] = {"base_url": module_lab.provider("proxy", status=502).url}
    for config in configs:
        config["routes"]["sole"] = {"targets": ["sole", "barred"]}
    return start_fleet(module_lab, Redis(module_lab), provider, configs)


@pytest.fixture(autouse=True)
def whole(fleet):
    wait_for_fleet(fleet.gateways)


def answerer(gateway, route):
    reply = gateway.chat(route)
    assert reply.status_code == 200, reply.text
    return reply.headers["x-fusebox-target"]


def trip(gateway, route):
    assert [answerer(gateway, route) for _ in range(2)] == ["spare", "spare"]


def states(fleet, target, field="circuit_state"):
    return [target_status(gateway, target)[field] for gateway in fleet.gateways]


def test_instances_join_without_traffic_and_say_so(fleet):
    for gateway in fleet.gateways:
        gateway.wait_for_stat("fusebox_fleet_connected", 1)
        gateway.wait_for_stat("fusebox_fleet_instances", 3)
        assert "fleet: connected to Redis" in gateway.log()
    status = fusebox("status", fleet.gateways[0].url, env={"FUSEBOX_ADMIN_KEY": "admin-key"})
    assert "fleet: one of 3 instances" in status.stdout, status.stderr


def test_a_breaker_opened_on_one_is_open_on_all(fleet):
    target = fleet.provider.for_model("opened")
    target.always(status=500)
    trip(fleet.gateways[0], "opened")
    spread(fleet.gateways)
    assert [answerer(gateway, "opened") for gateway in fleet.gateways] == ["spare"] * 3
    assert target.counts().requests == 2
    wait_until(lambda: "opened by another instance, after provider_error" in fleet.gateways[2].log())


def test_a_breaker_closed_on_one_is_closed_on_all(fleet):
    first, _, last = fleet.gateways
    target = fleet.provider.for_model("closed")
    target.once(status=500, times=2)
    trip(first, "closed")
    wait_until(lambda: states(fleet, "closed") == ["half_open"] * 3)
    wait_until(lambda: answerer(last, "closed") and target_status(last, "closed")["circuit_state"] == "closed")
    spread(fleet.gateways)
    assert states(fleet, "closed") == ["closed"] * 3


def test_a_rest_is_shared_with_its_length(fleet):
    target = fleet.provider.for_model("rested")
    target.once(status=429, headers={"retry-after": "200"})
    assert answerer(fleet.gateways[1], "rested") == "spare"
    spread(fleet.gateways)
    assert states(fleet, "rested", "resting") == ["rate_limit"] * 3
    assert all(150_000 < left < 202_000 for left in states(fleet, "rested", "next_probe_ms"))

    fleet.gateways[2].http.post("/fusebox/targets/rested/close", headers=ADMIN)
    spread(fleet.gateways)
    fleet.gateways[0].http.post("/fusebox/targets/rested/auto", headers=ADMIN)
    spread(fleet.gateways)
    assert [answerer(gateway, "rested") for gateway in fleet.gateways] == ["rested"] * 3


def test_an_operator_can_force_a_breaker_through_any_instance(fleet):
    orders = [("open", "open", "spare"), ("close", "closed", "forced"), ("auto", None, "forced")]
    for gateway, (order, forced, answers) in zip(fleet.gateways, orders, strict=True):
        assert gateway.http.post(f"/fusebox/targets/forced/{order}", headers=ADMIN).status_code == 200
        spread(fleet.gateways)
        assert states(fleet, "forced", "forced") == [forced] * 3
        assert [answerer(each, "forced") for each in fleet.gateways] == [answers] * 3


def test_probes_are_bounded_across_the_fleet(fleet):
    target = fleet.provider.for_model("probed")
    target.once(status=500, times=2)
    target.always(fault=fault("pause", "before_headers", gate="probed"))
    trip(fleet.gateways[0], "probed")
    spread(fleet.gateways)
    with ThreadPoolExecutor(16) as pool:

        def press():
            for gateway in fleet.gateways * 2:
                pool.submit(answerer, gateway, "probed")
            wait_for_syncs(fleet.gateways, 1)
            return target.counts().active

        try:
            wait_until(lambda: press() >= 2, "two probes")
            # For longer than a turn lasts unless it is renewed.
            assert {press() for _ in range(round(4 / SYNC_SECONDS))} == {2}
        finally:
            target.release("probed")
    wait_until(lambda: [answerer(each, "probed") for each in fleet.gateways] == ["probed"] * 3)
    assert states(fleet, "probed") == ["closed"] * 3


def test_a_request_with_no_other_usable_target_needs_no_turn_to_probe(fleet):
    fleet.provider.for_model("barred").always(status=500)
    fleet.provider.for_model("sole").always(status=500)
    assert [fleet.gateways[0].chat("sole").status_code for _ in range(2)] == [503] * 2
    fleet.provider.for_model("sole").always()
    wait_until(lambda: states(fleet, "barred") == ["open"] * 3)
    wait_until(lambda: states(fleet, "sole") == ["half_open"] * 3)
    assert answerer(fleet.gateways[2], "sole") == "sole"


@pytest.mark.parametrize(("name", "reason"), [("unreachable", "connect"), ("proxied", "provider_error")])
def test_an_instance_that_cannot_reach_a_target_does_not_keep_it_open_for_the_others(fleet, name, reason):
    first, broken, last = fleet.gateways
    trip(broken, name)
    spread(fleet.gateways)
    assert "closed" not in states(fleet, name)

    def others_answer():
        assert answerer(broken, name) == "spare"
        return [answerer(each, name) for each in (first, last)] == [name] * 2

    wait_until(lambda: others_answer() and states(fleet, name)[::2] == ["closed"] * 2)
    failures = broken.stat("fusebox_attempts_total", target=name, outcome=reason)

    def has_failed_again():
        others_answer()
        assert states(fleet, name)[::2] == ["closed"] * 2
        return broken.stat("fusebox_attempts_total", target=name, outcome=reason) >= failures + 5

    wait_until(has_failed_again, "the broken instance to open again and fail its probes")
    spread(fleet.gateways)
    assert [state == "closed" for state in states(fleet, name)] == [True, False, True]


def test_an_instance_that_was_cut_off_from_everything_opens_nothing_on_its_return(fleet):
    broken = fleet.gateways[1]
    with fleet.wires[1].broken("cut"):
        trip(broken, "islanded")
        wait_until(lambda: fleet_health(broken)["state"] == "disconnected")
    wait_for_fleet(fleet.gateways)
    spread(fleet.gateways)
    assert states(fleet, "islanded") == ["closed", "open", "closed"]


def test_what_a_provider_said_during_a_partition_is_shared_after_it(fleet):
    first = fleet.gateways[0]
    fleet.provider.for_model("late").always(status=500)
    with fleet.wires[0].broken("silent"):
        wait_until(lambda: fleet_health(first)["state"] == "disconnected")
        trip(first, "late")
        assert states(fleet, "late") == ["open", "closed", "closed"]
    wait_until(lambda: states(fleet, "late") == ["open"] * 3)


def test_an_emptied_redis_is_told_of_forced_breakers_again(fleet):
    fleet.gateways[0].http.post("/fusebox/targets/emptied/open", headers=ADMIN)
    spread(fleet.gateways)
    fleet.redis.client.flushall()
    wait_until(lambda: fleet.redis.record("target:emptied").get("order", {}).get("forced") == "open")
    assert states(fleet, "emptied", "forced") == ["open"] * 3


@pytest.mark.parametrize(("name", "slots"), [("capped", 7), ("single", 3)])
def test_max_concurrency_is_divided_with_at_least_one_slot_each(fleet, name, slots):
    target = fleet.provider.for_model(name)
    target.always(fault=fault("pause", "before_headers", gate=name))
    spread(fleet.gateways)
    with ThreadPoolExecutor(1) as pool:
        answers = pool.submit(in_parallel, lambda number: answerer(fleet.gateways[number % 3], name), 15)
        try:
            spilled = lambda: sum(each.stat("fusebox_failovers_total", target=name) for each in fleet.gateways)  # noqa: E731
            wait_until(lambda: spilled() + target.counts().active == 15)
        finally:
            target.release(name)
    assert answers.result().count(name) == target.counts().peak == slots


def test_a_lost_instance_leaves_its_slots_to_the_others(fleet):
    with fleet.wires[2].broken("cut"):
        wait_until(lambda: sum(states(fleet, "capped", "max_concurrency")[:2]) == 7)
        assert states(fleet, "capped", "max_concurrency")[2] in (2, 3)
    wait_until(lambda: sorted(states(fleet, "capped", "max_concurrency")) == [2, 2, 3])
