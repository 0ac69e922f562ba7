"""The files in envoy/examples, checked as they are and replayed with their hosts swapped for loopback providers."""

import json
from collections import Counter
from contextlib import ExitStack
from urllib.parse import urlsplit

import jsonschema
import pytest

from clouds import Hosts
from harness import ROOT, fault, fusebox, text_of, wait_until
from harness.dns import name_server
from harness.pool import AWS_ENVIRONMENT

EXAMPLES = ROOT / "envoy/examples"
FILES = sorted(EXAMPLES.glob("*.json"))
USAGE = {"input": 1000, "output": 500}


def keys_of(config):
    names = [provider["api_key_env"] for provider in config["providers"].values() if "api_key_env" in provider]
    return {name: f"value-of-{name}" for name in names}


def stay_on_loopback(config, tokens_url="http://127.0.0.1:1"):
    """Left alone, both clouds' defaults would ask the machine's metadata server."""
    for auth in (provider.get("auth", {}) for provider in config["providers"].values()):
        auth.get("aws", {}).update(credentials="environment")
        auth.get("google", {}).update(token_url=f"{tokens_url}/workload/example")
    return config


def replay(lab, name):
    """The gateway, then a stand-in for each provider in the file's order."""
    config = json.loads((EXAMPLES / f"{name}.json").read_text())
    providers = [lab.provider(name, usage=USAGE) for name in config["providers"]]
    for provider in providers:
        entry = config["providers"][provider.name]
        entry["base_url"] = f"http://127.0.0.1:{provider.port}{urlsplit(entry['base_url']).path}"
    return lab.gateway(config, env=keys_of(config)), *providers


