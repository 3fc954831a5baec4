"""Marlin's dense and MoE kernels, called and padded as vLLM 0.24 does."""

from argparse import Namespace

import torch
from cases import Case
from operands import SCALE_BYTES, Problem, Route, Weights, copies_of
from peer import Maker, Product, whole_case
from vllm_files import in_vllm, vllm_version

LIBRARIES = ["_C_stable_libtorch.abi3.so", "_moe_C_stable_libtorch.abi3.so"]
E2M1_TYPE_ID = 0x2_0000_0001_0102  # vLLM's ScalarType, packed
# Marlin wants an NVFP4 scale times 128, with a five-bit exponent and no sign. For a normal E4M3 that is an addition.
NVFP4_SCALE_OFFSET = 15 << 3
NVFP4_GLOBAL_SCALE = {torch.float16: 2.0**7, torch.bfloat16: 2.0**119}  # undoes that, and the kernel's biases
LOCKS_PER_SM = 4


def load(arguments: Namespace) -> str:
    for path in arguments.marlin or [in_vllm(name, "--marlin") for name in LIBRARIES]:
        torch.ops.load_library(str(path))
    if not (hasattr(torch.ops._C, "marlin_gemm") and hasattr(torch.ops._moe_C, "moe_wna16_marlin_gemm")):
        raise ImportError("the libraries must hold both marlin_gemm and moe_wna16_marlin_gemm")
    return " ".join(path.name for path in arguments.marlin) if arguments.marlin else vllm_version()


def set_ups(case: Case) -> dict[str, None]:
    return {} if case.block == 32 and case.activations == "fp4" else {"default": None}  # MXFP4 needs bf16


def round_up(value: int, multiple: int) -> int:
    return (value + multiple - 1) // multiple * multiple


def padded(weights: Weights, parts: int, n: int, k: int) -> Weights:
    """Each part, such as gate and up, grows to n x k with zero codes."""

    def grow(stack: torch.Tensor, columns: int, filler: int) -> torch.Tensor:
        old = stack.unflatten(1, (parts, -1))
        new = stack.new_full((len(stack), parts, n, columns), filler)
        new[:, :, : old.shape[2], : old.shape[3]] = old
        return new.flatten(1, 2)

    block = weights.block
    return Weights(grow(weights.codes, k // 2, 0), grow(weights.scales, k // block, SCALE_BYTES[block][0]), block)


def repacked_codes(weights: Weights) -> torch.Tensor:
    _, n, code_bytes = weights.codes.shape
    no_permutation = weights.codes.new_empty(0, dtype=torch.int32)
    repack = torch.ops._C.gptq_marlin_repack
    words = weights.codes.view(torch.int32).mT.contiguous()
    return torch.stack([repack(matrix, no_permutation, 2 * code_bytes, n, 4, False) for matrix in words])


def repacked_scales(weights: Weights) -> torch.Tensor:
    """As bytes, by block and then row. Each 64 rows are transposed as 8 x 8, and then each four as 2 x 2."""
    by_block = weights.scales.mT
    shuffled = by_block.reshape(-1, 8, 8).mT.reshape(-1, 2, 2).mT.reshape(by_block.shape)
    return shuffled + NVFP4_SCALE_OFFSET if weights.block == 16 else shuffled


def tile_rows(case: Case) -> int:
    fitting = [rows for rows in (8, 16, 32, 48) if case.product_rows < 0.9 * rows * case.matrices]
    return min(fitting, default=64)


def tile_tables(case: Case, route: Route) -> list[torch.Tensor]:
    """Each tile's rows, each tile's expert, and how many rows that makes. They are as long as any routing needs."""
    rows, tile = case.product_rows, tile_rows(case)
    most_tiles = round_up(min(rows * tile, rows + case.matrices * (tile - 1)), tile) // tile
    row_of, expert_of, used = torch.full((most_tiles * tile,), rows), torch.full((most_tiles,), -1), 0
    for expert, own in route.ranges.items():
        count = own.stop - own.start
        row_of[used : used + count] = torch.arange(own.start, own.stop)
        expert_of[used // tile : round_up(used + count, tile) // tile] = expert
        used = round_up(used + count, tile)
    return [table.int().to(route.offsets.device) for table in (row_of, expert_of, torch.tensor([used]))]


def stage(problem: Problem, weights: Weights) -> Product:
    case, device, nvfp4 = problem.case, problem.device, weights.block == 16
    codes = copies_of(repacked_codes(weights), problem.copies())
    scale_type = torch.float8_e4m3fn if nvfp4 else torch.float8_e8m0fnu
    scales = [copy.view(scale_type) for copy in copies_of(repacked_scales(weights), problem.copies())]
    global_scale = NVFP4_GLOBAL_SCALE[problem.activations.dtype]
    global_scales = torch.full((case.matrices,), global_scale, device=device) if nvfp4 else None
    sms = torch.cuda.get_device_properties(device).multi_processor_count
    locks = torch.zeros(LOCKS_PER_SM * sms, dtype=torch.int32, device=device)
    tables = {route: tile_tables(case, route) for route in problem.routes if case.matrices > 1}
    unused_mix = torch.ones(case.product_rows, 1, device=device)

    def product(copy: int, route: Route, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        which = slice(None) if tables else 0
        # The gaps are for a bias, activation scales, zero points and two tables of activation order.
        operands = inputs, outputs, codes[copy][which], None, scales[copy][which], None, global_scales, None, None, None
        # After the shape: K is whole, no atomic adds, sums in float32, no float zero points.
        settings = E2M1_TYPE_ID, *outputs.shape, inputs.shape[1], True, False, True, False
        if tables:
            routing = *tables[route], unused_mix, tile_rows(case), 1, False  # one choice a row, which is not weighted
            torch.ops._moe_C.moe_wna16_marlin_gemm(*operands, locks, *routing, *settings, -1, -1, -1)
        else:
            torch.ops._C.marlin_gemm(*operands, locks, *settings)
        return outputs

    return product


def prepare(problem: Problem) -> Maker:
    case = problem.case
    n_multiple = 128 if case.experts and case.block == 32 else 64
    n, k = round_up(case.n, n_multiple), round_up(case.k, 2 * n_multiple)
    products = [stage(problem, padded(problem.stages[0], 1 + case.gated, n, k))]
    if case.experts:
        products.append(stage(problem, padded(problem.stages[1], 1, k, n)))
    return lambda _: whole_case(problem, problem.copies(), products, (n, k))
