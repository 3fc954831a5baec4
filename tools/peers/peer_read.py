"""No peer, but timed like one: a plain read of as many bytes as a call's weights have."""

from argparse import Namespace

import torch
from cases import Case
from kernels import read_kernel
from method import copies_for
from operands import Candidate, Problem, Route
from peer import Maker

BLOCKS = [(4096, 8), (1024, 4)]  # words and warps


def load(arguments: Namespace) -> str:
    return ""


def set_ups(case: Case) -> dict[str, tuple[int, int]]:
    return {f"{4 * words} bytes a block": (words, warps) for words, warps in BLOCKS}


def prepare(problem: Problem) -> Maker:
    largest, routes = max(BLOCKS)[0], problem.routes
    words = max(int(problem.weights_read * problem.packed_size) // 4 // largest, 1) * largest
    count = copies_for(4 * words * len(routes)) if problem.rotate else 1
    copies = torch.randint(0, 1 << 16, (count, len(routes), words), dtype=torch.int32, device=problem.device)

    def candidate(setting: tuple[int, int]) -> Candidate:
        block, warps = setting
        sums = copies.new_empty(words // block)

        def call(copy: int, route: Route) -> None:
            read_kernel[(len(sums),)](copies[copy, routes.index(route)], sums, block, num_warps=warps)

        return Candidate(count, call, sums, lambda: copies[-1, -1].view(-1, block).sum(1, dtype=torch.int32))

    return candidate
