"""Operands as the library's structures."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from . import native
from .operands import FLOATS, Gate, Norm, Precision, Router, Weights, check_tensor

FORMATS = {"nvfp4": native.NVFP4, "mxfp4": native.MXFP4}
TYPES = {torch.float16: native.F16, torch.bfloat16: native.BF16, torch.float32: native.F32}
ACTIVATIONS = {"silu": 0, "gelu_tanh": 1, "relu2": 2, "silu_then_limit": 3, "situ": 4}
SCORINGS = {"softmax": 0, "sigmoid": 1, "sqrt_softplus": 2}
QUANTIZERS = {"nvfp4": 1, "mxfp4_floor": 2, "mxfp4": 3, "mxfp4_ceil": 4}


def look_up(name: str, value: Any, known: dict[Any, int]) -> int:
    if value not in known:
        raise (TypeError if known is TYPES else ValueError)(
            f"{name} is {value}, not one of {', '.join(map(str, known))}"
        )
    return known[value]


def stride(name: str, tensor: Tensor, dimension: int, bits: int = 63) -> int:
    """In bytes. To the library 0 means dense, so it is given only where there is no step to take."""
    if tensor.dim() < -dimension or tensor.shape[dimension] <= 1:
        return 0
    size = tensor.stride(dimension) * tensor.element_size()
    if not 0 < size < 1 << bits:
        raise ValueError(f"{name} has the strides {tensor.stride()}; make it contiguous")
    return size


def adjacent(name: str, tensor: Tensor) -> int:
    if tensor.shape[-1] > 1 and tensor.stride(-1) != 1:
        raise ValueError(f"{name} has the strides {tensor.stride()}, but a row's values must be adjacent")
    return tensor.data_ptr()


def nonzero(name: str, value: float) -> float:
    if ctypes.c_float(value).value == 0:  # the library would take its default
        raise ValueError(f"{name} must not be 0")
    return value


def multiplier(name: str, values: Tensor) -> tuple[int, int]:
    """Always by pointer: there, a scale of 0 is 0."""
    return values.data_ptr(), stride(name, values, -1, 15) or native.BROADCAST


def matrix(weights: Weights) -> native.Matrix:
    view = native.Matrix(FORMATS[weights.format])
    codes, scales, multipliers = weights.codes, weights.scales, weights.global_scale
    view.data, view.scales = adjacent("codes", codes), adjacent("scales", scales)
    view.row_stride, view.scale_row_stride = stride("codes", codes, -2), stride("scales", scales, -2)
    view.batch_stride, view.scale_batch_stride = stride("codes", codes, -3), stride("scales", scales, -3)
    if multipliers is not None and weights.scaled_by_row:
        view.row_globals = multipliers.data_ptr()
        view.row_global_stride = stride("global_scale", multipliers, -1, 15)
        view.row_global_batch_stride = stride("global_scale", multipliers, -2, 31)
    elif multipliers is not None:
        view.global_ptr, view.global_stride = multiplier("global_scale", multipliers)
    return view


def bias(values: Tensor | None) -> native.Bias:
    if values is None:
        return native.Bias()
    return native.Bias(
        values.data_ptr(), TYPES[values.dtype], stride("bias", values, -1, 31), stride("bias", values, -2)
    )


def check_partner(name: str, partner: Weights, shape: tuple[int, ...], device: torch.device) -> None:
    if partner.shape != shape or partner.device != device:
        raise ValueError(f"{name} is {partner}; it must have the shape {shape} and be on {device}")


def fill_product(
    desc: native.GemmDesc | native.LayerDesc,
    weights: Weights,
    up: Weights | None,
    gate: Gate | None,
    norm: Norm | None,
    precision: Precision,
) -> None:
    """What a product and a layer have in common, but for the rows."""
    desc.n, desc.k = weights.shape[-2:]
    desc.b, desc.bias = matrix(weights), bias(weights.bias)
    if up is not None:
        check_partner("up", up, weights.shape, weights.device)
        desc.b2, desc.bias2 = matrix(up), bias(up.bias)
    if gate is not None:
        kind = look_up("activation", gate.activation, ACTIVATIONS)
        desc.gate = native.Gate(kind, nonzero("alpha", gate.alpha), nonzero("limit", gate.limit), gate.offset)
        desc.gate.up_limit = 0 if gate.up_limit is None else nonzero("up_limit", gate.up_limit)
    if norm is not None:
        name = "the norm's weight"
        check_tensor(name, norm.weight, FLOATS, [(desc.k,)], weights.device)
        desc.norm = native.Norm(adjacent(name, norm.weight), TYPES[norm.weight.dtype], norm.epsilon)
    if precision.quantize is not None:
        desc.quantize = look_up("quantize", precision.quantize, QUANTIZERS)
    if precision.quantize == "nvfp4" and weights.input_scale is not None:
        desc.a.global_ptr, desc.a.global_stride = multiplier("input_scale", weights.input_scale)
    desc.flags = native.BATCH_INVARIANT if precision.batch_invariant else 0


def router(rule: Router, stack: Weights) -> native.Router:
    experts, _, k = stack.shape
    desc = native.Router(experts=experts, top_k=rule.top_k, groups=rule.groups, top_groups=rule.top_groups)
    desc.scoring, desc.scale = look_up("scoring", rule.scoring, SCORINGS), nonzero("the router's scale", rule.scale)
    desc.flags = 0 if rule.normalize else native.UNNORMALIZED
    if rule.matrix is not None:
        name = "the router's matrix"
        check_tensor(name, rule.matrix, (torch.bfloat16,), [(experts, k)], stack.device)
        desc.matrix = native.Matrix(
            native.BF16, data=adjacent(name, rule.matrix), row_stride=stride(name, rule.matrix, -2)
        )
    if rule.bias is not None:
        check_tensor("the router's bias", rule.bias, FLOATS, [(experts,)], stack.device)
        desc.bias = bias(rule.bias)
    if rule.choice_bias is not None:
        check_tensor("choice_bias", rule.choice_bias, (torch.float32,), [(experts,)], stack.device)
        desc.choice_bias = adjacent("choice_bias", rule.choice_bias)
    return desc
