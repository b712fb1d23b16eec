"""Products and pools in every type: kernel forms, promotion, `dtype=` and `precision`."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from support.arrays import LAYOUTS, channels_last, dense, guarded, normal, small_integers
from support.calls import (
    assert_equal,
    assert_same_bits_on_any_threads,
    assert_within_bound,
    check,
    check_arrays,
)
from support.cases import CASES, POOLS, PRODUCTS, conv, linear
from support.dtypes import DTYPES, bf16, converted, e4m3, f16, f32, f64, limits, name_of, s8, s32, u8, widened
from support.strategies import (
    adaptive_pools,
    one_of,
    pools,
    products,
)
from support.targets import TYPED_TARGETS, strictly_on

import lanewise as lw
from lanewise import reference

BYTE_PAIRS = list(itertools.product((u8, s8), repeat=2))
FLOAT_PAIRS = [(bf16, bf16), (f16, f16), (f64, f64), (f32, bf16), (f32, f16), (bf16, f16), (f16, f64), (f64, f32)]
POOLED = (bf16, s8, f16, u8, f64, s32)
fewer_examples = settings(max_examples=settings.default.max_examples // 2)


def spread(names, types):
    """Each case once, with the types and the targets taking turns."""
    turns = zip(names, itertools.cycle(types), itertools.cycle(TYPED_TARGETS), strict=False)
    return pytest.mark.parametrize(("name", "dtypes", "target_name"), list(turns), ids=name_of)


@spread(PRODUCTS, [(u8, s8, s32), (s8, s8, s32), (s8, u8, s32)])
def test_every_form_of_product_is_exact_on_bytes(name, dtypes, target_name):
    with strictly_on(target_name):
        check(CASES[name].typed(*dtypes))


@spread(PRODUCTS, FLOAT_PAIRS[:5])
def test_every_form_of_product_in_other_floats(name, dtypes, target_name):
    with strictly_on(target_name):
        check(CASES[name].typed(*dtypes))


@spread(POOLS, [(dtype,) for dtype in (*POOLED, s8)])
def test_every_form_of_pool_in_other_types(name, dtypes, target_name):
    with strictly_on(target_name):
        check(CASES[name].typed(*dtypes))


@pytest.mark.parametrize("dtypes", [(u8, s8, s32), (bf16,)], ids=name_of)
@pytest.mark.parametrize("name", PRODUCTS)
def test_every_form_of_product_with_this_cpus_dot_products(name, dtypes, set_threads):
    case = CASES[name].typed(*dtypes)
    check(case)
    assert_same_bits_on_any_threads(case, set_threads)


@fewer_examples
@given(products, one_of(*BYTE_PAIRS), one_of(s32, s32, f32, s8), one_of(None, None, f32, s8, u8, bf16, f64))
def test_any_product_of_bytes(typed_target, case, factors, addend, dtype):
    check(case.typed(*factors, addend, skip=addend, dtype=dtype))


@fewer_examples
@given(products, one_of(*FLOAT_PAIRS), one_of(f32, bf16, f16, s8, e4m3), one_of(None, None, f32, f16, s8, f64))
def test_any_product_of_floats(target, case, factors, addend, dtype):
    check(case.typed(*factors, addend, skip=addend, dtype=dtype))


@given(products, one_of(None, f32))
def test_any_bfloat16_layer_on_this_cpu(case, dtype):
    check(case._replace(as_layer=case.function != "matmul").typed(bf16, dtype=dtype))


@fewer_examples
@given(pools("max_pool") | pools("avg_pool") | adaptive_pools(), one_of(*POOLED), one_of(None, None, f32))
def test_any_pool(target, case, source, dtype):
    check(case.typed(source, dtype=dtype))


@pytest.mark.parametrize("dtypes", BYTE_PAIRS, ids=name_of)
def test_the_extremes_of_bytes_never_saturate(typed_target, dtypes):
    cases = [
        linear(9, 130, 37, as_layer=True),
        conv(channels_last(1, 19, 5, 6), 19, 3, 3, padding=1),
        conv(channels_last(1, 19, 300), 19, 290, groups=19),
    ]
    for case in (case.typed(*dtypes, s32) for case in cases):
        arrays = case.arrays()
        for extremes in itertools.product(*((limits(dtype).min, limits(dtype).max) for dtype in dtypes)):
            arrays.inputs[0][...], arrays.inputs[1][...] = extremes
            check_arrays(case, arrays)


def test_a_pair_of_products_past_int16(typed_target):
    assert lw.matmul(np.array([255, 255], u8), np.array([127, 127], s8)) == 64770


def test_the_longest_sum_that_int32_holds(typed_target):
    longest = (2**31 - 1) // (255 * 128)
    x, weight = np.full((2, longest + 1), 255, u8), np.full((17, longest + 1), -128, s8)
    assert_equal(lw.linear(x[:, 1:], weight[:, 1:]), np.full((2, 17), -255 * 128 * longest))
    with pytest.raises(ValueError, match=f"overflow.*{longest}"):
        lw.linear(x, weight)


def test_a_sum_with_its_bias_saturates(typed_target):
    x, weight = np.full((3, 8), 100, s8), np.array([[100] * 8, [-100] * 8] * 9, s8)
    bias = np.array([2**31 - 5, -(2**31) + 5] * 9, s32)
    assert_equal(lw.linear(x, weight, bias), np.tile([2**31 - 1, -(2**31)], (3, 9)))


@pytest.mark.parametrize("dtypes", [(u8, s8, s32), (bf16,), (f64,)], ids=name_of)
def test_a_product_over_nothing_is_the_bias(dtypes):
    for as_layer in (False, True):
        check(linear(9, 0, 37, as_layer=as_layer).typed(*dtypes))
        check(conv(dense(2, 0, 5, 5), 4, 3, 3, as_layer=as_layer).typed(*dtypes))


@pytest.mark.parametrize("dtype", [bf16, f16], ids=name_of)
def test_16_bit_sums_are_taken_in_float32(typed_target, dtype):
    x = np.ones((1, 5, 4096), dtype)
    for y in (lw.Linear(x[0, :1].repeat(19, 0))(x), 4096 * lw.adaptive_avg_pool(x, 1)):
        assert (widened(y) == 4096).all()


@pytest.mark.parametrize("depth", [1, 3, 9, 16, 130])
def test_a_special_bfloat16_reaches_only_the_outputs_that_depend_on_it(depth):
    for case in (linear(9, depth, 37), conv(channels_last(1, depth, 5, 6), 37, 3, 3, padding=1)):
        case = case._replace(as_layer=True).typed(bf16)
        for which, index, value in itertools.product((0, 1), (0, depth, -1), (np.inf, np.nan)):
            arrays = case.arrays()
            if which == 1 and depth < 4:  # unfolding multiplies padding, so take a tap that never meets any
                index = arrays.inputs[1][0].size // 2
            arrays.inputs[which].flat[index] = value
            check_arrays(case, arrays)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", [s8, u8, s32], ids=name_of)
def test_a_window_of_only_padding_gives_the_lowest_integer(target, layout, dtype):
    x = guarded(layout(1, 19, 2, dtype=dtype), [7, 8])
    assert_equal(lw.max_pool(x, 2, padding=(2, 0)), np.tile([limits(dtype).min, 8], (1, 19, 1)))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("size", [2, 6, 14])
def test_an_average_of_integers_rounds_half_to_even(layout, size):
    floors = np.arange(-128, 127)[:, None]
    x = guarded(layout(1, 255, 20 * size, dtype=s8), floors + np.arange(20 * size) % 2)
    assert_equal(lw.avg_pool(x, size), np.tile(floors + floors % 2, (1, 1, 20)))


@pytest.mark.quick
def test_floats_promote_as_in_numpy_and_the_bias_has_no_say():
    for a, b in itertools.product((f64, f32, bf16, f16), repeat=2):
        expected = f32 if {a, b} == {bf16, f16} else np.promote_types(a, b)
        assert lw.linear(np.ones((2, 3), a), np.ones((4, 3), b), np.ones(4)).dtype == expected


@pytest.mark.parametrize("dtype", DTYPES, ids=name_of)
def test_the_result_the_bias_and_an_operand_may_have_any_type(dtype):
    check(linear(5, 7, 19, skip=dense(5, 19)).typed(f32, f32, dtype, skip=dtype, dtype=dtype))


@pytest.mark.parametrize("dtype", [s8, bf16], ids=name_of)
@pytest.mark.parametrize("rows", [1, 9])
def test_a_narrow_result_with_one_column_stays_in_its_array(family_target, dtype, rows):
    # LLVM can fold a truncation into a masked store, and then store a lone lane at its former width.
    check(linear(rows, 7, 1, as_layer=True, out=dense(rows, 1)).typed(f32, dtype=dtype))


@pytest.mark.parametrize("dtype", ["float16", np.dtype("f2"), ">f2"], ids=repr)
def test_dtype_is_anything_that_numpy_takes(dtype):
    assert lw.matmul(small_integers(3, 3), small_integers(3, 3), dtype=dtype).dtype == f16


def test_one_layer_serves_any_type_of_input():
    weight = converted(small_integers(19, 16), bf16)
    layer = lw.Linear(weight)
    for dtype, result in [(bf16, bf16), (f32, f32), (f16, f32), (f64, f64), (bf16, bf16)]:
        x = converted(small_integers(5, 16), dtype)
        assert layer(x).dtype == result
        assert_equal(widened(layer(x)), reference.linear(x, weight))


def test_a_call_is_not_mistaken_for_one_with_other_types_of_that_size():
    for dtype in (s8, u8, s8, f16, bf16):
        check(linear(5, 16, 19).typed(dtype))


def test_numbers_in_a_float64_post_are_not_rounded(target):
    x = np.linspace(1, 2, 37)
    assert_equal(lw.matmul(x[:, None], [[1]], post=lambda y: y * 0.1)[:, 0], x * 0.1)


@pytest.mark.parametrize("case", [linear(9, 64, 37), conv(dense(1, 32, 5, 6), 37, 3, 3)], ids=["linear", "conv"])
def test_precision_is_lowered_only_when_asked(case):
    arrays = case.arrays(normal)
    x, weight, bias = arrays.inputs
    layer = (lw.Linear if case.function == "linear" else lw.Conv)(weight, bias)
    exact = case.expected(arrays)
    rounded = case.expected(arrays._replace(inputs=[converted(x, bf16), converted(weight, bf16), bias]))
    for name in ("default", "bf16", "strict", "default"):
        with lw.precision(name):
            y, is_lowered = layer(x), "bfloat16" in layer.explain(x)
        assert y.dtype == f32 and (name == "bf16" or not is_lowered)
        assert_within_bound(y, rounded if is_lowered else exact)


def test_precision_bf16_uses_the_dot_product_where_there_is_one():
    layer, x = lw.Linear(np.ones((37, 64), f32)), np.full((9, 64), 1 + 2**-10, f32)
    with strictly_on("avx512+avx512vnni+avx512bf16"), lw.precision("bf16"):
        assert (layer(x) == 64).all()
        assert (layer(x.astype(f64)) == 64.0625).all()


@pytest.mark.parametrize(
    ("target_name", "dtypes", "instruction"),
    [
        ("avx512+avx512vnni+avx512bf16", (bf16, bf16), "vdpbf16ps"),
        ("avx512+avx512vnni+avx512bf16", (s8, s8), "vpdpbusd"),
        ("avx2+avxvnni", (u8, s8), "vpdpbusd"),
        ("neon+dotprod", (u8, s8), "sdot"),
        ("avx2", (u8, s8), "vpmaddwd"),
        ("rvv128", (u8, s8), "vwmacc"),
        ("rvv128+zvfh", (f16, f16), "vfwcvt.f.f"),
    ],
    ids=name_of,
)
def test_narrow_products_use_the_instruction_made_for_them(target_name, dtypes, instruction):
    with lw.target(target_name):
        assert instruction in lw.Linear(np.ones((64, 64), dtypes[1])).assembly(np.ones((9, 64), dtypes[0]))
