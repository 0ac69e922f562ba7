"""The key `rendered`: Envoy refuses a file that another version rendered, and the command replaces its record."""

import json
import re
from textwrap import indent

import pytest
import yaml

from harness import chain, fault, fusebox, system
from harness.bootstrap import plugins
from harness.validate import envoy_verdict

RENDER_AGAIN = "run `fusebox render` again"
OLD_RECORD = {"placement": "full", "settings": {"listeners": "pipe, lanes"}, "buffer_bytes": 36 << 20}
# Each name in braces is a part of the drop-in.
EXISTING = """
admin: {{ address: {{ socket_address: {{ address: 127.0.0.1, port_value: {admin_port} }} }} }}
{bootstrap_extensions}
{stats_config}
static_resources:
{clusters}
{listeners}
  - address: {{ socket_address: {{ address: 127.0.0.1, port_value: {port} }} }}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: ingress
{access_log}
{http_filters}
          - name: router
            typed_config: {{ "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router }}
          route_config:
            virtual_hosts:
            - name: gateway
              domains: ["*"]
{routes}
"""
DEPTHS = {"clusters": 2, "listeners": 2, "access_log": 10, "http_filters": 10, "routes": 14}


@pytest.fixture
def config(lab):
    return chain(lab.dead_provider("a"))


def refusal_of(directory, role, plugin_json=None):
    """What Envoy logs as it refuses a bootstrap that has nothing but this one plugin."""
    vm = {"runtime": "envoy.wasm.runtime.v8", "code": {"local": {"filename": str(system.shipped_module())}}}
    plugin = {"root_id": role, "vm_config": vm}
    if plugin_json:
        value = json.dumps(plugin_json)
        plugin["configuration"] = {"@type": "type.googleapis.com/google.protobuf.StringValue", "value": value}
    wasm = {"@type": "type.googleapis.com/envoy.extensions.filters.network.wasm.v3.Wasm", "config": plugin}
    echo = {"@type": "type.googleapis.com/envoy.extensions.filters.network.echo.v3.Echo"}
    listener = {
        "address": {"socket_address": {"address": "127.0.0.1", "port_value": 0}},
        "filter_chains": [{"filters": [{"name": role, "typed_config": wasm}, {"name": "echo", "typed_config": echo}]}],
    }
    verdict = envoy_verdict(directory, json.dumps({"static_resources": {"listeners": [listener]}}), "serve")
    assert verdict.returncode == 1
    [refusal] = {line.partition("configuration refused: ")[2] for line in verdict.stderr.splitlines()} - {""}
    return refusal


@pytest.mark.slow
def test_envoy_refuses_the_record_of_an_earlier_version(tmp_path, config):
    refusal = refusal_of(tmp_path, "edge", config | {"rendered": OLD_RECORD})
    assert refusal == f"rendered: another version of Fusebox wrote this, or it was edited; {RENDER_AGAIN}"


@pytest.mark.slow
def test_envoy_refuses_a_role_of_the_relay(tmp_path):
    assert refusal_of(tmp_path, "unchunk").endswith(RENDER_AGAIN)


def test_the_command_replaces_the_record_of_an_earlier_version(lab, config):
    file = lab.prepare(config | {"rendered": OLD_RECORD}).config_file
    assert fusebox("check", file).returncode == 0
    assert record_in(fusebox("render", file).stdout) == record_in(
        fusebox("render", lab.prepare(config).config_file).stdout
    )


def record_in(rendered):
    [edge] = plugins(yaml.safe_load(rendered), "edge")
    return json.loads(edge["configuration"]["value"])["rendered"]


@pytest.mark.parametrize(
    ("flags", "has_listeners"),
    [([], True), (["--with-listeners"], True), (["--with-listeners=true"], True), (["--with-listeners=false"], False)],
)
def test_a_drop_in_has_the_listeners_unless_told_otherwise(lab, config, flags, has_listeners):
    rendered = fusebox("render", "--drop-in", *flags, lab.prepare(config).config_file).stdout
    assert ("listeners" in yaml.safe_load(rendered)) == has_listeners
    assert record_in(rendered)["listeners"] == has_listeners


def test_a_drop_in_is_short_and_each_part_stands_alone(lab):
    config = chain(*(lab.dead_provider(name) for name in "abcdefgh"))
    for name, provider in config["providers"].items():
        provider["base_url"] = f"https://{name}.example/v1"
    file = lab.prepare(config).config_file
    file.write_text(json.dumps(config))
    rendered = fusebox("render", "--drop-in", file).stdout
    assert rendered.count("\n") < 330
    assert not any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(rendered))


@pytest.mark.slow
def test_a_drop_in_that_is_pasted_as_text_starts_in_a_new_envoy_and_rescues_a_stream(lab):
    a, b = lab.providers("a", "b")
    gateway = lab.prepare(chain(a, b))
    rendered = fusebox("render", "--drop-in", gateway.config_file, "--module", system.shipped_module()).stdout
    _, *parts = re.split(r"^(?=\w+:)", rendered, flags=re.MULTILINE)
    named = {part.partition(":")[0]: part for part in parts}
    pasted = {name: indent(part, " " * DEPTHS.get(name, 0)) for name, part in named.items()}
    lab.launch_envoy(gateway, EXISTING.format(port=gateway.port, admin_port=gateway.admin_port, **pasted))

    a.once(fault=fault("reset", "after_text", after=2))
    stream = gateway.stream()
    assert stream.finished and stream.text.endswith("by b.")
    gateway.wait_for_stat("fusebox_requests_total", 1, outcome="resumed")
