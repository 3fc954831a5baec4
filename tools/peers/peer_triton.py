"""A plain kernel round Triton's tl.dot_scaled, which on Hopper takes MXFP4 only."""

from argparse import Namespace

import torch
import triton
from cases import Case
from kernels import mxfp4_kernel
from operands import Candidate, Problem, Route
from peer import Maker, whole_case

TILES = [(n, k) for k in (256, 512, 128) for n in (32, 64, 16)]
MOST_ROWS = 256  # its tiles are small


def load(arguments: Namespace) -> str:
    return triton.__version__


def set_ups(case: Case) -> dict[str, tuple[int, int, int]]:
    if case.block != 32 or case.activations == "fp4" or case.matrices > 1 or case.experts or case.rows[0] > MOST_ROWS:
        return {}
    m = min(max(triton.next_power_of_2(case.rows[0]), 16), 64)
    return {f"{m}x{n}x{k}": (m, n, k) for n, k in TILES if case.k % k == 0}


def prepare(problem: Problem) -> Maker:
    def candidate(tile: tuple[int, int, int]) -> Candidate:
        def product(copy: int, route: Route, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
            (m, k), n, weights = inputs.shape, outputs.shape[1], problem.rotation[0][copy]
            grid = triton.cdiv(n, tile[1]), triton.cdiv(m, tile[0])
            stages = 2 if tile[2] == 512 else 3
            mxfp4_kernel[grid](inputs, weights.codes, weights.scales, outputs, m, n, k, *tile, num_stages=stages)
            return outputs

        return whole_case(problem, problem.copies(), [product])

    return candidate
