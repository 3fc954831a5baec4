"""Runs the PTX that Triton compiles for block-scaled FP4 products, and compares it with numpy.

usage: tests/simulate sm_100|sm_120 python3 tests/sim/cuda/checks/triton_check.py

Needs numpy, triton 3.6 and ptxas. Triton fills shared and tensor memory with ordinary stores, so a pass pins the
swizzle, the scales' places and the fragments' layouts on their own, not just against the simulator's own copies.
"""

import ctypes
import os
import re
import shlex
import subprocess
import sys
import tempfile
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


def product(
    a: tl.tensor,
    a_scales: tl.tensor,
    b: tl.tensor,
    b_scales: tl.tensor,
    c: tl.tensor,
    k: tl.tensor,
    N: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    rows = tl.arange(0, 128)[:, None]
    columns = tl.arange(0, N)
    pairs = tl.arange(0, 128)
    blocks = tl.arange(0, 256 // BLOCK)[None, :]
    sums = tl.zeros((128, N), tl.float32)
    for step in range(k // 256):
        x = tl.load(a + rows * (k // 2) + step * 128 + pairs[None, :])
        y = tl.load(b + columns[None, :] * (k // 2) + step * 128 + pairs[:, None])
        x_scales = tl.load(a_scales + rows * (k // BLOCK) + step * (256 // BLOCK) + blocks)
        y_scales = tl.load(b_scales + columns[:, None] * (k // BLOCK) + step * (256 // BLOCK) + blocks)
        sums = tl.dot_scaled(x, x_scales, "e2m1", y, y_scales, "e2m1", sums)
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

    def run(self, cubin: bytes, shared_bytes: int, inputs: list[NDArray[np.uint8]], c: NDArray[np.float32]) -> None:
        module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
        self.call("cuModuleLoadData", ctypes.byref(module), cubin)
        self.call("cuModuleGetFunction", ctypes.byref(kernel), module, b"product")
        self.call("cuFuncSetAttribute", kernel, MAX_DYNAMIC_SHARED, shared_bytes)
        result = self.upload(c)
        # Triton adds two pointers to scratch memory, which this kernel does not use.
        values: list[Any] = [*map(self.upload, inputs), result, ctypes.c_int(K), ctypes.c_void_p(), ctypes.c_void_p()]
        arguments = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        config = LaunchConfig((1, 1, 1), (32 * WARPS, 1, 1), shared_bytes)
        self.call("cuLaunchKernelEx", ctypes.byref(config), kernel, arguments, None)
        self.call("cuMemcpyDtoH_v2", c.ctypes, result, ctypes.c_size_t(c.nbytes))


def compile_ptx(capability: int, columns: int, block: int) -> tuple[str, int]:
    """The PTX, and the shared memory that it needs."""
    scale = "*fp8e4nv" if block == 16 else "*u8"
    signature = {"a": "*u8", "a_scales": scale, "b": "*u8", "b_scales": scale, "c": "*fp32", "k": "i32"}
    source = triton.compiler.ASTSource(
        triton.jit(product),
        signature | {"N": "constexpr", "BLOCK": "constexpr"},
        {"N": columns, "BLOCK": block},
        {(i,): [["tt.divisibility", 16]] for i in range(len(signature))},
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


def make_operand(rng: np.random.Generator, rows: int, block: int) -> tuple[list[NDArray[np.uint8]], NDArray[Any]]:
    """Codes and scales, and their values. The scales' range keeps every sum exact in float32."""
    codes = rng.integers(0, 256, (rows, K // 2), np.uint8)
    if block == 16:
        scales = rng.integers(0x30, 0x40, (rows, K // block), np.uint8)
        factors = (1 + (scales & 7) / 8) * 2.0 ** ((scales >> 3).astype(int) - 7)
    else:
        scales = rng.integers(125, 130, (rows, K // block), np.uint8)
        factors = 2.0 ** (scales.astype(int) - 127)
    values = E2M1[np.stack([codes & 15, codes >> 4], -1).reshape(rows, K)]
    return [codes, scales], values * np.repeat(factors, block, 1)


def count_wrong(driver: Driver, target: str, folder: Path, columns: int, block: int) -> int:
    ptx, shared_bytes = compile_ptx(int(target.removeprefix("sm_")), columns, block)
    instruction = re.search(r"\S*mma\S*block_scale\S*", ptx)
    if not instruction:
        sys.exit("Triton did not use a block-scaled MMA")
    rng = np.random.default_rng(columns + block)
    a, a_values = make_operand(rng, ROWS, block)
    b, b_values = make_operand(rng, columns, block)
    c = np.full((ROWS, columns), np.nan, np.float32)
    driver.run(assemble(ptx, target, folder / f"product_{columns}_{block}"), shared_bytes, a + b, c)
    wrong = int(np.count_nonzero(c != a_values @ b_values.T))
    print(f"{target}, N = {columns}, {instruction[0]}: {wrong} of {c.size} results differ")
    return wrong


def main() -> int:
    target = os.environ.get("FP4_SIM_TARGET")
    if target not in ("sm_100", "sm_120"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as folder:
        # Triton 3.6 emits no tcgen05 fences.
        os.environ.update(FP4_SIM_CUBINS=folder, FP4_SIM_WAIVE="tensor-fence")
        driver = Driver()
        widths = (128, 256) if target == "sm_100" else (64,)
        wrong = sum(count_wrong(driver, target, Path(folder), n, block) for n in widths for block in (16, 32))
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
