"""Runs the PTX that Triton compiles for block-scaled products, and compares it with numpy.

usage: tests/simulate sm_100|sm_120 python3 tests/sim/cuda/checks/triton_check.py

Needs numpy, triton 3.6 and ptxas. Triton fills shared and tensor memory with ordinary stores, so a pass pins the
swizzle, the scales' places and the fragments' layouts on their own, not just against the simulator's own copies.
One case fetches padded codes by TMA, which pins where they land and how many bytes a barrier counts.
"""

import ctypes
import os
import re
import shlex
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import triton  # type: ignore[import-not-found,import-untyped,unused-ignore]
import triton.language as tl  # type: ignore[import-not-found,import-untyped,unused-ignore]
from numpy.typing import NDArray
from triton.backends.compiler import GPUTarget  # type: ignore[import-not-found,import-untyped,unused-ignore]

ROOT = Path(__file__).resolve().parents[4]
ROWS, K, WARPS = 128, 768, 4
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
MAX_DYNAMIC_SHARED = 8
PADDED_NIBBLES, SWIZZLE_128 = 14, 3


@dataclass
class Case:
    columns: int
    block: int
    a: str = "e2m1"
    b: str = "e2m1"
    by_tma: bool = False


CASES = {
    "sm_100": [
        *(Case(columns, block) for columns in (128, 256) for block in (16, 32)),
        Case(128, 32, b="e4m3"),
        Case(256, 32, b="e4m3", by_tma=True),
    ],
    # Triton has no native product of E2M1 by E4M3 there.
    "sm_120": [Case(64, 16), Case(64, 32), Case(64, 32, "e4m3", "e4m3")],
}


