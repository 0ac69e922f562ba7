"""A coding agent's request in each API: a system prompt, 20 tools, then a tool loop."""

import json

from harness import Json

_LINE = '    print(f"a line of a file, with a {quoted} word and the escapes that real code has")\n'
_INSTRUCTIONS = "You are a coding agent, and this is one of the many sentences that say how to work.\n" * 150
_DESCRIPTION = "This is one of the sentences that say what the tool does, and when to use it.\n" * 10
_SCHEMA = {
    "type": "object",
    "properties": {f"argument_{number}": {"type": "string", "description": _LINE} for number in range(5)},
    "required": ["argument_0"],
    "additionalProperties": False,
}
_TOOLS = [{"name": f"tool_{number}", "description": _DESCRIPTION} for number in range(20)]
_TASK = {"role": "user", "content": "Fix the failing test."}
_REMARK, _ARGUMENTS, _RESULT = "I will read the next file.", {"argument_0": "src/main.py"}, _LINE * 20


def _chat(steps: int) -> Json:
    history: list[Json] = [{"role": "system", "content": _INSTRUCTIONS}, _TASK]
    for step in range(steps):
        function = {"name": "tool_0", "arguments": json.dumps(_ARGUMENTS)}
        call = {"id": f"call_{step:024}", "type": "function", "function": function}
        history.append({"role": "assistant", "content": _REMARK, "tool_calls": [call]})
        history.append({"role": "tool", "tool_call_id": call["id"], "content": _RESULT})
    tools = [{"type": "function", "function": {**tool, "parameters": _SCHEMA}} for tool in _TOOLS]
    return {"messages": history, "tools": tools, "stream_options": {"include_usage": True}}


def _messages(steps: int) -> Json:
    history: list[Json] = [_TASK]
    for step in range(steps):
        call = {"type": "tool_use", "id": f"toolu_{step:024}", "name": "tool_0", "input": _ARGUMENTS}
        history.append({"role": "assistant", "content": [{"type": "text", "text": _REMARK}, call]})
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": _RESULT}
        history.append({"role": "user", "content": [result]})
    system = [{"type": "text", "text": _INSTRUCTIONS, "cache_control": {"type": "ephemeral"}}]
    tools = [{**tool, "input_schema": _SCHEMA} for tool in _TOOLS]
    return {"system": system, "tools": tools, "messages": history, "max_tokens": 32000}


def _responses(steps: int) -> Json:
    history: list[Json] = [_TASK]
    for step in range(steps):
        call = {"call_id": f"call_{step:024}"}
        history.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": _REMARK}]})
        history.append({"type": "function_call", **call, "name": "tool_0", "arguments": json.dumps(_ARGUMENTS)})
        history.append({"type": "function_call_output", **call, "output": _RESULT})
    tools = [{"type": "function", **tool, "parameters": _SCHEMA, "strict": False} for tool in _TOOLS]
    return {"instructions": _INSTRUCTIONS, "tools": tools, "input": history, "store": False}


def agent_request(api: str, size: int) -> Json:
    """Of about `size` bytes, and without a model."""
    write = {"chat": _chat, "messages": _messages, "responses": _responses}[api]
    empty, one_step = (len(json.dumps(write(steps))) for steps in (0, 1))
    return write(round((size - empty) / (one_step - empty)))
