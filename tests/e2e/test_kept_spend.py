"""A budget's spend is kept through whatever happens between two runs, or the start is refused."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path

import pytest

from harness import chain, fault, fusebox, wait_until, without_checks
from harness.fleet import FLEET, Redis
from harness.system import command, shipped_module
from harness.warm import Refused

FORMAT_1 = Path(__file__).with_name("stored") / "state_1.json"
ONE_DOLLAR = {"input": 0, "output": 500_000}
KEY = {"key_sha256": sha256(b"red").hexdigest()}
BUDGETED = {"red": KEY | {"budget": {"usd": 100, "per": "month"}}}
# The harness turns the state off by this variable.
BY_DEFAULT = {"FUSEBOX_STATE_DIR": ""}


def argv(gateway, file, *args):
    return ["run", file, "--workers", 1, "--drain-timeout", "60s", *gateway.addresses(), *args]


def home(lab):
    return BY_DEFAULT | {"HOME": str(lab.directory / "home"), "FUSEBOX_MODULE": str(shipped_module())}


def start(lab, file, *args, gateway=None, env=None):
    gateway = gateway or lab.prepare()
    gateway.config_file, gateway.key = file, "red"
    lab.launch(gateway, [command(), *argv(gateway, file, *args)], home(lab) | (env or {}))
    wait_until(lambda: "fusebox: serving" in gateway.log())
    return gateway


def try_to_start(lab, file, *args):
    """What it says before it finds that there is no Envoy."""
    return fusebox(*argv(lab.prepare(), file, *args), "--envoy", "none", env=home(lab)).stderr


def spent(gateway):
    return gateway.http.get("/v1/usage", headers={"authorization": "Bearer red"}).json()["spent_this_month_usd"]


def budgeted_file(lab):
    return lab.prepare(chain(lab.dead_provider("a"), tenants=BUDGETED)).config_file


@pytest.mark.parametrize("flags", [[], ["--drop-in"]])
@pytest.mark.parametrize("owner", ["tenants.red", "targets.a"])
def test_render_refuses_a_budget_that_a_restart_would_refill(lab, flags, owner):
    config = chain(lab.dead_provider("a"), tenants={"red": dict(KEY)})
    section, name = owner.split(".")
    config[section][name]["budget"] = {"usd": 1, "per": "day"}
    file = lab.prepare(config).config_file
    refused = fusebox("render", file, *flags, env=BY_DEFAULT)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert f"{owner}.budget" in refused.stderr and "add a fleet, use `fusebox run`" in refused.stderr
    assert fusebox("render", file, *flags, "--state-dir", "off", env=BY_DEFAULT).returncode == 0
    in_fleet = lab.prepare(config | {"fleet": FLEET}).config_file
    assert fusebox("render", in_fleet, *flags, env=BY_DEFAULT | {"REDIS_URL": "redis://127.0.0.1:1"}).returncode == 0


def test_a_budget_cannot_be_edited_into_a_rendered_envoy(lab):
    config = chain(lab.provider(), tenants={"red": KEY})
    gateway = lab.gateway(config, live=True, env=BY_DEFAULT, allow_traps=True)
    with pytest.raises(Refused, match="its spend has nowhere to be kept"):
        gateway.reconfigure(config | {"tenants": BUDGETED})


def test_run_refuses_a_budget_without_a_folder_that_it_can_write(lab):
    (lab.directory / "home").write_text("")
    said = try_to_start(lab, budgeted_file(lab))
    assert "the budgets' spend cannot be kept" in said and "--state-dir" in said and "cannot find none" not in said


@pytest.mark.parametrize("damage", ["", FORMAT_1.read_text()[:300], "\0" * 4096], ids=["empty", "cut", "zeros"])
def test_a_damaged_file_gives_way_to_its_copy_and_without_one_the_start_is_refused(lab, damage):
    state, file = lab.directory / "state.json", budgeted_file(lab)
    state.write_text(damage)
    said = try_to_start(lab, file, "--state-dir", lab.directory)
    assert "mend or remove it" in said and "cannot find none" not in said and state.read_text() == damage

    shutil.copy(FORMAT_1, lab.directory / "state.previous.json")
    assert "has taken its place" in try_to_start(lab, file, "--state-dir", lab.directory)
    assert json.loads(state.read_text())["accounts"] == json.loads(FORMAT_1.read_text())["accounts"]
    assert (lab.directory / "state.damaged.json").read_text() == damage


def test_a_later_format_is_never_replaced_by_the_copy(lab):
    (lab.directory / "state.json").write_text('{"format": 4}')
    shutil.copy(FORMAT_1, lab.directory / "state.previous.json")
    said = try_to_start(lab, budgeted_file(lab), "--state-dir", lab.directory)
    assert "cannot be kept" in said and "format 4" in said


def test_spend_under_the_same_budget_in_a_folder_of_unknown_origin_has_to_be_decided_on(lab):
    folder = lab.directory / "home/.local/state/fusebox/old-0123456789abcdef"
    folder.mkdir(parents=True)
    shutil.copy(FORMAT_1, folder / "state.json")
    said = try_to_start(lab, budgeted_file(lab))
    assert f"{folder} has spend under this file's budgets" in said and "cannot find none" not in said
    other_tenant = lab.prepare(chain(lab.dead_provider("a"), tenants={"green": BUDGETED["red"]})).config_file
    assert "every budget starts from zero" in try_to_start(lab, other_tenant)


def test_spend_is_neither_lost_by_another_path_to_its_file_nor_taken_by_another_file(lab):
    file, listen = budgeted_file(lab), ["--listen", "127.0.0.1:10000"]

    def start_on(config_file, *args):
        return fusebox("run", config_file, *args, "--envoy", "none", env=home(lab)).stderr

    start_on(file, *listen)
    [folder] = (lab.directory / "home/.local/state/fusebox").iterdir()
    shutil.copy(FORMAT_1, folder / "state.json")
    roundabout = file.parent / ".." / file.parent.name / file.name
    assert f"{folder} has spend under this file's budgets" in start_on(roundabout, "--listen", "127.0.0.1:10001")
    file.unlink()
    assert "from zero" in start_on(lab.prepare(chain(lab.dead_provider("a"))).config_file, *listen)
    assert (folder / "state.json").exists()


@pytest.mark.slow
def test_spend_outlives_an_overlap_a_rename_a_damaged_file_and_joining_a_fleet(lab):
    a = lab.provider(usage=ONE_DOLLAR)
    config = chain(a, tenants=BUDGETED)
    file = lab.prepare(config).config_file
    old = start(lab, file)
    old.chat()
    assert "another `fusebox run` uses" in try_to_start(lab, file)

    a.once(usage=ONE_DOLLAR, fault=fault("pause", "before_headers", gate="go"))
    new = lab.prepare()
    with ThreadPoolExecutor() as pool:
        last = pool.submit(old.chat)
        a.wait_for(active=1)
        old.begin_stopping()
        starting = pool.submit(start, lab, file, gateway=new)
        wait_until(lambda: (new.directory / "stderr").exists() and "waiting for the gateway" in new.log())
        a.release("go")
    assert (last.result().status_code, spent(starting.result())) == (200, 2)
    new.chat()
    new.stop()

    file = file.rename(lab.directory / "renamed.json")
    [state] = (lab.directory / "home").rglob("state.json")
    state.write_bytes(state.read_bytes()[:40])
    renamed = start(lab, file)
    assert spent(renamed) == 3
    renamed.chat()
    renamed.stop()

    file.write_text(json.dumps(config | {"fleet": FLEET}))
    redis = Redis(lab)
    for total in (5, 6):
        member = start(lab, file, env={"REDIS_URL": redis.url})
        assert member.chat().status_code == 200
        assert spent(member) == total
        member.stop()
    assert [path.name for path in (lab.directory / "home").rglob("state.j*")] == ["state.joined.json"]


@pytest.mark.slow
def test_without_a_budget_the_next_gateway_serves_at_once_and_adds_the_last_ones_spend(lab):
    a = lab.provider(usage=ONE_DOLLAR)
    file = lab.prepare(without_checks(chain(a, tenants={"red": KEY}))).config_file
    old = start(lab, file)
    old.chat()
    a.once(usage=ONE_DOLLAR, fault=fault("pause", "before_headers", gate="go"))
    with ThreadPoolExecutor() as pool:
        last = pool.submit(old.chat)
        a.wait_for(active=1)
        old.begin_stopping()
        new = start(lab, file)
        new.chat()
        a.release("go")
    assert last.result().status_code == 200
    old.process.wait()
    new.stop()
    [state] = (lab.directory / "home").rglob("state.json")
    saved = json.loads(state.read_text())
    assert saved["totals"]["sums"]["total"]["cost"] == saved["accounts"]["red"]["month"][1] == 3 * 10**9
