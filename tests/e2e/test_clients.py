"""Clients and proxies as they really are: nginx, compressed bodies, other paths, and browsers."""

import gzip
import json
import socket
import subprocess

import openai
import pytest
import zstandard

from harness import PATHS, Stream, chain, fault, free_port, fusebox, programs, question, system, text_of, wait_until

CHAT = PATHS["chat"]
KEY = "the-tenants-key"
SIGNED = {"authorization": f"Bearer {KEY}"}
LIMIT = 1 << 20
ORIGIN = "https://app.example"
PACKERS = {"gzip": gzip.compress, "zstd": zstandard.compress}
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {}
http {
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
  server { listen 127.0.0.1:%d; location / { proxy_pass %s; proxy_http_version 1.0; } }
}
"""


def configuration(a, b, *origins):
    breaker = {"failure_threshold": 1000, "min_requests": 1000}
    config = chain(a, b, breaker=breaker, limits={"max_request_bytes": LIMIT}, cors={"origins": origins})
    config["routes"]["only b"] = {"targets": ["b"]}
    return config | {"tenants": {"team": {"key_env": "KEY"}}}


@pytest.fixture(scope="module")
def providers(module_lab):
    """The third only gives a browser an origin to stand on."""
    return module_lab.providers("a", "b", "site")


@pytest.fixture(scope="module")
def gateway(module_lab, providers):
    a, b, site = providers
    config = configuration(a, b, "HTTPS://App.Example:443/", site.url.removesuffix("/v1"))
    gateway = module_lab.gateway(config, env={"KEY": KEY})
    gateway.key = KEY
    return gateway


def test_behind_nginx_replies_fail_over_and_streams_stay_live(lab, gateway, providers):
    a, b, _ = providers
    port = free_port()
    (lab.directory / "nginx.conf").write_text(NGINX % (port, gateway.url))
    nginx = subprocess.Popen([programs.nginx(), "-p", lab.directory, "-c", "nginx.conf", "-e", "stderr"])
    lab.on_exit(lambda: system.stop(nginx))

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    wait_until(listens, "nginx")
    with system.http_client(f"http://127.0.0.1:{port}") as client:
        a.once(status=503)
        assert text_of(client.post(CHAT, json=question(), headers=SIGNED)) == b.answer
        a.once(fault=fault("pause", "after_text", gate="nginx"))
        with client.stream("POST", CHAT, json=question(stream=True), headers=SIGNED) as response:
            stream = Stream(response).read_text()
            assert not stream.finished
            a.release("nginx")
            assert (stream.read_to_end().text, stream.finished) == (a.answer, True)


def test_a_health_check_in_http_10_needs_no_host(gateway):
    with socket.create_connection(("127.0.0.1", gateway.port)) as client:
        client.sendall(b"GET /v1/health HTTP/1.0\r\n\r\n")
        assert client.makefile().readline().split()[1] == "200"


def post_packed(gateway, coding, body):
    return gateway.http.post(CHAT, content=body, headers={**SIGNED, "content-encoding": coding})


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("coding", PACKERS)
def test_a_compressed_body_reaches_each_provider_unpacked(gateway, providers, coding, stream):
    a, b, _ = providers
    messages = [{"role": "user", "content": "é" * 100_000}]
    body = json.dumps({"model": "any", "messages": messages, "stream": stream}).encode()
    a.once(status=503)
    packed = PACKERS[coding](body[:9]) + PACKERS[coding](body[9:])
    assert post_packed(gateway, coding.upper(), packed).headers["x-fusebox-target"] == "b"
    for request in (a.requests()[-1], b.requests()[-1]):
        assert (request.json["messages"], request.headers.get("content-encoding")) == (messages, None)


@pytest.mark.parametrize("coding", PACKERS)
def test_the_limit_applies_to_the_unpacked_body(gateway, coding):
    pack = PACKERS[coding]
    full = json.dumps(question()).encode().ljust(LIMIT)
    assert post_packed(gateway, coding, pack(full)).status_code == 200
    # The end of the second is corrupt, so a gateway that unpacked all of it would answer 400.
    for packed in (pack(full + b" "), pack(full * 40)[:-20]):
        reply = post_packed(gateway, coding, packed)
        assert (reply.status_code, reply.json()["error"]["code"]) == (413, "request_too_large")


@pytest.mark.parametrize(
    ("coding", "body", "cause"),
    [
        ("gzip", b"{}", "not the gzip"),
        ("zstd", b"{}", "not the zstd"),
        ("gzip", b"", "not the gzip"),
        ("gzip", gzip.compress(b"{}")[:-4], "not the gzip"),
        ("zstd", zstandard.compress(b"{}")[:-1], "not the zstd"),
        ("zstd", zstandard.compress(b"") * 2000, "more than 1024 parts"),
        ("gzip", gzip.compress(b"[]"), "must be a JSON object"),
        ("br", b"{}", "gzip or zstd"),
        ("gzip, gzip", b"{}", "only one"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_badly_compressed_body_is_a_400_that_names_the_cause(gateway, coding, body, cause):
    reply = post_packed(gateway, coding, body)
    assert reply.status_code == 400
    assert cause in reply.json()["error"]["message"]


def test_a_base_url_without_v1(gateway, providers):
    client = openai.OpenAI(base_url=gateway.url, api_key=KEY, http_client=gateway.http, max_retries=0)
    assert client.responses.create(model="any", input="Hi").output_text == providers[0].answer
    assert "only b" in [model.id for model in client.models.list()]
    for path in ("/files", "/health", "/openai/deployments/a/files", "/openai/deployments/chat/completions/x"):
        assert gateway.http.post(path, json=question(), headers=SIGNED).status_code == 404


def test_the_azure_client(gateway, providers):
    a, b, _ = providers
    options = {"api_key": KEY, "api_version": "2024-10-21", "http_client": gateway.http, "max_retries": 0}
    azure = openai.AzureOpenAI(azure_endpoint=gateway.url, **options)
    chunks = azure.chat.completions.create(**question(model="only b"), stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == b.answer
    assert b.requests()[-1].path == CHAT
    assert azure.embeddings.create(model="any", input="Hi").data
    assert azure.responses.create(model="any", input="Hi").output_text == a.answer

    pinned = openai.AzureOpenAI(azure_endpoint=gateway.url, azure_deployment="only b", **options)
    assert pinned.chat.completions.create(**question()).choices[0].message.content == b.answer
    unnamed = gateway.http.post("/openai/deployments/only%20b/completions", json={"prompt": "Hi"}, headers=SIGNED)
    assert unnamed.json()["choices"][0]["text"] == b.answer
    assert text_of(gateway.http.post("/openai/v1/chat/completions", json=question(), headers=SIGNED)) == a.answer


def test_dropped_in_it_unpacks_and_leaves_the_other_paths_to_their_owner(lab, providers):
    a, b, site = providers
    gateway = lab.gateway(configuration(a, b), mode="filter_alone", env={"KEY": KEY}, app_port=site.port)
    body = json.dumps(question()).encode().ljust(LIMIT)
    assert text_of(post_packed(gateway, "gzip", gzip.compress(body))) == a.answer
    assert text_of(gateway.http.post("/chat/completions", json=question())) == site.answer


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("statuses", "expected"), [([200], 200), ([503, 200], 200), ([400], 400)])
def test_every_response_to_an_allowed_origin_names_it_once(gateway, providers, statuses, expected, stream):
    for provider, status in zip(providers, statuses, strict=False):
        provider.once(status=status, headers={"access-control-allow-origin": "*"})
    reply = gateway.chat(headers={"origin": ORIGIN}, stream=stream)
    assert (reply.status_code, reply.headers.get_list("access-control-allow-origin")) == (expected, [ORIGIN])


def test_other_origins_and_the_operator_endpoints_get_no_permission(gateway):
    asking = {"access-control-request-method": "POST"}
    refused = gateway.http.options(CHAT, headers={"origin": "https://app.example.org", **asking})
    assert (refused.status_code, refused.json()["error"]["code"]) == (403, "origin_not_allowed")
    others = [gateway.chat(headers={"origin": "null"}), gateway.http.get("/fusebox/", headers={"origin": ORIGIN})]
    assert not any("access-control-allow-origin" in reply.headers for reply in [refused, *others])


@pytest.mark.slow
def test_a_page_in_chromium_reads_answers_headers_and_errors(gateway, providers, browser):
    a, b, site = providers
    ask = """async ([url, key, body]) => {
        const headers = {authorization: `Bearer ${key}`, "content-type": "application/json", "x-stainless-os": "x"};
        const reply = await fetch(url, {method: "POST", headers, body: JSON.stringify(body)}).catch(() => null);
        return reply && [reply.status, reply.headers.get("x-fusebox-target"), await reply.text()];
    }"""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(site.url.replace("/v1", "/demo/counts"))
        a.once(status=503)
        status, target, text = page.evaluate(ask, [gateway.url + CHAT, KEY, question(stream=True)])
        assert (status, target, text.endswith("data: [DONE]\n\n")) == (200, "b", True)
        assert page.evaluate(ask, [gateway.url + CHAT, "wrong", question()])[0] == 401
        page.goto(b.url.replace("/v1", "/demo/counts"))
        assert page.evaluate(ask, [gateway.url + CHAT, KEY, question()]) is None


@pytest.mark.parametrize("origin", ["app.example", "https://app.example/chat", "https://*.example", "null", ""])
def test_an_origin_that_no_browser_would_send_is_refused(lab, providers, origin):
    config = configuration(*providers[:2], origin)
    assert "cors.origins[0]: write" in fusebox("check", lab.prepare(config).config_file).stderr


def test_origins_need_tenants(lab, providers):
    config = chain(providers[0], cors={"origins": ["*"]})
    assert "cors.origins: needs tenants" in fusebox("check", lab.prepare(config).config_file).stderr
