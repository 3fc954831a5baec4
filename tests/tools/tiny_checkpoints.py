"""A tiny random model of each architecture, in its published layout and in bf16 with the same values."""

import json
import random

from files import CODE_VALUES, numbers, safetensors
from weights import bf16

COMMON = {"vocab_size": 40, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "rms_norm_eps": 0.01}
CONFIGS = {
    "llama": {
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "tie_word_embeddings": True,
        "max_position_embeddings": 600,
        "rope_theta": 5000.0,
        "rope_scaling": {
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 64,
        },
    },
    "qwen3": {
        "num_attention_heads": 3,
        "num_key_value_heads": 1,
        "head_dim": 128,
        "use_sliding_window": True,
        "sliding_window": 19,
        "max_window_layers": 1,
        "max_position_embeddings": 1024,
        "rope_parameters": {
            "rope_type": "yarn",
            "rope_theta": 100.0,
            "factor": 4.0,
            "original_max_position_embeddings": 256,
        },
    },
    "qwen3_moe": {
        "num_attention_heads": 10,
        "num_key_value_heads": 1,
        "num_experts": 6,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": 32,
        "mlp_only_layers": [0],
        "head_dim": 64,
        "rope_theta": 1000.0,
        "rope_scaling": {"type": "linear", "factor": 2.0},
    },
    "gpt_oss": {
        "num_attention_heads": 8,
        "num_key_value_heads": 2,
        "head_dim": 64,
        "num_local_experts": 4,
        "num_experts_per_tok": 2,
        "swiglu_limit": 2.0,
        "sliding_window": 5,
        "layer_types": ["sliding_attention", "full_attention"],
        "max_position_embeddings": 2048,
        "rope_theta": 150000,
        "rope_scaling": {
            "rope_type": "yarn",
            "factor": 32.0,
            "beta_fast": 32.0,
            "beta_slow": 1.0,
            "truncate": False,
            "original_max_position_embeddings": 64,
        },
    },
}
SIX = 7  # its code


def config_of(kind):
    return {"model_type": kind, **COMMON, **CONFIGS[kind]}


