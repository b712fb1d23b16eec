"""The gradients of `conv` and `conv_transpose`."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import SIDES, channels_last, dense, normal, positive
from support.calls import assert_equal
from support.dtypes import bf16, f32, f64
from support.gradients import check_gradients, torch
from support.strategies import CHANNELS, forms, one_of, windows
from support.targets import strictly_on
from support.window_gradients import assert_accurate, check_conv_gradients, result_shape

import lanewise as lw
from lanewise.api.grad import convolution as grad
from lanewise.targets import native_targets

F = torch.nn.functional


@st.composite
def problems(draw):
    (groups, inputs, outputs), (sizes, kernel, options) = draw(st.one_of(*CHANNELS.values())), draw(windows())
    x, weight = (draw(one_of(2, 1, 3)), groups * inputs, *sizes), (groups * outputs, inputs, *kernel)
    dtype, shapes = draw(one_of(f32, f32, bf16, f64)), (x, weight, result_shape(x, weight, **options))
    # A few results may all cancel, and leave nothing to measure the error against.
    values = normal if min(map(math.prod, shapes)) >= 64 else positive
    options = {**options, "groups": groups, "values": values, "side": draw(one_of(*SIDES))}
    return [draw(forms(shape))._replace(dtype=dtype) for shape in shapes], options


@given(problems())
def test_drawn_convolutions(problem):
    check_conv_gradients(*problem[0], **problem[1])


@pytest.mark.parametrize("name", ["avx2", "neon", "rvv128"])
@settings(max_examples=settings().max_examples // 6)
@given(problems())
def test_drawn_convolutions_on_other_targets(name, problem):
    with strictly_on(name):
        check_conv_gradients(*problem[0], **problem[1])


@pytest.mark.parametrize("name", [native_targets()[0].name, "neon", "rvv128"])
@pytest.mark.parametrize(("groups", "kernel", "stride"), [(1, 1, 1), (112, 3, 2), (112, 5, 1)])
def test_whole_vectors_of_channels_are_read_in_place(name, groups, kernel, stride):
    x, weight, options = (
        (2, 112, 9, 13),
        (112, 112 // groups, kernel, kernel),
        {"stride": stride, "padding": kernel // 2},
    )
    dy = channels_last(*result_shape(x, weight, **options))
    with strictly_on(name):
        check_conv_gradients(channels_last(*x), dense(*weight), dy, of_input=stride > 1, groups=groups, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"stride": 2, "padding": 1, "output_padding": 1},
        {"stride": (1, 3), "dilation": 2, "groups": 2, "output_padding": 1},
    ],
    ids=str,
)
def test_vjp_of_both_convolutions(options):
    def ours(x, first, second, bias):
        return lw.conv_transpose(lw.conv(x, first, bias, padding=1, post=lw.relu), second, bias, **options)

    def theirs(x, first, second, bias):
        return F.conv_transpose2d(F.conv2d(x, first, bias, padding=1).relu(), second, bias, **options)

    second = normal(20, 20 // options.get("groups", 1), 3, 3)
    check_gradients(ours, theirs, normal(2, 3, 9, 8), normal(20, 3, 3, 3), second, normal(20), jit=True)


@pytest.mark.parametrize("name", [native_targets()[0].name, "neon", "rvv128"])
@settings(max_examples=2)
@given(st.lists(st.integers(2, 21), min_size=4, max_size=4), one_of(2, 3, 1), one_of(3, 4, 2), one_of(f32, bf16))
def test_drawn_transposed_convolutions(name, sizes, stride, kernel, dtype):
    (inputs, outputs, *image), options = sizes, {"stride": stride, "padding": 1, "output_padding": stride - 1}
    shapes = (2, inputs, *image), (inputs, outputs, kernel, kernel), (outputs,)
    arrays = (normal(*shape).astype(dtype) for shape in shapes)
    with strictly_on(name):
        check_gradients(partial(lw.conv_transpose, **options), partial(F.conv_transpose2d, **options), *arrays)


def test_the_bias_gets_the_sum_of_its_channel():
    dy = normal(3, 5, 7, 9)
    assert_accurate(grad.conv_bias(dy), dy.sum((0, 2, 3), np.float64))


def test_an_empty_batch_gives_zeros():
    x, dy = np.zeros((0, 20, 5, 5), f32), np.zeros((0, 17, 3, 3), f32)
    assert_equal(grad.conv_weight(x, (17, 20, 3, 3), dy), np.zeros((17, 20, 3, 3)))
    assert grad.conv_input(x.shape, normal(17, 20, 3, 3), dy).shape == x.shape


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, w, dy: grad.conv_weight(x, w.shape, dy, padding=1), ValueError, r"dy has shape .* \(2, 4, 6, 6\)"),
        (lambda x, w, dy: grad.conv_input((2, 3, 7, 6), w, dy), ValueError, "dy has shape"),
        (lambda x, w, dy: grad.conv_input(6, w, dy), TypeError, "input_size must be a shape"),
        (lambda x, w, dy: grad.conv_weight(x, (4, -3, 3, 3), dy), ValueError, "weight_size is -3"),
        (lambda x, w, dy: grad.conv_weight(x.astype(np.int8), w.shape, dy), TypeError, "x is int8"),
        (lambda x, w, dy: grad.conv_transpose_weight(dy, w.shape, x, stride=2), ValueError, "dy has shape"),
        (lambda x, w, dy: grad.conv_bias(dy[0, 0]), ValueError, "dy has shape"),
    ],
)
def test_bad_arguments_are_named(call, error, message):
    with pytest.raises(error, match=message):
        call(normal(2, 3, 6, 6), normal(4, 3, 3, 3), normal(2, 4, 4, 4))
