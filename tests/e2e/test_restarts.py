"""What `fusebox run` keeps across a restart, and what it withstands while it runs."""

import json
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from harness import chain, fault, fusebox, text_of, wait_until
from harness.system import command, shipped_module
from harness.webhook import Webhook

# Its periods begin in the year 2100, apart from blue's, so that its spend counts as current.
FORMAT_1 = Path(__file__).with_name("stored") / "state_1.json"
USAGE = {"input": 0, "output": 500_000}
SECRETS = {"A_KEY": "sk-secret-in-a-variable", "ADMIN": "secret-of-the-admin", "RED": "secret-of-red"}
ADMIN = {"x-fusebox-admin-key": SECRETS["ADMIN"]}


def start(lab, config_file, *args, env=None):
    gateway = lab.prepare()
    gateway.config_file = config_file
    argv = [command(), "run", config_file, "--workers", 2, *gateway.addresses(), *args]
    lab.launch(gateway, argv, {"FUSEBOX_MODULE": str(shipped_module()), **SECRETS, **(env or {})})
    wait_until(lambda: "fusebox: serving" in gateway.log())
    return gateway


def costs(gateway):
    return gateway.http.get("/v1/costs/summary", headers=ADMIN).json()


@pytest.mark.slow
def test_an_alert_from_before_a_restart_is_resolved_under_its_own_key(lab):
    hook, file = Webhook(lab), lab.directory / "fusebox.json"
    alerts = {"webhook_url_env": "HOOK", "format": "pagerduty", "routing_key_env": "RED"}
    file.write_text(json.dumps(chain(lab.provider(status=401), alerts=alerts)))
    run = [file, "--state-dir", lab.directory / "state"]
    gateway = start(lab, *run, env={"HOOK": hook.url})
    gateway.chat()
    wait_until(lambda: hook.bodies, "the alert")
    gateway.stop()
    start(lab, *run, env={"HOOK": hook.url})
    wait_until(lambda: len(hook.bodies) > 1, "its resolution")
    key = hook.bodies[0]["dedup_key"]
    assert [(body["event_action"], body["dedup_key"]) for body in hook.bodies] == [("trigger", key), ("resolve", key)]


@pytest.mark.slow
def test_spend_and_a_forced_breaker_outlive_a_stop_and_a_kill_and_no_secret_is_saved(lab):
    a, b = lab.provider("a", usage=USAGE), lab.provider("b", usage=USAGE)
    (lab.directory / "b.key").write_text("sk-secret-in-a-file")
    tenants = {"red": {"key_env": "RED", "budget": {"usd": 3, "per": "month"}}}
    config = chain(a, b, tenants=tenants, admin_key_env="ADMIN")
    config["providers"]["a"]["api_key_env"] = "A_KEY"
    config["providers"]["b"]["api_key_file"] = str(lab.directory / "b.key")
    file, home = lab.prepare(config).config_file, lab.directory / "home"

    def restart():
        # A killed command cannot remove its temporary directory.
        gateway = start(lab, file, env={"HOME": str(home), "TMPDIR": str(lab.directory), "FUSEBOX_STATE_DIR": ""})
        gateway.key = SECRETS["RED"]
        return gateway

    first = restart()
    assert first.http.post("/fusebox/targets/a/open", headers=ADMIN).status_code == 200
    since = costs(first)["since"]
    assert text_of(first.chat()) == b.answer
    first.stop()

    second = restart()
    assert text_of(second.chat()) == b.answer
    second.http.post("/fusebox/targets/a/auto", headers=ADMIN)
    second.reconfigure(config | {"breaker": {"failure_threshold": 9}})
    assert text_of(second.chat()) == a.answer
    [state] = home.rglob("state.json")
    wait_until(lambda: json.loads(state.read_text())["totals"]["sums"]["total"]["cost"] == 3 * 10**9, "a save")
    second.process.kill()
    second.stop()

    third = restart()
    assert third.chat().json()["error"]["code"] == "budget_exceeded"
    summary = costs(third)
    assert (summary["total_cost_usd"], summary["by_model"]["b"]["total_cost_usd"], summary["since"]) == (3, 2, since)
    assert third.stat("fusebox_breaker_state", target="a") == third.stat("fusebox_cost_nanousd_total") == 0
    assert b.requests()[0].headers["authorization"] == "Bearer sk-secret-in-a-file"
    assert not any(b"secret" in path.read_bytes() for path in state.parent.rglob("*") if path.is_file())
    assert (state.stat().st_mode & 0o777, state.parent.stat().st_mode & 0o777) == (0o600, 0o700)

    rival = fusebox("run", file, *lab.prepare().addresses(), "--state-dir", state.parent, env=SECRETS)
    assert rival.returncode == 1 and "another `fusebox run` uses" in rival.stderr


