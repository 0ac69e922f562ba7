"""`x-fusebox-drill`, and the id that every response carries."""

import pytest

from harness import chain, wait_until
from harness.bootstrap import connection_manager

ADMIN = {"x-fusebox-admin-key": "the-admin-key"}


@pytest.fixture(scope="module")
def providers(module_lab):
    return module_lab.providers("a", "b", "c")


@pytest.fixture(scope="module", params=["full", "filter_alone"])
def gateway(request, module_lab, providers):
    def without_ids(bootstrap):
        connection_manager(bootstrap)["generate_request_id"] = request.param == "full"

    config = chain(*providers, admin_key_env="ADMIN", breaker={"failure_threshold": 1})
    gateway = module_lab.gateway(config, mode=request.param, env={"ADMIN": "the-admin-key"}, edit=without_ids)
    yield gateway
    gateway.stop()


def drill(targets):
    return {"x-fusebox-drill": targets, **ADMIN}


def line_of(gateway, response):
    wanted = response.headers["x-request-id"]
    return wait_until(lambda: [line for line in gateway.access_log() if line["request_id"] == wanted])[0]


def test_a_drill_fails_one_request_over_and_touches_no_breaker(gateway, providers):
    a, b, c = providers
    calls = a.counts().requests
    reply = gateway.chat(headers=drill("a"))
    assert (reply.headers["x-fusebox-target"], reply.headers["x-fusebox-failover"]) == ("b", "a=drill")
    assert line_of(gateway, reply)["drill"] is True
    assert not any(name.startswith("x-fusebox") for name in b.requests()[-1].headers)
    assert gateway.stream(headers=drill("b , a,")).text == c.answer
    b.once(status=401)
    assert gateway.chat(headers=drill("a")).headers["x-fusebox-failover"] == "a=drill,b=auth"
    assert gateway.chat(headers=drill("a,b,c")).status_code == 503
    assert a.counts().requests == calls
    health = gateway.http.get("/v1/health").json()
    assert (health["status"], health["circuit_state"]) == ("healthy", "closed")
    assert gateway.stat("fusebox_failovers_total", target="a") == gateway.stat("fusebox_resting") == 0
    assert gateway.chat().headers["x-fusebox-target"] == "a"


def test_a_drill_needs_the_admin_key_and_real_names(gateway):
    for headers, status, words in [
        ({"x-fusebox-drill": "a"}, 401, "x-fusebox-admin-key"),
        ({"x-fusebox-drill": "a", "x-fusebox-admin-key": "wrong"}, 401, "x-fusebox-admin-key"),
        (drill("a,nobody"), 400, '"nobody"'),
        (drill(","), 400, "names no target"),
    ]:
        reply = gateway.chat(headers=headers)
        assert reply.status_code == status and words in reply.json()["error"]["message"]


def test_every_response_has_the_id_that_is_in_the_log(gateway, providers):
    theirs = {"x-request-id": "req_of_the_provider"}
    providers[0].script([{"headers": theirs}, {"headers": theirs}, {"headers": theirs, "status": 400}])
    responses = [gateway.chat(), gateway.stream(), gateway.chat(), gateway.chat(headers=drill("a,b,c"))]
    responses.append(gateway.http.post("/v1/chat/completions", content="{"))
    outcomes = [line_of(gateway, response)["outcome"] for response in responses]
    assert outcomes == ["ok", "ok", "caller_error", "failed", "rejected"]
    for path in ("/v1/health", "/v1/models", "/fusebox/status"):
        assert gateway.http.get(path).headers["x-request-id"]
    assert gateway.chat(headers={"x-request-id": "mine"}).headers["x-request-id"] == "mine"
