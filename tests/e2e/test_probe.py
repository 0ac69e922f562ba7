"""`fusebox probe`, which starts an Envoy of its own."""

import base64
import json
import re
import struct
import zlib

import pytest

from harness import chain, fault, fusebox
from harness.tasks import Conduct, TaskProvider
from harness.vendors.model import Account, Answer, Call, Refusal
from harness.vendors.server import Vendor

# The cells of reply, stream, tool call, 2nd turn, schema, stop, agent and image.
ALL_WELL = {
    "chat": ["ok", "ok", "ok", "ok", "ok", "ok", "-", "ok"],
    "responses": ["ok", "ok", "ok", "ok", "ok", "-", "ok", "ok"],
    "messages": ["ok"] * 8,
}


def obedient(prompt):
    if prompt.schema:
        return Answer('{"city": "Paris", "is_capital": true}')
    if "get_weather" in prompt.tools and not prompt.results:
        return Answer(calls=[Call("get_weather", {"city": "Paris"})])
    return Answer("apple banana " if "apple" in prompt.user[-1] else "OK")


class Model(Vendor):
    def __init__(self, lab, kind, model, *apis, policy=obedient):
        super().__init__(lab, Account(kind, kind, model, 128_000), apis)
        self.policy = policy
        self.provider = {"kind": kind, "base_url": self.url, "api_key_env": kind.upper(), "apis": apis}
        self.env = {kind.upper(): self.key}


def probe(lab, config, *flags, env=None):
    """The result, and under each model's heading the cells of each client API."""
    (lab.directory / "probed.json").write_text(json.dumps(config))
    result = fusebox("probe", lab.directory / "probed.json", "--workers", 1, *flags, env=env)
    print(result.stdout, result.stderr)
    tables = {}
    for heading, *lines in (block.splitlines() for block in result.stdout.split("\n\n")[:-1]):
        table = [line for line in lines if ": " not in line]
        assert max(map(len, table)) <= 120
        rows = [re.sub(r"ok [\d.]+s", "ok", line).split() for line in table[1:]]
        tables[heading] = {api: cells for api, *cells in rows}
    return result, tables


def all_well(sent_as):
    return {api: [sent_as, *cells] for api, cells in ALL_WELL.items()}


def assert_is_a_real_image(url):
    png = base64.b64decode(url.removeprefix("data:image/png;base64,"), validate=True)
    assert png.startswith(b"\x89PNG\r\n\x1a\n")
    chunks, rest = {}, png[8:]
    while rest:
        end = 8 + int.from_bytes(rest[:4])
        assert zlib.crc32(rest[4:end]) == int.from_bytes(rest[end : end + 4])
        chunks[rest[4:8]], rest = rest[8:end], rest[end + 4 :]
    width, height = struct.unpack_from(">II", chunks[b"IHDR"])
    assert min(width, height) >= 32
    assert len(zlib.decompress(chunks[b"IDAT"])) == height * (1 + 3 * width)


@pytest.mark.slow
def test_every_target_is_proven_from_every_api(lab):
    vectors = lab.provider("vectors")
    small = Model(lab, "mistral", "small", "chat")
    claude = Model(lab, "anthropic", "claude-sonnet-5-5", "messages")
    gpt = Model(lab, "openai", "gpt-6-luna", "chat", "responses")
    config = {
        "providers": {
            "m": small.provider,
            "anthropic": claude.provider,
            "openai": gpt.provider,
            "v": {"base_url": vectors.url},
        },
        "targets": {
            "small": {"provider": "m", "requests_per_minute": 1},
            "embed": {"provider": "v"},
            "idle": {"provider": "v"},
        },
        "routes": {"claude/*": ["anthropic/*", "small"], "gpt-6-luna*": ["openai/*"], "vectors": ["embed"]},
        "tenants": {"t": {"key_env": "UNSET"}},
        "fleet": {"redis_url_env": "UNSET"},
        "mount": {"prefix": "/llm"},
    }
    result, tables = probe(lab, config, "--model", "claude/claude-sonnet-5-5", env=small.env | claude.env | gpt.env)
    assert tables == {
        "anthropic/* (claude-sonnet-5-5)": all_well("messages"),
        "embed (embed)": {"embeddings": ["embeddings", "ok", *["-"] * 7]},
        "openai/* (gpt-6-luna)": all_well("responses") | {"chat": all_well("chat")["chat"]},
        "small (small)": all_well("chat"),
    }
    assert (result.returncode, vectors.counts().requests) == (0, 1)
    assert small.violations + claude.violations + gpt.violations == []
    assert result.stdout.endswith("All 67 requests were answered.\n")
    assert re.search(r"^small, messages agent: dropped .*context_management", result.stdout, re.MULTILINE)

    (agent,) = [call for call in claude.received if "context_management" in call.json]
    assert (agent.json["max_tokens"], agent.json["thinking"]["type"]) == (128_000, "adaptive")
    assert "context-management" in agent.headers["anthropic-beta"]
    assert not [name for name in agent.headers if name.startswith("x-fusebox-")]
    assert sum('"additional_tools"' in call.body.decode() for call in gpt.received) == 1
    assert sum(len(call.prompt.exchanges) for call in small.received) == 3
    assert sum(call.json.get("stop") == ["cherry"] for call in small.received) == 2
    images = [url for call in small.received for url in call.prompt.media]
    assert len(images) == 3
    assert_is_a_real_image(images[0])


