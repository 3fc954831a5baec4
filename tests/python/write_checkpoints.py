"""usage: write_checkpoints.py FOLDER

The real writers quantise tiny random models. Beside each checkpoint NAME goes NAME.plain: the same model in float32,
dequantised by the writer's own code, which transformers loads unaided.
"""

import copy
import json
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from tiny_models import tiny_model

CALIBRATION = torch.arange(96)[None]
PROJECTIONS = "_proj.weight", ".w1.weight", ".w2.weight", ".w3.weight"


def write_plain(folder, values):
    """`values` replaces the quantised layers' tensors, but for their biases."""
    plain = folder.with_name(folder.name + ".plain")
    plain.mkdir()
    config = json.loads((folder / "config.json").read_text())
    config.pop("quantization_config", None)
    (plain / "config.json").write_text(json.dumps(config))
    layers = tuple(name.removesuffix(".weight") for name in values)
    stored = {name: each for path in folder.glob("*.safetensors") for name, each in load_file(path).items()}
    kept = {name: each for name, each in stored.items() if name.endswith("bias") or not name.startswith(layers)}
    save_file({name: each.float().contiguous() for name, each in (kept | values).items()}, plain / "model.safetensors")


def compress(tree, preset):
    """By compressed-tensors, every layer whose name ends in a projection's. Gives the compressor."""
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, preset_name_to_scheme
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    scheme = preset_name_to_scheme(preset, [r"re:.*(_proj|\.w[123])$"])
    apply_quantization_config(tree, QuantizationConfig(config_groups={"all": scheme}))
    for module in tree.modules():
        if hasattr(module, "weight_scale"):
            blocks = module.weight.unflatten(1, (-1, scheme.weights.group_size))
            divisor = generate_gparam(blocks.min(), blocks.max()) if preset.startswith("NV") else None
            if divisor is not None:
                module.weight_global_scale.data = divisor
            module.weight_scale.data = calculate_qparams(blocks.amin(-1), blocks.amax(-1), scheme.weights, divisor)[0]
    compressor = ModelCompressor.from_pretrained_model(tree)
    compressor.compress_model(tree)
    return compressor


def linear_tree(matrices):
    """compressed-tensors takes experts as linear layers, under the names that they are stored by."""
    tree = torch.nn.ModuleDict()
    for name, matrix in matrices.items():
        *path, last = name.removesuffix(".weight").split(".")
        parent = tree
        for word in path:
            if word not in parent:
                parent[word] = torch.nn.ModuleDict()
            parent = parent[word]
        parent[last] = torch.nn.Linear(*matrix.shape[::-1], bias=False)
        parent[last].weight = torch.nn.Parameter(matrix.clone(), requires_grad=False)
    return tree


def by_compressed_tensors(folder, family, preset):
    tiny_model(family).save_pretrained(folder)
    stored = load_file(folder / "model.safetensors")
    matrices = {name: stored.pop(name) for name in list(stored) if name.endswith(PROJECTIONS)}
    tree = linear_tree(matrices)
    compressor = compress(tree, preset)
    save_file(stored | tree.state_dict(), folder / "model.safetensors", {"format": "pt"})
    compressor.update_config(folder)
    compressor.decompress_model(tree)
    write_plain(folder, {name: tree.get_parameter(name) for name in matrices})


