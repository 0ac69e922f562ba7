"""Requests in the forms that Claude Code and Codex send, and the paths that they use besides."""

import json

import pytest

from harness.vendors import Answer, Call, Market
from harness.vendors.server import COUNTED_TOKENS
from translating import CITY, dropped, error_of, post

ROUTES = ["claude,gpt", "claude,claude-2", "claude,mistral", "claude,gemini", "gpt,gpt-2", "gpt,claude", "gpt,deepseek"]
CLAUDE_CODE_HEADERS = {
    "anthropic-beta": "claude-code-20250219,interleaved-thinking-2025-05-14",
    "anthropic-version": "2026-10-21",
    "x-claude-code-session-id": "a-session",
    "x-app": "cli",
}
CODEX_HEADERS = {
    "x-codex-turn-metadata": '{"turn_id": "1"}',
    "x-codex-beta-features": "remote_compaction_v2",
    "x-openai-internal-codex-responses-lite": "true",
    "originator": "codex_exec",
    "session-id": "a-session",
    "thread-id": "a-thread",
}


@pytest.fixture(scope="module")
def shared_market(module_lab):
    return Market(module_lab, {name: {} for name in ROUTES})


@pytest.fixture(scope="module", params=["full", "filter_alone", "drop_in"])
def placed_market(module_lab, request):
    routes = ["claude,claude-2", "gpt,claude", "gpt,gpt-2", "claude,gpt-2", "gemini"]
    market = Market(module_lab, {name: {} for name in routes}, request.param)
    yield market
    market.gateway.stop()


@pytest.fixture
def placed(placed_market):
    yield placed_market
    placed_market.settle()


def text(words, kind="text", **more):
    return {"type": kind, "text": words, **more}


@pytest.mark.parametrize("name", ["gpt", "mistral", "gemini"])
def test_claude_codes_system_messages_and_deferred_tools(market, name):
    cached = {"cache_control": {"type": "ephemeral"}}
    long_name = "mcp__" + "a_server_with_a_long_name__" * 3 + "search"
    fields = {
        "system": [text("x-anthropic-billing-header: cc_version=1"), text("You are an agent.", **cached)],
        "tools": [
            {"name": "ToolSearch", "input_schema": {"$schema": "https://json-schema.org/draft/2020-12/schema", **CITY}},
            {"name": long_name, "input_schema": CITY, "defer_loading": True},
        ],
        "metadata": {"user_id": json.dumps({"device_id": "d" * 64, "session_id": "s" * 36})},
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "output_config": {"effort": "medium"},
    }
    talk = market.talk("messages", f"claude,{name}", stream=True, limit=128_000, fields=fields)
    reminder = {"role": "system", "content": [text("Today is Monday.", **cached)], "output_config": {"effort": "low"}}
    talk.history = [{"role": "user", "content": [text("Context."), text("Find Oslo.")]}, reminder]
    vendor = market.only_up(name)
    vendor.script(Answer(calls=[Call("ToolSearch", {"city": "Oslo"})]))
    (search,) = talk.send().call_ids
    prompt = vendor.last.prompt
    assert "You are an agent." in "".join(prompt.system) and "Today is Monday." in "".join(prompt.system + prompt.user)
    assert b"cache_control" not in vendor.last.body

    found = {
        "type": "tool_result",
        "tool_use_id": search,
        "content": [{"type": "tool_reference", "tool_name": long_name}],
    }
    talk.history += [{"role": "user", "content": [found]}, reminder]
    vendor.policy = lambda prompt: Answer(calls=[Call([*prompt.tools][-1], {"city": "Oslo"})])
    reply = talk.send()
    assert reply.calls == [(long_name, {"city": "Oslo"})]
    vendor.script(Answer("Found."))
    assert talk.give(reply, "It is in Norway.").text == "Found."


