"""Times the products and norms of one Llama-3-8B decoding step, called eagerly from Python.

Attention, the embedding and the head are left out. Each layer has its own random weights, so none stays in the cache.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable

import libfp4
import torch
from torch import Tensor
from torch.nn import functional

HIDDEN, KEYS, INNER = 4096, 1024, 14336
EPSILON = 1e-5
MOST_ERROR = 0.02  # of one layer, against bfloat16 on the dequantised weights

Step = Callable[[Tensor], Tensor]


def layer_steps(shrink: int, device: str) -> dict[str, Step]:
    """One layer, three ways. The queries stand in for attention's result."""
    hidden, keys, inner = HIDDEN // shrink, KEYS // shrink, INNER // shrink
    shapes = (hidden + 2 * keys, hidden), (hidden, hidden), (2 * inner, hidden), (hidden, inner)
    fp4 = [libfp4.quantize(torch.randn(n, k, dtype=torch.bfloat16, device=device) / k**0.5) for n, k in shapes]
    qkv, o, gate_up, down = fp4
    mlp = gate_up.rows(0, inner), gate_up.rows(inner, 2 * inner), down
    torch_norm = torch.nn.RMSNorm(hidden, EPSILON, device=device, dtype=torch.bfloat16)
    norm = libfp4.Norm(torch_norm.weight, EPSILON)

    normed_qkv, out, normed_mlp = libfp4.Linear(qkv, norm=norm), libfp4.Linear(o), libfp4.FeedForward(*mlp, norm=norm)

    def fused(x: Tensor) -> Tensor:
        x = out(normed_qkv(x)[:, :hidden], x)
        return normed_mlp(x, addend=x)

    cuts = 0, hidden, hidden + keys, hidden + 2 * keys
    query, key, value = (libfp4.Linear(qkv.rows(*cuts[index : index + 2])) for index in range(3))
    bare_mlp = libfp4.FeedForward(*mlp)

    def as_loaded(x: Tensor) -> Tensor:
        normed = torch_norm(x)
        x = x + out((query(normed), key(normed), value(normed))[0])
        return x + bare_mlp(torch_norm(x))

    wide = [weights.dequantize().bfloat16() for weights in fp4]

    def in_bfloat16(x: Tensor) -> Tensor:
        x = x + functional.linear(functional.linear(torch_norm(x), wide[0])[:, :hidden], wide[1])
        gate, up = functional.linear(torch_norm(x), wide[2]).chunk(2, 1)
        return x + functional.linear(functional.silu(gate) * up, wide[3])

    return {"libfp4, fused": fused, "libfp4, as in transformers": as_loaded, "bfloat16": in_bfloat16}


def median_times(run: Callable[[], object], wait: Callable[[], None], rounds: int) -> tuple[float, float]:
    """In microseconds, from an idle device: until it is idle again, and until the host has issued the work."""
    times = []
    for _ in range(3 + rounds):
        wait()
        start = time.perf_counter()
        run()
        issued = time.perf_counter()
        wait()
        times.append((time.perf_counter() - start, issued - start))
    whole, host = (1e6 * statistics.median(each) for each in zip(*times[3:], strict=True))
    return whole, host


def measure(steps: list[Step], x: Tensor, rounds: int) -> list[float]:
    def run() -> None:
        rows = x
        for step in steps:
            rows = step(rows)

    if not x.is_cuda:
        return list(median_times(run, lambda: None, rounds))
    eager, graph = median_times(run, torch.cuda.synchronize, rounds), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    return [*eager, median_times(graph.replay, torch.cuda.synchronize, rounds)[0]]


@torch.no_grad()
def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=32)
    parser.add_argument("--shrink", type=int, default=1, choices=(1, 2, 4, 8, 16, 32, 64), help="divides every width")
    parser.add_argument("--rounds", type=int, default=25)
    arguments = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    layers = [layer_steps(arguments.shrink, device) for _ in range(arguments.layers)]
    x = torch.randn(1, HIDDEN // arguments.shrink, dtype=torch.bfloat16, device=device)
    print(f"{torch.cuda.get_device_name() if x.is_cuda else 'The C back end'}; torch {torch.__version__}; µs a step")
    print(f"{'':28}{'eager':>8}{'its host':>10}{'as a graph' if x.is_cuda else '':>12}")
    for name in layers[0]:
        for layer in layers:
            got, want = layer[name](x).float(), layer["bfloat16"](x).float()
            if not (got - want).norm() <= MOST_ERROR * want.norm():
                sys.exit(f"{name}: the result is wrong")
        times = measure([layer[name] for layer in layers], x, arguments.rounds)
        print(f"{name:28}" + "".join(f"{each:{width}.0f}" for each, width in zip(times, (8, 10, 12), strict=False)))
    return 0


if __name__ == "__main__":
    sys.exit(main())
