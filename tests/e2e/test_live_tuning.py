"""Changing the configuration of a running gateway, through `fusebox run` or a control plane."""

import base64
import copy
import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count

import pytest

from harness import chain, fault, question, text_of, wait_until
from harness.keyed import KeyedProvider, rename_over
from harness.proxy import Tinyproxy
from harness.system import PATIENCE, environment
from harness.warm import Refused
from harness.webhook import FIRING, Webhook

USAGE = {"input": 0, "output": 1000}
ACTIVE_VMS = "wasm.envoy.wasm.runtime.v8.active"
LOGIN = "fusebox:a-secret-password"
ALERTS = {"webhook_url_env": "WEBHOOK", "open_for": 0}
_numbers = count()
pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def webhook(module_lab):
    return Webhook(module_lab)


@pytest.fixture(scope="module")
def gateway(module_lab, webhook):
    """Its first configuration names each variable that a test adds, since a new one would need a restart."""
    first = module_lab.dead_provider("first")
    config = chain(first, alerts=ALERTS)
    config["providers"]["first"]["api_key_env"] = "KNOWN_KEY"
    config["providers"]["first"] |= {"proxy": f"http://127.0.0.1:{first.port}", "proxy_login_env": "PROXY_LOGIN"}
    env = {"KNOWN_KEY": "known-key", "NEW_KEY": "new-key", "PROXY_LOGIN": LOGIN, "WEBHOOK": webhook.url}
    # Tests take its tenants away again.
    args = ["--allow-anonymous"]
    return module_lab.gateway(config, mode="run", env=env, args=args, drain_timeout="170s", open_admin=True)


@pytest.fixture
def pair(lab, gateway):
    """Two providers with names that the gateway has not seen, so with no state from an earlier test."""
    number = next(_numbers)
    gateway.key = None
    return [lab.provider(f"{letter}{number}", usage=USAGE) for letter in "ab"]


def priced(config, provider, output):
    config["targets"][provider.name]["price"] = {"input": 0, "output": output}
    return config


def test_prices_routes_thresholds_and_providers_change(gateway, pair):
    a, b = pair
    gateway.reconfigure(chain(a))
    assert gateway.chat().headers["x-fusebox-cost-usd"] == "0.002"
    config = priced(chain(b, a, breaker={"failure_threshold": 1, "recovery_timeout": "1h"}), b, 7)
    config["providers"][b.name]["api_key_env"] = "KNOWN_KEY"
    gateway.reconfigure(config)
    # "Applied" must mean on every worker.
    assert {gateway.chat().headers["x-fusebox-cost-usd"] for _ in range(10)} == {"0.007"}
    assert b.requests()[0].headers["authorization"] == "Bearer known-key"
    assert "known-key" not in gateway.log() + gateway.read_admin("/config_dump")
    b.once(status=503)
    assert gateway.stream().text == a.answer
    assert gateway.chat().headers["x-fusebox-failover"] == f"{b.name}=open"


def test_requests_in_flight_finish_and_fail_over_though_their_providers_have_moved(lab, gateway, pair):
    a, b = pair
    config = chain(a, b)
    gateway.reconfigure(config)
    a.once(fault=fault("pause", "after_text", gate="go"))
    a.once(fault=fault("reset", "after_text", after=2, gate="go"))
    a.once(status=500)
    a.always(fault=fault("reset", "before_headers", gate="go"))
    b.once(fault=fault("pause", "before_headers", gate="go"))
    b.always(text=a.answer)
    with gateway.open_stream() as healthy, gateway.open_stream(http2=True) as breaking, ThreadPoolExecutor() as pool:
        in_callout = pool.submit(gateway.chat)
        b.wait_for(active=1)
        unanswered = [pool.submit(gateway.stream), pool.submit(gateway.chat)]
        a.wait_for(active=4)

        moved = lab.provider("moved")
        config["providers"] = {a.name: {"base_url": moved.url}}
        del config["targets"][b.name]
        config["routes"]["*"]["targets"] = [a.name]
        gateway.reconfigure(config)
        assert text_of(gateway.chat()) == gateway.stream().text == moved.answer

        a.release("go")
        b.release("go")
        for stream in (healthy.read_to_end(), breaking.read_to_end(), unanswered[0].result()):
            assert (stream.text, stream.finished) == (a.answer, True)
        assert text_of(unanswered[1].result()) == a.answer
        assert text_of(in_callout.result()) == b.answer


