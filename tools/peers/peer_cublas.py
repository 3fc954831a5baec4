"""PyTorch's products, on weights that were expanded to 16 bits beforehand."""

from argparse import Namespace

import torch
from cases import Case
from operands import Problem, Route, Weights, copies_of
from peer import Maker, Product, whole_case


def load(arguments: Namespace) -> str:
    return f"CUDA {torch.version.cuda}"


def set_ups(case: Case) -> dict[str, None]:
    return {"torch._grouped_mm" if case.experts else "torch.mm": None}


def stage(problem: Problem, weights: Weights, count: int) -> Product:
    dtype = problem.activations.dtype
    copies = copies_of(torch.stack([weights.expand(index).to(dtype) for index in range(len(weights.codes))]), count)

    def product(copy: int, route: Route, inputs: torch.Tensor, outputs: torch.Tensor) -> torch.Tensor:
        if problem.case.experts:
            return torch._grouped_mm(inputs, copies[copy].mT, offs=route.offsets[1:])
        for index, rows in route.ranges.items():
            torch.mm(inputs[rows], copies[copy][index].T, out=outputs[rows])
        return outputs

    return product


def prepare(problem: Problem) -> Maker:
    count = problem.copies(bytes_per_weight=2)
    return lambda _: whole_case(problem, count, [stage(problem, weights, count) for weights in problem.stages])