@pytest.mark.slow
def test_format_1_opens_whole_and_is_written_back_whole(lab):
    tenants = {"red": {}, "blue": {}, "*": {}}
    config = chain(*lab.providers("a", "b", "c"), tenants=tenants, tenant_from={"header": "x-tenant"})
    config["targets"]["b"]["budget"] = {"usd": 1, "per": "day"}
    state = Path(shutil.copy(FORMAT_1, lab.directory / "state.json"))
    gateway = start(lab, lab.prepare(config | {"admin_key_env": "ADMIN"}).config_file, "--state-dir", lab.directory)

    def spent(tenant):
        usage = gateway.http.get("/v1/usage", headers={"x-tenant": tenant.encode()}).json()
        return usage["spent_today_usd"], usage["spent_this_month_usd"]

    assert [spent(name) for name in ("red", "zoë", "blue")] == [(2, 5), (3, 3), (0, 0)]
    summary = costs(gateway)
    assert (summary["total_cost_usd"], summary["savings_usd"]) == (8, 2)
    assert summary["since"].startswith("2026-03-01T09:30:00")
    assert (summary["by_model"]["a"]["tokens"]["input"], summary["by_tenant"]["*"]["total_cost_usd"]) == (5000, 3)
    assert gateway.chat(headers={"x-tenant": "blue"}).headers["x-fusebox-target"] == "c"
    gateway.stop()

    written, sample = json.loads(state.read_text()), json.loads(FORMAT_1.read_text())
    assert written["totals"]["sums"]["model:c"]["cost"] > 0
    for record in ("model:a", "model:gone", "tenant:*", "tenant:red"):
        assert written["totals"]["sums"][record] == sample["totals"]["sums"][record]
    weeks = {name: spend.pop("week", None) for name, spend in (written["accounts"] | written["unlisted"]).items()}
    assert written["accounts"] | {"blue": None} == sample["accounts"] | {"blue": None}
    assert (written["unlisted"], written["forced"]) == (sample["unlisted"], sample["forced"])
    # Its month began on the Friday of its day's week.
    assert weeks["red"][1] == 5 * 10**9


@pytest.mark.slow
def test_format_2_opens_whole_and_is_written_back_whole(lab):
    config = chain(*lab.providers("a", "b", "c"), admin_key_env="ADMIN")
    config["targets"]["a"]["model"] = "*"
    sample = FORMAT_1.with_name("state_2.json")
    state = Path(shutil.copy(sample, lab.directory / "state.json"))
    gateway = start(lab, lab.prepare(config).config_file, "--state-dir", lab.directory)
    left = [gateway.chat(model).headers.get("x-fusebox-failover") for model in ("opus", "haiku", "sonnet")]
    assert left == ["a=open,b=maintenance", "a=maintenance,b=maintenance", None]
    gateway.stop()

    written, kept = json.loads(state.read_text()), json.loads(sample.read_text())
    assert (written["format"], written["forced"], written["maintenance"]) == (3, kept["forced"], kept["maintenance"])


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "EOF"), (FORMAT_1.read_text()[:300], "EOF"), ('{"format": 4}', "format 4"), ('{"format": 1}', "totals")],
    ids=["empty", "cut", "newer", "partial"],
)
def test_a_state_that_cannot_be_read_is_named_with_its_cause(lab, content, cause):
    (lab.directory / "state.json").write_text(content)
    gateway = lab.prepare(chain(lab.dead_provider("a")))
    ran = fusebox("run", gateway.config_file, *gateway.addresses(), "--state-dir", lab.directory, "--envoy", "none")
    assert "it is left as it is" in ran.stderr and cause in ran.stderr


def test_a_folder_that_was_asked_for_must_be_writable(lab):
    gateway = lab.prepare(chain(lab.dead_provider("a")))
    ran = fusebox("run", gateway.config_file, *gateway.addresses(), "--state-dir", gateway.config_file)
    assert ran.returncode == 1 and "--state-dir: cannot write in" in ran.stderr


@pytest.mark.slow
def test_a_run_withstands_a_bad_state_a_new_module_a_rotated_log_and_a_cleaned_folder(lab):
    a, b = lab.providers("a", "b")
    module, log, state = (lab.directory / name for name in ("fusebox.wasm", "access.log", "state.json"))
    shutil.copy(shipped_module(), module)
    state.write_text('{"format": 4}')
    flags = ["--module", module, "--access-log", log, "--state-dir", lab.directory]
    gateway = start(lab, lab.prepare(chain(a)).config_file, *flags)
    envoy = psutil.Process(gateway.process.pid).children()[0].cmdline()
    folder = Path(envoy[envoy.index("--config-path") + 1]).parent

    # One more custom section makes it another module to Envoy.
    module.write_bytes(module.read_bytes() + b"\0\2\1x")
    for file in folder.iterdir():
        file.unlink()
    gateway.reconfigure(chain(b))
    assert "the new module is used after a restart" in gateway.log()
    b.once(fault=fault("pause", "after_text", gate="go"))
    with gateway.open_stream() as stream:
        stream.read_text()
        b.release("go")
        assert stream.read_to_end().text == b.answer

    wait_until(log.read_text, "the first line")
    log.rename(log.with_suffix(".1"))
    gateway.process.send_signal(signal.SIGUSR1)
    wait_until(lambda: "reopened the access log" in gateway.log())
    wait_until(lambda: gateway.chat() and log.exists() and log.read_text(), "a line in the new log")

    shutil.rmtree(folder)
    assert f"{folder} was removed" in gateway.try_reconfigure(chain(a))
    assert gateway.stream().text == b.answer
    gateway.stop()
    assert (gateway.process.returncode, state.read_text()) == (0, '{"format": 4}')
