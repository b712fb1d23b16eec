"""`Quantized`, `quantize` and `dequantize` against ONNX's definitions."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import SIDES, assert_gaps_untouched, dense, guarded, normal
from support.calls import assert_equal
from support.dtypes import bf16, converted, e4m3, f16, f32, f64, is_integer, limits, name_of, s4, s8, u4, u8, widened
from support.quantization import QUANTIZED, Scheme, quantized_values, real_values, schemes, spread
from support.strategies import forms, one_of

import lanewise as lw

shapes = st.lists(one_of(3, 1, 2, 19, 37), max_size=3).map(tuple)
GROUPINGS = [{}, {"axis": 0}, {"axis": -1}, {"axis": 0, "group_size": 4}, {"group_size": 16}]
X = normal(6, 37)


def assert_same(q, other):
    assert (q.dtype, q.axis, q.group_size) == (other.dtype, other.axis, other.group_size)
    for part in ("values", "scale", "zero_point"):
        assert_equal(widened(getattr(q, part)), widened(getattr(other, part)))


@given(shape=shapes, data=st.data())
def test_quantize_with_given_scales(family_target, shape, data):
    scheme, source = data.draw(schemes(len(shape))), data.draw(one_of(f32, f32, f64, bf16, f16))
    read, written, options = data.draw(forms(shape)), data.draw(forms(shape, writable=True)), scheme.options(shape)
    for side in SIDES:
        x = guarded(read._replace(dtype=source), converted(normal(*shape), source), side)
        out = guarded(written._replace(dtype=scheme.dtype), side=side)
        q = lw.quantize(x, scheme.dtype, **options, out=out)
        assert_same(q, lw.Quantized(quantized_values(x, scheme.dtype, **options), **options))
        assert_equal(widened(out), widened(q.values))
        assert_gaps_untouched(out)


@given(shape=shapes, data=st.data())
def test_dequantize(family_target, shape, data):
    scheme, form = data.draw(schemes(len(shape))), data.draw(forms(shape))
    for side in SIDES:
        q = scheme.random(form, side)
        assert_equal(lw.dequantize(q), real_values(q).astype(f32))


@pytest.mark.quick
def test_the_zero_point_is_added_after_rounding_half_to_even():
    assert lw.quantize(f32([0.5, 1.5, 2.5, 3.5]), u8, scale=1, zero_point=1).values.tolist() == [1, 3, 3, 5]


@pytest.mark.parametrize("zero_point", [0, 3])
def test_a_quotient_is_not_a_product_with_the_reciprocal(family_target, zero_point):
    for scale in f32([0.1, 0.3, 7, 1e-39]):
        ties = (np.arange(-130, 130, dtype=f32) + 0.5) * scale
        x = np.concatenate([ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf)])
        q = lw.quantize(x, s8, scale=scale, zero_point=zero_point)
        assert_equal(q.values, quantized_values(x, s8, scale, zero_point))


@pytest.mark.parametrize("dtype", QUANTIZED, ids=name_of)
def test_every_type_saturates(family_target, dtype):
    low, high = float(limits(dtype).min), float(limits(dtype).max)
    q = lw.quantize(f32([1e6, 3e38, np.inf, -1e6, -np.inf]), dtype, scale=0.5, zero_point=int(is_integer(dtype)))
    assert widened(q.values).tolist() == [high, high, high, low, low]


@pytest.mark.parametrize(("dtype", "expected"), [(s8, 0), (u8, 0), (e4m3, np.nan)], ids=name_of)
def test_a_nan(dtype, expected):
    assert_equal(widened(lw.quantize(f32([np.nan]), dtype, scale=2).values), [expected])


@pytest.mark.parametrize("grouping", GROUPINGS, ids=str)
@pytest.mark.parametrize("dtype", QUANTIZED, ids=name_of)
def test_computed_scales_span_the_range(dtype, grouping):
    x = X * np.arange(1, 38, dtype=f32) + 5
    q, info = lw.quantize(x, dtype, **grouping), limits(dtype)
    assert_equal(widened(q.values), widened(quantized_values(x, dtype, q.scale, q.zero_point, q.axis, q.group_size)))
    owners = spread(np.arange(q.scale.size).reshape(q.scale.shape), x.shape, q.axis, q.group_size)
    for owner, (scale, zero_point) in enumerate(zip(q.scale.flat, q.zero_point.flat, strict=True)):
        served = x[np.broadcast_to(owners == owner, x.shape)]
        low, high = served.min(initial=0), served.max(initial=0)
        if info.min == 0:  # as DynamicQuantizeLinear
            assert scale == pytest.approx((high - low) / info.max) and abs(zero_point + low / scale) < 0.5001
        else:
            assert scale == pytest.approx(max(high, -low) / float(info.max)) and zero_point == 0


@pytest.mark.parametrize("grouping", GROUPINGS, ids=str)
@pytest.mark.parametrize(("dtype", "zero_point"), [(u8, 128), (s8, -100), (u4, 8)], ids=name_of)
def test_a_computed_scale_suits_a_given_zero_point(dtype, zero_point, grouping):
    q = lw.quantize(X, dtype, zero_point=zero_point, **grouping)
    assert (q.zero_point == zero_point).all()
    assert (abs(real_values(q) - X) <= 0.5001 * spread(q.scale, X.shape, q.axis, q.group_size)).all()


@pytest.mark.parametrize("dtype", [s8, u8, e4m3], ids=name_of)
@pytest.mark.parametrize("values", [[], [0, 0], [1e-45, 0], [-3e38, 3e38], [-2, -1], [5, 5]], ids=str)
def test_a_computed_scale_for_an_odd_range(dtype, values):
    q = lw.quantize(f32(values), dtype)
    assert 0 < q.scale < np.inf
    np.testing.assert_allclose(np.asarray(q), values, rtol=0.07, atol=1e-37)


def test_dequantize_takes_post_dtype_and_out():
    q, out = Scheme(u8, 1, 8, True).random(dense(6, 37)), np.empty((6, 37), f64)
    assert lw.dequantize(q, post=lambda y: y - X, dtype=f64, out=out) is out
    np.testing.assert_allclose(out, real_values(q) - X, rtol=0, atol=1e-14)
    assert_equal(np.asarray(q), lw.dequantize(q))


@pytest.mark.parametrize("scheme", [Scheme(u8, has_zero_point=True), Scheme(s4, 1, 8)], ids=["tensor", "groups"])
def test_requantizing(scheme):
    q, options = Scheme(s8, 0, has_zero_point=True).random(dense(6, 37)), scheme.options((6, 37))
    expected = lw.quantize(lw.dequantize(q), scheme.dtype, **options)
    assert_same(lw.quantize(q, scheme.dtype, **options), expected)
    assert_same(lw.dequantize(q, post=lambda y: lw.quantize(y, scheme.dtype, **options)), expected)


OTHER_OPERATORS = {
    "relu": lw.relu,
    "softmax": lw.softmax,
    "layer_norm": lw.layer_norm,
    "max_pool": partial(lw.max_pool, kernel_size=3, padding=1),
    "avg_pool": partial(lw.avg_pool, kernel_size=3, padding=1),
    "interpolate": partial(lw.interpolate, size=9, mode="bilinear"),
    "conv_transpose": partial(lw.conv_transpose, weight=normal(4, 3, 2, 2), stride=2),
    "concat": lambda x, **options: lw.concat([x, x], 1, **options),
    "attention": lambda x, **options: lw.attention(x, x, x, **options),
    "operand": lambda x, post=lambda y: y: lw.reorder(np.ones(x.shape, f32), post=lambda y: post(y * x)),
}


@pytest.mark.parametrize("name", OTHER_OPERATORS)
def test_other_operators_see_the_real_values_and_can_quantise_their_result(name):
    operator, scheme = OTHER_OPERATORS[name], Scheme(u8, 1, has_zero_point=True)
    q = scheme.random(dense(2, 4, 5, 19))
    y = operator(lw.dequantize(q))
    assert_equal(operator(q), y)
    ending = partial(lw.quantize, dtype=u8, **scheme.options(y.shape))
    assert_same(operator(q, post=ending), ending(y))


@pytest.mark.parametrize("grouping", GROUPINGS, ids=str)
def test_a_scale_may_keep_the_axes_that_it_does_not_vary_along(grouping):
    q = lw.quantize(X, s8, **grouping)
    kept = q.scale if q.group_size else np.atleast_2d(spread(q.scale, X.shape, q.axis))
    assert_same(lw.Quantized(q.values, kept, **grouping), q)


def test_values_are_shared_and_scales_are_copied():
    values, scale, zero_point = np.ones((2, 3), s8), f32([1, 2]), s8([0, -1])
    q = lw.Quantized(values, scale, zero_point, axis=0)
    lw.dequantize(q)
    values[...], scale[...], zero_point[...] = 2, 9, 9
    assert lw.dequantize(q).tolist() == [[2] * 3, [6] * 3]


def test_new_scales_are_used_and_compile_nothing(empty_cache):
    def check_with(scale, zero_point):
        q = lw.quantize(X.T, u4, scale=scale, zero_point=zero_point)
        assert_equal(widened(q.values), widened(quantized_values(X.T, u4, scale, zero_point)))
        return set(empty_cache.iterdir())

    assert check_with(0.5, 1) == check_with(1, 7) == check_with(0.01, 15)


def test_scales_of_one_shape_along_different_axes_are_not_mixed_up():
    for axis in (0, 1, 0):
        q = Scheme(s8, axis).random(dense(5, 5))
        assert_equal(lw.dequantize(q), real_values(q).astype(f32))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda q: pickle.loads(pickle.dumps(q))], ids=["copy", "pickle"])
@pytest.mark.parametrize("scheme", [Scheme(s8), Scheme(u4, 1, 8, True), Scheme(e4m3, 0)], ids=["tensor", "group", "f8"])
def test_duplicates(duplicate, scheme):
    q = scheme.random(dense(6, 37))
    assert_same(duplicate(q), q)


def test_out_may_be_a_quantized_with_the_same_scales():
    out = lw.quantize(0 * X, u8, scale=0.1, zero_point=9)
    assert lw.quantize(X, u8, scale=0.1, zero_point=9, out=out) is out
    assert_equal(out.values, quantized_values(X, u8, 0.1, 9))
    with pytest.raises(ValueError, match=r"out.*scale"):
        lw.quantize(X, u8, scale=0.2, zero_point=9, out=out)


@pytest.mark.parametrize(
    ("wrong", "named", "error"),
    [
        *(({"scale": scale}, "scale", ValueError) for scale in (0, -1, np.nan, np.inf, 1e-60, 1e60, [1, 2])),
        ({"scale": "1"}, "scale", TypeError),
        ({"scale": np.ones(37), "axis": 0}, r"scale.*\(37,\).*\(6,\)", ValueError),
        ({"scale": np.ones((6, 4)), "group_size": 8}, r"scale.*\(6, 4\).*\(6, 5\)", ValueError),
        ({"scale": np.ones((37, 1)), "axis": 1}, "scale", ValueError),
        ({"scale": np.ones(6), "axis": 2}, "axis", ValueError),
        ({"scale": np.ones(6), "axis": 0.0}, "axis", TypeError),
        ({"group_size": 0}, "group_size", ValueError),
        ({"group_size": 8.0}, "group_size", TypeError),
        *(({"zero_point": zero}, "zero_point", ValueError) for zero in (128, -129, 0.5, np.nan, [1, 2])),
        ({"zero_point": 1, "dtype": e4m3}, "zero_point", ValueError),
        ({"dtype": f32}, "dtype|values", TypeError),
        ({"dtype": np.int64}, "dtype|values", TypeError),
    ],
    ids=str,
)
def test_wrong_arguments(wrong, named, error):
    options = {"dtype": s8, "scale": 1, **wrong}
    with pytest.raises(error, match=named):
        lw.quantize(X, **options)
    with pytest.raises(error, match=named):
        lw.reorder(X, post=lambda y: lw.quantize(y, **options))
    with pytest.raises(error, match=named):
        lw.Quantized(np.zeros(X.shape, options["dtype"]), **{k: v for k, v in options.items() if k != "dtype"})


@pytest.mark.parametrize(
    ("mistake", "named", "error"),
    [
        (lambda: lw.quantize(f32([1, np.nan]), s8), "NaN.*scale=", ValueError),
        (lambda: lw.quantize(X, s8, scale=1, out=np.empty(X.shape, u8)), "out", TypeError),
        (lambda: lw.dequantize(np.ones(3, s8)), "Quantized", TypeError),
        (lambda: lw.reorder(X, post=lambda y: lw.quantize(y, s8, scale=1) + 1), "last step", TypeError),
        (lambda: lw.reorder(X, post=lambda y: lw.relu(lw.quantize(y, s8, scale=1))), "last step", TypeError),
        (lambda: lw.reorder(X, layout="Ab4a", post=lambda y: lw.quantize(y, s8, scale=1)), "quantise", TypeError),
        (lambda: lw.reorder(X, u8, post=lambda y: lw.quantize(y, s8, scale=1)), "dtype", TypeError),
    ],
)
def test_other_mistakes(mistake, named, error):
    with pytest.raises(error, match=named):
        mistake()