class Writer:
    """`form` is "published", "bf16", or "noisy": bf16 with errors that quantising to either format removes."""

    def __init__(self, form):
        self.form = form
        self.tensors = {}

    def floats(self, name, shape, centre, spread):
        draw = random.Random(name)
        count = shape[0] * (shape[1] if len(shape) > 1 else 1)
        self.tensors[name] = bf16(shape, [centre + spread * (2 * draw.random() - 1) for _ in range(count)])

    def grid(self, name, rows, k):
        """Codes with a 6 in each 16, a power of two for each 32, and their values."""
        draw = random.Random(name)
        codes = [int(draw.random() * 16) | (SIX if i % 16 == 0 else 0) for i in range(rows * k)]
        powers = [-5 - (k > 128) - (draw.random() < 0.7) for _ in range(rows * k // 32)]
        values = [CODE_VALUES[code] * 2.0 ** powers[i // 32] for i, code in enumerate(codes)]
        if self.form == "noisy":
            values = [value * (1 if code & SIX == SIX else 1.1) for code, value in zip(codes, values, strict=True)]
        return bytes(low | high << 4 for low, high in zip(codes[::2], codes[1::2], strict=True)), powers, values

    def nvfp4(self, name, n, k):
        packed, powers, values = self.grid(name, n, k)
        if self.form != "published":
            self.tensors[f"{name}.weight"] = bf16([n, k], values)
            return
        shift = 6 + sum(name.encode()) % 5  # so that joined layers differ in their global scales
        scales = bytes((power + shift + 7) << 3 for power in powers for _ in range(2))
        self.tensors[f"{name}.weight"] = "U8", [n, k // 2], packed
        self.tensors[f"{name}.weight_scale"] = "F8_E4M3", [n, k // 16], scales
        self.tensors[f"{name}.weight_scale_2"] = numbers("F32", [], 2.0**-shift)
        self.tensors[f"{name}.input_scale"] = numbers("F32", [], 0.01)

    def mxfp4_stack(self, name, experts, n, k):
        packed, powers, values = self.grid(name, experts * n, k)
        self.floats(f"{name}_bias", [experts, n], 0, 0.5)
        if self.form == "published":
            self.tensors[f"{name}_blocks"] = "U8", [experts, n, k // 32, 16], packed
            self.tensors[f"{name}_scales"] = "U8", [experts, n, k // 32], bytes(power + 127 for power in powers)
        else:
            order = ((e * n + r) * k + c for e in range(experts) for c in range(k) for r in range(n))
            self.tensors[name] = bf16([experts, k, n], [values[i] for i in order])

    def attention(self, name, config):
        hidden, size = config["hidden_size"], config["head_dim"]
        queries, keys = config["num_attention_heads"] * size, config["num_key_value_heads"] * size
        for letter, n, k in ("q", queries, hidden), ("k", keys, hidden), ("v", keys, hidden), ("o", hidden, queries):
            if config["model_type"] == "gpt_oss":
                self.floats(f"{name}.{letter}_proj.weight", [n, k], 0, 1.5 * k**-0.5)
                self.floats(f"{name}.{letter}_proj.bias", [n], 0, 0.3)
            else:
                self.nvfp4(f"{name}.{letter}_proj", n, k)
        if config["model_type"] == "gpt_oss":
            self.floats(f"{name}.sinks", [config["num_attention_heads"]], 2, 2)
        for letter in "qk" if config["model_type"].startswith("qwen3") else "":
            self.floats(f"{name}.{letter}_norm.weight", [size], 1.2, 0.6)

    def dense(self, name, width, hidden):
        for side, n, k in ("gate", width, hidden), ("up", width, hidden), ("down", hidden, width):
            self.nvfp4(f"{name}.{side}_proj", n, k)

    def feed_forward(self, name, config, layer):
        hidden, width = config["hidden_size"], config["intermediate_size"]
        if config["model_type"] == "gpt_oss":
            experts = config["num_local_experts"]
            self.floats(f"{name}.router.weight", [experts, hidden], 0, 0.2)
            self.floats(f"{name}.router.bias", [experts], 0, 0.5)
            self.mxfp4_stack(f"{name}.experts.gate_up_proj", experts, 2 * width, hidden)
            self.mxfp4_stack(f"{name}.experts.down_proj", experts, hidden, width)
        elif config["model_type"] == "qwen3_moe" and layer not in config["mlp_only_layers"]:
            self.floats(f"{name}.gate.weight", [config["num_experts"], hidden], 0, 0.2)
            for expert in range(config["num_experts"]):
                self.dense(f"{name}.experts.{expert}", config["moe_intermediate_size"], hidden)
        else:
            self.dense(name, width, hidden)


def tensors_of(config, form):
    writer = Writer(form)
    hidden = config["hidden_size"]
    for layer in range(config["num_hidden_layers"]):
        name = f"model.layers.{layer}"
        writer.floats(f"{name}.input_layernorm.weight", [hidden], 1, 0.5)
        writer.floats(f"{name}.post_attention_layernorm.weight", [hidden], 1, 0.5)
        writer.attention(f"{name}.self_attn", config)
        writer.feed_forward(f"{name}.mlp", config, layer)
    writer.floats("model.norm.weight", [hidden], 0, 1.7)
    is_tied = config.get("tie_word_embeddings")
    writer.floats("model.embed_tokens.weight", [config["vocab_size"], hidden], 0, 0.25 if is_tied else 1)
    if not is_tied:
        writer.floats("lm_head.weight", [config["vocab_size"], hidden], 0, 0.2)
    return writer.tensors


def write_model(folder, kind, form):
    config = config_of(kind)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.safetensors").write_bytes(safetensors(tensors_of(config, form), format="pt"))
    if form == "published":
        modelopt = {"quant_method": "modelopt", "quant_algo": "NVFP4"}
        config["quantization_config"] = {"quant_method": "mxfp4"} if kind == "gpt_oss" else modelopt
    (folder / "config.json").write_text(json.dumps(config))
    return folder
