"""Humming, on its own repacked weights."""

import functools
import importlib
import importlib.metadata
import json
from argparse import Namespace
from typing import Any

import torch
from cases import Case
from operands import EIGHT_BIT_SLACK, Candidate, Problem, Route, Weights, copies_of
from peer import Maker, Product, whole_case


def load(arguments: Namespace) -> str:
    importlib.import_module("humming.layer")
    return importlib.metadata.version("humming-kernels")


def set_ups(case: Case) -> dict[str, tuple[bool, bool]]:
    """Whether activations become FP8, which needs MXFP4 weights, and whether stream-K is switched."""
    exact = {"default": (False, False), "stream-K switched": (False, True)}
    if case.allows_8_bits and case.block == 32 and case.product_rows >= 16:
        return {"FP8": (True, False), "FP8, stream-K switched": (True, True)} | exact
    return exact


class Stage:
    def __init__(self, problem: Problem, weights: Weights, fp8: bool) -> None:
        from humming.layer import HummingLayer

        matrices, n, code_bytes = weights.codes.shape
        self.rows = problem.case.product_rows
        self.gemm_type = "grouped_contiguous" if matrices > 1 else "dense"
        codes, scales = weights.codes.squeeze(0), weights.scales.squeeze(0)
        tensors = {"weight": codes.view(torch.int32), "weight_scale": scales.view(torch.float8_e8m0fnu)}
        schema: dict[str, Any] = {"dtype": "float4e2m1", "group_size": weights.block, "scale_dtype": "float8e8m0"}
        if weights.block == 16:
            tensors["weight_scale"] = scales.view(torch.float8_e4m3fn)
            tensors["weight_scale_2"] = torch.ones(matrices, device=problem.device)
            schema |= {"scale_dtype": "float8e4m3", "scale_type": "group", "scale_2_type": "tensor"}
        with torch.device(problem.device):
            self.layer = HummingLayer(
                shape_n=n,
                shape_k=2 * code_bytes,
                weight_config=schema,
                pad_n_to_multiple=256,
                pad_k_to_multiple=128,
                num_experts=matrices if matrices > 1 else None,
                torch_dtype=problem.activations.dtype,
                **({"input_config": {"dtype": "float8e4m3", "group_size": 0}} if fp8 else {}),
            )
        self.layer.load_from_tensors(tensors)
        self.layer.transform()
        self.codes = copies_of(self.layer.weight, problem.copies())
        self.scales = copies_of(self.layer.weight_scale, problem.copies())

    def product(self, switch_stream_k: bool) -> Product:
        from humming.forward import humming_forward
        from humming.tune import get_heuristics_config

        tuning = get_heuristics_config(self.layer.humming_config, shape_m=self.rows, gemm_type=self.gemm_type)
        if switch_stream_k:
            tuning = tuning | {"use_stream_k": not tuning.get("use_stream_k", True)}
        settings = {"compute_config": json.dumps({"gemm_type": self.gemm_type}), "tuning_config": json.dumps(tuning)}

        def product(copy: int, route: Route, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
            humming_forward(
                self.layer.humming_config,
                inputs,
                self.codes[copy],
                self.scales[copy],
                weight_scale_2=getattr(self.layer, "weight_scale_2", None),
                outputs=outputs,
                expert_layout=None if self.gemm_type == "dense" else route.offsets,
                locks=self.layer.locks,
                **settings,
            )
            return outputs

        return product


def prepare(problem: Problem) -> Maker:
    stages = functools.cache(lambda fp8: [Stage(problem, weights, fp8) for weights in problem.stages])

    def make(setting: tuple[bool, bool]) -> Candidate:
        fp8, switch = setting
        candidate = whole_case(problem, problem.copies(), [stage.product(switch) for stage in stages(fp8)])
        candidate.slack = EIGHT_BIT_SLACK if fp8 else 1
        return candidate

    return make
