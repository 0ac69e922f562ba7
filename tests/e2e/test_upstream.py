"""What the rendered clusters do about certificates and names, and where a provider's key must not show."""

import pytest

from harness import text_of, wait_until
from harness.dns import name_server
from harness.pool import SECRETS

KEY = SECRETS["A_KEY"]
BOTH_KINDS = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "stream"])


@pytest.fixture(scope="module")
def names():
    with name_server() as names:
        names.known |= {"good.test", "other.test"}
        names.ignored.add("silent.test")
        yield names


@pytest.fixture(scope="module")
def secure(module_lab):
    return module_lab.provider("secure", tls_names=["good.test"])


@pytest.fixture(scope="module")
def gateway(module_lab, names, secure):
    """Each case has a route on which it comes first, and one on which it follows a provider that is down."""
    lab, plain = module_lab, module_lab.provider("plain")
    by_address = lab.provider("secure", tls_names=["127.0.0.1"])

    def tls(host, provider=secure, ca_file=lab.ca_file):
        return {"base_url": f"https://{host}:{provider.port}/v1", "ca_file": ca_file}

    cases = {
        "good-name": tls("good.test"),
        "good-address": tls("127.0.0.1", by_address),
        "wrong-name": tls("other.test"),
        "wrong-address": tls("127.0.0.1"),
        "unknown-authority": tls("good.test", ca_file=None),
        "no-tls": tls("good.test", plain),
        "no-such-name": {"base_url": f"http://missing.test:{secure.port}/v1"},
        "silent-name-server": {"base_url": f"http://silent.test:{secure.port}/v1"},
        "late-name": {"base_url": f"http://late.test:{plain.port}/v1"},
    }
    providers = {name: {**case, "api_key_env": "A_KEY"} for name, case in cases.items()}
    providers |= {"plain": {"base_url": plain.url}, "down": {"base_url": lab.dead_provider("down").url}}
    config = {
        "providers": providers,
        "targets": {name: {"provider": name} for name in providers},
        "routes": {name: {"targets": [name, "plain"]} for name in cases}
        | {f"then-{name}": {"targets": ["down", name, "plain"]} for name in cases},
        "breaker": {"failure_threshold": 10_000, "error_rate_threshold": 1},
    }
    return lab.gateway(config, edit=names.serve, env={"A_KEY": KEY})


def ask(gateway, route, streamed):
    reply = gateway.stream(route) if streamed else gateway.chat(route)
    return reply.text if streamed else text_of(reply), reply.headers.get("x-fusebox-failover")


@BOTH_KINDS
@pytest.mark.parametrize("case", ["good-name", "good-address"])
def test_a_good_certificate_is_accepted(gateway, secure, case, streamed):
    assert ask(gateway, case, streamed) == (secure.answer, None)
    assert ask(gateway, f"then-{case}", streamed) == (secure.answer, "down=connect")


@BOTH_KINDS
@pytest.mark.parametrize(
    "case", ["wrong-name", "wrong-address", "unknown-authority", "no-tls", "no-such-name", "silent-name-server"]
)
def test_a_provider_that_cannot_be_trusted_or_found_gets_nothing_and_is_failed_over(gateway, secure, case, streamed):
    spied = secure.for_model(case)
    text, failover = ask(gateway, case, streamed)
    assert (text.split()[-1], failover) == ("plain.", f"{case}=connect")
    text, failover = ask(gateway, f"then-{case}", streamed)
    assert text.endswith("plain.")
    assert f"{case}=connect" in failover
    assert spied.counts().requests == 0


def test_the_refusals_come_from_checking_the_certificate(gateway):
    for case, check in {"wrong-name": "san", "wrong-address": "san", "unknown-authority": "error"}.items():
        gateway.chat(case)
        assert gateway.envoy_stat(f"cluster.{case}.ssl.fail_verify_{check}") > 0


def test_a_name_that_appears_later_is_used(gateway, names):
    assert gateway.chat("late-name").headers["x-fusebox-target"] == "plain"
    names.known.add("late.test")
    wait_until(lambda: gateway.chat("late-name").headers["x-fusebox-target"] == "late-name")


def test_a_key_reaches_its_provider_and_no_admin_page_or_log(gateway, secure):
    seen = secure.for_model("good-name")
    gateway.chat("good-name")
    sent = seen.requests()[-1].headers
    assert (sent["authorization"], sent["host"]) == (f"Bearer {KEY}", f"good.test:{secure.port}")

    assert "A_KEY" in gateway.admin.get("/config_dump").text
    for page in ["/config_dump?include_eds", "/stats", "/clusters", "/server_info", "/runtime"]:
        assert KEY not in gateway.admin.get(page).raise_for_status().text
    assert KEY not in gateway.log() + str(gateway.access_log(at_least=1))
    assert KEY not in (gateway.directory / "envoy.yaml").read_text()
