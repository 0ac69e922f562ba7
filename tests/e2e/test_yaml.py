"""A configuration in YAML means what its JSON does, and its errors lead back to its own lines."""

import json

import pytest

from harness import fusebox, system, wait_until

YAML = """\
# Keys stay in the environment.
providers:
  a:
    base_url: http://127.0.0.1:1/v1  # the usual one
targets:
  gpt-4.1: &usual
    provider: a
    resume: off
    price: {input: 2, output: 8}
  no:
    <<: *usual
    timeouts: {idle: 30s}
routes:
  "*":
    targets:
      - gpt-4.1
      - no
"""
TARGET = {"provider": "a", "resume": "off", "price": {"input": 2, "output": 8}}
JSON = {
    "providers": {"a": {"base_url": "http://127.0.0.1:1/v1"}},
    "targets": {"gpt-4.1": TARGET, "no": {**TARGET, "timeouts": {"idle": "30s"}}},
    "routes": {"*": {"targets": ["gpt-4.1", "no"]}},
}


def plugin_json(text):
    """Every plugin configuration in a rendered file that is a gateway's."""

    def walk(node):
        if isinstance(node, str) and '"providers"' in node:
            yield json.loads(node)
        for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
            yield from walk(child)

    return next(walk(system.read_yaml(text)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.yaml", YAML.encode()),
        ("a.YML", ("\ufeff---\n" + YAML).replace("\n", "\r\n").encode()),
        ("a.yml", YAML.encode("utf-16")),
        ("a.yaml", json.dumps(JSON).encode()),
    ],
    ids=["plain", "windows", "utf-16", "json"],
)
def test_the_plugin_gets_the_same_json(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    rendered = fusebox("render", tmp_path / name)
    assert rendered.returncode == 0, rendered.stderr
    assert {key: value for key, value in plugin_json(rendered.stdout).items() if key != "rendered"} == JSON


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("resume:", "resmue:", 'line 8: targets.gpt-4.1.resmue: unknown key "resmue"; did you mean "resume"?\n'),
        ("idle: 30s", "idle: soon", 'line 12: targets.no.timeouts.idle: "soon" is not a duration'),
        ("output: 8", "output: $8", "line 9: targets.gpt-4.1.price.output: "),
        ("      - no", "      - nor", 'line 17: routes.*.targets[1]: there is no target "nor"'),
        ("    provider: a\n", "", "line 6: targets.gpt-4.1: missing field `provider`\n"),
        ('"*":', "*:", "a name that starts with * needs quotes"),
        ("  no:", "  gpt-4.1:", "line 10"),
        ("    resume", "\tresume", "found a tab at line"),
        (YAML, "# nothing yet\n", "the configuration is empty"),
    ],
    ids=range(9),
)
def test_an_error_names_its_field_and_line(tmp_path, old, new, message):
    (tmp_path / "a.yaml").write_text(YAML.replace(old, new))
    checked = fusebox("check", tmp_path / "a.yaml")
    assert checked.returncode == 1
    assert message in checked.stderr


def test_aliases_that_multiply_are_refused(tmp_path):
    levels = [f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]" for level in range(12)]
    (tmp_path / "a.yaml").write_text("\n".join(["a0: &a0 x", *levels]))
    assert "not valid YAML" in fusebox("check", tmp_path / "a.yaml").stderr


@pytest.mark.slow
def test_run_follows_a_yaml_file(lab):
    gateway, text = lab.prepare(), YAML.replace("http://127.0.0.1:1/v1", lab.provider().url)
    gateway.config_file = gateway.directory / "fusebox.yaml"
    gateway.config_file.write_text(text)
    flags = ["--module", system.shipped_module(), "--workers", 1, *gateway.addresses()]
    lab.launch(gateway, [system.command(), "run", gateway.config_file, *flags])
    wait_until(lambda: "fusebox: serving" in gateway.log())
    assert gateway.chat().headers["x-fusebox-target"] == "gpt-4.1"
    gateway.try_reconfigure(text.replace("      - gpt-4.1", "      # - gpt-4.1"))
    assert gateway.chat().headers["x-fusebox-target"] == "no"
