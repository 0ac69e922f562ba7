"""The real Claude Code, Codex and Vercel SDK, set up as docs/agents.md says, read a note while their vendor is down."""

import json
import os
import re
import secrets
import signal
import subprocess
from contextlib import suppress

import pytest

from harness import ROOT
from harness.vendors import Answer, Call, Vendor
from harness.vendors.model import Account

REAL = ROOT / ".tools/real"
GUIDE = dict(re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/agents.md").read_text(), re.DOTALL | re.MULTILINE))
GUIDE_URL = "http://127.0.0.1:10000"
APIS = {"openai": ["chat", "responses"], "anthropic": ["chat", "messages"]}
TASK = "What does note.txt say?"


class Desk:
    """The guide's gateway in front of stand-ins, and a throw-away home that holds a note."""

    def __init__(self, lab):
        config, keys, self.vendors = json.loads(GUIDE["json"]), {}, {}
        models = {target["provider"]: target for target in config["targets"].values()}
        for name, provider in config["providers"].items():
            account = Account(name, provider["kind"], models[name]["model"], models[name]["output_limit"])
            vendor = self.vendors[name] = Vendor(lab, account, APIS[name])
            provider["base_url"], keys[provider["api_key_env"]] = vendor.url, vendor.key
        self.gateway = lab.gateway(config, env=keys)
        self.home, self.note = lab.directory / "home", secrets.token_hex(8)
        self.home.mkdir()
        (self.home / "note.txt").write_text(self.note)

    def setting(self, language):
        assert GUIDE_URL in GUIDE[language]
        return GUIDE[language].replace(GUIDE_URL, self.gateway.url)

    def finish_task(self, script, down, reading, env=None):
        """`reading(prompt)` is the call with which the model reads the note. It can learn the text in no other way."""

        def model(prompt):
            if not prompt.tools:
                return Answer("A title")
            if not prompt.results:
                return Answer("I will read it.", [reading(prompt)], reasoning="The note is a file.")
            return Answer(f"The note says: {' '.join(prompt.results.values())}", reasoning="Now I know.")

        self.vendors[down].is_down = True
        (fallback,) = (vendor for name, vendor in self.vendors.items() if name != down)
        fallback.policy = model
        output = self.run(script, env or {})
        assert not fallback.violations
        assert re.search(f"The note says: .*{self.note}", output, re.DOTALL), output
        assert self.vendors[down].received, "the client's own vendor was not tried first"
        assert fallback.last.api != self.vendors[down].last.api
        assert fallback.last.prompt.assistant == ["I will read it."]
        assert len(fallback.last.prompt.signatures) == 1, "the fallback did not get its own reasoning back"

    def run(self, script, env):
        path = os.pathsep.join([str(REAL / "node_modules/.bin"), str(REAL / "bin"), os.defpath])
        env = {"PATH": path, "HOME": str(self.home), "TMPDIR": str(self.home.parent), "FUSEBOX_KEY": "made-up", **env}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(["sh", "-ec", script], cwd=self.home, env=env, start_new_session=True, **pipes) as client:
            try:
                output, errors = client.communicate(timeout=120)
            except subprocess.TimeoutExpired as late:
                output, errors = late.output, late.stderr
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(client.pid, signal.SIGKILL)
        assert client.returncode == 0, (output, errors, [vendor.violations for vendor in self.vendors.values()])
        return output


@pytest.fixture
def desk(lab):
    return Desk(lab)


# With its own default model, each CLI sends its newest forms.
models = pytest.mark.parametrize("is_default_model", [False, True], ids=["the guide's model", "its default model"])


@models
def test_claude_code(desk, is_default_model):
    quiet = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"]
    script = desk.setting("sh") + "unset ANTHROPIC_MODEL\n" * is_default_model + f"claude --print '{TASK}'"
    reading = Call("Read", {"file_path": str(desk.home / "note.txt")})
    desk.finish_task(script, "anthropic", lambda _: reading, dict.fromkeys([*quiet, "DISABLE_AUTOUPDATER"], "1"))


@models
def test_codex(desk, is_default_model):
    settings = re.sub(r"^model = .*\n", "", desk.setting("toml")) if is_default_model else desk.setting("toml")
    quiet = [
        "check_for_update_on_startup",
        "analytics.enabled",
        "feedback.enabled",
        "features.plugins",
        "features.apps",
    ]
    (desk.home / ".codex").mkdir()
    (desk.home / ".codex/config.toml").write_text("".join(f"{name} = false\n" for name in quiet) + settings)

    def reading(prompt):
        if "exec_command" in prompt.tools:
            return Call("exec_command", {"cmd": "cat note.txt"})
        (name,) = (name for name in prompt.tools if name.endswith("exec"))
        program = 'text((await tools.exec_command({cmd: "cat note.txt"})).output)'
        return Call(name, dict.fromkeys(prompt.tools[name]["properties"], program))

    desk.finish_task(f"codex exec --skip-git-repo-check '{TASK}'", "openai", reading)


@pytest.mark.parametrize("vendor", ["openai", "anthropic"])
def test_the_vercel_sdk(desk, vendor):
    program = desk.setting("js")
    if vendor == "anthropic":
        program = program.replace("createOpenAI", "createAnthropic").replace("@ai-sdk/openai", "@ai-sdk/anthropic")
        program = program.replace("gpt-5.1", "claude-sonnet-4-6")
        program = program.replace("openai: { store: false }", 'anthropic: { thinking: { type: "adaptive" } }')
    (desk.home / "task.mjs").write_text(program)
    (desk.home / "node_modules").symlink_to(REAL / "node_modules")
    desk.finish_task("node task.mjs", vendor, lambda _: Call("readNote", {}))
