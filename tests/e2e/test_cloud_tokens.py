"""Tokens from Google and Entra, and AWS's roles: fetched ahead of time, renewed, and missed."""

import json
import threading

import pytest

from clouds import BEDROCK_MODEL, VERTEX_MODEL, Hosts
from harness import text_of, wait_until
from harness.keyed import KeyedProvider, rename_over, steady_load
from harness.proxy import Tinyproxy
from harness.vendors.tokens import CLIENT_ID, Issuer, TokenService
from harness.webhook import Webhook

FIRING, RESOLVED = ("firing", "bad_key"), ("resolved", "bad_key")
ENTRA = ["entra", "rotated", "wrong", "revoked"]
WORKLOADS = ["workload", "brief", "down", "hanging"]


@pytest.fixture(scope="module")
def hosts(module_lab):
    hosts = Hosts(module_lab)
    issuers = hosts.tokens.issuers
    issuers["brief"].life, issuers["down"].is_down, issuers["wrong"].client_secret = 8, True, "another"
    issuers["hanging"].gate = threading.Event()
    module_lab.on_exit(issuers["hanging"].gate.set)
    return hosts


@pytest.fixture(scope="module")
def azure(module_lab):
    return KeyedProvider(module_lab)


@pytest.fixture(scope="module")
def webhook(module_lab):
    return Webhook(module_lab)


@pytest.fixture(scope="module")
def files(module_lab, hosts):
    files = {name: module_lab.directory / name for name in ("account.json", "secret")}
    files["account.json"].write_text(hosts.tokens.service_account("account"))
    files["secret"].write_text(Issuer.client_secret + "\n")
    return files


def entra(tokens, name, **secret):
    return {"entra": {"tenant_id": "t", "client_id": CLIENT_ID, "token_url": f"{tokens.url}/entra/{name}", **secret}}


@pytest.fixture(scope="module")
def gateway(module_lab, hosts, azure, webhook, files):
    tokens = hosts.tokens
    providers = {"account": hosts.at_vertex(auth={"google": {"credentials_file": str(files["account.json"])}})}
    for name in WORKLOADS:
        providers[name] = hosts.at_vertex(auth={"google": {"token_url": f"{tokens.url}/workload/{name}"}})
    for name in ENTRA:
        secret = {"client_secret_file": str(files["secret"])} if name == "rotated" else {"client_secret_env": "SECRET"}
        providers[name] = {"kind": "azure", "base_url": azure.url, "auth": entra(tokens, name, **secret)}
    config = {
        "providers": providers | {"spare": {"base_url": module_lab.provider("spare").url}},
        "targets": {name: {"provider": name, "model": VERTEX_MODEL} for name in [*providers, "spare"]},
        "routes": {name: {"targets": [name, "spare"], "translate": "always"} for name in providers},
        "alerts": {"webhook_url_env": "WEBHOOK"},
    }
    return module_lab.gateway(config, env={"SECRET": Issuer.client_secret, "WEBHOOK": webhook.url})


def key_of(gateway, name):
    return next(each for each in gateway.http.get("/fusebox/status").json()["targets"] if each["name"] == name)["keys"][
        0
    ]


def wait_until_ready(gateway, name):
    wait_until(lambda: key_of(gateway, name)["state"] == "ready", f"the token of {name}")


