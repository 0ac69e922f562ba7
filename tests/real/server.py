"""Starts a server of the llama.cpp family, whose members share their flags and their `/health`."""

import subprocess
from contextlib import suppress

import httpx2

from harness import wait_until
from harness.system import environment, http_client, stop


def start(lab, program, model, port, *flags):
    """Returns its process, once it is ready. It runs on one thread."""
    argv = [program, "--model", model, "--host", "127.0.0.1", "--port", port, "--threads", 1, *flags]
    log = lab.directory / f"{model.stem}-{port}.log"
    with log.open("wb") as output:
        process = subprocess.Popen([*map(str, argv)], env=environment(), stdout=output, stderr=output)
    lab.on_exit(lambda: stop(process))

    def is_ready():
        assert process.poll() is None, log.read_text()
        with suppress(httpx2.TransportError), http_client(f"http://127.0.0.1:{port}") as client:
            return client.get("/health").is_success

    wait_until(is_ready, f"{program} to start")
    return process
