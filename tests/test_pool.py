"""Pooling against the reference, and at its edges."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import LAYOUTS, arranged
from support.calls import assert_equal, assert_within_bound, call, check
from support.strategies import adaptive_pools, pools

import lanewise as lw

in_both_layouts = pytest.mark.parametrize("layout", LAYOUTS)


@pytest.mark.parametrize("function", ["max_pool", "avg_pool"])
@given(data=st.data())
def test_matches_the_reference(target, function, data):
    check(data.draw(pools(function)))


@given(adaptive_pools())
def test_adaptive_matches_the_reference(target, pool):
    check(pool)


def in_each_channel(row):
    return np.tile(np.array(row, np.float64), (1, 19, 1))


@in_both_layouts
@pytest.mark.parametrize("repeats", [1, 23], ids=["one window", "many windows"])
@pytest.mark.parametrize(
    ("window", "largest"),
    [
        ([np.nan, 1, 2], np.nan),
        ([1, np.nan, 2], np.nan),
        ([np.inf, 2, np.nan], np.nan),
        ([np.nan] * 3, np.nan),
        ([-np.inf] * 3, -np.inf),
        ([-3, -2, -5], -2),
    ],
)
def test_maximum_of_special_values(any_target, layout, repeats, window, largest):
    x = arranged(layout, in_each_channel(window * repeats))
    assert_equal(lw.max_pool(x, 3), in_each_channel([largest] * repeats))


@in_both_layouts
@pytest.mark.parametrize(
    ("row", "options", "expected"),
    [
        ([-1, -2, -3, -4, -5], {"padding": 1}, [-1, -2, -4]),
        ([-1, -2, -3, -4, -5], {"padding": 1, "ceil_mode": True}, [-1, -2, -4]),
        ([7, 8], {"padding": 1, "dilation": 3, "ceil_mode": True}, [-np.inf]),
        ([7, 8], {"padding": (2, 0)}, [-np.inf, 8]),
    ],
)
def test_padding_never_wins_a_maximum(target, layout, row, options, expected):
    x = arranged(layout, in_each_channel(row))
    assert_equal(lw.max_pool(x, 2, **options), in_each_channel(expected))


@in_both_layouts
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"ceil_mode": True}, [1.5, 3.5, 5]),
        ({"ceil_mode": True, "padding": 1}, [0.5, 2.5, 4.5]),
        ({"ceil_mode": True, "padding": 1, "count_include_pad": False}, [1, 2.5, 4.5]),
        ({"padding": (2, 0), "count_include_pad": False}, [0, 1.5, 3.5]),
    ],
)
def test_what_an_average_counts(target, layout, options, expected):
    x = arranged(layout, in_each_channel([1, 2, 3, 4, 5]))
    assert_within_bound(lw.avg_pool(x, 2, **options), in_each_channel(expected))


@in_both_layouts
@pytest.mark.parametrize("function", ["max_pool", "avg_pool"])
@pytest.mark.parametrize("width", [5, 7])
def test_rows_narrower_than_a_vector(target, layout, function, width):
    check(call(function, layout(1, width, width, width), kernel_size=3, stride=1, padding=1))


@in_both_layouts
@pytest.mark.parametrize("function", ["max_pool", "avg_pool"])
def test_the_last_window_of_ceil_mode_does_not_see_what_was_cropped(target, layout, function):
    check(call(function, layout(1, 3, 42), kernel_size=3, padding=(0, -2), ceil_mode=True))


@in_both_layouts
@pytest.mark.parametrize("shape", [(0, 3, 6), (2, 0, 6), (2, 3, 0)])
def test_an_empty_axis(layout, shape):
    check(call("max_pool", layout(*shape), kernel_size=2, padding=1))
    check(call("avg_pool", layout(*shape), kernel_size=2, padding=1))


def test_an_adaptive_size_of_zero_gives_an_empty_result():
    assert lw.adaptive_avg_pool(np.ones((2, 3, 4, 5), np.float32), (0, 2)).shape == (2, 3, 0, 2)
