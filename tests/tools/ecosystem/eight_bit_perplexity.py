"""What FP4_ALLOW_8_BITS costs a Llama model in perplexity, if every product of its layers takes it up.

usage: eight_bit_perplexity.py MODEL_FOLDER TEXT_FILE

It emulates the roundings of docs/formats.md in numpy, on the text's first 4096 tokens in windows of 1024. Sums and all
else are float32, and the head is not quantised. It needs numpy and tokenizers<1, and bf16 weights with plain RoPE.
"""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from tokenizers import Tokenizer

TOKENS, WINDOW, STAGE = 4096, 1024, 256
Array: TypeAlias = NDArray[Any]
Rounding: TypeAlias = Callable[[Array], Array]


def round_to(x: Array, fraction_bits: int, least_exponent: int, most: float) -> Array:
    shift = fraction_bits - np.maximum(np.frexp(x)[1] - 1, least_exponent)
    return np.clip(np.ldexp(np.rint(np.ldexp(x, shift)), -shift), -most, most)


def e4m3(x: Array) -> Array:
    return round_to(x, 3, -6, 448)


def e2m1(x: Array) -> Array:
    return round_to(x, 1, 0, 6)


def blocks_of(x: Array, length: int) -> tuple[Array, Array]:
    """The blocks, and each one's largest magnitude."""
    blocks = x.reshape(len(x), -1, length)
    return blocks, np.abs(blocks).max(-1, keepdims=True)


def round_activations(x: Array, length: int) -> Array:
    blocks, peak = blocks_of(x, length)
    fraction, exponent = np.frexp(peak)
    shift = np.maximum(exponent - 9 + (fraction > 0.875), -126)
    return np.ldexp(e4m3(np.ldexp(blocks, -shift)), shift).reshape(x.shape)


def mxfp4(weights: Array) -> Array:
    blocks, peak = blocks_of(weights, 32)
    fraction, exponent = np.frexp(peak)
    shift = exponent - 3 + (fraction >= 0.875)
    return np.ldexp(e2m1(np.ldexp(blocks, -shift)), shift).reshape(weights.shape)


def nvfp4(weights: Array, to_8_bits: bool = False) -> Array:
    blocks, peak = blocks_of(weights, 16)
    multiplier = peak.max() / 2688
    scales = e4m3(peak / (6 * multiplier))
    values = scales * e2m1(blocks / (np.where(scales > 0, scales, np.inf) * multiplier))
    for first in range(0, scales.shape[1] if to_8_bits else 0, STAGE // 16):
        stage = np.s_[:, first : first + STAGE // 16]
        divisor = np.where(scales[stage].max(1, keepdims=True) < 2, 6 / 128, 6)
        values[stage] = e4m3(values[stage] / divisor) * divisor
    return (values * multiplier).reshape(weights.shape)


def read_tensors(path: Path) -> dict[str, Array]:
    data = path.read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    tensors = {}
    for name, entry in json.loads(data[8:start]).items():
        if name != "__metadata__":
            assert entry["dtype"] == "BF16", name
            halves = np.frombuffer(data, np.uint16, int(np.prod(entry["shape"])), start + entry["data_offsets"][0])
            tensors[name] = (halves.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])
    return tensors


def attend(config: dict[str, Any], projected: Array) -> Array:
    heads, kv_heads, count = config["num_attention_heads"], config["num_key_value_heads"], len(projected)
    q, k, v = np.split(projected.reshape(count, heads + 2 * kv_heads, -1).swapaxes(0, 1), [heads, heads + kv_heads])
    size = q.shape[-1]
    angles = np.tile(np.outer(np.arange(count), config["rope_theta"] ** (-np.arange(0, size, 2) / size)), 2)
    signs = np.repeat([-1, 1], size // 2)
    q, k = ((x * np.cos(angles) + np.roll(x, size // 2, -1) * signs * np.sin(angles)).astype("f") for x in (q, k))
    future = np.triu(np.full((count, count), -np.inf, np.float32), 1)
    mixed = []
    for head in range(heads):
        scores = q[head] @ k[head * kv_heads // heads].T / size**0.5 + future
        scores = np.exp(scores - scores.max(1, keepdims=True))
        mixed.append(scores @ v[head * kv_heads // heads] / scores.sum(1, keepdims=True))
    return np.concatenate(mixed, 1)


def perplexity(config: dict[str, Any], tensors: dict[str, Array], ids: Array, of_b: Rounding, of_a: Rounding) -> float:
    def normed(x: Array, name: str) -> Array:
        return x / np.sqrt((x * x).mean(1, keepdims=True) + config["rms_norm_eps"]) * tensors[f"{name}.weight"]

    def product(x: Array, *names: str) -> Array:
        return of_a(x) @ of_b(np.concatenate([tensors[f"{name}_proj.weight"] for name in names])).T

    embedding = tensors["model.embed_tokens.weight"]
    x = embedding[ids.ravel()]
    for layer in (f"model.layers.{index}" for index in range(config["num_hidden_layers"])):
        projected = product(normed(x, f"{layer}.input_layernorm"), *(f"{layer}.self_attn.{side}" for side in "qkv"))
        mixed = np.concatenate([attend(config, window) for window in np.split(projected, len(ids))])
        x += product(mixed, f"{layer}.self_attn.o")
        gate, up = (product(normed(x, f"{layer}.post_attention_layernorm"), f"{layer}.mlp.{s}") for s in ("gate", "up"))
        x += product(gate * (1 + np.tanh(gate / 2)) / 2 * up, f"{layer}.mlp.down")
    losses = []
    for window, rows in zip(ids, np.split(normed(x, "model.norm"), len(ids)), strict=True):
        logits = rows[:-1] @ tensors.get("lm_head.weight", embedding).T
        logits -= logits.max(1, keepdims=True)
        losses.append(np.log(np.exp(logits).sum(1)) - logits[np.arange(len(logits)), window[1:]])
    return float(np.exp(np.mean(losses)))


CASES: dict[str, tuple[Rounding, Rounding]] = {
    "bf16 weights": (np.asarray, np.asarray),
    "MXFP4": (mxfp4, np.asarray),
    "MXFP4, a scale for 32 values": (mxfp4, lambda x: round_activations(x, 32)),
    "MXFP4, a scale for a row": (mxfp4, lambda x: round_activations(x, x.shape[1])),
    "NVFP4": (nvfp4, np.asarray),
    "NVFP4 as E4M3, a scale for a row": (lambda w: nvfp4(w, True), lambda x: round_activations(x, x.shape[1])),
}


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    folder, text = map(Path, sys.argv[1:])
    ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(" ".join(text.read_text().split())).ids
    if len(ids) < TOKENS:
        sys.exit(f"the text has only {len(ids)} tokens")
    model = json.loads((folder / "config.json").read_text()), read_tensors(folder / "model.safetensors")
    for name, roundings in CASES.items():
        print(f"{perplexity(*model, np.reshape(ids[:TOKENS], (-1, WINDOW)), *roundings):.2f}  {name}", flush=True)


if __name__ == "__main__":
    main()
