"""Chat completions, as OpenAI, Gemini, DeepSeek, Groq and Mistral serve them."""

import json
import re
from collections.abc import Iterator
from typing import Any

from ..system import Json
from . import model
from .model import Account, Answer, Call, Prompt, Refusal, only, require

_COMMON = (
    "model messages stream temperature top_p stop n max_tokens presence_penalty response_format tools tool_choice "
    "parallel_tool_calls reasoning_effort "
)
_OPENAI = _COMMON + (
    "stream_options max_completion_tokens frequency_penalty seed user logprobs top_logprobs logit_bias store metadata "
    "service_tier safety_identifier prompt_cache_key verbosity modalities audio"
)
_FIELDS = {
    "gemini": _COMMON + "stream_options max_completion_tokens user",
    "deepseek": _COMMON + "stream_options frequency_penalty logprobs top_logprobs user thinking",
    "groq": _COMMON + "stream_options max_completion_tokens frequency_penalty seed user service_tier",
    "mistral": _COMMON + "frequency_penalty random_seed metadata prompt_cache_key logprobs top_logprobs",
}
# DeepSeek ignores a field that it does not know, and so do the kinds that are not listed here.
_MESSAGE_FIELDS = {
    "groq": "role content name tool_calls tool_call_id function_call reasoning",
    "mistral": "role content name tool_calls tool_call_id prefix",
}
_CALL_IDS = {"openai": r".{1,40}", "mistral": r"[a-zA-Z0-9]{9}", "anthropic": r"[a-zA-Z0-9_-]+"}
_REASONING_FIELD = {"deepseek": "reasoning_content", "groq": "reasoning"}
_UNSIGNED = "skip_thought_signature_validator"


def error(account: Account, refusal: Refusal) -> Any:
    if account.kind == "gemini":
        status = "INVALID_ARGUMENT" if refusal.status == 400 else "UNAVAILABLE"
        return [{"error": {"code": refusal.status, "message": refusal.message, "status": status}}]
    kind = "invalid_request_error" if refusal.status < 500 else "server_error"
    fields = {"message": refusal.message, "type": kind, "param": None, "code": refusal.code}
    return {"object": "error", **fields} if account.kind == "mistral" else {"error": fields}


def overflow(account: Account) -> Refusal:
    if account.kind == "gemini":
        return Refusal("The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).")
    code = None if account.kind == "deepseek" else "context_length_exceeded"
    return Refusal("This model's maximum context length is 128000 tokens.", code=code)


def read(account: Account, body: Json) -> Prompt:
    kind = account.kind
    if kind != "deepseek":
        only(body, _FIELDS.get(kind, _OPENAI), "request")
    require(body.get("stream") or "stream_options" not in body, "stream_options is only allowed with stream")
    require(isinstance(body.get("stop", ""), str) or len(body["stop"]) <= 4, "stop: at most 4 sequences")
    require(len(body.get("user", "")) <= 64 >= len(body.get("safety_identifier", "")), "user: string too long")
    require(not {"max_tokens", "max_completion_tokens"} <= body.keys(), "only one output limit may be set")
    require(kind != "openai" or "max_tokens" not in body, "Unsupported parameter: 'max_tokens'")
    prompt = Prompt(effort=body.get("reasoning_effort"), parallel=body.get("parallel_tool_calls", True))
    limit = body.get("max_tokens", None if kind == "deepseek" else body.get("max_completion_tokens"))
    prompt.limit = account.check_limit("max_tokens", limit)
    _read_tools(body, prompt)
    if re.match(r"gpt-(5\.6|6)", body["model"]):
        require("stop" not in body, "Unsupported parameter: 'stop' is not supported with this model.")
        is_reasoning_with_tools = prompt.tools and prompt.effort != "none"
        require(not is_reasoning_with_tools, "Function tools with reasoning_effort need /v1/responses.")
    if (wanted := body.get("response_format", {})).get("type") == "json_schema":
        model.tool_name(wanted["json_schema"]["name"])
        prompt.schema = wanted["json_schema"]["schema"]
        if wanted["json_schema"].get("strict"):
            model.check_openai_strict(wanted["json_schema"]["schema"])
    _read_history(account, body["messages"], prompt)
    return prompt


