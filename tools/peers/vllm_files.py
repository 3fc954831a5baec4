"""Finds files of an installed vLLM without importing it, which is slow and opens the GPU."""

import importlib.metadata
from pathlib import Path


def in_vllm(name: str, option: str) -> Path:
    try:
        vllm = importlib.metadata.distribution("vllm")
    except importlib.metadata.PackageNotFoundError:
        raise ImportError(f"vLLM is not installed, and {option} is not given") from None
    path = Path(str(vllm.locate_file(f"vllm/{name}")))
    if not path.exists():
        raise ImportError(f"vLLM {vllm.version} has no {name}; install 0.24, or give {option}")
    return path


def vllm_version() -> str:
    return "vLLM " + importlib.metadata.version("vllm")
