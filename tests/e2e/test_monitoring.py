"""The Prometheus rules and the Grafana dashboard, against promtool and a Prometheus that scrapes a gateway."""

import json
import math
import re
import subprocess
from contextlib import suppress
from functools import partial

import httpx2
import pytest
import yaml

from harness import ROOT, chain, free_port, programs, system, wait_until

pytestmark = pytest.mark.slow

MONITORING = ROOT / "envoy/monitoring"
RULE_TESTS = ROOT / "tests/e2e/alert_rules.yaml"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
QUERIES = {f"{panel['title']} {query['refId']}": query for panel in DASHBOARD["panels"] for query in panel["targets"]}
VARIABLES = {"$job": "fusebox", "$instance": ".*", "$__rate_interval": "10m", "$__range": "10m"}
DOWN = "org/gpt-4.1:free"


def promtool(*args):
    result = subprocess.run([programs.prometheus("promtool"), *args], capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stdout + result.stderr


def test_every_rule_fires_in_promtool_and_is_in_the_runbook():
    promtool("check", "config", MONITORING / "prometheus.yaml")
    promtool("test", "rules", RULE_TESTS)
    checks = [check for case in yaml.safe_load(RULE_TESTS.read_text())["tests"] for check in case["alert_rule_test"]]
    names = {rule["alert"] for rule in RULES}
    assert {check["alertname"] for check in checks if "exp_alerts" in check} == names
    assert set(re.findall(r"`(Fusebox\w+)`", (ROOT / "docs/incidents.md").read_text())) == names


class Prometheus:
    def __init__(self, port):
        self.http = system.http_client(f"http://127.0.0.1:{port}")

    def get(self, path, **params):
        for name, value in VARIABLES.items():
            params = {key: text.replace(name, value) for key, text in params.items()}
        reply = self.http.get(f"/api/v1/{path}", params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def query(self, expression):
        """Each series' labels and value."""
        return [(each["metric"], float(each["value"][1])) for each in self.get("query", query=expression)["result"]]

    def has_scraped(self):
        with suppress(httpx2.TransportError):
            return self.http.get("/-/ready").is_success and self.query("fusebox_breaker_state")


@pytest.fixture(scope="module")
def scraped(module_lab):
    """A Prometheus with the shipped configuration that has watched an outage."""
    a, b, unpriced = module_lab.providers("a", "b", "unpriced")
    breaker = {"recovery_timeout": "1h", "max_recovery_timeout": "1h"}
    # How many incidents a failing target opens depends on when the scans fall, so only the refused key opens one.
    config = chain(b, unpriced, breaker=breaker, baseline_price={"input": 5, "output": 20}, alerts={"open_for": "1h"})
    config["providers"]["a"] = {"base_url": a.url}
    config["targets"][DOWN] = {"provider": "a", "price": {"input": 2, "output": 0}}
    del config["targets"]["unpriced"]["price"]
    config["routes"] = {"*": {"targets": [DOWN, "b"]}, "local": {"targets": ["unpriced"]}}
    config["tenants"] = {"team": {"key_env": "TEAM_KEY"}}
    config["fleet"] = {"redis_url_env": "NO_REDIS"}
    env = {"TEAM_KEY": "the-team-key", "NO_REDIS": f"redis://127.0.0.1:{free_port()}"}
    gateway = module_lab.gateway(config, env=env)
    gateway.key = "the-team-key"

    settings = yaml.safe_load((MONITORING / "prometheus.yaml").read_text())
    settings["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    settings["rule_files"] = [str(MONITORING / name) for name in settings["rule_files"]]
    settings["scrape_configs"][0]["static_configs"] = [{"targets": [f"127.0.0.1:{gateway.admin_port}"]}]
    (gateway.directory / "prometheus.yaml").write_text(yaml.safe_dump(settings))
    port = free_port()
    argv = [programs.prometheus(), "--config.file=prometheus.yaml", "--storage.tsdb.path=data", "--log.level=warn"]
    process = subprocess.Popen([*argv, f"--web.listen-address=127.0.0.1:{port}"], cwd=gateway.directory)
    try:
        prometheus = Prometheus(port)
        wait_until(prometheus.has_scraped, "the first scrape", 90)
        a.always(status=503)
        unpriced.always(omit_usage=True)
        for model in ["any"] * 6 + ["local"]:
            assert gateway.stream(model).finished
        unpriced.always(status=401)
        assert gateway.chat("local").status_code == 503
        # Envoy merges its histograms every five seconds.
        for settled in ("sum(fusebox_latency_ms_count) == 7", "sum(fusebox_open_incidents) == 1"):
            wait_until(partial(prometheus.query, settled), settled, 90)
        yield prometheus
    finally:
        system.stop(process)


@pytest.mark.parametrize("name", QUERIES)
def test_a_panel_has_data_and_the_labels_of_its_legend(scraped, name):
    series = [(labels, value) for labels, value in scraped.query(QUERIES[name]["expr"]) if math.isfinite(value)]
    assert series
    assert name == "Calls in flight A" or any(value > 0 for _, value in series)
    for labels, _ in series:
        assert set(labels) == set(re.findall(r"{{(\w+)}}", QUERIES[name]["legendFormat"]))


def test_the_panels_tell_what_happened(scraped):
    def shown(title):
        return {labels.get("target"): value for labels, value in scraped.query(QUERIES[f"{title} A"]["expr"])}

    states = next(panel for panel in DASHBOARD["panels"] if panel["title"] == "Breakers")
    names = states["fieldConfig"]["defaults"]["mappings"][0]["options"]
    drawn = {target: names[f"{value:.0f}"]["text"] for target, value in shown("Breakers").items()}
    assert drawn == {DOWN: "open", "b": "closed", "unpriced": "resting"}
    assert shown("Unanswered")[None] == pytest.approx(1 / 8, rel=0.2)
    assert shown("Failed over")[None] == pytest.approx(6 / 8, rel=0.2)
    assert shown("Answers by target")[DOWN] == 0


def test_the_dashboards_variables_have_values(scraped):
    for variable in DASHBOARD["templating"]["list"][1:]:
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert len(scraped.get(f"label/{label}/values", **{"match[]": selector})) == 1


def test_the_rules_name_real_series_and_notice_the_outage(scraped):
    for rule in RULES:
        for selector in re.findall(r"fusebox_\w+(?:{.*?})?", rule["expr"]):
            assert scraped.query(selector), f"{rule['alert']} selects nothing with {selector}"
    expected = {"BreakerOpen", "FailingOver", "FleetDisconnected", "ProviderRefusesAccount", "RequestsUnanswered"}

    def active():
        return {alert["labels"]["alertname"].removeprefix("Fusebox") for alert in scraped.get("alerts")["alerts"]}

    wait_until(lambda: active() == expected, f"the alerts {expected}")


def test_every_stat_is_documented_with_its_labels(scraped):
    rows = re.findall(
        r"^\| `(fusebox_\w+)` \| \w+ \|([^|]*)\|", (ROOT / "docs/operations.md").read_text(), re.MULTILINE
    )
    documented = {name: set(re.findall(r"`(\w+)`", labels)) for name, labels in rows}
    exported = {
        re.sub(r"_ms_(bucket|sum|count)$", "_ms", labels["__name__"]): set(labels)
        - {"__name__", "job", "instance", "le"}
        for labels, _ in scraped.query('{__name__=~"fusebox_.*"}')
    }
    assert exported.items() <= documented.items()
