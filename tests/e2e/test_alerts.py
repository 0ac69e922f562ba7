"""Alerts, as a webhook and the log receive them."""

from datetime import datetime, timedelta

import pytest

from harness import chain, in_parallel, trap_module, wait_until
from harness.webhook import FIRING, RESOLVED, Webhook

ADMIN = {"x-fusebox-admin-key": "the-admin-key"}
DELIVERIES = "fusebox_alert_deliveries_total"
QUICK_BREAKER = {"failure_threshold": 1, "success_threshold": 1, "recovery_timeout": "100ms", "jitter": 0}


@pytest.fixture
def hook(lab):
    return Webhook(lab)


def env(hook, **more):
    return {"HOOK": hook.url, "ADMIN": "the-admin-key", **more}


def force(gateway, target, action):
    assert gateway.http.post(f"/fusebox/targets/{target}/{action}", headers=ADMIN).status_code == 200


def open_incidents(gateway):
    return [incident["key"] for incident in gateway.http.get("/fusebox/status", headers=ADMIN).json()["incidents"]]


def alerting(*providers, **alerts):
    alerts = {"webhook_url_env": "HOOK", "open_for": 0, **alerts}
    return chain(*providers, admin_key_env="ADMIN", breaker=QUICK_BREAKER, alerts=alerts)


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_an_outage_is_one_alert_and_one_resolution_for_all_workers(lab, hook, mode):
    a, b = lab.providers("a", "b")
    gateway = lab.gateway(alerting(a, b, open_for="1s"), mode=mode, env=env(hook), workers=4)
    a.always(status=500)
    in_parallel(lambda _: gateway.chat(), 16)
    hook.wait_for("a", FIRING)
    alert = hook.bodies[0]
    assert (alert["key"], alert["severity"]) == ("breaker_open/a", "error")
    assert "(provider_error, HTTP 500" in alert["summary"] and alert["summary"].endswith("Route * is answered by b.")
    assert datetime.fromisoformat(alert["time"]) - datetime.fromisoformat(alert["since"]) >= timedelta(seconds=1)
    assert open_incidents(gateway) == ["breaker_open/a"]

    in_parallel(lambda _: gateway.chat(), 16)
    a.always()
    wait_until(lambda: gateway.chat().headers["x-fusebox-target"] == "a")
    hook.wait_for("a", FIRING, RESOLVED)
    assert (hook.bodies[1]["since"], open_incidents(gateway)) == (alert["since"], [])
    gateway.wait_for_stat(DELIVERIES, 2, outcome="delivered")
    assert len(hook.bodies) == 2


@pytest.mark.xdist_group("one_gateway")
class TestOneGateway:
    @pytest.fixture(scope="class")
    @staticmethod
    def scene(module_lab):
        hook = Webhook(module_lab)
        good, keyless, broke = module_lab.providers("good", "keyless", "broke")
        config = alerting(good, keyless, broke, spend={"tokens": 10_000_000, "window": "1h"})
        config["targets"]["keyless-2"] = {"provider": "keyless"}
        config["targets"] |= {name: {"provider": "good"} for name in ("flaky", "dead", "gone", "slow")}
        config["routes"] = {name: {"targets": [name, "good"]} for name in ("keyless", "broke")}
        config["routes"]["*"] = {"targets": ["good"]}
        config["tenant_from"] = {"header": "x-tenant"}
        config["tenants"] = {"*": {"budget": {"usd": 10, "per": "month"}}, "listed": {}}
        gateway = module_lab.gateway(config, live=True, env=env(hook))
        return gateway, hook, config, {"good": good, "keyless": keyless, "broke": broke}

    @pytest.mark.parametrize(("name", "status", "kind"), [("keyless", 401, "bad_key"), ("broke", 402, "empty_account")])
    def test_a_providers_account_alerts_once_for_all_its_targets(self, scene, name, status, kind):
        gateway, hook, _, providers = scene
        providers[name].always(status=status)
        replies = in_parallel(lambda _: gateway.chat(name, headers={"x-tenant": "listed"}), 8)
        assert {reply.headers["x-fusebox-target"] for reply in replies} == {"good"}
        hook.wait_for(name, ("firing", kind))
        providers[name].always()
        for target in (name, "keyless-2"):
            force(gateway, target, "close")
        hook.wait_for(name, ("firing", kind), ("resolved", kind))

    def test_a_budget_alerts_when_low_and_when_it_refuses_and_resolves_when_raised(self, scene):
        gateway, hook, config, providers = scene
        providers["good"].once(usage={"input": 9_000_000})
        assert gateway.chat(headers={"x-tenant": "ann"}).status_code == 200
        hook.wait_for("ann", ("firing", "budget_low"))
        assert hook.bodies[-1]["summary"] == "Tenant ann has reached 80% of its budget: $9 of $10 a month."
        providers["good"].once(usage={"input": 1_000_000})
        assert [gateway.chat(headers={"x-tenant": "ann"}).status_code for _ in range(2)] == [200, 402]
        fired = [("firing", "budget_low"), ("firing", "budget_exhausted")]
        hook.wait_for("ann", *fired)
        config["tenants"]["*"]["budget"]["usd"] = 100
        gateway.reconfigure(config)
        hook.wait_for("ann", *fired, ("resolved", "budget_low"), ("resolved", "budget_exhausted"))

    def test_a_tenant_past_the_spend_threshold_alerts(self, scene):
        gateway, hook, _, providers = scene
        providers["good"].once(usage={"input": 6_000_000}, times=2)
        for _ in range(2):
            gateway.stream(headers={"x-tenant": "listed"})
        hook.wait_for("listed", ("firing", "high_spend"))

    def test_a_failed_delivery_is_tried_again_ahead_of_its_resolution(self, scene):
        gateway, hook, *_ = scene
        hangs_up = 0
        hook.script["flaky"] = [500, hangs_up, 429]
        force(gateway, "flaky", "open")
        wait_until(lambda: hook.about("flaky"))
        force(gateway, "flaky", "auto")
        hook.wait_for("flaky", *[FIRING] * 4, RESOLVED)

    @pytest.mark.parametrize(("target", "status", "tries"), [("dead", 503, 8), ("gone", 404, 1)])
    @pytest.mark.slow
    def test_tries_are_bounded_and_the_url_is_never_logged(self, scene, target, status, tries):
        gateway, hook, *_ = scene
        dropped = gateway.stat(DELIVERIES, outcome="dropped")
        hook.script[target] = [status] * tries
        force(gateway, target, "open")
        gateway.wait_for_stat(DELIVERIES, dropped + 1, outcome="dropped")
        force(gateway, target, "auto")
        hook.wait_for(target, *[FIRING] * tries, RESOLVED)
        assert f"breaker_open/{target} (HTTP {status}); giving up" in gateway.log()
        assert "the-secret-path" not in gateway.log()

    def test_requests_are_served_while_the_webhook_hangs(self, scene):
        gateway, hook, *_ = scene
        hook.gate.clear()
        force(gateway, "slow", "open")
        wait_until(lambda: hook.about("slow"))
        replies = in_parallel(lambda _: gateway.chat(headers={"x-tenant": "bob"}), 8)
        hook.gate.set()
        assert {reply.status_code for reply in replies} == {200}


