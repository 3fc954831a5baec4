"""A case's random operands, which all contenders share, and the float32 result that each must give."""

import functools
import itertools
from collections.abc import Callable
from dataclasses import dataclass

import torch
from cases import Case
from method import copies_for
from routing import choices_by_turn

E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
SCALE_BYTES = {16: (0x18, 0x30), 32: (120, 125)}  # keeps gated products within f16
# The peers round partial results to 16 bits.
TOTAL_TOLERANCE = 0.01  # of the whole output's norm
VALUE_TOLERANCE = 0.2  # of each value plus the outputs' typical size
EIGHT_BIT_SLACK = 8  # times those: a product costs 3.6%, and a layer has three


@dataclass
class Weights:
    """A stack of FP4 matrices, as checkpoints store them."""

    codes: torch.Tensor  # [matrices, n, k / 2]
    scales: torch.Tensor  # [matrices, n, k / block], as bytes
    block: int

    @functools.cached_property
    def pair_of_byte(self) -> torch.Tensor:
        values = E2M1 + [-value for value in E2M1]
        return torch.tensor([(low, high) for high in values for low in values], device=self.codes.device)

    def expand(self, index: int) -> torch.Tensor:
        scales = self.scales[index]
        factors = scales.view(torch.float8_e4m3fn).float() if self.block == 16 else torch.exp2(scales.float() - 127)
        values = self.pair_of_byte[self.codes[index].int()].reshape(*scales.shape, self.block)
        return values.mul_(factors[..., None]).flatten(1)


def random_weights(matrices: int, n: int, k: int, block: int, device: str) -> Weights:
    codes = torch.randint(0, 256, (matrices, n, k // 2), dtype=torch.uint8, device=device)
    scales = torch.randint(*SCALE_BYTES[block], (matrices, n, k // block), dtype=torch.uint8, device=device)
    return Weights(codes, scales, block)


def copies_of(tensor: torch.Tensor, count: int) -> list[torch.Tensor]:
    return [tensor, *(tensor.clone() for _ in range(count - 1))]


def rounded_to_mxfp4(values: torch.Tensor) -> torch.Tensor:
    """FP4_QUANTIZE_MX_EVEN, and back."""
    blocks = values.float().unflatten(1, (-1, 32))
    fraction, exponent = torch.frexp(blocks.abs().amax(2, keepdim=True))
    scale = torch.exp2(exponent - 3.0 + (fraction >= 1.75 / 2))
    scaled = (blocks / scale).clamp(-6, 6)
    step = torch.where(scaled.abs() < 2, 0.5, torch.where(scaled.abs() < 4, 1.0, 2.0))
    return ((scaled / step).round() * step * scale).flatten(1)


class Route:
    """Which rows meet each group or expert; for an MoE layer, also the tables of fp4_moe_route."""

    def __init__(self, case: Case, choices: list[int] | None, device: str) -> None:
        counts = list(case.rows)
        if choices:
            chosen = torch.tensor(choices)
            order = chosen.argsort(stable=True)
            counts = chosen.bincount(minlength=case.experts).tolist()
            self.choices, self.row_index, self.slots = (
                table.int().to(device) for table in (chosen, order // case.top_k, order.argsort().view(-1, case.top_k))
            )
        offsets = [0, *itertools.accumulate(counts)]
        self.offsets = torch.tensor(offsets, dtype=torch.int32, device=device)
        self.ranges = {index: slice(*ends) for index, ends in enumerate(itertools.pairwise(offsets)) if counts[index]}


@dataclass
class Candidate:
    """One way to compute a case. `call(copy, route)` enqueues it, and the last turn leaves `expected()` in `output`."""

    copies: int
    call: Callable[[int, Route], None]
    output: torch.Tensor
    expected: Callable[[], torch.Tensor]
    kernels: str = ""
    slack: float = 1


class Problem:
    """With `rotate` off, one copy of the weights serves: enough to compile for."""

    def __init__(self, case: Case, uneven: bool, device: str = "cuda", rotate: bool = True) -> None:
        torch.manual_seed(0)
        self.case, self.device, self.rotate = case, device, rotate
        self.stages = [random_weights(case.matrices, case.n * (1 + case.gated), case.k, case.block, device)]
        if case.activations == "fp4":
            self.fp4_activations = random_weights(1, sum(case.rows), case.k, case.block, device)
            self.activations = self.fp4_activations.expand(0).half()
        else:
            self.activations = torch.randn(sum(case.rows), case.k, device=device).bfloat16()
        if case.experts:
            self.stages.append(random_weights(case.experts, case.k, case.n, case.block, device))
            turns = choices_by_turn(case.rows[0], case.top_k, case.experts, uneven)
            self.routes = [Route(case, choices, device) for choices in turns]
            self.mix = torch.rand(case.rows[0], case.top_k, device=device)
            self.gathered = self.activations[self.routes[-1].row_index]
        else:
            self.routes = [Route(case, None, device)]
            self.gathered = self.activations
        self.weights_read = len(self.routes[0].ranges) * case.weights_per_matrix  # by one call
        self.packed_size = 1 / 2 + 1 / case.block
        self.references: dict[bool, torch.Tensor] = {}

    def copies(self, bytes_per_weight: float | None = None) -> int:
        used = len(self.routes) * self.weights_read * (bytes_per_weight or self.packed_size)
        return copies_for(used) if self.rotate else 1

    @functools.cached_property
    def rotation(self) -> list[list[Weights]]:
        """Each stage's copies in the checkpoint's layout."""
        return [
            [
                Weights(codes, scales, stage.block)
                for codes, scales in zip(
                    *(copies_of(t, self.copies()) for t in (stage.codes, stage.scales)), strict=True
                )
            ]
            for stage in self.stages
        ]

    def buffer(self, *shape: int) -> torch.Tensor:
        return self.activations.new_zeros(shape)

    def multiply_exactly(self, weights: Weights, inputs: torch.Tensor) -> torch.Tensor:
        ranges = self.routes[-1].ranges
        return torch.cat([inputs[rows].float() @ weights.expand(index).T for index, rows in ranges.items()])

    def reference(self, quantized: bool = False) -> torch.Tensor:
        if quantized not in self.references:
            inputs = rounded_to_mxfp4(self.gathered) if quantized else self.gathered
            result = self.multiply_exactly(self.stages[0], inputs)
            if self.case.gated:
                gate, up = result.chunk(2, dim=1)
                result = torch.nn.functional.silu(gate) * up
            if self.case.experts:
                down = self.multiply_exactly(self.stages[1], result)
                result = (down[self.routes[-1].slots] * self.mix[..., None]).sum(1)
            self.references[quantized] = result
        return self.references[quantized]


def find_fault(output: torch.Tensor, expected: torch.Tensor, slack: float = 1) -> str | None:
    if not expected.is_floating_point():
        return None if torch.equal(output, expected) else "the sums are wrong"
    error, norm = (output.float() - expected).abs(), expected.norm()
    right = error <= slack * VALUE_TOLERANCE * (expected.abs() + norm / expected.numel() ** 0.5)
    if wrong := right.numel() - int(right.sum()):
        return f"{wrong} of {right.numel()} outputs are wrong"
    total = float(error.norm() / norm)
    return f"the output is off by {total:.1%}" if total > slack * TOTAL_TOLERANCE else None
