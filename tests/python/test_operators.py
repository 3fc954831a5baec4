import libfp4
import pytest
import torch
from libfp4 import FeedForward, Gate, Linear, Norm, Router
from support import DEVICE, assert_near, normal, random_choices, random_layer, random_weights
from torch.utils._python_dispatch import TorchDispatchMode

GPT_OSS = Gate("silu", 1.702, 7, 1)


def examples():
    x, weights, layer, norm = normal(3, 64), random_weights(40, 64), random_layer(4), Norm(normal(64), 1e-5)
    addend, (choices, shares), offsets = (
        normal(3, 40),
        random_choices(3, 4),
        torch.tensor([0, 1, 1, 2, 3], device=DEVICE),
    )
    mxfp4, router = random_weights(8, 64, fp4_format="mxfp4", bias=False), Router(2, normal(4, 64))
    return x, {
        "linear": lambda x: libfp4.linear(x, weights, up=weights, gate=GPT_OSS, norm=norm, addend=addend),
        "plain linear": lambda x: libfp4.linear(x, mxfp4, dtype=torch.float32, quantize="mxfp4"),
        "chosen experts": lambda x: libfp4.feed_forward(x, *layer, choices=choices, choice_weights=shares),
        "routed experts": lambda x: libfp4.feed_forward(x, *layer, router=router, norm=norm, addend=x),
        "grouped": lambda x: torch.cat(libfp4.grouped_linear([x, x[1:]], [weights, weights])),
        "offsets": lambda x: libfp4.expert_linear(x, layer[0], offsets, up=layer[1]),
        "quantize": lambda x: libfp4.linear(x, libfp4.quantize(x)),
    }


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        if function.namespace == "libfp4":
            self.calls.append((function, arguments))
        return function(*arguments, **keywords or {})


def test_opcheck():
    x, functions = examples()
    with Recorder() as recorder:
        results = [function(x) for function in functions.values()]
    assert all(torch.equal(got, function(x)) for got, function in zip(results, functions.values(), strict=True))
    names = {operator.name().removeprefix("libfp4::") for operator, _ in recorder.calls}
    assert names == {"linear", "feed_forward", "grouped_linear", "expert_linear", "quantize"}
    for operator, arguments in recorder.calls:
        torch.library.opcheck(operator, arguments)


def test_functions_compile_whole():
    x, functions = examples()

    def every(x):
        return [function(x) for function in functions.values()]

    for got, want in zip(torch.compile(every, fullgraph=True, backend="aot_eager")(x), every(x), strict=True):
        assert torch.equal(got, want)


def two_modules():
    first = Linear(random_weights(64, 64), norm=Norm(normal(64), 1e-5))
    return torch.nn.Sequential(first, FeedForward(*random_layer(4), gate=GPT_OSS, router=Router(2, normal(4, 64))))


def test_modules_compile_with_inductor():
    model = two_modules()
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead" if DEVICE == "cuda" else None)
    for rows in 3, 3, 3, 5, 7:
        x = normal(rows, 64)
        assert_near(compiled(x), model(x), 1e-3)


@pytest.mark.filterwarnings("ignore")
def test_modules_export_and_trace():
    model, x, other = two_modules(), normal(3, 64), normal(3, 64)
    for traced in torch.export.export(model, (x,)).module(), torch.jit.trace(model, x):
        assert_near(traced(other), model(other), 1e-3)


def test_gradients_are_an_error():
    x, functions = examples()
    model, weights, bias = two_modules(), random_weights(8, 64), normal(8).requires_grad_()
    del functions["quantize"]
    functions |= {"modules": model, "compiled": torch.compile(model, fullgraph=True, backend="aot_eager")}
    results = [function(x.clone().requires_grad_()) for function in functions.values()]
    results += libfp4.linear(x, weights.replace(bias=bias)), Linear(weights)(x, bias.expand(3, 8))
    for result in results:
        with pytest.raises(NotImplementedError, match="libfp4 is for inference"):
            result.sum().backward()
