"""Fixtures for the end-to-end tests. `harness/__init__.py` shows how to write one."""

from collections.abc import Generator, Iterator

import pytest

from harness import Lab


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
