"""Reductions, softmax and the norms, against the reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.arrays import LAYOUTS, SIDES, assert_gaps_untouched, bits, channels_last, dense, guarded, normal
from support.calls import assert_equal, assert_rounded_once, assert_within_bound, residual
from support.dtypes import bf16, converted, f16, f32, f64, name_of, s8, s32, widened
from support.forms.normalization import CASES, Case
from support.strategies import broadcast_forms, forms, one_of

import lanewise as lw
from lanewise.reference import normalization as reference

LEVELLED = ("layer_norm", "group_norm", "batch_norm")


def arrays_of(case, side="end", values=None):
    values = normal(*case.x.shape) + f32(0.5) if values is None else values
    parameters = [
        guarded(dense(*shape, dtype=case.x.dtype), abs(normal(*shape, seed=seed + 1)), side)
        for seed, shape in enumerate(case.parameters)
    ]
    return guarded(case.x, converted(values, case.x.dtype), side), parameters


def check(case, side="end", values=None, skip=None, out=None):
    x, parameters = arrays_of(case, side, values)
    expected, options = case.run(x, parameters, module=reference), {}
    if skip:
        operand = guarded(skip, normal(*skip.shape, seed=9), side)
        expected, options["post"] = residual(expected, operand), lambda y: residual(y, operand)
    if out:
        options["out"] = guarded(out._replace(dtype=x.dtype), side=side)
    result = case.run(x, parameters, **options)
    assert result.dtype == x.dtype
    assert_rounded_once(result, expected, 1e-13 if x.dtype == f64 else 1e-5)
    if out:
        assert result is options["out"]
        assert_gaps_untouched(result)
    elif result.shape == x.shape and case.x.steps is None and min(x.shape, default=0) > 1:
        assert np.argsort(result.strides).tolist() == np.argsort(x.strides).tolist()
    return result


@pytest.mark.parametrize("name", CASES)
def test_each_form_of_kernel(family_target, name):
    for side in SIDES:
        check(CASES[name], side)


@pytest.mark.parametrize("dtype", [f64, bf16, f16], ids=name_of)
@pytest.mark.parametrize(
    ("name", "on"),
    [
        ("softmax of short rows", "rvv128"),
        ("softmax across", "neon"),
        ("layer norm", "neon"),
        ("group norm, channels last", "rvv128"),
        ("local response, channels last", None),
        ("sum of everything", None),
    ],
)
def test_other_types(name, on, dtype):
    case = CASES[name]._replace(x=CASES[name].x._replace(dtype=dtype))
    check(case)
    if on and dtype is not f16:
        with lw.target(on):
            check(case)


@st.composite
def cases(draw):
    shape = (draw(one_of(2, 1, 5)), draw(one_of(6, 2, 18, 70)), *draw(st.lists(one_of(3, 1, 17, 40), max_size=2)))
    x, rank, count = draw(forms(shape)), len(shape), draw(one_of(2, 1, 0))
    function = draw(one_of("reduce", "reduce", "softmax", "log_softmax", "rms_norm", "local_response_norm", *LEVELLED))
    if function == "reduce":
        options = {"axis": draw(st.lists(st.integers(0, rank - 1), unique=True)), "keepdims": draw(st.booleans())}
        return Case(function, x, (draw(one_of("sum", "mean", "min", "max", "norm", "var")),), options=options)
    if function.endswith("softmax"):
        return Case(function, x, (draw(st.integers(-rank, rank - 1)),))
    if function == "local_response_norm":
        return Case(function, x, (draw(one_of(5, 1, 2, 40)), 0.7, draw(one_of(0.75, 0.4)), 2))
    if function == "group_norm":
        return Case(function, x, (draw(one_of(2, 1)),), [shape[1:2]] * count)
    if function == "batch_norm":
        training = shape[0] > 1 and draw(st.booleans())
        parameters = [shape[1:2]] * (count + 2 * (not training))
        return Case(function, x, (None, None) * training, parameters, {"training": training})
    return Case(function, x, (), [shape[-draw(one_of(1, 2)) :]] * count)


@settings(max_examples=2 * settings.default.max_examples)
@given(case=cases(), data=st.data())
def test_any_view_with_post_and_out(case, data):
    shape = case.run(*arrays_of(case), module=reference).shape
    skip, out = data.draw(st.none() | broadcast_forms(shape)), data.draw(st.none() | forms(shape, writable=True))
    check(case, data.draw(one_of(*SIDES)), skip=skip, out=out)


@pytest.mark.parametrize("p", [0, 1, 2, 3, 0.5, -1, np.inf, -np.inf])
def test_norms_of_any_order(p):
    values = normal(5, 37) * (normal(5, 37, seed=1) < 2)
    check(Case("reduce", dense(5, 37), ("norm", 1), options={"p": p}), values=values)


def test_products(family_target):
    check(Case("reduce", dense(5, 37), ("prod", 1)), values=1 + normal(5, 37) / 10)


@pytest.mark.parametrize(("dtype", "base"), [(s8, 0), (s32, 2**30)])
def test_extremes_of_integers_are_exact(dtype, base):
    x = (base + (30 * normal(5, 37)).astype(int)).astype(dtype)
    assert lw.reduce(x, "max").dtype == dtype
    assert_equal(lw.reduce(x, "max"), x.max())
    assert_equal(lw.reduce(x, "min", 0), x.min(0))


@pytest.mark.parametrize(
    ("shape", "axis"),
    [((3_000_000,), 0), ((17, 60_000), 1), ((600_000, 3), 0), ((50_000, 2, 3), (0, 2)), ((2000, 17, 40), (0, 2))],
)
def test_a_long_sum_of_equal_terms_stays_accurate(shape, axis):
    x = np.full(shape, 0.1, f32)
    assert_within_bound(lw.reduce(x, "mean", axis), x.mean(axis, f64))


def test_a_group_of_many_short_runs_stays_accurate():
    values = np.resize(f32([0.1, 0.1, -0.1, -0.1]), (1, 90_000, 2)).transpose(0, 2, 1)
    check(Case("group_norm", channels_last(1, 2, 90_000), (1,), [(2,)]), values=values)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.function in LEVELLED])
def test_a_variance_is_stable(name):
    case = CASES[name]
    check(case, values=normal(*case.x.shape) + f32(40_000))
    if case.function != "batch_norm":
        for constant in (0.1, -40_000.1):
            assert not case.run(arrays_of(case, values=constant)[0], ()).any()


@pytest.mark.quick
def test_known_hard_cases():
    assert_within_bound(lw.layer_norm(np.arange(40_000, 40_004, dtype=f32)), np.array([-3, -1, 1, 3]) / 5.00004**0.5)
    assert not lw.layer_norm(np.full(777, 3e37, f32)).any()
    assert np.isnan(lw.softmax(np.full(5, -np.inf, f32))).all()
    assert_equal(lw.softmax(np.array([-3e38, 3e38, -np.inf], f32)), [0, 1, 0])
    assert_equal(lw.log_softmax(np.array([0, -1000, -np.inf], f32)), [0, -1000, -np.inf])


@pytest.mark.parametrize("special", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", CASES)
def test_a_special_value_reaches_only_its_own_group(name, special):
    values = normal(*CASES[name].x.shape)
    values.flat[[0, values.size // 3]] = special
    check(CASES[name], values=values)


@pytest.mark.parametrize("name", ["max along", "min across", "softmax of short rows"])
def test_nan_wins(family_target, name):
    values = normal(*CASES[name].x.shape)
    values.flat[[0, values.size // 3, -1]] = np.nan
    check(CASES[name], values=values)


def test_a_part_of_a_long_softmax_may_be_masked():
    case = CASES["softmax in parts"]
    values = normal(*case.x.shape)
    values[:-3], values[:, 0] = -np.inf, -np.inf
    check(case, values=values)


@pytest.mark.parametrize(
    "case",
    [
        Case("reduce", dense(300_001), ("sum",)),
        Case("reduce", dense(3001, 70), ("var", 0)),
        Case("softmax", dense(300_001)),
        Case("layer_norm", dense(1001, 75), (), [(75,)] * 2),
        Case("layer_norm", dense(1, 300_001), (), [(300_001,)] * 2),
        Case("group_norm", channels_last(2, 40, 50, 51), (8,), [(40,)] * 2),
    ],
    ids=lambda case: case.function,
)
def test_the_same_bits_on_any_threads(case, set_threads):
    results = []
    for threads in (1, 2, 7):
        set_threads(threads)
        results.append(bits(check(case)).tobytes())
    assert len(set(results)) == 1


def test_empty_and_single_elements():
    empty = np.zeros((3, 0, 2), f32)
    for operation, value in (("sum", 0), ("prod", 1), ("norm", 0), ("mean", np.nan), ("var", np.nan)):
        assert_equal(lw.reduce(empty, operation, 1), np.full((3, 2), value))
    assert_equal(lw.reduce(empty, "sum"), 0)
    assert lw.reduce(empty, "max", 0).shape == (0, 2)
    assert lw.softmax(empty, 1).shape == lw.layer_norm(empty).shape == lw.group_norm(empty, 1).shape == empty.shape
    assert_equal(lw.softmax(f32(3)), 1)
    assert_equal(lw.reduce(f32(3), "sum", 0), 3)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_in_place_with_another_type_for_the_parameters(layout):
    x, bias = guarded(layout(2, 6, 5, 7, dtype=bf16), normal(2, 6, 5, 7)), normal(6)
    expected = reference.group_norm(x, 3, None, bias)
    assert_within_bound(lw.group_norm(x, 3, None, bias, dtype=f32), expected)
    assert lw.group_norm(x, 3, None, bias, out=x) is x
    assert_rounded_once(x, expected, 1e-5)


def test_a_shape_without_a_weight_and_an_activation_as_post():
    x = normal(3, 5, 7)
    expected = reference.layer_norm(x, normalized_shape=(5, 7))
    assert_within_bound(lw.layer_norm(x, normalized_shape=[5, 7], post=lw.sin), np.sin(expected))
    assert_within_bound(lw.rms_norm(x * f32(1e-4)), reference.rms_norm(widened(x * f32(1e-4)), eps=2.0**-23))


@pytest.mark.parametrize(
    ("wrong", "error", "word"),
    [
        (lambda x: lw.reduce(x, "median"), ValueError, "operation"),
        (lambda x: lw.reduce(x, 0), TypeError, "operation"),
        (lambda x: lw.reduce(x, "sum", 3), ValueError, "axis"),
        (lambda x: lw.reduce(x, "sum", (0, -3)), ValueError, "axis"),
        (lambda x: lw.reduce(x, "sum", 1.0), TypeError, "axis"),
        (lambda x: lw.reduce(x, "sum", keepdims="yes"), TypeError, "keepdims"),
        (lambda x: lw.reduce(x, "norm", p=np.nan), ValueError, "p is"),
        (lambda x: lw.reduce(x[:0], "max"), ValueError, "empty"),
        (lambda x: lw.reduce(x.astype(s8), "sum"), TypeError, "x is int8"),
        (lambda x: lw.softmax(x, -4), ValueError, "axis"),
        (lambda x: lw.softmax(x, None), TypeError, "axis"),
        (lambda x: lw.layer_norm(x, x[0, :, 0]), ValueError, "weight"),
        (lambda x: lw.layer_norm(x, x[0, 0], x[0]), ValueError, "bias"),
        (lambda x: lw.layer_norm(x, normalized_shape=4), ValueError, "normalized_shape"),
        (lambda x: lw.layer_norm(x[0, 0, 0]), ValueError, "x"),
        (lambda x: lw.layer_norm(x, eps=-1), ValueError, "eps"),
        (lambda x: lw.layer_norm(x, eps=None), TypeError, "eps"),
        (lambda x: lw.group_norm(x, 3), ValueError, "num_groups"),
        (lambda x: lw.group_norm(x, 0), ValueError, "num_groups"),
        (lambda x: lw.group_norm(x, 2, x[0, 0]), ValueError, "weight"),
        (lambda x: lw.batch_norm(x, None, None), ValueError, "running_mean"),
        (lambda x: lw.batch_norm(x, x[0, :, 0], x[0, 0]), ValueError, "running_var"),
        (lambda x: lw.batch_norm(x, x[0, :, 0], x[0, :, 0], training=True), ValueError, "never changes"),
        (lambda x: lw.batch_norm(x[:1, :, 0], None, None, training=True), ValueError, "more than one"),
        (lambda x: lw.local_response_norm(x, 0), ValueError, "size"),
        (lambda x: lw.local_response_norm(x[0, 0], 3), ValueError, "channels"),
    ],
)
def test_a_wrong_argument(wrong, error, word):
    with pytest.raises(error, match=word):
        wrong(normal(2, 4, 5))
