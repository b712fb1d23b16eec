"""Each pass fires where it should, stays away where it must, and keeps the values."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.graphs import assert_same_as_eager, normal

import lanewise as lw
from lanewise import reference
from lanewise.graph.jit import compile_graph
from lanewise.graph.traced import placeholder
from lanewise.runtime.memory import ArrayForm

IMAGE, TOKENS = normal(2, 16, 6, 6), normal(2, 12, 32)
KERNEL, MATRIX, VECTOR = normal(16, 16, 1, 1, seed=1), normal(32, 32, seed=2) / 4, normal(32, seed=3)
STATISTICS = normal(16, seed=4), 1 + normal(16, seed=5) ** 2, normal(16, seed=6), normal(16, seed=7)
MASK = normal(2, 1, 1, 12) > -0.5


def mean(x, axis=-1):
    return lw.reduce(x, "mean", axis, keepdims=True)


def layer_norm(x, axis=-1):
    centred = x - mean(x, axis)
    return centred / lw.sqrt(mean(lw.pow(centred, 2.0), axis) + 1e-5) * VECTOR + VECTOR


def softmax(x):
    exponential = lw.exp(x - lw.reduce(x, "max", -1, keepdims=True))
    return exponential / lw.reduce(exponential, "sum", -1, keepdims=True)


def attention(x, masked):
    q, k, v = ((x * factor).reshape(2, 12, 2, 16).transpose(0, 2, 1, 3) for factor in (1.5, 0.5, 2))
    scores = lw.matmul(q * 0.5, k.reshape(4, 12, 16).transpose(0, 2, 1).reshape(2, 2, 16, 12)) / 2
    return lw.matmul(softmax(masked(scores)), v).transpose(0, 2, 1, 3).reshape(x.shape)


def quantized_convolution(x):
    real = lw.dequantize(lw.quantize(x, np.uint8, scale=0.03, zero_point=128))
    return lw.quantize(lw.relu(lw.conv(real, lw.quantize(KERNEL, np.int8, axis=0))), np.uint8, scale=0.0971).values


def concatenated(x):
    return lw.conv(lw.concat([lw.conv(x, KERNEL[:8]), lw.relu(lw.conv(x, KERNEL[8:]))], 1), KERNEL)


ATTENTION = ["multiply", "multiply", "multiply", "ScaledDotProduct"]
CASES = {
    "dead and repeated": (lambda x: (lw.exp(x), lw.softmax(x) + lw.softmax(x))[1], TOKENS, ["Softmax + add"]),
    "batch norm": (
        lambda x: lw.relu(lw.batch_norm(lw.conv(x, KERNEL, VECTOR[:16]), *STATISTICS)),
        IMAGE,
        ["Convolution + add + relu"],
    ),
    "batch norm of a residual": (
        lambda x: lw.batch_norm(lw.conv(x, KERNEL) + x, *STATISTICS),
        IMAGE,
        ["Convolution + add + subtract + multiply + add"],
    ),
    "scale along the width": (lambda x: lw.conv(x, KERNEL) * VECTOR[:6], IMAGE, ["Convolution + multiply"]),
    "scaled columns": (lambda x: (lw.matmul(x, MATRIX) - VECTOR) / VECTOR, TOKENS, ["InnerProduct + add"]),
    "past views": (
        lambda x: lw.relu(lw.linear(x.reshape(24, 32), MATRIX).reshape(2, 12, 32) + x).transpose(1, 0, 2) * VECTOR,
        TOKENS,
        ["InnerProduct + add + relu + multiply"],
    ),
    "gelu": (lambda x: x * (lw.erf(x / np.float32(math.sqrt(2))) + 1) * 0.5, TOKENS, ["gelu"]),
    "tanh gelu": (lambda x: 0.5 * x * (1 + lw.tanh(0.7978845608 * (x + 0.044715 * x**3))), TOKENS, ["gelu_tanh"]),
    "not gelu": (lambda x: x * (lw.erf(x / 1.4) + 1) * 0.5, TOKENS, ["divide + erf + add + multiply + multiply"]),
    "layer norm": (layer_norm, TOKENS, ["LayerNorm + multiply + add"]),
    "rms norm": (lambda x: x * lw.rsqrt(mean(x * x) + 1e-6), TOKENS, ["LayerNorm"]),
    "softmax": (softmax, TOKENS, ["Softmax"]),
    "attention": (lambda x: attention(x, lambda s: s + MASK.astype(np.float32)), TOKENS, ATTENTION),
    "attention with truths": (lambda x: attention(x, lambda s: lw.where(MASK, s, -math.inf)), TOKENS, ATTENTION),
    "concat": (concatenated, IMAGE, ["Convolution", "Convolution + relu", "Convolution"]),
    "quantised": (quantized_convolution, IMAGE, ["quantize", "Convolution + relu + quantize"]),
}


@pytest.mark.parametrize("name", CASES)
def test_fused_calls(name):
    function, x, calls = CASES[name]
    assert assert_same_as_eager(function, x) == calls


def test_a_norm_along_another_axis_is_not_taken_for_a_layer_norm():
    assert "LayerNorm" not in str(assert_same_as_eager(lambda x: layer_norm(x, 1), TOKENS))


def test_layers_between_channels_first_edges_run_channels_last_without_copies():
    text = lw.jit(lambda x: lw.conv(lw.max_pool(lw.conv(x, KERNEL), 2), KERNEL)).explain(IMAGE)
    assert re.findall(r"--layout (\w+)", text) == ["nchw", "nhwc", "nhwc"] and "steps: 3" in text


@pytest.mark.parametrize(
    ("end", "is_causal", "rows"),
    [
        (lambda y: y[:, 0], False, [2, 24, 2]),
        (lambda y: y[:, -3:].sum(1), False, [6, 24, 6]),
        (lambda y: y[:, 5], True, [24, 24, 2]),
        (lambda y: y[:, 0] + y[:, 1], False, [24, 24, 24]),
        (lambda y: y[:, ::2], False, [24, 24, 24]),
        (lambda y: y[:, :, :4], False, [24, 24, 24]),
    ],
)
def test_only_the_tokens_that_are_kept_are_computed(end, is_causal, rows):
    def model(x):
        q, k = (lw.linear(x, each).reshape(2, 12, 2, 16).transpose(0, 2, 1, 3) for each in (MATRIX, MATRIX.T))
        seen = lw.attention(q, k, k, mask=normal(12, 12), is_causal=is_causal).transpose(0, 2, 1, 3).reshape(x.shape)
        return end(lw.layer_norm(x + lw.linear(seen, MATRIX, VECTOR) * normal(12, 1), VECTOR))

    assert_same_as_eager(model, TOKENS)
    assert list(map(int, re.findall(r"ip mb(\d+)", lw.jit(model).explain(TOKENS)))) == rows


def test_the_arena_holds_only_what_is_live():
    def deep(x):
        for _ in range(10):
            x = lw.softmax(x)
        return x

    assert f"arena: {2 * TOKENS.nbytes} bytes" in lw.jit(deep).explain(TOKENS)


def test_recurrent_networks_and_bfloat16():
    weights = {f"weight_{source}_l0": normal(128, 32) / 8 for source in ("ih", "hh")}
    assert_same_as_eager(lambda x: lw.relu(lw.lstm(x * 2, weights)[0]) + lw.lstm(x, weights)[1][1], TOKENS)
    x, matrix = (each.astype(ml_dtypes.bfloat16) for each in (TOKENS, MATRIX))
    assert assert_same_as_eager(lambda x: lw.relu(lw.linear(x, matrix) + x), x, tolerance=1e-2) == [
        "InnerProduct + add + relu"
    ]


def test_on_every_family_of_targets(family_target):
    def model(x, indices):
        y = lw.relu(lw.linear(lw.take(x, indices, 1), MATRIX * 2) + VECTOR)
        return y, lw.concat([y, x], 1).transpose(0, 2, 1) * 2

    assert_same_as_eager(model, TOKENS, np.array([3, -1, 0]))


def _columns(x, seed):
    return normal(x.shape[-1], seed=seed)


STEPS = [
    lambda a, b: lw.relu(a),
    lambda a, b: a * _columns(a, 1) + _columns(a, 2),
    lambda a, b: a + b if a.shape == b.shape else a * 0.5,
    lambda a, b: lw.where(a > 0, a, b) if a.shape == b.shape else -a,
    lambda a, b: a.transpose(1, 2, 0),
    lambda a, b: a.swapaxes(1, 2),
    lambda a, b: a.reshape(a.shape[::-1]),
    lambda a, b: a.reshape(1, -1, a.shape[2]),
    lambda a, b: a[:, ::-1, : max(1, a.shape[2] // 2)],
    lambda a, b: np.broadcast_to(a[:1], a.shape),
    lambda a, b: lw.concat([a, b if a.shape[1:] == b.shape[1:] else a], 0),
    lambda a, b: lw.concat([a, b if a.shape[:2] == b.shape[:2] else a * 2], 2),
    lambda a, b: lw.linear(a, normal(8, a.shape[2]) / 4),
    lambda a, b: lw.conv(a, normal(8, a.shape[1], 1) / 4, VECTOR[:8]),
    lambda a, b: a - mean(a, 1) / 2,
    lambda a, b: a[:, a.shape[1] // 2 :],
    lambda a, b: a[..., -1:],
]
PICK = st.integers(0, 2)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.sampled_from(range(len(STEPS))), PICK, PICK), min_size=2, max_size=8), PICK)
def test_random_programs(steps, second_result):
    def program(x):
        values = [x]
        for step, *picks in steps:
            values.append(STEPS[step](*(values[-1 - pick % len(values)] for pick in picks)))
        return values[-1], values[-1 - second_result]

    assert_same_as_eager(program, normal(2, 8, 8))


@pytest.mark.parametrize("function", [lw.gelu, lw.silu, lambda y: lw.where(y > 1, lw.tanh(y), y)])
def test_math_functions_after_tiles_of_any_height(function):
    def model(x):
        y = function(lw.conv(x, normal(28, 1100, 1, 1) / 33))
        return function(lw.conv(y, normal(28, 1, 3, 3), padding=1, groups=28))

    x = normal(1, 1100, 1, 23)
    y = np.asarray(function(reference.conv(x, normal(28, 1100, 1, 1) / 33)))
    expected = function(reference.conv(y, normal(28, 1, 3, 3), padding=1, groups=28))
    np.testing.assert_allclose(lw.jit(model)(x), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("bounds", [(0, 6), (-0.5, None), (math.nan, 1), (2, 1)])
def test_a_clip_keeps_nan(bounds):
    x = np.array([math.nan, -math.inf, -0.7, 0.3, 7, math.inf], np.float32)
    np.testing.assert_array_equal(lw.jit(lambda x: lw.clip(x, *bounds))(x), np.clip(x, *bounds))


def test_a_step_fetches_the_weights_that_the_next_reads():
    x = placeholder(ArrayForm.of(normal(64, 32)))
    first, second = compile_graph([x], [lw.linear(lw.softmax(lw.linear(x, MATRIX)), MATRIX.T)]).lowered.plan.steps[::2]
    (weights,) = (place for place in second.places if place.slot in second.slots - {0, 1})
    assert weights in first.places and weights.slot not in first.slots