def by_modelopt(folder, family, fp8_layers=None, smoothed=False):
    import modelopt.torch.quantization as mtq
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    model, settings = tiny_model(family), copy.deepcopy(mtq.NVFP4_DEFAULT_CFG)
    for side in ("weight", "input") if fp8_layers else ():
        settings["quant_cfg"].append({"quantizer_name": f"{fp8_layers}{side}_quantizer", "cfg": {"num_bits": (4, 3)}})
    mtq.quantize(model, settings, lambda calibrated: calibrated(CALIBRATION))
    for name, module in model.named_modules():
        if smoothed and name.endswith("down_proj"):  # what AWQ leaves; its search needs a GPU
            module.input_quantizer._enable_pre_quant_scale = True
            module.input_quantizer.pre_quant_scale = (0.5 + torch.rand(module.in_features)).bfloat16()
    export_hf_checkpoint(model, export_dir=folder)
    stored, values = load_file(folder / "model.safetensors"), {}
    for name, codes in stored.items():
        if name.endswith(".weight") and codes.dtype == torch.float8_e4m3fn:
            values[name] = codes.float() * stored[f"{name}_scale"]
        elif codes.dtype == torch.uint8:
            packed = NVFP4QTensor(torch.Size([len(codes), 2 * codes.shape[1]]), torch.float32, codes)
            scales = {"scale": stored[f"{name}_scale"], "double_scale": stored[f"{name}_scale_2"]}
            smoothing = stored.get(name.removesuffix("weight") + "pre_quant_scale", 1)
            values[name] = packed.dequantize(**scales, block_sizes={-1: 16}) * smoothing
    write_plain(folder, values)


def by_quark(folder, family, scheme):
    from quark.torch import LLMTemplate, ModelQuantizer, export_safetensors
    from quark.torch.utils.llm.model_preparation import preprocess_for_quantization

    quantizer = ModelQuantizer(LLMTemplate.get(family).get_config(scheme))
    model = tiny_model(family).float()
    preprocess_for_quantization(model)  # it makes linear layers of the experts
    model = quantizer.quantize_model(model, [CALIBRATION])
    layers = {name: module for name, module in model.named_modules() if name.endswith("_proj")}
    values = {f"{name}.weight": module.get_quant_weight(module.weight).clone() for name, module in layers.items()}
    export_safetensors(quantizer.freeze(model), folder)
    write_plain(folder, values)


def as_gpt_oss(folder):
    """OpenAI published no writer. The codes are compressed-tensors', and the loader of transformers reads them."""
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    model = tiny_model("gpt_oss")
    model.config.quantization_config = {"quant_method": "mxfp4", "modules_to_not_convert": ["lm_head"]}
    model.config.save_pretrained(folder)
    stored, values = dict(model.state_dict()), {}
    for name in [name for name in stored if name.endswith("_proj")]:
        stack = stored.pop(name).mT
        tree = linear_tree({"all_proj": stack.flatten(0, 1)})
        compress(tree, "MXFP4A16")
        scales = stored[f"{name}_scales"] = tree["all_proj"].weight_scale.data.view(*stack.shape[:2], -1)
        blocks = stored[f"{name}_blocks"] = tree["all_proj"].weight_packed.data.view(*scales.shape, 16)
        values[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    save_file(stored, folder / "model.safetensors", {"format": "pt"})
    write_plain(folder, values)


CHECKPOINTS: dict[str, tuple] = {
    "compressed_tensors_llama": (by_compressed_tensors, "llama", "NVFP4A16"),
    "compressed_tensors_qwen3_moe": (by_compressed_tensors, "qwen3_moe", "NVFP4A16"),
    "compressed_tensors_mixtral": (by_compressed_tensors, "mixtral", "MXFP4A16"),
    "gpt_oss": (as_gpt_oss,),
    "modelopt_llama": (by_modelopt, "llama"),
    "modelopt_llama_awq": (by_modelopt, "llama", None, True),
    "modelopt_llama_fp8_attention": (by_modelopt, "llama", "*self_attn.?_proj."),
    "modelopt_qwen3_moe": (by_modelopt, "qwen3_moe"),
    "quark_llama": (by_quark, "llama", "mxfp4"),
    "quark_qwen3_moe": (by_quark, "qwen3_moe", "mxfp4"),
}

if __name__ == "__main__":
    with torch.no_grad():
        for name, (write, *arguments) in CHECKPOINTS.items():
            if not (Path(sys.argv[1]) / f"{name}.plain").exists():
                write(Path(sys.argv[1]) / name, *arguments)
