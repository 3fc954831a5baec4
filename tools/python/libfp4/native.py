"""fp4.h and fp4_checkpoint.h in ctypes. Names are the headers', but that `global` and `from` end in an underscore."""

import ctypes
from ctypes import POINTER, c_char, c_char_p, c_float, c_int16, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p
from pathlib import Path
from typing import Any, ClassVar

ERROR_ARGUMENT, ERROR_OUT_OF_MEMORY = 1, 9
CPU, CUDA, HIP = 1, 2, 4
DEVICE_BY_INDEX = 1
NVFP4, MXFP4, F16, BF16, F32 = 1, 2, 3, 4, 5
BROADCAST = -1
CONSTANT_WEIGHTS, BATCH_INVARIANT, ACTIVATE = 1, 2, 4
UNNORMALIZED = 1
COMPUTE_GLOBAL = 1
LOAD_PRE_QUANT_SCALE = 1
MAX_JOINED = 4


def fields(kind: Any, names: str) -> list[tuple[str, Any]]:
    return [(name, kind) for name in names.split()]


class Descriptor(ctypes.Structure):
    """A structure that starts with its own size."""

    _fields_: ClassVar[Any] = (("size", c_size_t),)

    def __init__(self, **values: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **values)


class Error(ctypes.Structure):
    _fields_ = (("status", c_int32), ("message", c_char * 252))

    def exception(self) -> Exception:
        kind = {ERROR_ARGUMENT: ValueError, ERROR_OUT_OF_MEMORY: MemoryError}.get(self.status, RuntimeError)
        return kind(f"libfp4: {self.message.decode(errors='replace')}")


class DeviceDesc(Descriptor):
    _fields_ = (
        *fields(c_int32, "backend index"),
        *fields(c_void_p, "cuda_context hsa_agent resolve resolve_user"),
        ("flags", c_uint64),
    )


class Matrix(ctypes.Structure):
    _fields_ = (
        ("type", c_int32),
        ("global_", c_float),
        *fields(c_void_p, "data scales global_ptr"),
        *fields(c_int32, "data_layout scale_layout"),
        *fields(c_int64, "row_stride scale_row_stride batch_stride scale_batch_stride"),
        ("row_globals", c_void_p),
        *fields(c_int16, "global_stride row_global_stride"),
        ("row_global_batch_stride", c_int32),
    )


class Bias(ctypes.Structure):
    _fields_ = (("data", c_void_p), *fields(c_int32, "type stride"), *fields(c_int64, "batch_stride reserved"))


class Gate(ctypes.Structure):
    _fields_ = (("activation", c_int32), *fields(c_float, "alpha limit offset up_limit"), ("reserved", c_uint32 * 3))


class Norm(ctypes.Structure):
    _fields_ = (("weight", c_void_p), ("type", c_int32), ("epsilon", c_float), ("reserved", c_uint64))


WORKSPACE_AND_KERNEL = ("workspace", c_void_p), ("workspace_size", c_size_t), ("kernel", c_char_p)


class GemmDesc(Descriptor):
    _fields_ = (
        *fields(c_int64, "m n k batch"),
        *fields(Matrix, "a b b2 c"),
        *fields(Bias, "bias bias2"),
        ("gate", Gate),
        *fields(c_uint32, "quantize flags"),
        *WORKSPACE_AND_KERNEL,
        ("norm", Norm),
        ("addend", Matrix),
    )


class GroupedDesc(Descriptor):
    _fields_ = (("count", c_int64), ("groups", POINTER(GemmDesc)), *WORKSPACE_AND_KERNEL)


class Routing(Descriptor):
    _fields_ = (("experts", c_int64), *fields(c_void_p, "offsets row_index"), ("a_rows", c_int64))


class Plan(Descriptor):
    _fields_ = (("workspace_size", c_size_t), ("kernel", c_char_p))


class LayerDesc(Descriptor):
    _fields_ = (
        *fields(c_int64, "m n k"),
        *fields(Matrix, "a b b2 down c addend"),
        *fields(Bias, "bias bias2 down_bias"),
        ("norm", Norm),
        ("gate", Gate),
        *fields(c_uint32, "quantize flags"),
        ("down_input_global", c_float),
        ("down_input_global_stride", c_int32),
        ("down_input_global_ptr", c_void_p),
        *WORKSPACE_AND_KERNEL,
    )


class Router(Descriptor):
    _fields_ = (
        *fields(c_int64, "experts top_k"),
        *fields(c_void_p, "choices weights logits"),
        ("matrix", Matrix),
        ("bias", Bias),
        ("choice_bias", c_void_p),
        ("scoring", c_int32),
        ("scale", c_float),
        *fields(c_int32, "groups top_groups"),
        ("flags", c_uint64),
    )


class ConvertDesc(Descriptor):
    _fields_ = (
        *fields(c_int64, "rows columns batch"),
        *fields(Matrix, "from_ to"),
        *fields(c_uint32, "quantize flags"),
    )


class CheckpointDesc(Descriptor):
    _fields_ = (("flags", c_uint32), *fields(c_int32, "scales nibbles"))


class StoredLayer(ctypes.Structure):
    _fields_ = (
        *fields(c_char_p, "name writer format"),
        ("type", c_int32),
        ("problem", c_char_p),
        *fields(c_int64, "experts n k"),
    )


class LoadDesc(Descriptor):
    _fields_ = (
        ("names", c_char_p * MAX_JOINED),
        *fields(c_void_p, "device stream"),
        *fields(c_int32, "part type"),
        *fields(c_int64, "first_expert experts"),
        ("flags", c_uint32),
    )


class Weights(ctypes.Structure):
    _fields_ = (
        *fields(c_int64, "experts n k"),
        ("matrix", Matrix),
        ("bias", Bias),
        ("input_global", c_float),
        *fields(c_void_p, "input_globals pre_quant_scale"),
    )


library = ctypes.CDLL(str(Path(__file__).with_name("libfp4_python.so")))
library.fp4_version.restype = c_char_p
library.fp4_device_size.restype = c_size_t
library.fp4_checkpoint_layer_at.restype = POINTER(StoredLayer)
library.fp4_checkpoint_layer_at.argtypes = c_void_p, c_size_t


def version() -> str:
    return library.fp4_version().decode()


def call(function: Any, *arguments: Any) -> None:
    """For the functions whose last argument is an fp4_error. Structures are passed by address."""
    error = Error()
    passed = [ctypes.byref(each) if isinstance(each, ctypes.Structure) else each for each in (*arguments, error)]
    if function(*passed):
        raise error.exception()
