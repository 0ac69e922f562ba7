"""Chromium, kept from reaching anything but loopback."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from playwright.sync_api import Browser, expect, sync_playwright

from . import programs, system

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=system.PATIENCE * 1000)
    with sync_playwright() as playwright:
        path, sandbox = programs.chromium(), os.geteuid() != 0
        with playwright.chromium.launch(executable_path=path, args=FLAGS, chromium_sandbox=sandbox) as browser:
            yield browser
