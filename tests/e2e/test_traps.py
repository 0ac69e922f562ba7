"""The gateway comes back from a crash of its VM, and from the loss of what that VM held."""

from contextlib import ExitStack, suppress

import httpx2
import pytest

from harness import chain, fault, flood, question, text_of, trap_module, wait_until
from harness.bootstrap import plugins


def trap(gateway):
    with suppress(httpx2.TransportError):
        assert gateway.chat(headers={"x-fusebox-test-trap": "1"}).status_code == 503
    wait_until(lambda: "unreachable" in gateway.log())


@pytest.mark.slow
def test_a_trap_loses_neither_the_breaker_nor_a_probe_nor_a_slot(lab):
    a, b = lab.providers("a", "b")
    breaker = {"failure_threshold": 1, "recovery_timeout": "100ms", "jitter": 0, "half_open_max_calls": 1}
    config = chain(a, b, breaker=breaker)
    config["targets"]["a"]["max_concurrency"] = 1
    gateway = lab.gateway(config, workers=1, module=trap_module(), allow_traps=True)
    a.once(status=500)
    gateway.chat()
    gateway.wait_for_stat("fusebox_breaker_state", 1, target="a")
    a.once(fault=fault("stall", "after_text"))
    with gateway.open_stream() as probe:
        assert probe.headers["x-fusebox-circuit"] == "half_open"
        trap(gateway)
        wait_until(lambda: gateway.chat().status_code == 200, "the VM to reload")
        reply = wait_until(lambda: (reply := gateway.chat()).headers["x-fusebox-target"] == "a" and reply, "the leases")
    assert reply.headers["x-fusebox-circuit"] == "half_open"

    a.once(fault=fault("end", "after_opener"))
    assert gateway.stream().text == b.answer, "the roles share a VM again"


def test_the_shipped_module_ignores_the_header(lab):
    a = lab.provider()
    assert text_of(lab.gateway(chain(a)).chat(headers={"x-fusebox-test-trap": "1"})) == a.answer


@pytest.mark.parametrize(("role", "listener"), [("pipe", "fusebox_pipe"), ("lane", "fusebox_lanes")])
def test_an_exchange_in_another_vm_is_never_confused_with_one_in_this(lab, role, listener):
    def separate_the_roles(bootstrap):
        for plugin in plugins(bootstrap, role):
            plugin["vm_config"]["vm_id"] = "another"

    a = lab.provider()
    gateway = lab.gateway(chain(a), edit=separate_the_roles)
    assert gateway.stream().text == a.answer
    assert gateway.envoy_stat(f"cluster.{listener}.upstream_rq_total") == 1
    wait_until(lambda: f"the listener {listener}" in gateway.log())


@pytest.mark.slow
def test_envoy_exits_on_sigterm_while_streams_could_still_fail_over(lab):
    a, b = lab.provider("a", fault=fault("stall", "after_text")), lab.provider("b")
    gateway = lab.gateway(chain(a, b), own_process=True, workers=1)
    with ExitStack() as clients:
        for _ in range(100):
            clients.enter_context(gateway.pending(stream=True))
        a.wait_for(active=100)
        gateway.stop()
    assert gateway.process.returncode == 0


@pytest.mark.slow
def test_a_lane_that_ends_just_as_it_is_cut_is_left_alone(lab):
    """A broken stream's lane is cut on the next tick, which races with the end of the provider's response."""
    text = 'data: {"choices":[{"index":0,"delta":{"content":"Hello"}}]}\n\n'
    failure = 'data: {"error":{"message":"overloaded"}}\n\n'
    a = lab.provider()
    a.script(
        [
            {
                "headers": {"content-type": "text/event-stream"},
                "steps": [{"send": text}, {"wait_ms": 5}, {"send": failure}, {"wait_ms": number % 12}, "end"],
            }
            for number in range(3000)
        ]
    )
    gateway = lab.gateway(chain(a, breaker={"failure_threshold": 10**9, "min_requests": 10**9}), workers=1)
    answers = flood(gateway, 3000, 8, lambda _: question(stream=True))
    assert all(b"stream_broken" in answer.body for answer in answers)


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_the_timer_of_a_call_that_failed_without_a_body_does_not_end_the_failover(lab, mode):
    a, b = lab.provider("a", status=503, body=""), lab.provider("b", delay_ms=1500)
    config = chain(a, b)
    config["targets"]["a"]["timeouts"] = {"response": "500ms"}
    assert text_of(lab.gateway(config, mode=mode).chat()) == b.answer