@pytest.mark.slow
def test_a_route_with_google_is_also_proven_from_geminis_api(lab):
    google = Model(lab, "gemini", "gemini-3-flash-preview", "gemini")
    claude = Model(lab, "anthropic", "claude-sonnet-5-5", "messages")
    config = {
        "providers": {"gemini": google.provider, "anthropic": claude.provider},
        "routes": {"*": ["gemini/gemini-3-flash-preview", "anthropic/claude-sonnet-5-5"]},
    }
    result, tables = probe(lab, config, env=google.env | claude.env)
    assert list(tables.values()) == [
        all_well(sent_as) | {"gemini": all_well(sent_as)["chat"]} for sent_as in ("messages", "gemini")
    ]
    assert google.violations + claude.violations == []
    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "All 58 requests were answered.")


@pytest.mark.slow
def test_what_was_mended_is_reported(lab):
    model = Model(lab, "mistral", "m", "chat")
    model.account.output_limit = 8192
    result, tables = probe(lab, {"providers": {"p": model.provider}, "routes": {"*": ["p/m"]}}, env=model.env)
    assert "mended" in tables["p/m (m)"]["messages"] + tables["p/m (m)"]["responses"]
    assert re.search(r"^p/m, messages agent: .*changed .*max_tokens", result.stdout, re.MULTILINE)
    assert result.returncode == 0


@pytest.mark.slow
def test_what_a_model_lacks_is_no_failure(lab):
    def text_only(prompt):
        return Refusal("This model takes only text.") if prompt.media or prompt.tools else obedient(prompt)

    def blind(prompt):
        return Refusal("This model has no eyes.") if prompt.media else obedient(prompt)

    plain = Model(lab, "mistral", "plain", "chat", policy=text_only)
    unsaid = Model(lab, "groq", "unsaid", "chat", policy=blind)
    targets = {"plain": {"provider": "p", "lacks": ["images", "tools"]}, "unsaid": {"provider": "u"}}
    config = {"providers": {"p": plain.provider, "u": unsaid.provider}, "targets": targets, "routes": {"*": [*targets]}}
    result, tables = probe(lab, config, env=plain.env | unsaid.env)
    assert tables["plain (plain)"]["messages"] == ["chat", "ok", "ok", "lacks", "lacks", "ok", "ok", "lacks", "lacks"]
    assert tables["unsaid (unsaid)"] == {api: [*cells[:-1], "refused"] for api, cells in all_well("chat").items()}
    assert "unsaid, chat image: if the model reads no images, set `lacks: [images]`" in result.stdout
    assert result.stdout.endswith("30 of 44 requests were answered. The rest need what a model lacks.\n")
    assert result.returncode == 0


@pytest.mark.slow
def test_a_model_that_answers_plain_requests_can_still_be_unfit(lab):
    def careless(prompt):
        if prompt.results or len(prompt.tools) > 1:
            return Refusal("Not today.")
        return Answer("apple banana cherry damson") if prompt.schema or "apple" in prompt.user[-1] else obedient(prompt)

    model = Model(lab, "mistral", "m", "chat", policy=careless)
    result, tables = probe(lab, {"providers": {"p": model.provider}, "routes": {"*": ["p/m"]}}, env=model.env)
    assert tables["p/m (m)"]["messages"] == ["chat", "ok", "ok", "ok", "FAILED", "FAILED", "FAILED", "FAILED", "ok"]
    assert "p/m, chat schema: the reply does not fit the schema" in result.stdout
    assert "p/m, chat stop: the reply was not cut at the stop sequence" in result.stdout
    assert re.search(r"p/m, responses agent: .*HTTP 400: Not today", result.stdout)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (1, "fusebox: 10 of 22 requests failed")


