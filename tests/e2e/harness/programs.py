"""Other people's programs that some tests need. A missing one fails the test."""

import os
import shutil

from .system import ROOT

_CHROMIUM_NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
_CHROME_ON_MACOS = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"


def prometheus(program: str = "prometheus") -> str:
    """Or `promtool`."""
    found = shutil.which(program) or shutil.which(program, path=ROOT / ".tools/prometheus/bin")
    assert found, f"there is no {program}; `make prometheus` installs it, or says how to"
    return found


def chromium() -> str:
    names = [os.environ["CHROMIUM"]] if "CHROMIUM" in os.environ else [*_CHROMIUM_NAMES, _CHROME_ON_MACOS]
    found = next(filter(None, map(shutil.which, names)), None)
    assert found, "there is no Chromium; install your system's package (chromium on Debian), or set CHROMIUM to its path"
    return found
