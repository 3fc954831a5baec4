"""A gated MLP split over ranks: gate and up by rows, down by columns, and one all-reduce of float32 partial sums.

    torchrun --standalone --nproc-per-node 2 tensor_parallel.py [--device cpu|cuda]

The CPU uses gloo and the C back end. GPUs use NCCL, one for each rank.
"""

import argparse
import os
import sys

import fp4_torch as fp4
import torch
import torch.distributed as dist

TOKENS, HIDDEN, INTERMEDIATE = 5, 256, 720  # 45 blocks, so two ranks get unequal shards


def shard(length: int, block: int) -> tuple[int, int]:
    """This rank's range. It cuts between blocks, since the down projection's blocks run along it."""
    blocks, rank, ranks = length // block, dist.get_rank(), dist.get_world_size()
    if ranks > blocks:
        raise ValueError(f"{ranks} ranks cannot share {blocks} blocks")
    return blocks * rank // ranks * block, blocks * (rank + 1) // ranks * block


def parallel_mlp(x: torch.Tensor, gate: fp4.Weights, up: fp4.Weights, down: fp4.Weights) -> torch.Tensor:
    start, stop = shard(gate.shape[0], fp4.BLOCK[gate.format])
    hidden = fp4.linear(x, gate.rows(start, stop), up=up.rows(start, stop))
    # The shard is a strided view of the whole matrix. Float32 keeps the partial sums unrounded until they meet.
    partial = fp4.linear(hidden, down.columns(start, stop), dtype=torch.float32)
    dist.all_reduce(partial)
    return partial


def whole_mlp(x: torch.Tensor, gate: fp4.Weights, up: fp4.Weights, down: fp4.Weights) -> torch.Tensor:
    hidden = torch.nn.functional.silu(x.float() @ gate.dequantize().T) * (x.float() @ up.dequantize().T)
    return hidden.to(x.dtype).float() @ down.dequantize().T


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cuda" if torch.cuda.is_available() else "cpu")
    on_gpu = parser.parse_args().device == "cuda"
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"])) if on_gpu else torch.device("cpu")
    dist.init_process_group("nccl" if on_gpu else "gloo", device_id=device if on_gpu else None)

    torch.manual_seed(0)  # every rank draws the same model
    x = torch.randn(TOKENS, HIDDEN).to(device, torch.bfloat16)
    shapes = (INTERMEDIATE, HIDDEN), (INTERMEDIATE, HIDDEN), (HIDDEN, INTERMEDIATE)
    gate, up, down = (fp4.quantize((torch.randn(n, k) / k**0.5).to(device, torch.bfloat16)) for n, k in shapes)
    got, want = parallel_mlp(x, gate, up, down), whole_mlp(x, gate, up, down)
    difference = float((got - want).norm() / want.norm())
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} differs from the whole MLP by {difference:.1e}")
    dist.destroy_process_group()
    return 0 if difference < 1e-3 else 1


if __name__ == "__main__":
    sys.exit(main())
