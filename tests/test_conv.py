"""Convolution against the reference."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import LAYOUTS, arranged, dense, small_integers
from support.calls import assert_equal, call, check
from support.cases import conv
from support.strategies import CHANNELS, convolutions

import lanewise as lw


@pytest.mark.parametrize("channels", CHANNELS)
@given(data=st.data())
def test_matches_the_reference(target, channels, data):
    check(data.draw(convolutions(CHANNELS[channels])))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("in_channels", "out_channels"), [(1, 16), (2, 5), (3, 5)])
def test_few_channels_read_nothing_past_the_weights(target, layout, in_channels, out_channels):
    check(conv(layout(1, in_channels, 9, 11), out_channels, 3, 3, padding=1))


@pytest.mark.parametrize("height", [1, 4, 9])
@pytest.mark.parametrize("kernel", [(1, 3), (3, 3), (5, 5)], ids=str)
def test_lanes_in_the_padding_are_not_read(target, kernel, height):
    # LLVM can fold a masked load into a multiply-add with the same mask, and then unfold it with none.
    check(conv(dense(1, 2, height, 16), 2, *kernel, groups=2, padding=[size // 2 for size in kernel]))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [1, 19])
def test_windows_wholly_in_the_padding_give_the_bias(target, layout, groups):
    x, bias = arranged(layout, small_integers(1, 19, 4, 19)), np.arange(19, dtype=np.float32)
    y = lw.conv(x, small_integers(19, 19 // groups, 3, 3), bias, padding=5, groups=groups)
    border = np.ones(y.shape[2:], bool)
    border[3:-3, 3:-3] = False
    assert (y[0][:, border] == bias[:, None]).all()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [21, 32, 43, 54]),
        ({"padding": "valid"}, [21, 32, 43, 54]),
        ({"padding": "same"}, [21, 32, 43, 54, 5]),
        ({"padding": "same", "stride": 2}, [21, 43, 5]),
        ({"padding": 1}, [10, 21, 32, 43, 54, 5]),
        ({"padding": (1, 0)}, [10, 21, 32, 43, 54]),
        ({"padding": [(-1, 1)]}, [32, 43, 54, 5]),
        ({"dilation": np.int64(3), "stride": np.array([1])}, [41, 52]),
    ],
)
def test_each_spelling_of_the_window(options, expected):
    # The reference parses these options with the same code, so the answers are spelt out.
    assert_equal(lw.conv([[[1, 2, 3, 4, 5]]], [[[1, 10]]], **options), [[expected]])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("as_layer", [False, True])
@pytest.mark.parametrize(
    ("shape", "out_channels"), [((0, 3, 5, 5), 4), ((2, 0, 5, 5), 4), ((2, 3, 5, 5), 0), ((2, 3, 0, 5), 4)]
)
def test_an_empty_axis_gives_an_empty_result_or_the_bias(layout, as_layer, shape, out_channels):
    check(conv(layout(*shape), out_channels, 3, 3, padding=2, as_layer=as_layer))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("groups", [1, 4])
def test_huge_strides_dilations_and_padding(layout, groups):
    huge = 2**31 - 1
    weight = dense(4, 4 // groups, 2)
    check(call("conv", layout(1, 4, 40), weight, stride=huge, padding=huge, groups=groups))
    check(call("conv", layout(1, 4, 40), weight, dilation=huge, padding=(huge, 0), groups=groups))