def product(
    a: tl.tensor,
    a_scales: tl.tensor,
    b: tl.tensor,
    b_scales: tl.tensor,
    c: tl.tensor,
    k: tl.tensor,
    N: tl.constexpr,
    BLOCK: tl.constexpr,
    A: tl.constexpr,
    B: tl.constexpr,
    BY_TMA: tl.constexpr,
) -> None:
    a_per_byte: tl.constexpr = 2 if A == "e2m1" else 1
    b_per_byte: tl.constexpr = 2 if B == "e2m1" else 1
    rows = tl.arange(0, 128)[:, None]
    columns = tl.arange(0, N)
    blocks = tl.arange(0, 256 // BLOCK)[None, :]
    sums = tl.zeros((128, N), tl.float32)
    for step in range(k // 256):
        if BY_TMA:
            x = tl.load_tensor_descriptor(a, [0, step * 128])
        else:
            x = tl.load(a + (rows * k + step * 256) // a_per_byte + tl.arange(0, 256 // a_per_byte)[None, :])
        y = tl.load(b + (columns[None, :] * k + step * 256) // b_per_byte + tl.arange(0, 256 // b_per_byte)[:, None])
        x_scales = tl.load(a_scales + rows * (k // BLOCK) + step * (256 // BLOCK) + blocks)
        y_scales = tl.load(b_scales + columns[:, None] * (k // BLOCK) + step * (256 // BLOCK) + blocks)
        sums = tl.dot_scaled(x, x_scales, A, y, y_scales, B, sums)
    tl.store(c + rows * N + columns[None, :], sums)


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("attribute_count", ctypes.c_uint),
    )


class Driver:
    def __init__(self) -> None:
        self.library = ctypes.CDLL("libcuda.so.1")
        context = ctypes.c_void_p()
        self.call("cuInit", 0)
        self.call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
        self.call("cuCtxSetCurrent", context)

    def call(self, name: str, *arguments: object) -> None:
        if result := self.library[name](*arguments):
            sys.exit(f"{name} failed with {result}")

    def upload(self, array: NDArray[Any]) -> ctypes.c_void_p:
        memory = ctypes.c_void_p()
        self.call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(array.nbytes))
        self.call("cuMemcpyHtoD_v2", memory, array.ctypes, ctypes.c_size_t(array.nbytes))
        return memory

    def describe(self, codes: NDArray[np.uint8]) -> list[Any]:
        """Triton's arguments for a descriptor of padded codes: the map, then sizes and strides in bytes."""
        room = (ctypes.c_char * 192)()
        tensor_map = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 64)
        sizes, strides = (ctypes.c_uint64 * 2)(K, ROWS), (ctypes.c_uint64 * 1)(K // 2)
        box, steps = (ctypes.c_uint32 * 2)(128, ROWS), (ctypes.c_uint32 * 2)(1, 1)
        tensor = PADDED_NIBBLES, 2, self.upload(codes), sizes, strides
        self.call("cuTensorMapEncodeTiled", tensor_map, *tensor, box, steps, 0, SWIZZLE_128, 0, 0)
        return [tensor_map, *map(ctypes.c_int32, codes.shape), *map(ctypes.c_int64, codes.strides)]

    def run(self, cubin: bytes, shared_bytes: int, inputs: list[Any], c: NDArray[np.float32]) -> None:
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), cubin)
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"product")
        self.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED, shared_bytes)
        result = self.upload(c)
        # Triton adds two pointers to scratch memory, which this kernel does not use.
        values: list[Any] = [*inputs, result, ctypes.c_int(K), ctypes.c_void_p(), ctypes.c_void_p()]
        arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        config = LaunchConfig((1, 1, 1), (32 * WARPS, 1, 1), shared_bytes)
        self.call("cuLaunchKernelEx", ctypes.byref(config), kernel, arguments, None)
        self.call("cuMemcpyDtoH_v2", c.ctypes, result, ctypes.c_size_t(c.nbytes))


def compile_ptx(capability: int, case: Case) -> tuple[str, int]:
    """The PTX, and the shared memory that it needs."""
    scale = "*fp8e4nv" if case.block == 16 else "*u8"
    pointers = {"e2m1": "*u8", "e4m3": "*fp8e4nv"}
    a = "tensordesc<u8[128,128]>" if case.by_tma else pointers[case.a]
    signature = {"a": a, "a_scales": scale, "b": pointers[case.b], "b_scales": scale, "c": "*fp32", "k": "i32"}
    constants = {"N": case.columns, "BLOCK": case.block, "A": case.a, "B": case.b, "BY_TMA": case.by_tma}
    source = triton.compiler.ASTSource(
        triton.jit(product),
        signature | dict.fromkeys(constants, "constexpr"),
        constants,
        {(i,): [["tt.divisibility", 16]] for i in range(case.by_tma, len(signature))},
    )
    kernel = triton.compile(source, GPUTarget("cuda", capability, 32), {"num_warps": WARPS, "num_stages": 1})
    return kernel.asm["ptx"], kernel.metadata.shared


def assemble(ptx: str, target: str, stem: Path) -> bytes:
    ptxas = shlex.split((ROOT / "build/config" / target).read_text().removeprefix("PTXAS="))
    if not ptxas:
        sys.exit(f"{target} is left out of the build")
    stem.with_suffix(".ptx").write_text(ptx)
    subprocess.run([ptxas[0], "-O0", f"-arch={target}a", f"{stem}.ptx", "-o", f"{stem}.cubin"], check=True)
    return stem.with_suffix(".cubin").read_bytes()


def make_operand(rng: np.random.Generator, rows: int, block: int, form: str) -> tuple[list[Any], NDArray[Any]]:
    """Codes and scales, and their values. The scales' range keeps every sum exact in float32."""
    codes = rng.integers(0, 256, (rows, K // 2), np.uint8)
    if block == 16:
        scales = rng.integers(0x30, 0x40, (rows, K // block), np.uint8)
        factors = (1 + (scales & 7) / 8) * 2.0 ** ((scales >> 3).astype(int) - 7)
    else:
        scales = rng.integers(125, 130, (rows, K // block), np.uint8)
        factors = 2.0 ** (scales.astype(int) - 127)
    values = E2M1[np.stack([codes & 15, codes >> 4], -1).reshape(rows, K)]
    if form == "e4m3":
        codes = rng.integers(0x38, 0x48, (rows, K), np.uint8) | rng.integers(0, 2, (rows, K), np.uint8) << 7
        values = np.where(codes >> 7, -1, 1) * (1 + (codes & 7) / 8) * 2.0 ** ((codes >> 3 & 15).astype(int) - 7)
    return [codes, scales], values * np.repeat(factors, block, 1)


def count_wrong(driver: Driver, target: str, stem: Path, case: Case) -> int:
    ptx, shared_bytes = compile_ptx(int(target.removeprefix("sm_")), case)
    instruction = re.search(r"\S*mma\S*block_scale\S*", ptx)
    if not instruction:
        sys.exit("Triton did not use a block-scaled MMA")
    rng = np.random.default_rng(case.columns + case.block)
    (a, a_scales), a_values = make_operand(rng, ROWS, case.block, case.a)
    b, b_values = make_operand(rng, case.columns, case.block, case.b)
    inputs = [*(driver.describe(a) if case.by_tma else [driver.upload(a)]), *map(driver.upload, [a_scales, *b])]
    c = np.full((ROWS, case.columns), np.nan, np.float32)
    driver.run(assemble(ptx, target, stem), shared_bytes, inputs, c)
    wrong = int(np.count_nonzero(c != a_values @ b_values.T))
    print(f"{target}, {case}, {instruction[0]}: {wrong} of {c.size} results differ")
    return wrong


def main() -> int:
    target = os.environ.get("FP4_SIM_TARGET", "")
    if target not in CASES:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        # Triton 3.6 emits no tcgen05 fences.
        os.environ.update(FP4_SIM_CUBINS=folder, FP4_SIM_WAIVE="tensor-fence")
        driver = Driver()
        wrong = sum(count_wrong(driver, target, Path(folder, str(i)), case) for i, case in enumerate(CASES[target]))
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
