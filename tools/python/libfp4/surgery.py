"""Recognises the modules of a transformers model, and puts ours in their place."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from transformers.models.llama.modeling_llama import LlamaMLP, LlamaRMSNorm

from .functions import quantize
from .modules import FeedForward, Linear
from .operands import Gate, Quantizer, Weights

# An Experts module's parameters, and the matrices that each one holds.
EXPERT_ROLES = {"gate_up_proj": ("gate", "up"), "up_proj": ("up",), "down_proj": ("down",)}
ROUTER_NAMES = "gate", "router", "shared_expert_gate"


class Smoothing(nn.Module):
    """A checkpoint's pre_quant_scale."""

    def __init__(self, factors: Tensor) -> None:
        super().__init__()
        self.register_buffer("factors", factors)

    def forward(self, x: Tensor) -> Tensor:
        return (x * self.factors).to(x.dtype)


def runs_like(module: nn.Module, known: type[nn.Module]) -> bool:
    """transformers copies one forward method into many models' classes."""
    ours, theirs = known.forward.__code__, getattr(type(module).forward, "__code__", None)
    return all(getattr(ours, part) == getattr(theirs, part, None) for part in ("co_code", "co_names", "co_consts"))


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) and type(module).forward is nn.Linear.forward


def is_experts(module: nn.Module) -> bool:
    """Whether it has transformers' common form of experts, and nothing more."""
    known = {name + suffix for name in EXPERT_ROLES for suffix in ("", "_bias")}
    return hasattr(module, "is_transposed") and hasattr(module, "has_gate") and set(module.state_dict()) <= known


def matrix_names(module: nn.Module) -> list[str]:
    if isinstance(module, nn.Linear):
        return ["weight"]
    return ["gate_up_proj" if module.has_gate else "up_proj", "down_proj"]


def bias_name(matrix_name: str) -> str:
    return "bias" if matrix_name == "weight" else f"{matrix_name}_bias"


def oriented(module: nn.Module, matrices: Tensor) -> Tensor:
    """From the module's order of dimensions to (..., n, k), or back."""
    return matrices.mT if getattr(module, "is_transposed", False) else matrices


def split_roles(module: nn.Module, name: str, values: Tensor, dimension: int = -2) -> dict[str, Tensor]:
    if name != "gate_up_proj":
        return {name.removesuffix("_proj"): values}
    if module.is_concatenated:
        return dict(zip(("gate", "up"), values.chunk(2, dimension), strict=True))
    return dict(zip(("gate", "up"), values.unflatten(dimension, (-1, 2)).unbind(dimension), strict=True))


# ---- Activations ----


def _apply(gate: Gate, x: Tensor, up: Tensor | None) -> Tensor:
    limited = x.clamp(max=gate.limit)
    activated = {
        "silu": limited * (gate.alpha * limited).sigmoid(),
        "gelu_tanh": nn.functional.gelu(limited, approximate="tanh"),
        "relu2": limited.relu().square(),
        "silu_then_limit": (x * (gate.alpha * x).sigmoid()).clamp(max=gate.limit),
    }[gate.activation]
    return activated if up is None else activated * (up.clamp(-gate.limit, gate.limit) + gate.offset)


def _matching_gate(module: nn.Module, theirs: Callable[[Tensor, Tensor], Tensor], is_gated: bool) -> Gate | None:
    """Models name their activations in many ways, so the module's own code is tried against each that we have."""

    def setting(name: str, default: float) -> float:
        values = (getattr(module, prefix + name, None) for prefix in ("", "swiglu_"))
        return next((float(value) for value in values if isinstance(value, int | float) and value), default)

    alpha, limit = setting("alpha", 1.0), setting("limit", torch.inf)
    candidates = Gate(), Gate("gelu_tanh"), Gate("relu2"), Gate("silu", alpha, limit, 1.0 if is_gated else 0.0)
    steps = torch.logspace(-2, 4, 32, dtype=torch.float32, device="cpu")
    x, up = torch.meshgrid(*[torch.cat([-steps, steps])] * 2, indexing="ij")
    wanted = theirs(x.clone(), up.clone())
    for gate in *candidates, Gate("silu", alpha, limit), Gate("silu_then_limit", alpha, limit):
        ours = _apply(gate, x, up if is_gated else None)
        if ((ours - wanted).abs() <= 1e-5 * ours.abs() + 1e-6 * (1 + up.abs() if is_gated else 1)).all():
            return gate
    return None


def experts_gate(module: nn.Module) -> Gate | None:
    def theirs(x: Tensor, up: Tensor) -> Tensor:
        if not module.has_gate:
            return module.act_fn(x)
        return module._apply_gate(torch.stack([x, up], -2 if module.is_concatenated else -1).flatten(-2))

    return _matching_gate(module, theirs, module.has_gate)


