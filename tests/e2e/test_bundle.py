"""The files in envoy/ that Docker runs, and the demos. No container is started here: that is `make docker-test`."""

import json
import re
import subprocess

import pytest
import yaml

from harness import ROOT, free_port, fusebox, text_of, wait_until
from harness.system import command, environment, envoy, http_client, shipped_module

BUNDLE = ROOT / "envoy"
MODULE_IN_IMAGE = "/usr/local/share/fusebox/fusebox.wasm"


def replace_all(text, replacements):
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    return text


def test_envoy_yaml_is_what_render_writes():
    flags = ["--listen", "0.0.0.0:10000", "--allow-anonymous", "--module", MODULE_IN_IMAGE]
    rendered = fusebox("render", BUNDLE / "fusebox.json", *flags, env={"FUSEBOX_STATE_DIR": ""})
    assert rendered.stdout == (BUNDLE / "envoy.yaml").read_text(), "run `make generated`"


def test_the_schema_is_what_the_types_give():
    assert fusebox("schema").stdout == (BUNDLE / "fusebox.schema.json").read_text(), "run `make generated`"


def test_the_reference_names_every_key_and_word_of_the_schema():
    schema = json.loads((BUNDLE / "fusebox.schema.json").read_text())
    types = [schema, *(definition for name, definition in schema["$defs"].items() if name != "Rendered")]
    names = {name for each in types for name in [*each.get("properties", []), *each.get("enum", [])]}
    reference = (ROOT / "docs/configuration.md").read_text()
    in_code = set(re.findall(r"[$\w]+", " ".join(re.findall(r"`([^`\n]+)`", reference))))
    assert names - in_code == set()


def test_compose_publishes_on_loopback_and_runs_the_envoy_that_is_tested():
    services = yaml.safe_load((BUNDLE / "compose.yaml").read_text())["services"]
    published = [port for service in services.values() for port in service.get("ports", [])]
    assert published == ["127.0.0.1:10000:10000", "127.0.0.1:10001:10001"]
    version = re.search(r"^ENVOY_VERSION := (\S+)", (ROOT / "tools/install.mk").read_text(), re.MULTILINE)[1]
    assert f"FROM envoyproxy/envoy:v{version}\n" in (BUNDLE / "Dockerfile").read_text()


@pytest.mark.slow
def test_the_images_command_and_envoy_yaml_pass_the_docker_tests_check(lab):
    primary, backup = lab.providers("primary", "backup")
    gateway = lab.prepare()
    ports = {"10000": gateway.port, "9901": gateway.admin_port, "10001": primary.port, "10002": backup.port}
    bootstrap = re.sub(r"\b(1000[012]|9901)\b", lambda port: str(ports[port[0]]), (BUNDLE / "envoy.yaml").read_text())
    bootstrap = replace_all(bootstrap, {"0.0.0.0": "127.0.0.1", MODULE_IN_IMAGE: shipped_module()})
    (gateway.directory / "envoy.yaml").write_text(bootstrap)
    argv = (BUNDLE / "Dockerfile").read_text().partition("\nCMD ")[2].replace("\\\n", "")
    argv = json.loads(replace_all(argv, {"/etc/envoy/": ""}))
    lab.launch(gateway, [envoy(), *argv[1:], "--concurrency", 2])

    check = [BUNDLE / "check-failover.sh", gateway.url, primary.url.removesuffix("/v1")]
    checked = subprocess.run(check, env=environment(), capture_output=True, text=True)
    assert checked.returncode == 0, checked.stderr
    assert (primary.counts().requests, backup.counts().requests) == (3, 2)
    assert len(gateway.access_log(at_least=3)) == 3
    assert "deprecated" not in gateway.log().lower()


@pytest.mark.slow
def test_the_requests_that_make_run_prints_work(lab):
    first, second = free_port(), free_port()
    config = replace_all((BUNDLE / "fusebox.json").read_text(), {":10001": f":{first}", ":10002": f":{second}"})
    gateway = lab.gateway(json.loads(config), mode="run", args=["--demo-providers"])
    wait_until(lambda: "Watch the breakers" in gateway.log())
    whole, streamed, spoil, mend = re.findall(r"^ +(curl .*)$", gateway.log(), re.MULTILINE)

    def paste(line):
        return subprocess.run(line, shell=True, env=environment(), capture_output=True, text=True, check=True).stdout

    assert "x-fusebox-target: primary" in paste(whole)
    paste(spoil)
    assert "x-fusebox-target: backup" in paste(whole)
    assert paste(streamed).endswith("data: [DONE]\n\n")
    paste(mend)
    assert text_of(gateway.chat()).endswith("by primary.")
    with http_client("") as browser:
        assert browser.get(re.search(r"Watch the breakers: (\S+)", gateway.log())[1]).status_code == 200


@pytest.mark.slow
def test_the_demo_plays_an_outage_and_its_recovery():
    argv = [command(), "demo", "--workers", "2", "--module", shipped_module()]
    played = subprocess.run(argv, env=environment(), capture_output=True, text=True)
    assert played.returncode == 0, played.stderr
    assert re.search(r"\[primary\] One model begins .* \[backup\] .* word by word\.", played.stdout)
    rows = [line.split() for line in played.stdout.splitlines() if re.match(r" +\d+  ", line)]
    assert {status for _, status, *_ in rows} == {"200"}
    assert all(float(cost) > 0 for _, _, _, cost, *_ in rows)
    story = [(target, breaker) for _, _, target, _, breaker, _ in rows]
    assert story[0] == story[-1] == ("primary", "closed")
    assert ("backup", "open") in story
