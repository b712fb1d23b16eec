"""Products with quantised factors and results, against the reference on their real values."""

import functools
import itertools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, SIDES, assert_gaps_untouched, bits, channels_last, dense, guarded, normal
from support.calls import Arrays, assert_equal, assert_within_bound, call
from support.cases import CASES, PRODUCTS, conv, linear
from support.dtypes import bf16, converted, e4m3, e5m2, f4, f16, f32, f64, limits, name_of, s4, s8, s32, u4, u8, widened
from support.quantization import Scheme, quantized_values, real_values, schemes
from support.strategies import forms, one_of, products, variations
from support.targets import TYPED_TARGETS, strictly_on

import lanewise as lw
from lanewise import reference

fewer_examples = settings(max_examples=settings.default.max_examples // 3)
ACTIVATIONS = Scheme(u8, has_zero_point=True)


def arrays_of(case, x, weight, side="end"):
    """Each factor is given by a scheme, or by a plain type."""
    arrays = case._replace(out=None).arrays(normal, side)
    for place, kind in enumerate((x, weight)):
        form, values = case.inputs[place], arrays.inputs[place]
        if isinstance(kind, Scheme):
            arrays.inputs[place] = kind.random(form, side, place)
        else:
            arrays.inputs[place] = guarded(form._replace(dtype=kind), converted(values, kind), side)
    return arrays


def check(case, x, weight, result=None, sides=SIDES):
    for side in sides:
        arrays = arrays_of(case, x, weight, side)
        reals = arrays._replace(inputs=[*map(real_values, arrays.inputs)])
        expected = case.expected(reals)
        # Few outputs may all cancel, so the error is measured against the terms.
        error = 1e-6 * (1 + case.expected(Arrays([*map(abs, reals.inputs)], None, None)).max(initial=0))
        if result:
            dtype, options = result.dtype, result.options(expected.shape, 0.01 + abs(expected).max(initial=0))
            ending = functools.partial(lw.quantize, dtype=dtype, **options)
            low, high = (quantized_values(expected + sign * error, dtype, **options) for sign in (-1, 1))
        else:
            dtype, ending = x if x in (f64, bf16, f16) else f32, None
            low, high = (converted(expected + sign * error, dtype) for sign in (-1, 1))
        out = case.out and guarded(case.out._replace(dtype=dtype), side=side)
        y = case.run(arrays._replace(out=out), ending)
        values = y.values if result else y
        assert values.dtype == dtype and values.shape == expected.shape
        assert_equal(widened(values), widened(values).clip(widened(low), widened(high)))
        assert not np.isnan(widened(values)).any()
        if case.out:
            assert np.shares_memory(values, out) or not out.size
            assert_gaps_untouched(out)


def per_column(case, dtype, **details):
    """The weight's scheme with a scale for each output channel."""
    is_vector = len(case.inputs[1].shape) == 1
    return Scheme(dtype, None if is_vector else -1 if case.function == "matmul" else 0, **details)


def in_groups(case, dtype, group_size, has_zero_point=False):
    depth_axis = -2 if case.function == "matmul" and len(case.inputs[1].shape) > 1 else -1
    return Scheme(dtype, depth_axis, group_size, has_zero_point)


@pytest.mark.parametrize(("name", "target_name"), list(zip(PRODUCTS, itertools.cycle(TYPED_TARGETS[::-1]))))
def test_every_form_with_a_zero_point_and_a_quantised_result(name, target_name):
    with strictly_on(target_name):
        check(CASES[name], ACTIVATIONS, per_column(CASES[name], s8), ACTIVATIONS, sides=["end"])


@fewer_examples
@given(products, st.data())
def test_any_product_with_integer_sums(typed_target, case, data):
    x = Scheme(data.draw(one_of(u8, s8)), has_zero_point=data.draw(st.booleans()))
    weight = per_column(case, data.draw(one_of(s8, s8, u8, s4)), has_zero_point=data.draw(one_of(False, False, True)))
    check(case, x, weight, data.draw(st.none() | schemes(len(case.result_shape))))


@fewer_examples
@given(products, st.data())
def test_any_product_with_any_schemes(family_target, case, data):
    x, weight = (data.draw(schemes(len(form.shape))) for form in case.inputs[:2])
    x = data.draw(one_of(x, x, f32, bf16, f64))
    weight = data.draw(one_of(weight, weight, f32)) if isinstance(x, Scheme) else weight
    check(case, x, weight, data.draw(st.none() | schemes(len(case.result_shape))))


@fewer_examples
@given(st.data())
def test_any_floats_times_grouped_weights(family_target, data):
    rows, depth = data.draw(one_of(1, 1, 2, 3, 5, 13, 40)), data.draw(one_of(128, 64, 96, 100, 7, 1312))
    x, columns = data.draw(forms((rows, depth))), data.draw(one_of(64, 1, 5, 37, 130))
    function, shape = data.draw(one_of(*[("linear", (columns, depth))] * 3, ("matmul", (depth, columns))))
    case = data.draw(variations(call(function, x, data.draw(forms(shape)))))
    dtype, size = data.draw(one_of(s4, u4, s8, u8, e4m3, e5m2, f4)), data.draw(one_of(32, 128, 16, 24, 5, None))
    weight = (in_groups(case, dtype, size) if size else per_column(case, dtype))._replace(
        has_zero_point=data.draw(st.booleans())
    )
    check(case, data.draw(one_of(f32, f32, bf16, f16, f64)), weight)


@pytest.mark.parametrize("dtype", [s8, s4, u4, e4m3], ids=name_of)
@pytest.mark.parametrize("name", ["one row, packed", "packed weights", "depth outside"])
def test_float_activations_with_grouped_weights(name, dtype):
    case = CASES[f"product: {name}"]
    check(case, f32, in_groups(case, dtype, 32, dtype is u4))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("channels", "groups"), [(19, 1), (3, 1), (19, 19)])
