"""A real llama-server with a tiny model."""

import subprocess
from contextlib import suppress

import httpx2

from harness import ROOT, free_port, programs, wait_until
from harness.system import environment, http_client, stop

MODEL = ROOT / ".tools/real/model.gguf"


class Llama:
    """It samples greedily, on one thread, unless `flags` say otherwise."""

    def __init__(self, lab, *flags):
        self.port = free_port()
        argv = [programs.llama_server(), "--model", MODEL, "--host", "127.0.0.1", "--port", self.port, "--offline"]
        argv += ["--threads", 1, "--parallel", 1, "--ctx-size", 1024, "--temp", 0, *flags]
        log = lab.directory / f"llama-{self.port}.log"
        with log.open("wb") as output:
            self.process = subprocess.Popen([*map(str, argv)], env=environment(), stdout=output, stderr=output)
        lab.on_exit(lambda: stop(self.process))

        def is_ready():
            assert self.process.poll() is None, log.read_text()
            with suppress(httpx2.TransportError), http_client(f"http://127.0.0.1:{self.port}") as client:
                return client.get("/health").is_success

        wait_until(is_ready, "llama-server to start")
