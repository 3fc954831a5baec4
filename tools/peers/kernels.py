"""The Triton kernels: the Triton peer's product, what follows any peer's product, and the read floor."""

import torch
import triton
import triton.language as tl

ELEMENTWISE_BLOCK = 1024


@triton.jit
def gate_kernel(both: tl.tensor, out: tl.tensor, n: int, block: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    inside = columns < n
    gate = tl.load(both + row * 2 * n + columns, inside).to(tl.float32)
    up = tl.load(both + row * 2 * n + n + columns, inside).to(tl.float32)
    tl.store(out + row * n + columns, gate * tl.sigmoid(gate) * up, inside)


def launch_gate(both: torch.Tensor, out: torch.Tensor) -> None:
    rows, n = out.shape
    gate_kernel[rows, triton.cdiv(n, ELEMENTWISE_BLOCK)](both, out, n, ELEMENTWISE_BLOCK)


@triton.jit
def weighted_sum_kernel(
    rows: tl.tensor,
    slots: tl.tensor,
    weights: tl.tensor,
    out: tl.tensor,
    n: int,
    top_k: tl.constexpr,
    block: tl.constexpr,
) -> None:
    token = tl.program_id(0)
    columns = tl.program_id(1) * block + tl.arange(0, block)
    total = tl.zeros((block,), tl.float32)
    for choice in tl.static_range(top_k):
        row = tl.load(slots + token * top_k + choice).to(tl.int64)
        total += tl.load(weights + token * top_k + choice) * tl.load(rows + row * n + columns, columns < n).to(
            tl.float32
        )
    tl.store(out + token * n + columns, total, columns < n)


def launch_weighted_sum(rows: torch.Tensor, slots: torch.Tensor, weights: torch.Tensor, out: torch.Tensor) -> None:
    tokens, n = out.shape
    grid = tokens, triton.cdiv(n, ELEMENTWISE_BLOCK)
    weighted_sum_kernel[grid](rows, slots, weights, out, n, slots.shape[1], ELEMENTWISE_BLOCK)


@triton.jit
def mxfp4_kernel(
    a: tl.tensor,
    codes: tl.tensor,
    scales: tl.tensor,
    c: tl.tensor,
    m: int,
    n: int,
    k: int,
    tile_m: tl.constexpr,
    tile_n: tl.constexpr,
    tile_k: tl.constexpr,
) -> None:
    """bf16 times MXFP4, for a k that is a multiple of tile_k. Rows past the end repeat earlier ones."""
    rows = tl.program_id(1) * tile_m + tl.arange(0, tile_m)
    columns = tl.program_id(0) * tile_n + tl.arange(0, tile_n)
    a_at = a + (rows % m)[:, None] * k + tl.arange(0, tile_k)[None, :]
    code_rows = tl.multiple_of((columns % n) * (k // 2), 16)
    codes_at = codes + code_rows[None, :] + tl.arange(0, tile_k // 2)[:, None]
    scale_rows = tl.multiple_of((columns % n) * (k // 32), tile_k // 32)
    scales_at = scales + scale_rows[:, None] + tl.arange(0, tile_k // 32)[None, :]
    total = tl.zeros((tile_m, tile_n), tl.float32)
    for _ in range(k // tile_k):
        total = tl.dot_scaled(tl.load(a_at), None, "bf16", tl.load(codes_at), tl.load(scales_at), "e2m1", total)
        a_at += tile_k
        codes_at += tile_k // 2
        scales_at += tile_k // 32
    tl.store(c + rows[:, None] * n + columns[None, :], total, (rows < m)[:, None] & (columns < n)[None, :])


@triton.jit
def read_kernel(words: tl.tensor, sums: tl.tensor, block: tl.constexpr) -> None:
    values = tl.load(words + tl.program_id(0) * block + tl.arange(0, block), eviction_policy="evict_first")
    tl.store(sums + tl.program_id(0), tl.sum(values))
