"""An outage is no wider and no longer than it would be without a gateway. The simulation has the slower rules."""

import time

import pytest

from harness import Lab, chain, fault, flood, question, text_of, wait_until
from harness.system import in_parallel

HANG = {"steps": ["hang"]}
ENVOYS_WORDS = "upstream connect error or disconnect/reset before headers. reset reason: "


def passing(lab: Lab, **top_level):
    a, b = lab.providers("a", "b")
    config = chain(a, b, **top_level)
    config["targets"]["a"]["model"] = "*"
    return a, b, lab.gateway(config)


def status(gateway):
    return gateway.http.get("/fusebox/status").json()


def test_only_the_model_that_is_overloaded_moves(lab: Lab):
    a, _, gateway = passing(lab)
    opus = "org/opus-4.1:0"
    a.for_model(opus).always(status=529)
    answers = flood(gateway, 200, 4, lambda number: question(model=opus if number % 2 else "sonnet", seed=number))
    assert ({it.target for it in answers[::2]}, {it.target for it in answers[1::2]}) == ({"a"}, {"b"})
    assert a.for_model(opus).counts().requests < 15
    wait_until(lambda: gateway.stat("fusebox_breaker_state", target="a") == 2)
    states = {labels.get("model"): value for labels, value in gateway.samples("fusebox_breaker_state", target="a")}
    assert states == {None: 0, "other": 0, "sonnet": 0, "org/opus-4.1:0": 2}
    assert {it["name"]: it["state"] for it in status(gateway)["targets"][0]["models"]} == {
        opus: "open",
        "sonnet": "closed",
    }


@pytest.mark.slow
def test_made_up_names_flush_no_breaker_and_get_few_labels(lab: Lab):
    a, _, gateway = passing(lab)
    gateway.chat("opus")
    a.always(status=529)
    wait_until(lambda: gateway.chat("opus").headers["x-fusebox-failover"] == "a=open")
    answers = flood(gateway, 200, 4, lambda number: question(model=f"made-up-{number}"))
    assert {answer.target for answer in answers} == {"b"}
    models = {it["name"]: it["circuit_state"] for it in status(gateway)["targets"][0]["models"]}
    assert (models["opus"] != "closed", len(models)) == (True, len(["opus", "*"]) + 32)
    labels = {labels["model"] for labels, _ in gateway.samples("fusebox_model_calls_total", target="a")}
    assert {"opus", "other"} <= labels and len(labels) <= len(["other"]) + 32


def test_a_connection_that_fails_covers_every_model(lab: Lab):
    config = chain(lab.dead_provider("a"), lab.provider("b"))
    config["targets"]["a"]["model"] = "*"
    gateway = lab.gateway(config)
    left = [gateway.chat(f"model-{number}").headers["x-fusebox-failover"] for number in range(6)]
    assert (left, status(gateway)["targets"][0]["models"]) == (["a=connect"] * 5 + ["a=open"], [])


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_a_providers_own_envoy_is_not_taken_for_the_gateways(lab: Lab, mode):
    a, b = lab.providers("a", "b")
    first = lab.dead_provider("first")
    config = chain(a, b, first)
    config["routes"]["later"] = ["first", "a", "b"]
    gateway = lab.gateway(config, mode=mode, workers=1)
    gateway.chat()
    for number, cause in enumerate(["connection termination", "overflow"] * 2 + ["overflow"]):
        a.always(status=503, body=ENVOYS_WORDS + cause, headers={"content-type": "text/plain"})
        left = gateway.chat("later" if number % 2 else "any").headers["x-fusebox-failover"]
        assert left == "first=connect," * (number % 2) + "a=provider_error"
    assert (a.counts().requests, gateway.chat().headers["x-fusebox-failover"]) == (6, "a=open")


def test_a_blip_of_the_only_target_costs_no_request(lab: Lab):
    a = lab.provider("a")
    gateway = lab.gateway(chain(a))
    gateway.chat()
    a.once(times=20, status=503)
    answers = flood(gateway, 400, 40, lambda number: question(seed=number))
    assert {answer.status for answer in answers} == {200}
    wait_until(lambda: status(gateway)["targets"][0]["circuit_state"] == "closed")


@pytest.mark.slow
def test_the_gateways_own_retries_open_no_breaker(lab: Lab):
    a = lab.provider("a", status=529)
    gateway = lab.gateway(chain(a))
    flood(gateway, 4, 4, lambda number: question(seed=number))
    assert (a.counts().requests, status(gateway)["targets"][0]["circuit_state"]) == (12, "closed")


