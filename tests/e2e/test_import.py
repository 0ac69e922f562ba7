"""`fusebox import litellm`."""

from pathlib import Path

import pytest
import yaml

from harness import fusebox, system

SAMPLE = (Path(__file__).parent / "litellm_config.yaml").read_text()


def imported(directory, content, **env):
    (directory / "litellm.yaml").write_text(content if isinstance(content, str) else yaml.safe_dump(content))
    result = fusebox("import", "litellm", directory / "litellm.yaml", env=env)
    assert "secret" not in (result.stdout + result.stderr).replace("aws_secret_access_key", "")
    return result, system.read_yaml(result.stdout)


def test_deployments_weights_limits_and_fallbacks_are_carried(tmp_path):
    result, config = imported(tmp_path, SAMPLE, AZURE_EU="https://eu.openai.azure.com/")
    assert result.returncode == 0, result.stderr
    assert config["providers"] == {
        "azure": {
            "kind": "azure",
            "base_url": "https://eu.openai.azure.com",
            "api_version": "2024-10-21",
            "api_key_env": "AZURE_KEY_1",
        },
        "openai": {
            "kind": "compatible",
            "base_url": "http://127.0.0.1:2/v1",
            "api_key_env": "LOCAL_KEY",
            "headers": {"X-Title": "Shop"},
        },
        "anthropic": {"kind": "anthropic", "base_url": "http://127.0.0.1:3/v1", "api_key_env": "ANTHROPIC_KEY_2"},
        "bedrock": {"kind": "bedrock", "region": "us-west-2", "auth": {"aws": {}}},
    }
    first, second = config["targets"]["chat"], config["targets"]["chat-2"]
    assert (first["requests_per_minute"], first["budget"]) == (600, {"usd": 50, "per": "day"})
    assert (first["base_model"], "price" in first) == ("gpt-4.1", False)
    assert second == {
        "provider": "openai",
        "model": "our-model",
        "max_concurrency": 8,
        "tokens_per_minute": 100_000,
        "price": {"input": 3, "output": 15},
        "timeouts": {"response": "600s"},
    }
    assert config["targets"]["anthropic-any"] == {"provider": "anthropic", "model": "*"}
    assert config["targets"]["sonnet"]["model"] == "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    chat = {
        "targets": ["chat", "chat-2", "anthropic/claude-haiku-4-5"],
        "strategy": "weighted",
        "weights": {"chat": 3, "chat-2": 1},
        "deadline": "1200s",
    }
    single = {"anthropic/*": ["anthropic-any"], "sonnet": ["sonnet"]}
    assert config["routes"] == {"chat": chat, "gpt-4": chat, **single}
    assert config["tenants"]["master"]["budget"] == {"usd": 1000, "per": "month"}
    assert config["breaker"] == {"failure_threshold": 3, "recovery_timeout": "45s"}

    left = [line.split(": ")[2] for line in result.stderr.splitlines() if "not carried" in line]
    names = ["inline", "in-path", "in-query", "with-login", "rewritten-*", "command", "pictures"]
    assert left == [
        "model_list[1].litellm_params.extra_headers.Authorization",
        "model_list[1].litellm_params.temperature",
        *(f"model_list[{position}] ({name})" for position, name in enumerate(names, 4)),
        "router_settings.provider_budget_config.bedrock.budget_limit",
        'the fallback "gone"',
        "router_settings.redis_password",
        "litellm_settings.success_callback",
        "general_settings.database_url",
        "environment_variables",
    ]
    assert "to do: set AZURE_KEY_1 to the key in model_list[0].litellm_params.api_key" in result.stderr


def test_an_imported_file_serves_and_fails_over(lab):
    azure, local, claude = lab.providers("azure", "local", "claude")
    content = yaml.safe_load(SAMPLE.replace(":2/", f":{local.port}/").replace(':3"', f':{claude.port}"'))
    content["model_list"][3:] = []
    _, config = imported(lab.directory, content, AZURE_EU=azure.url.removesuffix("/v1"))
    gateway = lab.gateway(config, env={"AZURE_KEY_1": "key-1", "LOCAL_KEY": "key-2", "ANTHROPIC_KEY_2": "key-3"})
    assert gateway.chat("chat").status_code == 401
    gateway.key = "sk-secret-master"
    assert gateway.chat("anthropic/claude-opus-4-5", api="messages").status_code == 200
    azure.always(status=503)
    local.always(status=503)
    assert gateway.chat("gpt-4").headers["x-fusebox-target"] == "anthropic/claude-haiku-4-5"
    assert [(call.path, call.json["model"]) for call in claude.requests()] == [
        ("/v1/messages", "claude-opus-4-5"),
        ("/v1/messages", "claude-haiku-4-5"),
    ]
    call = azure.requests()[0]
    assert call.path == "/openai/deployments/chat-eu/chat/completions?api-version=2024-10-21"
    assert call.headers["api-key"] == "key-1"


def deployment(name, **params):
    return {"model_name": name, "litellm_params": {"model": "gpt-4.1", **params}}


@pytest.mark.parametrize(
    ("deployments", "settings", "route"),
    [
        ([{"rpm": 10}, {"rpm": 30}], {}, {"strategy": "weighted", "weights": {"a": 10, "a-2": 30}}),
        ([{"order": 2}, {"order": 1}], {}, ["a-2", "a"]),
        ([{}, {}], {"routing_strategy": "latency-based-routing"}, {"strategy": "fastest"}),
        ([{}], {"default_fallbacks": ["b"]}, ["a", "b"]),
        ([{}], {"fallbacks": [{"*": ["b"]}, {"a": ["c"]}, {"c": ["a", "b"]}]}, ["a", "c", "b"]),
        (
            [{}, {}],
            {"routing_strategy": "least-busy", "context_window_fallbacks": [{"a": ["c"]}]},
            {"targets": ["a", "a-2", "c"], "strategy": "least_busy", "weights": {"a": 1, "a-2": 1}},
        ),
    ],
)
def test_a_route_keeps_litellms_order(tmp_path, deployments, settings, route):
    models = [*(deployment("a", **params) for params in deployments), deployment("b"), deployment("c")]
    result, config = imported(tmp_path, {"model_list": models, "router_settings": settings})
    assert result.returncode == 0, result.stderr
    assert config["routes"]["a"] == (route if isinstance(route, list) else {"targets": ["a", "a-2"], **route})


