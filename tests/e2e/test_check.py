"""What `fusebox check` shows of targets and routes, and what it notes."""

import json
import re
from datetime import UTC, datetime, timedelta

from harness import ROOT, fusebox

CATALOG = json.loads((ROOT / "src/catalog/models.json").read_text())
KEYS = {"OPENAI_API_KEY": "key-1", "ANTHROPIC_API_KEY": "key-2"}
LOCAL = {"base_url": "http://127.0.0.1:1/v1"}


def check(directory, **config):
    """The result, and each line of its output as a list of cells."""
    (directory / "a.json").write_text(json.dumps(config))
    result = fusebox("check", directory / "a.json", env=KEYS)
    assert result.returncode == 0, result.stderr
    return result, [re.split(r"  +", line) for line in result.stdout.splitlines()]


def test_it_shows_what_is_known_of_each_target(tmp_path):
    own = {"price": {"input": 0.5, "output": 2}, "context_window": 8000, "output_limit": 900, "lacks": ["pdf", "tools"]}
    targets = {
        "deployed": {"provider": "local", "model": "blue", "base_model": "claude-sonnet-4-5"},
        "own": {"provider": "local", **own},
    }
    listed = ["deployed", "own", "local/llama", "openai/*", "anthropic/claude-sonet-4-6", "anthropic/claude-sonnet-99"]
    result, rows = check(tmp_path, providers={"local": LOCAL}, targets=targets, routes={"*": listed})
    assert ["deployed", "blue (claude-sonnet-4-5)", "3, 15", "200000", "64000", "audio", "retired"] in rows
    assert ["own", "own", "0.5, 2", "8000", "900", "pdf, tools", "-"] in rows
    assert ["local/llama", "llama", "unknown", "unknown", "unknown", "-", "-"] in rows
    assert ["openai/*", "by the client's model", "-", "-", "-", "-", "-"] in rows
    assert next(row for row in rows if row[0] == "anthropic/claude-sonnet-99")[2].endswith(" estimated")
    assert "claude-sonet-4-6: not in the catalog; did you mean claude-sonnet-4-6?" in result.stdout
    assert re.search(r"local/llama: not in the catalog; .* set base_model", result.stdout)
    assert result.stdout.splitlines()[-2:] == [
        f"The catalog is that of {CATALOG['date']}, from {CATALOG['source']}.",
        f"{tmp_path / 'a.json'} is valid (providers: 3, targets: 6, routes: 1)",
    ]


def test_a_model_is_noted_from_ninety_days_before_its_end(tmp_path):
    ends = {name: entry["retires"] for name, entry in CATALOG["lists"]["azure"].items() if "retires" in entry}
    routes = {name: [f"azure/{name}"] for name in ends}

    def due():
        last_day = str(datetime.now(UTC).date() + timedelta(days=90))
        return {name for name, day in ends.items() if day <= last_day}

    # Midnight may pass in between.
    due_before = due()
    result, _ = check(tmp_path, providers={"azure": {"kind": "azure", **LOCAL}}, routes=routes)
    assert set(re.findall(r"(\S+) (?:was retired|retires) on", result.stderr)) in (due_before, due())


def test_a_retired_model_is_named_with_its_successor(tmp_path):
    routes = {"chat": ["anthropic/claude-sonnet-4-5"], "claude-sonnet-4-5": ["anthropic/*"]}
    warning = "claude-sonnet-4-5 was retired on 2026-11-30; its successor is claude-sonnet-5-5"
    assert check(tmp_path, routes=routes)[0].stderr.splitlines() == [
        f"fusebox: note: targets.anthropic/claude-sonnet-4-5: {warning}",
        f"fusebox: note: routes.claude-sonnet-4-5: {warning}",
    ]


def test_each_fallback_has_its_price_step_and_a_large_one_is_noted(tmp_path):
    prices = {"free": 0, "cheap": 0.5, "usual": 1, "dearer": 4.9, "dear": 33}
    targets = {name: {"provider": "local", "price": {"input": usd, "output": usd}} for name, usd in prices.items()}
    routes = {"a": ["usual", "cheap", "dearer", "dear", "local/unpriced"], "b": ["free", "dear"]}
    result, rows = check(tmp_path, providers={"local": LOCAL}, targets=targets, routes=routes)
    assert [row[2:] for row in rows if row[0] in routes] == [
        ["cheap", "0.5x"],
        ["dearer", "4.9x"],
        ["dear", "33x"],
        ["local/unpriced", "unknown"],
        ["dear", "the first is free"],
    ]
    assert result.stderr == "fusebox: note: routes.a: dear costs 33x as much as usual\n"


def test_a_passing_target_is_compared_by_the_models_that_its_route_takes(tmp_path):
    targets = {"fixed": {"provider": "local", "price": {"input": 2, "output": 10}}}
    routes = {"claude-*": ["anthropic/*", "fixed"]}
    result, rows = check(tmp_path, providers={"local": LOCAL}, targets=targets, routes=routes)
    assert re.fullmatch(r"0\.\d+x to \d\dx", next(row for row in rows if row[0] == "claude-*")[3])
    assert re.search(r"routes\.claude-\*: fixed costs \d\dx as much as claude-haiku-", result.stderr)

    routes["claude-haiku-*"] = ["anthropic/*"]
    assert check(tmp_path, providers={"local": LOCAL}, targets=targets, routes=routes)[0].stderr == ""


def test_a_vendors_name_at_another_address_is_noted_unless_it_has_a_kind(tmp_path):
    providers = {"anthropic": LOCAL, "openai": {"kind": "openai", **LOCAL}, "xai": LOCAL}
    result, _ = check(tmp_path, providers=providers, routes={"*": [f"{name}/*" for name in providers]})
    (note,) = result.stderr.splitlines()
    assert "providers.anthropic: with a base_url and no kind, its kind is compatible" in note
