"""Winograd's filters: their algebra, their accuracy, and what keeps an outlier in its own windows."""

import itertools
import re
from contextlib import contextmanager
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, arranged, channels_last, dense, normal, small_integers
from support.calls import assert_equal, assert_same_bits_on_any_threads, assert_within_bound, call, check_arrays
from support.targets import FAMILY_TARGETS, strictly_on

import lanewise as lw
from lanewise import reference
from lanewise.core.toom_cook import Filter, transforms


@contextmanager
def whenever_possible():
    """The cost model would leave problems that are small enough to emulate to direct sums."""
    with mock.patch("lanewise.primitives.winograd._LEAST_GAIN", 0):
        yield


def filter_of(layer, x):
    found = re.search(r"Winograd convolution, (F\(.*?\))", layer.explain(x))
    return found and found[1]


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_the_transforms_are_exact(stride):
    for shape in (
        Filter(*sizes, stride, piece) for piece in (2, 3, 8) for sizes in itertools.product(range(1, 7), range(1, 12))
    ):
        if shape.points <= 8:
            before, weights, after = (np.array(matrix, object) for matrix in transforms(shape))
            x, kernel = (
                np.arange(1, shape.inputs + 1, dtype=object) ** 9,
                np.arange(shape.kernel, dtype=object) ** 3 - 5,
            )
            expected = [x[first : first + shape.kernel] @ kernel for first in range(0, shape.outputs * stride, stride)]
            assert list(after @ ((weights @ kernel) * (before @ x))) == expected