def test_no_request_is_dropped_while_the_file_keeps_changing(gateway, pair):
    a, b = pair
    a.always(status=500)
    b.always(event_delay_ms=5)
    config = chain(a, b, breaker={"failure_threshold": 10**6, "error_rate_threshold": 1})
    gateway.reconfigure(config)
    done = threading.Event()

    def keep_asking(streamed):
        texts = []
        while not done.is_set():
            texts.append(gateway.stream().text if streamed else text_of(gateway.chat()))
        return texts

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(keep_asking, streamed) for streamed in (False, True, False, True)]
        try:
            for step in range(1, 9):
                served = b.counts().requests
                gateway.reconfigure(config | {"timeouts": {"connect": 5 + step}})
                wait_until(lambda served=served: b.counts().requests > served or any(each.done() for each in clients))
        finally:
            done.set()
        assert {text for client in clients for text in client.result()} == {b.answer}


def test_an_open_breaker_and_a_taken_slot_carry_over(gateway, pair):
    a, b = pair
    config = chain(a, b, route={"queue": {"size": 0}}, breaker={"failure_threshold": 1, "recovery_timeout": "1h"})
    config["targets"][b.name]["max_concurrency"] = 1
    gateway.reconfigure(config)
    a.once(status=500)
    b.once(fault=fault("pause", "after_text", gate="go"))
    with gateway.open_stream() as holder:
        gateway.reconfigure(priced(config, b, 9))
        assert gateway.stat("fusebox_breaker_state", target=a.name) == 2
        a.always(status=500)
        assert {gateway.chat().json()["error"]["code"] for _ in range(10)} == {"queue_full"}
        b.release("go")
        assert holder.read_to_end().finished
    wait_until(lambda: gateway.chat().status_code == 200, "the slot to come back")
    assert (gateway.stat("fusebox_breaker_state", target=a.name), b.counts().peak) == (2, 1)


def test_undoing_a_change_works_while_a_stream_from_before_it_still_runs(gateway, pair):
    a, b = pair
    before = chain(a, b, breaker={"failure_threshold": 100, "error_rate_threshold": 1})
    changed = chain(a, b, breaker={"failure_threshold": 1, "recovery_timeout": "1h"})
    changed["targets"][a.name]["max_concurrency"] = 1
    gateway.reconfigure(before)
    a.once(fault=fault("pause", "after_text", gate="go"))
    with gateway.open_stream() as stream:
        gateway.reconfigure(changed)
        gateway.reconfigure(before)
        assert {text_of(gateway.chat()) for _ in range(10)} == {a.answer}
        a.once(status=500, times=10)
        assert {gateway.chat().headers["x-fusebox-failover"] for _ in range(10)} == {f"{a.name}=provider_error"}
        a.release("go")
        assert stream.read_to_end().finished


def hang_up_during_a_call_to(provider, gateway):
    with gateway.pending():
        provider.wait_for(active=1)
    wait_until(lambda: gateway.envoy_stat("http.fusebox.downstream_rq_active") == 0)


@pytest.mark.parametrize("reloaded", [False, True])
def test_envoy_stops_cleanly_with_a_call_out_for_a_client_that_left(lab, reloaded):
    a, b = lab.provider("a", status=500), lab.provider("b", fault=fault("stall", "before_headers"))
    gateway = lab.gateway(chain(a, b), mode="run")
    hang_up_during_a_call_to(b, gateway)
    if reloaded:
        gateway.reconfigure(chain(b))
    gateway.stop()
    assert gateway.process.returncode == 0
    gateway.assert_sound()


def test_a_call_whose_client_leaves_after_a_reload_gives_its_slot_back(gateway, pair):
    a, b = pair
    config = chain(a, b, route={"queue": {"size": 0}})
    config["targets"][b.name]["max_concurrency"] = 1
    gateway.reconfigure(config)
    a.always(status=500)
    b.once(fault=fault("stall", "before_headers"))
    with gateway.pending():
        b.wait_for(active=1)
        gateway.reconfigure(priced(config, b, 9))
        assert gateway.chat().json()["error"]["code"] == "queue_full"
    b.wait_for(cancelled=1)
    wait_until(lambda: gateway.chat().status_code == 200, "the slot to come back")
    gateway.wait_for_stat("fusebox_in_flight", 0, target=b.name)


def test_spend_carries_over(gateway, pair):
    a, _ = pair
    tenant = {"key_env": "KNOWN_KEY", "budget": {"usd": 2.5, "per": "month"}}
    config = priced(chain(a, tenants={"team": tenant}), a, 1000)
    config["targets"][a.name]["max_output_tokens"] = 1000
    gateway.reconfigure(config)
    gateway.key = "known-key"

    def spend_a_dollar():
        return gateway.chat(max_tokens=1000).status_code

    assert [spend_a_dollar(), spend_a_dollar()] == [200, 200]
    tenant["budget"]["usd"] = 3.5
    gateway.reconfigure(config)
    assert [spend_a_dollar(), spend_a_dollar()] == [200, 402]
    gateway.wait_for_stat("fusebox_tenant_cost_nanousd_total", 3e9, tenant="team")


