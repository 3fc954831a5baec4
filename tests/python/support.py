"""The tests use the GPU where PyTorch has one, else the C back end."""

import os
from pathlib import Path

import libfp4
import pytest
import torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
CHECKPOINTS = Path(os.environ["FP4_CHECKPOINTS"])  # write_checkpoints.py's folder
# Bfloat16 rounds to 2^-9, and a layer rounds its normed row, its inner one and its result.
BFLOAT16_ERROR = 6e-3

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="PyTorch has no GPU")
both_formats = pytest.mark.parametrize("fp4_format", ["nvfp4", "mxfp4"])


def normal(*shape, dtype=torch.bfloat16):
    return torch.randn(shape).to(DEVICE, dtype)


def random_weights(*shape, fp4_format="nvfp4", bias=True):
    values = normal(*shape) / shape[-1] ** 0.5
    return libfp4.quantize(values, fp4_format, bias=normal(*shape[:-1]) if bias else None)


def random_layer(*stack, fp4_format="nvfp4", n=96, k=64):
    return [random_weights(*stack, *shape, fp4_format=fp4_format) for shape in ((n, k), (n, k), (k, n))]


def random_choices(tokens, experts, top_k=2):
    return torch.rand(tokens, experts).topk(top_k).indices.to(DEVICE), normal(tokens, top_k)


def product(x, weights):
    """For a stack, that of every expert."""
    values = x.float() @ weights.dequantize().mT
    return values if weights.bias is None else values + weights.bias.unsqueeze(-2)


def normed(x, norm):
    return torch.nn.functional.rms_norm(x.float(), x.shape[-1:], norm.weight.float(), norm.epsilon)


def swiglu_layer(x, gate, up, down):
    return product(torch.nn.functional.silu(product(x, gate)) * product(x, up), down)


def mixture(x, layer, choices, weights):
    chosen = swiglu_layer(x, *layer)[choices, torch.arange(len(x), device=x.device)[:, None]]
    return (chosen * weights[..., None]).sum(1)


def assert_near(got, want, error=BFLOAT16_ERROR):
    assert got.shape == want.shape
    assert (got.float() - want.float()).norm() <= error * want.float().norm()
