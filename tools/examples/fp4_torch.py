"""libfp4 on PyTorch tensors, through ctypes: no copies, and on PyTorch's current stream.

The shared library is the one that FP4_LIBRARY names, else this checkout's or installation's, else the system's.
"""

import ctypes
import functools
import os
from ctypes import byref, c_char, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p, sizeof
from dataclasses import dataclass
from pathlib import Path

import torch

NVFP4, MXFP4 = 1, 2
BLOCK = {NVFP4: 16, MXFP4: 32}
FLOAT_TYPES = {torch.float16: 3, torch.bfloat16: 4, torch.float32: 5}
BACKENDS = {"cpu": 1, "cuda": 2}
DEVICE_BY_INDEX = 1
NVFP4_LARGEST = 6 * 448


def fields(kind: type, names: str) -> list[tuple[str, type]]:
    return [(name, kind) for name in names.split()]


class Error(ctypes.Structure):
    _fields_ = (("status", c_int32), ("message", c_char * 252))


class DeviceDesc(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *fields(c_int32, "backend index"),
        *fields(c_void_p, "cuda_context hsa_agent resolve resolve_user"),
        ("flags", c_uint64),
    )


class Matrix(ctypes.Structure):
    _fields_ = (
        ("type", c_int32),
        ("global_scale", c_float),
        *fields(c_void_p, "data scales global_ptr"),
        *fields(c_int32, "data_layout scale_layout"),
        *fields(c_int64, "row_stride scale_row_stride batch_stride scale_batch_stride"),
        ("reserved", c_uint64 * 2),
    )


class Bias(ctypes.Structure):
    _fields_ = (("data", c_void_p), *fields(c_int32, "type stride"), *fields(c_int64, "batch_stride reserved"))


class Gate(ctypes.Structure):
    _fields_ = (("activation", c_int32), *fields(c_float, "alpha limit offset"), ("reserved", c_uint64 * 2))


class GemmDesc(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *fields(c_int64, "m n k batch"),
        *fields(Matrix, "a b b2 c"),
        *fields(Bias, "bias bias2"),
        ("gate", Gate),
        *fields(c_uint32, "quantize flags"),
        ("workspace", c_void_p),
        ("workspace_size", c_size_t),
        ("kernel", c_char_p),
    )


class ConvertDesc(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        *fields(c_int64, "rows columns batch"),
        *fields(Matrix, "source destination"),
        *fields(c_uint32, "quantize flags"),
    )


class Plan(ctypes.Structure):
    _fields_ = (*fields(c_size_t, "size workspace_size"), ("kernel", c_char_p))


@functools.cache
def library() -> ctypes.CDLL:
    here = Path(__file__).resolve().parent
    nearby = [path for path in (here / "../../build/libfp4.so", here / "../../../lib/libfp4.so.0") if path.exists()]
    loaded = ctypes.CDLL(os.environ.get("FP4_LIBRARY") or (str(nearby[0]) if nearby else "libfp4.so.0"))
    loaded.fp4_device_size.restype = c_size_t
    return loaded


def call(name: str, *arguments: object) -> None:
    error = Error()
    if getattr(library(), name)(*arguments, byref(error)):
        raise RuntimeError(f"{name}: {error.message.decode()}")