def test_the_only_target_is_called_again_as_soon_as_it_is_back(lab: Lab):
    a = lab.provider("a", status=503)
    gateway = lab.gateway(chain(a, breaker={"recovery_timeout": "1h"}))
    assert {answer.status for answer in flood(gateway, 8, 8, lambda number: question(seed=number))} == {503}
    assert gateway.stat("fusebox_breaker_state", target="a") == 2
    a.always()
    assert text_of(gateway.chat()) == a.answer


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_requests_after_a_start_do_not_wait_out_a_hang(lab: Lab, mode):
    a, b = lab.provider("a", **HANG), lab.provider("b")
    gateway = lab.gateway(chain(a, b), mode=mode)
    began = time.monotonic()
    texts = in_parallel(lambda number: gateway.stream().text if number else text_of(gateway.chat()), 2)
    assert (texts, time.monotonic() - began < 15) == ([b.answer] * 2, True)
    a.wait_for(cancelled=2)
    target = status(gateway)["targets"][0]
    assert (target["state"], target["circuit_state"], target["errors"]) == ("silent", "closed", 0)
    gateway.wait_for_stat("fusebox_silent", 1, target="a")

    a.always()
    gateway.wait_for_stat("fusebox_silent", 0, target="a")
    assert text_of(gateway.chat()) == a.answer


@pytest.mark.slow
def test_a_slow_target_that_finishes_first_wins_its_race(lab: Lab):
    a, b = lab.provider("a", fault=fault("pause", "before_headers", gate="loaded")), lab.provider("b", **HANG)
    gateway = lab.gateway(chain(a, b))

    def act(number):
        if number < 2:
            return gateway.stream().text if number else text_of(gateway.chat())
        wait_until(lambda: b.counts().requests >= 2, "both rivals")
        return a.release("loaded")

    assert in_parallel(act, 3)[:2] == [a.answer] * 2
    b.wait_for(cancelled=2)
    assert status(gateway)["changes"] == []


@pytest.mark.slow
def test_streams_that_stall_after_their_first_words_are_finished_elsewhere_until_a_trial_is_answered(lab: Lab):
    a, b = lab.providers("a", "b")
    b.always(text=a.answer, continuation="continue")
    a.once(times=3, fault=fault("stall", "after_text", after=3))
    gateway = lab.gateway(chain(a, b))
    streams = in_parallel(lambda number: gateway.stream(seed=number), 3)
    assert [(stream.text, stream.finished) for stream in streams] == [(a.answer, True)] * 3
    a.wait_for(cancelled=3)
    assert gateway.stream().headers["x-fusebox-failover"] == "a=timeout"
    assert gateway.chat().headers["x-fusebox-target"] == "a"
    wait_until(lambda: gateway.stream().headers["x-fusebox-target"] == "a", "a trial to be answered")
    gateway.wait_until_at_rest()


@pytest.mark.slow
def test_a_fallback_with_a_wrong_key_is_untried_and_then_found_on_default_settings(lab: Lab):
    a, b = lab.provider("a"), lab.provider("b", status=401, body='{"error": {"code": "invalid_api_key"}}')
    gateway = lab.gateway(chain(a, b))
    gateway.chat()
    wait_until(lambda: [target["state"] for target in status(gateway)["targets"]] == ["closed", "untried"])
    wait_until(lambda: status(gateway)["status"] == "degraded", "the first check", timeout=90)
    assert (status(gateway)["targets"][1]["resting"], a.counts().requests, b.counts().requests) == ("auth", 1, 1)


@pytest.mark.slow
def test_health_comes_back_without_traffic(lab: Lab):
    a, b = lab.provider("a", status=503), lab.provider("b", status=503)
    gateway = lab.gateway(chain(a, b))
    flood(gateway, 8, 8, lambda number: question(seed=number))
    assert status(gateway)["status"] == "down"
    a.always()
    b.always()
    wait_until(lambda: status(gateway)["status"] == "healthy")
    assert gateway.http.get("/v1/health").json()["last_heard_ms_ago"] < 10_000


@pytest.mark.slow
def test_streams_that_only_pause_are_not_given_up_for_a_rival_that_does_not_join(lab: Lab):
    a, b = lab.provider("a"), lab.provider("b", continuation="ignore")
    a.once(times=3, fault=fault("pause", "after_text", after=5, gate="go"))
    gateway = lab.gateway(chain(a, b))

    def act(number):
        if number < 3:
            return gateway.stream(seed=number).text
        gateway.wait_for_stat("fusebox_attempts_total", 2 * 3, target="b")
        return a.release("go")

    assert in_parallel(act, 4)[:3] == [a.answer] * 3
