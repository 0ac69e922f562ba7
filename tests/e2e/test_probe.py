"""`fusebox probe`, which starts an Envoy of its own."""

import json
import re

import pytest

from harness import chain, fault, fusebox
from harness.vendors.model import Account, Answer, Call
from harness.vendors.server import Vendor

APIS = ["chat", "responses", "messages"]


def probe(lab, config, *flags, env=None):
    (lab.directory / "probed.json").write_text(json.dumps(config))
    result = fusebox("probe", lab.directory / "probed.json", "--workers", 1, *flags, env=env)
    table = re.sub(r"ok \d+ ms", "ok", result.stdout).partition("\n\n")[0]
    return result, [line.split() for line in table.splitlines()[1:]]


def test_every_target_is_proven_from_every_api(lab):
    a, claude = lab.provider(), Vendor(lab, Account("claude", "anthropic", "claude-sonnet-4-6", 64_000), ["messages"])
    claude.script(*[Answer("OK"), Answer("OK"), Answer(calls=[Call("get_weather", {"city": "Paris"})])] * 3)
    config = chain(a, tenants={"t": {"key_env": "UNSET"}}, fleet={"redis_url_env": "UNSET"}, mount={"prefix": "/llm"})
    config["providers"]["a"]["apis"] = ["chat", "embeddings"]
    config["providers"]["c"] = {"kind": "anthropic", "base_url": claude.url, "api_key_env": "KEY", "apis": ["messages"]}
    config["targets"]["a"]["requests_per_minute"] = 1
    config["targets"] |= {"any": {"provider": "c", "model": "*"}, "embed": {"provider": "a"}, "idle": {"provider": "a"}}
    config["routes"] |= {"anthropic/*": {"targets": ["any", "a"]}, "vectors": {"targets": ["embed"]}}
    result, rows = probe(lab, config, "--model", "anthropic/claude-sonnet-4-6", env={"KEY": claude.key})
    assert rows == [
        *(["a", "a-model", api, "chat", "ok", "ok", "ok"] for api in APIS),
        *(["any", "claude-sonnet-4-6", api, "messages", "ok", "ok", "ok"] for api in APIS),
        ["embed", "embed", "embeddings", "embeddings", "ok", "-", "-"],
    ], result.stdout + result.stderr
    assert (result.returncode, a.counts().requests, claude.violations) == (0, 10, [])
    assert result.stdout.endswith("All 19 requests were answered.\n")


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
    flawed.script([{}, {"fault": fault("reset", "after_text")}, {"body": json.dumps(no_call)}])
    hung.always(steps=["hang"])
    result, rows = probe(lab, config, "--timeout", "5s", env={"KEY": "sk-very-secret"})
    assert result.returncode == 1
    assert ["flawed", "flawed-model", "chat", "chat", "ok", "FAILED", "FAILED"] in rows, result.stdout + result.stderr
    assert ["flawed", "flawed-model", "messages", "chat", "ok", "ok", "ok"] in rows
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


def test_a_misspelt_target_is_refused(lab):
    result, _ = probe(lab, chain(lab.dead_provider("a")), "--target", "b")
    assert (result.returncode, result.stderr) == (1, 'fusebox: --target: there is no target "b"\n')
