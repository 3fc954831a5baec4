"""The library's calls on tensors. `Product` and `Layer` are prepared once, and a run only fills in addresses."""

import ctypes
import math
from collections.abc import Sequence
from ctypes import byref, c_void_p
from typing import Any, NamedTuple

import torch
from torch import Tensor

from . import devices, native, views
from .native import Error, library
from .operands import FLOATS, Gate, Norm, Precision, Router, Weights, check_tensor

MOST_SHAPES = 256  # that a prepared call remembers
# Tells a plan, or a call with no rows, that choices are given: only then may top_k pass the number of experts.
UNREAD = 4
INDEX_TYPES = torch.int32, torch.int64


def check_activations(x: Tensor, k: int, device: torch.device) -> None:
    check_tensor("x", x, FLOATS, [(*x.shape[:-1], k)], device)


def workspace_size(planner: Any, device: torch.device, *descriptors: Any) -> int:
    plan = native.Plan()
    native.call(planner, devices.handle(device), *descriptors, plan)
    return plan.workspace_size


def set_rows(desc: native.GemmDesc | native.LayerDesc, x: Tensor, dtype: torch.dtype) -> None:
    desc.m = math.prod(x.shape[:-1])
    desc.a.type, desc.c.type = views.TYPES[x.dtype], views.look_up("dtype", dtype, views.TYPES)


class Sized(NamedTuple):
    """A call for one shape and type of activations."""

    plain: bytes  # the descriptor
    constant: bytes  # the same, with FP4_CONSTANT_WEIGHTS
    shape: tuple[int, ...]
    dtype: torch.dtype
    workspace_size: int


