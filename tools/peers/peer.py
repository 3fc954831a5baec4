"""What the peers share. A peer is a module peer_NAME.py with:

    load(arguments)     imports it, and gives its version
    set_ups(case)       the settings to try, by name, its own choice first; none where it cannot take the case
    prepare(problem)    repacks the weights, and gives a function from a setting to a Candidate

Their job is easier than ours: activations are 16-bit already, gate and up are one matrix, and an MoE layer comes routed
and gathered.
"""

from collections.abc import Callable
from typing import Any

import torch
from kernels import launch_gate, launch_weighted_sum
from operands import Candidate, Problem, Route

Maker = Callable[[Any], Candidate]
# From the copy of the weights, the route, the input and a buffer that it may use for the result.
Product = Callable[[int, Route, torch.Tensor, torch.Tensor], torch.Tensor]


def whole_case(
    problem: Problem, copies: int, products: list[Product], padded: tuple[int, int] | None = None
) -> Candidate:
    """Puts the gate and an MoE layer's sum round a peer's products, whose N and K may be padded."""
    case = problem.case
    n, k = padded or (case.n, case.k)
    inputs = torch.nn.functional.pad(problem.gathered, (0, k - case.k))
    first = problem.buffer(case.product_rows, n * (1 + case.gated))
    hidden = problem.buffer(case.product_rows, n) if case.gated else first
    down = problem.buffer(case.product_rows if case.experts else 0, k)
    output = problem.buffer(case.rows[0], k) if case.experts else hidden

    def call(copy: int, route: Route) -> None:
        both = products[0](copy, route, inputs, first)
        if case.gated:
            launch_gate(both, hidden)
        if case.experts:
            launch_weighted_sum(products[1](copy, route, hidden, down), route.slots, problem.mix, output)

    return Candidate(copies, call, output[:, : case.k if case.experts else case.n], problem.reference)