def _read_tools(body: Json, prompt: Prompt) -> None:
    require(body.get("tools") != [], "tools: empty array")
    require("tools" in body or not {"tool_choice", "parallel_tool_calls"} & body.keys(), "tool_choice needs tools")
    for tool in body.get("tools", []):
        only(tool, "type function", "tools")
        require(tool["type"] == "function", "tools: the type must be 'function'")
        only(function := tool["function"], "name description parameters strict", "tools.function")
        model.add_tool(prompt, function["name"], function.get("parameters", {"type": "object"}))
        if function.get("strict"):
            model.check_openai_strict(function["parameters"])
    choice = body.get("tool_choice", "auto")
    prompt.tool_choice = choice if isinstance(choice, str) else choice["function"]["name"]
    require(prompt.tool_choice in ("auto", "none", "required", *prompt.tools), "tool_choice: no such tool")


def _read_history(account: Account, messages: list[Json], prompt: Prompt) -> None:
    kind, previous = account.kind, ""
    unanswered: set[str] = set()
    require(messages, "messages: empty array")
    last_user = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=-1)
    for at, message in enumerate(messages):
        role, where = message["role"], f"messages.{at}"
        roles = ["system", "user", "assistant", "tool", *([] if kind in ("deepseek", "mistral") else ["developer"])]
        require(role in roles, f"{where}: unknown role {role}")
        if kind in _MESSAGE_FIELDS:
            only(message, _MESSAGE_FIELDS[kind], where)
        require(role == "tool" or not unanswered, f"{where}: no tool message answers {unanswered}")
        if kind == "mistral":
            require(previous != "tool" or role in ("tool", "assistant"), f"Unexpected role '{role}' after role 'tool'")
            require(previous != "assistant" or role != "system", "Unexpected role 'system' after role 'assistant'")
        require(message.get("content") is not None or message.get("tool_calls"), f"{where}: content is required")
        texts = _read_content(message.get("content") or [], role, prompt, where)
        if role == "tool":
            require(message["tool_call_id"] in unanswered, f"{where}: a tool message must answer a preceding call")
            unanswered.remove(message["tool_call_id"])
            prompt.results[message["tool_call_id"]] = "".join(texts)
        else:
            {"user": prompt.user, "assistant": prompt.assistant}.get(role, prompt.system).extend(texts)
        if "tool_calls" in message and message["tool_calls"] is not None:
            unanswered = _read_calls(account, message, prompt, where, is_current=at > last_user)
        previous = role
    require(not unanswered, f"no tool message answers {unanswered}")
    if kind == "mistral":
        require(previous in ("user", "tool") or messages[-1].get("prefix"), "Expected last role User or Tool")


def _read_content(content: str | list[Json], role: str, prompt: Prompt, where: str) -> list[str]:
    if isinstance(content, str):
        return [content]
    for part in content:
        only(part, f"type {part['type']}", f"{where}.content")
        require(
            part["type"] in ("text", "image_url", "file", "document_url"),
            f"{where}.content: unknown type {part['type']}",
        )
        require(part["type"] == "text" or role == "user", f"{where}: only a user message may hold {part['type']}")
        if part["type"] == "image_url":
            prompt.media.append(part["image_url"]["url"])
        elif part["type"] == "document_url":
            prompt.media.append(part["document_url"])
        elif part["type"] == "file":
            require(part["file"].get("filename"), f"{where}: file_data needs a filename")
            prompt.media.append(part["file"]["file_data"])
    return [part["text"] for part in content if part["type"] == "text"]