@pytest.mark.slow
def test_slack_gets_a_name_as_text(lab, hook):
    config = alerting(lab.provider(), format="slack", spend={"tokens": 1})
    gateway = lab.gateway(config | {"tenant_from": {"header": "x-tenant"}, "tenants": {"*": {}}}, env=env(hook))
    gateway.chat(headers={"x-tenant": "<!channel> & *co*"})
    message = wait_until(lambda: hook.bodies)[0]
    assert message["text"].startswith("[Fusebox, warning] Tenant &lt;!channel&gt; &amp; *co* used $0.0")
    assert message["mrkdwn"] is False


def test_pagerduty_resolves_by_the_triggers_key_over_tls(lab):
    hook = Webhook(lab, tls=True)
    config = alerting(lab.provider(), format="pagerduty", routing_key_env="PD")
    gateway = lab.gateway(config, env=env(hook, SSL_CERT_FILE=lab.ca_file, PD="routing-1"))
    for count, action in enumerate(("open", "auto", "open"), 1):
        force(gateway, "a", action)
        gateway.wait_for_stat(DELIVERIES, count, outcome="delivered")
    trigger, resolve, again = hook.bodies
    payload = trigger.pop("payload")
    assert trigger == {"routing_key": "routing-1", "dedup_key": trigger["dedup_key"], "event_action": "trigger"}
    assert trigger["dedup_key"].startswith("fusebox/breaker_open/a/") and again["dedup_key"] != trigger["dedup_key"]
    assert resolve == trigger | {"event_action": "resolve"}
    assert (payload["source"], payload["severity"], payload["component"]) == ("fusebox", "error", "a")
    assert payload["summary"].endswith("No other target is left for: *.")
    assert "routing-1" not in gateway.log()


def test_without_a_webhook_or_tenants_the_log_tells_of_the_gateways_own_spend(lab):
    a = lab.provider(usage={"input": 2_000_000})
    gateway = lab.gateway(chain(a, alerts={"spend": {"usd": 1, "window": "5s"}}), workers=3)
    wait_until(lambda: gateway.chat() and "alert firing high_spend/*: The gateway used $" in gateway.log())
    wait_until(lambda: "alert resolved high_spend/*" in gateway.log())
    assert gateway.log().count("alert firing") == 1
    assert gateway.stat(DELIVERIES) == 0


@pytest.mark.slow
def test_an_incident_outlives_reloads_and_a_trap(lab, hook):
    config = alerting(*lab.providers("a", "b"))
    gateway = lab.gateway(config, live=True, env=env(hook), workers=1, module=trap_module(), allow_traps=True)
    force(gateway, "a", "open")
    gateway.wait_for_stat(DELIVERIES, 1, outcome="delivered")
    gateway.reconfigure(config | {"timeouts": {"idle": "90s"}})
    assert gateway.chat(headers={"x-fusebox-test-trap": "1"}).status_code == 503
    wait_until(lambda: gateway.chat().status_code == 200)
    assert open_incidents(gateway) == ["breaker_open/a"]
    del config["targets"]["a"]
    config["routes"]["*"]["targets"] = ["b"]
    gateway.reconfigure(config)
    hook.wait_for("a", FIRING, RESOLVED)
