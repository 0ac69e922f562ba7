"""`fusebox init`. The catalog chooses the models, so these tests state rules and name few of them."""

import json
import re
from itertools import combinations

import pytest

from harness import ROOT, fusebox, system

LISTS = json.loads((ROOT / "src/catalog/models.json").read_text())["lists"]
MAKERS = ["anthropic", "openai", "gemini", "deepseek", "mistral", "xai"]
HOSTS = ["groq", "openrouter", "together", "fireworks", "cerebras"]


def keys(*vendors):
    return {f"{vendor.upper()}_API_KEY": f"secret-of-{vendor}" for vendor in vendors}


def init(directory, *vendors):
    file = directory / f"{'-'.join(vendors)}.yaml"
    result = fusebox("init", file, env=keys(*vendors))
    assert (result.returncode, result.stderr) == (0, "")
    assert "secret-of" not in file.read_text() + result.stdout
    return file, result.stdout, system.read_yaml(file.read_text())["routes"]


def targets_for(routes, model):
    return routes[max((name for name in routes if model.startswith(name.removesuffix("*"))), key=len)]


def price(vendor, model):
    listed = LISTS[vendor][model]["price"]
    return 3 * listed["input"] + listed["output"]


def test_each_model_fails_over_to_one_of_like_price(tmp_path):
    file, said, routes = init(tmp_path, "anthropic", "openai")
    assert f"fusebox run {file}" in said
    assert {"claude-*", "gpt-*"} <= routes.keys()
    assert targets_for(routes, "text-embedding-3-small") == ["openai/*"]
    models = {
        "anthropic": ["claude-haiku-4-5", "claude-haiku-5-5", "claude-sonnet-4-5", "claude-opus-5-5", "claude-fable-5"],
        "openai": ["gpt-4.1-nano", "gpt-5.4-mini", "gpt-6-luna", "gpt-6.2-sol", "gpt-6.3-astra"],
    }
    for vendor, names in models.items():
        for name in names:
            first, fallback = targets_for(routes, name)
            other, _, stand_in = fallback.partition("/")
            assert (first, {vendor, other}) == (f"{vendor}/*", models.keys())
            assert 1 / 3 < price(other, stand_in) / price(vendor, name) < 3, (name, fallback)


@pytest.mark.parametrize(
    "groups",
    [
        [MAKERS + HOSTS, HOSTS],
        list(combinations(MAKERS, 2)),
        [("openai", host) for host in HOSTS],
        [[vendor] for vendor in MAKERS + HOSTS],
    ],
    ids=["many", "two-makers", "maker-and-host", "one"],
)
def test_check_has_nothing_to_note_whichever_keys_are_set(tmp_path, groups):
    for vendors in groups:
        file, _, routes = init(tmp_path, *vendors)
        checked = fusebox("check", file, env=keys(*vendors))
        assert (checked.returncode, checked.stderr) == (0, ""), vendors
        assert "not in the catalog" not in checked.stdout
        assert {targets[0] for targets in routes.values()} == {f"{vendor}/*" for vendor in vendors}
        fallbacks = [target for targets in routes.values() for target in targets[1:]]
        assert bool(fallbacks) == (len(vendors) > 1)
        special = r"cyber|law|healthcare|audio|search|image|preview|codex|gpt-[\d.]+-pro|:|latest"
        assert not [target for target in fallbacks if re.search(special, target)]
        assert len(file.read_text().splitlines()) < (45 if len(vendors) <= 2 else 90)


def test_one_vendor_is_told_what_a_second_would_give(tmp_path):
    file, said, routes = init(tmp_path, "anthropic")
    assert routes == {"claude-*": ["anthropic/*"]}
    assert "A second vendor's key gives real failover" in said
    assert "A second vendor's key gives real failover" in file.read_text()


def test_the_file_serves_and_fails_over(lab):
    anthropic, openai = lab.providers("anthropic", "openai")
    *_, routes = init(lab.directory, "anthropic", "openai")
    providers = {each.name: {"kind": each.name, "base_url": each.url} for each in (anthropic, openai)}
    gateway = lab.gateway({"providers": providers, "routes": routes})
    assert gateway.chat("gpt-6-luna").headers["x-fusebox-target"] == "openai/*"
    openai.always(status=503)
    assert gateway.chat("gpt-6-luna").headers["x-fusebox-target"] == targets_for(routes, "gpt-6-luna")[1]


def test_without_a_key_it_names_the_variables_and_writes_nothing(tmp_path):
    result = fusebox("init", tmp_path / "fusebox.yaml", env={"OPENAI_API_KEY": " "})
    assert result.returncode == 1
    assert all(variable in result.stderr for variable in keys(*MAKERS, *HOSTS))
    assert not list(tmp_path.iterdir())


def test_an_existing_file_is_left_as_it_is(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fusebox.yaml").write_text("mine")
    result = fusebox("init", env=keys("openai"))
    assert (result.returncode, (tmp_path / "fusebox.yaml").read_text()) == (1, "mine")
    assert "fusebox.yaml exists" in result.stderr


def test_a_name_that_would_be_read_as_json_is_refused(tmp_path):
    result = fusebox("init", tmp_path / "fusebox.json", env=keys("openai"))
    assert (result.returncode, list(tmp_path.iterdir())) == (1, [])
    assert "must end in .yaml" in result.stderr


@pytest.mark.parametrize(
    ("url", "base_url"),
    [
        ("https://llm.example", "https://llm.example/v1"),
        ("http://localhost:4000", "http://localhost:4000/v1"),
        ("http://127.0.0.1:10000", None),
        ("https://api.anthropic.com", None),
    ],
)
def test_a_key_stays_with_the_endpoint_that_its_sdk_uses(tmp_path, url, base_url):
    file = tmp_path / "fusebox.yaml"
    assert fusebox("init", file, env=keys("anthropic") | {"ANTHROPIC_BASE_URL": url}).returncode == 0
    assert system.read_yaml(file.read_text()).get("providers", {}).get("anthropic", {}).get("base_url") == base_url


def test_an_endpoint_that_cannot_be_read_is_not_taken_for_the_vendors(tmp_path):
    refused = fusebox("init", tmp_path / "fusebox.yaml", env=keys("openai") | {"OPENAI_API_BASE": "llm.example/v1"})
    assert refused.returncode == 1 and "OPENAI_API_BASE: " in refused.stderr
