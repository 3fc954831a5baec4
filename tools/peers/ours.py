"""libfp4 as a contender. Any build from release 0.1.0 on will do: fp4_layer is used only where it exists."""

import ctypes
from ctypes import addressof, byref, c_char, c_char_p, c_float, c_int32, c_int64, c_size_t, c_uint32, c_void_p, sizeof
from pathlib import Path
from typing import Any

import torch
from operands import EIGHT_BIT_SLACK, Candidate, Problem, Route, Weights

FP4_TYPES = {16: 1, 32: 2}
FLOAT_TYPES = {torch.float16: 3, torch.bfloat16: 4}
BACKENDS = {"cpu": 1, "cuda": 2}
QUANTIZE_MX_EVEN = 3
CONSTANT_WEIGHTS = 1
ALLOW_8_BITS = 8
DEVICE_MAX_SIZE = 32768


def structure(**fields: Any) -> Any:
    return type("Structure", (ctypes.Structure,), {"_fields_": list(fields.items())})


# fmt: off
Error = structure(status=c_int32, message=c_char * 252)
Opening = structure(size=c_size_t, backend=c_int32, index=c_int32, unused=c_int64 * 5)
Matrix = structure(type=c_int32, scalar=c_float, data=c_void_p, scales=c_void_p, unused=c_int64 * 4,
                   batch_stride=c_int64, scale_batch_stride=c_int64, reserved=c_int64 * 2)
Gemm = structure(size=c_size_t, m=c_int64, n=c_int64, k=c_int64, batch=c_int64, a=Matrix, b=Matrix, b2=Matrix, c=Matrix,
                 biases_and_gate=c_int64 * 12, quantize=c_uint32, flags=c_uint32, workspace=c_void_p,
                 workspace_size=c_size_t, kernel=c_char_p)
Grouped = structure(size=c_size_t, count=c_int64, groups=c_void_p, workspace=c_void_p, workspace_size=c_size_t,
                    kernel=c_char_p)
Routing = structure(size=c_size_t, experts=c_int64, offsets=c_void_p, row_index=c_void_p, a_rows=c_int64)
Sorting = structure(size=c_size_t, tokens=c_int64, top_k=c_int64, experts=c_int64, choices=c_void_p, offsets=c_void_p,
                    row_index=c_void_p, slots=c_void_p)
Sum = structure(size=c_size_t, tokens=c_int64, top_k=c_int64, rows=c_int64, n=c_int64, slots=c_void_p, weights=c_void_p,
                source=Matrix, out=Matrix)
Layer = structure(size=c_size_t, m=c_int64, n=c_int64, k=c_int64, a=Matrix, b=Matrix, b2=Matrix, down=Matrix, c=Matrix,
                  addend=Matrix, biases_norm_and_gate=c_int64 * 19, quantize=c_uint32, flags=c_uint32,
                  unused=c_int64 * 2, workspace=c_void_p, workspace_size=c_size_t, kernel=c_char_p)
Router = structure(size=c_size_t, experts=c_int64, top_k=c_int64, choices=c_void_p, weights=c_void_p, logits=c_void_p,
                   matrix=Matrix, unused=c_int64 * 8)
Plan = structure(size=c_size_t, workspace_size=c_size_t, kernel=c_char_p)
# fmt: on


def descriptor(kind: Any, *values: Any, **fields: Any) -> Any:
    listed = (value.data_ptr() if isinstance(value, torch.Tensor) else value for value in values)
    return kind(sizeof(kind), *listed, **fields)


def floats(tensor: torch.Tensor) -> Any:
    return Matrix(FLOAT_TYPES[tensor.dtype], data=tensor.data_ptr())


def packed(weights: Weights, matrix: int | None, first_row: int) -> Any:
    """One matrix of the stack, or with None all of them."""
    codes, scales = (stack[matrix or 0, first_row] for stack in (weights.codes, weights.scales))
    view = Matrix(FP4_TYPES[weights.block], data=codes.data_ptr(), scales=scales.data_ptr())
    if matrix is None:
        view.batch_stride, view.scale_batch_stride = weights.codes.stride(0), weights.scales.stride(0)
    return view


