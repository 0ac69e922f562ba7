"""Providers and the webhook behind an egress proxy, which is a real tinyproxy."""

from base64 import b64encode

import pytest

from harness import chain, fault, fusebox, text_of
from harness.proxy import Tinyproxy
from harness.webhook import FIRING, Webhook

LOGIN = "fusebox:a-secret-password"


@pytest.fixture(scope="module")
def proxy(module_lab):
    return Tinyproxy(module_lab, LOGIN)


@pytest.fixture(scope="module")
def providers(module_lab):
    return {name: module_lab.provider(name, tls_names=["localhost"]) for name in "ab"} | {"c": module_lab.provider("c")}


@pytest.fixture(scope="module")
def webhook(module_lab):
    return Webhook(module_lab)


def secure(lab, provider, host="localhost"):
    return {"base_url": f"https://{host}:{provider.port}/v1", "ca_file": lab.ca_file}


@pytest.fixture(scope="module")
def config(module_lab, proxy, providers):
    lab, (a, b, c) = module_lab, providers.values()
    dead = lab.dead_provider("dead")
    entries = {
        "a": secure(lab, a),
        "b": secure(lab, b),
        "plain": {"base_url": c.url},
        "direct": {"base_url": c.url, "proxy": None},
        "wrong-name": secure(lab, a, "127.0.0.1"),
        "unknown-authority": {"base_url": secure(lab, a)["base_url"]},
        "no-login": secure(lab, a) | {"proxy": proxy.url},
        "dead-proxy": secure(lab, a) | {"proxy": f"http://127.0.0.1:{dead.port}"},
        "dead-provider": secure(lab, dead),
        "alerting": secure(lab, dead),
    }
    config = {
        "providers": entries,
        "targets": {name: {"provider": name} for name in entries},
        "routes": {name: {"targets": [name, "b"]} for name in entries if name != "b"},
        "breaker": {"failure_threshold": 10_000, "error_rate_threshold": 1},
        "alerts": {"webhook_url_env": "WEBHOOK", "open_for": "0s"},
        "proxy": proxy.url,
        "proxy_login_env": "PROXY_LOGIN",
    }
    config["targets"]["alerting"]["breaker"] = {"failure_threshold": 1, "recovery_timeout": "1h"}
    return config


@pytest.fixture(scope="module")
def gateway(module_lab, config, webhook):
    return module_lab.gateway(config, env={"PROXY_LOGIN": LOGIN, "WEBHOOK": webhook.url})


def test_it_carries_a_failover(gateway, proxy, providers):
    a, b = providers["a"], providers["b"]
    assert text_of(gateway.chat("a")) == a.answer
    a.once(status=503)
    assert text_of(gateway.chat("a")) == b.answer
    a.always(fault=fault("reset", "mid_body"))
    assert text_of(gateway.chat("a")) == b.answer
    a.always()
    a.once(fault=fault("reset", "after_text", after=2))
    stream = gateway.stream("a")
    assert stream.finished and stream.text.endswith("by b.")
    assert {f"localhost:{a.port}", f"localhost:{b.port}"} <= proxy.tunnels()
    assert not any("proxy-authorization" in request.headers for request in a.requests())


def test_a_client_that_leaves_cancels_the_call(gateway, providers):
    held = providers["a"]
    before = held.counts().cancelled
    held.once(fault=fault("stall", "after_text"))
    with gateway.open_stream("a"):
        held.wait_for(active=1)
    held.wait_for(cancelled=before + 1, active=0)


def test_null_goes_direct_and_plain_http_is_tunnelled_too(gateway, proxy, providers):
    c = providers["c"]
    assert text_of(gateway.chat("direct")) == c.answer
    assert f"127.0.0.1:{c.port}" not in proxy.tunnels()
    assert text_of(gateway.chat("plain")) == c.answer
    assert f"127.0.0.1:{c.port}" in proxy.tunnels()


@pytest.mark.parametrize("case", ["wrong-name", "unknown-authority", "no-login", "dead-proxy", "dead-provider"])
def test_what_cannot_be_reached_or_verified_fails_over(gateway, providers, case):
    before = providers["a"].counts().requests
    for reply in (gateway.chat(case), gateway.stream(case)):
        assert (reply.headers["x-fusebox-target"], reply.headers["x-fusebox-failover"]) == ("b", f"{case}=connect")
    assert providers["a"].counts().requests == before