@pytest.mark.parametrize("name", FAMILY_TARGETS)
@settings(max_examples=max(5, settings().max_examples // 6))
@given(data=st.data())
def test_any_convolution(name, data):
    rank, groups = data.draw(st.sampled_from([2, 1, 3])), data.draw(st.sampled_from([1, 2]))
    axes = [
        data.draw(
            st.sampled_from([(3, 1, 1), (3, 2, 1), (3, 1, 2), (5, 1, 1), (1, 1, 1), (2, 1, 5), (7, 2, 1), (7, 1, 1)])
        )
        for _ in range(rank)
    ]
    kernel, stride, dilation = zip(*axes, strict=True)
    reaches = [(k - 1) * d for k, _, d in axes]
    sizes = [reach + data.draw(st.integers(2, (90, 19, 5)[rank - 1])) for reach in reaches]
    padding = tuple((data.draw(st.integers(0, reach)), data.draw(st.integers(-1, reach))) for reach in reaches)
    depth, layout = data.draw(st.sampled_from([19, 8, 32])), data.draw(st.sampled_from(LAYOUTS))
    inputs = layout(2, groups * depth, *sizes), dense(groups * 37, depth, *kernel), dense(groups * 37)
    options = {"stride": stride, "dilation": dilation, "padding": padding, "groups": groups}
    case = call("conv", *inputs, as_layer=data.draw(st.booleans()), **options)
    case = case._replace(skip=layout(*case.result_shape), out=layout(*case.result_shape), may_transform=True)
    arrays = case.arrays(normal, data.draw(st.sampled_from(["end", "start"])))
    with strictly_on(name), whenever_possible():
        assume(filter_of(lw.Conv(*arrays.inputs[1:], **options), arrays.inputs[0]))
        check_arrays(case, arrays, exact=False)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FAMILY_TARGETS)
def test_an_outlier_changes_only_the_windows_that_hold_it(name, layout):
    clean, weight = normal(1, 19, 13, 18), normal(37, 19, 3, 3)
    expected = reference.conv(clean, weight, padding=1)
    with strictly_on(name), whenever_possible():
        layer = lw.Conv(weight, padding=1)
        assert filter_of(layer, arranged(layout, clean))
        for outlier, (row, column) in itertools.product([np.nan, -np.inf, 1e6, 3e37], [(0, 0), (4, 7), (12, 17)]):
            x = arranged(layout, clean)
            x[0, 18, row, column] = outlier
            holds = np.zeros(expected.shape, bool)
            holds[..., max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
            result = layer(x)
            assert_within_bound(result[~holds], expected[~holds])
            assert_within_bound(result[holds], reference.conv(x, weight, padding=1)[holds])


def test_a_strip_whose_pitch_is_not_whole_vectors(any_target):
    """128 channels get a spare cache line in each pixel, which is less than a long vector."""
    x, weight = normal(1, 128, 5, 6), normal(8, 128, 3, 3)
    with whenever_possible():
        layer = lw.Conv(weight, padding=1)
        assert filter_of(layer, x)
        assert_within_bound(layer(x), reference.conv(x, weight, padding=1))


def test_windows_of_zeros_give_the_bias():
    x, bias = np.zeros((1, 32, 28, 28), np.float32), normal(64)
    x[..., 9:14, 10:19] = normal(1, 32, 5, 9)
    layer = lw.Conv(normal(64, 32, 3, 3), bias, padding=1)
    assert filter_of(layer, x)
    assert_equal(layer(x)[0, :, 15:, :], np.broadcast_to(bias[:, None, None], (64, 13, 28)))


def test_zeros_between_the_pixels_stay_within_the_bound():
    x, weight = np.zeros((1, 32, 28, 28), np.float32), normal(64, 32, 3, 3)
    x[..., ::2, ::2] = normal(1, 32, 14, 14)
    assert_within_bound(lw.Conv(weight, padding=1)(x), reference.conv(x, weight, padding=1))


def test_an_infinite_weight_acts_as_in_direct_sums():
    x, weight = normal(1, 32, 28, 28), normal(64, 32, 3, 3)
    weight[5, 7, 0, 0] = np.inf
    layer = lw.Conv(weight, padding=1)
    assert filter_of(layer, x)
    with lw.precision("strict"):
        expected = layer(x)
    assert np.isinf(expected).any()
    assert_within_bound(layer(x), expected)


@pytest.mark.parametrize(
    ("shape", "kernel"), [((1, 1100, 24, 24), 3), ((1, 128, 20, 20), 5), ((1, 300, 400), 3), ((1, 64, 8, 12, 12), 3)]
)
def test_the_error_bound_holds_on_long_sums(shape, kernel):
    x, weight = np.maximum(normal(*shape), 0), normal(64, shape[1], *[kernel] * (len(shape) - 2))
    layer = lw.Conv(weight, padding="same")
    assert filter_of(layer, x)
    assert_within_bound(layer(x), reference.conv(x, weight, padding="same"))


def test_strict_precision_sums_directly():
    x, weight = small_integers(1, 64, 28, 28), small_integers(64, 64, 3, 3)
    layer = lw.Conv(weight)
    assert filter_of(layer, x)
    with lw.precision("strict"):
        assert "strict precision rules out Winograd" in layer.explain(x)
        assert_equal(layer(x), reference.conv(x, weight))


def test_transformed_weights_must_repay_their_traffic():
    layer = lw.Conv(np.zeros((512, 512, 3, 3), np.float32), padding=1)
    assert "which is too little" in layer.explain(np.zeros((1, 512, 3, 3), np.float32))
    assert filter_of(layer, np.zeros((8, 512, 28, 28), np.float32)) == "F(4×4, 3×3)"


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_are_transformed_in_float32(dtype):
    x, weight = normal(1, 40, 30, 31).astype(dtype), normal(64, 40, 3, 3).astype(dtype)
    with whenever_possible():
        layer = lw.Conv(weight, dtype=np.float32)
        assert filter_of(layer, x)
        assert_within_bound(layer(x), reference.conv(x.astype(np.float32), weight.astype(np.float32)))


@pytest.mark.parametrize("layout", [dense, channels_last])
def test_the_bits_do_not_depend_on_the_threads(layout, set_threads):
    case = call("conv", layout(2, 40, 45, 61), dense(130, 40, 3, 3), as_layer=True, padding=1)
    assert filter_of(lw.Conv(normal(130, 40, 3, 3), padding=1), arranged(layout, normal(2, 40, 45, 61)))
    assert_same_bits_on_any_threads(case._replace(may_transform=True), set_threads)
