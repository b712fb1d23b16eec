"""A wrong argument raises the right error, names itself, and leaves `out` as it was."""

import functools
import re

import numpy as np
import pytest
from support.arrays import read_only, small_integers
from support.dtypes import e4m3

import lanewise as lw


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


GOOD_ARGUMENTS = {
    "conv": {"x": ones(2, 4, 6, 7), "weight": ones(6, 4, 3, 3), "bias": ones(6)},
    "linear": {"x": ones(3, 4), "weight": ones(5, 4), "bias": ones(5)},
    "matmul": {"a": ones(2, 3, 4), "b": ones(4, 5)},
    "max_pool": {"x": ones(2, 4, 6, 7), "kernel_size": 2},
    "avg_pool": {"x": ones(2, 4, 6, 7), "kernel_size": 2},
    "adaptive_avg_pool": {"x": ones(2, 4, 6, 7), "output_size": 2},
    "reorder": {"x": ones(2, 4, 6, 7), "layout": "nhwc"},
    "relu": {"x": ones(3, 4)},
    "clip": {"x": ones(3, 4), "min": 0},
    "maximum": {"a": ones(3, 4), "b": ones(4)},
}

# The function, the argument, its wrong value and the error.
MISTAKES = [
    ("conv", "x", ones(4, 6, 7), ValueError),
    ("conv", "x", ones(2, 5, 6, 7), ValueError),
    ("conv", "x", ones(2, 4, 6, 7, dtype=np.int8), TypeError),
    ("conv", "x", ones(2, 4, 6, 7, dtype=e4m3), TypeError),
    ("conv", "x", ones(2, 4, 6, 7, dtype=np.int32), TypeError),
    ("conv", "x", ones(2, 4, 6, 7, dtype=np.complex64), TypeError),
    ("conv", "x", None, TypeError),
    ("conv", "x", "image.png", TypeError),
    ("conv", "x", [[1, 2], [3]], ValueError),
    ("conv", "weight", ones(6, 4), ValueError),
    ("conv", "weight", ones(6, 3, 3, 3), ValueError),
    ("conv", "weight", ones(6, 4, 0, 3), ValueError),
    ("conv", "weight", ones(6, 4, 3, 3, dtype=np.int32), TypeError),
    ("conv", "weight", None, TypeError),
    ("conv", "bias", ones(5), ValueError),
    ("conv", "bias", ones(6, 1), ValueError),
    ("conv", "bias", ones(6, dtype=np.complex64), TypeError),
    ("conv", "stride", 0, ValueError),
    ("conv", "stride", (1, -1), ValueError),
    ("conv", "stride", (1, 1, 1), ValueError),
    ("conv", "stride", 2**64, ValueError),
    ("conv", "stride", 1.0, TypeError),
    ("conv", "stride", True, TypeError),
    ("conv", "stride", "1", TypeError),
    ("conv", "stride", None, TypeError),
    ("conv", "dilation", 0, ValueError),
    ("conv", "dilation", 3, ValueError),
    ("conv", "padding", -1, ValueError),
    ("conv", "padding", "full", ValueError),
    ("conv", "padding", [(1, 1, 1), 1], ValueError),
    ("conv", "padding", [(-2, -2), 0], ValueError),
    ("conv", "padding", 0.0, TypeError),
    ("conv", "padding", {"top": 1}, TypeError),
    ("conv", "groups", 0, ValueError),
    ("conv", "groups", 2, ValueError),
    ("conv", "groups", 4, ValueError),
    ("conv", "groups", 1.0, TypeError),
    ("conv", "groups", (1,), TypeError),
    ("conv", "dtype", np.int64, TypeError),
    ("conv", "dtype", np.complex64, TypeError),
    ("conv", "dtype", "no such type", TypeError),
    ("linear", "x", ones(3, 5), ValueError),
    ("linear", "x", ones(), ValueError),
    ("linear", "weight", ones(4, 5), ValueError),
    ("linear", "weight", ones(4), ValueError),
    ("linear", "bias", ones(4), ValueError),
    ("matmul", "a", ones(), ValueError),
    ("matmul", "b", ones(5, 4), ValueError),
    ("matmul", "b", ones(3, 4, 5), ValueError),
    ("matmul", "b", ones(4, 5, dtype=np.int32), TypeError),
    ("matmul", "b", ones(4, 5, dtype=np.int8), TypeError),
    ("max_pool", "x", ones(6, 7), ValueError),
    ("max_pool", "x", ones(2, 4, 6, 7, dtype=np.int64), TypeError),
    ("max_pool", "x", ones(2, 4, 6, 7, dtype=bool), TypeError),
    ("max_pool", "x", ones(1, 1, 2, 2, 2, 2), ValueError),
    ("max_pool", "kernel_size", 0, ValueError),
    ("max_pool", "kernel_size", (2, 2, 2), ValueError),
    ("max_pool", "kernel_size", (), ValueError),
    ("max_pool", "kernel_size", 2.0, TypeError),
    ("max_pool", "kernel_size", None, TypeError),
    ("max_pool", "stride", 0, ValueError),
    ("max_pool", "ceil_mode", "yes", TypeError),
    ("avg_pool", "count_include_pad", None, TypeError),
    ("adaptive_avg_pool", "x", ones(2, 4, 0, 7), ValueError),
    ("adaptive_avg_pool", "output_size", -1, ValueError),
    ("adaptive_avg_pool", "output_size", (2, 2, 2), ValueError),
    ("adaptive_avg_pool", "output_size", 2.0, TypeError),
    ("reorder", "x", ones(2, 4, 6, 7, dtype=object), TypeError),
    ("reorder", "dtype", np.int16, TypeError),
    ("reorder", "layout", "nwc", ValueError),
    ("reorder", "layout", "nhhc", ValueError),
    ("reorder", "layout", (0, 2, 3, 1), TypeError),
    ("relu", "x", ones(3, 4, dtype=np.complex64), TypeError),
    ("relu", "x", None, TypeError),
    ("clip", "min", "0", TypeError),
    ("maximum", "b", ones(3), ValueError),
    ("maximum", "b", None, TypeError),
]

