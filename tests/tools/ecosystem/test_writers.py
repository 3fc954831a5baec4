"""Real writers quantise the first layer of a real model; our reading of their files must match their own."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

BUILD = Path(os.environ.get("FP4_BUILD") or Path(__file__).resolve().parents[3] / "build")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CALIBRATION = torch.arange(100, 132)[None]
# A writer that divides by its global scale, or multiplies in another order, rounds differently.
FLOAT32_ROUNDING = 2**-22


@pytest.fixture
def model():
    return AutoModelForCausalLM.from_pretrained(MODEL, num_hidden_layers=1, dtype=torch.bfloat16).requires_grad_(False)


def linear_layers(model):
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


def fp4run(*arguments):
    done = subprocess.run([BUILD / "fp4run", "--json", *arguments], stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout)["layers"]


def assert_read_alike(path, writer, format_name, theirs, originals, tolerance=0.0):
    assert theirs
    wider = [] if "fp4" in format_name else ["--all"]
    listed = fp4run("inspect", path, *wider)
    found = {layer["name"]: (layer["writer"], layer["format"]) for layer in listed if layer["format"] != "bf16"}
    assert found == dict.fromkeys(theirs, (writer, format_name))
    if not wider:
        assert all(layer["checked"] and not layer["mismatch"] for layer in fp4run("check", path, "--quick"))
    subprocess.run([BUILD / "fp4run", "dequantize", path, "-o", path.parent / "ours", *wider], check=True)
    written = load_file(path.parent / "ours")
    for name in theirs:
        ours = written[name]
        torch.testing.assert_close(ours, theirs[name].float(), rtol=tolerance, atol=0)
        assert (ours - originals[name]).norm() < 0.2 * originals[name].norm(), "these are not the model's weights"


def weights_of(model):
    return {name: module.weight.detach().float().clone() for name, module in linear_layers(model).items()}


@pytest.mark.parametrize("fp4_format", ["nvfp4", "mxfp4"])
def test_compressed_tensors(model, tmp_path, fp4_format):
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    originals = weights_of(model)
    scheme = preset_name_to_scheme(f"{fp4_format.upper()}A16", ["Linear"])
    apply_quantization_config(model, QuantizationConfig(config_groups={"all": scheme}, ignore=["lm_head"]))
    for module in linear_layers(model).values():
        blocks = module.weight.unflatten(1, (-1, scheme.weights.group_size))
        divisor = generate_gparam(blocks.min(), blocks.max()) if fp4_format == "nvfp4" else None
        if divisor is not None:
            module.weight_global_scale.data = divisor
        module.weight_scale.data = calculate_qparams(blocks.amin(-1), blocks.amax(-1), scheme.weights, divisor)[0]
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(tmp_path / "model", max_shard_size="1MB")
    assert (tmp_path / "model/model.safetensors.index.json").exists()
    compressor.decompress_model(model)
    tolerance = 2**-8 if fp4_format == "nvfp4" else 0  # it gives bfloat16
    assert_read_alike(tmp_path / "model", "compressed-tensors", fp4_format, weights_of(model), originals, tolerance)


def export_by_modelopt(model, folder, recipe):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint

    mtq.quantize(model, getattr(mtq, recipe), lambda calibrated: calibrated(CALIBRATION))
    export_hf_checkpoint(model, export_dir=folder)
    return load_file(folder / "model.safetensors")


@pytest.mark.parametrize("swizzled", [None, False, True])
def test_modelopt(model, tmp_path, swizzled):
    from modelopt.torch.export.unified_export_hf import _postprocess_safetensors
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    originals, folder = weights_of(model), tmp_path / "model"
    stored = export_by_modelopt(model, folder, "NVFP4_DEFAULT_CFG")
    assert all(f"{name}.input_scale" in stored for name in originals)
    theirs = {
        name: NVFP4QTensor(weight.shape, torch.float32, stored[f"{name}.weight"]).dequantize(
            scale=stored[f"{name}.weight_scale"], double_scale=stored[f"{name}.weight_scale_2"], block_sizes={-1: 16}
        )
        for name, weight in originals.items()
    }
    if swizzled is not None:  # some of these layers' shapes fit both layouts, and the others settle it
        settings = json.loads((folder / "config.json").read_text())["quantization_config"]
        choices = {"enable_swizzle_layout": swizzled, "enable_layerwise_quant_metadata": True}
        _postprocess_safetensors(folder, hf_quant_config=settings, padding_strategy="row_col", **choices)
    assert_read_alike(folder, "ModelOpt", "nvfp4", theirs, originals, FLOAT32_ROUNDING)


def test_modelopt_fp8(model, tmp_path):
    originals = weights_of(model)
    stored = export_by_modelopt(model, tmp_path / "model", "FP8_DEFAULT_CFG")
    theirs = {name: stored[f"{name}.weight"].float() * stored[f"{name}.weight_scale"] for name in originals}
    assert_read_alike(tmp_path / "model", "ModelOpt", "fp8", theirs, originals)


@pytest.mark.parametrize("fp4_format", ["nvfp4", "mxfp4"])
def test_quark(model, tmp_path, fp4_format):
    from quark.torch import LLMTemplate, ModelQuantizer, export_safetensors

    originals = weights_of(model)
    quantizer = ModelQuantizer(LLMTemplate.get("llama").get_config(fp4_format))
    model = quantizer.quantize_model(model.float(), [CALIBRATION])
    theirs = {name: module.get_quant_weight(module.weight).clone() for name, module in linear_layers(model).items()}
    export_safetensors(quantizer.freeze(model), tmp_path / "model")
    assert_read_alike(tmp_path / "model", "Quark", fp4_format, theirs, originals, FLOAT32_ROUNDING)


@pytest.mark.parametrize("format_name", ["nvfp4", "mxfp8"])
def test_comfy_kitchen(model, tmp_path, format_name):
    from comfy_kitchen.tensor import QuantizedTensor

    originals, theirs = weights_of(model), {}
    stored: dict[str, torch.Tensor] = {}
    for name, weight in originals.items():
        quantized = QuantizedTensor.from_float(weight, f"TensorCore{format_name.upper()}Layout")
        theirs[name] = quantized.dequantize()
        stored |= quantized.state_dict(f"{name}.weight")
        stored[f"{name}.comfy_quant"] = torch.tensor(list(json.dumps({"format": format_name}).encode())).byte()
    path = tmp_path / "model.safetensors"
    save_file(stored, path)
    assert_read_alike(path, "ComfyUI", format_name, theirs, originals, FLOAT32_ROUNDING)


@pytest.mark.parametrize("swizzled", [False, True])
@pytest.mark.parametrize("format_name", ["nvfp4", "mxfp4", "mxfp8"])
def test_torchao(model, tmp_path, format_name, swizzled):
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor
    from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict

    def quantize(weight):
        if format_name == "nvfp4":
            return NVFP4Tensor.to_nvfp4(weight, 16, weight.abs().max() / 2688, is_swizzled_scales=swizzled)
        elements = torch.float4_e2m1fn_x2 if format_name == "mxfp4" else torch.float8_e4m3fn
        return MXTensor.to_mx(weight, elements, is_swizzled_scales=swizzled)

    originals = weights_of(model)
    originals["experts"] = torch.stack([originals[f"model.layers.0.mlp.{side}_proj"][:200] for side in ("gate", "up")])
    quantized = {name: quantize(weight) for name, weight in originals.items()}
    stored, metadata = flatten_tensor_state_dict({f"{name}.weight": each for name, each in quantized.items()})
    save_file(stored, tmp_path / "model.safetensors", metadata)
    theirs = {name: each.dequantize(torch.float32) for name, each in quantized.items()}
    assert_read_alike(tmp_path / "model.safetensors", "torchao", format_name, theirs, originals, FLOAT32_ROUNDING)


def mlx_quantize(weight, fp4_format):
    import mlx.core as mx
    import mlx.nn

    linear = mlx.nn.Linear(*reversed(weight.shape), bias=False)
    linear.weight = mx.array(weight.numpy())
    layer = linear.to_quantized(mode=fp4_format)
    values = mx.dequantize(layer.weight, layer.scales, mode=fp4_format, dtype=mx.float32)
    return layer.parameters(), torch.from_numpy(np.array(values))


@pytest.mark.parametrize("fp4_format", ["nvfp4", "mxfp4"])
def test_mlx(model, tmp_path, fp4_format):
    import mlx.core as mx

    originals, theirs = weights_of(model), {}
    stored: dict[str, mx.array] = {}
    for name, weight in originals.items():
        parameters, theirs[name] = mlx_quantize(weight, fp4_format)
        stored |= {f"{name}.{key}": value for key, value in parameters.items() if value is not None}
    mx.save_safetensors(str(tmp_path / "model.safetensors"), stored)
    assert_read_alike(tmp_path / "model.safetensors", "MLX", fp4_format, theirs, originals)


def gguf_nvfp4(weight):
    """The gguf package dequantises NVFP4 and has no quantiser for it, so MLX's codes are put in its order."""
    parameters, _ = mlx_quantize(weight, "nvfp4")
    pairs = np.array(parameters["weight"]).view(np.uint8)
    halves = np.stack([pairs & 15, pairs >> 4], -1).reshape(len(weight), -1, 4, 2, 8)
    codes = (halves[..., 0, :] | halves[..., 1, :] << 4).reshape(len(weight), -1, 32)
    return np.concatenate([np.array(parameters["scales"]).reshape(len(weight), -1, 4), codes], -1).reshape(
        len(weight), -1
    )


