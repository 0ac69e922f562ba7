"""A target's own rates and budget move traffic on before its provider has to refuse any."""

import pytest

from harness import fault, wait_until
from harness.fleet import ADMIN, Redis, fleet_config, join, spread, target_status, wait_for_fleet

ONE_DOLLAR = {"input": 1000, "output": 0}
BUDGET = {"budget": {"usd": 2.5, "per": "month"}}
TARGETS = {
    "requests": {"requests_per_minute": 2},
    "alone": {"requests_per_minute": 1},
    "tokens": {"tokens_per_minute": 1000},
    "budget": BUDGET,
    "streamed": BUDGET,
    "failing": {"tokens_per_minute": 1000, "breaker": {"failure_threshold": 100}},
    "shared-rate": {"requests_per_minute": 2},
    "shared-budget": BUDGET,
}


@pytest.fixture(scope="module")
def provider(module_lab):
    return module_lab.provider(usage=ONE_DOLLAR)


@pytest.fixture(scope="module")
def gateways(module_lab, provider):
    config, redis = fleet_config(provider, TARGETS), Redis(module_lab)
    config["routes"]["alone"]["targets"] = ["alone"]
    gateways = [join(module_lab, config, f"redis://127.0.0.1:{redis.port}") for _ in range(2)]
    wait_for_fleet(gateways)
    return gateways


def answerer(reply):
    assert reply.status_code == 200
    return reply.headers["x-fusebox-target"]


def answerers(gateways, target, count, **request):
    """Asks the first gateway. It has only its part of a budget until the others have heard of its spend."""
    names = []
    for _ in range(count):
        spread(gateways)
        names.append(answerer(gateways[0].chat(target, **request)))
    return names


@pytest.mark.parametrize(
    ("target", "answers", "setting"),
    [("requests", 2, "requests_per_minute"), ("budget", 3, "budget")],
)
def test_traffic_spills_over_and_nobody_is_blamed(gateways, target, answers, setting):
    gateway = gateways[0]
    assert answerers(gateways, target, answers) == [target] * answers
    spilled = gateway.chat(target)
    assert (answerer(spilled), spilled.headers["x-fusebox-attempts"]) == ("spare", "1")
    assert spilled.headers["x-fusebox-failover"] == f"{target}=full"
    status = target_status(gateway, target)
    assert (status["limit_reached"], status["circuit_state"], status["resting"]) == (setting, "closed", None)


def test_a_prompt_that_does_not_fit_the_token_rate_goes_elsewhere(gateways):
    long = [{"role": "user", "content": "word " * 600}]
    assert [answerer(gateways[0].chat("tokens", messages=long)) for _ in range(2)] == ["tokens", "spare"]


def test_streams_count_against_a_budget_and_its_end_raises_an_alert(gateways):
    gateway = gateways[0]
    assert answerers(gateways, "streamed", 4, stream=True) == ["streamed"] * 3 + ["spare"]

    def alerts():
        return {each["key"] for each in gateway.http.get("/fusebox/status", headers=ADMIN).json()["incidents"]}

    wait_until(lambda: "budget_exhausted/target/streamed" in alerts(), "the alert")


def test_a_failed_attempt_gives_its_tokens_back(gateways, provider):
    failing = provider.for_model("failing")
    failing.once(fault=fault("reset", "before_headers"), times=3)
    assert [answerer(gateways[0].chat("failing", max_tokens=900)) for _ in range(4)] == ["spare"] * 3 + ["failing"]


def test_with_nowhere_else_to_go_the_client_is_told_when_to_come_back(gateways):
    assert answerer(gateways[0].chat("alone")) == "alone"
    refused = gateways[0].chat("alone")
    assert refused.status_code == 429 and 0 < int(refused.headers["retry-after"]) <= 60
    assert "requests_per_minute" in refused.json()["error"]["message"]


@pytest.mark.parametrize(("target", "answers"), [("shared-rate", 2), ("shared-budget", 3)])
def test_a_fleet_shares_them(gateways, target, answers):
    assert answerers(gateways, target, answers) == [target] * answers
    spread(gateways)
    assert answerer(gateways[1].chat(target)) == "spare"
