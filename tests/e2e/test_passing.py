"""Routes by prefix, targets that pass the client's model through, and list prices."""

import json

import jsonschema
import pytest

from harness import ROOT, fault, fusebox

CATALOG = json.loads((ROOT / "src/catalog/models.json").read_text())
USAGE = {"input": 1000, "output": 1000}
UNKNOWN = {"status": 404, "body": json.dumps({"error": {"code": "model_not_found", "message": "No such model."}})}
OWN_PRICE = {"input": 7, "output": 0}


def listed(provider, model):
    price = CATALOG["lists"][provider][model]["price"]
    return pytest.approx((price["input"] + price["output"]) / 1000)


def cost(reply):
    return float(reply.headers["x-fusebox-cost-usd"])


@pytest.fixture(scope="module")
def providers(module_lab):
    return {name: module_lab.provider(name, usage=USAGE) for name in ("openai", "azure", "anthropic")}


@pytest.fixture(scope="module")
def gateway(module_lab, providers):
    config = {
        "providers": {name: {"kind": name, "base_url": provider.url} for name, provider in providers.items()},
        "targets": {
            **{name: {"provider": name, "model": "*"} for name in providers},
            "claude-sonnet-4-5": {"provider": "anthropic", "model": "claude-sonnet-4-5-20250929"},
        },
        "routes": {
            "gpt-*": {"targets": ["openai", "azure", "claude-sonnet-4-5"]},
            "gpt-4o*": {"targets": ["azure"]},
            "gpt-4o-mini": {"targets": ["openai"]},
            "openai/*": {"targets": ["openai"]},
            "claude-*": {"targets": ["anthropic", "claude-sonnet-4-5"]},
        },
        "default_price": "list",
        "price_lists": {"openai": {"gpt-ours": OWN_PRICE, "o3": OWN_PRICE}},
        "tenants": {"free": {"key_env": "FREE"}, "capped": {"key_env": "CAPPED", "budget": {"usd": 99, "per": "day"}}},
    }
    jsonschema.validate(config, json.loads(fusebox("schema").stdout))
    gateway = module_lab.gateway(config, env={"FREE": "free-key", "CAPPED": "capped-key"})
    gateway.key = "free-key"
    return gateway


@pytest.mark.parametrize(
    ("asked", "target", "sent"),
    [
        ("gpt-4.1", "openai", "gpt-4.1"),
        ("gpt-4o-2024-08-06", "azure", "gpt-4o-2024-08-06"),
        ("gpt-4o-mini", "openai", "gpt-4o-mini"),
        ("openai/ft:o4-mini:acme::7", "openai", "ft:o4-mini:acme::7"),
    ],
)
def test_an_exact_name_wins_and_then_the_longest_prefix(gateway, providers, asked, target, sent):
    assert gateway.chat(asked).headers["x-fusebox-target"] == target
    assert providers[target].requests()[-1].json["model"] == sent


@pytest.mark.parametrize(
    "model", ["gtp-4.1", "openai/", "openai/..", "gpt-*", "gpt-4 1", "gpt-" + "x" * 300], ids=range(6)
)
def test_a_name_that_no_model_has_reaches_no_provider(gateway, providers, model):
    before = [provider.counts().requests for provider in providers.values()]
    reply = gateway.chat(model)
    assert (reply.status_code, reply.json()["error"]["code"]) == (404, "model_not_found")
    assert [provider.counts().requests for provider in providers.values()] == before


def test_a_misspelt_model_gets_the_providers_error_and_rests_nobody(gateway, providers):
    for name in ("openai", "azure"):
        providers[name].for_model("gpt-4.l").always(**UNKNOWN)
    for _ in range(12):
        reply = gateway.chat("gpt-4.l")
        assert (reply.status_code, reply.json()["error"]["message"]) == (404, "No such model.")
    assert gateway.chat("gpt-4.1").headers["x-fusebox-target"] == "openai"


def test_a_model_that_one_host_lacks_is_asked_of_the_next(gateway, providers):
    providers["openai"].for_model("gpt-retired").always(**UNKNOWN)
    assert gateway.chat("gpt-retired").headers["x-fusebox-target"] == "azure"


def test_an_outage_goes_to_the_same_model_and_then_to_another(gateway, providers):
    providers["openai"].for_model("gpt-5").always(status=503)
    assert gateway.chat("gpt-5").headers["x-fusebox-target"] == "azure"
    providers["azure"].for_model("gpt-5").always(**UNKNOWN)
    assert gateway.chat("gpt-5").headers["x-fusebox-target"] == "claude-sonnet-4-5"


