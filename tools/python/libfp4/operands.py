"""What the products take beside their activations."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor

Activation = Literal["silu", "gelu_tanh", "relu2", "silu_then_limit", "situ"]
Scoring = Literal["softmax", "sigmoid", "sqrt_softplus"]
Quantizer = Literal["nvfp4", "mxfp4", "mxfp4_floor", "mxfp4_ceil"]

FLOATS = torch.float16, torch.bfloat16, torch.float32
# By name, since not every release of torch has them.
CODE_TYPES = "torch.uint8", "torch.float4_e2m1fn_x2"
SCALE_TYPES = {16: ("torch.uint8", "torch.float8_e4m3fn"), 32: ("torch.uint8", "torch.float8_e8m0fnu")}


def check_tensor(name: str, tensor: Tensor, types: tuple, shapes: list[tuple], device: torch.device) -> None:
    """The library sees only addresses, so it cannot do this."""
    if tensor.dtype not in types:
        raise TypeError(f"{name} is {tensor.dtype}; it must be {' or '.join(map(str, types))}")
    if tuple(tensor.shape) not in shapes:
        raise ValueError(f"{name} has the shape {tuple(tensor.shape)}; it must be {' or '.join(map(str, shapes))}")
    if tensor.device != device:
        raise ValueError(f"{name} is on {tensor.device}, but the weights are on {device}")


def _block_length(codes: Tensor, scales: Tensor) -> int:
    if str(codes.dtype) not in CODE_TYPES:
        raise TypeError(f"codes are {codes.dtype}; they must be {' or '.join(CODE_TYPES)}, two to a byte")
    if codes.dim() not in (2, 3) or codes.numel() == 0:
        raise ValueError(f"codes have the shape {tuple(codes.shape)}; it must be (n, k/2) or (experts, n, k/2)")
    if scales.device != codes.device:
        raise ValueError(f"scales are on {scales.device}, but codes on {codes.device}")
    for block, types in SCALE_TYPES.items():
        if scales.shape[:-1] == codes.shape[:-1] and scales.shape[-1] * block == 2 * codes.shape[-1]:
            if str(scales.dtype) not in types:
                raise TypeError(f"scales are {scales.dtype}; for blocks of {block} they must be {' or '.join(types)}")
            return block
    raise ValueError(
        f"scales of shape {tuple(scales.shape)} do not fit codes of shape {tuple(codes.shape)}: "
        "NVFP4 has one for 16 values, and MXFP4 one for 32"
    )


def _as_bytes(tensor: Tensor) -> Tensor:
    return tensor if tensor.dtype == torch.uint8 else tensor.view(torch.uint8)


def _as_multiplier(value: Tensor | float | None, device: torch.device) -> Tensor | None:
    if isinstance(value, Tensor):
        return value.reshape(()) if value.dim() and value.numel() == 1 else value
    return None if value is None else torch.full((), value, dtype=torch.float32, device=device)


def _check_range(what: str, start: int, stop: int, count: int) -> None:
    if not 0 <= start < stop <= count:
        raise ValueError(f"{what} {start} to {stop} are no part of {count}")


class Weights:
    """An n x k matrix of FP4 values, or a stack of experts, as checkpoints store it. It copies no tensor.

    A value is code * scale * global_scale. The shape of `scales` tells NVFP4 from MXFP4. `global_scale` is one
    multiplier, one for each expert or one for each row. `input_scale` serves where activations are quantised to NVFP4;
    in a gated product it is the gate's that counts.
    """

    PARTS = "codes", "scales", "global_scale", "bias", "input_scale"

    def __init__(
        self,
        codes: Tensor,
        scales: Tensor,
        global_scale: Tensor | float | None = None,
        bias: Tensor | None = None,
        input_scale: Tensor | float | None = None,
    ) -> None:
        self.block = _block_length(codes, scales)
        self.codes, self.scales, self.bias = _as_bytes(codes), _as_bytes(scales), bias
        self.global_scale = _as_multiplier(global_scale, codes.device)
        self.input_scale = _as_multiplier(input_scale, codes.device)
        rows = tuple(codes.shape[:-1])
        each = [(), rows[:1]] if codes.dim() == 3 else [()]
        if self.global_scale is not None:
            check_tensor("global_scale", self.global_scale, (torch.float32,), [*each, rows], codes.device)
        elif self.block == 16:
            raise ValueError("NVFP4 weights need their global_scale; give 1.0 if they have none")
        if self.input_scale is not None:
            check_tensor("input_scale", self.input_scale, (torch.float32,), each, codes.device)
        if bias is not None:
            check_tensor("bias", bias, FLOATS, [rows], codes.device)

    def __repr__(self) -> str:
        return f"Weights({self.format}, {' x '.join(map(str, self.shape))}, on {self.device})"

    @property
    def format(self) -> Literal["nvfp4", "mxfp4"]:
        return "nvfp4" if self.block == 16 else "mxfp4"

    @property
    def shape(self) -> tuple[int, ...]:
        return *self.codes.shape[:-1], 2 * self.codes.shape[-1]

    @property
    def device(self) -> torch.device:
        return self.codes.device

    @property
    def is_stack(self) -> bool:
        return self.codes.dim() == 3

    @property
    def scaled_by_row(self) -> bool:
        return self.global_scale is not None and self.global_scale.dim() == self.codes.dim() - 1

    def tensors(self) -> list[Tensor | None]:
        """The constructor's arguments."""
        return [self.codes, self.scales, self.global_scale, self.bias, self.input_scale]

    def replace(self, **parts: Tensor | float | None) -> "Weights":
        return Weights(**{name: getattr(self, name) for name in self.PARTS} | parts)

    def to(self, device: torch.device | str) -> "Weights":
        return Weights(*(None if part is None else part.to(device) for part in self.tensors()))

    def rows(self, start: int, stop: int, step: int = 1) -> "Weights":
        """A view. A step of 2 takes one side of interleaved gate and up rows."""
        _check_range("rows", start, stop, self.shape[-2])
        taken = slice(start, stop, step)
        by_row = [
            name for name in ("bias", "global_scale")[: 1 + self.scaled_by_row] if getattr(self, name) is not None
        ]
        parts = {name: getattr(self, name)[..., taken] for name in by_row}
        return self.replace(codes=self.codes[..., taken, :], scales=self.scales[..., taken, :], **parts)

    def columns(self, start: int, stop: int) -> "Weights":
        """A view. Only one that starts at 0 keeps the bias, so that the shards' products sum to the whole."""
        _check_range("columns", start, stop, self.shape[-1])
        if start % self.block or stop % self.block:
            raise ValueError(f"columns {start} to {stop} cut a block of {self.block}")
        scales = self.scales[..., start // self.block : stop // self.block]
        return self.replace(
            codes=self.codes[..., start // 2 : stop // 2], scales=scales, bias=None if start else self.bias
        )

    def experts(self, start: int, stop: int) -> "Weights":
        """A view of part of a stack."""
        _check_range("experts", start, stop, self.shape[0] if self.is_stack else 0)
        return Weights(*(part if part is None or part.dim() == 0 else part[start:stop] for part in self.tensors()))

    def dequantize(self) -> Tensor:
        """The values in float32, by PyTorch alone, so that they can serve as a reference."""
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float32, device=self.device)
        nibbles = torch.stack([self.codes & 15, self.codes >> 4], dim=-1).flatten(-2)
        if self.block == 16:
            scales = (self.scales & 127).view(torch.float8_e4m3fn).float()
        else:
            scales = (self.scales.float() - 127).exp2().masked_fill(self.scales == 255, torch.nan)
        values = torch.cat([magnitudes, -magnitudes])[nibbles.int()] * scales.repeat_interleave(self.block, dim=-1)
        if self.global_scale is None:
            return values
        return values * self.global_scale[(..., *[None] * (values.dim() - self.global_scale.dim()))]


class Gate(NamedTuple):
    """fp4.h's fp4_gate: f(x) * (clamp(u, -limit, limit) + offset). The default is SwiGLU."""

    activation: Activation = "silu"
    alpha: float = 1.0
    limit: float = torch.inf
    offset: float = 0.0
    up_limit: float | None = None


class Norm(NamedTuple):
    """RMSNorm of the activations, before the product."""

    weight: Tensor
    epsilon: float


class Router(NamedTuple):
    """Chooses each token's top_k experts from logits: the caller's, or the normed token times a bfloat16 `matrix`."""

    top_k: int
    matrix: Tensor | None = None
    bias: Tensor | None = None
    choice_bias: Tensor | None = None
    scoring: Scoring = "softmax"
    normalize: bool = True
    scale: float = 1.0
    groups: int = 0
    top_groups: int = 0


class Precision(NamedTuple):
    """A product's last three keywords."""

    dtype: torch.dtype | None = None
    quantize: Quantizer | None = None
    batch_invariant: bool = False
