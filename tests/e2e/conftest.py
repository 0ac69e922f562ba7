"""Fixtures for the end-to-end tests. `harness/__init__.py` shows how to write one."""

from collections.abc import Generator, Iterator

import pytest
from playwright.sync_api import Browser

pytest.register_assert_rewrite("harness", "clouds", "reading", "soaking", "translating")

from harness import Lab  # noqa: E402
from harness.browser import chromium  # noqa: E402
from harness.vendors import Market  # noqa: E402
from harness.warm import stop_warm_envoys  # noqa: E402

# These take longest, and start first so that none is left to run alone at the end.
LONGEST = ["live_tuning", "fleet_breakers", "fleet_spend", "alerts", "fleet_alerts", "streams", "requests", "traps"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Keeps a file's tests in one process, so that their shared gateway starts once."""
    ranks = {f"test_{name}": rank for rank, name in enumerate(LONGEST)}
    items.sort(key=lambda item: ranks.get(item.path.stem, len(ranks)))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def _warm_envoys() -> Iterator[None]:
    yield
    stop_warm_envoys()


@pytest.fixture
def lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    """Starts providers and gateways that stop when the test ends."""
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Lab]:
    """The same, for module-scoped fixtures."""
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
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
