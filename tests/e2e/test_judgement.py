"""Hangs, blame, retries and checks. The simulation proves the rules that take minutes."""

import time
from contextlib import ExitStack

import anthropic
import pytest

from harness import Lab, chain, fault, flood, question, text_of, wait_until

HANG = {"steps": ["hang"]}


def refusal(status, message):
    return {"status": status, "body": f'{{"error": {{"message": "{message}"}}}}'}


@pytest.mark.xdist_group("hang")
@pytest.mark.parametrize("mode", ["full", pytest.param("filter_alone", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_hang_is_found_on_default_settings_though_every_caller_gives_up_first(lab: Lab, mode):
    a, b = lab.providers("a", "b")
    gateway = lab.gateway(chain(a, b), mode=mode)
    assert text_of(gateway.chat()) == a.answer
    a.always(**HANG)

    def impatient_caller_reaches_b():
        with gateway.pending():
            time.sleep(3)
        return b.counts().requests > 0

    wait_until(impatient_caller_reaches_b, "requests to go to b")
    assert gateway.chat().headers["x-fusebox-failover"] == "a=timeout"
    gateway.wait_for_stat("fusebox_silent", 1, target="a")
    checks = [call for call in a.requests() if call.json.get("max_tokens") == 1]
    assert len(checks) >= 1
    assert a.counts().requests - len(checks) <= 6


@pytest.mark.slow
def test_a_target_that_is_slow_for_two_callers_answers_its_check_and_keeps_its_traffic(lab: Lab):
    a, b = lab.providers("a", "b")
    gateway = lab.gateway(chain(a, b))
    gateway.chat()
    a.once(times=2, **HANG)
    with ExitStack() as callers:
        for _ in range(2):
            callers.enter_context(gateway.pending())
        gateway.wait_for_stat("fusebox_checks_total", 1, target="a", outcome="ok")
        assert text_of(gateway.chat()) == a.answer
    assert b.counts().requests == 0


def test_one_callers_refusals_move_only_its_requests_and_a_bad_key_rests_the_provider_at_once(lab: Lab):
    a, b = lab.providers("a", "b")
    gateway = lab.gateway(chain(a, b))
    troubles = [
        refusal(403, "CachedContent not found (or permission denied)"),
        refusal(401, "Missing scopes: api.responses.write"),
        refusal(429, "Flex does not have sufficient resources"),
        refusal(500, "Something that no table knows"),
    ]
    for trouble in troubles:
        assert text_of(gateway.chat()) == a.answer
        a.always(**trouble)
        assert [text_of(gateway.chat(user="unlucky")) for _ in range(8)] == [b.answer] * 8
        a.always()
    assert text_of(gateway.chat()) == a.answer

    a.once(**refusal(401, "Incorrect API key provided"))
    assert [gateway.chat().headers["x-fusebox-failover"] for _ in range(2)] == ["a=auth", "a=resting"]


def test_an_outage_with_only_doubtful_signs_lets_at_most_30_of_1000_requests_through(lab: Lab):
    a, b = lab.providers("a", "b")
    gateway = lab.gateway(chain(a, b))
    gateway.chat()
    a.always(status=500)
    answers = flood(gateway, 1000, 8, lambda number: question(seed=number))
    assert {answer.target for answer in answers} == {"b"}
    assert a.counts().requests - 1 <= 30


@pytest.mark.parametrize("stream", [False, True])
def test_a_reset_on_a_used_connection_is_tried_again_and_blames_no_one(lab: Lab, stream):
    a = lab.provider("a")
    config = chain(a, breaker={"failure_threshold": 1})
    config["targets"]["a"]["retries"] = 0
    gateway = lab.gateway(config, workers=1)

    def answer():
        return gateway.stream().text if stream else text_of(gateway.chat())

    assert answer() == a.answer
    a.once(fault=fault("end", "before_headers"))
    assert answer() == a.answer
    assert (a.counts().requests, gateway.stat("fusebox_breaker_state", target="a")) == (3, 0)


def test_the_only_target_of_an_api_gets_an_sdks_retries_and_a_long_wait_is_not_slept_through(lab: Lab):
    a, b = lab.providers("a", "b")
    config = chain(a, b, route={"translate": "never"})
    config["providers"]["a"]["apis"] = ["chat"]
    config["providers"]["b"]["apis"] = ["messages"]
    client = lab.gateway(config).anthropic(max_retries=2)
    ask = {"model": "any", "max_tokens": 99, "messages": [{"role": "user", "content": "Hello"}]}

    b.once(times=2, status=529)
    reply = client.messages.with_raw_response.create(**ask)
    assert (reply.parse().content[0].text, reply.headers["x-fusebox-attempts"]) == (b.answer, "3")

    b.always(status=429, headers={"retry-after": "300"})
    with pytest.raises(anthropic.RateLimitError):
        client.messages.create(**ask)
    assert b.counts().requests == 4


def test_a_rejection_on_which_the_client_can_act_reaches_it(lab: Lab):
    a, b = lab.providers("a", "b")
    gateway = lab.gateway(chain(a, b, route={"retry_rejected": True}))
    a.always(**refusal(400, "Nobody knows this field"))
    assert text_of(gateway.chat()) == b.answer

    b.always(**refusal(400, "Another reason"))
    for words in ("Nobody knows this field", "prompt is too long"):
        a.always(**refusal(400, words))
        reply = gateway.chat()
        assert (reply.status_code, reply.json()["error"]["message"]) == (400, words)


def test_checks_use_a_live_key_find_a_dead_standby_and_its_recovery_and_are_paid_for(lab: Lab):
    a, b = lab.providers("a", "b")
    config = chain(a, b, breaker={"failure_threshold": 2, "recovery_timeout": "1h", "success_threshold": 1})
    key_file = lab.directory / "key"
    key_file.write_text("the-standbys-key")
    config["providers"]["b"]["api_key_file"] = str(key_file)
    config["targets"]["b"]["check_every"] = "300ms"
    gateway = lab.gateway(config)

    def wait_for_state(state):
        wait_until(lambda: gateway.stat("fusebox_breaker_state", target="b") == state, f"the state {state}")

    wait_until(lambda: b.counts().requests, "a check")
    b.always(status=503)
    wait_for_state(2)
    b.always()
    wait_for_state(0)
    assert {call.headers["authorization"] for call in b.requests()} == {"Bearer the-standbys-key"}

    def costs_agree():
        gateway.chat()
        logged = sum(round(line["cost_usd"] * 1e9) for line in gateway.access_log() if line["outcome"] == "check")
        counted = [gateway.stat(f"fusebox_{name}_nanousd_total", target="b") for name in ("checks", "cost")]
        return logged > 0 and counted == [logged, logged]

    b.always(status=503)
    wait_until(costs_agree, "the log and the stats to agree")


def test_the_fastest_target_gets_most_of_the_traffic(lab: Lab):
    a, b = lab.providers("a", "b")
    a.always(delay_ms=600)
    gateway = lab.gateway(chain(a, b, route={"strategy": "fastest"}))
    wait_until(lambda: gateway.chat() and a.counts().requests and b.counts().requests, "both to be measured")
    targets = [answer.target for answer in flood(gateway, 200, 8)]
    assert targets.count("b") >= 170