def test_alerts_go_through_it(gateway, proxy, webhook):
    gateway.chat("alerting")
    webhook.wait_for("alerting", FIRING)
    assert f"127.0.0.1:{webhook.server_port}" in proxy.tunnels()


@pytest.mark.slow
def test_under_run_alerts_go_through_it_and_its_login_stays_secret(lab, config, proxy):
    webhook = Webhook(lab)
    gateway = lab.gateway(config, mode="run", open_admin=True, env={"PROXY_LOGIN": LOGIN, "WEBHOOK": webhook.url})
    gateway.chat("alerting")
    webhook.wait_for("alerting", FIRING)
    assert f"127.0.0.1:{webhook.server_port}" in proxy.tunnels()
    shown = gateway.read_admin("/config_dump") + gateway.log()
    assert LOGIN not in shown and b64encode(LOGIN.encode()).decode() not in shown


def test_it_works_dropped_in(lab, module_lab, proxy, providers):
    a, b = providers["a"], providers["b"]
    config = chain(a, b, proxy=proxy.url, proxy_login_env="PROXY_LOGIN")
    config["providers"] = {"a": secure(module_lab, a), "b": secure(module_lab, b)}
    gateway = lab.gateway(config, mode="filter_alone", env={"PROXY_LOGIN": LOGIN})
    a.once(status=503)
    assert [text_of(gateway.chat()) for _ in "ba"] == [b.answer, a.answer]
    assert sum(gateway.envoy_stats(r"cluster\.fusebox_proxy_.*\.upstream_cx_total").values()) >= 2


@pytest.mark.slow
def test_run_follows_the_proxy_of_its_environment_and_keeps_its_login_secret(lab):
    proxy = Tinyproxy(lab, LOGIN)
    a, b, c = (lab.provider(name, tls_names=["localhost", "127.0.0.1"]) for name in "abc")
    config = chain(a, b, c, lab.provider("plain"))
    config["providers"] |= {"a": secure(lab, a), "b": secure(lab, b, "127.0.0.1"), "c": secure(lab, c)}
    config["providers"]["c"]["proxy"] = None
    env = {
        "HTTPS_PROXY": f"http://{LOGIN.replace('-', '%2D')}@127.0.0.1:{proxy.port}",
        "no_proxy": "x.example,127.0.0.0/8",
    }
    gateway = lab.gateway(config, mode="run", open_admin=True, env=env)
    assert [gateway.chat(name).headers["x-fusebox-target"] for name in config["targets"]] == list(config["targets"])
    assert proxy.tunnels() == {f"localhost:{a.port}"}
    gateway.reconfigure(config | {"breaker": {"failure_threshold": 9}})
    assert text_of(gateway.chat()) == a.answer
    assert "password" not in gateway.read_admin("/config_dump") + gateway.log()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("no_proxy", "is_proxied"),
    [("*", False), ("x.example 127.0.0.1", False), ("127.0.0.1:{port}", False), ("127.0.0.1:1,localhost", True)],
)
def test_no_proxy_is_read_in_its_usual_forms(lab, no_proxy, is_proxied):
    proxy, a = Tinyproxy(lab), lab.provider(tls_names=["127.0.0.1"])
    config = chain(a) | {"providers": {"a": secure(lab, a, "127.0.0.1")}}
    env = {"HTTPS_PROXY": proxy.url, "NO_PROXY": no_proxy.format(port=a.port)}
    assert text_of(lab.gateway(config, mode="run", env=env).chat()) == a.answer
    assert bool(proxy.tunnels()) == is_proxied


@pytest.mark.parametrize(
    ("command", "scheme", "said"),
    [("render", "http", "a rendered Envoy ignores it"), ("run", "socks5", "must be the URL of an HTTP proxy")],
)
def test_a_proxy_in_the_environment_that_will_not_be_used_is_named(lab, command, scheme, said):
    gateway = lab.prepare(chain(lab.dead_provider("a")))
    env = {"HTTPS_PROXY": f"{scheme}://me:secret@127.0.0.1:1"}
    stderr = fusebox(command, gateway.config_file, *gateway.addresses(), env=env).stderr
    assert said in stderr and "secret" not in stderr
