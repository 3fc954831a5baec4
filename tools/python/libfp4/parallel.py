"""Tensor and expert parallelism on torch.distributed. Each rank keeps a view of its part of the weights.

Partial results meet in float32, so that they are rounded once. Moving a shard to a device copies that part alone.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .modules import FeedForward, Fp4Module, Linear
from .operands import Weights, check_tensor

Group = Any  # a ProcessGroup, or None for the default one


def shard(length: int, unit: int, group: Group) -> tuple[int, int]:
    """This rank's range, cut between units. Ranks' shares may differ by one unit."""
    units, rank, ranks = length // unit, dist.get_rank(group), dist.get_world_size(group)
    if length % unit or units < ranks:
        raise ValueError(f"{ranks} ranks cannot share {length} in units of {unit}")
    return units * rank // ranks * unit, units * (rank + 1) // ranks * unit


class ColumnParallel(Linear):
    """Gives this rank's part of the output features, in whole `unit`s: a RowParallel's blocks, or attention's heads."""

    def __init__(self, whole: Linear, group: Group = None, *, unit: int | None = None) -> None:
        part = shard(whole.out_features, unit or whole.weights.block, group)
        super().__init__(whole.weights.rows(*part), up=whole.up and whole.up.rows(*part), **whole._keywords())


class Summed(torch.nn.Module):
    """A shard whose result is summed over the ranks."""

    def __init__(self, whole: Fp4Module, weights: Sequence[Weights | None], group: Group) -> None:
        super().__init__()
        kind = FeedForward if isinstance(whole, FeedForward) else Linear
        keywords: dict[str, Any] = whole._keywords() | {"dtype": torch.float32}
        self.shard = kind(*weights, **keywords)  # type: ignore[arg-type]
        self.dtype, self.group = whole.precision.dtype, group

    def forward(self, x: Tensor, *routing: Tensor | None, addend: Tensor | None = None, **named: Tensor) -> Tensor:
        total, dtype = self.shard(x, *routing, **named), self.dtype or x.dtype
        if addend is not None:
            check_tensor("addend", addend, (dtype,), [tuple(total.shape)], total.device)
        dist.all_reduce(total, group=self.group)
        return (total if addend is None else total + addend).to(dtype)


class RowParallel(Summed):
    """Takes this rank's part of the input features, as a ColumnParallel with the same `unit` gives them."""

    def __init__(self, whole: Linear, group: Group = None, *, unit: int | None = None) -> None:
        if whole.up or whole.gate or whole.norm:
            raise ValueError(
                "a norm, an activation or a gate needs whole rows, so this layer cannot be split by inputs"
            )
        part = shard(whole.in_features, unit or whole.weights.block, group)
        super().__init__(whole, [whole.weights.columns(*part)], group)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:  # type: ignore[override]
        return super().forward(x, addend=addend)


class TensorParallel(Summed):
    """A feed-forward layer, or each of its experts, split along its inner width."""

    def __init__(self, whole: FeedForward, group: Group = None) -> None:
        part = shard(whole.down.shape[-1], max(whole.down.block, whole.weights.block), group)
        weights = whole.weights.rows(*part), whole.up and whole.up.rows(*part), whole.down.columns(*part)
        super().__init__(whole, weights, group)


class ExpertParallel(Summed):
    """Each rank has some of the experts, and sees every token."""

    def __init__(self, whole: FeedForward, group: Group = None) -> None:
        if not whole.weights.is_stack or whole.router:
            raise ValueError("expert parallelism needs a stack of experts that takes choices, and so has no router")
        part = shard(whole.weights.shape[0], 1, group)
        super().__init__(whole, [each and each.experts(*part) for each in (whole.weights, whole.up, whole.down)], group)
        self.first_expert = part[0]

    def forward(self, x: Tensor, choices: Tensor, *rest: Any, **named: Any) -> Tensor:  # type: ignore[override]
        return super().forward(x, choices - self.first_expert, *rest, **named)


def _split_attention(attention: torch.nn.Module, path: str, plan: dict[str, str], group: Group) -> None:
    """Only where the model's own plan says that its heads are independent, and they divide evenly."""
    styles = {"q_proj": "colwise", "k_proj": "colwise", "v_proj": "colwise", "o_proj": "rowwise"}
    pattern = ".".join("*" if word.isdigit() else word for word in path.split("."))
    layers = {name: getattr(attention, name, None) for name in styles}
    if any(type(layers[name]) is not Linear or plan.get(f"{pattern}.{name}") != styles[name] for name in styles):
        return
    head, ranks = getattr(attention, "head_dim", 0), dist.get_world_size(group)
    if not head or list(attention.parameters(recurse=False)) or attention.k_proj.out_features % (head * ranks):
        return
    if attention.o_proj.in_features % (attention.o_proj.weights.block * ranks) == 0:
        for name, style in styles.items():
            split = ColumnParallel if style == "colwise" else RowParallel
            setattr(attention, name, split(getattr(attention, name), group, unit=head))


def parallelize(model: torch.nn.Module, group: Group = None, *, by_expert: bool = True) -> torch.nn.Module:
    """Splits a model's FP4 feed-forward layers over the ranks, and its attention where transformers has a plan.

    All else stays whole on each rank. Every rank must then make the same calls, and so sample from the same seed.
    """
    if any(isinstance(module, Summed) for module in model.modules()):
        raise ValueError("the model is split already")
    for path, module in list(model.named_modules()):
        if isinstance(module, FeedForward):
            has_experts = by_expert and module.weights.is_stack and not module.router
            split = (ExpertParallel if has_experts else TensorParallel)(module, group)
            if not path:
                return split
            model.set_submodule(path, split)
        else:
            _split_attention(module, path, getattr(model, "tp_plan", None) or {}, group)
    return model