def _read_calls(account: Account, message: Json, prompt: Prompt, where: str, *, is_current: bool) -> set[str]:
    require(message["tool_calls"], f"{where}.tool_calls: empty array")
    if account.kind == "deepseek" and is_current:
        require(message.get("reasoning_content"), f"{where}: the reasoning_content must be passed back")
    for position, call in enumerate(message["tool_calls"]):
        if account.kind in _MESSAGE_FIELDS:
            only(call, "id type function index", f"{where}.tool_calls")
        require(re.fullmatch(_CALL_IDS.get(account.kind, ".+"), call["id"]), f"{where}: invalid call id {call['id']}")
        if account.kind == "gemini":
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            require(signature or position or not is_current, "Function call is missing a thought_signature")
            require(signature in (None, _UNSIGNED, *account.signatures), "Corrupted thought signature.")
            prompt.signatures += [signature] if signature in account.signatures else []
        name = model.tool_name(call["function"]["name"])
        prompt.calls.append(Call(name, json.loads(call["function"]["arguments"]), call["id"]))
    ids = {call["id"] for call in message["tool_calls"]}
    require(len(ids) == len(message["tool_calls"]), f"{where}: duplicate call ids")
    return ids


def whole(account: Account, body: Json, answer: Answer) -> Json:
    message: Json = {"role": "assistant", "content": answer.text or None}
    if account.kind == "openai":
        message |= {"refusal": None, "annotations": []}
    if answer.reasoning and account.kind in _REASONING_FIELD:
        message[_REASONING_FIELD[account.kind]] = answer.reasoning
    for call in answer.calls:
        name = account.new_id("", 9) if account.kind == "mistral" else account.new_id("call_")
        function = {"name": call.name, "arguments": json.dumps(call.arguments)}
        message.setdefault("tool_calls", []).append({"id": name, "type": "function", "function": function})
    if answer.calls and account.kind == "gemini":
        first = message["tool_calls"][0]
        first["extra_content"] = {"google": {"thought_signature": account.sign(first["id"])}}
    # Gemini ends a turn of calls with a plain stop.
    ending = "tool_calls" if answer.calls and account.kind != "gemini" else "stop"
    finish = {"end": ending, "length": "length", "filter": "content_filter"}[answer.stop]
    prompt_tokens = model.FRESH + model.CACHED
    usage: Json = {"prompt_tokens": prompt_tokens, "completion_tokens": model.OUTPUT}
    usage["total_tokens"] = prompt_tokens + model.OUTPUT
    if account.kind == "deepseek":
        usage |= {"prompt_cache_hit_tokens": model.CACHED, "prompt_cache_miss_tokens": model.FRESH}
    else:
        usage["prompt_tokens_details"] = {"cached_tokens": model.CACHED}
    head = {"id": account.new_id("chatcmpl-"), "object": "chat.completion", "created": 1, "model": body["model"]}
    return {**head, "choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}


def events(account: Account, body: Json, answer: Answer) -> Iterator[Json | str | None]:
    """`None` stands after the first word."""
    reply = whole(account, body, answer)
    (choice,), usage = reply.pop("choices"), reply.pop("usage")
    reply["object"] = "chat.completion.chunk"

    def chunk(finish: str | None = None, **delta: Any) -> Json:
        return {**reply, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

    yield chunk(role="assistant", content="")
    if name := _REASONING_FIELD.get(account.kind):
        yield from (chunk(**{name: word}) for word in model.words(answer.reasoning))
    for position, word in enumerate(model.words(answer.text)):
        yield chunk(content=word)
        if position == 0:
            yield None
    for index, call in enumerate(choice["message"].get("tool_calls", [])):
        if account.kind in ("gemini", "groq", "mistral"):
            yield chunk(tool_calls=[{"index": index, **call}])
            continue
        yield chunk(tool_calls=[{"index": index, **call, "function": {**call["function"], "arguments": ""}}])
        for fragment in model.fragments(call["function"]["arguments"]):
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": fragment}}])
    unasked = {"groq": {"x_groq": {"usage": usage}}, "mistral": {"usage": usage}, "deepseek": {"usage": usage}}
    yield chunk(choice["finish_reason"]) | unasked.get(account.kind, {})
    if body.get("stream_options", {}).get("include_usage") and account.kind != "deepseek":
        yield {**reply, "choices": [], "usage": usage}
    yield "[DONE]"


def error_event() -> Json:
    return {"error": {"message": "The server had an error.", "type": "server_error", "param": None, "code": None}}
