"""What the operator is told in an outage: a provider's last error, health, and mistakes in Envoy's configuration."""

import json

import pytest

from harness import chain, fault, fusebox, in_parallel, wait_until
from harness.bootstrap import plugins

KEYS = {"FUSEBOX_ADMIN_KEY": "the-admin-key", "A_KEY": "the-key-of-a"}
ADMIN = {"x-fusebox-admin-key": "the-admin-key"}
WORDS = "The engine is overloaded"


def status_of(gateway):
    return gateway.http.get("/fusebox/status", headers=ADMIN).json()


def target_of(gateway, name):
    return next(target for target in status_of(gateway)["targets"] if target["name"] == name)


def error_body(message):
    return json.dumps({"error": {"message": message, "type": "server_error", "code": "engine_overloaded"}})


@pytest.fixture(scope="module")
def providers(module_lab):
    return module_lab.providers("a", "b")


@pytest.fixture(scope="module", params=["full", "filter_alone"])
def gateway(request, module_lab, providers):
    config = chain(*providers, admin_key_env="FUSEBOX_ADMIN_KEY", breaker={"failure_threshold": 100})
    config["providers"]["a"]["api_key_env"] = "A_KEY"
    config["providers"]["gone"] = {"base_url": module_lab.dead_provider("gone").url}
    config["targets"]["gone"] = {"provider": "gone"}
    config["routes"]["gone"] = {"targets": ["gone", "b"]}
    gateway = module_lab.gateway(config, mode=request.param, env=KEYS)
    yield gateway
    gateway.stop()


def test_a_targets_last_error_has_its_status_words_and_ids_and_the_logs_have_no_words(gateway, providers):
    providers[0].once(status=503, body=error_body(WORDS), headers={"x-request-id": "req_theirs"})
    ours = gateway.chat().headers["x-request-id"]
    error = target_of(gateway, "a")["last_error"]
    assert error.pop("time") <= status_of(gateway)["time"]
    assert error == {
        "reason": "provider_error",
        "status": 503,
        "code": "engine_overloaded",
        "message": WORDS,
        "request_id": "req_theirs",
        "gateway_request_id": ours,
    }
    [line] = gateway.access_log(1)
    assert line["request_id"] == ours
    assert {"status": 503, "code": "engine_overloaded", "request_id": "req_theirs"}.items() <= line["attempts"][
        0
    ].items()
    assert (
        f'(provider_error, HTTP 503, engine_overloaded): request "{ours}", the provider\'s request "req_theirs"'
        in gateway.log()
    )
    assert WORDS not in gateway.log() + str(line) + gateway.http.get("/v1/health").text
    shown = fusebox("status", gateway.url, env=KEYS).stdout
    assert shown.startswith("degraded") and "req_theirs" in shown and f"It said: {WORDS}" in shown

    gateway.chat()
    wait_until(lambda: gateway.http.get("/v1/health").json()["status"] == "healthy")
    assert target_of(gateway, "a")["last_error"]["message"] == WORDS


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (
            error_body("Bad key:the-key-of-a, or sk-proj-**ab\nfor the-admin-key"),
            "Bad key:[redacted], or [redacted] for [redacted]",
        ),
        (error_body("é" * 5000), "é" * 300 + "…"),
        ("<h1>Bad\r\n\x1bGateway</h1>", "Bad Gateway"),
        ("", None),
    ],
    ids=["keys", "long", "html", "empty"],
)
def test_the_words_are_short_and_hold_no_key(gateway, providers, body, message):
    providers[0].once(status=500, body=body)
    gateway.chat()
    assert target_of(gateway, "a")["last_error"]["message"] == message


def test_an_error_in_a_stream_and_a_failed_connection_have_words_too(gateway, providers):
    providers[0].once(fault=fault("error", "after_text", after=2))
    gateway.stream()
    error = target_of(gateway, "a")["last_error"]
    assert (error["reason"], error["status"]) == ("broken_stream", 200) and error["message"]
    gateway.chat("gone")
    error = target_of(gateway, "gone")["last_error"]
    assert (error["reason"], error["status"]) == ("connect", None) and "connection failure" in error["message"]


def test_without_an_admin_key_nobody_sees_the_words_and_a_full_queue_is_trouble(lab):
    a = lab.provider()
    config = chain(a, route={"queue": {"size": 1, "timeout": "1m"}}, alerts={"open_for": 0})
    config["targets"]["a"]["max_concurrency"] = 1
    gateway = lab.gateway(config)
    a.once(status=503, body=error_body(WORDS))
    assert gateway.chat().status_code == 200
    assert target_of(gateway, "a")["last_error"]["status"] == 503 and WORDS not in str(status_of(gateway))

    a.always(fault=fault("pause", "before_headers", gate="go"))
    with gateway.pending(), gateway.pending():
        wait_until(lambda: (status_of(gateway)["waiting"], status_of(gateway)["awaiting_output"]) == (1, 2))
        assert {reply.status_code for reply in in_parallel(lambda _: gateway.chat(), 12)} == {429}
        wait_until(lambda: status_of(gateway)["last_minute"]["refused"] == 12)
        assert gateway.http.get("/v1/health").json()["status"] == "degraded"
        assert "12 were refused for lack of room" in fusebox("status", gateway.url).stdout
        wait_until(lambda: "alert firing route_failing/*" in gateway.log())


def test_a_filter_that_is_never_shown_a_body_says_why(lab):
    def forget_the_flag(bootstrap):
        del plugins(bootstrap, "edge")[0]["allow_on_headers_stop_iteration"]

    gateway = lab.gateway(chain(lab.provider()), mode="filter_alone", edit=forget_the_flag)
    reply = gateway.chat()
    assert (reply.status_code, reply.json()["error"]["code"]) == (500, "misconfigured")
    for text in (reply.text, gateway.log(), status_of(gateway)["findings"][0]["text"]):
        assert "allow_on_headers_stop_iteration" in text
    assert gateway.http.get("/v1/health").json()["status"] == "down"
    [line] = gateway.access_log(1)
    assert (line["error"], line["request_id"]) == ("misconfigured", reply.headers["x-request-id"])


@pytest.mark.slow
def test_stats_that_envoy_drops_are_an_error_and_not_zero(lab):
    def drop_stats(bootstrap):
        bootstrap["stats_config"]["stats_matcher"] = {"exclusion_list": {"patterns": [{"prefix": "wasmcustom."}]}}

    gateway = lab.gateway(chain(lab.provider()), mode="filter_alone", edit=drop_stats, own_process=True, workers=1)
    assert gateway.chat().status_code == 200
    costs = gateway.http.get("/v1/costs/summary")
    assert costs.status_code == 500 and "stats_matcher" in costs.text and "stats_matcher" in gateway.log()
    shown = fusebox("status", gateway.url).stdout
    assert shown.startswith("degraded") and "spent unknown" in shown and "stats_matcher" in shown