BAD_POSTS = {
    "not a function": ("relu", TypeError),
    "returns nothing": (lambda y: None, TypeError),
    "returns a pair": (lambda y: (y, y), TypeError),
    "branches": (lambda y: y if y > 0 else 0, TypeError),
    "built-in max": (lambda y: max(y, 0), TypeError),
    "reduces": (np.sum, TypeError),
    "reduces with a ufunc": (np.add.reduce, TypeError),
    "converts": (np.asarray, TypeError),
    "unknown ufunc": (np.spacing, TypeError),
    "out inside": (lambda y: lw.relu(y, out=ones(1)), TypeError),
    "operand of text": (lambda y: y + "1", TypeError),
    "operand that does not broadcast": (lambda y: y + ones(6), ValueError),
    "operand that would grow the result": (lambda y: y + ones(1, 1, 1, 1, 1), ValueError),
    "too many operands": (lambda y: sum([ones(1) for _ in range(1000)], y), ValueError),
    "slightly too many operands": (lambda y: sum([ones(1) for _ in range(200)], y), ValueError),
}


BAD_OUTS = {
    "shape": (lambda y: np.zeros((*y.shape[:-1], y.shape[-1] + 1), np.float32), ValueError),
    "rank": (lambda y: np.zeros_like(y)[None], ValueError),
    "type of the same size": (lambda y: np.zeros_like(y, np.int32), TypeError),
    "wider type": (lambda y: np.zeros_like(y, np.float64), TypeError),
    "read-only": (lambda y: read_only(np.zeros_like(y)), ValueError),
    "broadcast": (lambda y: np.ndarray(y.shape, y.dtype, bytearray(4), strides=[0] * y.ndim), ValueError),
    "list": (lambda y: np.zeros_like(y).tolist(), TypeError),
}


def good_call(function):
    return functools.partial(getattr(lw, function), **GOOD_ARGUMENTS[function])


def assert_refused(good, error, named, **wrong):
    """Tries the mistake both before and after the good call that a later call would reuse."""
    expected = good()
    out = np.zeros_like(expected)
    for _ in range(2):
        with pytest.raises(error, match=rf"\b{named}\b"):
            good(**{"out": out, **wrong})
        assert not np.any(wrong.get("out", out))
        np.testing.assert_array_equal(good(out=np.empty_like(out)), expected)


def describe(value):
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{list(value.shape)}"
    return getattr(value, "__name__", None) or str(value)


@pytest.mark.parametrize(("function", "argument", "value", "error"), MISTAKES, ids=describe)
def test_a_wrong_argument(function, argument, value, error):
    assert_refused(good_call(function), error, argument, **{argument: value})


@pytest.mark.parametrize("name", BAD_POSTS)
def test_a_wrong_post(name):
    post, error = BAD_POSTS[name]
    assert_refused(good_call("conv"), error, "post", post=post)


@pytest.mark.parametrize("name", BAD_OUTS)
@pytest.mark.parametrize("function", ["conv", "matmul", "max_pool", "reorder", "relu", "layer"])
def test_a_wrong_out(function, name):
    good = functools.partial(lw.Linear(ones(5, 4)), ones(3, 4)) if function == "layer" else good_call(function)
    make, error = BAD_OUTS[name]
    assert_refused(good, error, "out", out=make(good()))


