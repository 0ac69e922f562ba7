"""The ways to reach Redis, and the format of what is stored there."""

import json
import socketserver
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from string import Template

import pytest

from harness import free_port, wait_until
from harness.fleet import FLEET, Redis, costs, fleet_config, fleet_health, join, spread, target_status, wait_for_fleet
from harness.webhook import RESOLVED, Webhook

PASSWORD = "p@ss/w#rd: 1"
# The rule that docs/production.md gives.
ACL = "~team:* +evalsha +script|load +select +time +get +set +pexpire +@hash +@sortedset"


@pytest.fixture
def config(lab):
    return fleet_config(lab.provider(usage={"input": 1000, "output": 0}), {"a": {}})


def refusal(gateway):
    """Why it has no fleet. It serves all the same."""
    assert gateway.chat("a").status_code == 200
    wait_until(lambda: fleet_health(gateway)["state"] == "disconnected")
    return wait_until(lambda: [line for line in gateway.log().splitlines() if "fleet: disconnected" in line])[0]


@pytest.mark.slow
def test_a_password_works_and_is_kept_secret(lab, config):
    server = Redis(lab, password=PASSWORD)
    alone = {"own_process": True, "open_admin": True}
    gateway = join(lab, config, f"redis://:{PASSWORD}@127.0.0.1:{server.port}\n", **alone)
    wait_for_fleet([gateway])
    wrong = join(lab, config, f"redis://:not-{PASSWORD}@127.0.0.1:{server.port}", **alone)
    assert "WRONGPASS" in refusal(wrong)
    for each in (gateway, wrong):
        assert "w#rd" not in each.log() + each.read_admin("/config_dump") + each.http.get("/v1/health").text


def test_an_acl_user_keeps_to_its_database_and_prefix(lab, config):
    server = Redis(lab, password="the-owners")
    server.client.execute_command("ACL", "SETUSER", "gateway", "on", ">p@ss", *ACL.split())
    config["fleet"] = {**FLEET, "prefix": "team"}
    gateway = join(lab, config, f"redis://gateway:p%40ss@localhost:{server.port}/3")
    gateway.chat("a")
    wait_for_fleet([gateway])
    spread([gateway])
    assert list(server.client.info("keyspace")) == ["db3"]
    server.client.swapdb(0, 3)
    assert server.record("total", prefix="team")["sums"]["cost"] == 10**9
    assert server.client.acl_log() == []


@pytest.mark.slow
def test_a_cluster_needs_a_hash_tag_and_says_so(lab, config):
    server = Redis(lab, "--cluster-enabled", "yes", "--cluster-port", free_port())
    server.client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16383)
    wait_until(lambda: server.client.cluster("info")["cluster_state"] == "ok")
    assert 'put fleet.prefix in braces, as in "{fusebox}"' in refusal(join(lab, config, server.url))
    config["fleet"] = {**FLEET, "prefix": "{fusebox}"}
    gateway = join(lab, config, server.url)
    gateway.chat("a")
    wait_until(lambda: server.record("total", prefix="{fusebox}").get("sums", {}).get("cost") == 10**9)


@pytest.mark.parametrize(("name", "is_trusted"), [("localhost", True), ("another.test", False)])
def test_tls_verifies_the_servers_name(lab, config, name, is_trusted):
    port, pem = free_port(), lab.tls_flags(name)[1]
    Redis(lab, "--tls-port", port, "--tls-cert-file", pem, "--tls-key-file", pem, "--tls-auth-clients", "no")
    config["fleet"] = {**FLEET, "ca_file": lab.ca_file}
    gateway = join(lab, config, f"rediss://localhost:{port}")
    if is_trusted:
        wait_for_fleet([gateway])
    else:
        assert "TLS" in refusal(gateway)
        assert gateway.envoy_stat("cluster.fusebox_redis_server.ssl.fail_verify_san") > 0


def test_a_server_that_is_not_redis_is_named_as_such(lab, config):
    class Http(socketserver.StreamRequestHandler):
        def handle(self):
            """Reads on after its answer, since closing with unread bytes sends a reset that can overtake it."""
            with suppress(ConnectionError):
                self.rfile.readline()
                self.wfile.write(b"HTTP/1.1 400 Bad Request\r\ncontent-length: 0\r\n\r\n")
                self.rfile.read()

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Http)
    lab.serve(server)
    gateway = join(lab, config, f"redis://127.0.0.1:{server.server_address[1]}")
    assert "does not speak Redis's protocol" in refusal(gateway)


def test_without_tenants_the_spend_alert_covers_the_fleet(lab, config):
    server = Redis(lab)
    gateways = [join(lab, config | {"alerts": {"spend": {"usd": 5}}}, server.url) for _ in range(2)]
    wait_for_fleet(gateways)
    for gateway in gateways * 4:
        gateway.chat("a")
    wait_until(lambda: "alert firing high_spend/*" in gateways[0].log())


@pytest.mark.slow
def test_run_joins_no_other_fleet_live_and_says_when_its_last_sync_fails(lab, config):
    server = Redis(lab)
    gateway = join(lab, config, server.url, mode="run")
    wait_for_fleet([gateway])
    assert "fleet.prefix" in gateway.try_reconfigure(config | {"fleet": {**FLEET, "prefix": "other"}})
    server.kill()
    gateway.stop()
    assert "Redis was not reached" in gateway.log()


def test_format_v1_opens_whole(lab):
    """The sample is what users have stored. Never change it: a later format gets a sample of its own."""
    now = int(time.time() * 1000)
    month = datetime.now(UTC).replace(day=1).timestamp() // 86_400
    sample = Template((Path(__file__).parent / "stored/fleet_v1.json.template").read_text())
    records = json.loads(sample.substitute(now=now, soon=now + 200_000, month=int(month)))
    server, hook = Redis(lab), Webhook(lab)
    for version, (name, record) in enumerate(records.items(), now * 1000):
        server.client.hset("fusebox:v1:records", name, json.dumps(record, separators=(",", ":")))
        server.client.zadd("fusebox:v1:changes", {name: version})
    server.client.hset("fusebox:v1:records", "fleet", json.dumps({**records["fleet"], "version": version}))

    config = fleet_config(
        lab.provider(),
        {name: {} for name in ["a", "opened", "rested", "forced"]},
        breaker={"max_recovery_timeout": "1h"},
        alerts={"webhook_url_env": "HOOK", "open_for": "1h"},
        tenant_from={"header": "x-tenant"},
        tenants={"acme": {"budget": {"usd": 50, "per": "month"}}, "hasty": {"requests_per_minute": 1}, "*": {}},
    )
    gateway = join(lab, config, server.url, {"HOOK": hook.url})
    wait_for_fleet([gateway])
    spread([gateway])

    summary = costs(gateway)
    assert (summary["since"][:10], summary["total_cost_usd"], summary["savings_usd"]) == ("2026-01-01", 42, 84)
    assert summary["by_model"]["a"]["tokens"] == {"input": 42_000, "cached_input": 3, "cache_write": 2, "output": 1}
    assert {name: each["total_cost_usd"] for name, each in summary["by_tenant"].items()} == {
        "acme": 40,
        "hasty": 0,
        "*": 2,
    }
    assert summary["by_tenant"]["acme"]["budget"]["spent_usd"] == 30
    assert gateway.chat("a", headers={"x-tenant": "hasty"}).status_code == 429
    assert target_status(gateway, "opened")["circuit_state"] == "open"
    assert target_status(gateway, "rested")["resting"] == "quota"
    assert target_status(gateway, "forced")["forced"] == "open"
    hook.wait_for("a", RESOLVED)
