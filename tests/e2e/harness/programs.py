"""Other people's programs that some tests need. A missing one fails the test."""

import os
import shutil

from .system import ROOT


def _find(variable: str, *names: str) -> str:
    path = os.pathsep.join([os.environ["PATH"], *map(str, ROOT.glob(".tools/*/bin"))])
    found = [shutil.which(name, path=path) for name in ([os.environ[variable]] if variable in os.environ else names)]
    assert any(found), f"there is no {names[0]}; run `make programs slow-programs`, or set {variable} to its path"
    return next(filter(None, found))


def redis_server() -> str:
    return _find("REDIS_SERVER", "redis-server", "valkey-server")


def prometheus(program: str = "prometheus") -> str:
    """Or `promtool`."""
    return _find(program.upper(), program)


def chromium() -> str:
    on_macos = "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome"
    return _find("CHROMIUM", "chromium", "chromium-browser", "google-chrome", "google-chrome-stable", on_macos)


def tinyproxy() -> str:
    return _find("TINYPROXY", "tinyproxy")


def nginx() -> str:
    return _find("NGINX", "nginx")


def kubernetes(program: str) -> str:
    """`helm`, `kube-apiserver` or `etcd`."""
    return _find(program.upper().replace("-", "_"), program)


def llama_server() -> str:
    return _find("LLAMA_SERVER", "llama-server")


def whisper_server() -> str:
    return _find("WHISPER_SERVER", "whisper-server")


def flite() -> str:
    return _find("FLITE", "flite")
