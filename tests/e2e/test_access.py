"""Who gets in: web pages, other machines, whoever reaches the admin port, and other hosts' requests."""

import json
import socket
from hashlib import sha256

import pytest

from harness import chain, fusebox, question, text_of
from harness.bootstrap import connection_manager
from harness.system import http_client
from harness.warm import Refused

CHAT = "/v1/chat/completions"
TENANTS = {"team": {"key_sha256": sha256(b"team").hexdigest()}}
ADMIN_ONLY = ["/config_dump", "/clusters", "/server_info", "/stats/recentlookups", "/", "/stats/../logging"]
CHANGES = ["/quitquitquit", "/logging?level=trace", "/drain_listeners", "/reset_counters", "/healthcheck/fail?key="]


def post(gateway, **headers):
    """As a page can, without asking first."""
    body = json.dumps(question())
    return gateway.http.post(CHAT, content=body, headers={"content-type": "text/plain", **headers})


def code_of(response):
    return response.status_code, response.json()["error"]["code"]


@pytest.mark.parametrize(("mode", "hosts"), [("full", []), ("full", ["*"]), ("drop_in", [])])
def test_without_tenants_no_page_and_no_foreign_host_is_answered(lab, mode, hosts):
    a = lab.provider()
    gateway = lab.gateway(chain(a, admin_key_env="ADMIN", mount={"hosts": hosts}), mode=mode, env={"ADMIN": "admin"})
    for origin in ["https://evil.example", "null", "http://127.0.0.1:3000", "chrome-extension://abc"]:
        assert code_of(post(gateway, origin=origin)) == (403, "origin_not_allowed")
        models = gateway.http.get("/v1/models", headers={"origin": origin})
        asked = gateway.http.options(CHAT, headers={"origin": origin, "access-control-request-method": "POST"})
        assert models.status_code == (200 if mode == "drop_in" else 403)
        assert "access-control-allow-origin" not in {**models.headers, **asked.headers}
    for host in ["evil.example", "localhost.evil.example", "127.0.0.1.evil.example", "203.0.113.9"]:
        host += f":{gateway.port}"
        assert code_of(post(gateway, host=host, origin=f"http://{host}")) == (403, "host_not_allowed")
        assert gateway.http.get("/v1/health", headers={"host": host}).status_code == 403
    assert a.counts().requests == 0
    assert gateway.access_log(1)[0]["error"] == "origin_not_allowed"

    for host in ["localhost:1", "LOCALHOST.", "[::1]:1", "app.localhost", "host.docker.internal:1", "nginx_upstream"]:
        assert text_of(post(gateway, host=host)) == a.answer
    assert text_of(post(gateway, origin=gateway.url)) == a.answer
    behind_a_proxy = {"origin": "https://llm.example", "x-fusebox-admin-key": "admin"}
    assert gateway.http.post("/fusebox/targets/a/auto", headers=behind_a_proxy).status_code == 200


@pytest.mark.parametrize("way", ["mount.hosts", "--allow-anonymous", "tenants"])
def test_a_host_of_ones_own_can_be_let_in_and_foreign_pages_stay_out(lab, way):
    more = {"mount.hosts": {"mount": {"hosts": ["llm.example"]}}, "tenants": {"tenants": TENANTS}}.get(way, {})
    gateway = lab.gateway(chain(lab.provider(), **more), args=[way] if way.startswith("--") else [])
    assert post(gateway, host="llm.example", authorization="Bearer team").status_code == 200
    assert post(gateway, host="llm.example", origin="https://evil.example").status_code in (401, 403)
    assert post(gateway, host="evil.example", origin="http://evil.example").status_code in (401, 403, 404)


@pytest.mark.parametrize(
    ("more", "advice"),
    [({}, "add tenants"), ({"tenants": {"*": {}}, "tenant_from": {"header": "x-tenant"}}, "can name any tenant")],
)
def test_render_opens_nothing_to_the_network_unasked(lab, more, advice):
    render = ["render", lab.prepare(chain(lab.dead_provider("a"), **more)).config_file, "--listen", "0.0.0.0:10000"]
    refused = fusebox(*render)
    assert (refused.returncode, refused.stdout) == (1, "") and advice in refused.stderr
    assert fusebox(*render, "--allow-anonymous").returncode == 0


@pytest.mark.parametrize("is_allowed", [False, True])
def test_dropped_in_without_tenants_it_answers_only_on_loopback(lab, is_allowed):
    """The PROXY protocol makes a connection on loopback look like one from the network."""

    def take_proxy_protocol(bootstrap):
        kind = "type.googleapis.com/envoy.extensions.filters.listener.proxy_protocol.v3.ProxyProtocol"
        reader = {"name": "proxy", "typed_config": {"@type": kind}}
        bootstrap["static_resources"]["listeners"][0]["listener_filters"] = [reader]

    args = ["--allow-anonymous"] if is_allowed else []
    gateway = lab.gateway(chain(lab.provider()), mode="drop_in", args=args, edit=take_proxy_protocol)

    def status_at(address):
        with socket.create_connection(("127.0.0.1", gateway.port)) as client:
            client.sendall(f"PROXY TCP4 {address} {address} 5 6\r\n".encode())
            client.sendall(b"GET /v1/models HTTP/1.1\r\nhost: localhost\r\nx-forwarded-for: 127.0.0.1\r\n\r\n")
            return int(client.recv(12)[-3:])

    assert [status_at("127.0.0.1"), status_at("192.0.2.1")] == [200, 200 if is_allowed else 403]


