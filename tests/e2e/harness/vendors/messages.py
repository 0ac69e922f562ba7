"""Anthropic's Messages API."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from ..system import Json
from . import model
from .model import Account, Answer, Call, Prompt, Refusal, only, require

_FIELDS = (
    "model messages max_tokens system stream temperature top_p top_k stop_sequences tools tool_choice thinking "
    "metadata output_config cache_control context_management service_tier"
)
_BLOCK_FIELDS = {
    "text": "text citations",
    "image": "source",
    "document": "source title context citations",
    "tool_use": "id name input caller",
    "tool_result": "tool_use_id content is_error",
    "thinking": "thinking signature",
}
_ERROR_TYPES = {400: "invalid_request_error", 404: "not_found_error", 429: "rate_limit_error", 529: "overloaded_error"}
_BOUNDS = {"minimum", "maximum", "minLength", "maxLength", "multipleOf"}


def error(account: Account, refusal: Refusal) -> Any:
    kind = _ERROR_TYPES.get(refusal.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": refusal.message}, "request_id": "req_1"}


def overflow(account: Account) -> Refusal:
    return Refusal("prompt is too long: 210000 tokens > 200000 maximum")


def _blocks(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _turns(body: Json) -> list[tuple[str, list[Json]]]:
    """Consecutive messages of one role are one turn."""
    runs = groupby(
        (message for message in body["messages"] if message["role"] != "system"), lambda message: message["role"]
    )
    return [(role, [block for message in run for block in _blocks(message["content"])]) for role, run in runs]


def _binding(body: Json, turns: list[tuple[str, list[Json]]], thinking: str) -> str:
    """What a signature covers: its text and all that precedes it, apart from cache markers."""
    covered = json.dumps([_blocks(body.get("system", [])), body.get("tools"), turns, thinking])
    bare = json.loads(covered, object_hook=lambda fields: {k: v for k, v in fields.items() if k != "cache_control"})
    return json.dumps(bare, sort_keys=True)


def read(account: Account, body: Json) -> Prompt:
    only(body, _FIELDS, "request")
    only(config := body.get("output_config", {}), "effort format", "output_config")
    only(metadata := body.get("metadata", {}), "user_id", "metadata")
    require("@" not in metadata.get("user_id", ""), "metadata.user_id appears to contain an email address")
    require(config.get("effort", "low") in ("low", "medium", "high", "xhigh", "max"), "output_config.effort: invalid")
    require(0 <= body.get("temperature", 1) <= 1, "temperature: the range is 0 to 1")
    require(not {"temperature", "top_p"} <= body.keys(), "temperature and top_p cannot both be specified")
    require(all(stop.strip() for stop in body.get("stop_sequences", [])), "stop_sequences: must not be whitespace")
    require(json.dumps(body).count('"cache_control": {') <= 4, "A maximum of 4 blocks with cache_control")
    prompt = Prompt(effort=config.get("effort"), limit=account.check_limit("max_tokens", body["max_tokens"]))
    if "format" in config:
        only(config["format"], "type schema", "output_config.format")
        prompt.schema = _check_strict(config["format"]["schema"])
    prompt.system = [_text(block, "system") for block in _blocks(body.get("system", []))]
    _read_tools(body, prompt)
    _read_history(account, body, prompt)
    _check_thinking(body, prompt)
    if _is_newest(body):
        require(not {"temperature", "top_p", "top_k"} & body.keys(), "`temperature` is deprecated for this model")
        require(prompt.tool_choice in ("auto", "none"), 'tool_choice: type "tool" and "any" are not supported')
        require("budget_tokens" not in body.get("thinking", {}), '"thinking.type.enabled" is not supported')
    return prompt


def _is_newest(body: Json) -> bool:
    return re.search(r"claude-[a-z]+-5", body["model"]) is not None


def _check_strict(schema: Json) -> Json:
    for each in model.subschemas(schema):
        require(not _BOUNDS & each.keys(), f"the schema's {_BOUNDS & each.keys()} is not supported")
        is_closed = each.get("type") != "object" or each.get("additionalProperties") is False
        require(is_closed, "For 'object' type, 'additionalProperties' must be explicitly set to false")
    return schema


def _read_tools(body: Json, prompt: Prompt) -> None:
    for tool in body.get("tools", []):
        if tool.get("type", "custom").startswith("web_search_"):
            continue
        only(
            tool, "type name description input_schema strict cache_control defer_loading eager_input_streaming", "tools"
        )
        require(tool.get("type", "custom") == "custom", "tools: unknown type")
        require(not {"anyOf", "oneOf", "allOf"} & tool["input_schema"].keys(), "input_schema: no union at the top")
        model.add_tool(prompt, tool["name"], tool["input_schema"])
        if tool.get("strict"):
            _check_strict(tool["input_schema"])
    require(body.get("tools") or "tool_choice" not in body, "tool_choice may only be specified with tools")
    choice = body.get("tool_choice", {"type": "auto"})
    only(choice, "type" if choice["type"] == "none" else "type name disable_parallel_tool_use", "tool_choice")
    prompt.tool_choice = {"auto": "auto", "none": "none", "any": "required", "tool": choice.get("name")}[choice["type"]]
    require(prompt.tool_choice in ("auto", "none", "required", *prompt.tools), "tool_choice: no such tool")
    prompt.parallel = not choice.get("disable_parallel_tool_use")


def _check_thinking(body: Json, prompt: Prompt) -> None:
    mode = body.get("thinking", {}).get("type", "disabled")
    edits = [edit["type"] for edit in body.get("context_management", {}).get("edits", [])]
    if mode == "disabled":
        require(not any(edit.startswith("clear_thinking") for edit in edits), "clear_thinking requires thinking")
        return
    require(body.get("temperature", 1) == 1, "temperature may only be set to 1 when thinking is enabled")
    if mode == "adaptive":
        require("4-5" not in body["model"], "adaptive thinking is not supported on this model")
        return
    require(1024 <= body["thinking"]["budget_tokens"] < body["max_tokens"], "max_tokens must exceed budget_tokens")
    require(prompt.tool_choice in ("auto", "none"), "Thinking may not be enabled when tool_choice forces tool use")
    turns = _turns(body)
    asked = max(at for at, (role, blocks) in enumerate(turns) if role == "user" and blocks[0]["type"] != "tool_result")
    if loop := turns[asked + 1 :]:
        require(loop[0][1][0]["type"] == "thinking", "Expected `thinking` or `redacted_thinking`, but found another")


def _text(block: Json, where: str) -> str:
    only(block, "type text cache_control citations", where)
    require(block["text"].strip(), f"{where}: text content blocks must contain non-whitespace text")
    return str(block["text"])


def _media(block: Json) -> str:
    source = block["source"]
    if source["type"] == "url":
        require(source["url"].startswith("https://"), "Only HTTPS URLs are supported")
        return str(source["url"])
    allowed = ["application/pdf"] if block["type"] == "document" else ["image/png", "image/jpeg", "image/webp"]
    require(source["media_type"] in allowed, f"{block['type']}.source.media_type: must be one of {allowed}")
    require(not source["data"].startswith("data:"), "invalid base64 data")
    return f"data:{source['media_type']};base64,{source['data']}"


def _read_history(account: Account, body: Json, prompt: Prompt) -> None:
    for at, message in enumerate(body["messages"]):
        is_system = message["role"] == "system" and _is_newest(body)
        only(message, "role content output_config" if is_system else "role content", f"messages.{at}")
        require(is_system or message["role"] in ("user", "assistant"), f"messages.{at}: unexpected role")
        prompt.system += [_text(block, "system") for block in _blocks(message["content"]) if is_system]
        require(message["content"], f"messages.{at}: all messages must have non-empty content")
    turns = _turns(body)
    require(turns and turns[0][0] == "user", "messages: the first message must use the user role")
    require(turns[-1][0] == "user", "This model does not support assistant message prefill")
    unanswered: list[str] = []
    for at, (role, blocks) in enumerate(turns):
        where = f"messages.{at}"
        opening = [block.get("tool_use_id") for block in blocks[: len(unanswered)]]
        require({*opening} == {*unanswered}, f"{where}: tool_use ids without tool_result blocks immediately after")
        require(sum(block["type"] == "tool_result" for block in blocks) == len(unanswered), f"{where}: stray result")
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            kind = block["type"]
            require(kind in _BLOCK_FIELDS, f"{where}: unknown block type {kind}")
            only(block, f"type {_BLOCK_FIELDS[kind]} {'' if kind == 'thinking' else 'cache_control'}", where)
            if kind == "text":
                (prompt.user if role == "user" else prompt.assistant).append(_text(block, where))
                continue
            require((role == "assistant") == (kind in ("tool_use", "thinking")), f"{where}: {kind} in a {role} turn")
            if kind == "thinking":
                signature = block["signature"]
                require(signature in account.signatures, f"{where}: Invalid `signature` in `thinking` block")
                is_bound = signature == account.signature(_binding(body, turns[:at], block["thinking"]))
                require(
                    is_bound, f"{where}: Invalid `signature` in `thinking` block: bound to a different conversation"
                )
                prompt.signatures.append(signature)
            else:
                _read_block(block, prompt, where)


def _read_block(block: Json, prompt: Prompt, where: str) -> None:
    if block["type"] == "tool_use":
        require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), f"{where}.tool_use.id: does not match the pattern")
        require(all(call.id != block["id"] for call in prompt.calls), f"{where}: tool_use ids must be unique")
        require(isinstance(block["input"], dict), f"{where}.tool_use.input: must be a dictionary")
        prompt.calls.append(Call(model.tool_name(block["name"]), block["input"], block["id"]))
    elif block["type"] == "tool_result":
        parts = _blocks(block.get("content", []))
        prompt.results[block["tool_use_id"]] = "".join(_text(part, where) for part in parts if part["type"] == "text")
        prompt.media += [_media(part) for part in parts if part["type"] != "text"]
    else:
        prompt.media.append(_media(block))


def whole(account: Account, body: Json, answer: Answer) -> Json:
    content: list[Json] = []
    if answer.reasoning:
        signature = account.sign(_binding(body, _turns(body), answer.reasoning))
        content.append({"type": "thinking", "thinking": answer.reasoning, "signature": signature})
    if answer.text:
        content.append({"type": "text", "text": answer.text})
    for call in answer.calls:
        content.append({"type": "tool_use", "id": account.new_id("toolu_"), "name": call.name, "input": call.arguments})
    stop = {"end": "tool_use" if answer.calls else "end_turn", "length": "max_tokens", "filter": "refusal"}[answer.stop]
    usage = {"input_tokens": model.FRESH, "output_tokens": model.OUTPUT}
    usage |= {"cache_read_input_tokens": model.CACHED, "cache_creation_input_tokens": model.WRITTEN}
    head = {"id": account.new_id("msg_"), "type": "message", "role": "assistant", "model": body["model"]}
    return {**head, "content": content, "stop_reason": stop, "stop_sequence": None, "usage": usage}


def events(account: Account, body: Json, answer: Answer) -> Iterator[Json | str | None]:
    """`None` stands after the first word."""
    reply = whole(account, body, answer)
    opening: Json = {**reply, "content": [], "stop_reason": None, "usage": {**reply["usage"], "output_tokens": 1}}
    yield {"type": "message_start", "message": opening}
    yield {"type": "ping"}
    for index, block in enumerate(reply["content"]):
        if block["type"] == "thinking":
            empty: Json = {"thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": word} for word in model.words(block["thinking"])]
            deltas.append({"type": "signature_delta", "signature": block["signature"]})
        elif block["type"] == "text":
            empty, deltas = {"text": ""}, [{"type": "text_delta", "text": word} for word in model.words(block["text"])]
        else:
            # A call without arguments has one empty fragment.
            pieces = ["", *model.fragments(json.dumps(block["input"]) if block["input"] else "")]
            empty, deltas = {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
        yield {"type": "content_block_start", "index": index, "content_block": block | empty}
        for position, delta in enumerate(deltas):
            yield {"type": "content_block_delta", "index": index, "delta": delta}
            if position == 0 and block["type"] == "text":
                yield None
        yield {"type": "content_block_stop", "index": index}
    ending = {"stop_reason": reply["stop_reason"], "stop_sequence": None}
    yield {"type": "message_delta", "delta": ending, "usage": {"output_tokens": model.OUTPUT}}
    yield {"type": "message_stop"}


def error_event() -> Json:
    return {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
