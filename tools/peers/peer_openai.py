"""OpenAI's triton_kernels as vLLM 0.24 ships it: MXFP4 in its Hopper layouts, with the gather and the gate fused."""

import importlib
import importlib.util
import sys
from argparse import Namespace
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import triton
import triton.language as tl
from cases import Case
from kernels import launch_weighted_sum
from operands import Candidate, Problem, Route, Weights, copies_of
from peer import Maker
from vllm_files import in_vllm, vllm_version

PACKAGE = "triton_kernels"
EXPERTS_AT_ONCE = 8  # swizzling takes several times its input's memory


def load(arguments: Namespace) -> str:
    folder = arguments.triton_kernels or in_vllm(f"third_party/{PACKAGE}", "--triton-kernels")
    spec = importlib.util.spec_from_file_location(PACKAGE, folder / "__init__.py")
    assert spec and spec.loader
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[PACKAGE])
    importlib.import_module(f"{PACKAGE}.matmul_ogs")
    return folder.name if arguments.triton_kernels else vllm_version()


@dataclass
class Setting:
    warps: int
    constraints: dict[str, int] = field(default_factory=dict)


def set_ups(case: Case) -> dict[str, Setting]:
    if case.block != 32 or case.activations == "fp4" or len(case.rows) > 1:
        return {}
    settings = {f"{warps} warps": Setting(warps, {"split_k": 1}) for warps in (8, 4)}
    if case.k >= 1024 and case.product_rows <= (16 if case.experts else 256):
        settings |= {f"{warps} warps, K split": Setting(warps) for warps in (8, 4)}
    mean_rows = case.product_rows // case.matrices
    if case.experts and 16 <= mean_rows <= 64:  # its own tile fits the mean, so that half the experts need two
        settings["taller tile"] = Setting(8, {"split_k": 1, "block_m": 2 * triton.next_power_of_2(mean_rows)})
    return settings


@triton.jit
def gate_pairs(pairs: tl.tensor, unused: tl.tensor) -> tl.tensor:
    gate, up = tl.split(pairs.reshape(pairs.shape[0], pairs.shape[1] // 2, 2))
    return gate * tl.sigmoid(gate) * up


def interleaved(weights: Weights) -> Weights:
    codes, scales = (t.unflatten(1, (2, -1)).transpose(1, 2).flatten(1, 2) for t in (weights.codes, weights.scales))
    return Weights(codes, scales, weights.block)


def rotated(tensor: Any, count: int) -> list[Any]:
    return [replace(tensor, storage=replace(tensor.storage, data=data)) for data in copies_of(tensor.data, count)]


def swizzled_codes(weights: Weights) -> Any:
    from triton_kernels.tensor import FP4, Storage, wrap_torch_tensor
    from triton_kernels.tensor_details.layout import HopperMXValueLayout

    layout = HopperMXValueLayout(weights.codes.mT.shape, mx_axis=1)
    data = torch.cat([layout.swizzle_data(some.mT).mT for some in weights.codes.split(EXPERTS_AT_ONCE)]).mT
    return replace(wrap_torch_tensor(weights.codes.mT, dtype=FP4), storage=Storage(data, layout))


def swizzled_scales(weights: Weights, warps: int) -> Any:
    from triton_kernels.tensor import convert_layout, wrap_torch_tensor
    from triton_kernels.tensor_details.layout import HopperMXScaleLayout

    # The kernel reads the four scales of its last step along K without a mask.
    whole_steps = torch.nn.functional.pad(weights.scales, (0, -weights.scales.shape[2] % 4))
    return convert_layout(wrap_torch_tensor(whole_steps.mT), HopperMXScaleLayout, mx_axis=1, num_warps=warps)


def routing_tables(case: Case, route: Route) -> tuple[Any, Any]:
    from triton_kernels.routing import GatherIndx, RoutingData, compute_expt_data_torch

    if not case.experts:
        return None, None
    counts, slots = route.offsets.diff(), route.slots.flatten()
    tiles = compute_expt_data_torch(counts, case.experts, case.product_rows)
    return RoutingData(None, counts, case.experts, case.top_k, tiles), GatherIndx(slots.argsort().int(), slots)


def prepare(problem: Problem) -> Maker:
    from triton_kernels.matmul_ogs import FnSpecs, FusedActivation, PrecisionConfig, matmul_ogs
    from triton_kernels.matmul_ogs_details import opt_flags

    case, count = problem.case, problem.copies()
    stages = [interleaved(problem.stages[0]) if case.gated else problem.stages[0], *problem.stages[1:]]
    codes = [rotated(swizzled_codes(weights), count) for weights in stages]
    tables = {route: routing_tables(case, route) for route in problem.routes}
    gate = FusedActivation(FnSpecs("gate_pairs", gate_pairs, ("unused",)), (0.0,), 2) if case.gated else None

    def candidate(setting: Setting) -> Candidate:
        scales = [rotated(swizzled_scales(weights, setting.warps), count) for weights in stages]
        hidden = problem.buffer(case.product_rows, case.n)
        down = problem.buffer(case.product_rows if case.experts else 0, case.k)
        output = problem.buffer(case.rows[0], case.k) if case.experts else hidden

        def product(stage: int, copy: int, inputs: torch.Tensor, outputs: torch.Tensor, **more: Any) -> None:
            precision = PrecisionConfig(weight_scale=scales[stage][copy])
            matmul_ogs(inputs, codes[stage][copy], None, precision_config=precision, y=outputs[None], **more)

        def call(copy: int, route: Route) -> None:
            opt_flags.reset_opt_flags_constraints()
            opt_flags.update_opt_flags_constraints(setting.constraints)
            routing, gather = tables[route]
            product(
                0, copy, problem.activations, hidden, routing_data=routing, gather_indx=gather, fused_activation=gate
            )
            if case.experts:
                product(1, copy, hidden, down, routing_data=routing)
                launch_weighted_sum(down, route.slots, problem.mix, output)

        return Candidate(count, call, output, problem.reference)

    return candidate
