"""fp4gen against transformers itself: the recorded logits, and a real model's text and perplexity."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

ROOT = Path(__file__).resolve().parents[3]
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
PASSAGE = (
    "A river begins as rain that falls on high ground. The water runs downhill in small streams, which join one "
    "another until they form a channel wide enough for boats. Along the way it wears down the rock and carries sand "
    "and clay to the sea. Where the land is flat the current slows, the mud settles, and farmers find the richest "
    "soil. For that reason many of the oldest cities in the world stand on the banks of great rivers."
)


@pytest.fixture(scope="module")
def folder():
    return snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "model.safetensors"])


def through_nvfp4(weights, peak):
    blocks = weights.reshape(-1, 16)
    global_scale = peak / 2688
    steps = (blocks.abs().amax(1, keepdim=True) / (6 * global_scale)).to(torch.float8_e4m3fn).float() * global_scale
    sizes = (blocks / steps).nan_to_num().abs()
    below, above = (torch.bucketize(sizes, (E2M1[1:] + E2M1[:-1]) / 2, right=right) for right in (False, True))
    return (E2M1[torch.where(below % 2 == 0, below, above)] * blocks.sign() * steps).reshape(weights.shape)


def perplexity(logits, ids):
    return torch.nn.functional.cross_entropy(logits[:-1], torch.tensor(ids[1:])).exp().item()


@torch.no_grad()
@pytest.mark.parametrize("options", [[], ["--quantize", "nvfp4"]])
def test_perplexity(folder, options, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for layer in model.model.layers if options else []:
        attention, mlp = layer.self_attn, layer.mlp
        apart = attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj
        for joined in [attention.q_proj, attention.k_proj, attention.v_proj], *([one] for one in apart):
            peak = max(one.weight.abs().max() for one in joined)
            for one in joined:
                one.weight.copy_(through_nvfp4(one.weight, peak))
    ids = Tokenizer.from_file(f"{folder}/tokenizer.json").encode(PASSAGE).ids
    command = [f"{ROOT}/build/fp4gen", folder, "--ids", ",".join(map(str, ids)), "--steps", "0", *options]
    subprocess.run([*command, "--logits", tmp_path / "logits"], check=True)
    ours = perplexity(load_file(tmp_path / "logits")["logits"], ids)
    theirs = perplexity(model(torch.tensor([ids])).logits[0], ids)
    print(f"{len(ids)} tokens {options}: fp4gen {ours:.3f}, transformers {theirs:.3f}")
    assert ours == pytest.approx(theirs, rel=0.02)


def test_text(folder):
    question = "<|im_start|>user\nWhat is the capital of France?<|im_end|>\n<|im_start|>assistant\n"
    command = [sys.executable, f"{ROOT}/tools/fp4gen/text.py", folder, question, "--quantize=nvfp4", "--steps=12"]
    assert "Paris" in subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


@torch.no_grad()
def test_the_record_is_what_transformers_computes(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tests/tools")
    import record_logits

    records = json.loads(record_logits.RECORD.read_text())
    for kind in record_logits.CONFIGS:
        model, record = record_logits.open_model(kind, tmp_path / kind), records[kind]
        logits, _ = record_logits.forward(model, record["prompt"])
        for row, wanted in record["logits"].items():
            assert logits[int(row)].tolist() == pytest.approx(wanted, abs=1e-3)
        assert record_logits.continuation(model, record["prompt"]) == record["steps"]
