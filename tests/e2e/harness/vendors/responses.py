"""OpenAI's Responses API."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from ..system import Json
from . import model
from .model import Account, Answer, Call, Prompt, Refusal, only, require

_FIELDS = (
    "model input instructions stream max_output_tokens temperature top_p tools tool_choice parallel_tool_calls text "
    "reasoning store include previous_response_id metadata user safety_identifier prompt_cache_key service_tier "
    "truncation client_metadata top_logprobs"
)
# By an item's type: how its id begins, and its other fields.
_ITEMS = {
    "message": ("msg", "role content phase"),
    "reasoning": ("rs", "summary content encrypted_content"),
    "function_call": ("fc", "call_id name namespace arguments"),
    "function_call_output": ("fc", "call_id output"),
    "custom_tool_call": ("ctc", "call_id name namespace input"),
    "custom_tool_call_output": ("ctc", "call_id output"),
    "additional_tools": ("at", "role tools"),
    "compaction": ("cmp", "encrypted_content"),
}


def error(account: Account, refusal: Refusal) -> Any:
    kind = "invalid_request_error" if refusal.status < 500 else "server_error"
    param = "previous_response_id" if refusal.code == "previous_response_not_found" else None
    return {"error": {"message": refusal.message, "type": kind, "param": param, "code": refusal.code}}


def overflow(account: Account) -> Refusal:
    return Refusal("Your input exceeds the context window of this model.", code="context_length_exceeded")


def _history(account: Account, body: Json) -> list[Json]:
    """With what is stored in place of each reference to it."""
    items = [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]
    history = []
    if previous := body.get("previous_response_id"):
        missing = f"Previous response with id '{previous}' not found."
        require(previous in account.stored, missing, code="previous_response_not_found")
        history += account.stored[previous]
    for item in items:
        if item.get("type") == "item_reference" or (
            item.get("type") == "reasoning" and not item.get("encrypted_content")
        ):
            require(item.get("id") in account.stored, f"Item with id '{item.get('id')}' not found.", 404)
            history += account.stored[item["id"]]
        else:
            history.append(item)
    return history


def read(account: Account, body: Json) -> Prompt:
    only(body, _FIELDS, "request")
    only(reasoning := body.get("reasoning") or {}, "effort summary context", "reasoning")
    require(len(body.get("user", "")) <= 64 >= len(body.get("safety_identifier", "")), "user: string too long")
    require(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key: string too long")
    require(not {"temperature", "top_p"} & body.keys(), "Unsupported parameter: this model takes no sampling settings")
    prompt = Prompt(effort=reasoning.get("effort"), parallel=body.get("parallel_tool_calls", True))
    prompt.limit = account.check_limit("max_output_tokens", body.get("max_output_tokens"), least=16)
    prompt.system += [body["instructions"]] if body.get("instructions") else []
    if (wanted := body.get("text", {}).get("format", {})).get("type") == "json_schema":
        model.tool_name(wanted["name"])
        prompt.schema = wanted["schema"]
        if wanted.get("strict", True):
            model.check_openai_strict(wanted["schema"])
    _read_tools(body.get("tools", []), prompt)
    history = _history(account, body)
    require(history, "input: empty array")
    for at, item in enumerate(history):
        _read_item(account, item, prompt, f"input[{at}]")
        if item.get("type") == "reasoning" and "id" in item:
            following = history[at + 1] if at + 1 < len(history) else {"role": "user"}
            require(following.get("role", "assistant") == "assistant", "reasoning without its required following item")
    for call in prompt.calls:
        require(call.id in prompt.results, f"No tool output found for function call {call.id}.")
    choice = body.get("tool_choice", "auto")
    prompt.tool_choice = choice if isinstance(choice, str) else choice.get("name", choice["type"])
    require(prompt.tool_choice in ("auto", "none", "required", "web_search", *prompt.tools), "no such tool")
    return prompt


def _read_tools(tools: list[Json], prompt: Prompt, space: str = "") -> None:
    for tool in tools:
        require(tool["type"] in ("function", "custom", "namespace", "web_search"), f"unknown tool type {tool['type']}")
        if tool["type"] == "namespace":
            _read_tools(tool["tools"], prompt, tool["name"] + "-")
        elif tool["type"] == "custom":
            model.add_tool(prompt, space + tool["name"], {"type": "object"})
        elif tool["type"] == "function":
            only(tool, "type name description parameters strict defer_loading", "tools")
            model.add_tool(prompt, space + tool["name"], tool["parameters"])
            if tool.get("strict"):
                model.check_openai_strict(tool["parameters"])


def _read_item(account: Account, item: Json, prompt: Prompt, where: str) -> None:
    kind = item.get("type", "message")
    require(kind in _ITEMS, f"{where}: unknown type {kind}")
    prefix, fields = _ITEMS[kind]
    only(item, f"type id status {fields}", where)
    name = item.get("id") or prefix
    require(name.startswith(prefix) and len(name) <= 64, f"Invalid '{where}.id': expected an ID like '{prefix}'")
    require(0 < len(item.get("call_id", "-")) <= 64, f"Invalid '{where}.call_id': 1 to 64 characters")
    if kind == "message":
        require(item["role"] in ("system", "developer", "user", "assistant"), f"{where}: unknown role")
        texts = _read_content(item["content"], item["role"], prompt, where)
        {"user": prompt.user, "assistant": prompt.assistant}.get(item["role"], prompt.system).extend(texts)
    elif kind == "additional_tools":
        _read_tools(item["tools"], prompt)
    elif kind in ("reasoning", "compaction"):
        require(kind == "compaction" or "summary" in item, f"Missing required parameter: '{where}.summary'.")
        require(not item.get("content"), f"Invalid '{where}.content': array too long.")
        if secret := item.get("encrypted_content"):
            unverified = "The encrypted content could not be verified."
            require(secret in account.signatures, unverified, code="invalid_encrypted_content")
            prompt.signatures.append(secret)
    elif kind.endswith("_output"):
        require(any(call.id == item["call_id"] for call in prompt.calls), f"No tool call found for {where}.")
        prompt.results[item["call_id"]] = "".join(_read_content(item["output"], "tool", prompt, where))
    else:
        arguments = json.loads(item["arguments"]) if kind == "function_call" else {"input": item["input"]}
        prompt.calls.append(Call(model.tool_name(item["name"]), arguments, item["call_id"]))


def _read_content(content: str | list[Json], role: str, prompt: Prompt, where: str) -> list[str]:
    if isinstance(content, str):
        return [content]
    allowed = ["output_text"] if role == "assistant" else ["input_text", "input_image", "input_file"]
    for part in content:
        require(part["type"] in allowed, f"{where}: invalid value '{part['type']}'; supported values are {allowed}")
        only(part, "type text annotations logprobs image_url detail filename file_data file_url", where)
        if part["type"] == "input_image":
            require(isinstance(part["image_url"], str), f"{where}: image_url must be a string")
            prompt.media.append(part["image_url"])
        elif part["type"] == "input_file":
            require("file_url" in part or part.get("filename"), f"{where}: file_data needs a filename")
            prompt.media.append(part.get("file_url") or part["file_data"])
    return [part["text"] for part in content if "text" in part]


def whole(account: Account, body: Json, answer: Answer) -> Json:
    output: list[Json] = []
    if answer.reasoning:
        summary = [{"type": "summary_text", "text": answer.reasoning}]
        output.append({"type": "reasoning", "id": account.new_id("rs_", 50), "summary": summary})
        if "reasoning.encrypted_content" in body.get("include", []):
            output[0]["encrypted_content"] = account.sign(output[0]["id"])
    if answer.text:
        content = [{"type": "output_text", "text": answer.text, "annotations": [], "logprobs": []}]
        message = {"type": "message", "id": account.new_id("msg_", 50), "role": "assistant"}
        output.append({**message, "status": "completed", "content": content})
    for call in answer.calls:
        ids = {"type": "function_call", "id": account.new_id("fc_", 50), "call_id": account.new_id("call_")}
        output.append({**ids, "status": "completed", "name": call.name, "arguments": json.dumps(call.arguments)})
    name = account.new_id("resp_", 50)
    if body.get("store", True):
        account.stored |= {name: _history(account, body) + output} | {item["id"]: [item] for item in output}
    reason = {"end": None, "length": "max_output_tokens", "filter": "content_filter"}[answer.stop]
    return {
        "id": name,
        "object": "response",
        "created_at": 1,
        "model": body["model"],
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "error": None,
        "output": output,
        "usage": {
            "input_tokens": model.FRESH + model.CACHED,
            "input_tokens_details": {"cached_tokens": model.CACHED},
            "output_tokens": model.OUTPUT,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": model.FRESH + model.CACHED + model.OUTPUT,
        },
    }


def compaction(account: Account) -> Json:
    item = {"type": "compaction", "id": account.new_id("cmp_")}
    output = [{**item, "encrypted_content": account.sign(item["id"])}]
    usage = {"input_tokens": model.FRESH, "output_tokens": model.OUTPUT, "total_tokens": model.FRESH + model.OUTPUT}
    head = {"id": account.new_id("resp_"), "object": "response.compaction", "created_at": 1}
    return {**head, "output": output, "usage": usage}


def events(account: Account, body: Json, answer: Answer) -> Iterator[Json | str | None]:
    """`None` stands after the first word."""
    reply, numbers = whole(account, body, answer), count()

    def event(kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}

    opening: Json = {**reply, "status": "in_progress", "incomplete_details": None, "output": [], "usage": None}
    yield event("created", response=opening)
    yield event("in_progress", response=opening)
    for index, item in enumerate(reply["output"]):
        at = {"item_id": item["id"], "output_index": index}
        if item["type"] == "function_call":
            yield event("output_item.added", output_index=index, item=item | {"status": "in_progress", "arguments": ""})
            for fragment in model.fragments(item["arguments"]):
                yield event("function_call_arguments.delta", **at, delta=fragment)
            yield event("function_call_arguments.done", **at, name=item["name"], arguments=item["arguments"])
        else:
            if item["type"] == "message":
                empty = item | {"status": "in_progress", "content": []}
                (part,), part_name, text_name = item["content"], "content_part", "output_text"
                at |= {"content_index": 0, "logprobs": []}
            else:
                empty = {"type": "reasoning", "id": item["id"], "summary": []}
                (part,), part_name, text_name = item["summary"], "reasoning_summary_part", "reasoning_summary_text"
                at |= {"summary_index": 0}
            yield event("output_item.added", output_index=index, item=empty)
            yield event(f"{part_name}.added", **at, part=part | {"text": ""})
            for position, word in enumerate(model.words(part["text"])):
                yield event(f"{text_name}.delta", **at, delta=word)
                if position == 0 and item["type"] == "message":
                    yield None
            yield event(f"{text_name}.done", **at, text=part["text"])
            yield event(f"{part_name}.done", **at, part=part)
        yield event("output_item.done", output_index=index, item=item)
    yield event(reply["status"], response=reply)


def error_event() -> Json:
    return {"type": "error", "code": "server_error", "message": "The server had an error.", "param": None}