@pytest.mark.parametrize("fp4_format", ["nvfp4", "mxfp4"])
@pytest.mark.parametrize("split", [0, 20])
def test_gguf(model, tmp_path, fp4_format, split):
    import gguf

    originals, theirs, kind = weights_of(model), {}, gguf.GGMLQuantizationType[fp4_format.upper()]
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama", split_max_tensors=split)
    writer.add_token_list(["a", "层"])
    for name, weight in originals.items():
        blocks = gguf_nvfp4(weight) if fp4_format == "nvfp4" else gguf.quantize(weight.numpy(), kind)
        writer.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)
        theirs[name] = torch.from_numpy(gguf.dequantize(blocks, kind))
    for other, (_, size) in gguf.GGML_QUANT_SIZES.items():
        if other.name not in ("NVFP4", "MXFP4"):
            writer.add_tensor(other.name, np.zeros((64, size), np.uint8), raw_dtype=other)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    assert_read_alike(max(tmp_path.glob("*.gguf")), "GGUF", fp4_format, theirs, originals)


def test_gpt_oss_against_the_loader_of_transformers(model, tmp_path):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    mlp = model.model.layers[0].mlp
    experts = torch.stack([mlp.gate_proj.weight, mlp.up_proj.weight]).float()
    parameters, _ = mlx_quantize(experts.flatten(0, 1), "mxfp4")
    scales = torch.from_numpy(np.array(parameters["scales"])).view(2, experts.shape[1], -1)
    blocks = torch.from_numpy(np.array(parameters["weight"]).view(np.uint8)).view(*scales.shape, 16)
    save_file({"gate_up_proj_blocks": blocks, "gate_up_proj_scales": scales}, tmp_path / "model.safetensors")
    theirs = {"gate_up_proj": convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2)}
    assert_read_alike(tmp_path / "model.safetensors", "gpt-oss", "mxfp4", theirs, {"gate_up_proj": experts})


def test_a_case_from_safetensors_with_its_own_fp4_types(tmp_path):
    a = torch.randn(3, 32).bfloat16()
    case = {
        "a": a,
        "b": torch.full((2, 16), 0x55, dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "b_scale": torch.tensor([[0.5], [4]]).to(torch.float8_e8m0fnu),
    }
    save_file(case, tmp_path / "case", {"format": "mxfp4", "out": "f32"})
    subprocess.run([BUILD / "fp4run", "run", tmp_path / "case", "-o", tmp_path / "out"], check=True)
    torch.testing.assert_close(
        load_file(tmp_path / "out")["c"], a.float().sum(1, keepdim=True) * torch.tensor([1.5, 12])
    )
