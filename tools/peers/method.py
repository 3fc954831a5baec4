"""The timing method, which is that of `fp4run bench`: a CUDA graph of calls that rotate their weights out of L2."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch

ROTATED_BYTES = 200e6
LEAST_CALLS = 16
SLOW_CALL_US = 400  # a slower call gets a shorter burst, since a card under long load lowers its clock
TOLERANCE = 0.03  # of a value plus the outputs' typical size: the peers round partial results to 16 bits


def copies_for(bytes_per_call: float) -> int:
    return math.ceil(ROTATED_BYTES / bytes_per_call)


@dataclass
class Candidate:
    """One way to compute a case. `call(turn)` enqueues it, and the last turn leaves `expected` in `output`."""

    variant: str
    turns: int
    call: Callable[[int], None]
    output: torch.Tensor
    expected: torch.Tensor
    work_us: float = 0  # a rough time for one call, where that may be long


class Burst:
    """A captured candidate. Making one compiles whatever it needs."""

    def __init__(self, candidate: Candidate) -> None:
        self.candidate = candidate
        self.slow = candidate.work_us > SLOW_CALL_US
        least = math.ceil(LEAST_CALLS * SLOW_CALL_US / candidate.work_us) if self.slow else LEAST_CALLS
        self.calls = math.ceil(least / candidate.turns) * candidate.turns
        candidate.call(0)
        torch.cuda.synchronize()
        self.graph = torch.cuda.CUDAGraph()
        self.graph.capture_begin()
        try:
            for index in range(self.calls):
                candidate.call(index % candidate.turns)
        finally:
            self.graph.capture_end()

    def replay_us(self) -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1000 / self.calls

    def measure(self) -> tuple[float, str | None]:
        """The median time of a call, and what is wrong with the timed output, if anything."""
        warm, timed = (1, 3) if self.slow else (3, 9)
        self.candidate.output.zero_()
        times = [self.replay_us() for _ in range(warm + timed)]
        return statistics.median(times[warm:]), find_fault(self.candidate.output, self.candidate.expected)


def find_fault(output: torch.Tensor, expected: torch.Tensor) -> str | None:
    if expected.is_floating_point():
        allowed = TOLERANCE * (expected.abs() + expected.square().mean().sqrt())
        right = (output.float() - expected).abs() <= allowed
    else:
        right = output == expected
    wrong = right.numel() - int(right.sum())
    return f"{wrong} of {right.numel()} outputs are wrong" if wrong else None
