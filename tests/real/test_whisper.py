"""Two real whisper.cpp servers with the tiny model, of which one is killed under a transcription."""

import subprocess
import wave
from concurrent.futures import ThreadPoolExecutor

import psutil
import server

from harness import ROOT, free_port, programs, wait_until
from harness.system import release_ports

MODEL = ROOT / ".tools/real/whisper.bin"
SENTENCE = "The weather is good today. Please open the window this morning."
WORDS = ["weather", "today", "window", "morning"]


class Whisper:
    def __init__(self, lab):
        self.port = free_port()
        # whisper-server binds without SO_REUSEADDR, so it cannot take a port that is still held for it.
        release_ports()
        # The model encodes 8 seconds of sound, not the usual 30, which take a portable build half a minute.
        flags = ["--audio-ctx", 400, "--inference-path", "/v1/audio/transcriptions"]
        self.process = server.start(lab, programs.whisper_server(), MODEL, self.port, *flags)

    def cpu_seconds(self):
        return psutil.Process(self.process.pid).cpu_times().user


def recording(path):
    """Its bytes and its seconds."""
    subprocess.run([programs.flite(), "-voice", "slt", "-t", SENTENCE, "-o", path], check=True)
    with wave.open(str(path)) as spoken:
        return path.read_bytes(), spoken.getnframes() / spoken.getframerate()


def test_a_transcription_outlives_its_server_and_a_check_finds_the_other_well(lab):
    servers = {"first": Whisper(lab), "second": Whisper(lab)}
    target = {"model": "whisper-tiny", "price": {"per_minute": 0.006}}
    config = {
        "providers": {name: {"base_url": f"http://127.0.0.1:{it.port}/v1"} for name, it in servers.items()},
        "targets": {name: {"provider": name, **target} for name in servers},
        "routes": {"whisper-1": list(servers)},
    }
    transcriptions = lab.gateway(config).openai().audio.transcriptions.with_raw_response
    audio, seconds = recording(lab.directory / "speech.wav")

    def transcribe():
        return transcriptions.create(model="whisper-1", file=("speech.wav", audio), response_format="verbose_json")

    usual = transcribe()
    print(f"heard: {usual.parse().text!r}")
    assert usual.headers["x-fusebox-target"] == "first"
    assert all(word in usual.parse().text.lower() for word in WORDS)
    plain = transcriptions.create(model="whisper-1", file=("speech.wav", audio), response_format="text")
    assert all(word in plain.parse().lower() for word in WORDS)
    idle = servers["first"].cpu_seconds()
    with ThreadPoolExecutor() as pool:
        pending = pool.submit(transcribe)
        wait_until(lambda: servers["first"].cpu_seconds() > idle + 0.1, "the first server to be at work")
        servers["first"].process.kill()
        rescued = pending.result()
    assert rescued.headers["x-fusebox-target"] == "second"
    assert rescued.headers["x-fusebox-failover"] in ("first=reset", "first=connect")
    assert rescued.parse().text == usual.parse().text
    assert abs(float(rescued.headers["x-fusebox-cost-usd"]) - seconds / 10_000) < 1e-5

    config["targets"]["second"]["check_every"] = "1s"
    checked = lab.gateway(config)
    wait_until(lambda: checked.stat("fusebox_checks_total", target="second", outcome="ok"), "a check to be answered")