@pytest.mark.parametrize(("function", "wrong"), [("conv", "weight"), ("max_pool", "kernel_size")])
def test_a_kernel_larger_than_the_padded_input(function, wrong):
    value = ones(6, 4, 9, 3) if wrong == "weight" else 9
    assert_refused(good_call(function), ValueError, "kernel", padding=1, **{wrong: value})


def test_a_message_says_what_was_given_and_what_would_work():
    with pytest.raises(ValueError, match=r"bias.*\(5,\).*\(6,\)"):
        good_call("conv")(bias=ones(5))
    with pytest.raises(TypeError, match=r"x.*int64.*float32"):
        good_call("conv")(x=ones(2, 4, 6, 7, dtype=np.int64))
    with pytest.raises(ValueError, match=r"\(6,\).*\(6, 1, 1\)"):
        good_call("conv")(post=lambda y: y * ones(6))
    with pytest.raises(ValueError, match="channels-last"):
        good_call("conv")(x=ones(2, 6, 7, 4))


def test_a_value_kept_from_another_post():
    kept = []
    lw.reorder(ones(3), post=lambda y: kept.append(y) or y)
    with pytest.raises(ValueError, match="post"):
        lw.reorder(ones(3), post=lambda y: y + kept[0])


def test_a_result_too_large_for_any_machine():
    with pytest.raises(MemoryError):
        lw.conv(ones(1, 1, 1, 1), ones(1, 1, 1, 1), padding=2**30)


@pytest.mark.parametrize(
    ("make", "named", "error"),
    [
        (lambda: lw.Conv(ones(6, 4)), "weight", ValueError),
        (lambda: lw.Conv(ones(6, 4, 3, dtype=np.int64)), "weight", TypeError),
        (lambda: lw.Conv(ones(6, 4, 3), ones(4)), "bias", ValueError),
        (lambda: lw.Conv(ones(6, 4, 3), stride=0), "stride", ValueError),
        (lambda: lw.Conv(ones(6, 4, 3), groups=4), "groups", ValueError),
        (lambda: lw.Linear(ones(4)), "weight", ValueError),
        (lambda: lw.Linear(ones(5, 4), post=3), "post", TypeError),
        (lambda: lw.Linear(ones(5, 4), dtype=np.int64), "dtype", TypeError),
        (lambda: lw.MaxPool(0), "kernel_size", ValueError),
        (lambda: lw.MaxPool((2, 2), stride=(1, 1, 1)), "kernel_size|stride", ValueError),
        (lambda: lw.AvgPool(2, padding="full"), "padding", ValueError),
    ],
)
def test_a_layer_refuses_wrong_constants_when_it_is_made(make, named, error):
    with pytest.raises(error, match=named):
        make()


@pytest.mark.parametrize(
    ("wrong", "named", "error"),
    [
        ({"x": ones(3, 5)}, "x", ValueError),
        ({"x": ones(3, 4, dtype=np.int32)}, "x", TypeError),
        ({"x": None}, "x", TypeError),
        ({"operands": [ones(3, 4)]}, "post", ValueError),
        ({"operands": [None]}, "post", TypeError),
        ({"operands": []}, "skip", TypeError),
        ({"operands": [ones(3, 5)] * 2}, "skip", TypeError),
        ({"residual": ones(3, 5)}, "residual", TypeError),
    ],
)
def test_a_layer_refuses_a_wrong_call(wrong, named, error):
    layer = lw.Linear(ones(5, 4), post=lambda y, skip: y + skip)

    def call(x, operands, **others):
        return layer(x, *operands, **others)

    good = functools.partial(call, x=small_integers(3, 4), operands=[ones(3, 5)])
    assert_refused(good, error, named, **wrong)


@pytest.mark.parametrize(
    ("setting", "value", "error"),
    [
        (lw.set_num_threads, 0, ValueError),
        (lw.set_num_threads, 10**6, ValueError),
        (lw.set_num_threads, 2.0, TypeError),
        (lw.target, "z80", ValueError),
        (lw.target, "avx2+dotprod", ValueError),
        (lw.target, None, TypeError),
        (lw.precision, "fast", ValueError),
        (lw.precision, 32, TypeError),
    ],
    ids=describe,
)
def test_a_wrong_setting(setting, value, error):
    threads = lw.get_num_threads()
    with pytest.raises(error, match=f"{setting.__name__.split('_')[-1]}.*{re.escape(str(value))}"):
        setting(value)
    assert lw.get_num_threads() == threads
