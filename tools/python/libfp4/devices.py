"""The library's device and stream for a PyTorch device."""

import ctypes
import functools
from collections.abc import Callable

import torch

from . import native


@functools.cache
def handle(device: torch.device) -> ctypes.Array[ctypes.c_longdouble]:
    """It stays open for the rest of the process. On a GPU it shares PyTorch's context."""
    backends = {"cpu": native.CPU, "cuda": native.HIP if torch.version.hip else native.CUDA}
    if device.type not in backends:
        raise ValueError(f"libfp4 runs on 'cuda' and 'cpu' devices, not on '{device}'")
    size = native.library.fp4_device_size()
    storage = (ctypes.c_longdouble * (size // ctypes.sizeof(ctypes.c_longdouble) + 1))()
    desc = native.DeviceDesc(backend=backends[device.type], index=device.index or 0, flags=native.DEVICE_BY_INDEX)
    native.call(native.library.fp4_open, storage, ctypes.c_size_t(size), desc)
    return storage


def stream_finder(device: torch.device) -> Callable[[], int]:
    """A function for the device's current stream. torch.cuda.current_stream takes longer than a whole product."""
    return functools.partial(torch._C._cuda_getCurrentRawStream, device.index) if device.type == "cuda" else int


def stream(device: torch.device) -> ctypes.c_void_p:
    return ctypes.c_void_p(stream_finder(device)())
