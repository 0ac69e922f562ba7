"""What must not cross the gateway, and what it must leave alone when it is dropped in."""

import pytest

from harness import PATHS, chain, fault, question, text_of, token
from harness.pool import SECRETS

FORGED = {
    "cookie": "session=1",
    "x-api-key": "client-key",
    "x-forwarded-for": "203.0.113.7",
    "x-unlisted": "1",
    "x-fusebox-cluster": "c",
    "x-fusebox-exchange": "1",
    "x-fusebox-committed": "1",
    "x-envoy-retry-on": "5xx",
    "x-envoy-max-retries": "5",
    "x-envoy-upstream-rq-timeout-ms": "1",
    "x-envoy-original-path": "/elsewhere",
    "x-envoy-internal": "true",
}
EXPECTED = {"host", "authorization", "content-type", "content-length", "accept", "accept-encoding", "user-agent"}


@pytest.fixture(scope="module", params=["full", "filter_alone", "drop_in", pytest.param("run", marks=pytest.mark.slow)])
def keyed(module_lab, request):
    a, b, c = module_lab.providers("a", "b", "c")
    config = chain(a, b, c, breaker={"failure_threshold": 100, "min_requests": 100}, forward_headers=["X-Team"])
    config["routes"] = {"*": {"targets": ["a", "b"]}, "c": {"targets": ["c"]}}
    config["providers"]["a"] |= {"api_key_env": "A_KEY", "headers": {"x-only-a": "1"}}
    config["providers"]["b"] |= {"api_key_env": "B_KEY"}
    gateway = module_lab.gateway(config, mode=request.param, env=SECRETS, open_admin=request.param == "run")
    yield gateway, a, b, c
    gateway.stop()


@pytest.mark.parametrize("stream", [False, True])
def test_each_provider_gets_its_own_key_and_only_listed_headers(keyed, stream):
    gateway, a, b, c = keyed
    a.once(status=500, delay_ms=20)
    before = a.counts().requests
    reply = gateway.chat(headers={**FORGED, "authorization": "Bearer client-key", "x-team": "red"}, stream=stream)
    assert reply.headers["x-fusebox-failover"] == "a=provider_error"
    assert (a.counts().requests, c.counts().requests) == (before + 1, 0)
    for provider, key, own in [(a, SECRETS["A_KEY"], {"x-only-a"}), (b, SECRETS["B_KEY"], set())]:
        request = provider.requests()[-1]
        assert set(request.headers) == EXPECTED | own | {"x-request-id", "x-team"}
        assert (request.headers["authorization"], request.path) == (f"Bearer {key}", PATHS["chat"])
    assert not {"x-fusebox-committed", "x-fusebox-exchange", "x-fusebox-cluster"} & set(reply.headers)


@pytest.mark.parametrize("stream", [False, True])
def test_a_key_that_a_provider_echoes_goes_nowhere(keyed, stream):
    gateway, a, b, _ = keyed
    seen = ""
    for first, second in [(200, None), (400, None), (500, 400), (500, 500)]:
        for provider, status, key in [(a, first, SECRETS["A_KEY"]), (b, second, SECRETS["B_KEY"])]:
            body = None if status == 200 else f'{{"error":{{"message":"bad request with {key}"}}}}'
            if status:
                provider.once(status=status, body=body, headers={"x-echo": f"Bearer {key}", "set-cookie": "id=1"})
        reply = gateway.chat(stream=stream)
        assert "set-cookie" not in reply.headers
        seen += f"{reply.headers.raw} {reply.text}"
    seen += gateway.log() + str(gateway.access_log(4))
    seen += gateway.read_admin("/config_dump") + gateway.read_admin("/stats")
    assert "sk-secret" not in seen


@pytest.mark.parametrize("path", ["/.fusebox/127.0.0.1/v1/chat/completions", "/v1/files", "/"])
def test_forged_routing_reaches_no_provider(keyed, path):
    gateway, *providers = keyed
    before = [provider.counts().requests for provider in providers]
    assert gateway.http.post(path, json=question(), headers=FORGED).status_code in (404, 503)
    assert [provider.counts().requests for provider in providers] == before


@pytest.fixture(scope="module", params=["filter_alone", "drop_in"])
def behind_jwt(module_lab, request):
    a, b, app = module_lab.providers("a", "b", "app")
    config = chain(a, b, breaker={"failure_threshold": 100, "min_requests": 100}, mount={"hosts": ["127.0.0.1"]})
    gateway = module_lab.gateway(config, mode=request.param, jwt=True, app_port=app.port)
    yield gateway, a, b, app
    gateway.stop()


def test_jwt_authn_guards_the_gateway(behind_jwt):
    gateway, a, b, _ = behind_jwt
    before = a.counts().requests
    assert gateway.chat().status_code == 401
    assert a.counts().requests == before
    a.once(status=503)
    assert text_of(gateway.chat(headers={"authorization": f"Bearer {token()}"})) == b.answer
    assert "authorization" not in b.requests()[-1].headers


def test_other_routes_and_hosts_are_left_alone(behind_jwt):
    gateway, _, _, app = behind_jwt
    signed = {"authorization": f"Bearer {token()}", "cookie": "session=1"}
    assert gateway.http.get("/app", headers=signed).text == "the app"
    for path in ["/v2/moderations", "/v2/shop/v1/rerank", "/v1/shop/v1/messages/compact"]:
        assert "The demo provider has no such path" in gateway.http.post(path, json={}, headers=signed).text
    for path, headers in [("/v2/chat/completions", signed), (PATHS["chat"], {"host": "other.example", **signed})]:
        reply = gateway.http.post(path, json=question(), headers=headers)
        assert text_of(reply) == app.answer
        assert "x-fusebox-target" not in reply.headers
        request = app.requests()[-1]
        assert (request.path, request.json, request.headers["cookie"]) == (path, question(), "session=1")


def test_a_host_that_is_not_mounted_cannot_use_the_provider_route(behind_jwt):
    gateway, a, _, _ = behind_jwt
    before = a.counts().requests
    headers = {"authorization": f"Bearer {token()}", "host": "unmounted.example", "x-fusebox-cluster": "a"}
    for path in ("/.fusebox/x/v1/chat/completions", PATHS["chat"]):
        assert gateway.http.post(path, json=question(), headers=headers).status_code in (404, 503)
    assert a.counts().requests == before


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "first",
    [{}, {"status": 500}, {"fault": fault("reset", "before_headers")}, {"status": 400}],
    ids=["healthy", "500", "reset", "400"],
)
def test_other_filters_headers_survive_a_failover(behind_jwt, first, stream):
    gateway, a, b, _ = behind_jwt
    theirs = {"access-control-allow-origin": "*", "strict-transport-security": "max-age=999"}
    a.once(**first, headers=theirs)
    b.always(text="word " * 20_000, headers=theirs)
    reply = gateway.chat(headers={"authorization": f"Bearer {token()}", "origin": "https://app.example"}, stream=stream)
    b.always()
    assert reply.status_code == (400 if first.get("status") == 400 else 200)
    assert reply.headers["access-control-allow-origin"] == "https://app.example"
    assert reply.headers["strict-transport-security"] == "max-age=60"
