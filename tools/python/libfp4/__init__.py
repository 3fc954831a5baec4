"""Matrix products on 4-bit floats (NVFP4, MXFP4) for PyTorch and transformers. docs/python.md is the manual."""

import importlib
from typing import TYPE_CHECKING, Any

from .native import version

if TYPE_CHECKING:
    from .checkpoint import Checkpoint
    from .functions import expert_linear, feed_forward, grouped_linear, linear, quantize
    from .modules import FeedForward, Linear
    from .operands import Gate, Norm, Router, Weights
    from .parallel import ColumnParallel, ExpertParallel, RowParallel, TensorParallel, parallelize
    from .pretrained import Fp4Config, from_pretrained, quantize_model

__version__ = version()
__all__ = [
    "Checkpoint",
    "ColumnParallel",
    "ExpertParallel",
    "FeedForward",
    "Fp4Config",
    "Gate",
    "Linear",
    "Norm",
    "Router",
    "RowParallel",
    "TensorParallel",
    "Weights",
    "expert_linear",
    "feed_forward",
    "from_pretrained",
    "grouped_linear",
    "linear",
    "parallelize",
    "quantize",
    "quantize_model",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, since the smoke test needs no torch, and only `pretrained` needs transformers."""
    if name in __all__:
        for source in "functions", "modules", "checkpoint", "parallel", "pretrained":
            names = vars(importlib.import_module(f".{source}", __name__))
            if name in names:
                return globals().setdefault(name, names[name])
    raise AttributeError(f"module 'libfp4' has no attribute '{name}'")
