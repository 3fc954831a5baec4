"""The library's checkpoint reader, which alone knows how each writer stores a layer."""

import contextlib
import ctypes
import math
import os
import weakref
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

import torch
from torch import Tensor

from . import native, views
from .native import library
from .operands import Weights

Part = Literal["whole", "gate", "up"]
Device: TypeAlias = torch.device | str

PARTS = {"whole": 0, "gate": 1, "up": 2}
SCALE_ORDERS = {None: 0, "linear": 1, "tiled": 2}
NIBBLE_ORDERS = {None: 0, "low": 1, "high": 2}


class StoredLayer(NamedTuple):
    format: str | None  # "nvfp4", "mxfp4", "fp8", "bf16", ...; None where it is not understood
    writer: str | None
    shape: tuple[int, ...]
    problem: str | None  # why it does not load as it is


def _text(value: bytes | None) -> str | None:
    return None if value is None else os.fsdecode(value)


def _copy(address: int, shape: tuple[int, ...], dtype: torch.dtype, device: Device) -> Tensor:
    """The reader's memory may be the mapped file, which can be neither written nor kept."""
    memory = (ctypes.c_char * (math.prod(shape) * dtype.itemsize)).from_address(address)
    return torch.frombuffer(memory, dtype=dtype).view(shape).to(device, copy=True)


def _floats(address: int | None, shape: tuple[int, ...], device: Device) -> Tensor | None:
    return _copy(address, shape, torch.float32, device) if address else None


def _rows(loaded: native.Weights | native.StoredLayer) -> tuple[int, ...]:
    return (loaded.experts, loaded.n) if loaded.experts else (loaded.n,)


def _as_weights(name: str, loaded: native.Weights, device: Device) -> Weights:
    view, rows = loaded.matrix, _rows(loaded)
    if view.type not in views.FORMATS.values():
        raise ValueError(f"'{name}' is not FP4; Checkpoint.values gives its values")
    codes = _copy(view.data, (*rows, loaded.k // 2), torch.uint8, device)
    scales = _copy(view.scales, (*rows, loaded.k // (16 if view.type == native.NVFP4 else 32)), torch.uint8, device)
    # The reader gives at most one kind of multiplier, and leaves `global` zero where it is 1.
    multiplier = _floats(view.row_globals or view.global_ptr, rows if view.row_globals else rows[:-1], device)
    unity = 1.0 if view.type == native.NVFP4 else None
    input_scale = _floats(loaded.input_globals, rows[:-1], device)
    return Weights(
        codes,
        scales,
        (view.global_ or unity) if multiplier is None else multiplier,
        _floats(loaded.bias.data, rows, device),
        (loaded.input_global or None) if input_scale is None else input_scale,
    )


class Checkpoint:
    """A model's folder, index, or any one of its safetensors or GGUF files.

    `scales` and `nibbles` settle a layout that the files leave open.
    """

    def __init__(
        self,
        path: str | os.PathLike,
        *,
        scales: Literal["linear", "tiled"] | None = None,
        nibbles: Literal["low", "high"] | None = None,
    ) -> None:
        desc = native.CheckpointDesc(scales=views.look_up("scales", scales, SCALE_ORDERS))
        desc.nibbles = views.look_up("nibbles", nibbles, NIBBLE_ORDERS)
        self._model = ctypes.c_void_p()
        native.call(library.fp4_checkpoint_open, ctypes.byref(self._model), os.fsencode(path), desc)
        weakref.finalize(self, library.fp4_checkpoint_close, self._model)
        self.layers: dict[str, StoredLayer] = {}
        while found := library.fp4_checkpoint_layer_at(self._model, len(self.layers)):
            layer = found.contents
            about = _text(layer.format), _text(layer.writer), (*_rows(layer), layer.k), _text(layer.problem)
            self.layers[os.fsdecode(layer.name)] = StoredLayer(*about)

    @contextlib.contextmanager
    def _loaded(self, names: tuple[str, ...], part: Part, **settings: int) -> Iterator[native.Weights]:
        if not 1 <= len(names) <= native.MAX_JOINED:
            raise ValueError(f"give 1 to {native.MAX_JOINED} names, not {len(names)}")
        desc = native.LoadDesc(
            names=tuple(map(os.fsencode, names)), part=views.look_up("part", part, PARTS), **settings
        )
        loaded = ctypes.POINTER(native.Weights)()
        native.call(library.fp4_checkpoint_load, self._model, desc, ctypes.byref(loaded))
        try:
            yield loaded.contents
        finally:
            library.fp4_weights_free(loaded)

    def weights(self, *names: str, part: Part = "whole", device: Device = "cpu") -> Weights:
        """FP4 layers, with their rows joined. A `*` stands for an expert's number, and stacks the experts."""
        with self._loaded(names, part) as loaded:
            return _as_weights(names[0], loaded, device)

    def values(
        self, *names: str, part: Part = "whole", dtype: torch.dtype = torch.float32, device: Device = "cpu"
    ) -> tuple[Tensor, Tensor | None]:
        """The values and the bias of layers in any format."""
        with self._loaded(names, part, type=views.look_up("dtype", dtype, views.TYPES)) as loaded:
            bias = _floats(loaded.bias.data, _rows(loaded), device)
            values = _copy(loaded.matrix.data, (*_rows(loaded), loaded.k), dtype, device)
            return values, None if bias is None else bias.to(dtype)

    def smoothed_weights(self, name: str, device: Device = "cpu") -> tuple[Weights, Tensor | None]:
        """An FP4 layer, and its pre_quant_scale, if it has one: the caller must multiply the activations by that."""
        with self._loaded((name,), "whole", flags=native.LOAD_PRE_QUANT_SCALE) as loaded:
            return _as_weights(name, loaded, device), _floats(loaded.pre_quant_scale, (loaded.k,), device)