def test_padding_is_real_zero(typed_target, layout, channels, groups):
    x = lw.Quantized(guarded(layout(1, channels, 5, 21, dtype=u8), 77), 0.3, 77)
    weight, bias = Scheme(s8, 0).random(dense(19, channels // groups, 3, 3)), normal(19)
    assert (lw.Conv(weight, bias, padding=2, groups=groups)(x) == bias[:, None, None]).all()


@pytest.mark.parametrize("dtype", [u8, s8], ids=name_of)
def test_the_sum_is_exact_before_the_scales(typed_target, dtype):
    low, high = limits(dtype).min, limits(dtype).max
    weight = np.tile(np.repeat(s8([127, -127, 1]), [3000, 3000, 1]), (17, 1))
    for value, zero_point in ((low, high), (high, low)):
        x = lw.Quantized(np.full((3, 6001), value, dtype), 0.1, zero_point)
        y = lw.linear(x, lw.Quantized(weight, 0.3))
        np.testing.assert_allclose(y, np.full((3, 17), (value - zero_point) * 0.03), rtol=3e-7)


def test_a_sum_past_int32_does_not_wrap():
    x, weight = lw.Quantized(np.full((2, 70_000), 255, u8), 1), lw.Quantized(np.full((3, 70_000), -128, s8), 1)
    assert_within_bound(lw.linear(x, weight), np.full((2, 3), -255.0 * 128 * 70_000))


def test_an_integer_bias_is_a_real_value_added_after_the_scales():
    x, weight = lw.Quantized(np.full((1, 4), 2, u8), 0.5), lw.Quantized(np.ones((2, 4), s8), 0.25)
    assert lw.linear(x, weight, s32([10, -10])).tolist() == [[11, -9]]


@pytest.mark.parametrize("as_layer", [False, True])
@pytest.mark.parametrize("sizes", [(9, 0, 37), (0, 8, 37), (9, 8, 0)], ids=str)
def test_an_empty_axis(sizes, as_layer):
    case = linear(*sizes, as_layer=as_layer)
    check(case, ACTIVATIONS, Scheme(s8, 0), ACTIVATIONS)
    check(case, f32, Scheme(u4, 1, 32, True))


@pytest.mark.parametrize(
    ("case", "x", "weight"),
    [
        (CASES["conv: packed weights"], ACTIVATIONS, Scheme(s8, 0)),
        (linear(1, 1024, 530, as_layer=True), f32, Scheme(u4, 1, 32, True)),
    ],
    ids=["integer sums", "grouped weights"],
)
def test_the_bits_do_not_depend_on_the_threads(case, x, weight, set_threads):
    arrays, results = arrays_of(case, x, weight), []
    for threads in (1, 2, 7):
        set_threads(threads)
        results.append(bits(case.run(arrays)).tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize("dtype", [s4, u4], ids=name_of)
def test_the_high_bits_of_4_bit_weights_mean_nothing(dtype):
    x, weight = normal(1, 96), Scheme(dtype, 1, 32).random(dense(37, 96))
    expected = lw.Linear(weight)(x)
    bits(weight.values)[...] |= 0xA0
    assert_equal(lw.Linear(weight)(x), expected)


def test_a_nan_activation_reaches_only_its_row():
    x, layer = normal(3, 96), lw.Linear(Scheme(u4, 1, 32, True).random(dense(37, 96)))
    expected, x[1, 0] = layer(x), np.nan
    expected[1] = np.nan
    assert_equal(layer(x), expected)


def test_one_layer_serves_any_scales_and_floats():
    weight = Scheme(s8, 0).random(dense(19, 8))
    layer, form = lw.Linear(weight), dense(8, 8)
    kinds = [ACTIVATIONS, ACTIVATIONS, Scheme(u8), Scheme(u8, 0), Scheme(u8, 1), Scheme(s8, 1, 4), ACTIVATIONS]
    for seed, scheme in enumerate(kinds):
        q = scheme.random(form, seed=seed)
        for x in (q, lw.dequantize(q), q):
            assert_within_bound(layer(x), reference.linear(real_values(q), real_values(weight)))


def test_layers_chain_with_a_quantised_skip_and_survive_pickling():
    x, weight = ACTIVATIONS.random(channels_last(1, 19, 6, 7)), Scheme(s8, 0).random(dense(19, 19, 3, 3))
    real = reference.conv(real_values(x), real_values(weight), padding=1) + real_values(x)
    layer = lw.Conv(weight, padding=1, post=lambda y, skip: lw.quantize(y + skip, u8, scale=2, zero_point=128))
    weight.values[...] = 0
    y = layer(x, x)
    assert (y.scale, y.zero_point) == (2, 128) and abs(real_values(y) - real).max() < 1.001
    assert_equal(pickle.loads(pickle.dumps(layer))(y, skip=x).values, layer(y, x).values)


@pytest.mark.parametrize("as_layer", [False, True])
@pytest.mark.parametrize("grouping", [{}, {"axis": 1}], ids=str)
def test_a_result_with_computed_scales(as_layer, grouping):
    case = conv(dense(2, 5, 6, 7), 19, 3, 3, as_layer=as_layer)
    arrays = arrays_of(case, ACTIVATIONS, Scheme(s8, 0))
    q, expected = (
        case.run(arrays, lambda y: lw.quantize(y, u8, **grouping)),
        lw.quantize(case.run(arrays), u8, **grouping),
    )
    for part in ("values", "scale", "zero_point"):
        assert_equal(getattr(q, part), getattr(expected, part))


@pytest.mark.parametrize("as_layer", [False, True])
def test_a_computed_scale_sees_the_result_before_it_is_rounded(as_layer):
    case = linear(5, 7, 19, as_layer=as_layer).typed(s8)
    arrays = case.arrays()
    q = case.run(arrays, lambda y: lw.quantize(y / 1000, s8))
    assert abs(real_values(q) - case.expected(arrays) / 1000).max() < 0.501 * q.scale < 0.001


def test_values_reshaped_in_place_no_longer_fit_their_scales():
    weight = Scheme(s8, 1, 4).random(dense(4, 4))
    weight.values.shape = (16, 1)
    with pytest.raises(ValueError, match="scale"):
        lw.linear(normal(1, 1), weight)
