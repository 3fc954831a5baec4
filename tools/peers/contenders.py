"""The peers and the floors. Each yields its candidates for a case, the likeliest first."""

import json
from collections.abc import Callable, Iterator
from typing import Any

import torch
import triton
from cases import Case
from kernels import mxfp4_kernel, read_kernel
from method import Candidate, copies_for
from operands import DEVICE, Problem, Product, Turn, Weights, row_ranges


def packed_size(case: Case) -> float:
    return 1 / 2 + 1 / case.suite.block


# ---- cuBLAS, on weights expanded to 16 bits; one call for each group or expert ----


def cublas_product(problem: Problem, weights: Weights) -> Product:
    expanded = torch.stack([weights.expand(index).to(problem.dtype) for index in range(len(weights.codes))])
    copies = [expanded.clone() for _ in range(problem.copies)]

    def product(turn: Turn, inputs: torch.Tensor, outputs: torch.Tensor) -> None:
        for index, rows in row_ranges(turn):
            torch.mm(inputs[rows], copies[turn.copy][index].T, out=outputs[rows])

    return product


def cublas_candidates(case: Case) -> Iterator[Candidate]:
    problem = Problem(case, 2)
    yield problem.candidate("torch.mm", [cublas_product(problem, weights) for weights in problem.stages])


# ---- Humming ----


class HummingStage:
    """One stack of weights, repacked by Humming."""

    def __init__(self, problem: Problem, weights: Weights) -> None:
        from humming.layer import HummingLayer

        matrices, n, code_bytes = weights.codes.shape
        self.gemm_type = "grouped_contiguous" if matrices > 1 else "dense"
        codes, scales = weights.codes.squeeze(0), weights.scales.squeeze(0)
        tensors = {"weight": codes.view(torch.int32), "weight_scale": scales.view(torch.float8_e8m0fnu)}
        schema: dict[str, Any] = {"dtype": "float4e2m1", "group_size": weights.block, "scale_dtype": "float8e8m0"}
        if weights.block == 16:
            tensors["weight_scale"] = scales.view(torch.float8_e4m3fn)
            tensors["weight_scale_2"] = torch.ones(matrices, device=DEVICE)
            schema |= {"scale_dtype": "float8e4m3", "scale_type": "group", "scale_2_type": "tensor"}
        with torch.device(DEVICE):
            self.layer = HummingLayer(
                shape_n=n,
                shape_k=2 * code_bytes,
                weight_config=schema,
                pad_n_to_multiple=256,
                pad_k_to_multiple=128,
                num_experts=matrices if matrices > 1 else None,
                torch_dtype=problem.dtype,
            )
        self.layer.load_from_tensors(tensors)
        self.layer.transform()
        self.copies = [(self.layer.weight.clone(), self.layer.weight_scale.clone()) for _ in range(problem.copies)]

    def tuning(self, rows: int, changes: dict[str, Any]) -> dict[str, Any]:
        """Humming's own choice for that many rows. As for libfp4's headline, successive calls do not overlap."""
        from humming.tune import get_heuristics_config

        chosen = get_heuristics_config(self.layer.humming_config, shape_m=rows, gemm_type=self.gemm_type)
        return chosen | {"use_pdl": False} | changes

    def product(self, tuning: dict[str, Any]) -> Product:
        from humming.forward import humming_forward

        settings = {"compute_config": json.dumps({"gemm_type": self.gemm_type}), "tuning_config": json.dumps(tuning)}

        def product(turn: Turn, inputs: torch.Tensor, outputs: torch.Tensor) -> None:
            weight, weight_scale = self.copies[turn.copy]
            humming_forward(
                self.layer.humming_config,
                inputs,
                weight,
                weight_scale,
                weight_scale_2=getattr(self.layer, "weight_scale_2", None),
                outputs=outputs,
                expert_layout=None if self.gemm_type == "dense" else turn.device_offsets,
                locks=self.layer.locks,
                **settings,
            )

        return product


def humming_candidates(case: Case) -> Iterator[Candidate]:
    problem = Problem(case, packed_size(case))
    stages = [HummingStage(problem, weights) for weights in problem.stages]
    stream_k = stages[0].tuning(problem.rows, {}).get("use_stream_k", True)
    variants: dict[str, tuple[int, dict[str, Any]]] = {
        "default": (problem.rows, {}),
        f"stream-K {'off' if stream_k else 'on'}": (problem.rows, {"use_stream_k": not stream_k}),
        "tuned for half the rows": (max(problem.rows // 2, 1), {}),
    }
    tried = []
    for name, (rows, changes) in variants.items():
        tunings = [stage.tuning(rows, changes) for stage in stages]
        if tunings not in tried:
            tried.append(tunings)
            yield problem.candidate(name, [stage.product(each) for stage, each in zip(stages, tunings, strict=True)])


# ---- Triton's tl.dot_scaled, which on Hopper takes MXFP4 only ----

TRITON_TILES = [(n, k) for k in (256, 512, 128) for n in (32, 64, 16)]


def triton_product(copies: list[tuple[torch.Tensor, torch.Tensor]], tile_m: int, tile_n: int, tile_k: int) -> Product:
    def product(turn: Turn, inputs: torch.Tensor, outputs: torch.Tensor) -> None:
        (m, k), n = inputs.shape, outputs.shape[1]
        grid = triton.cdiv(n, tile_n), triton.cdiv(m, tile_m)
        stages = 2 if tile_k == 512 else 3
        mxfp4_kernel[grid](inputs, *copies[turn.copy], outputs, m, n, k, tile_m, tile_n, tile_k, num_stages=stages)

    return product


def triton_candidates(case: Case) -> Iterator[Candidate]:
    problem = Problem(case, packed_size(case))
    weights = problem.stages[0]
    copies = [(weights.codes.clone(), weights.scales.clone()) for _ in range(problem.copies)]
    tile_m = min(max(triton.next_power_of_2(problem.rows), 16), 64)
    for tile_n, tile_k in TRITON_TILES:
        if case.k % tile_k == 0:
            yield problem.candidate(f"{tile_m}x{tile_n}x{tile_k}", [triton_product(copies, tile_m, tile_n, tile_k)])


# ---- Floors ----

READ_BLOCKS = [(4096, 8), (2048, 4), (8192, 8), (1024, 4)]  # words and warps


def read_candidate(copies: torch.Tensor, block: int, warps: int) -> Candidate:
    expected = copies[-1].reshape(-1, block).sum(1, dtype=torch.int32)
    sums = torch.empty_like(expected)

    def call(turn: int) -> None:
        read_kernel[(len(sums),)](copies[turn], sums, block, num_warps=warps)

    return Candidate(f"{4 * block} bytes a block", len(copies), call, sums, expected)


def read_candidates(case: Case) -> Iterator[Candidate]:
    """A pure read of as many bytes as the FP4 weights have."""
    largest = max(block for block, _ in READ_BLOCKS)
    words = case.weight_bytes // 4 // largest * largest
    copies = torch.randint(0, 1 << 16, (copies_for(4 * words), words), dtype=torch.int32, device=DEVICE)
    for block, warps in READ_BLOCKS:
        yield read_candidate(copies, block, warps)


CANDIDATES: dict[str, Callable[[Case], Iterator[Candidate]]] = {
    "cuBLAS": cublas_candidates,
    "Humming": humming_candidates,
    "Triton": triton_candidates,
    "read": read_candidates,
}
