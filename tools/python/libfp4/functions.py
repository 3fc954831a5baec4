"""The products as functions.

Each takes float16, bfloat16 or float32 activations of shape (..., k), and ends with the same keywords:
    dtype            of the result; by default the activations'
    quantize         turns the activations into FP4 first, which lowers precision
    batch_invariant  makes a row's bits independent of the other rows, at some cost in speed
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import calls, ops
from .operands import Gate, Norm, Precision, Quantizer, Router, Weights

SWIGLU = Gate()


def is_observed(x: Tensor) -> bool:
    """Whether a compiler, a tracer or a tensor subclass must see the call, which then goes through its operator."""
    return (
        torch.compiler.is_compiling()
        or type(x) is not Tensor
        or x.is_meta
        or torch._C._len_torch_dispatch_stack() > 0
        or torch._C._is_tracing()
    )


def _needs_operator(x: Tensor, *others: object) -> bool:
    if is_observed(x):
        return True
    return torch.is_grad_enabled() and any(isinstance(each, Tensor) and each.requires_grad for each in (x, *others))


def linear(
    x: Tensor,
    weights: Weights,
    *,
    up: Weights | None = None,
    gate: Gate | None = None,
    norm: Norm | None = None,
    addend: Tensor | None = None,
    dtype: torch.dtype | None = None,
    quantize: Quantizer | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    """norm(x) @ weights.T + bias + addend. `gate` activates the product; with `up` it gates, by default as SwiGLU."""
    precision, (tensors, parts) = Precision(dtype, quantize, batch_invariant), ops.pack_weights(weights, up)
    if not _needs_operator(x, addend, *ops.pack_norm(norm), *tensors):
        return calls.Product(weights, up, gate, norm, precision).run(x, addend)
    return ops.linear(x, tensors, parts, addend, *ops.pack_norm(norm), *ops.pack_settings(gate, precision))


def feed_forward(
    x: Tensor,
    weights: Weights,
    up: Weights | None,
    down: Weights,
    *,
    gate: Gate = SWIGLU,
    norm: Norm | None = None,
    router: Router | None = None,
    choices: Tensor | None = None,
    choice_weights: Tensor | None = None,
    logits: Tensor | None = None,
    addend: Tensor | None = None,
    dtype: torch.dtype | None = None,
    quantize: Quantizer | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    """linear(linear(x, weights, up=up, gate=gate, norm=norm), down, addend=addend), in one call.

    With stacks of experts, each token sums that over its experts: `choices` and `choice_weights`, of shape
    (..., top_k), or those that `router` picks. A choice outside the stack adds nothing.
    """
    precision, for_tokens = Precision(dtype, quantize, batch_invariant), (choices, choice_weights, logits, addend)
    rest = *for_tokens, *ops.pack_norm(norm), *ops.pack_router(router), *ops.pack_settings(gate, precision)
    tensors, parts = ops.pack_weights(weights, up, down)
    if not _needs_operator(x, *rest, *tensors):
        return calls.Layer(weights, up, down, gate, norm, router, precision).run(x, *for_tokens)
    return ops.feed_forward(x, tensors, parts, *rest)


def grouped_linear(
    xs: Sequence[Tensor],
    weights: Sequence[Weights],
    *,
    up: Sequence[Weights] = (),
    gate: Gate | None = None,
    dtype: torch.dtype | None = None,
    quantize: Quantizer | None = None,
    batch_invariant: bool = False,
) -> list[Tensor]:
    """`linear` for each pair, scheduled together. Their sizes may differ, but not their types."""
    if len(weights) != len(xs) or len(up) not in (0, len(xs)):
        raise ValueError(f"there are {len(xs)} activations, but {len(weights)} weights and {len(up)} up weights")
    precision, ups = Precision(dtype, quantize, batch_invariant), [up[i] if up else None for i in range(len(xs))]
    tensors, parts = ops.pack_weights(*[each for pair in zip(weights, ups, strict=True) for each in pair])
    if len(xs) == 0 or not _needs_operator(*xs, *tensors):
        return calls.grouped(xs, weights, ups, gate, precision)
    return ops.grouped_linear(list(xs), tensors, parts, *ops.pack_settings(gate, precision))


def expert_linear(
    x: Tensor,
    weights: Weights,
    offsets: Tensor,
    *,
    up: Weights | None = None,
    gate: Gate | None = None,
    dtype: torch.dtype | None = None,
    quantize: Quantizer | None = None,
    batch_invariant: bool = False,
) -> Tensor:
    """Rows offsets[e] to offsets[e + 1] meet expert e, and others give zeros. The host never reads the offsets."""
    precision, (tensors, parts) = Precision(dtype, quantize, batch_invariant), ops.pack_weights(weights, up)
    if not _needs_operator(x, *tensors):
        return calls.experts(x, weights, offsets, up, gate, precision)
    return ops.expert_linear(x, tensors, parts, offsets, *ops.pack_settings(gate, precision))


def quantize(values: Tensor, format: Quantizer = "nvfp4", *, bias: Tensor | None = None) -> Weights:
    """A matrix or a stack of them as FP4, on its device. NVFP4 gets a global scale for each matrix."""
    parts = (ops.quantize if is_observed(values) else calls.quantize)(values.detach(), format)
    return Weights(parts[0], parts[1], parts[2] if format == "nvfp4" else None, bias)
