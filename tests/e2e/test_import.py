"""`fusebox import litellm`."""

from pathlib import Path

import pytest
import yaml

from harness import fusebox, system
from harness.tasks import TaskProvider, error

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
        "openai-2": {"kind": "openai", "base_url": "https://api.openai.com/v1", "api_key_env": "OPENAI_API_KEY"},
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
        "params": {"default": {"temperature": 0.2}},
    }
    assert config["targets"]["anthropic-any"] == {"provider": "anthropic", "model": "*"}
    assert config["targets"]["sonnet"]["model"] == "us.anthropic.claude-sonnet-4-5-20250929-v1:0"
    assert config["targets"]["sonnet"]["budget"] == {"usd": 20, "per": "week"}
    chat = {
        "targets": ["chat", "chat-2", "anthropic/claude-haiku-4-5"],
        "strategy": "weighted",
        "weights": {"chat": 3, "chat-2": 1},
        "deadline": "1200s",
    }
    single = {"anthropic/*": ["anthropic-any"], "sonnet": ["sonnet"], "pictures": ["pictures"]}
    assert config["routes"] == {"chat": chat, "gpt-4": chat, **single}
    assert config["tenants"]["master"]["budget"] == {"usd": 1000, "per": "month"}
    assert config["breaker"] == {"failure_threshold": 3, "recovery_timeout": "45s"}

    left = [line.split(": ")[2] for line in result.stderr.splitlines() if "not carried" in line]
    names = ["inline", "in-path", "in-query", "with-login", "rewritten-*", "command"]
    assert left == [
        "model_list[1].litellm_params.extra_headers.Authorization",
        *(f"model_list[{position}] ({name})" for position, name in enumerate(names, 4)),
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
            {"context_window_fallbacks": ["c"], "strategy": "least_busy"},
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


def entry(name, model, info=None, **params):
    return deployment(name, model=model, **params) | {"model_info": info or {}}


def test_a_teams_speech_images_rerank_and_moderation_are_imported_and_fail_over(lab):
    a, b = TaskProvider(lab, "a"), TaskProvider(lab, "b")
    at_azure = {"api_base": a.url.removesuffix("/v1"), "api_version": "2025-04-01-preview"}
    models = [
        entry("whisper", "whisper-1", api_base=a.url),
        entry(
            "whisper-2", "groq/whisper-large-v3", api_base=b.url, input_cost_per_second=0, output_cost_per_second=0.001
        ),
        entry("tts", "tts-1", api_base=a.url),
        entry("tts-2", "hosted_vllm/ours", {"mode": "audio_speech"}, api_base=b.url, voice="anna"),
        entry("pictures", "azure/blue", {"mode": "image_generation"}, **at_azure),
        entry("pictures-2", "dall-e-3", {"output_cost_per_image": 0.04}, api_base=b.url, size="1024x1792"),
        entry("rerank", "cohere/rerank-v3.5", api_base=a.url.removesuffix("/v1")),
        entry("rerank-2", "jina_ai/jina-reranker-v3", api_base=b.url, input_cost_per_query=0.002),
        entry("guard", "omni-moderation-latest", api_base=a.url),
        entry("guard-2", "mistral/mistral-moderation-2603", api_base=b.url),
    ]
    fallbacks = [{name: [f"{name}-2"]} for name in ("whisper", "tts", "pictures", "rerank", "guard")]
    result, config = imported(lab.directory, {"model_list": models, "router_settings": {"fallbacks": fallbacks}})
    assert (result.returncode, "not carried" in result.stderr) == (0, False), result.stderr
    keys = {provider["api_key_env"]: "a-key" for provider in config["providers"].values() if "api_key_env" in provider}
    gateway = lab.gateway(config, env=keys)
    a.conduct = error(503)
    asked = [
        ("/v1/audio/transcriptions", {"data": {"model": "whisper"}, "files": {"file": ("a.wav", b"RIFF")}}, "0.03"),
        ("/v1/audio/speech", {"json": {"model": "tts", "input": "Hi"}}, None),
        ("/v1/images/generations", {"json": {"model": "pictures", "prompt": "A cat"}}, "0.04"),
        ("/v2/rerank", {"json": {"model": "rerank", "query": "a", "documents": ["b"]}}, "0.002"),
        ("/v1/moderations", {"json": {"model": "guard", "input": "Hi"}}, "0"),
    ]
    for path, request, cost in asked:
        reply = gateway.http.post(path, **request)
        assert (reply.status_code, reply.headers.get("x-fusebox-cost-usd")) == (200, cost), reply.text
    paths = [path for path, *_ in asked]
    paths[2] = "/openai/deployments/blue/images/generations?api-version=2025-04-01-preview"
    assert [call.path for call in a.calls] == paths
    assert (b.calls[1].fields["voice"], b.calls[2].fields["size"]) == ("anna", "1024x1792")


@pytest.mark.parametrize(
    ("model", "work", "why"),
    [
        ("bedrock/amazon.titan-embed-text-v2:0", None, "bedrock has no API for embeddings"),
        ("bedrock/cohere.rerank-v3-5:0", None, "bedrock has no API for rerank"),
        ("bedrock/amazon.nova-canvas-v1:0", "image_generation", "bedrock has no API for images"),
        ("bedrock/us.amazon.nova-pro-v1:0", None, "in neither Anthropic's API nor OpenAI's"),
        ("vertex_ai/text-embedding-005", None, "vertex_ai has no API for embeddings"),
        ("vertex_ai/imagen-4.0-generate-001", None, "vertex_ai has no API for images"),
        ("gemini/gemini-3.8-flash-tts", None, "gemini has no API for speech"),
        ("groq/any", "embedding", "groq has no API for embeddings"),
        ("deepinfra/Qwen/Qwen3-Reranker-8B", None, "deepinfra has no API for rerank"),
        ("cohere/command-r", None, "no conversations at cohere"),
        ("openai/gpt-realtime-whisper", None, "video or realtime audio"),
        ("ollama/flux-assistant", None, "if the model's name misleads, give its mode"),
        ("openai/sora-2", "video_generation", 'the mode "video_generation"'),
    ],
)
def test_a_deployment_that_could_not_answer_is_left_out_with_the_reason(tmp_path, model, work, why):
    models = [deployment("chat"), entry("other", model, {"mode": work})]
    env = {"AWS_DEFAULT_REGION": "eu-west-1", "VERTEXAI_PROJECT": "p"}
    result, config = imported(tmp_path, {"model_list": models}, **env)
    assert list(config["routes"]) == ["chat"]
    assert "not carried: model_list[1] (other): " in result.stderr and why in result.stderr


def test_a_default_fallback_for_text_is_none_for_speech(tmp_path):
    models = [entry("tts", "tts-1"), deployment("chat")]
    result, config = imported(tmp_path, {"model_list": models, "litellm_settings": {"default_fallbacks": ["chat"]}})
    assert (config["routes"]["tts"], 'the fallback "chat" of "tts"' in result.stderr) == (["tts"], True)


GOOGLE = "https://generativelanguage.googleapis.com"


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (entry("a", "gemini/m", api_base=GOOGLE, api_key="none"), {"base_url": f"{GOOGLE}/v1beta/openai"}),
        (entry("a", "gemini/m", api_base=f"{GOOGLE}/v1beta/", api_key="none"), {"base_url": f"{GOOGLE}/v1beta/openai"}),
        (
            entry("a", "gemini/m", api_base=f"{GOOGLE}/v1beta/models/m", api_key="none"),
            {"base_url": f"{GOOGLE}/v1beta/openai"},
        ),
        (entry("a", "jina_ai/reranker", api_base="https://llm.example"), {"base_url": "https://llm.example/v1"}),
        (entry("a", "gemini/m", api_base="https://llm.example/v1beta"), {"apis": ["gemini"]}),
        (entry("a", "openai/m", {"mode": "responses"}), {"apis": ["responses"]}),
        (entry("a", "openai/responses/m"), {"apis": ["responses"]}),
        (entry("a", "bedrock/us.anthropic.claude-opus-5"), {"region": "eu-west-1"}),
    ],
)
def test_a_provider_is_reached_as_litellm_reached_it(tmp_path, written, expected):
    result, config = imported(tmp_path, {"model_list": [written]}, AWS_DEFAULT_REGION="eu-west-1")
    [provider] = config["providers"].values()
    assert (result.returncode, provider.items() >= expected.items()) == (0, True), provider


