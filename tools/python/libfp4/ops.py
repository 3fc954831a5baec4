"""The calls as torch.library operators, `torch.ops.libfp4.*`, for torch.compile, export and autograd.

An operator takes only tensors and plain values. Weights travel as one list of tensors, with a mask for each that says
which of its parts are there: autograd does not look into a list that holds None.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_flatten, tree_map

from . import calls
from .operands import Gate, Norm, Precision, Router, Weights

Tensors = Sequence[Tensor]

WEIGHTS = "Tensor[] weights, int[] parts"
SETTINGS = "str? activation, float[] gate, ScalarType? dtype, str? quantize, bool batch_invariant"


def pack_weights(*all_weights: Weights | None) -> tuple[list[Tensor], list[int]]:
    tensors, masks = [], []
    for weights in all_weights:
        parts = [] if weights is None else weights.tensors()
        tensors += [part for part in parts if part is not None]
        masks.append(sum([1 << bit for bit, part in enumerate(parts) if part is not None]))
    return tensors, masks


def _unpack_weights(tensors: Tensors, masks: Sequence[int]) -> list[Any]:
    source, bits = iter(tensors), range(len(Weights.PARTS))
    all_parts: list[Any] = [[next(source) if mask >> bit & 1 else None for bit in bits] for mask in masks]
    return [None if parts[0] is None else Weights(*parts) for parts in all_parts]


def pack_settings(gate: Gate | None, precision: Precision) -> tuple:
    if gate is None:
        return None, [], *precision
    return gate.activation, [float(number) for number in gate[1:] if number is not None], *precision


def _unpack_settings(activation: Any, numbers: Sequence[float], *precision: Any) -> tuple[Any, Precision]:
    return activation and Gate(activation, *numbers), Precision(*precision)


def pack_norm(norm: Norm | None) -> tuple[Tensor | None, float]:
    return (None, 0.0) if norm is None else (norm.weight, norm.epsilon)


def _unpack_norm(weight: Tensor | None, epsilon: float) -> Norm | None:
    return None if weight is None else Norm(weight, epsilon)


def pack_router(router: Router | None) -> tuple:
    return (0, None, None, None, None, True, 1.0, 0, 0) if router is None else tuple(router)


# ---- Gradients ----


@torch.library.custom_op("libfp4::refuse_gradient", mutates_args=())
def _refuse_gradient(gradient: Tensor, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """An operator, so that a compiled model fails when its backward pass runs, not when that is traced."""
    raise NotImplementedError("libfp4 is for inference: no gradient passes through an FP4 product or quantiser")


_refuse_gradient.register_fake(lambda gradient, shape, dtype: gradient.new_empty(shape, dtype=dtype))


def _note_inputs(ctx: Any, inputs: tuple, output: Any) -> None:
    def note(value: Any) -> Any:
        if isinstance(value, list) and all(isinstance(each, Tensor) for each in value):
            return [note(each) for each in value]
        if isinstance(value, Tensor) and value.requires_grad:
            shape, dtype = value.shape, value.dtype
            return lambda gradient: _refuse_gradient(gradient, shape, dtype)
        return None

    ctx.refusals = tuple(note(value) for value in inputs)


def _backward(ctx: Any, gradients: Any) -> tuple:
    gradient = next(each for each in reversed(tree_flatten(gradients)[0]) if each is not None)
    return tree_map(lambda refuse: refuse and refuse(gradient), ctx.refusals)


def _operator(name: str, schema: str, fake: Callable) -> Callable[[Callable], Callable]:
    def register(function: Callable) -> Callable:
        operator = torch.library.custom_op(f"libfp4::{name}", function, mutates_args=(), schema=schema)
        operator.register_fake(fake)
        operator.register_autograd(_backward, setup_context=_note_inputs)
        return operator

    return register


# ---- The operators ----


def _fake_product(x: Tensor, weights: Tensors, *rest: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], weights[0].shape[-2]), dtype=rest[-3])


def _fake_layer(x: Tensor, *rest: Any) -> Tensor:
    return x.new_empty(x.shape, dtype=rest[-3])


def _fake_grouped(xs: Tensors, weights: Tensors, parts: Sequence[int], *rest: Any) -> list[Tensor]:
    pairs = zip(xs, _unpack_weights(weights, parts)[::2], strict=True)
    return [_fake_product(x, [each.codes], *rest) for x, each in pairs]


@_operator(
    "linear", f"(Tensor x, {WEIGHTS}, Tensor? addend, Tensor? norm, float epsilon, {SETTINGS}) -> Tensor", _fake_product
)
def linear(x: Tensor, weights: Tensors, parts: Sequence[int], addend: Tensor | None, *rest: Any) -> Tensor:
    (first, up), norm, (gate, precision) = (
        _unpack_weights(weights, parts),
        _unpack_norm(*rest[:2]),
        _unpack_settings(*rest[2:]),
    )
    return calls.Product(first, up, gate, norm, precision).run(x, addend)


@_operator(
    "feed_forward",
    f"(Tensor x, {WEIGHTS}, Tensor? choices, Tensor? choice_weights, Tensor? logits, Tensor? addend, Tensor? norm, "
    "float epsilon, int top_k, Tensor? router_matrix, Tensor? router_bias, Tensor? choice_bias, str? scoring, "
    f"bool normalize, float scale, int groups, int top_groups, {SETTINGS}) -> Tensor",
    _fake_layer,
)
def feed_forward(x: Tensor, weights: Tensors, parts: Sequence[int], *rest: Any) -> Tensor:
    first, up, down = _unpack_weights(weights, parts)
    for_tokens, norm, router = rest[:4], _unpack_norm(*rest[4:6]), Router(*rest[6:-5])
    gate, precision = _unpack_settings(*rest[-5:])
    return calls.Layer(first, up, down, gate, norm, router if router.scoring else None, precision).run(x, *for_tokens)


@_operator("expert_linear", f"(Tensor x, {WEIGHTS}, Tensor offsets, {SETTINGS}) -> Tensor", _fake_product)
def expert_linear(x: Tensor, weights: Tensors, parts: Sequence[int], offsets: Tensor, *settings: Any) -> Tensor:
    first, up = _unpack_weights(weights, parts)
    return calls.experts(x, first, offsets, up, *_unpack_settings(*settings))


@_operator("grouped_linear", f"(Tensor[] xs, {WEIGHTS}, {SETTINGS}) -> Tensor[]", _fake_grouped)
def grouped_linear(xs: Tensors, weights: Tensors, parts: Sequence[int], *settings: Any) -> list[Tensor]:
    """The weights alternate with their up weights."""
    every = _unpack_weights(weights, parts)
    return calls.grouped(xs, every[::2], every[1::2], *_unpack_settings(*settings))


quantize = _operator("quantize", "(Tensor values, str format) -> Tensor[]", calls.empty_quantized)(calls.quantize)
