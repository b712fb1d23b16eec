"""`reorder` between every pair of types: from every narrow pattern, and around every rounding boundary."""

import functools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import SIDES, assert_gaps_untouched, bits, dense, guarded, zeros
from support.calls import assert_equal
from support.dtypes import (
    DTYPES,
    bf16,
    converted,
    e4m3,
    e5m2,
    every_value,
    f4,
    f16,
    f32,
    f64,
    is_integer,
    limits,
    name_of,
    s4,
    s8,
    s32,
    u4,
    u8,
    widened,
)
from support.strategies import forms, one_of
from support.targets import FAMILY_TARGETS, pairings

import lanewise as lw

NARROW = [dtype for dtype in DTYPES if np.dtype(dtype).itemsize <= 2]


def assert_same_values(result, expected):
    """Bit for bit, but any NaN serves for a NaN."""
    assert result.dtype == expected.dtype
    is_nan = np.isnan(widened(expected))
    assert_equal(np.isnan(widened(result)), is_nan)
    assert_equal(bits(result)[~is_nan], bits(expected)[~is_nan])


def ties(dtype):
    """Midway between each two neighbours, the last of which is the first past the range."""
    if dtype is s32:
        return np.array([sign * (2.0**power + step) for sign in (1, -1) for power in range(33) for step in (-0.5, 0.5)])
    if dtype is f32:
        values = np.append(widened(every_value(bf16)), limits(f32).max)
        return values + np.ldexp(np.sign(values), np.maximum(np.frexp(values)[1], -125) - 25)
    values = widened(every_value(dtype))
    values = np.unique(values[np.isfinite(values)])
    values = np.array([2 * values[0] - values[1], *values, 2 * values[-1] - values[-2]])
    return (values[:-1] + values[1:]) / 2


@functools.cache
@np.errstate(all="ignore")
def hard_values(source, dtype):
    if source in NARROW:
        return every_value(source)
    if source is s32:
        powers = [sign * (2**p + 2**q) for sign in (1, -1) for p in range(31) for q in range(p)]
        middles = np.array([*range(-600, 600), *powers, -(2**31) + 1, 2**31 - 2, 65520])
        return np.concatenate([middles - 1, middles, middles + 1]).astype(s32)
    # Every bfloat16 gives every exponent, both zeros and infinities, and NaNs of both signs.
    middles = np.concatenate([widened(every_value(bf16)), [] if dtype is f64 else ties(dtype), [1e300, -1e-300]])
    middles = middles.astype(source)
    low_payload = (bits(np.array([np.inf, -np.inf], source)) + 1).view(source)
    return np.concatenate([middles, *(np.nextafter(middles, source(side)) for side in (-np.inf, np.inf)), low_payload])


@functools.cache
@np.errstate(all="ignore")
def expected_values(source, dtype):
    x = hard_values(source, dtype)
    return x.astype(dtype) if source is f32 and not is_integer(dtype) else converted(x, dtype)


def check_pair(source, dtype):
    assert_same_values(lw.reorder(hard_values(source, dtype), dtype), expected_values(source, dtype))


@pytest.mark.parametrize(
    ("dtype", "target"),
    pairings(DTYPES, [*FAMILY_TARGETS, "rvv128+zvfh"], ["rvv256", "rvv1024", "rv64"]),
    indirect=["target"],
    ids=name_of,
)
def test_to_and_from_the_types_that_kernels_compute_in(target, dtype):
    for real in (f32, f64):
        check_pair(real, dtype)
        check_pair(dtype, real)


@pytest.mark.parametrize("source", DTYPES, ids=name_of)
def test_every_pair_on_this_cpu(source):
    for dtype in DTYPES:
        check_pair(source, dtype)


@pytest.mark.parametrize("pair", [(bf16, f16), (f16, e4m3), (e5m2, s8), (s32, bf16), (s32, u8), (u8, s4)], ids=name_of)
def test_pairs_on_every_target(target, pair):
    check_pair(*pair)


@given(shape=st.lists(one_of(3, 1, 2, 4, 19, 37), max_size=3).map(tuple), data=st.data())
def test_any_view_converts_to_any_other(target, shape, data):
    source, dtype = data.draw(one_of(*DTYPES)), data.draw(one_of(*DTYPES))
    values = np.random.default_rng(shape or 0).choice(hard_values(source, dtype), shape)
    read, written = data.draw(forms(shape)), data.draw(forms(shape, writable=True))
    for side in SIDES:
        x, out = guarded(read._replace(dtype=source), values, side), guarded(written._replace(dtype=dtype), side=side)
        assert lw.reorder(x, dtype, out=out) is out
        assert_same_values(out, converted(x, dtype))
        assert_gaps_untouched(out)


@pytest.mark.parametrize("dtype", [bf16, s8, f64], ids=name_of)
def test_every_tail(target, dtype):
    for size in range(1, 70):
        x, out = guarded(dense(size), np.arange(size)), guarded(dense(size, dtype=dtype))
        assert_equal(lw.reorder(lw.reorder(x, dtype, out=out), f32), x)


@pytest.mark.parametrize(
    ("source", "value", "dtype", "expected"),
    [
        (s32, 16777217, f64, 16777217),
        (f64, 16777217, s32, 16777217),
        (s32, 2**24 + 2**16 + 1, bf16, 2**24 + 2**17),
        (f32, 2.0**31, s32, 2147483647),
        (f32, -np.inf, s32, -2147483648),
        (f32, np.nan, s32, 0),
        (f32, 2.5, s8, 2),
        (f32, 3.5, u4, 4),
        (s8, -1, u8, 0),
        (u8, 255, s8, 127),
        (f32, 1.0626, e4m3, 1.125),
        (f32, 500, e4m3, np.nan),
        (f32, 65520, f16, np.inf),
        (f32, 100, f4, 6),
        (f32, 2.0**-127, bf16, 2.0**-127),
        (f64, 1 + 2.0**-8 + 2.0**-40, bf16, 1 + 2.0**-7),
    ],
    ids=name_of,
)
@pytest.mark.quick
def test_answers_spelt_out(source, value, dtype, expected):
    assert_equal(widened(lw.reorder(np.full(19, value, source), dtype)), np.full(19, expected, f64))


@pytest.mark.parametrize("dtype", [s4, u4], ids=name_of)
def test_the_high_bits_of_a_4_bit_integer_mean_nothing(dtype):
    x = every_value(u8).view(dtype)
    assert_equal(lw.reorder(x, f32), widened(x))


def test_post_comes_before_the_conversion_and_after_the_widening(target):
    x = every_value(u8)
    assert_equal(lw.reorder(x, s8, post=lambda y: (y + 256) / 2 - 200), converted((widened(x) + 256) / 2 - 200, s8))
    large = np.arange(2**30, 2**30 + 37, dtype=s32)
    assert_equal(lw.reorder(large, post=lambda y: y - 1), large - 1)


@pytest.mark.parametrize("dtype", [f32, bf16, u8], ids=name_of)
def test_a_copy_that_streams_past_the_caches(dtype):
    x = np.resize(np.arange(251, dtype=f32), 2**24 + 3)
    for side in SIDES:  # at the end, neither the first element nor the last is aligned to a vector
        out = lw.reorder(x, dtype, out=zeros(dense(len(x), dtype=dtype), side))
        assert np.array_equal(bits(out), np.resize(bits(x[:251].astype(dtype)), len(x)))
