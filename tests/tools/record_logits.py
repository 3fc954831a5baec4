"""usage: python tests/tools/record_logits.py
Rewrites tiny_logits.json with what transformers computes, in float32, for the models of tiny_checkpoints.py."""

import json
import random
import tempfile
from pathlib import Path

import torch
import transformers
from tiny_checkpoints import CONFIGS, write_model

RECORD = Path(__file__).with_name("tiny_logits.json")
# Llama's steps cross the context at which attention starts to split its keys.
PROMPT_LENGTHS = {"llama": 509, "qwen3": 37, "qwen3_moe": 21, "gpt_oss": 37}
STEPS = 10
RECORDED_ROWS = 20
# No choice of an expert or a token is closer than this, so rounding decides none.
MARGIN = 0.08


def gap(logits, chosen):
    best = logits.topk(chosen + 1).values
    return (best[..., -2] - best[..., -1]).min().item()


def forward(model, ids):
    """The logits, and whether each router's choice is clear."""
    top_k = getattr(model.config, "num_experts_per_tok", 0)
    output = model(torch.tensor([ids]), **({"output_router_logits": True} if top_k else {}))
    return output.logits[0], not top_k or all(gap(layer, top_k) > MARGIN for layer in output.router_logits)


def continuation(model, prompt):
    ids = list(prompt)
    for _ in range(STEPS):
        logits, is_clear = forward(model, ids)
        if not is_clear or gap(logits[-1], 1) < MARGIN:
            return None
        ids.append(int(logits[-1].argmax()))
    return ids[len(prompt) :] if len(set(ids[len(prompt) :])) > 2 else None


def open_model(kind, folder):
    return transformers.AutoModelForCausalLM.from_pretrained(
        write_model(folder, kind, "bf16"), dtype=torch.float32, attn_implementation="eager"
    )


def record(kind, folder):
    model = open_model(kind, folder)
    draw = random.Random(kind)
    length = PROMPT_LENGTHS[kind]
    prompt: list[int] = []
    steps = None
    while not steps:
        del prompt[length - 6 :]
        while len(prompt) < length:
            prompt.append(draw.randrange(model.config.vocab_size))
            if hasattr(model.config, "num_experts_per_tok") and not forward(model, prompt)[1]:
                prompt.pop()
        steps = continuation(model, prompt)
    logits = forward(model, prompt)[0]
    rows = [i * (length - 1) // (RECORDED_ROWS - 1) for i in range(RECORDED_ROWS)]
    return {
        "prompt": prompt,
        "steps": steps,
        "logits": {row: [round(x, 3) for x in logits[row].tolist()] for row in rows},
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        records = {kind: record(kind, Path(scratch, kind)) for kind in CONFIGS}
    text = json.dumps({"transformers": transformers.__version__, **records}, separators=(",", ":"))
    RECORD.write_text(text.replace("],", "],\n").replace("},", "},\n") + "\n")