def test_a_control_plane_cannot_remove_the_last_tenant(lab):
    a = lab.provider()
    gateway = lab.gateway(chain(a, tenants=TENANTS), mode="drop_in", live=True, allow_traps=True)
    with pytest.raises(Refused, match="tenants: without any, anyone who can connect would spend your money"):
        gateway.reconfigure(chain(a))
    assert gateway.chat().status_code == 401


@pytest.mark.parametrize("mode", ["drop_in", "filter_alone"])
@pytest.mark.parametrize("prefix", ["", "/my.llm"])
def test_dropped_in_it_acts_only_where_its_routes_are(lab, mode, prefix):
    def answer_other_host(bootstrap):
        other = connection_manager(bootstrap)["route_config"]["virtual_hosts"][1]
        other["routes"] = [{"match": {"prefix": "/"}, "direct_response": {"status": 418}}]

    a = lab.provider()
    gateway = lab.gateway(chain(a, mount={"prefix": prefix}), mode=mode, edit=answer_other_host)
    for path in ["/v1/health", "/v1/health?strict=1", "/v1/metrics", "/v1/costs/summary/", "/v1/models", "/fusebox/"]:
        assert gateway.http.get(prefix + path).status_code == 200, path
        assert gateway.http.get(prefix + path, headers={"host": "other.example"}).status_code == 418, path
    assert gateway.chat(headers={"host": "other.example"}).status_code == 418
    assert a.counts().requests == 0 and text_of(gateway.chat()) == a.answer


def assert_shows_only_stats(port):
    with http_client(f"http://127.0.0.1:{port}") as admin:
        assert {admin.get(path).status_code for path in ADMIN_ONLY} == {403}
        assert {admin.post(path).status_code for path in CHANGES} == {403}
        assert "fusebox_up" in admin.get("/stats/prometheus").text and "fusebox_up" in admin.get("/stats?usedonly").text
        assert admin.get("/ready").text == "LIVE\n"


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["full", "run"])
@pytest.mark.parametrize("open_admin", [False, True])
def test_the_admin_port_shows_stats_and_readiness_and_nothing_else(lab, mode, open_admin):
    gateway = lab.gateway(chain(lab.provider()), mode=mode, own_process=True, open_admin=open_admin)
    assert_shows_only_stats(gateway.stats_port if open_admin else gateway.admin_port)
    assert gateway.admin.get("/config_dump").status_code == (200 if open_admin else 403)
    assert gateway.chat().status_code == 200


@pytest.mark.slow
def test_under_run_no_level_logs_a_key_and_no_reload_opens_the_gateway(lab):
    a, b = lab.provider("a", status=503), lab.provider("b", tls_names=["localhost"])
    (lab.directory / "b.key").write_text("SECRET-in-a-file")
    config = chain(a, b, tenants={"team": {"key_env": "TEAM"}})
    config["providers"]["a"] |= {"api_key_env": "A_KEY", "headers": {"x-gate": {"env": "GATE"}}}
    secure = {"base_url": f"https://localhost:{b.port}/v1", "ca_file": lab.ca_file}
    config["providers"]["b"] = secure | {"api_key_file": str(lab.directory / "b.key")}
    env = {"A_KEY": "SECRET-of-a", "GATE": "SECRET-of-the-gate", "TEAM": "SECRET-of-the-team"}
    gateway = lab.gateway(config, mode="run", env=env, args=["--log-level", "trace"], open_admin=True)
    gateway.key = env["TEAM"]
    prompt = [{"role": "user", "content": "SECRET in a prompt"}]
    assert text_of(gateway.chat(messages=prompt)) == gateway.stream(messages=prompt).text == b.answer
    assert a.requests()[0].headers["x-gate"] == env["GATE"]

    without_keys = config | {"tenants": {"*": {}}, "tenant_from": {"header": "x-tenant"}}
    for weaker in [config | {"tenants": {}}, without_keys]:
        assert "anyone who can connect would spend your money" in gateway.try_reconfigure(weaker)
    assert gateway.http.get("/v1/models").status_code == 401
    shown = gateway.read_admin("/config_dump")
    gateway.stop()
    assert "[trace]" in gateway.log() and "SECRET" not in gateway.log() + shown


def test_a_secret_header_reaches_only_its_provider(lab):
    secret = "the-secret-of-the-gate"
    echo = {"status": 400, "body": json.dumps({"error": {"message": f"bad {secret}"}}), "headers": {"x-echo": secret}}
    a, b = lab.providers("a", "b")
    config = chain(a, b)
    config["providers"]["a"]["headers"] = {"CF-Access-Client-Secret": {"env": "GATE"}}
    gateway = lab.gateway(config, env={"GATE": secret})
    a.script([{"status": 503}, echo])
    assert text_of(gateway.chat()) == b.answer
    assert [each.requests()[0].headers.get("cf-access-client-secret") for each in (a, b)] == [secret, None]
    refusal = gateway.chat()
    assert refusal.status_code == 400 and secret not in refusal.text + str(refusal.headers)
    assert secret not in fusebox("render", gateway.config_file, env={"GATE": secret}).stdout
    assert "GATE" in fusebox("check", "--variables", gateway.config_file).stdout