def billed(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers["x-fusebox-target"], reply.headers["x-fusebox-cost-usd"]


def calls(provider, key_header="authorization"):
    return [(call.path, call.json["model"], call.headers.get(key_header)) for call in provider.requests()]


def test_every_example_is_listed_and_replayed():
    assert len(FILES) == 6
    for file in FILES:
        assert f"({file.name})" in (EXAMPLES / "README.md").read_text()
        assert f"test_{file.stem.replace('-', '_')}" in globals()


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_the_schema_the_command_and_envoy_accept_it(lab, file):
    config = json.loads(file.read_text())
    jsonschema.validate(config, json.loads((EXAMPLES / config["$schema"]).read_text()))
    checked = fusebox("check", file, env=keys_of(config))
    assert (checked.returncode, checked.stderr) == (0, "")

    with name_server() as names:
        gateway = lab.gateway(stay_on_loopback(config), env=keys_of(config), edit=names.serve)
        gateway.stop()
    assert "deprecated" not in gateway.log().lower()


def test_two_vendors(lab):
    gateway, openai, anthropic = replay(lab, "two-vendors")
    assert billed(gateway.chat()) == ("gpt-4.1", "0.006")
    openai.once(status=503)
    assert billed(gateway.chat()) == ("claude-sonnet-4-5", "0.0105")
    assert calls(openai) == [("/v1/chat/completions", "gpt-4.1", "Bearer value-of-OPENAI_API_KEY")] * 2
    assert calls(anthropic) == [("/v1/chat/completions", "claude-sonnet-4-5", "Bearer value-of-ANTHROPIC_API_KEY")]


def test_claude_on_three_clouds(lab):
    hosts = Hosts(lab)
    hosts.anthropic.account.model = "claude-sonnet-4-5"
    config = stay_on_loopback(json.loads((EXAMPLES / "claude-on-three-clouds.json").read_text()), hosts.tokens.url)
    for name, provider in config["providers"].items():
        provider["base_url"] = getattr(hosts, name).url
    gateway = lab.gateway(config, env=AWS_ENVIRONMENT | {"ANTHROPIC_API_KEY": hosts.anthropic.key})
    wait_until(lambda: all(each["usable"] for each in gateway.http.get("/fusebox/status").json()["targets"]), "a token")
    for name, cost in [("anthropic", "0.0021"), ("bedrock", "0.00231"), ("vertex", "0.00231")]:
        hosts.only_up(name)
        assert billed(gateway.chat(api="messages")) == (name, cost)
    hosts.settle()


def test_cheapest_first(lab):
    gateway, aggregator = replay(lab, "cheapest-first")
    costs = {
        "deepseek-v3.2": "0.00063",
        "gemini-2.5-flash": "0.00375",
        "gpt-4.1": "0.012",
        "claude-sonnet-4.5": "0.0225",
    }
    for cheaper_ones, expected in enumerate(costs.items()):
        aggregator.once(status=500, times=cheaper_ones)
        assert billed(gateway.chat()) == expected

    aggregator.always(status=500)
    apology = gateway.chat()
    assert text_of(apology).startswith("Sorry, ")
    assert apology.headers["x-fusebox-fallback"] == "true"
    # The last of them is tried twice more.
    assert calls(aggregator)[-6:-2] == [
        ("/v1/chat/completions", model, "Bearer value-of-HOLYSHEEP_API_KEY") for model in costs
    ]


def test_weighted_split(lab):
    gateway, aggregator = replay(lab, "weighted-split")
    shares = Counter(billed(gateway.chat()) for _ in range(300))
    assert shares.keys() == {("gpt-5.5", "0.006"), ("claude-opus-4.7", "0.0125")}
    # 210 are expected, and these bounds are five standard deviations away.
    assert 170 < shares["gpt-5.5", "0.006"] < 250
    assert {path for path, _, _ in calls(aggregator)} == {"/v1/chat/completions"}

    # 30,000 tokens cost $0.36 at one target and $0.75 at the other; 50,000 are too dear at both.
    assert billed(gateway.chat("claude-opus-4.7", max_tokens=30_000))[0] == "gpt-5.5"
    assert gateway.chat(max_tokens=50_000).json()["error"]["code"] == "cost_limit_exceeded"

    aggregator.for_model("gpt-5.5").always(status=503)
    reasons = [gateway.chat("gpt-5.5").headers["x-fusebox-failover"] for _ in range(5)]
    assert reasons == ["gpt-5.5=provider_error"] * 4 + ["gpt-5.5=open"]


def test_azure_regions(lab):
    gateway, eastus, sweden = replay(lab, "azure-regions")
    assert billed(gateway.chat("gpt-4.1")) == ("chat-eastus", "0.006")
    eastus.always(status=429, headers={"retry-after-ms": "60000"})
    assert billed(gateway.chat("gpt-4.1")) == ("chat-sweden", "0.0066")
    assert billed(gateway.chat("text-embedding-3-small", api="embeddings")) == ("embed-sweden", "0.000022")

    def call(deployment, api, region):
        path = f"/openai/deployments/{deployment}/{api}?api-version=2024-10-21"
        return path, deployment, f"value-of-AZURE_{region}_KEY"

    chat = call("gpt-4.1-east", "chat/completions", "EASTUS")
    assert calls(eastus, "api-key") == [chat, chat, call("embed-east", "embeddings", "EASTUS")]
    assert calls(sweden, "api-key") == [
        call("gpt-4.1-sweden", "chat/completions", "SWEDEN"),
        call("embed-sweden", "embeddings", "SWEDEN"),
    ]


def test_vllm_overflow(lab):
    gateway, *replicas, cloud = replay(lab, "vllm-overflow")
    assert billed(gateway.chat()) in {("replica-1", "0"), ("replica-2", "0")}
    for replica in replicas:
        replica.always(fault=fault("pause", "after_text", gate="go"))
    with ExitStack() as held:
        streams = [held.enter_context(gateway.open_stream()) for _ in range(32)]
        assert [replica.counts().active for replica in replicas] == [16, 16]
        assert billed(gateway.chat()) == ("cloud", "0.0012")
        for replica in replicas:
            replica.release("go")
        assert all(stream.read_to_end().finished for stream in streams)
    assert calls(cloud) == [("/v1/chat/completions", "gpt-4.1-mini", "Bearer value-of-OPENAI_API_KEY")]
    assert set(calls(replicas[0]) + calls(replicas[1])) == {("/v1/chat/completions", "Qwen/Qwen3-32B", None)}
