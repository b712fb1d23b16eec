"""`reorder` moves every bit of every element to where the format tag says."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import SIDES, assert_gaps_untouched, bits, guarded, is_dense_in, small_integers
from support.calls import assert_equal, call, check
from support.strategies import forms, one_of, variations

import lanewise as lw

DTYPES = [
    *(np.float32, np.float64, np.float16, np.bool_),
    *(np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64, np.uint64),
    *(ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.int4),
]

shapes = st.lists(one_of(3, 1, 2, 4, 7, 16, 37), max_size=5).map(tuple).filter(lambda s: np.prod(s) < 50_000)


def tag_of(order):
    return "".join("abcde"[axis] for axis in order)


def random_bits(shape, dtype):
    """Signalling NaNs among them, which any arithmetic on the way would change."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return np.frombuffer(np.random.default_rng(0).bytes(size), dtype).reshape(shape)


def guarded_bits(form, side):
    x = guarded(form, side=side)
    bits(x)[...] = bits(random_bits(form.shape, form.dtype))
    return x


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.bfloat16, np.float32, np.int64])
@given(shape=shapes, data=st.data())
def test_moves_every_bit(target, dtype, shape, data):
    source = data.draw(forms(shape))._replace(dtype=dtype)
    destination = data.draw(forms(shape, writable=True))._replace(dtype=dtype)
    order = destination.order or tuple(range(len(shape)))
    for side in SIDES:
        x, out = guarded_bits(source, side), guarded(destination, side=side)
        y = lw.reorder(x, layout=tag_of(order))
        assert y.dtype == dtype and is_dense_in(y, order)
        assert_equal(bits(y), bits(x))
        assert_equal(bits(lw.reorder(x, out=out)), bits(x))
        assert_gaps_untouched(out)


@given(shape=shapes, data=st.data())
def test_with_a_post(target, shape, data):
    layout = tag_of(data.draw(st.permutations(range(len(shape)))))
    check(data.draw(variations(call("reorder", data.draw(forms(shape)), layout=layout))))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("channels", [2, 3, 4, 21])
def test_to_channels_last_and_back(target, dtype, channels):
    x = random_bits((2, channels, 5, 7), dtype)
    there = lw.reorder(x, dtype, layout="nhwc")
    back = lw.reorder(there, layout="nchw")
    assert there.dtype == back.dtype == dtype
    assert_equal(bits(there), bits(x))
    assert_equal(bits(back), bits(x))


@pytest.mark.parametrize(
    ("tag", "order"),
    [
        ("nchw", (0, 1, 2, 3)),
        ("nhwc", (0, 2, 3, 1)),
        ("acdb", (0, 2, 3, 1)),
        ("chwn", (1, 2, 3, 0)),
        ("hwio", (2, 3, 1, 0)),
        ("nwc", (0, 2, 1)),
        ("ntc", (1, 0, 2)),
        ("ndhwc", (0, 2, 3, 4, 1)),
        ("hwigo", (3, 4, 2, 0, 1)),
        ("io", (1, 0)),
    ],
)
def test_named_tags(tag, order):
    x = small_integers(*range(2, 2 + len(order)))
    y = lw.reorder(x, layout=tag)
    assert is_dense_in(y, order)
    assert_equal(y, x)


def test_a_matching_layout_is_still_a_copy():
    x = small_integers(3, 5).T
    y = lw.reorder(x)
    assert y.strides == x.strides and not np.shares_memory(x, y)


def test_an_integer_never_travels_through_float32(target):
    assert lw.reorder(np.full((19, 21), 16777217, np.int32), layout="ba").tolist() == [[16777217] * 21] * 19


def test_an_empty_array():
    assert lw.reorder(np.zeros((2, 0, 3), np.int16), layout="acb").shape == (2, 0, 3)