def test_a_provider_with_a_file_is_added_live_and_no_key_shows_anywhere(lab, gateway, pair):
    first, keyed, file = pair[0], KeyedProvider(lab), lab.directory / "key"

    def answerer():
        reply = gateway.chat("b")
        assert reply.status_code == 200, reply.text
        return reply.headers["x-fusebox-target"]

    config = chain(first)
    gateway.reconfigure(config)
    config["providers"]["b"] = {"base_url": keyed.url, "api_key_file": str(file)}
    config["targets"]["b"] = {"provider": "b"}
    config["routes"]["b"] = {"targets": ["b", first.name]}
    assert "providers.b.api_key_file: cannot read" in gateway.try_reconfigure(config)

    file.write_text("sk-secret-old\n")
    gateway.reconfigure(config | {"forward_headers": []})
    wait_until(lambda: answerer() == "b", "every worker to have the route")
    keyed.refusals["sk-secret-old"] = (401, {})
    assert answerer() == first.name
    rename_over(file, "sk-secret-new\n")
    wait_until(lambda: answerer() == "b", "the new key")

    shown = [gateway.read_admin(path) for path in ("/config_dump", "/stats", "/clusters")]
    shown += [gateway.log(), json.dumps(gateway.access_log(3)), gateway.http.get("/fusebox/status").text]
    assert "sk-secret" not in "".join(shown) + str([request.headers for request in first.requests()])


def test_a_providers_proxy_changes_live_and_the_login_shows_nowhere(lab, gateway, pair):
    a = lab.provider(pair[0].name, tls_names=["localhost"])
    secure = {"base_url": f"https://localhost:{a.port}/v1", "ca_file": lab.ca_file}
    for proxy, login in [(Tinyproxy(lab, LOGIN), {"proxy_login_env": "PROXY_LOGIN"}), (Tinyproxy(lab), {})]:
        config = chain(a) | {"providers": {a.name: {**secure, "proxy": proxy.url, **login}}}
        gateway.reconfigure(config)
        wait_until(lambda proxy=proxy: text_of(gateway.chat()) == a.answer and proxy.tunnels(), "the proxy")
        pages = [gateway.read_admin(path) for path in ("/config_dump", "/stats", "/clusters")]
        shown = "".join(pages) + gateway.log()
        assert "a-secret-password" not in shown and base64.b64encode(LOGIN.encode()).decode() not in shown


def test_alerts_are_turned_on_live_and_the_webhooks_url_shows_nowhere(gateway, pair, webhook):
    a, b = pair
    gateway.reconfigure(chain(a, b, alerts=ALERTS, breaker={"failure_threshold": 1, "recovery_timeout": "1h"}))
    a.once(status=500)
    gateway.chat()
    webhook.wait_for(a.name, FIRING)
    assert "the-secret-path" not in gateway.log() + gateway.read_admin("/config_dump")


def test_a_bad_file_or_a_change_that_needs_a_restart_is_refused_and_the_old_one_serves(gateway, pair):
    a, b = pair
    gateway.reconfigure(chain(a))
    other, damaged = chain(b), gateway.directory / "damaged.pem"
    damaged.write_text("\n".join(f"-----{edge} CERTIFICATE-----" for edge in ("BEGIN", "END")))

    def with_provider(**fields):
        return other | {"providers": {b.name: {"base_url": b.url, **fields}}}

    for changed, reason in [
        (json.dumps(other)[:-20], "not valid JSON"),
        ("", "the configuration is empty"),
        (other | {"breakers": {}}, 'did you mean "breaker"?'),
        (with_provider(api_key_env="NEW_KEY"), "api_key_env: the new variable NEW_KEY needs a restart"),
        (with_provider(base_url=f"https://127.0.0.1:{b.port}", ca_file="missing.pem"), "ca_file: cannot read"),
        (with_provider(base_url=f"https://127.0.0.1:{b.port}", ca_file=__file__), "holds no certificate"),
        (with_provider(base_url=f"https://127.0.0.1:{b.port}", ca_file=str(damaged)), "a damaged one"),
        (other | {"limits": {"max_reply_bytes": 160 << 20}}, "limits.max_reply_bytes: "),
        (other | {"timeouts": {"response": "2h"}}, "needs a restart"),
    ]:
        verdict = gateway.try_reconfigure(changed)
        assert verdict.startswith("fusebox: refused")
        assert reason in verdict
        assert text_of(gateway.chat()) == gateway.stream().text == a.answer
    gateway.reconfigure(other)
    assert text_of(gateway.chat()) == b.answer