def test_a_vendor_needs_an_entry_only_where_it_differs_from_the_usual(tmp_path):
    models = [deployment("a"), deployment("b", model="anthropic/claude-opus-5", api_key="os.environ/OTHER_KEY")]
    result, config = imported(tmp_path, {"model_list": models})
    assert result.returncode == 0, result.stderr
    assert list(config["providers"]) == ["anthropic"]
    assert config["targets"]["a"] == {"provider": "openai", "model": "gpt-4.1"}


@pytest.mark.parametrize(
    ("model", "written", "carried"),
    [
        ("azure/blue", "azure/eu/gpt-5.4", "gpt-5.4"),
        ("hosted_vllm/blue", "anthropic/claude-opus-5", "claude-opus-5"),
        ("azure/blue", "azure/our-own", None),
    ],
)
def test_a_base_model_is_carried_if_the_catalog_has_it(tmp_path, model, written, carried):
    entry = deployment("a", model=model, api_base="http://127.0.0.1:1") | {"model_info": {"base_model": written}}
    result, config = imported(tmp_path, {"model_list": [entry]})
    assert result.returncode == 0, result.stderr
    assert config["targets"]["a"].get("base_model") == carried
    assert ("base_model: the catalog has no such model" in result.stderr) == (carried is None)
    assert ("has no known price" in result.stderr) == (carried is None)


def test_embeddings_fall_back_only_to_the_same_model(tmp_path):
    sizes = {"a": "small", "b": "small", "c": "large"}
    models = [deployment(name, model=f"text-embedding-3-{size}") for name, size in sizes.items()]
    result, config = imported(tmp_path, {"model_list": models, "router_settings": {"fallbacks": [{"a": ["b", "c"]}]}})
    assert [config["targets"][name]["embedding_space"] for name in sizes] == ["a", "a", "c"]
    assert 'not carried: the fallback "c" of "a"' in result.stderr


def test_a_master_key_in_the_environment_still_guards_the_gateway(tmp_path):
    result, config = imported(tmp_path, {"model_list": [deployment("a")]}, LITELLM_MASTER_KEY="sk-secret")
    assert config["tenants"] == {"master": {"key_env": "LITELLM_MASTER_KEY"}}
    assert "to do: add admin_key_env" in result.stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("model_list:\n  - api_key: *secret\n", "not valid YAML at line 2"),
        ("providers: {}\n", "there is no model_list"),
        (SAMPLE.partition("  - model_name: chat\n    litellm_params:\n      model: openai")[0], "set AZURE_EU"),
    ],
    ids=range(3),
)
def test_a_file_that_gives_nothing_says_why(tmp_path, content, message):
    result, config = imported(tmp_path, content)
    assert (result.returncode, config) == (1, None)
    assert message in result.stderr


@pytest.mark.parametrize(
    ("model", "variable", "url", "base_url"),
    [
        ("gpt-4o", "OPENAI_BASE_URL", "https://llm.example/v1", "https://llm.example/v1"),
        ("text-completion-openai/m", "OPENAI_API_BASE", "https://llm.example/v1", "https://llm.example/v1"),
        ("claude-sonnet-4-5", "ANTHROPIC_BASE_URL", "https://llm.example", "https://llm.example/v1"),
        ("fireworks_ai/m", "FIREWORKS_API_BASE", "https://llm.example/v1", "https://llm.example/v1"),
        ("bedrock/m", "AWS_BEDROCK_RUNTIME_ENDPOINT", "https://llm.example", "https://llm.example"),
    ],
)
def test_a_key_goes_to_the_host_that_litellm_sent_it_to(tmp_path, model, variable, url, base_url):
    file = {"model_list": [{"model_name": "chat", "litellm_params": {"model": model}}]}
    for content, env in [(file, {variable: url}), (file | {"environment_variables": {variable: url}}, {})]:
        result, config = imported(tmp_path, content, AWS_REGION="us-east-1", **env)
        assert [provider["base_url"] for provider in config["providers"].values()] == [base_url]
        assert f"the URL in {variable}" in result.stderr


SHARED_URL = {"api_base": "https://llm.example/v1"}


@pytest.mark.parametrize(
    "settings", [{"litellm_settings": SHARED_URL}, {"router_settings": {"default_litellm_params": SHARED_URL}}]
)
def test_a_url_for_all_deployments_and_a_header_from_a_variable_are_carried(tmp_path, settings):
    params = [{"model": "gpt-4o", "extra_headers": {"x-gate": "os.environ/GATE"}}, {"model": "groq/m"}]
    params.append({"model": "gpt-4o", "api_base": ["https://llm.example/v1"]})
    deployments = [{"model_name": "chat", "litellm_params": each} for each in params]
    result, config = imported(tmp_path, {"model_list": deployments, **settings})
    [provider] = config["providers"].values()
    assert (provider["base_url"], provider["headers"]) == ("https://llm.example/v1", {"x-gate": {"env": "GATE"}})
    assert "model_list[1] (chat): give it an api_base" in result.stderr
    assert "model_list[2] (chat): its api_base is not a text" in result.stderr