@functools.cache
def handle(device: torch.device) -> ctypes.Array[ctypes.c_longdouble]:
    """The library's device, open for the rest of the process. On a GPU it shares PyTorch's primary context."""
    storage = (ctypes.c_longdouble * (library().fp4_device_size() // sizeof(ctypes.c_longdouble) + 1))()
    desc = DeviceDesc(sizeof(DeviceDesc), BACKENDS[device.type], device.index or 0, flags=DEVICE_BY_INDEX)
    call("fp4_open", storage, c_size_t(sizeof(storage)), byref(desc))
    return storage


def stream(device: torch.device) -> c_void_p:
    return c_void_p(torch.cuda.current_stream(device).cuda_stream if device.type == "cuda" else None)


def row_stride(rows: torch.Tensor) -> int:
    if rows.dim() != 2 or (rows.shape[1] > 1 and rows.stride(1) != 1) or (len(rows) > 1 and rows.stride(0) == 0):
        raise ValueError(f"expected distinct rows of adjacent values, not strides {rows.stride()}")
    return rows.stride(0) * rows.element_size() if len(rows) > 1 else 0


def view(rows: torch.Tensor) -> Matrix:
    return Matrix(FLOAT_TYPES[rows.dtype], data=rows.data_ptr(), row_stride=row_stride(rows))


@dataclass(frozen=True)
class Weights:
    """An N x K matrix, as checkpoints store it."""

    format: int
    codes: torch.Tensor
    scales: torch.Tensor
    global_scale: float

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.codes), 2 * self.codes.shape[1]

    def rows(self, start: int, stop: int) -> "Weights":
        return Weights(self.format, self.codes[start:stop], self.scales[start:stop], self.global_scale)

    def columns(self, start: int, stop: int) -> "Weights":
        block = BLOCK[self.format]
        if start % block or stop % block:
            raise ValueError(f"columns {start} to {stop} cut a block of {block}")
        codes, scales = self.codes[:, start // 2 : stop // 2], self.scales[:, start // block : stop // block]
        return Weights(self.format, codes, scales, self.global_scale)

    def view(self) -> Matrix:
        strides = {"row_stride": row_stride(self.codes), "scale_row_stride": row_stride(self.scales)}
        return Matrix(self.format, self.global_scale, self.codes.data_ptr(), self.scales.data_ptr(), **strides)

    def dequantize(self) -> torch.Tensor:
        """In float32, by PyTorch alone, so that it can serve as a reference."""
        magnitudes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], device=self.codes.device)
        nibbles = torch.stack([self.codes & 15, self.codes >> 4], dim=-1).flatten(1)
        scales = self.scales.view(torch.float8_e4m3fn if self.format == NVFP4 else torch.float8_e8m0fnu).float()
        values = torch.cat([magnitudes, -magnitudes])[nibbles.long()]
        return values * scales.repeat_interleave(BLOCK[self.format], dim=1) * self.global_scale


def quantize(values: torch.Tensor, fp4_format: int = NVFP4) -> Weights:
    """From a float16 or bfloat16 matrix, on its device."""
    n, k = values.shape
    global_scale = (float(values.abs().max()) / NVFP4_LARGEST or 1.0) if fp4_format == NVFP4 else 1.0
    codes = values.new_empty(n, k // 2, dtype=torch.uint8)
    weights = Weights(fp4_format, codes, codes.new_empty(n, k // BLOCK[fp4_format]), global_scale)
    convert = ConvertDesc(sizeof(ConvertDesc), n, k, source=view(values), destination=weights.view())
    call("fp4_quantize", handle(values.device), byref(convert), stream(values.device))
    return weights


def check_operands(x: torch.Tensor, weights: Weights, up: Weights | None, bias: torch.Tensor | None) -> None:
    """The library sees only addresses, so shapes and devices are checked here."""
    n, k = weights.shape
    if x.shape[-1] != k or (up and up.shape != (n, k)) or (bias is not None and bias.shape != (n,)):
        raise ValueError(f"activations of shape {tuple(x.shape)}, or the bias or up weights, do not fit {n} x {k}")
    operands = weights.codes, weights.scales, *((up.codes, up.scales) if up else ()), bias
    if any(tensor is not None and tensor.device != x.device for tensor in operands):
        raise ValueError(f"the operands are not all on {x.device}")


def linear(
    x: torch.Tensor,
    weights: Weights,
    *,
    up: Weights | None = None,
    bias: torch.Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> torch.Tensor:
    """x @ weights.T + bias; with `up`, SiLU of that, times x @ up.T. There is no gradient."""
    check_operands(x, weights, up, bias)
    n, k = weights.shape
    rows = x.reshape(-1, k)
    out = rows.new_empty(len(rows), n, dtype=dtype)
    gemm = GemmDesc(sizeof(GemmDesc), len(rows), n, k, a=view(rows), b=weights.view(), c=view(out))
    if up:
        gemm.b2 = up.view()
    if bias is not None:
        gemm.bias = Bias(bias.data_ptr(), FLOAT_TYPES[bias.dtype], row_stride(bias[:, None]))
    plan = Plan(sizeof(Plan))
    call("fp4_gemm_plan", handle(x.device), byref(gemm), byref(plan))
    # PyTorch reuses freed memory in stream order, so the workspace outlives the kernel.
    workspace = rows.new_empty(plan.workspace_size, dtype=torch.uint8)
    gemm.workspace, gemm.workspace_size = workspace.data_ptr(), plan.workspace_size
    call("fp4_gemm", handle(x.device), byref(gemm), stream(x.device))
    return out.view(*x.shape[:-1], n)