def test_a_deployments_request_fields_reach_the_provider_unless_the_client_has_its_own(lab):
    a = lab.provider()
    at_anthropic = {"api_base": a.url, "api_key": "none"}
    budget = {"type": "enabled", "budget_tokens": 2048}
    models = [
        entry("thinks", "anthropic/claude-haiku-4-5", thinking=budget, **at_anthropic),
        entry("old", "anthropic/claude-haiku-4-5", reasoning_effort="medium", **at_anthropic),
        entry("new", "anthropic/claude-opus-5", reasoning_effort="high", **at_anthropic),
        entry("deep", "openai/o", {"mode": "responses"}, api_base=a.url, api_key="none", reasoning_effort="high"),
        entry(
            "local", "hosted_vllm/m", api_base=a.url, reasoning_effort="low", extra_body={"top_k": 5, "key": "secret-1"}
        ),
    ]
    result, config = imported(lab.directory, {"model_list": models})
    assert "not carried: model_list[4].litellm_params.extra_body.key" in result.stderr
    gateway = lab.gateway(config)

    def sent(model, **fields):
        assert gateway.chat(model, **fields).status_code == 200
        return a.requests()[-1].json

    assert sent("thinks")["thinking"] == budget
    assert "thinking" not in sent("thinks", temperature=0.2), "Claude refuses the two together"
    assert sent("old")["thinking"] == budget
    assert "thinking" not in sent("old", api="messages"), "the client's limit has no room for it"
    assert sent("new").items() >= {"thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}.items()
    assert (sent("deep")["reasoning"], a.requests()[-1].path) == ({"effort": "high"}, "/v1/responses")
    assert sent("deep", reasoning_effort="low")["reasoning"]["effort"] == "low"
    assert sent("local", top_k=9).items() >= {"reasoning_effort": "low", "top_k": 5}.items()


def test_any_model_becomes_routes_for_the_vendors_whose_keys_are_set(tmp_path):
    models = [entry("*", "*"), entry("claude-*", "anthropic/claude-opus-5")]
    keys = {"ANTHROPIC_API_KEY": "secret-a", "GROQ_API_KEY": "secret-g", "OPENAI_API_KEY": "secret-o"}
    result, config = imported(tmp_path, {"model_list": models}, **keys)
    assert result.returncode == 0, result.stderr
    reached = {name: [config["targets"][it] for it in targets] for name, targets in config["routes"].items()}
    for route, provider in {"gpt-*": "openai", "tts-*": "openai", "openai/*": "openai", "groq/*": "groq"}.items():
        assert reached[route] == [{"provider": provider, "model": "*"}]
    assert (reached["claude-*"], "mistral/*" in reached) == (
        [{"provider": "anthropic", "model": "claude-opus-5"}],
        False,
    )


def test_fallbacks_for_a_full_window_take_no_outage(lab):
    a, b = lab.providers("a", "b")
    models = [entry(it.name, "hosted_vllm/m", api_base=it.url) for it in (a, b)]
    settings = {"context_window_fallbacks": [{"a": ["b"]}]}
    gateway = lab.gateway(imported(lab.directory, {"model_list": models, "router_settings": settings})[1])
    a.once(status=400, body='{"error": {"code": "context_length_exceeded", "message": "Too long"}}')
    assert gateway.chat("a").headers["x-fusebox-target"] == "b"
    a.always(status=503)
    assert (gateway.chat("a").status_code, len(b.requests())) == (503, 1)
