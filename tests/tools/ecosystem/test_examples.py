"""The Python examples: on the GPU where PyTorch has one, else on the C back end."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

EXAMPLES = Path(__file__).resolve().parents[3] / "tools/examples"


def output_of(*arguments):
    return subprocess.run([sys.executable, *arguments], stdout=subprocess.PIPE, text=True, check=True).stdout


def test_two_ranks_with_gloo():
    launcher = "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2"
    text = output_of(*launcher, EXAMPLES / "tensor_parallel.py", "--device", "cpu")
    assert "rank 0 of 2" in text
    assert "rank 1 of 2" in text


def test_the_binding_refuses_what_the_library_cannot_see(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import fp4_torch as fp4

    weights = fp4.quantize(torch.ones(8, 64).half())
    assert fp4.linear(torch.ones(0, 64).half(), weights).shape == (0, 8)
    with pytest.raises(ValueError, match="do not fit 8 x 64"):
        fp4.linear(torch.ones(2, 32).half(), weights)
    with pytest.raises(ValueError, match="adjacent values"):
        fp4.linear(torch.ones(64, 2).half().T, weights)
    with pytest.raises(ValueError, match="cut a block"):
        weights.columns(0, 24)
    with pytest.raises(RuntimeError, match="a.type"):
        fp4.linear(torch.ones(2, 64), weights)
