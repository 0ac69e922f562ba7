"""No tenant, route or second gateway can take what the others need."""

import copy
import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from hashlib import sha256

import pytest

from harness import PATHS, chain, fault, question, text_of, wait_until
from harness.bootstrap import plugins
from harness.system import PATIENCE

MEGABYTE = 1 << 20


def large(size, model="any"):
    return question(model=model, messages=[{"role": "user", "content": "x" * size}])


def begin_upload(gateway, size, key="none", path=PATHS["chat"]):
    client = socket.create_connection(("127.0.0.1", gateway.port), timeout=PATIENCE)
    head = f"host: x\r\nconnection: close\r\nauthorization: Bearer {key}\r\ncontent-length: {size}"
    client.sendall(f"POST {path} HTTP/1.1\r\n{head}\r\n\r\n".encode())
    return client


def test_a_tenants_stalled_uploads_leave_room_for_the_others(lab):
    tenants = {name: {"key_sha256": sha256(name.encode()).hexdigest()} for name in ("rude", "polite")}
    gateway = lab.gateway(chain(lab.provider(), tenants=tenants, limits={"max_buffered_bytes": MEGABYTE}), workers=1)

    def ask(key):
        return gateway.http.post(PATHS["chat"], json=large(100_000), headers={"authorization": f"Bearer {key}"})

    with ExitStack() as uploads:
        for _ in range(32):
            uploads.enter_context(begin_upload(gateway, 32768, "rude")).sendall(b" " * 32767)
        gateway.wait_for_stat("fusebox_requests_total", 4, outcome="rejected")
        assert "share" in ask("rude").json()["error"]["message"]
        assert ask("polite").status_code == 200
    wait_until(lambda: ask("rude").status_code == 200)


@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_an_upload_that_stalls_ends_and_a_slow_one_does_not(lab, mode):
    a = lab.provider()
    gateway = lab.gateway(chain(a, timeouts={"upload": "3s"}), mode=mode)
    body = json.dumps(question()).encode()
    with (
        begin_upload(gateway, 100, path=PATHS["messages"]) as silent,
        begin_upload(gateway, 100) as stalled,
        begin_upload(gateway, len(body)) as slow,
    ):
        stalled.sendall(b"{")
        for byte in body:
            slow.sendall(bytes([byte]))
            time.sleep(4 / len(body))
        assert a.answer.encode() in slow.makefile("rb").read()
        for client in (silent, stalled):
            reply = client.makefile("rb").read()
            assert reply.startswith(b"HTTP/1.1 408")
            assert b"timeouts.upload" in reply
    logged = sorted((line["status"], line["error"]) for line in gateway.access_log(3))
    assert logged == [(200, None), (408, "upload_timeout"), (408, "upload_timeout")]


def test_one_routes_queue_leaves_room_for_an_idle_route(lab):
    a, b = lab.provider("a", fault=fault("pause", "before_headers", gate="go")), lab.provider("b")
    config = chain(a, b, limits={"max_buffered_bytes": 4 * MEGABYTE})
    config["targets"]["a"]["max_concurrency"] = 1
    config["routes"] = {"capped": {"targets": ["a"], "queue": {"timeout": "100s"}}, "idle": {"targets": ["b"]}}
    gateway = lab.gateway(config, workers=1)

    def ask(route):
        with gateway.client() as client:
            return client.post(PATHS["chat"], json=large(30_000, route))

    with ThreadPoolExecutor(150) as pool:
        replies = [pool.submit(ask, "capped") for _ in range(150)]

        def waiting():
            return gateway.http.get("/fusebox/status").json()["waiting"]

        wait_until(lambda: waiting() + sum(reply.done() for reply in replies) == 149)
        assert 100 < waiting() < 125
        assert text_of(ask("idle")) == b.answer
        a.release("go")
    assert {reply.result().status_code for reply in replies} == {200, 503}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["full", "filter_alone"])
def test_large_requests_that_fail_over_at_once_stay_under_twice_the_budget_of_bytes(lab, mode):
    a, b = lab.provider("a", fault=fault("reset", "before_headers", gate="go")), lab.provider("b")
    config = chain(a, b, breaker={"failure_threshold": 100})
    gateway = lab.gateway(config, mode=mode, workers=1, own_process=True)
    body, before = json.dumps(large(30_000_000)).encode(), gateway.resident_bytes()
    with ThreadPoolExecutor(8) as pool:
        replies = [pool.submit(gateway.http.post, PATHS["chat"], content=body, timeout=300) for _ in range(8)]
        wait_until(lambda: a.counts().active == 8, "the requests to arrive", 240)
        a.release("go")
    assert [text_of(reply.result()) for reply in replies] == [b.answer] * 8
    assert gateway.resident_bytes() - before < 2 * 256 * MEGABYTE


def two_gateways(lab, mode, namespaces):
    """Two listeners of one Envoy, whose gateways have the same names."""
    a, b = lab.providers("a", "b")
    config, second = chain(a, b, breaker={"failure_threshold": 1, "recovery_timeout": "1h"}), lab.prepare()
    lab.on_exit(second.close_clients)

    def add_second(bootstrap):
        listeners = bootstrap["static_resources"]["listeners"]
        listeners.append(copy.deepcopy(listeners[0]) | {"name": "second"})
        listeners[-1]["address"]["socket_address"]["port_value"] = second.port
        for edge, namespace, idle in zip(plugins(bootstrap, "edge"), namespaces, (100, 101), strict=True):
            document = json.loads(edge["configuration"]["value"]) | {"timeouts": {"idle": idle}, "namespace": namespace}
            edge["configuration"]["value"] = json.dumps(document)

    return lab.gateway(config, mode=mode, edit=add_second), second, a, b


@pytest.mark.parametrize("mode", ["filter_alone", "drop_in"])
@pytest.mark.parametrize("namespaces", [("one", "two"), ("one", None), (None, None)], ids=str)
def test_a_namespace_keeps_two_gateways_apart_and_without_one_there_is_a_warning(lab, mode, namespaces):
    first, second, a, b = two_gateways(lab, mode, namespaces)
    is_apart = any(namespaces)
    a.once(status=503)
    assert first.stream().text == text_of(first.chat()) == b.answer
    assert second.stream().text == (a if is_apart else b).answer

    def requests():
        return [gateway.http.get("/v1/metrics").json()["total_requests"] for gateway in (first, second)]

    wait_until(lambda: requests() == ([2, 1] if is_apart else [3, 3]))
    assert first.log().count('give each its own "namespace"') == (0 if is_apart else 1)
    assert "cannot be live" not in first.log()
    if is_apart:
        assert first.stat("fusebox_requests_total", namespace="one") == 2