@pytest.mark.parametrize("name", ["claude", "deepseek"])
def test_codexs_custom_and_namespaced_tools(market, name):
    patch = '*** Begin Patch\n+print("é")\n*** End Patch'
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}

    def function(description):
        return {"type": "function", "name": "find", "description": description, "parameters": CITY, "strict": False}

    namespaces = [
        {"type": "namespace", "name": "functions", "tools": [{"type": "custom", "name": "exec", "format": grammar}]},
        {"type": "namespace", "name": "maps", "description": "Maps.", "tools": [function("On a map.")]},
    ]
    fields = {"tools": [function("Anywhere."), {"type": "web_search"}], "text": {"verbosity": "low"}}
    fields |= {"reasoning": {"effort": "low", "context": "all_turns"}, "client_metadata": {"turn_id": "1"}}
    fields |= {"tool_choice": "auto", "parallel_tool_calls": True, "prompt_cache_key": "k", "store": False}
    history = [
        {"type": "additional_tools", "id": "at_1", "role": "developer", "tools": namespaces},
        {"type": "message", "id": "msg_1", "role": "developer", "content": [text("Be careful.", "input_text")]},
        {"type": "message", "id": "msg_2", "role": "user", "content": [text("Fix it.", "input_text")]},
    ]

    def call_each(prompt):
        values = {name: patch if "exec" in name else "Oslo" for name in prompt.tools}
        return Answer(
            calls=[Call(name, dict.fromkeys(prompt.tools[name]["properties"], values[name])) for name in values]
        )

    vendor = market.only_up(name)
    vendor.policy = call_each
    reply = post(market, "responses", f"gpt,{name}", stream=True, input=history, **fields)
    assert "web_search" in dropped(reply) and vendor.last.prompt.system == ["Be careful."]
    items = [event["item"] for event in reply.chunks if event["type"] == "response.output_item.done"]
    assert {(it["type"], it.get("namespace"), it["name"], it.get("input") or it["arguments"]) for it in items} == {
        ("function_call", None, "find", '{"city": "Oslo"}'),
        ("function_call", "maps", "find", '{"city": "Oslo"}'),
        ("custom_tool_call", "functions", "exec", patch),
    }

    made = call_each(vendor.last.prompt).calls
    history += items + [{"type": f"{it['type']}_output", "call_id": it["call_id"], "output": "ok"} for it in items]
    for each in (vendor, market["gpt"]):
        market.only_up(each.name).script(Answer("Fixed."))
        assert post(market, "responses", f"gpt,{name}", stream=True, input=history, **fields).text == "Fixed."
    assert vendor.received[1].prompt.exchanges == [(call, "ok") for call in made]


@pytest.mark.parametrize(
    ("client", "headers", "same", "other"),
    [
        ("messages", CLAUDE_CODE_HEADERS, "claude,claude-2", "claude,gpt"),
        ("responses", CODEX_HEADERS, "gpt,gpt-2", "gpt,claude"),
    ],
)
def test_an_agents_headers_and_query_reach_only_a_provider_of_its_api(market, client, headers, same, other):
    for route, expected in [(same, headers), (other, {})]:
        vendor = market.only_up(route.split(",")[1])
        reply = post(market, client, route, path="?beta=true", headers=headers | {"x-api-key": "the-clients-key"})
        assert reply.status_code == 200, reply.raw
        assert {name: value for name, value in vendor.last.headers.items() if name in headers} == expected
        assert vendor.last.path.endswith("?beta=true") == bool(expected)
        assert "the-clients-key" not in vendor.last.headers.values()


def count(market, route, words):
    messages = [{"role": "user", "content": "word " * words}]
    return market.gateway.anthropic().beta.messages.count_tokens(model=route, messages=messages).input_tokens


def test_tokens_are_counted_by_a_target_that_can(placed):
    assert count(placed, "gpt,claude", 5) == COUNTED_TOKENS
    assert (placed["claude"].last.path.partition("?")[0], placed["gpt"].received) == ("/v1/messages/count_tokens", [])
    placed.only_up("claude-2")
    assert count(placed, "claude,claude-2", 5) == COUNTED_TOKENS
    placed.only_up("gpt")
    counter = placed.gateway.openai().responses.input_tokens
    assert counter.count(model="gpt,claude", input="Hello").input_tokens == COUNTED_TOKENS


@pytest.mark.parametrize("route", ["gemini", "gpt,claude"])
def test_tokens_are_estimated_where_no_target_counts(placed, route):
    placed["claude"].is_down = True
    assert 0 < count(placed, route, 1) < 100
    assert 900 < count(placed, route, 1000) < 1600
    assert not placed["gemini"].received + placed["gpt"].received


def test_a_history_is_compacted_by_a_target_that_can_and_then_stays_with_it(placed):
    responses, vendor = placed.gateway.openai().responses, placed.only_up("gpt-2")
    assert responses.compact(model="claude,gpt-2", input="Hello").output[0].type == "compaction"
    assert (vendor.last.path, placed["claude"].received) == ("/v1/responses/compact", [])

    compacted = responses.compact(model="gpt,gpt-2", input="Hello").output
    placed["gpt"].is_down = False
    assert placed.talk("responses", "gpt,gpt-2", history=compacted).say("Go on.").text == vendor.greeting
    error_of(post(placed, "responses", "gemini", path="/compact"), "responses", 404)


def test_a_websocket_handshake_gets_426_so_that_codex_uses_http(placed):
    headers = {"connection": "Upgrade", "upgrade": "websocket", "sec-websocket-version": "13"}
    with placed.gateway.client() as client:
        reply = client.get("/v1/responses", headers=headers | {"sec-websocket-key": "dGhlIHNhbXBsZSBub25jZQ=="})
    assert reply.status_code == 426


def test_translation_works_in_each_placement(placed):
    vendor = placed.only_up("claude")
    for stream in (False, True):
        reply = placed.talk("responses", "gpt,claude", stream=stream).say("Hello")
        assert (reply.text, reply.headers["x-fusebox-translated"]) == (vendor.greeting, "messages")
        assert reply.headers["x-fusebox-failover"] == "gpt=provider_error"
        # Here the first attempt is the translated one.
        reply = placed.talk("chat", "claude,claude-2", stream=stream).say("Hello")
        assert (reply.text, reply.headers["x-fusebox-translated"]) == (vendor.greeting, "messages")
