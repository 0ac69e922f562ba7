"""Runs the real agents, set up as docs/agents.md says."""

import os
import re
import secrets
import signal
import subprocess
from contextlib import suppress

from harness import ROOT
from harness.system import read_yaml
from harness.vendors import Answer, PublicVendors

REAL = ROOT / ".tools/real"
GUIDE = dict(re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / "docs/agents.md").read_text(), re.DOTALL | re.MULTILINE))
GUIDE_URL = "http://127.0.0.1:10000"
TASK = "What does note.txt say?"


class Desk:
    """The guide's gateway in front of stand-ins, and a throw-away home that holds a note."""

    def __init__(self, lab, config=None):
        self.vendors = PublicVendors(lab)
        self.gateway = self.vendors.gateway(config or read_yaml(GUIDE["yaml"]))
        self.home, self.note = lab.directory / "home", secrets.token_hex(8)
        self.home.mkdir()
        (self.home / "note.txt").write_text(self.note)

    def setting(self, language):
        assert GUIDE_URL in GUIDE[language]
        return GUIDE[language].replace(GUIDE_URL, self.gateway.url)

    def claude_code(self, model=None):
        """The script that runs the task."""
        quiet = ["CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "DISABLE_TELEMETRY", "DISABLE_ERROR_REPORTING"]
        settings = [f"{name}=1" for name in [*quiet, "DISABLE_AUTOUPDATER"]] + [f"ANTHROPIC_MODEL={model}"] * bool(
            model
        )
        return self.setting("sh") + f"{' '.join(settings)} claude --print '{TASK}'"

    def codex(self, model=None):
        quiet = ["check_for_update_on_startup", "analytics.enabled", "feedback.enabled"]
        settings = [f"{name} = false" for name in [*quiet, "features.plugins", "features.apps"]]
        settings += [f'model = "{model}"'] * bool(model)
        (self.home / ".codex").mkdir()
        (self.home / ".codex/config.toml").write_text("\n".join([*settings, self.setting("toml")]))
        return f"codex exec --skip-git-repo-check '{TASK}'"

    def finish_task(self, script, down, reading):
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
        output = self.run(script)
        assert not fallback.violations
        assert re.search(f"The note says: .*{self.note}", output, re.DOTALL), output
        assert self.vendors[down].received, "the client's own vendor was not tried first"
        assert fallback.last.api != self.vendors[down].last.api
        assert fallback.last.prompt.assistant == ["I will read it."]
        assert len(fallback.last.prompt.signatures) == 1, "the fallback did not get its own reasoning back"

    def run(self, script, patience=120):
        path = os.pathsep.join([str(REAL / "node_modules/.bin"), str(REAL / "bin"), os.defpath])
        env = {"PATH": path, "HOME": str(self.home), "TMPDIR": str(self.home.parent), "FUSEBOX_KEY": "made-up"}
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(["sh", "-ec", script], cwd=self.home, env=env, start_new_session=True, **pipes) as client:
            try:
                output, errors = client.communicate(timeout=patience)
            except subprocess.TimeoutExpired as late:
                output, errors = late.output, late.stderr
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(client.pid, signal.SIGKILL)
        assert client.returncode == 0, (output, errors, [vendor.violations for vendor in self.vendors.values()])
        return output
