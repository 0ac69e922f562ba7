"""Envoy's verdict on a bootstrap, where no gateway is wanted."""

import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from .gateway import START_PATIENCE
from .system import environment, envoy


def envoy_verdict(
    directory: Path, bootstrap: str, mode: Literal["validate", "serve"], env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Runs Envoy to its end, so "serve" suits only a bootstrap that it must refuse."""
    path = directory / "judged.yaml"
    path.write_text(bootstrap)
    argv = [envoy(), "-c", str(path), "--mode", mode, "--disable-hot-restart", "--concurrency", "1", "-l", "warn"]
    return subprocess.run(argv, env=environment(env), capture_output=True, text=True, timeout=START_PATIENCE)