class Build:
    """One libfp4.so, open on PyTorch's context. Several can be loaded at once."""

    def __init__(self, path: Path, device: str, in_steps: bool) -> None:
        self.library = ctypes.CDLL(str(path.resolve()))
        self.in_steps = in_steps or not hasattr(self.library, "fp4_layer")
        self.library.fp4_version.restype = c_char_p
        self.version = self.library.fp4_version().decode()
        self.storage = (ctypes.c_longdouble * (DEVICE_MAX_SIZE // sizeof(ctypes.c_longdouble)))()
        self.call("fp4_open", c_size_t(DEVICE_MAX_SIZE), byref(descriptor(Opening, BACKENDS[device])))

    def call(self, name: str, *arguments: Any) -> None:
        error = Error()
        if getattr(self.library, name)(self.storage, *arguments, byref(error)):
            raise RuntimeError(f"{name}: {error.message.decode()}")


class Ours:
    """A case's calls. An MoE layer starts from each token's choices."""

    def __init__(self, problem: Problem, build: Build, flags: int) -> None:
        case = self.case = problem.case
        self.problem, self.build, self.flags = problem, build, flags
        self.hidden = self.output = problem.buffer(case.product_rows, case.n)
        if case.experts:
            self.down, self.output = problem.buffer(case.product_rows, case.k), problem.buffer(case.rows[0], case.k)
            route = problem.routes[0]
            self.offsets, self.row_index, self.slots = map(
                torch.zeros_like, (route.offsets, route.row_index, route.slots)
            )
        self.workspaces: dict[tuple[str, int], torch.Tensor] = {}
        self.kernels: dict[str, None] = {}

    def enqueue(self, name: str, *descriptors: Any) -> None:
        stream = torch.cuda.current_stream().cuda_stream if self.problem.device == "cuda" else None
        self.build.call(name, *map(byref, descriptors), c_void_p(stream))

    def multiply(self, name: str, product: Any, *routing: Any) -> None:
        plan = descriptor(Plan)
        self.build.call(f"{name}_plan", byref(product), *map(byref, routing), byref(plan))
        self.kernels[plan.kernel.decode()] = None
        key = plan.kernel, plan.workspace_size
        if key not in self.workspaces:
            self.workspaces[key] = torch.empty(plan.workspace_size, dtype=torch.uint8, device=self.problem.device)
        product.workspace, product.workspace_size = self.workspaces[key].data_ptr(), plan.workspace_size
        self.enqueue(name, product, *routing)

    def first_product(self, weights: Weights, matrix: int | None, rows: slice) -> Any:
        problem, case = self.problem, self.case
        gemm = descriptor(Gemm, rows.stop - rows.start, case.n, case.k, flags=self.flags)
        fp4 = case.activations == "fp4"
        gemm.a = packed(problem.fp4_activations, 0, rows.start) if fp4 else floats(problem.activations[rows])
        gemm.b, gemm.c = packed(weights, matrix, 0), floats(self.hidden[rows])
        if case.gated:
            gemm.b2 = packed(weights, matrix, case.n)
        if case.activations == "quantized":
            gemm.quantize = QUANTIZE_MX_EVEN
        return gemm

    def moe_layer(self, up: Weights, down: Weights, route: Route) -> None:
        problem, case = self.problem, self.case
        inputs = floats(problem.activations), packed(up, None, 0), packed(up, None, case.n), packed(down, None, 0)
        layer = descriptor(Layer, case.rows[0], case.n, case.k, *inputs, floats(self.output), flags=self.flags)
        self.multiply("fp4_layer", layer, descriptor(Router, case.experts, case.top_k, route.choices, problem.mix))

    def moe_steps(self, up: Weights, down: Weights, route: Route) -> None:
        case, tokens, rows = self.case, self.case.rows[0], self.case.product_rows
        tables = self.offsets, self.row_index, self.slots
        self.enqueue("fp4_moe_route", descriptor(Sorting, tokens, case.top_k, case.experts, route.choices, *tables))
        gathering = descriptor(Routing, case.experts, self.offsets, self.row_index, tokens)
        self.multiply("fp4_moe", self.first_product(up, None, slice(0, rows)), gathering)
        second = descriptor(Gemm, rows, case.k, case.n, flags=self.flags)
        second.a, second.b, second.c = floats(self.hidden), packed(down, None, 0), floats(self.down)
        self.multiply("fp4_moe", second, descriptor(Routing, case.experts, self.offsets))
        total = descriptor(Sum, tokens, case.top_k, rows, case.k, self.slots, self.problem.mix)
        total.source, total.out = floats(self.down), floats(self.output)
        self.enqueue("fp4_moe_sum", total)

    def call(self, copy: int, route: Route) -> None:
        stages = [copies[copy] for copies in self.problem.rotation]
        if self.case.experts:
            (self.moe_steps if self.build.in_steps else self.moe_layer)(stages[0], stages[1], route)
            return
        products = [self.first_product(stages[0], matrix, rows) for matrix, rows in route.ranges.items()]
        if len(products) == 1:
            self.multiply("fp4_gemm", products[0])
        else:
            groups = (Gemm * len(products))(*products)
            self.multiply("fp4_grouped", descriptor(Grouped, len(groups), addressof(groups)))


def our_candidate(problem: Problem, build: Build, flags: int = 0) -> Candidate:
    flags |= ALLOW_8_BITS if problem.case.allows_8_bits else 0
    ours, quantized = Ours(problem, build, flags), problem.case.activations == "quantized"
    ours.call(0, problem.routes[0])  # finds the kernels
    kernels, slack = " ".join(ours.kernels), EIGHT_BIT_SLACK if problem.case.allows_8_bits else 1
    return Candidate(problem.copies(), ours.call, ours.output, lambda: problem.reference(quantized), kernels, slack)