@pytest.mark.slow
def test_no_failure_is_hidden_by_a_fallback(lab):
    refused, flawed, hung = lab.providers("refused", "flawed", "hung")
    config = chain(refused, flawed, hung, lab.dead_provider("dead"), route={"fallback_message": "Sorry."})
    config["providers"]["refused"]["api_key_env"] = "KEY"
    config["providers"]["hung"]["apis"] = ["embeddings"]
    config["targets"]["any"] = {"provider": "flawed", "model": "*"}
    config["routes"]["*"]["targets"].append("any")
    refused.always(status=401, body=json.dumps({"error": {"message": "Incorrect API key: sk-very-secret"}}))
    no_call = {"choices": [{"message": {"role": "assistant", "content": "Sunny."}, "finish_reason": "stop"}]}
    limited = {"status": 429, "headers": {"retry-after": "3"}}
    flawed.script([{}, {"fault": fault("reset", "after_text")}, {"body": json.dumps(no_call)}, limited])
    hung.always(steps=["hang"])
    result, tables = probe(lab, config, "--timeout", "6s", env={"KEY": "sk-very-secret"})
    assert result.returncode == 1
    assert tables["flawed (flawed-model)"]["chat"][:5] == ["chat", "ok", "FAILED", "FAILED", "ok"]
    assert tables["flawed (flawed-model)"]["messages"][:4] == ["chat", "ok", "ok", "ok"]
    assert tables["dead (dead-model)"]["chat"] == ["-", "FAILED", *["-"] * 7]
    for line in [
        "any, chat reply: it passes the client's model through, so name one with --model",
        "dead, messages reply: connect",
        "flawed, chat stream: the stream ended with an error",
        "flawed, chat tool call: the model did not call the tool",
        "hung, embeddings reply: timeout",
        "refused, chat reply: auth (HTTP 401",
    ]:
        assert line in result.stdout
    assert "sk-very-secret" not in result.stdout + result.stderr
    assert "drill" not in result.stdout


def test_a_vendor_that_is_only_named_is_probed_with_its_usual_key(lab):
    """Without the key it stops before Envoy starts, so nothing leaves the machine."""
    result, _ = probe(lab, {"routes": {"*": ["anthropic/*", "openai/gpt-5.6"]}}, "--target", "openai/gpt-5.6")
    assert result.returncode == 1
    assert "providers.openai.api_key_env: the environment variable OPENAI_API_KEY is not set" in result.stderr


def test_a_misspelt_target_is_refused(lab):
    result, _ = probe(lab, chain(lab.dead_provider("a")), "--target", "b")
    assert (result.returncode, result.stderr) == (1, 'fusebox: --target: there is no target "b"\n')


def test_a_model_for_a_task_gets_one_small_request_and_nothing_dear_is_made(lab):
    well, hollow = TaskProvider(lab, "well"), TaskProvider(lab, "hollow")
    hollow.conduct = Conduct(200, "application/json", [b"{}"])
    models = ["whisper-1", "bge-reranker-v2-m3", "omni-moderation-latest", "tts-1", "gpt-image-1"]
    routes = {model: [f"well/{model}"] for model in models} | {"whisper-1": ["well/whisper-1", "hollow/whisper-1"]}
    providers = {it.name: {"base_url": it.url} for it in (well, hollow)}
    result, tables = probe(lab, {"providers": providers, "routes": routes})
    assert result.returncode == 1
    replies = {heading.split()[0]: {api: cells[1] for api, cells in rows.items()} for heading, rows in tables.items()}
    assert replies == {
        "hollow/whisper-1": {"transcriptions": "FAILED"},
        "well/whisper-1": {"transcriptions": "ok"},
        "well/bge-reranker-v2-m3": {"rerank": "ok"},
        "well/omni-moderation-latest": {"moderations": "ok"},
    }
    assert sorted(call.path for call in well.calls) == ["/v1/audio/transcriptions", "/v1/moderations", "/v1/rerank"]
    assert all(f"well/{model} is not probed" in result.stderr for model in models[3:])
