"""Finds the module of a transformers model that each quantised layer of a checkpoint belongs to, and loads it."""

import re
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import Concatenate, MergeModulelist, WeightConverter, rename_source_key

from . import surgery
from .checkpoint import Checkpoint, Part
from .operands import Weights

FP4_FORMATS = "nvfp4", "mxfp4"
PLAIN_FORMATS = "bf16", "f16", "f32"  # transformers loads these itself
NUMBERED_EXPERT = re.compile(r"\.\d+\.(?=[^.]+$)")


@dataclass
class Placed:
    """A module, and for each of its matrices the name and part that the reader loads."""

    module: nn.Module
    sources: dict[str, tuple[str, Part]] = field(default_factory=dict)
    formats: set[str | None] = field(default_factory=set)

    @property
    def is_fp4(self) -> bool:
        return self.formats <= set(FP4_FORMATS)


class Locator:
    """From a checkpoint's names to a model's, by transformers' own table."""

    def __init__(self, model: Any) -> None:
        mapping = get_model_conversion_mapping(model)
        self.converters = [each for each in mapping if isinstance(each, WeightConverter)]
        self.renamings = [each for each in mapping if not isinstance(each, WeightConverter)]
        self.prefix, self.parameters = model.base_model_prefix, model.state_dict()

    def renamed(self, key: str, converters: list) -> tuple[str, str | None]:
        return rename_source_key(key, self.renamings, converters, self.prefix, self.parameters)

    def find(self, name: str) -> tuple[str, str | None] | None:
        """The parameter that holds a layer and, where it holds more, which role the layer has."""
        key, pattern = self.renamed(f"{name}.weight", self.converters)
        if key in self.parameters and pattern is None:
            return key, None
        if key in self.parameters:
            converter = next(each for each in self.converters if pattern in each.source_patterns)
            roles = surgery.EXPERT_ROLES.get(key.rpartition(".")[2], ())
            if not roles or not all(isinstance(step, MergeModulelist | Concatenate) for step in converter.operations):
                raise ValueError(f"transformers rearranges '{name}' by {converter.operations}, which libfp4 cannot do")
            is_whole = len(converter.source_patterns) == 1
            return key, None if is_whole else roles[converter.source_patterns.index(pattern)]
        stack, _, last = NUMBERED_EXPERT.sub(".", name).rpartition(".")
        for parameter, role in (last, None), ("gate_up_proj", {"gate_proj": "gate", "up_proj": "up"}.get(last, "")):
            key, _ = self.renamed(f"{stack}.{parameter}", [])
            if key in self.parameters and role != "":
                return key, role
        return None


def place_layers(model: nn.Module, checkpoint: Checkpoint) -> dict[str, Placed]:
    """By the modules' paths. Layers that the model has no place for are left for transformers to report."""
    locator, placed = Locator(model), dict[str, Placed]()
    for name, layer in checkpoint.layers.items():
        found = layer.format not in PLAIN_FORMATS and locator.find(name)
        if not found:
            continue
        (path, _, parameter), role = found[0].rpartition("."), found[1]
        entry = placed.setdefault(path, Placed(model.get_submodule(path)))
        entry.formats.add(layer.format)
        source = name if parameter == "weight" else NUMBERED_EXPERT.sub(".*.", name)
        if role is None and parameter == "gate_up_proj":
            entry.sources |= {"gate": (source, "gate"), "up": (source, "up")}
        else:
            entry.sources[role or parameter.removesuffix("_proj")] = source, "whole"
    for path, entry in placed.items():
        _check_module(path, entry)
    return placed


def _shapes(module: nn.Module) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for name in surgery.matrix_names(module):
        matrices = surgery.split_roles(module, name, surgery.oriented(module, getattr(module, name)))
        shapes |= {role: tuple(each.shape) for role, each in matrices.items()}
    return shapes


def _check_module(path: str, entry: Placed) -> None:
    module = entry.module
    about = f"'{path}' is stored as {' and '.join(sorted(map(str, entry.formats)))}"
    if not surgery.is_linear(module) and not surgery.is_experts(module):
        raise ValueError(f"{about}, but it is a {type(module).__name__}; libfp4 loads linear layers and experts")
    if missing := _shapes(module).keys() - entry.sources.keys():
        raise ValueError(f"{about}, but its {' and '.join(sorted(missing))} projection is not, or is absent")
    if entry.is_fp4 and not surgery.is_linear(module) and not surgery.experts_gate(module):
        raise ValueError(f"{about}, but libfp4 lacks the activation of {type(module).__name__}")


def _check_fit(entry: Placed, role: str, shape: tuple[int, ...], has_bias: bool) -> int:
    """Gives the rows that the module has. A writer may have padded them to a multiple of 16."""
    module, name = entry.module, entry.sources[role][0]
    *stack, n, k = wanted = _shapes(module)[role]
    if shape not in (wanted, (*stack, -(-n // 16) * 16, k)):
        raise ValueError(f"'{name}' has the shape {shape}, but config.json makes it {wanted}")
    matrix = surgery.matrix_names(module)[-1 if role == "down" else 0]
    if has_bias != (getattr(module, surgery.bias_name(matrix), None) is not None):
        raise ValueError(f"'{name}' has {'a' if has_bias else 'no'} bias, though config.json says otherwise")
    return n


def load_fp4(entry: Placed, checkpoint: Checkpoint, device: torch.device) -> tuple[dict[str, Weights], Any]:
    """The matrices by role, and a linear layer's pre_quant_scale or None."""
    loaded, smoothing = {}, None
    for role, (name, part) in entry.sources.items():
        if role == "weight":
            weights, smoothing = checkpoint.smoothed_weights(name, device)
        else:
            weights = checkpoint.weights(name, part=part, device=device)
        loaded[role] = weights.rows(0, _check_fit(entry, role, weights.shape, weights.bias is not None))
    return loaded, smoothing


def load_wider(entry: Placed, checkpoint: Checkpoint, device: torch.device) -> None:
    """The library multiplies no FP8 weights, so PyTorch gets their values."""
    module, matrices, biases = entry.module, dict[str, Tensor](), dict[str, Tensor]()
    for name in surgery.matrix_names(module):
        for key, targets in (name, matrices), (surgery.bias_name(name), biases):
            if (empty := getattr(module, key, None)) is not None:
                values = torch.empty_like(empty, device=device)
                setattr(module, key, nn.Parameter(values, requires_grad=False))
                is_matrix = key == name
                rows = surgery.oriented(module, values) if is_matrix else values
                targets |= surgery.split_roles(module, name, rows, -2 if is_matrix else -1)
    for role, (name, part) in entry.sources.items():
        values, bias = checkpoint.values(name, part=part, dtype=matrices[role].dtype)
        n = _check_fit(entry, role, tuple(values.shape), bias is not None)
        matrices[role].copy_(values[..., :n, :])
        if bias is not None:
            biases[role].copy_(bias[..., :n])
