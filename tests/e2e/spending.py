"""Compares `/v1/costs` with the access log."""

import json
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from harness import wait_until
from harness.fleet import ADMIN

FIGURES = ["input_tokens", "cached_input_tokens", "cache_write_tokens", "output_tokens", "cost_usd"]
FIRST_DAY = (datetime.now(UTC) - timedelta(90)).date()


def exact(text):
    return json.loads(text, parse_float=Decimal)


def logged_lines(*gateways):
    return [exact(line) for gateway in gateways for line in gateway.output("stdout").split(b"\n")[:-1]]


def spend_rows(gateway, by, **query):
    """Waits while the gateway is still reading its archive."""

    def answer():
        reply = gateway.http.get("/v1/costs", params={"by": by, "from": FIRST_DAY, **query}, headers=ADMIN)
        return reply if reply.status_code != 503 else None

    reply = wait_until(answer, "the history to be read")
    assert reply.status_code == 200, reply.text
    return exact(reply.text)["rows"]


def sums_of_rows(rows, by):
    return +Counter({(*(row[it] for it in by), name): row[name] for row in rows for name in ["requests", *FIGURES]})


def sums_of_lines(lines, by):
    sums = Counter()
    for line in lines:
        group = [line["time"][:10] if column == "day" else line[column] for column in by]
        sums[*group, "requests"] += line["outcome"] not in ("check", "late_usage")
        for name in FIGURES:
            sums[*group, name] += line[name] or 0
    return +sums


def assert_spend_is_logged(gateway, *loggers, at_least=1):
    """By what a line has once, and by the target and model of each of its charges."""
    by = ["day", "team", "tenant", "route"]

    def both():
        lines = logged_lines(*loggers or [gateway])
        logged = sums_of_lines(lines, by) if len(lines) >= at_least else None
        for charge in (charge for line in lines if logged for charge in line["charges"] if charge["cost_usd"]):
            logged[charge["target"], charge["model"]] += charge["cost_usd"]
        kept = sums_of_rows(spend_rows(gateway, ",".join(by)), by)
        kept += Counter({(it["target"], it["model"]): it["cost_usd"] for it in spend_rows(gateway, "target,model")})
        return kept, logged

    with suppress(AssertionError):
        return wait_until(lambda: (sums := both())[0] == sums[1])
    kept, logged = both()
    assert kept == logged
