"""Changing the configuration of a running gateway, through `fusebox run` or a control plane."""

import copy
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

from harness import chain, fault, text_of, wait_until
from harness.bootstrap import connection_manager

USAGE = {"input": 0, "output": 1000}
ACTIVE_VMS = "wasm.envoy.wasm.runtime.v8.active"
_numbers = count()


@pytest.fixture(scope="module")
def gateway(module_lab):
    config = chain(module_lab.dead_provider("first"))
    config["providers"]["first"]["api_key_env"] = "KNOWN_KEY"
    return module_lab.gateway(config, mode="run", env={"KNOWN_KEY": "known-key", "NEW_KEY": "new-key"})


@pytest.fixture
def pair(lab, gateway):
    """Two providers with names that the gateway has not seen, so with no state from an earlier test."""
    number = next(_numbers)
    gateway.key = None
    return [lab.provider(f"{letter}{number}", usage=USAGE) for letter in "ab"]


def priced(config, provider, output):
    config["targets"][provider.name]["price"] = {"output": output}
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
        assert {gateway.chat().json()["error"]["code"] for _ in range(10)} == {"queue_full"}
        b.release("go")
        assert holder.read_to_end().finished
    wait_until(lambda: gateway.chat().status_code == 200, "the slot to come back")
    assert (a.counts().requests, b.counts().peak) == (1, 1)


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
    gateway.reconfigure(config)
    gateway.key = "known-key"

    def spend_a_dollar():
        return gateway.chat(max_tokens=1000).status_code

    assert [spend_a_dollar(), spend_a_dollar()] == [200, 200]
    tenant["budget"]["usd"] = 3.5
    gateway.reconfigure(config)
    assert [spend_a_dollar(), spend_a_dollar()] == [200, 402]
    gateway.wait_for_stat("fusebox_tenant_cost_nanousd_total", 3e9, tenant="team")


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


class ControlPlane:
    """Serves the edge filter to a rendered Envoy through ECDS, from a watched file."""

    def __init__(self, directory):
        self.file = directory / "ecds.json"

    def take_over(self, bootstrap):
        filters = connection_manager(bootstrap)["http_filters"]
        self.edge = filters[0]
        self.plugin = json.loads(self.edge["typed_config"]["config"]["configuration"]["value"])
        source = {"path_config_source": {"path": str(self.file)}}
        discovery = {"config_source": source, "type_urls": [self.edge["typed_config"]["@type"]]}
        filters[0] = {"name": self.edge["name"], "config_discovery": discovery}
        bootstrap["node"] = {"id": "test", "cluster": "test"}
        self.publish(self.plugin)

    def publish(self, plugin):
        struct = {"@type": "type.googleapis.com/google.protobuf.Struct", "value": plugin}
        self.edge["typed_config"]["config"]["configuration"] = struct
        resource = {"@type": "type.googleapis.com/envoy.config.core.v3.TypedExtensionConfig", **self.edge}
        self.file.with_suffix(".new").write_text(json.dumps({"resources": [resource]}))
        self.file.with_suffix(".new").replace(self.file)


def test_a_control_plane_updates_the_plugin_and_its_bad_updates_are_refused(lab):
    a, b = lab.provider("a"), lab.provider("b", usage=USAGE)
    plane = ControlPlane(lab.directory)
    config = chain(a, b, breaker={"failure_threshold": 1, "recovery_timeout": "1h"})
    gateway = lab.gateway(config, own_process=True, edit=plane.take_over, allow_traps=True)

    def costs():
        replies = [gateway.chat() for _ in range(8)]
        assert {reply.headers.get("x-fusebox-failover") for reply in replies} == {"a=open"}
        return {reply.headers["x-fusebox-cost-usd"] for reply in replies}

    a.once(status=500)
    b.once(fault=fault("pause", "after_text", gate="go"))
    with gateway.open_stream() as stream:
        plane.publish(priced(plane.plugin, b, 7))
        wait_until(lambda: costs() == {"0.007"})

        moved = copy.deepcopy(plane.plugin)
        moved["providers"]["b"]["base_url"] = a.url
        for bad, field in [(plane.plugin | {"breakr": {}}, "breakr"), (moved, "providers.b.base_url")]:
            plane.publish(bad)
            wait_until(lambda field=field: f"configuration refused: {field}: " in gateway.log())
            assert costs() == {"0.007"}
            assert gateway.stream().text == b.answer
        assert gateway.envoy_stat("extension_config_discovery.http_filter.fusebox.update_rejected") == 2

        plane.publish(priced(plane.plugin, b, 8))
        wait_until(lambda: costs() == {"0.008"})
        b.release("go")
        assert (stream.read_to_end().text, stream.finished) == (b.answer, True)
    assert gateway.stream().text == b.answer
    # Envoy reports a refused configuration as a failed VM, which the harness would take for a trap.
    assert "panicked" not in gateway.log()
