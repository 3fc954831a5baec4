"""Against transformers on the dequantised weights."""

import json
import shutil

import libfp4
import pytest
import torch
from safetensors.torch import load_file, save_file
from support import CHECKPOINTS, DEVICE, assert_near, both_formats
from tiny_models import tiny_model
from transformers import AutoModelForCausalLM
from write_checkpoints import CHECKPOINTS as WRITTEN

PROMPT = torch.arange(3, 96, 4, device=DEVICE)[None]
GREEDY = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}


def plain(name):
    return AutoModelForCausalLM.from_pretrained(CHECKPOINTS / f"{name}.plain", dtype=torch.float32).to(DEVICE)


def count(model, kind):
    return sum(isinstance(module, kind) for module in model.modules())


@torch.no_grad()
def assert_same_logits(model, reference, error=0.02):
    """For every token or, with experts, for most: rounding can tip a router's near tie, and change a token wholly."""
    got, want = model(PROMPT).logits[0].float(), reference(PROMPT).logits[0].float()
    errors = (got - want).norm(dim=1) / want.norm(dim=1)
    assert errors.quantile(0.75 if any("experts" in name for name, _ in model.named_modules()) else 1) <= error


@pytest.mark.parametrize("name", WRITTEN)
def test_checkpoint(name):
    model, report = libfp4.from_pretrained(CHECKPOINTS / name, dtype=torch.float32, output_loading_info=True)
    assert not any(report.values())
    assert_same_logits(model, plain(name))
    wide_matrices = [key for key, each in model.named_parameters() if each.dim() > 1 and "_proj" in key]
    assert all("self_attn" in key for key in wide_matrices)
    assert bool(wide_matrices) == (name in ("gpt_oss", "modelopt_llama_fp8_attention"))
    assert count(model, libfp4.FeedForward) == (0 if "awq" in name else 2)


@pytest.mark.parametrize("name", ["modelopt_llama", "gpt_oss"])
def test_generate(name):
    model = libfp4.from_pretrained(CHECKPOINTS / name)
    assert (model.dtype, model.device.type) == (torch.bfloat16, DEVICE)
    text = model.generate(PROMPT, **GREEDY)
    logits = plain(name)(text).logits[0, -5:-1]
    assert (logits.amax(1) - logits.gather(1, text[0, -4:, None])[:, 0]).max() < 0.1  # its choice, or a near tie


@pytest.mark.parametrize("name", ["modelopt_llama", "modelopt_qwen3_moe"])
def test_quantized_activations(name):
    settings = libfp4.Fp4Config(quantize_activations=True)
    model = libfp4.from_pretrained(CHECKPOINTS / name, settings, dtype=torch.float32)
    stored = load_file(CHECKPOINTS / name / "model.safetensors")["model.layers.0.self_attn.o_proj.input_scale"]
    assert model.model.layers[0].self_attn.o_proj.input_scale.item() == stored.item()
    assert_same_logits(model, plain(name), 0.6)
    with pytest.raises(AssertionError):
        assert_same_logits(model, plain(name))


def test_a_model_compiles_whole_and_refuses_gradients():
    model = libfp4.from_pretrained(CHECKPOINTS / "modelopt_qwen3_moe", dtype=torch.float32, num_hidden_layers=1)
    assert_same_logits(torch.compile(model, fullgraph=True, backend="eager"), model, 1e-3)
    with pytest.raises(NotImplementedError, match="libfp4 is for inference"):
        model(PROMPT, labels=PROMPT).loss.backward()


def fake_quantized(model, fp4_format):
    for name, parameter in model.named_parameters():
        if "bias" not in name and any(word in name for word in ("_proj", "dense", "query_key_value")):
            matrices = parameter.mT if model.config.model_type == "gpt_oss" and parameter.dim() == 3 else parameter
            sides = [matrices]
            if "gate_up" in name:
                sides = [matrices[:, ::2], matrices[:, 1::2]] if matrices is not parameter else matrices.chunk(2, 1)
            for side in sides:
                side.copy_(libfp4.quantize(side, fp4_format).dequantize())
    return model


@both_formats
@pytest.mark.parametrize("family", ["llama", "qwen3_moe", "gpt_oss", "gemma2", "gpt_neox"])
def test_quantizing_in_memory_and_while_loading(tmp_path, family, fp4_format):
    tiny_model(family).save_pretrained(tmp_path)
    in_memory, reference = (AutoModelForCausalLM.from_pretrained(tmp_path, dtype=torch.float32) for _ in range(2))
    libfp4.quantize_model(in_memory.to(DEVICE), fp4_format)
    loaded = libfp4.from_pretrained(tmp_path, fp4_format, dtype=torch.float32)
    assert count(in_memory, torch.nn.Linear) == count(loaded, torch.nn.Linear) == 1  # the head
    assert_same_logits(in_memory, fake_quantized(reference.to(DEVICE).requires_grad_(False), fp4_format))
    assert_same_logits(loaded, in_memory, 0)


def test_skipping_and_saving(tmp_path):
    model = libfp4.quantize_model(tiny_model("llama"), libfp4.Fp4Config("nvfp4", skip=["self_attn", "layers.1"]))
    assert (count(model, libfp4.Linear), count(model, libfp4.FeedForward)) == (0, 1)
    with pytest.raises(ValueError, match="not serializable"):
        model.save_pretrained(tmp_path)


def test_a_failed_quantization_leaves_the_model_whole():
    model = tiny_model("llama")
    model.model.layers[1].mlp.down_proj.weight[3, 3] = torch.nan
    with pytest.raises(ValueError, match="layers.1.mlp.down_proj.weight' holds NaN"):
        libfp4.quantize_model(model)
    assert count(model, torch.nn.Linear) == 15
    assert not hasattr(model.config, "quantization_config")


def test_the_reader_joins_layers():
    checkpoint = libfp4.Checkpoint(CHECKPOINTS / "compressed_tensors_llama")
    names = [f"model.layers.1.self_attn.{name}_proj" for name in "qkv"]
    assert checkpoint.layers[names[1]] == ("nvfp4", "compressed-tensors", (32, 64), None)
    stored, joined = (
        load_file(CHECKPOINTS / "compressed_tensors_llama.plain/model.safetensors"),
        checkpoint.weights(*names),
    )
    assert_near(joined.dequantize(), torch.cat([stored[f"{name}.weight"] for name in names]))
    assert torch.equal(joined.bias, torch.cat([stored[f"{name}.bias"] for name in names]))


LAYER = "model.layers.1.self_attn.q_proj"
DAMAGE = {
    "global scale": lambda tensors, config: tensors[f"{LAYER}.weight_scale_2"].zero_(),
    "weight_scale": lambda tensors, config: tensors.pop(f"{LAYER}.weight_scale"),
    "has no bias": lambda tensors, config: tensors.pop(f"{LAYER}.bias"),
    "config.json makes it": lambda tensors, config: config.update(intermediate_size=128),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_checkpoint_is_refused(tmp_path, message):
    folder = shutil.copytree(CHECKPOINTS / "modelopt_llama", tmp_path / "model")
    tensors = {name: each.clone() for name, each in load_file(folder / "model.safetensors").items()}
    config = json.loads((folder / "config.json").read_text())
    DAMAGE[message](tensors, config)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match=message):
        libfp4.from_pretrained(folder)


def test_a_wide_checkpoint_needs_a_format():
    with pytest.raises(ValueError, match="has no FP4 layers"):
        libfp4.from_pretrained(CHECKPOINTS / "modelopt_llama.plain")