class Prepared:
    """The descriptor is copied for each run, so threads may share one. The caller keeps the weights alive."""

    def __init__(self, desc: native.GemmDesc | native.LayerDesc, width: int, weights: Weights, dtype: Any) -> None:
        self.desc, self.width, self.device, self.dtype = desc, width, weights.device, dtype
        self.handle, self.find_stream = devices.handle(self.device), devices.stream_finder(self.device)
        kind: Any = type(desc)
        # As an array of words, a descriptor is filled several times faster than through nested fields.
        self.copy = (ctypes.c_uint64 * (ctypes.sizeof(kind) // 8)).from_buffer_copy
        addresses = [field.offset + native.Matrix.data.offset for field in (kind.a, kind.c, kind.addend)]
        self.places = [offset // 8 for offset in (*addresses, kind.workspace.offset)]
        self.sizes: dict[tuple, Sized] = {}
        # Work that wrote the weights has ended by the time that a later, ordinary call on its stream starts. The owner
        # resets this whenever they may have been written.
        self.settled_stream: int | None = None

    def plan(self, desc: Any, top_k: int) -> int:
        raise NotImplementedError

    def size_for(self, x: Tensor, has_addend: bool, top_k: int) -> Sized:
        check_activations(x, self.desc.k, self.device)
        desc, dtype = type(self.desc).from_buffer_copy(self.desc), self.dtype or x.dtype
        set_rows(desc, x, dtype)
        desc.addend.type = desc.c.type if has_addend else 0
        desc.workspace_size = self.plan(desc, top_k)
        plain = bytes(desc)
        desc.flags |= native.CONSTANT_WEIGHTS
        if len(self.sizes) >= MOST_SHAPES:
            self.sizes.clear()
        return Sized(plain, bytes(desc), (*x.shape[:-1], self.width), dtype, desc.workspace_size)

    def launch(self, function: Any, x: Tensor, addend: Tensor | None, top_k: int, *routing: Any) -> Tensor:
        key = x.shape, x.dtype, x.device, addend is None, top_k
        sized = self.sizes.get(key)
        if sized is None:
            sized = self.sizes[key] = self.size_for(x, addend is not None, top_k)
        plain, constant, shape, dtype, workspace_bytes = sized
        stream = self.find_stream()
        words = self.copy(constant if stream == self.settled_stream else plain)
        a_place, c_place, addend_place, workspace_place = self.places
        if addend is not None:
            if addend.shape != shape or addend.dtype != dtype or addend.device != self.device:
                check_tensor("addend", addend, (dtype,), [shape], self.device)
            addend = addend.contiguous()
            words[addend_place] = addend.data_ptr()
        x = x.contiguous()
        out = x.new_empty(shape) if self.dtype is None else x.new_empty(shape, dtype=dtype)
        words[a_place] = x.data_ptr()
        words[c_place] = address = out.data_ptr()
        if workspace_bytes:
            # PyTorch reuses freed memory in stream order, so the workspace outlives the kernels.
            workspace = x.new_empty(workspace_bytes, dtype=torch.uint8)
            words[workspace_place] = workspace.data_ptr()
        error = Error()
        if function(self.handle, words, *routing, c_void_p(stream), byref(error)):
            raise error.exception()
        if address:  # with no rows, nothing was launched
            self.settled_stream = stream
        return out


def product_desc(
    weights: Weights, up: Weights | None, gate: Gate | None, norm: Norm | None, precision: Precision
) -> native.GemmDesc:
    desc = native.GemmDesc()
    views.fill_product(desc, weights, up, gate, norm, precision)
    desc.flags |= native.ACTIVATE if gate is not None and up is None else 0
    return desc


def check_matrix(weights: Weights) -> None:
    if weights.is_stack:
        raise ValueError(f"{weights} is a stack of experts; expert_linear and feed_forward take those")


class Product(Prepared):
    def __init__(
        self, weights: Weights, up: Weights | None, gate: Gate | None, norm: Norm | None, precision: Precision
    ) -> None:
        check_matrix(weights)
        super().__init__(product_desc(weights, up, gate, norm, precision), weights.shape[0], weights, precision.dtype)

    def plan(self, desc: Any, top_k: int) -> int:
        return workspace_size(library.fp4_gemm_plan, self.device, desc)

    def run(self, x: Tensor, addend: Tensor | None) -> Tensor:
        return self.launch(library.fp4_gemm, x, addend, 0)


class Layer(Prepared):
    def __init__(
        self,
        weights: Weights,
        up: Weights | None,
        down: Weights,
        gate: Gate,
        norm: Norm | None,
        router: Router | None,
        precision: Precision,
    ) -> None:
        *stack, n, k = weights.shape
        views.check_partner("down", down, (*stack, k, n), weights.device)
        desc = native.LayerDesc(down=views.matrix(down), down_bias=views.bias(down.bias))
        views.fill_product(desc, weights, up, gate, norm, precision)
        if precision.quantize == "nvfp4" and down.input_scale is not None:
            desc.down_input_global_ptr, desc.down_input_global_stride = views.multiplier(
                "input_scale", down.input_scale
            )
        super().__init__(desc, k, weights, precision.dtype)
        if router is not None and not stack:
            raise ValueError(f"there is a router, but {weights} is no stack of experts")
        self.router = None
        if stack:
            self.router = views.router(router, weights) if router else native.Router(experts=stack[0], choices=UNREAD)
        self.takes_choices = bool(stack) and router is None
        self.takes_logits = router is not None and router.matrix is None

    def plan(self, desc: Any, top_k: int) -> int:
        router = self.router and native.Router.from_buffer_copy(self.router)
        if router:
            router.top_k = top_k
        return workspace_size(library.fp4_layer_plan, self.device, desc, router)

    def run(
        self, x: Tensor, choices: Tensor | None, weights: Tensor | None, logits: Tensor | None, addend: Tensor | None
    ) -> Tensor:
        if (choices is not None) != self.takes_choices or (weights is not None and choices is None):
            raise ValueError("a stack of experts without a router needs choices; no other layer takes them or weights")
        if (logits is not None) != self.takes_logits:
            raise ValueError("a router without a matrix needs logits; no other layer takes them")
        if self.router is None:
            return self.launch(library.fp4_layer, x, addend, 0, None)
        router = native.Router.from_buffer_copy(self.router)
        if choices is not None:
            router.top_k = choices.shape[-1] if choices.dim() else 1
            choices = self.for_each_token("choices", choices, INDEX_TYPES, x, router.top_k).int()
            router.choices = choices.data_ptr() or UNREAD
        if weights is not None:
            weights = self.for_each_token("the choices' weights", weights, FLOATS, x, router.top_k).float()
            router.weights = weights.data_ptr()
        if logits is not None:
            logits = self.for_each_token("logits", logits, FLOATS, x, router.experts).float()
            router.logits = logits.data_ptr()
        return self.launch(library.fp4_layer, x, addend, router.top_k, byref(router))

    def for_each_token(self, name: str, values: Tensor, types: tuple, x: Tensor, count: int) -> Tensor:
        check_tensor(name, values, types, [(*x.shape[:-1], count)], self.device)
        return values.contiguous()


def run_once(planner: Any, function: Any, device: torch.device, desc: Any, *routing: Any) -> None:
    desc.workspace_size = workspace_size(planner, device, desc, *routing)
    workspace = torch.empty(desc.workspace_size, dtype=torch.uint8, device=device)
    desc.workspace = workspace.data_ptr()
    native.call(function, devices.handle(device), desc, *routing, devices.stream(device))


def attach(desc: native.GemmDesc, x: Tensor, device: torch.device, dtype: torch.dtype | None) -> Tensor:
    """Points a product at contiguous activations and at a new result."""
    check_activations(x, desc.k, device)
    set_rows(desc, x, dtype or x.dtype)
    out = x.new_empty((*x.shape[:-1], desc.n), dtype=dtype)
    desc.a.data, desc.c.data = x.data_ptr(), out.data_ptr()
    return out


def experts(
    x: Tensor, weights: Weights, offsets: Tensor, up: Weights | None, gate: Gate | None, precision: Precision
) -> Tensor:
    if not weights.is_stack:
        raise ValueError(f"{weights} is no stack of experts")
    check_tensor("offsets", offsets, INDEX_TYPES, [(weights.shape[0] + 1,)], weights.device)
    x, offsets = x.contiguous(), offsets.int().contiguous()
    desc = product_desc(weights, up, gate, None, precision)
    out = attach(desc, x, weights.device, precision.dtype).zero_()
    routing = native.Routing(experts=weights.shape[0], offsets=offsets.data_ptr())
    run_once(library.fp4_moe_plan, library.fp4_moe, weights.device, desc, routing)
    return out


def grouped(
    xs: Sequence[Tensor],
    weights: Sequence[Weights],
    ups: Sequence[Weights | None],
    gate: Gate | None,
    precision: Precision,
) -> list[Tensor]:
    xs, groups, outs = [x.contiguous() for x in xs], (native.GemmDesc * len(xs))(), []
    for index, (x, each, up) in enumerate(zip(xs, weights, ups, strict=True)):
        check_matrix(each)
        views.check_partner(f"weights[{index}]", each, each.shape, weights[0].device)
        groups[index] = product_desc(each, up, gate, None, precision)
        outs.append(attach(groups[index], x, each.device, precision.dtype))
    if outs:
        desc = native.GroupedDesc(count=len(xs), groups=groups)
        run_once(library.fp4_grouped_plan, library.fp4_grouped, weights[0].device, desc)
    return outs


def empty_quantized(values: Tensor, quantizer: str) -> list[Tensor]:
    """Codes, scales and, for NVFP4, a global scale for each matrix."""
    views.look_up("the format", quantizer, views.QUANTIZERS)
    views.look_up("the values' type", values.dtype, views.TYPES)
    block = 16 if quantizer == "nvfp4" else 32
    if values.dim() not in (2, 3) or values.numel() == 0 or values.shape[-1] % block:
        raise ValueError(
            f"the shape {tuple(values.shape)} is not (n, k) or (experts, n, k), with k in blocks of {block}"
        )
    parts = [values.new_empty((*values.shape[:-1], values.shape[-1] // each), dtype=torch.uint8) for each in (2, block)]
    return [*parts, values.new_empty(values.shape[:-2], dtype=torch.float32)] if quantizer == "nvfp4" else parts


def quantize(values: Tensor, quantizer: str) -> list[Tensor]:
    parts, values = empty_quantized(values, quantizer), values.contiguous()
    desc = native.ConvertDesc(rows=values.shape[-2], columns=values.shape[-1], batch=math.prod(values.shape[:-2]))
    desc.from_, desc.to = (
        native.Matrix(views.TYPES[values.dtype], data=values.data_ptr()),
        views.matrix(Weights(*parts)),
    )
    desc.quantize, desc.flags = views.QUANTIZERS[quantizer], native.COMPUTE_GLOBAL if quantizer == "nvfp4" else 0
    native.call(library.fp4_quantize, devices.handle(values.device), desc, devices.stream(values.device))
    return parts
