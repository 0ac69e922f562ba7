"""Fixtures for the end-to-end tests. `harness/__init__.py` shows how to write one."""

import gc
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

# Importing the SDKs makes a great many objects, and none of them is garbage.
gc.set_threshold(100_000)
pytest.register_assert_rewrite("harness", "clouds", "following", "reading", "soaking", "spending", "translating")

from harness import Lab  # noqa: E402
from harness.pool import pool, share_pool  # noqa: E402
from harness.vendors import Market  # noqa: E402

if TYPE_CHECKING:
    from playwright.sync_api import Browser

# These take longest, and start first so that none is left to run alone at the end.
LONGEST = ["rescue", "live_tuning", "fleet_breakers", "alerts", "streams", "judgement", "cloud_tokens", "fleet_alerts"]
LONGEST += ["failover", "breakers", "requests", "live_streams", "stream_faults", "concurrency", "traps", "restarts"]
LONGEST += ["probe", "bundle", "fleet_spend", "fleet_redis", "kept_history", "soak", "status_page"]


def pytest_configure(config: pytest.Config) -> None:
    if not hasattr(config, "workerinput"):
        share_pool()


def pytest_collection_finish() -> None:
    gc.freeze()


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    terminalreporter.write_line(f"warm Envoys started: {pool().size()}")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Keeps a file's tests in one process, and those of one mode in a row, so that a shared gateway starts once."""
    ranks = {f"test_{name}": rank for rank, name in enumerate(LONGEST)}

    def turn(item: pytest.Item) -> tuple[int, Path, str]:
        mode = item.callspec.params.get("mode", "") if hasattr(item, "callspec") else ""
        return ranks.get(item.path.stem, len(ranks)), item.path, mode

    items.sort(key=turn)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture
def lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    """Starts providers and gateways that stop when the test ends."""
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    """The same, for module-scoped fixtures."""
    with Lab(tmp_path_factory.mktemp("lab"), is_shared=True) as lab:
        yield lab


@pytest.fixture(scope="module")
def browser() -> Iterator["Browser"]:
    from harness.browser import chromium

    with chromium() as browser:
        yield browser


@pytest.fixture
def market(shared_market: Market) -> Iterator[Market]:
    """The file's own `shared_market`, with every vendor up. The test fails if a request broke a vendor's rule."""
    yield shared_market
    shared_market.settle()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    """Fails the very test during which a VM trapped or Envoy crashed, and shows the logs of a failed test."""
    try:
        yield
        for gateway in Lab.live_gateways():
            gateway.assert_sound()
    finally:
        for gateway in Lab.live_gateways():
            item.add_report_section("call", f"log of {gateway.directory}", gateway.log()[-6000:])
