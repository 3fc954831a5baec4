"""Runs the code that Triton compiles for MXFP4 x MXFP8, and compares it with numpy.

usage: tests/simulate gfx950 python3 tests/sim/hsa/tests/triton_check.py

Needs numpy and triton 3.6. A pass pins the lanes in which the scaled MFMA finds each operand's values and scales.
"""

import ctypes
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
ROWS, K, LANES, WAVES = 32, 256, 64, 4
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])
TO_DEVICE, TO_HOST = 1, 2


def product(a: tl.tensor, a_scales: tl.tensor, b: tl.tensor, b_scales: tl.tensor, c: tl.tensor) -> None:
    rows = tl.arange(0, 32)
    x = tl.load(a + rows[:, None] * 128 + tl.arange(0, 128)[None, :])
    y = tl.load(b + rows[None, :] * 256 + tl.arange(0, 256)[:, None])
    blocks = rows[:, None] * 8 + tl.arange(0, 8)[None, :]
    sums = tl.dot_scaled(x, tl.load(a_scales + blocks), "e2m1", y, tl.load(b_scales + blocks), "e4m3")
    tl.store(c + rows[:, None] * 32 + rows[None, :], sums)


def compile_code() -> tuple[bytes, int]:
    """The code object, and the LDS that it needs."""
    signature = {"a": "*u8", "a_scales": "*u8", "b": "*fp8e4nv", "b_scales": "*u8", "c": "*fp32"}
    aligned = {(i,): [["tt.divisibility", 16]] for i in range(len(signature))}
    source = triton.compiler.ASTSource(triton.jit(product), signature, {}, aligned)
    kernel = triton.compile(source, GPUTarget("hip", "gfx950", LANES), {"num_warps": WAVES, "matrix_instr_nonkdim": 16})
    if "v_mfma_scale_f32_16x16x128_f8f6f4" not in kernel.asm["amdgcn"]:
        sys.exit("Triton did not use the scaled MFMA")
    # The simulator takes arguments as one block, and preloads none. The code's first instructions then load them.
    text = re.sub(r"(kernarg_preload_length) \d+", r"\1 0", kernel.asm["amdgcn"])
    text = re.sub(r"(user_sgpr_count) \d+", r"\1 2", text)
    one_block = ".args: [{.offset: 0, .size: 56, .value_kind: by_value}]\n    "
    text = re.sub(r"(?s)\.args:.*?(?=\.group_segment_fixed_size)", one_block, text)
    tools = dict(word.split("=") for word in shlex.split((ROOT / "build/config/gfx950").read_text()))
    if not tools:
        sys.exit("gfx950 is left out of the build")
    with tempfile.TemporaryDirectory() as folder:
        assemble = [tools["LLVM_MC"], "-triple=amdgcn-amd-amdhsa", "-mcpu=gfx950", "-filetype=obj", "-o", "code.o"]
        subprocess.run(assemble, input=text, text=True, cwd=folder, check=True)
        subprocess.run([tools["LLD"], "-shared", "code.o", "-o", "code"], cwd=folder, check=True)
        return (Path(folder) / "code").read_bytes(), kernel.metadata.shared


def run(code: bytes, lds_bytes: int, arrays: list[NDArray[Any]]) -> None:
    """The last array gets the result."""
    hip = ctypes.CDLL("libamdhip64.so.7")

    def call(name: str, *arguments: object) -> None:
        if result := hip[name](*arguments):
            sys.exit(f"{name} failed with {result}")

    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    call("hipModuleLoadData", ctypes.byref(module), code)
    call("hipModuleGetFunction", ctypes.byref(kernel), module, b"product")
    # Triton adds two pointers to scratch memory, which this kernel does not use.
    block = (ctypes.c_void_p * (len(arrays) + 2))()
    memory = ctypes.c_void_p()
    for index, array in enumerate(arrays):
        call("hipMalloc", ctypes.byref(memory), ctypes.c_size_t(array.nbytes))
        call("hipMemcpyAsync", memory, array.ctypes, ctypes.c_size_t(array.nbytes), TO_DEVICE, None)
        block[index] = memory
    parameters = ctypes.byref(ctypes.pointer(block))
    call("hipModuleLaunchKernel", kernel, 1, 1, 1, WAVES * LANES, 1, 1, lds_bytes, None, parameters, None)
    call("hipMemcpyAsync", arrays[-1].ctypes, memory, ctypes.c_size_t(arrays[-1].nbytes), TO_HOST, None)
    call("hipStreamSynchronize", None)


def main() -> int:
    """The ranges keep every sum exact in float32."""
    rng = np.random.default_rng(1)
    a = rng.integers(0, 256, (ROWS, K // 2), np.uint8)
    b = rng.integers(0x30, 0x48, (ROWS, K), np.uint8) | rng.integers(0, 2, (ROWS, K), np.uint8) << 7
    scales = rng.integers(126, 129, (2, ROWS, K // 32), np.uint8)
    factors = np.repeat(2.0 ** (scales.astype(int) - 127), 32, 2)
    a_values = E2M1[np.stack([a & 15, a >> 4], -1).reshape(ROWS, K)] * factors[0]
    b_values = np.where(b >> 7, -1, 1) * (1 + (b & 7) / 8) * 2.0 ** ((b >> 3 & 15).astype(int) - 7) * factors[1]
    c = np.full((ROWS, ROWS), np.nan, np.float32)
    run(*compile_code(), [a, scales[0], b, scales[1], c])
    wrong = int(np.count_nonzero(c != a_values @ b_values.T))
    print(f"gfx950, MXFP4 x MXFP8: {wrong} of {c.size} results differ")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
