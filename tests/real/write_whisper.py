"""Downloads OpenAI's whisper-tiny and writes it in the format of whisper.cpp: `write_whisper.py FILE`."""

import json
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy
from huggingface_hub import hf_hub_download

REPOSITORY = "openai/whisper-tiny"
# From the names of transformers to those of OpenAI's own code, which whisper.cpp uses. The order matters.
RENAMED = {
    "model.": "",
    "layers": "blocks",
    "self_attn_layer_norm": "attn_ln",
    "encoder_attn_layer_norm": "cross_attn_ln",
    "final_layer_norm": "mlp_ln",
    "self_attn": "attn",
    "encoder_attn": "cross_attn",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "out_proj": "out",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
    "embed_positions.weight": "positional_embedding",
    "embed_tokens": "token_embedding",
    "encoder.layer_norm": "encoder.ln_post",
    "decoder.layer_norm": "decoder.ln",
}
SIZES = ["vocab_size", "max_source_positions", "d_model", "encoder_attention_heads", "encoder_layers"]
SIZES += ["max_target_positions", "d_model", "decoder_attention_heads", "decoder_layers", "num_mel_bins"]


def download(name: str) -> bytes:
    return Path(hf_hub_download(REPOSITORY, name)).read_bytes()


def numbers(*values: int) -> bytes:
    return struct.pack(f"<{len(values)}i", *values)


def mel_filters(bands: int, bins: int = 201, rate: int = 16_000) -> Any:
    """Triangles of equal area on Slaney's scale, which is linear up to 1 kHz and logarithmic above."""
    step = numpy.log(6.4) / 27
    mels = numpy.linspace(0, 15 + numpy.log(rate / 2 / 1000) / step, bands + 2)
    edges = numpy.where(mels < 15, mels * 200 / 3, 1000 * numpy.exp(step * (mels - 15)))
    hertz = numpy.linspace(0, rate / 2, bins)
    corners = (edges[band : band + 3] for band in range(bands))
    return numpy.array([numpy.interp(hertz, it, [0, 2 / (it[2] - it[0]), 0]) for it in corners], "<f4")


def tokens() -> list[bytes]:
    """The vocabulary spells a byte that is not printable as a letter from U+0100 on."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    bytes_of = {chr(byte): byte for byte in plain} | {chr(256 + at): byte for at, byte in enumerate(others)}
    vocabulary = json.loads(download("vocab.json"))
    return [bytes(bytes_of[letter] for letter in token) for token in sorted(vocabulary, key=vocabulary.get)]


def tensors() -> Iterator[bytes]:
    data = download("model.safetensors")
    start = 8 + int.from_bytes(data[:8], "little")
    for name, entry in json.loads(data[8:start]).items():
        if not name.startswith("model."):
            continue
        assert entry["dtype"] == "F32", entry
        first, last = entry["data_offsets"]
        values = numpy.frombuffer(data[start + first : start + last], "<f4").reshape(entry["shape"])
        for old, new in RENAMED.items():
            name = name.replace(old, new)
        is_half = values.ndim > 1 and "positional" not in name
        values = values.reshape(-1, 1) if "conv" in name and name.endswith("bias") else values
        head = numbers(values.ndim, len(name), is_half, *reversed(values.shape))
        yield head + name.encode() + values.astype("<f2" if is_half else "<f4").tobytes()


def model() -> Iterator[bytes]:
    config = json.loads(download("config.json"))
    yield b"lmgg" + numbers(*(config[size] for size in SIZES), 1)
    filters = mel_filters(config["num_mel_bins"])
    yield numbers(*filters.shape) + filters.tobytes()
    vocabulary = tokens()
    yield numbers(len(vocabulary)) + b"".join(numbers(len(token)) + token for token in vocabulary)
    yield from tensors()


if __name__ == "__main__":
    target = Path(sys.argv[1])
    (unfinished := target.with_suffix(".part")).write_bytes(b"".join(model()))
    unfinished.replace(target)
