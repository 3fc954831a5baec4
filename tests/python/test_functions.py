import libfp4
import pytest
import torch
from libfp4 import Gate, Norm, Router, Weights
from support import (
    DEVICE,
    assert_near,
    both_formats,
    mixture,
    normal,
    normed,
    product,
    random_choices,
    random_layer,
    random_weights,
    swiglu_layer,
)
from torch.nn import functional


@both_formats
@pytest.mark.parametrize("shape", [(40, 64), (3, 40, 64)])
def test_quantize(fp4_format, shape):
    values = normal(*shape) * torch.logspace(-3, 3, shape[0], device=DEVICE).view(-1, *[1] * (len(shape) - 1))
    weights = libfp4.quantize(values, fp4_format)
    assert (weights.format, weights.shape) == (fp4_format, shape)
    assert_near(weights.dequantize(), values, 0.15)
    if len(shape) == 3:  # each expert has its own global scale
        assert_near(weights.dequantize()[0], values[0], 0.15)


def test_known_values():
    codes = torch.tensor([[0x21, 0xF7] + [0] * 6], dtype=torch.uint8, device=DEVICE)  # 0.5, 1, 6, -6
    weights = Weights(codes, torch.full((1, 1), 2.0, device=DEVICE).to(torch.float8_e4m3fn), 0.25)
    assert libfp4.linear(torch.eye(16, device=DEVICE), weights)[:5, 0].tolist() == [0.25, 0.5, 3, -3, 0]


@both_formats
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_linear(fp4_format, dtype):
    weights, up = (random_weights(40, 64, fp4_format=fp4_format) for _ in range(2))
    x, addend, norm = normal(2, 3, 64, dtype=dtype), normal(2, 3, 40, dtype=dtype), Norm(normal(64), 1e-5)
    assert libfp4.linear(x, weights).dtype == dtype
    assert_near(libfp4.linear(x, weights), product(x, weights))
    assert_near(libfp4.linear(x, weights, gate=Gate("relu2")), product(x, weights).relu().square())
    gated = functional.silu(product(normed(x, norm), weights)) * product(normed(x, norm), up)
    assert_near(libfp4.linear(x, weights, up=up, norm=norm, addend=addend), gated + addend)


def test_any_shape_or_strides_of_activations():
    weights = random_weights(40, 64, bias=False)
    for x in normal(64), normal(0, 64), normal(64, 5).T, normal(1, 64).expand(3, 64), normal(3, 130)[:, 1:65]:
        assert_near(libfp4.linear(x, weights, dtype=torch.float32), product(x, weights), 1e-5)


@both_formats
def test_quantized_activations(fp4_format):
    weights, x = random_weights(40, 64, fp4_format=fp4_format), normal(5, 64)
    rounded = libfp4.quantize(x, fp4_format)
    got = libfp4.linear(x, weights.replace(input_scale=rounded.global_scale), quantize=fp4_format, dtype=torch.float32)
    assert_near(got, product(rounded.dequantize(), weights), 1e-5)


def test_batch_invariance():
    weights, x = random_weights(40, 512), normal(70, 512)
    whole, one = (libfp4.linear(rows, weights, batch_invariant=True, dtype=torch.float32) for rows in (x, x[33:34]))
    assert torch.equal(whole[33:34], one)


@pytest.mark.parametrize("zero", [0.0, torch.zeros(()), torch.zeros(1)])
def test_a_global_scale_of_zero_is_zero(zero):
    weights = random_weights(40, 64, bias=False)
    weights = weights.replace(global_scale=zero.to(DEVICE) if isinstance(zero, torch.Tensor) else zero)
    assert not libfp4.linear(normal(3, 64), weights).any()
    assert not libfp4.Linear(weights)(normal(3, 64)).any()


@both_formats
def test_shards_are_views(fp4_format):
    weights, x = random_weights(40, 128, fp4_format=fp4_format), normal(3, 128)
    weights = weights.replace(global_scale=normal(40, dtype=torch.float32))
    odd_rows, left, right = weights.rows(1, 40, 2), weights.columns(0, 32), weights.columns(32, 128)
    assert right.codes.data_ptr() == weights.codes.data_ptr() + 16
    assert_near(libfp4.linear(x, odd_rows), product(x, weights)[:, 1::2])
    assert_near(libfp4.linear(x[:, :32], left) + libfp4.linear(x[:, 32:], right), product(x, weights))


@both_formats
def test_dense_layer(fp4_format):
    layer, x, norm = random_layer(fp4_format=fp4_format), normal(5, 64), Norm(normal(64), 1e-6)
    assert_near(libfp4.feed_forward(x, *layer, norm=norm, addend=x), x + swiglu_layer(normed(x, norm), *layer))
    hidden = functional.gelu(product(x, layer[0]), approximate="tanh")
    assert_near(libfp4.feed_forward(x, layer[0], None, layer[2], gate=Gate("gelu_tanh")), product(hidden, layer[2]))


@both_formats
def test_experts_by_choices_logits_and_matrix(fp4_format):
    layer, x, matrix = random_layer(4, fp4_format=fp4_format), normal(5, 64), normal(4, 64) / 8
    logits = x.float() @ matrix.float().T
    best, choices = logits.topk(2)
    want = mixture(x, layer, choices, best.softmax(1))
    assert_near(libfp4.feed_forward(x, *layer, choices=choices, choice_weights=best.softmax(1)), want)
    assert_near(libfp4.feed_forward(x, *layer, router=Router(2), logits=logits), want)
    assert_near(libfp4.feed_forward(x, *layer, router=Router(2, matrix)), want)

    bias, favour = normal(4), normal(4, dtype=torch.float32)
    scores = (logits + bias).sigmoid()
    choices = (scores + favour).topk(2).indices
    router = Router(2, matrix, bias, favour, "sigmoid", normalize=False, scale=2.5)
    assert_near(
        libfp4.feed_forward(x, *layer, router=router), mixture(x, layer, choices, 2.5 * scores.gather(1, choices))
    )


