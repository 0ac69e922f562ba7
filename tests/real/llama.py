"""A real llama-server with a tiny model."""

import server

from harness import ROOT, free_port, programs

MODEL = ROOT / ".tools/real/model.gguf"


class Llama:
    """It samples greedily, on one thread, unless `flags` say otherwise."""

    def __init__(self, lab, *flags):
        self.port = free_port()
        usual = ["--offline", "--parallel", 1, "--ctx-size", 1024, "--temp", 0]
        self.process = server.start(lab, programs.llama_server(), MODEL, self.port, *usual, *flags)
