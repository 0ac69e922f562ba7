"""Keys from files, which change without a restart, and pools of keys."""

import json
from collections import Counter
from itertools import count

import pytest

from harness import chain, fusebox, wait_until
from harness.bootstrap import connection_manager, plugins
from harness.keyed import KeyedProvider, link_swap, rename_over, steady_load
from harness.warm import Refused
from harness.webhook import Webhook

SCENES = ["renamed", "linked", "rewritten", "lost", "late", "refused", "echo"]
POOLS = ["spread", "bad", "poor", "limited", "spent", "brief"]
WRITERS = {"renamed": rename_over, "linked": link_swap, "rewritten": lambda path, text: path.write_text(text)}


@pytest.fixture(scope="module")
def provider(module_lab):
    return KeyedProvider(module_lab)


@pytest.fixture(scope="module")
def webhook(module_lab):
    return Webhook(module_lab)


@pytest.fixture(scope="module")
def files(module_lab):
    paths = {name: module_lab.directory / name / "key" for name in [*SCENES, *POOLS]}
    for name, path in paths.items():
        path.parent.mkdir()
        if name != "late":
            (link_swap if name == "linked" else rename_over)(path, f"\ufeffsk-{name}-0\r\n")
    return paths


@pytest.fixture(scope="module")
def gateway(module_lab, provider, files, webhook):
    """Each case is a provider, a target and a route that falls back on `spare`."""
    providers = {name: {"api_key_file": str(files[name])} for name in SCENES}
    env = {"WEBHOOK": webhook.url}
    for name in POOLS:
        env |= {f"{name}_{position}": f"sk-{name}-{position}" for position in (1, 2)}
        providers[name] = {"api_keys": [{"file": str(files[name])}, {"env": f"{name}_1"}, {"env": f"{name}_2"}]}
    config = {
        "providers": {name: {"base_url": provider.url, "cluster": "one", **keys} for name, keys in providers.items()},
        "targets": {name: {"provider": name} for name in providers},
        "routes": {name: {"targets": [name, "spare"]} for name in providers},
        "alerts": {"webhook_url_env": "WEBHOOK"},
    }
    config["providers"]["spare"] = {"base_url": module_lab.provider("spare").url}
    config["targets"] |= {"spare": {"provider": "spare"}, "limited-too": {"provider": "limited"}}
    config["routes"] |= {"limited-too": {"targets": ["limited-too"]}, "brief": {"targets": ["brief"]}}
    return module_lab.gateway(config, env=env)


def answerer(reply):
    assert reply.status_code == 200, reply.text
    return reply.headers["x-fusebox-target"]


def keys_of(gateway, target):
    return next(each for each in gateway.http.get("/fusebox/status").json()["targets"] if each["name"] == target)[
        "keys"
    ]


def states(gateway, target):
    return [key["state"] for key in keys_of(gateway, target)]


@pytest.mark.parametrize("way", WRITERS)
def test_a_key_rotates_under_load_with_no_failed_request(gateway, provider, files, way):
    with steady_load(lambda: gateway.chat(way)) as replies:
        for number in (1, 2):
            WRITERS[way](files[way], f"sk-{way}-{number}\n")
            wait_until(lambda number=number: f"sk-{way}-{number}" in provider.keys, "the new key")
    assert {answerer(reply) for reply in replies} == {way}
    assert {key for key in provider.keys if way in key} == {f"sk-{way}-{number}" for number in range(3)}
    assert gateway.stream(way).finished and provider.keys[-1] == f"sk-{way}-2"


def test_a_file_that_is_missing_empty_or_garbled_keeps_the_last_key_and_says_so(gateway, provider, files):
    file = files["lost"]
    assert answerer(gateway.chat("lost")) == "lost"
    mishaps = {
        "No such file": file.unlink,
        "it is empty": lambda: file.write_text(" \n"),
        "line break": lambda: file.write_text("sk-one\nx-injected: 1\n"),
        "larger than 16 KiB": lambda: file.write_text("k" * 20_000),
    }
    for words, mishap in mishaps.items():
        mishap()
        wait_until(lambda words=words: words in (keys_of(gateway, "lost")[0]["problem"] or ""), words)
        assert (answerer(gateway.chat("lost")), provider.keys[-1]) == ("lost", "sk-lost-0")
        wait_until(lambda words=words: words in gateway.log(), "the log to say so")
    assert gateway.log().count("keeping its last content") >= len(mishaps)
    rename_over(file, "sk-lost-1")
    wait_until(lambda: keys_of(gateway, "lost")[0]["problem"] is None, "the file to be read")


def test_a_provider_whose_file_comes_late_is_passed_over_with_an_alert(gateway, files, webhook):
    reply = gateway.chat("late")
    assert (answerer(reply), reply.headers["x-fusebox-failover"]) == ("spare", "late=auth")
    webhook.wait_for("late", ("firing", "bad_key"))
    rename_over(files["late"], "sk-late-0")
    webhook.wait_for("late", ("firing", "bad_key"), ("resolved", "bad_key"))
    assert answerer(gateway.chat("late")) == "late"