def test_a_stack_with_interleaved_rows_and_row_multipliers():
    fused = random_weights(4, 192, 64).replace(global_scale=normal(4, 192, dtype=torch.float32) / 4000)
    layer, x = (fused.rows(0, 192, 2), fused.rows(1, 192, 2), random_weights(4, 64, 96)), normal(5, 64)
    choices, weights = random_choices(5, 4)
    got = libfp4.feed_forward(x, *layer, choices=choices, choice_weights=weights)
    assert_near(got, mixture(x, layer, choices, weights))


@pytest.mark.parametrize("tokens", [0, 5])
def test_a_shard_with_fewer_experts_than_choices(tokens):
    layer, x, (choices, weights) = random_layer(3), normal(tokens, 64), random_choices(tokens, 3)
    got = libfp4.feed_forward(x, *(each.experts(0, 1) for each in layer), choices=choices, choice_weights=weights)
    assert_near(got, mixture(x, layer, choices, weights * (choices == 0)))


def test_grouped_products():
    shapes = (3, 40, 64), (0, 8, 32), (9, 16, 128)
    xs, weights = [normal(m, k) for m, _, k in shapes], [random_weights(n, k) for _, n, k in shapes]
    for got, x, each in zip(libfp4.grouped_linear(xs, weights), xs, weights, strict=True):
        assert_near(got, product(x, each))
    assert libfp4.grouped_linear([], []) == []

    stack, x = random_weights(3, 40, 64), normal(9, 64)
    every = product(x, stack)
    want = torch.cat([every[0, :2], every[2, 2:7], torch.zeros_like(every[0, 7:])])
    assert_near(libfp4.expert_linear(x, stack, torch.tensor([0, 2, 2, 7], device=DEVICE)), want)


REFUSALS = {
    "scales are torch.bfloat16": lambda w, x: w.replace(scales=w.scales.bfloat16()),
    "scales are torch.float8_e4m3fn": lambda w, x: w.replace(scales=w.scales[:, :2].view(torch.float8_e4m3fn)),
    "codes are torch.int32": lambda w, x: w.replace(codes=w.codes.int()),
    "do not fit codes": lambda w, x: w.replace(scales=w.scales[:4]),
    "need their global_scale": lambda w, x: w.replace(global_scale=None),
    "global_scale is torch.bfloat16": lambda w, x: w.replace(global_scale=w.global_scale.bfloat16()),
    "bias has the shape": lambda w, x: w.replace(bias=normal(7)),
    "bias is on meta": lambda w, x: w.replace(bias=w.bias.to("meta")),
    "cut a block of 16": lambda w, x: w.columns(0, 24),
    "no part of 8": lambda w, x: w.rows(4, 9),
    "x has the shape": lambda w, x: libfp4.linear(x[:, :32], w),
    "x is torch.float64": lambda w, x: libfp4.linear(x.double(), w),
    "dtype is torch.int8": lambda w, x: libfp4.linear(x, w, dtype=torch.int8),
    "addend has the shape": lambda w, x: libfp4.linear(x, w, addend=normal(1, 8)),
    "addend is torch.float32": lambda w, x: libfp4.linear(x, w, addend=normal(3, 8).float()),
    "up is Weights": lambda w, x: libfp4.linear(x, w, up=w.rows(0, 4)),
    "down is Weights": lambda w, x: libfp4.feed_forward(x, w, w, w),
    "norm's weight has the shape": lambda w, x: libfp4.linear(x, w, norm=Norm(normal(32), 1e-5)),
    "epsilon must be positive": lambda w, x: libfp4.linear(x, w, norm=Norm(normal(64), 0)),
    "limit must not be 0": lambda w, x: libfp4.linear(x, w, gate=Gate(limit=0)),
    "activation is gelu": lambda w, x: libfp4.linear(x, w, gate=Gate("gelu")),
    "codes has the strides": lambda w, x: libfp4.linear(x, w.replace(codes=w.codes[:1].expand(8, 32))),
    "must be adjacent": lambda w, x: libfp4.linear(x, w.replace(codes=w.codes.T.contiguous().T)),
    "is a stack of experts": lambda w, x: libfp4.linear(x, random_weights(2, 8, 64)),
    "needs choices": lambda w, x: libfp4.feed_forward(x, *random_layer(2)),
    "needs logits": lambda w, x: libfp4.feed_forward(x, *random_layer(2), router=Router(1)),
    "choices has the shape": lambda w, x: libfp4.feed_forward(x, *random_layer(2), choices=random_choices(2, 2)[0]),
    "offsets has the shape": lambda w, x: libfp4.expert_linear(x, random_weights(2, 8, 64), x[0, :2].int()),
    "2 activations, but 1 weights": lambda w, x: libfp4.grouped_linear([x, x], [w]),
    "blocks of 32": lambda w, x: libfp4.quantize(x[:, :16], "mxfp4"),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusal(message):
    weights, x = random_weights(8, 64), normal(3, 64)
    with pytest.raises((TypeError, ValueError), match=message):
        REFUSALS[message](weights, x)
