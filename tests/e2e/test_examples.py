"""The files in envoy/examples, checked as they are and replayed with their hosts swapped for loopback providers."""

import json
import re
from collections import Counter
from contextlib import ExitStack
from datetime import date, timedelta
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
CATALOG_DATE = date.fromisoformat(json.loads((ROOT / "src/catalog/models.json").read_text())["date"])


def keys_of(file):
    return {name: f"value-of-{name}" for name in fusebox("check", "--variables", file).stdout.split()}


def with_vendors(config):
    """Declares the vendors that the file only names, so that their addresses can be changed."""
    named = [target["provider"] for target in config.get("targets", {}).values()]
    listed = [route for route in config["routes"].values() if isinstance(route, list)]
    named += [target.partition("/")[0] for route in listed for target in route if "/" in target]
    for name in named:
        usual = {"kind": name, "base_url": "/v1", "api_key_env": f"{name.upper()}_API_KEY"}
        config.setdefault("providers", {}).setdefault(name, usual)
    return config


def notes_on_the_catalogs_date(stderr):
    """As time passes, `check` also notes the retirements that were far off when the catalog was made."""

    def was_far_off(note):
        day = re.search(r"(?:was retired|retires) on ([\d-]+)", note)
        return day and date.fromisoformat(day[1]) > CATALOG_DATE + timedelta(days=90)

    return [note for note in stderr.splitlines() if not was_far_off(note)]


def stay_on_loopback(config, tokens_url="http://127.0.0.1:1"):
    """Left alone, both clouds' defaults would ask the machine's metadata server."""
    for auth in (provider.get("auth", {}) for provider in config.get("providers", {}).values()):
        auth.get("aws", {}).update(credentials="environment")
        auth.get("google", {}).update(token_url=f"{tokens_url}/workload/example")
    return config


def replay(lab, name):
    """The gateway, then a stand-in for each provider in the file's order."""
    file = EXAMPLES / f"{name}.json"
    config = with_vendors(json.loads(file.read_text()))
    providers = [lab.provider(name, usage=USAGE) for name in config["providers"]]
    for provider in providers:
        entry = config["providers"][provider.name]
        entry["base_url"] = f"http://127.0.0.1:{provider.port}{urlsplit(entry['base_url']).path}"
    return lab.gateway(config, env=keys_of(file)), *providers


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
    checked = fusebox("check", file, env=keys_of(file))
    assert (checked.returncode, notes_on_the_catalogs_date(checked.stderr)) == (0, [])

    with name_server() as names:
        gateway = lab.gateway(stay_on_loopback(config), env=keys_of(file), edit=names.serve)
        gateway.stop()
    assert "deprecated" not in gateway.log().lower()


def test_two_vendors(lab):
    gateway, openai, anthropic = replay(lab, "two-vendors")
    assert billed(gateway.chat()) == ("openai/gpt-6.2-sol", "0.007")
    openai.once(status=503)
    assert billed(gateway.chat()) == ("anthropic/claude-sonnet-5-5", "0.007")
    assert billed(gateway.chat("claude-sonnet-5-5")) == ("anthropic/claude-sonnet-5-5", "0.007")
    assert calls(openai) == [("/v1/chat/completions", "gpt-6.2-sol", "Bearer value-of-OPENAI_API_KEY")] * 2
    assert calls(anthropic, "x-api-key") == [("/v1/messages", "claude-sonnet-5-5", "value-of-ANTHROPIC_API_KEY")] * 2


