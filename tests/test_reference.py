"""The reference judges everything else, so it is held to answers that can be worked out by hand."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_array_equal

from lanewise import reference


def row(*values):
    return np.array([[values]], np.float32)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [21, 32, 43, 54]),
        ({"stride": 2, "padding": 1}, [10, 32, 54]),
        ({"dilation": 3}, [41, 52]),
        ({"padding": "same"}, [21, 32, 43, 54, 5]),
        ({"padding": [(-1, -1)]}, [32, 43]),
        ({"stride": 4}, [21]),
        ({"stride": 3, "padding": [(3, 0)]}, [0, 21, 54]),
    ],
)
def test_conv_window(options, expected):
    assert_array_equal(reference.conv(row(1, 2, 3, 4, 5), row(1, 10), **options), row(*expected))


def test_conv_groups_and_bias():
    x = np.arange(1, 5).reshape(1, 4, 1, 1)
    weight = np.array([[1, 10], [100, 1000]]).reshape(2, 2, 1, 1)
    assert reference.conv(x, weight, [0.5, -0.5], groups=2).ravel().tolist() == [21.5, 4299.5]


def test_conv_joins_the_bands_of_a_long_input():
    x = np.arange(600_000, dtype=np.float32)[None, None]
    assert_array_equal(reference.conv(x, row(-1, 1)), np.ones((1, 1, 599_999)))


@pytest.mark.parametrize(("x", "expected"), [((2,), (2,)), ((2, 3, 4), (2, inf, inf))])
def test_conv_skips_padding_taps(x, expected):
    assert_array_equal(reference.conv(row(*x), row(inf, 1), padding=[(1, 0)]), row(*expected))


def test_products():
    assert reference.linear([[1, 2]], [[1, 10], [3, 4]], [0.5, 0]).tolist() == [[21.5, 11]]
    assert reference.matmul([1, 2], [3, 4]) == 11
    assert_array_equal(reference.matmul(np.ones((2, 1, 3)), np.ones((3, 1100))), np.full((2, 1, 1100), 3))
    assert_array_equal(reference.matmul(np.ones((2, 0)), np.ones((0, 3))), np.zeros((2, 3)))


def test_sums_are_taken_in_float64():
    x, ones = row(2**24, 1), row(1, 1)
    assert reference.conv(x, ones).item() == reference.linear(x, ones[0]).item() == 2**24 + 1
    assert reference.avg_pool(x, 2).item() == reference.adaptive_avg_pool(x, 1).item() == 2**23 + 0.5


def test_max_pool():
    assert_array_equal(reference.max_pool(row(-3, -2, nan, 1), 2), row(-2, nan))
    assert_array_equal(reference.max_pool(row(1, nan, 2), 3), row(nan))
    assert_array_equal(reference.max_pool(row(-3, -2), 2, padding=2), row(-inf, -2, -inf))
    assert_array_equal(reference.max_pool(row(1, 2, 3, 4, 5), 2, padding=1, ceil_mode=True), row(1, 3, 5))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ceil_mode": True}, [1.5, 3.5, 5]),
        ({"padding": 1}, [0.5, 2.5, 4.5]),
        ({"padding": 1, "count_include_pad": False}, [1, 2.5, 4.5]),
        ({"padding": 2, "count_include_pad": False}, [0, 1.5, 3.5, 5]),
        ({"dilation": 2}, [2, 4]),
        ({"padding": [(0, -2)], "ceil_mode": True}, [1.5, 3]),
    ],
)
def test_avg_pool(options, expected):
    assert_array_equal(reference.avg_pool(row(1, 2, 3, 4, 5), 2, **options), row(*expected))


def test_adaptive_avg_pool():
    assert_array_equal(reference.adaptive_avg_pool(row(1, 2, 3, 4, 5), 3), row(1.5, 3, 4.5))
    assert reference.adaptive_avg_pool([[[[1, 3], [5, 9]]]], (None, 1)).tolist() == [[[[2], [7]]]]
