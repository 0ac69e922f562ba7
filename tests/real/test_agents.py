"""The real Claude Code, Codex and Vercel SDK read a note while their vendor is down, with the three-line file.

Each CLI sends its newest forms for its default model, and older ones for an older model.
"""

import pytest
from desk import REAL, Desk

from harness.vendors import Call


@pytest.fixture
def desk(lab):
    return Desk(lab)


@pytest.mark.parametrize("model", [None, "claude-sonnet-4-6"])
def test_claude_code(desk, model):
    reading = Call("Read", {"file_path": str(desk.home / "note.txt")})
    desk.finish_task(desk.claude_code(model), "anthropic", lambda _: reading)


@pytest.mark.parametrize("model", [None, "gpt-5.1"])
def test_codex(desk, model):
    def reading(prompt):
        if "exec_command" in prompt.tools:
            return Call("exec_command", {"cmd": "cat note.txt"})
        (name,) = (name for name in prompt.tools if name.endswith("exec"))
        program = 'text((await tools.exec_command({cmd: "cat note.txt"})).output)'
        return Call(name, dict.fromkeys(prompt.tools[name]["properties"], program))

    desk.finish_task(desk.codex(model), "openai", reading)


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_the_vercel_sdk(desk, vendor):
    program = desk.setting("js")
    if vendor == "anthropic":
        program = program.replace("createOpenAI", "createAnthropic").replace("@ai-sdk/openai", "@ai-sdk/anthropic")
        program = program.replace("gpt-5.6", "claude-sonnet-5-5")
        program = program.replace("openai: { store: false }", 'anthropic: { thinking: { type: "adaptive" } }')
    (desk.home / "task.mjs").write_text(program)
    (desk.home / "node_modules").symlink_to(REAL / "node_modules")
    desk.finish_task("node task.mjs", vendor, lambda _: Call("readNote", {}))