def test_claude_on_three_clouds(lab):
    hosts = Hosts(lab)
    hosts.anthropic.account.model = "claude-sonnet-5-5"
    config = with_vendors(json.loads((EXAMPLES / "claude-on-three-clouds.json").read_text()))
    stay_on_loopback(config, hosts.tokens.url)
    for name, provider in config["providers"].items():
        provider["base_url"] = getattr(hosts, name).url
    gateway = lab.gateway(config, env=AWS_ENVIRONMENT | {"ANTHROPIC_API_KEY": hosts.anthropic.key})
    wait_until(lambda: all(each["usable"] for each in gateway.http.get("/fusebox/status").json()["targets"]), "a token")
    for name, cost in [("anthropic", "0.0013"), ("bedrock", "0.00143"), ("vertex", "0.00143")]:
        hosts.only_up(name)
        assert billed(gateway.chat(api="messages")) == (name, cost)
    hosts.settle()


def test_cheapest_first(lab):
    gateway, aggregator = replay(lab, "cheapest-first")
    costs = {
        "deepseek-v3.2": "0.00063",
        "gemini-3.8-flash": "0.00375",
        "gpt-5.4": "0.012",
        "claude-sonnet-4.6": "0.0225",
    }
    for cheaper_ones, expected in enumerate(costs.items()):
        aggregator.once(status=500, times=cheaper_ones)
        assert billed(gateway.chat()) == expected

    aggregator.always(status=500)
    apology = gateway.chat()
    assert text_of(apology).startswith("Sorry, ")
    assert apology.headers["x-fusebox-fallback"] == "true"
    # Each of them is then tried twice more.
    assert calls(aggregator)[-12:-8] == [
        ("/v1/chat/completions", model, "Bearer value-of-HOLYSHEEP_API_KEY") for model in costs
    ]


def test_weighted_split(lab):
    gateway, aggregator = replay(lab, "weighted-split")
    shares = Counter(billed(gateway.chat()) for _ in range(300))
    assert shares.keys() == {("gpt-5.5", "0.008"), ("claude-opus-4.7", "0.0175")}
    # 210 are expected, and these bounds are five standard deviations away.
    assert 170 < shares["gpt-5.5", "0.008"] < 250
    assert {path for path, _, _ in calls(aggregator)} == {"/v1/chat/completions"}

    # 30,000 tokens cost $0.36 at one target and $0.75 at the other; 50,000 are too dear at both.
    assert billed(gateway.chat("claude-opus-4.7", max_tokens=30_000))[0] == "gpt-5.5"
    assert gateway.chat(max_tokens=50_000).json()["error"]["code"] == "cost_limit_exceeded"

    aggregator.for_model("gpt-5.5").always(status=503)
    reasons = [gateway.chat("gpt-5.5").headers["x-fusebox-failover"] for _ in range(5)]
    assert reasons == ["gpt-5.5=provider_error"] * 4 + ["gpt-5.5=open"]


def test_azure_regions(lab):
    gateway, eastus, sweden = replay(lab, "azure-regions")
    assert billed(gateway.chat("gpt-5.4")) == ("chat-eastus", "0.01")
    eastus.always(status=429, headers={"retry-after-ms": "60000"})
    assert billed(gateway.chat("gpt-5.4")) == ("chat-sweden", "0.011")
    assert billed(gateway.chat("text-embedding-3-small", api="embeddings")) == ("embed-sweden", "0.000022")

    def call(deployment, api, region):
        path = f"/openai/deployments/{deployment}/{api}?api-version=2024-10-21"
        return path, deployment, f"value-of-AZURE_{region}_KEY"

    chat = call("chat-east", "chat/completions", "EASTUS")
    assert calls(eastus, "api-key") == [chat, chat, call("embed-east", "embeddings", "EASTUS")]
    assert calls(sweden, "api-key") == [
        call("chat-sweden", "chat/completions", "SWEDEN"),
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
        assert billed(gateway.chat()) == ("cloud", "0.003")
        for replica in replicas:
            replica.release("go")
        assert all(stream.read_to_end().finished for stream in streams)
    assert calls(cloud) == [("/v1/chat/completions", "gpt-5.4-mini", "Bearer value-of-OPENAI_API_KEY")]
    assert set(calls(replicas[0]) + calls(replicas[1])) == {("/v1/chat/completions", "Qwen/Qwen3-32B", None)}
