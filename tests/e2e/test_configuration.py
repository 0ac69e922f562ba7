"""The configuration as people write it, and as Envoy itself takes or refuses it."""

import json
import re

import pytest
import yaml

from harness import chain, fusebox, text_of
from harness.bootstrap import objects_with, plugins
from harness.validate import envoy_verdict
from harness.warm import Refused

KEYS = {"A_KEY": "key-of-a", "OTHER_KEY": "another-key"}


def plugin_of(bootstrap):
    [edge] = plugins(bootstrap, "edge")
    return edge


def hand_edit(old, new):
    """An `edit` that replaces text in the plugin's JSON, or in the list of a VM's variables."""

    def edit(bootstrap):
        before = json.dumps(bootstrap)
        for variables in objects_with("host_env_keys", bootstrap):
            variables["host_env_keys"] = json.loads(json.dumps(variables["host_env_keys"]).replace(old, new))
        plugin = plugin_of(bootstrap)["configuration"]
        written, key, rendered = plugin["value"].partition('"rendered"')
        plugin["value"] = written.replace(old, new) + key + rendered
        assert json.dumps(bootstrap) != before

    return edit


def as_windows_saves_it(config):
    return "\ufeff" + json.dumps(config, indent="\t", ensure_ascii=False).replace("\n", "\r\n") + "\r\n"


@pytest.mark.slow
def test_a_file_from_windows_with_a_slash_and_a_pasted_key_works(lab):
    a = lab.provider()
    config = chain(a, route={"fallback_message": 'Désolé: "non" \u2028 # {{ 1 }} \\ 🙂'})
    config["providers"]["a"] = {"base_url": a.url + "/", "api_key_env": "A_KEY"}
    gateway = lab.prepare()
    gateway.config_file.write_bytes(as_windows_saves_it({"$schema": "./fusebox.schema.json", **config}).encode())
    rendered = fusebox("render", gateway.config_file, *gateway.addresses())
    lab.launch_envoy(gateway, rendered.stdout, {"A_KEY": "key-of-a\r\n"})

    assert text_of(gateway.chat()) == a.answer
    [call] = a.requests()
    assert (call.path, call.headers["authorization"]) == ("/v1/chat/completions", "Bearer key-of-a")
    a.always(status=500)
    assert text_of(gateway.chat()) == config["routes"]["*"]["fallback_message"]


@pytest.mark.parametrize("form", ["string", "struct"])
def test_envoy_takes_the_json_as_a_string_or_a_struct_and_a_hand_edit_works(lab, form):
    a, b = lab.providers("a", "b")
    config = chain(a, b, limits={"max_request_bytes": 30_000_000})
    config["targets"]["b"]["params"] = {"set": {"max_tokens": 1_000_000}}

    def edit(bootstrap):
        written = json.loads(plugin_of(bootstrap)["configuration"]["value"])
        written["breaker"] = {"failure_threshold": 1, "recovery_timeout": 600}
        written["targets"]["b"]["price"] = {"input": 0, "output": 0.42}
        kind, value = ("Struct", written) if form == "struct" else ("StringValue", as_windows_saves_it(written))
        plugin_of(bootstrap)["configuration"] = {"@type": f"type.googleapis.com/google.protobuf.{kind}", "value": value}

    gateway = lab.gateway(config, edit=edit)
    a.always(status=500)
    b.always(usage={"input": 7, "output": 1000})
    assert gateway.chat().headers["x-fusebox-cost-usd"] == "0.00042"
    assert gateway.chat().headers["x-fusebox-failover"] == "a=open"
    # A Struct has only doubles, and a provider refuses 1e+06 where it expects a whole number.
    assert repr(b.requests()[0].json["max_tokens"]) == "1000000"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"failure_threshold"', '"failure_treshold"', "breaker.failure_treshold: unknown key"),
        ('"provider": "a"', '"provider": "z"', 'targets.a.provider: there is no provider "z"'),
        ('"base_url": "http:', '"base_url": "https:', "providers.a.base_url: this also shapes Envoy's own settings"),
        ('"api_key_env": "A_KEY"', '"api_key_env": "OTHER_KEY"', "providers.a.api_key_env: this also shapes"),
        ('"breaker": {', '"timeouts": {"idle": "1h"}, "breaker": {', "targets.a: timeouts.idle: a request may now be"),
        ('["A_KEY"]', '["OTHER_KEY"]', "providers.a.api_key_env: the environment variable A_KEY is not set"),
    ],
)
def test_envoy_refuses_a_bad_hand_edit_and_names_the_field(lab, old, new, message):
    config = chain(lab.dead_provider("a"), breaker={"failure_threshold": 3})
    config["providers"]["a"]["api_key_env"] = "A_KEY"
    with pytest.raises(Refused, match=re.escape(f"configuration refused: {message}")):
        lab.gateway(config, env=KEYS, edit=hand_edit(old, new))


def test_dropped_in_a_hand_edit_of_the_prefix_is_refused(lab):
    config = chain(lab.dead_provider("a"), mount={"prefix": "/llm"})
    with pytest.raises(Refused, match=re.escape("configuration refused: mount.prefix: this also shapes")):
        lab.gateway(config, mode="filter_alone", edit=hand_edit('"prefix": "/llm"', '"prefix": "/ai"'))


@pytest.mark.slow
def test_envoy_does_not_start_with_a_configuration_that_is_refused(lab):
    gateway = lab.prepare(chain(lab.dead_provider("a"), breaker={"failure_threshold": 3}))
    rendered = fusebox("render", gateway.config_file, *gateway.addresses()).stdout
    verdict = envoy_verdict(gateway.directory, rendered.replace('"failure_threshold"', '"failure_treshold"'), "serve")
    assert verdict.returncode == 1
    assert "configuration refused: breaker.failure_treshold: unknown key" in verdict.stderr


@pytest.mark.parametrize(
    ("old", "new", "field", "meant"),
    [
        ('"base_url"', '"baseUrl"', "providers.primary.baseUrl", "base_url"),
        ('"routes"', '"route"', "route", "routes"),
        ('["primary"]', '["primray"]', "routes.*.targets[0]", "primary"),
    ],
)
def test_check_suggests_the_nearest_name(lab, tmp_path, old, new, field, meant):
    file = tmp_path / "fusebox.json"
    file.write_text(json.dumps(chain(lab.dead_provider("primary"))).replace(old, new))
    checked = fusebox("check", file)
    assert checked.returncode == 1
    assert checked.stderr.startswith(f"fusebox: {file}: {field}: ")
    assert checked.stderr.endswith(f'did you mean "{meant}"?\n')


def test_the_json_from_a_rendered_file_can_be_edited_and_rendered_again(lab):
    gateway = lab.prepare(chain(lab.dead_provider("a")))
    first = fusebox("render", gateway.config_file).stdout
    plugin = plugin_of(yaml.safe_load(first))["configuration"]["value"]
    gateway.config_file.write_text(plugin.replace('"base_url": "http://127.0.0.1', '"base_url": "http://127.0.0.2'))
    second = fusebox("render", gateway.config_file).stdout
    assert second.count('"rendered": {') == 1
    assert '"a": {"origin":"http://127.0.0.2' in second


def test_check_doubts_a_base_url_without_a_path(lab):
    config = chain(lab.dead_provider("a"))
    config["providers"]["a"]["base_url"] = "http://127.0.0.1:8000/"
    checked = fusebox("check", lab.prepare(config).config_file)
    assert checked.returncode == 0
    assert "providers.a.base_url: calls will go to http://127.0.0.1:8000/chat/completions" in checked.stderr