def test_replacing_a_refused_key_ends_its_rest_at_once(gateway, provider, files):
    provider.refusals["sk-refused-0"] = (401, {})
    assert [gateway.chat("refused").headers["x-fusebox-failover"] for _ in "ab"] == ["refused=auth", "refused=resting"]
    gateway.wait_for_stat("fusebox_resting", 1, target="refused")
    rename_over(files["refused"], "sk-refused-1")
    wait_until(lambda: states(gateway, "refused") == ["ready"], "the new key", 20)
    assert answerer(gateway.chat("refused")) == "refused"


def test_a_key_that_its_provider_repeats_does_not_reach_the_client(gateway, provider):
    assert "sk-echo" not in str(gateway.chat("echo").headers)
    provider.refusals["sk-echo-0"] = (400, {})
    reply = gateway.chat("echo")
    assert reply.status_code == 400 and "[redacted]" in reply.text
    assert "sk-echo" not in reply.text + str(reply.headers)


def test_requests_spread_over_a_pool(gateway, provider):
    assert {answerer(gateway.chat("spread")) for _ in range(90)} == {"spread"}
    shares = Counter(provider.keys[-90:])
    assert len(shares) == 3 and min(shares.values()) >= 8


@pytest.mark.parametrize(
    ("name", "status", "state", "alert"),
    [("bad", 401, "auth", "bad_key"), ("poor", 402, "quota", "empty_account"), ("limited", 429, "rate_limit", None)],
)
def test_a_key_rests_alone_and_the_request_tries_the_next(gateway, provider, webhook, name, status, state, alert):
    hint = {} if alert else {"retry-after": "50"}
    provider.refusals |= {f"sk-{name}-{position}": (status, hint) for position in (0, 2)}
    for number in count():
        reply = gateway.stream(name) if number % 2 else gateway.chat(name)
        assert answerer(reply) == name and "x-fusebox-failover" not in reply.headers
        if number > 5 and states(gateway, name) == [state, "ready", state]:
            break
        assert number < 100
    assert [provider.keys.count(f"sk-{name}-{position}") for position in (0, 2)] == [1, 1]
    if alert:
        webhook.wait_for(name, ("firing", alert))
    else:
        assert states(gateway, "limited-too") == ["ready"] * 3
    table = fusebox("status", gateway.url).stdout
    assert [name, "2", state] in [line.split() for line in table.splitlines()]


def test_the_next_target_comes_after_the_last_key(gateway, provider):
    provider.refusals |= {f"sk-spent-{position}": (429, {"retry-after": "50"}) for position in range(3)}
    replies = [gateway.chat("spent") for _ in range(2)]
    assert [answerer(reply) for reply in replies] == ["spare"] * 2
    assert [reply.headers["x-fusebox-attempts"] for reply in replies] == ["4", "1"]
    assert [reply.headers["x-fusebox-failover"] for reply in replies] == ["spent=rate_limit", "spent=resting"]


def test_keys_that_are_all_limited_for_a_moment_are_tried_a_bounded_number_of_times(gateway, provider):
    provider.refusals |= {f"sk-brief-{position}": (429, {"retry-after-ms": "1"}) for position in range(3)}
    reply = gateway.chat("brief")
    assert reply.status_code == 429 and 3 <= int(reply.headers["x-fusebox-attempts"]) <= 9


def test_dropped_in_a_client_cannot_ask_the_listener_for_the_files(lab):
    """Even through a copy of the gateway's route, at a path that the filter does not guard."""

    def copy_route(bootstrap):
        routes = connection_manager(bootstrap)["route_config"]["virtual_hosts"][0]["routes"]
        routes.insert(0, routes[0] | {"match": {"prefix": "/copied"}, "route": {"cluster_header": "x-fusebox-cluster"}})

    keyed, file = KeyedProvider(lab), lab.directory / "key"
    file.write_text("sk-secret")
    config = chain(lab.provider("a"))
    config["providers"]["a"] = {"base_url": keyed.url, "api_key_file": str(file)}
    gateway = lab.gateway(config, mode="filter_alone", edit=copy_route)
    assert answerer(gateway.chat()) == "a" and keyed.keys == ["sk-secret"]
    reply = gateway.http.get("/copied", headers={"x-fusebox-cluster": "fusebox_files"})
    assert (reply.status_code, reply.content) == (200, b"")


def test_an_envoy_configuration_written_by_hand_cannot_have_a_key_file(lab):
    config = chain(lab.provider("a"))
    config["providers"]["a"]["api_key_file"] = str(lab.directory / "key")

    def by_hand(bootstrap):
        plugins(bootstrap, "edge")[0]["configuration"]["value"] = json.dumps(config)

    with pytest.raises(Refused, match=r"providers\.a\.api_key_file: needs parts"):
        lab.gateway(config, edit=by_hand)
