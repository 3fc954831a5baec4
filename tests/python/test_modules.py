import copy
import io
from concurrent.futures import ThreadPoolExecutor

import libfp4
import pytest
import torch
from libfp4 import FeedForward, Linear, Norm, Router, native
from support import DEVICE, assert_near, needs_gpu, normal, product, random_choices, random_layer, random_weights


@pytest.fixture
def promises(monkeypatch):
    """For each product, whether it told the library that its weights are constant."""
    seen, real = [], native.library.fp4_gemm

    def spy(device, desc, *rest):
        seen.append(bool(native.GemmDesc.from_buffer(desc).flags & native.CONSTANT_WEIGHTS))
        return real(device, desc, *rest)

    monkeypatch.setattr(native.library, "fp4_gemm", spy)
    return seen


def test_modules_equal_their_functions():
    layer, norm, router = random_layer(4), Norm(normal(64), 1e-5), Router(2, normal(4, 64), normal(4))
    module, weights = FeedForward(*layer, norm=norm, router=router), random_weights(40, 64)
    linear = Linear(weights, norm=norm)
    for x in normal(3, 64), normal(2, 9, 64), normal(3, 64).half(), normal(0, 64), normal(3, 64):
        assert_near(module(x, addend=x), libfp4.feed_forward(x, *layer, norm=norm, router=router, addend=x), 1e-3)
        assert_near(linear(x), libfp4.linear(x, weights, norm=norm), 1e-3)


WRITES = {
    "in place": lambda module, new: module.codes.copy_(new.codes),
    "through a view": lambda module, new: module.scales[3:].copy_(new.scales[3:]),
    "by a state dict": lambda module, new: module.load_state_dict(Linear(new).state_dict()),
    "by assignment": lambda module, new: setattr(module, "codes", new.codes),
    "by new storage": lambda module, new: setattr(module.codes, "data", new.codes),
}


@pytest.mark.parametrize("write", WRITES)
def test_weights_are_constant_only_from_the_second_call_after_a_write(promises, write):
    module, x = Linear(random_weights(40, 64)), normal(3, 64)
    module(x), module(x)
    WRITES[write](module, random_weights(40, 64))
    module(x[:0])  # it launches nothing, so it settles nothing
    assert_near(module(x), product(x, module.weights))
    module(x)
    assert promises == [False, True, False, False, True]


def test_no_promise_where_writes_are_not_counted(promises):
    weights, x = random_weights(40, 64), normal(3, 64)
    with torch.inference_mode():
        module = Linear(random_weights(40, 64))
        module(x), module(x)
    libfp4.linear(x, weights), libfp4.linear(x, weights)
    assert promises == [False] * 4


def test_casts_copies_and_files_keep_the_values():
    module, x = FeedForward(*random_layer(4), router=Router(2, normal(4, 64))), normal(3, 64)
    want, file = module(x), io.BytesIO()
    torch.save(module, file)
    file.seek(0)
    for other in (
        copy.deepcopy(module).half(),
        copy.deepcopy(module).cpu().to(DEVICE),
        torch.load(file, weights_only=False),
    ):
        assert torch.equal(other(x), want)


def test_a_prepared_module_still_checks_its_inputs():
    module, x = Linear(random_weights(40, 64)), normal(3, 64)
    module(x, normal(3, 40))
    with pytest.raises(ValueError, match="addend has the shape"):
        module(x, normal(2, 40))
    with pytest.raises(TypeError, match="x is torch.int16"):
        module(x.short())


def test_threads_share_a_module():
    module, inputs = Linear(random_weights(40, 64)), [normal(1 + index % 3, 64) for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        for got, x in zip(pool.map(module, inputs), inputs, strict=True):
            assert_near(got, module(x), 1e-3)


@needs_gpu
def test_activations_on_another_device_are_refused():
    with pytest.raises(ValueError, match="x is on cpu, but the weights are on cuda"):
        Linear(random_weights(40, 64))(normal(3, 64).cpu())


@needs_gpu
def test_a_graph_replays_with_new_tokens_choices_and_weights():
    first, second = Linear(random_weights(64, 64)), FeedForward(*random_layer(4))
    x, (choices, weights), graph = normal(3, 64), random_choices(3, 4), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):  # their first calls
        out = second(first(first(x)), choices, weights)
    for _ in range(2):
        x.normal_(), choices.copy_(random_choices(3, 4)[0]), first.codes.copy_(random_weights(64, 64).codes)
        graph.replay()
        assert_near(out, second(first(first(x)), choices, weights), 1e-3)


@needs_gpu
def test_work_goes_to_the_current_stream(promises):
    module, x, side = Linear(random_weights(40, 64)), normal(3, 64), torch.cuda.Stream()
    want, late = module(x), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(20_000_000)
        got = module(late.copy_(x))
    side.synchronize()
    assert torch.equal(got, want)
    assert promises == [False, False]