def answerer(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers["x-fusebox-target"]


@pytest.mark.parametrize("name", ["account", "workload", "entra"])
def test_one_token_comes_before_any_request_and_serves_every_worker(gateway, hosts, azure, name):
    wait_until_ready(gateway, name)
    assert [answerer(gateway.chat(name)) for _ in range(12)] == [name] * 12
    [token] = hosts.tokens.issuers[name].issued
    assert token == (azure.keys[-1] if name == "entra" else hosts.vertex.calls[-1].headers["authorization"][7:])


def test_tokens_are_renewed_under_load_and_outlast_a_short_outage_of_their_service(gateway, hosts):
    issuer = hosts.tokens.issuers["brief"]
    wait_until_ready(gateway, "brief")
    with steady_load(lambda: gateway.chat("brief"), clients=1) as replies:
        issued = len(issuer.issued)
        wait_until(lambda: len(issuer.issued) > issued, "a renewal")
        issuer.life, issuer.is_down, calls = 3600, True, issuer.calls
        wait_until(lambda: issuer.calls > calls, "a renewal that fails")
        issuer.is_down = False
        wait_until(lambda: hosts.vertex.calls[-1].headers["authorization"].endswith(f"-{issued + 1}"), "the next token")
    assert {answerer(reply) for reply in replies} == {"brief"}


@pytest.mark.parametrize(
    ("name", "words"), [("down", "HTTP 503"), ("wrong", "HTTP 401, invalid_client, AADSTS7000215")]
)
@pytest.mark.slow
def test_a_service_that_gives_no_token_is_an_auth_failure_of_its_provider(gateway, hosts, webhook, name, words):
    webhook.wait_for(name, FIRING)
    wait_until(lambda: words in (key_of(gateway, name)["problem"] or ""), words)
    assert gateway.chat(name).headers["x-fusebox-failover"] == f"{name}=auth"
    hosts.tokens.issuers[name] = Issuer()
    webhook.wait_for(name, FIRING, RESOLVED)
    assert answerer(gateway.chat(name)) == name


def test_a_service_that_hangs_holds_no_request_up(gateway, hosts):
    wait_until(lambda: hosts.tokens.issuers["hanging"].calls, "the call")
    assert gateway.chat("hanging").headers["x-fusebox-failover"] == "hanging=auth"


def test_a_new_secret_or_service_account_key_is_used_at_once(gateway, hosts, files):
    issuers = hosts.tokens.issuers
    for name in ("rotated", "account"):
        wait_until_ready(gateway, name)
    issuers["rotated"].client_secret = "secret-new"
    rename_over(files["secret"], "secret-new")
    rename_over(files["account.json"], json.dumps({"type": "external_account"}))
    wait_until(lambda: "not a service account's JSON" in gateway.log(), "the log to say so")
    assert answerer(gateway.chat("account")) == "account"
    rename_over(files["account.json"], hosts.tokens.service_account("account"))
    wait_until(lambda: [len(issuers[name].issued) for name in ("rotated", "account")] == [2, 2], "two new tokens")


def test_a_token_that_is_refused_is_replaced_early(gateway, azure, webhook):
    wait_until_ready(gateway, "revoked")
    azure.refusals["secret-token-revoked-0"] = (401, {})
    assert gateway.chat("revoked").headers["x-fusebox-failover"] == "revoked=auth"
    webhook.wait_for("revoked", FIRING)
    wait_until(lambda: answerer(gateway.chat("revoked")) == "revoked", "another token", 40)
    webhook.wait_for("revoked", FIRING, RESOLVED)


def test_no_secret_or_token_shows(gateway, webhook):
    shown = [gateway.read_admin(path) for path in ("/stats", "/clusters")] + [json.dumps(webhook.bodies)]
    shown += [gateway.log(), gateway.output("stdout").decode(), gateway.http.get("/fusebox/status").text]
    assert not any(secret in "".join(shown) for secret in ("secret-token", "secret-of", "secret-new", "PRIVATE KEY"))


@pytest.mark.slow
def test_under_run_a_role_signs_and_a_service_account_is_added_live_behind_a_proxy(lab):
    hosts, secure, proxy = Hosts(lab), TokenService(lab, tls=True), Tinyproxy(lab)
    hosts.vertex.tokens = secure
    config = {
        "providers": {"role": hosts.at_bedrock(auth={"aws": {"credentials": "container"}})},
        "targets": {"role": {"provider": "role", "model": BEDROCK_MODEL}},
        "routes": {"*": {"targets": ["role"]}},
        "proxy": proxy.url,
    }
    env = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{hosts.tokens.url}/aws/role", "SSL_CERT_FILE": lab.ca_file}
    gateway = lab.gateway(config, mode="run", env=env, open_admin=True)
    assert gateway.stream().text == "Hello from bedrock."
    assert "Credential=ASIAROLE/" in hosts.bedrock.calls[-1].headers["authorization"]

    (file := lab.directory / "account.json").write_text(secure.service_account("live"))
    config["providers"]["vertex"] = hosts.at_vertex(auth={"google": {"credentials_file": str(file)}})
    config["targets"]["vertex"] = {"provider": "vertex", "model": VERTEX_MODEL}
    config["routes"]["*"]["targets"].insert(0, "vertex")
    gateway.reconfigure(config)
    wait_until(lambda: text_of(gateway.chat()) == "Hello from vertex.", "the new provider")
    assert f"127.0.0.1:{secure.server_port}" in proxy.tunnels()
    dump = gateway.read_admin("/config_dump")
    assert not any(
        secret in dump + gateway.log() for secret in ("secret-token", "secret-of", "secret-session", "PRIVATE")
    )