def test_a_file_that_is_rewritten_removed_or_linked_is_followed(gateway, pair):
    a, b = pair

    def verdict_after(act):
        before = len(gateway.verdicts())
        act()
        return wait_until(lambda: gateway.verdicts()[before:])[0]

    assert "cannot read" in verdict_after(gateway.config_file.unlink)
    linked = gateway.directory / "linked.json"
    linked.write_text(json.dumps(chain(a)))
    assert "applied" in verdict_after(lambda: gateway.config_file.symlink_to(linked))
    assert text_of(gateway.chat()) == a.answer
    assert "applied" in verdict_after(lambda: gateway.process.send_signal(signal.SIGHUP))
    linked.write_text(json.dumps(chain(b)))
    wait_until(lambda: text_of(gateway.chat()) == b.answer)


def test_a_hundred_reloads_leave_the_vms_and_the_memory_level(gateway, pair):
    a, _ = pair
    # Large enough that keeping each old configuration would show.
    config = chain(a, route={"fallback_message": "sorry " * 50_000})

    def reload(prices):
        for price in prices:
            gateway.reconfigure(priced(config, a, price * 1000))
            assert gateway.chat().headers["x-fusebox-cost-usd"] == str(price)
        return gateway.envoy_stat(ACTIVE_VMS), gateway.resident_bytes() // 1024

    vms_before, kb_before = reload(range(1, 11))
    vms_after, kb_after = reload(range(11, 111))
    print(f"VMs: {vms_before}, {vms_after}; resident KB: {kb_before}, {kb_after}")
    assert 0 < vms_after <= vms_before
    assert kb_after - kb_before < 20_000


def test_a_control_plane_updates_the_plugin_and_its_bad_updates_are_refused(lab):
    a, b = lab.provider("a"), lab.provider("b", usage=USAGE)
    config = chain(a, b, breaker={"failure_threshold": 1, "recovery_timeout": "1h"})
    gateway = lab.gateway(config, live=True, allow_traps=True)
    publish = partial(gateway.publish_plugin, as_struct=True)

    def costs():
        replies = [gateway.chat() for _ in range(8)]
        assert {reply.headers.get("x-fusebox-failover") for reply in replies} == {"a=open"}
        return {reply.headers["x-fusebox-cost-usd"] for reply in replies}

    a.once(status=500)
    b.once(fault=fault("pause", "after_text", gate="go"))
    with gateway.open_stream() as stream:
        publish(priced(gateway.plugin, b, 7))
        wait_until(lambda: costs() == {"0.007"})

        moved = copy.deepcopy(gateway.plugin)
        moved["providers"]["b"]["base_url"] = a.url
        for bad, field in [(gateway.plugin | {"breakr": {}}, "breakr"), (moved, "providers.b.base_url")]:
            with pytest.raises(Refused, match=f"configuration refused: {field}: "):
                publish(bad)
            assert costs() == {"0.007"}
            assert gateway.stream().text == b.answer
        assert gateway.envoy_stat("extension_config_discovery.http_filter.fusebox.update_rejected") == 2

        publish(priced(gateway.plugin, b, 8))
        wait_until(lambda: costs() == {"0.008"})
        b.release("go")
        assert (stream.read_to_end().text, stream.finished) == (b.answer, True)
    assert gateway.stream().text == b.answer
    # Envoy reports a refused configuration as a failed VM, which the harness would take for a trap.
    assert "panicked" not in gateway.log()


def stream_over_http2(gateway):
    """With curl, because Python's h2 gives up its open streams when a drain sends GOAWAY."""
    argv = ["curl", "-si", "--http2-prior-knowledge", gateway.url + "/v1/chat/completions"]
    return subprocess.check_output([*argv, "-d", json.dumps(question(stream=True))], env=environment(), text=True)


def test_sigterm_lets_requests_finish_and_even_fail_over(gateway, pair):
    """It stops the shared gateway, so it comes last."""
    a, b = pair
    gateway.reconfigure(chain(a, b))
    a.once(fault=fault("pause", "after_text", gate="go"))
    a.always(fault=fault("reset", "before_headers", gate="go"))
    with gateway.open_stream() as running, ThreadPoolExecutor() as pool:
        running.read_text()
        waiting, whole = pool.submit(stream_over_http2, gateway), pool.submit(gateway.chat)
        a.wait_for(active=3)
        gateway.begin_stopping()
        a.release("go")
        assert (running.read_to_end().text, running.finished) == (a.answer, True)
        assert f"x-fusebox-target: {b.name}" in waiting.result()
        assert waiting.result().endswith("data: [DONE]\n\n")
        assert text_of(whole.result()) == b.answer
    assert gateway.process.wait(PATIENCE) == 0
    assert gateway.log().endswith("fusebox: stopped\n")
    assert sum(line["target"] in (a.name, b.name) for line in gateway.access_log()) == 3
