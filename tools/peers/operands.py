"""Random operands with the distributions of `fp4run bench`, and the float32 result that a peer must give.

A peer supplies only its product. Its job is easier than ours: activations are 16-bit already, gate and up are one
matrix, and an MoE layer comes routed and gathered, without biases.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from cases import EXPERTS, TOP_K, Case
from kernels import launch_gate, launch_weighted_sum
from method import Candidate, copies_for

DEVICE = "cuda"
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
SILU = (1.0, float("inf"), 0.0)  # alpha, limit, offset
GPT_OSS = (1.702, 7.0, 1.0)
ROUGH_OPERATIONS_PER_US = 7e8


@dataclass
class Weights:
    """A stack of FP4 matrices, as checkpoints store them."""

    codes: torch.Tensor  # [matrices, n, k / 2]
    scales: torch.Tensor  # [matrices, n, k / block], as bytes
    block: int

    def expand(self, index: int) -> torch.Tensor:
        table = torch.tensor(E2M1 + [-value for value in E2M1], device=DEVICE)
        codes, scales = self.codes[index], self.scales[index]
        values = table[torch.stack([codes & 15, codes >> 4], -1).int()].reshape(*scales.shape, self.block)
        factors = scales.view(torch.float8_e4m3fn).float() if self.block == 16 else torch.exp2(scales.float() - 127)
        return (values * factors[..., None]).flatten(1)


def random_weights(case: Case, matrices: int, n: int, k: int) -> Weights:
    block = case.suite.block
    codes = torch.randint(0, 256, (matrices, n, k // 2), dtype=torch.uint8, device=DEVICE)
    shape = (matrices, n, k // block)
    if case.suite.fp4_activations:  # magnitudes up to 1.5, and scales below 1
        scales = torch.rand(shape, device=DEVICE).to(torch.float8_e4m3fn).view(torch.uint8)
        return Weights(codes & 0xBB, scales, block)
    least, end = (0x20, 0x40) if block == 16 else (123, 128)
    return Weights(codes, torch.randint(least, end, shape, dtype=torch.uint8, device=DEVICE), block)


@dataclass
class Turn:
    """One call's copy of the weights, and the first row of each matrix, on the host and on the device."""

    copy: int
    offsets: list[int]
    device_offsets: torch.Tensor


def make_turn(copy: int, counts: list[int]) -> Turn:
    offsets = [0, *itertools.accumulate(counts)]
    return Turn(copy, offsets, torch.tensor(offsets, dtype=torch.int32, device=DEVICE))


def row_ranges(turn: Turn) -> list[tuple[int, slice]]:
    pairs = enumerate(itertools.pairwise(turn.offsets))
    return [(index, slice(first, end)) for index, (first, end) in pairs if first < end]


Product = Callable[[Turn, torch.Tensor, torch.Tensor], None]  # the turn, the input and the output


class Problem:
    """A case's operands. `bytes_per_weight` is that of the peer's own storage, and sets the number of copies."""

    def __init__(self, case: Case, bytes_per_weight: float) -> None:
        suite = case.suite
        self.case = case
        self.dtype = torch.float16 if suite.fp4_activations else torch.bfloat16
        self.rows = sum(case.rows) * (TOP_K if suite.moe_layer else 1)
        matrices = EXPERTS if suite.moe_layer else len(case.rows)
        self.stages = [random_weights(case, matrices, case.n * (1 + suite.gated), case.k)]
        if suite.fp4_activations:
            self.activations = random_weights(case, 1, self.rows, case.k).expand(0).to(self.dtype)
        else:
            self.activations = torch.randn(self.rows, case.k, device=DEVICE).to(self.dtype)
        if suite.moe_layer:
            self.stages.append(random_weights(case, matrices, case.k, case.n))
            self.copies = 1  # the experts alone pass the bytes to rotate
            self.route()
        else:
            self.copies = copies_for(matrices * case.weights_per_matrix * bytes_per_weight)
            self.turns = [make_turn(copy, case.rows) for copy in range(self.copies)]
        self.gate = GPT_OSS if suite.moe_layer else SILU
        self.expected = self.reference()

    def route(self) -> None:
        """While there are enough experts every choice differs, and the turns go round them all."""
        tokens = self.case.rows[0]
        if self.rows <= EXPERTS:
            routings = [
                torch.arange(first, first + self.rows) for first in range(0, EXPERTS - self.rows + 1, self.rows)
            ]
        else:
            routings = [torch.rand(tokens, EXPERTS).topk(TOP_K).indices.flatten()]
        self.turns = [make_turn(0, choices.bincount(minlength=EXPERTS).tolist()) for choices in routings]
        self.slots = routings[-1].argsort(stable=True).argsort().reshape(tokens, TOP_K).int().to(DEVICE)
        self.routing_weights = torch.rand(tokens, TOP_K, device=DEVICE)

    def multiply_exactly(self, weights: Weights, inputs: torch.Tensor) -> torch.Tensor:
        return torch.cat([inputs[rows].float() @ weights.expand(index).T for index, rows in row_ranges(self.turns[-1])])

    def reference(self) -> torch.Tensor:
        result = self.multiply_exactly(self.stages[0], self.activations)
        if self.case.suite.gated:
            alpha, limit, offset = self.gate
            x, u = result.chunk(2, dim=1)
            g = x.clamp(max=limit)
            result = g * torch.sigmoid(alpha * g) * (u.clamp(-limit, limit) + offset)
        if self.case.suite.moe_layer:
            down = self.multiply_exactly(self.stages[1], result)
            result = (down[self.slots.long()] * self.routing_weights[..., None]).sum(1)
        return result

    def candidate(self, variant: str, products: list[Product]) -> Candidate:
        """The whole case round a peer's products, one for each stage."""
        suite, n, k = self.case.suite, self.case.n, self.case.k
        first = self.activations.new_empty(self.rows, n * (1 + suite.gated))
        output = self.activations.new_empty(self.expected.shape) if suite.gated else first
        hidden = self.activations.new_empty(self.rows, n) if suite.moe_layer else output
        down = self.activations.new_empty(self.rows if suite.moe_layer else 0, k)

        def call(index: int) -> None:
            products[0](self.turns[index], self.activations, first)
            if suite.gated:
                launch_gate(first, hidden, *self.gate)
            if suite.moe_layer:
                products[1](self.turns[index], hidden, down)
                launch_weighted_sum(down, self.slots, self.routing_weights, output)

        work_us = self.case.operations / ROUGH_OPERATIONS_PER_US
        return Candidate(variant, len(self.turns), call, output, self.expected, work_us)