# ---- Quantising ----


def quantizable(model: nn.Module, fp4_format: Quantizer, skip: list[str]) -> dict[str, nn.Module]:
    """Linear layers and experts of whole blocks, but not the output head or routers, which lose too much."""
    head = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    tied = {name.rpartition(".")[0] for name in getattr(model, "all_tied_weights_keys", ())}
    block, found = 16 if fp4_format == "nvfp4" else 32, {}
    for path, module in model.named_modules():
        is_skipped = path.endswith(tuple(f".{name}" for name in ROUTER_NAMES)) or any(
            f".{name}." in f".{path}." for name in skip
        )
        if module is head or path in tied or is_skipped or not list(module.parameters(recurse=False)):
            continue
        is_known = is_linear(module) or (is_experts(module) and experts_gate(module))
        if is_known and all(
            oriented(module, getattr(module, name)).shape[-1] % block == 0 for name in matrix_names(module)
        ):
            found[path] = module
    return found


def quantize_parameter(module: nn.Module, name: str, values: Tensor, fp4_format: Quantizer) -> dict[str, Weights]:
    return {
        role: quantize(each, fp4_format) for role, each in split_roles(module, name, oriented(module, values)).items()
    }


def with_biases(module: nn.Module, weights: dict[str, Weights]) -> dict[str, Weights]:
    biases: dict[str, Tensor] = {}
    for name in matrix_names(module):
        if (bias := getattr(module, bias_name(name), None)) is not None:
            biases |= split_roles(module, name, bias.detach(), -1)
    return {role: each.replace(bias=biases.get(role)) for role, each in weights.items()}


# ---- Replacing ----


def replace(model: nn.Module, path: str, new: nn.Module) -> None:
    old = model.get_submodule(path)
    if hasattr(old, "_hf_hook"):  # it brings the inputs to the module's device
        from accelerate.hooks import AlignDevicesHook, add_hook_to_module

        add_hook_to_module(new, AlignDevicesHook(next(iter(new.state_dict().values())).device))
    model.set_submodule(path, new.train(old.training))


def _feed_forward(gate: Weights | None, up: Weights, down: Weights, activation: Any, **keywords: Any) -> FeedForward:
    if gate is None:
        return FeedForward(up, None, down, gate=activation, **keywords)
    if gate.input_scale is not None and up.input_scale is not None:
        gate = gate.replace(input_scale=torch.maximum(gate.input_scale, up.input_scale))
    return FeedForward(gate, up, down, gate=activation, **keywords)


def build(module: nn.Module, weights: dict[str, Weights], quantize_activations: bool, invariant: bool) -> nn.Module:
    """Our module for a linear layer or for experts."""
    quantizer = next(iter(weights.values())).format if quantize_activations else None
    keywords: dict[str, Any] = {"quantize": quantizer, "batch_invariant": invariant}
    if "weight" in weights:
        return Linear(weights["weight"], **keywords)
    return _feed_forward(weights.get("gate"), weights["up"], weights["down"], experts_gate(module), **keywords)


def _fused_mlp(mlp: nn.Module) -> nn.Module | None:
    layers = mlp.gate_proj, mlp.up_proj, mlp.down_proj
    if any(type(layer) is not Linear or layer.weights.format != layers[0].weights.format for layer in layers):
        return None
    if (
        len({layer.weights.device for layer in layers}) > 1
        or isinstance(mlp.act_fn, nn.Module)
        and mlp.act_fn.state_dict()
    ):
        return None
    gate, up, down = (layer.weights for layer in layers)
    activation = _matching_gate(mlp, lambda x, other: mlp.act_fn(x) * other, True)
    _, quantizer, invariant = layers[0].precision
    return activation and _feed_forward(gate, up, down, activation, quantize=quantizer, batch_invariant=invariant)


def _fused_norm(norm: nn.Module) -> nn.Module | None:
    if norm.weight.is_meta:
        return None
    fused = nn.RMSNorm(norm.weight.shape, norm.variance_epsilon, device="meta")
    fused.weight = norm.weight
    return fused


def fuse(model: nn.Module, dtype: torch.dtype) -> None:
    """Launches bound an eager step. A gated MLP becomes one call, and a norm PyTorch's one kernel in place of eight."""
    for path, module in list(model.named_modules())[1:]:
        fused = None
        if runs_like(module, LlamaMLP):
            fused = _fused_mlp(module)
        elif runs_like(module, LlamaRMSNorm) and module.weight.dtype == dtype and module.weight.dim() == 1:
            fused = _fused_norm(module)
        if fused is not None:
            replace(model, path, fused)
