"""A repeated call skips the reading of its arguments, and must still see every change in them."""

import gc
import weakref
from unittest import mock

import numpy as np
import pytest

import lanewise as lw
from lanewise.api import functions

A, B = np.arange(6, dtype=np.float32), np.arange(6, dtype=np.float32) * -10


def repeated(call):
    return [call() for _ in range(3)][-1]


def test_a_repeated_call_reads_no_option():
    x = np.ones((1, 2, 7), np.float32)
    repeated(lambda: lw.max_pool(x, (2,), post=lw.relu))
    with mock.patch.object(functions.operators, "pooling", side_effect=AssertionError):
        assert lw.max_pool(x * 3, (2,), post=lw.relu).tolist() == [[[3] * 3] * 2]


def test_one_array_twice_is_no_pattern_for_two():
    repeated(lambda: lw.sub(A, A))
    assert np.array_equal(repeated(lambda: lw.sub(A, B)), A - B)
    assert np.array_equal(lw.sub(B, A), B - A)
    assert np.array_equal(lw.sub(b=B, a=A), A - B)
    assert not lw.sub(A, A).any()


def test_equal_options_of_another_kind_are_read_again():
    assert not np.signbit(repeated(lambda: lw.mul(A, 0.0))).any()
    assert np.signbit(lw.mul(A, -0.0)).all()
    repeated(lambda: lw.max_pool(A[None, None], 2))
    with pytest.raises(TypeError):
        lw.max_pool(A[None, None], 2.0)


@pytest.mark.parametrize("kernel", [[2], np.array([2])])
def test_an_option_may_change_in_place(kernel):
    x = A[None, None]
    repeated(lambda: lw.max_pool(x, kernel))
    kernel[0] = 3
    assert lw.max_pool(x, kernel).tolist() == [[[2, 5]]]


def test_post_sees_what_it_captures_now():
    def post(y):
        return y * factor

    for factor in (1.0, 2.0):
        assert np.array_equal(repeated(lambda: lw.relu(A, post=post)), A * factor)


def test_other_types_strides_and_overlaps_are_noticed():
    out = np.empty_like(A)
    assert repeated(lambda: lw.neg(A, out=out)) is out
    assert np.array_equal(lw.neg(A[::-1], out=out), -A[::-1])
    assert np.array_equal(lw.neg(out, out=out[::-1]), A[::-1])
    repeated(lambda: lw.neg(A))
    assert lw.neg(A.astype(np.float16)).dtype == np.float16


def test_no_array_is_kept():
    x = A.copy()
    gone = weakref.ref(x), weakref.ref(repeated(lambda x=x: lw.add(x, 2.5)))
    del x
    gc.collect()
    assert [each() for each in gone] == [None, None]
