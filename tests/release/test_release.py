"""Each way to install Fusebox gives a command that serves a request outside the checkout.

They share the checkout's target directory and one set of build settings, so dependencies compile once. What they check
is the packaging, so the command, and the module that `cargo install` embeds in it, are built without optimisation.
"""

import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from harness import ROOT, Lab, chain, text_of
from harness.system import TARGET, environment

pytestmark = pytest.mark.timeout(1800)

QUICK_BUILD = [f"CARGO_PROFILE_RELEASE_{setting}" for setting in ("OPT_LEVEL=0", "LTO=false", "CODEGEN_UNITS=16")]
INSTALL = ["env", *QUICK_BUILD, "cargo", "install", "--locked"]


def run(*argv, cwd=ROOT):
    """As from a user's shell, which has none of the Makefile's variables."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("FUSEBOX", "MAKE", "GIT_"))}
    env["CARGO_TARGET_DIR"] = str(TARGET)
    env["COMMAND_OPT_LEVEL"] = "0"
    done = subprocess.run(["nice", *map(str, argv)], cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def unpack(archive, into):
    into.mkdir(exist_ok=True)
    run("tar", "-xzf", archive, "-C", into)
    [top] = into.iterdir()
    return top


def assert_serves(prefix, directory):
    """Returns the path of the module that came with the command."""
    with Lab(directory) as lab:
        down, up = lab.dead_provider("down"), lab.provider("up")
        gateway = lab.prepare(chain(down, up))
        argv = [prefix / "bin/fusebox", "run", "fusebox.json", "--workers", 2, *gateway.addresses()]
        home = {"HOME": str(directory / "home")}
        lab.launch(gateway, argv, home)
        assert text_of(gateway.chat()) == gateway.stream().text == up.answer
    argv = [prefix / "bin/fusebox", "render", gateway.config_file]
    rendered = subprocess.check_output(argv, env=environment(home), text=True)
    [module] = {Path(part) for part in rendered.split('"') if part.startswith("/") and part.endswith(".wasm")}
    return module


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a repository of its own, so that changes not yet committed are tested too."""
    copy = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard").split("\0"):
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init"], ["add", "."], ["commit", "-m", "Snapshot"]):
        run(*git, *step, cwd=copy)
    return copy


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run("make", "dist", f"DIST_DIR={directory}")
    return directory


def test_the_wheel_brings_envoy_and_plays_the_demo_with_nothing_on_path(dist, tmp_path):
    [wheel] = dist.glob("*.whl")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path)
    run(sys.executable, "-m", "pip", "--python", tmp_path / "bin/python", "install", wheel)
    argv, env = [tmp_path / "bin/fusebox", "demo", "--workers", "2"], {"PATH": "", "HOME": str(tmp_path / "home")}
    played = subprocess.run(argv, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert played.returncode == 0, played.stderr
    assert "primary=provider_error" in played.stdout and "requests were answered" in played.stdout
    assert not (tmp_path / "home").exists()


def test_the_archive(dist, tmp_path):
    [archive] = dist.glob("*.tar.gz")
    digest = hashlib.sha256(archive.read_bytes()).hexdigest()
    assert Path(f"{archive}.sha256").read_text().split() == [digest, archive.name]

    top = unpack(archive, tmp_path / "unpacked with a space")
    listed = dict(reversed(line.split(maxsplit=1)) for line in (top / "SHA256SUMS").read_text().splitlines())
    files = [file for file in top.rglob("*") if file.is_file() and file.name != "SHA256SUMS"]
    assert listed == {f"./{file.relative_to(top)}": hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
    assert {"./envoy/envoy.yaml", "./envoy/examples/two-vendors.json", "./LICENSE"} <= listed.keys()
    assert assert_serves(top, tmp_path) == top / "share/fusebox/fusebox.wasm"


def test_the_docker_context_holds_all_that_make_install_reads(tmp_path):
    run("make", "install", f"DESTDIR={tmp_path}/out")
    installed = {str(file.relative_to(tmp_path / "out")) for file in tmp_path.rglob("*") if file.is_file()}
    assert installed == {"usr/local/bin/fusebox", "usr/local/share/fusebox/fusebox.wasm"}

    allowed = [line[1:] for line in (ROOT / ".dockerignore").read_text().splitlines() if line.startswith("!")]
    for record in ("release/fusebox.d", "wasm32-wasip1/module/fusebox.d"):
        sources = [Path(os.path.normpath(name)) for name in (TARGET / record).read_text().split()[1:]]
        assert ROOT / "src/lib.rs" in sources
        for source in sources:
            assert any(source.is_relative_to(place) for place in [TARGET, *(ROOT / name for name in allowed)])
    (tmp_path / "context").mkdir()
    run("tar", "-cf", tmp_path / "context.tar", *allowed)
    run("tar", "-xf", tmp_path / "context.tar", cwd=tmp_path / "context")
    run("cargo", "metadata", "--no-deps", "--format-version", "1", cwd=tmp_path / "context")


def test_cargo_install_from_git(repository, tmp_path):
    run(*INSTALL, "--root", tmp_path, "--git", repository.as_uri(), "llm-fusebox", cwd=tmp_path)
    assert assert_serves(tmp_path, tmp_path).is_relative_to(tmp_path / "home")


def test_cargo_install_from_the_crate(repository, tmp_path):
    # Installing it is the verification.
    run("cargo", "package", "--locked", "--no-verify", "--target-dir", tmp_path / "packed", cwd=repository)
    [crate] = (tmp_path / "packed/package").glob("*.crate")
    source = unpack(crate, tmp_path / "source")
    run(*INSTALL, "--root", tmp_path, "--path", source, cwd=tmp_path)
    shutil.rmtree(source)
    assert assert_serves(tmp_path, tmp_path).is_relative_to(tmp_path / "home")