def test_one_models_rate_limit_does_not_rest_the_others(gateway, providers):
    assert gateway.chat("openai/gpt-4.1").status_code == 200
    providers["openai"].for_model("busy").always(status=429, headers={"retry-after": "50"})
    assert gateway.chat("openai/busy").status_code == 429
    assert gateway.chat("openai/gpt-4.1").status_code == 200


def test_a_stream_is_translated_and_finished_with_the_clients_model(gateway, providers):
    first, second = (providers[name].for_model("gpt-5-mini") for name in ("openai", "azure"))
    first.once(text="one two three four", fault=fault("reset", "after_text", after=2))
    second.once(text="one two three four")
    assert gateway.stream("gpt-5-mini").text == "one two three four"
    assert gateway.chat("openai/gpt-5-mini", api="messages").headers["x-fusebox-translated"] == "responses"
    assert [first.counts().requests, second.counts().requests] == [2, 1]


def test_each_model_costs_its_list_price(gateway):
    assert cost(gateway.chat("gpt-4.1")) == listed("openai", "gpt-4.1")
    assert cost(gateway.chat("gpt-4o-mini")) == listed("openai", "gpt-4o-mini")
    assert cost(gateway.chat("claude-haiku-4-5-20251001")) == listed("anthropic", "claude-haiku-4-5")
    assert cost(gateway.chat("claude-sonnet-4-5")) == listed("anthropic", "claude-sonnet-4-5")
    assert cost(gateway.chat("gpt-ours")) == cost(gateway.chat("openai/o3")) == 0.007


def test_a_new_model_costs_what_its_family_does_and_one_with_no_price_never_passes_a_budget(gateway):
    capped = {"authorization": "Bearer capped-key"}
    assert cost(gateway.chat("gpt-4.1-new", headers=capped)) >= listed("openai", "gpt-4.1").expected
    reply = gateway.chat("openai/unheard-of")
    assert reply.status_code == 200
    assert "x-fusebox-cost-usd" not in reply.headers
    refused = gateway.chat("openai/unheard-of", headers=capped)
    assert (refused.status_code, refused.json()["error"]["code"]) == (402, "model_not_priced")
    assert all("model" not in labels for labels, _ in gateway.samples("fusebox_cost_nanousd_total"))


def test_models_lists_only_names_that_a_client_can_use(gateway):
    models = gateway.http.get("/v1/models", headers={"authorization": "Bearer free-key"}).json()["data"]
    assert [model["id"] for model in models] == ["claude-sonnet-4-5", "gpt-4o-mini"]


def check(tmp_path, provider, **target):
    config = {"providers": {"p": provider}, "targets": {"t": {"provider": "p", "price": "list", **target}}}
    (tmp_path / "a.json").write_text(json.dumps({**config, "routes": {"r": {"targets": ["t"]}}}))
    return fusebox("check", tmp_path / "a.json")


OPENAI = {"kind": "openai", "base_url": "https://api.openai.com/v1"}


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        (
            {"kind": "bedrock", "region": "us-east-1", "api_key_env": "KEY"},
            "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        ),
        ({"kind": "vertex", "project": "p", "api_key_env": "KEY"}, "claude-sonnet-4-5@20250929"),
        ({"kind": "vertex", "project": "p", "api_key_env": "KEY"}, "gemini-2.5-pro"),
        ({"base_url": "https://api.x.ai/v1"}, "grok-4"),
        ({"base_url": "https://openrouter.ai/api/v1"}, "*"),
    ],
)
def test_a_model_is_found_under_the_name_that_its_host_uses(tmp_path, provider, model):
    checked = check(tmp_path, provider, model=model)
    assert checked.returncode == 0, checked.stderr
    assert f"The catalog is that of {CATALOG['date']}, from genai-prices" in checked.stdout


@pytest.mark.parametrize(
    ("provider", "target", "message"),
    [
        (OPENAI, {"model": "gpt-4o-mimi"}, 'the model "gpt-4o-mimi"; did you mean "gpt-4o-mini"?'),
        (OPENAI, {"model": "gpt-4-99"}, 'targets.t.price: provider "p" has no list price for the model "gpt-4-99"'),
        ({"kind": "vllm", "base_url": "http://gpu/v1"}, {"model": "gpt-4.1"}, "has no list price"),
        (OPENAI, {"price": "lists"}, 'expected an object of prices, or "list"'),
        (
            {"base_url": "http://127.0.0.1:1/v1"},
            {"model": "*", "check_every": "1m", "price": {"input": 1, "output": 1}},
            "targets.t.check_every: a check needs a model",
        ),
    ],
)
def test_what_cannot_work_is_an_error_that_names_it(tmp_path, provider, target, message):
    checked = check(tmp_path, provider, **target)
    assert checked.returncode == 1
    assert message in checked.stderr
