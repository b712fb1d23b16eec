"""The elementwise functions: their error bounds over the whole range, their types, and their use inside `post`."""

import functools
import inspect
import pickle

import numpy as np
import pytest
from support.arrays import channels_last, guarded, normal, small_integers
from support.calls import assert_equal, assert_rounded_once, assert_within_bound
from support.dtypes import bf16, converted, every_value, f16, f32, f64, name_of, s8, s32, widened
from support.targets import FAMILY_TARGETS, strictly_on

import lanewise as lw
from lanewise.api import elementwise
from lanewise.reference.elementwise import FUNCTIONS

MATH = {
    "sqrt": 0.5,
    "exp": 1.5,
    "expm1": 2.5,
    "log": 1.5,
    "log1p": 2,
    "tanh": 3,
    "sigmoid": 3,
    "erf": 3,
    "sin": 3,
    "cos": 3,
}
COMPOSITES = {
    **{"rsqrt": 2, "elu": 3, "celu": 3, "selu": 4, "softplus": 4, "logsigmoid": 4, "silu": 4, "mish": 6},
    **{"softsign": 2, "hardsigmoid": 2.5, "hardswish": 3, "leaky_relu": 1, "reciprocal": 0.5, "square": 0.5},
}
EXACT = ("abs", "neg", "sign", "floor", "ceil", "trunc", "round", "relu", "relu6", "hardtanh")
BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", "eq", "ne", "lt", "le", "gt", "ge")
HOST = [name for name in FAMILY_TARGETS if name not in ("neon", "rvv128")][-1:] or FAMILY_TARGETS[:1]
REFERENCE_ERROR = {f32: 1e-6, f64: 1.5}


@functools.cache
def specials(dtype):
    info = np.finfo(dtype)
    magnitudes = np.array([0, np.inf, np.nan, 0.5, 1, 2, 2.5, 3, info.max, info.tiny, info.smallest_subnormal], dtype)
    return np.concatenate([magnitudes, -magnitudes])


@functools.cache
def whole_range(dtype, count=3000):
    """Any bits, ordinary values, the range of exp, and what is nearest to multiples of π/2."""
    random, reach = np.random.default_rng(0), 1.2 * np.log(np.finfo(dtype).max)
    parts = [
        np.frombuffer(random.bytes(count * np.dtype(dtype).itemsize), dtype),
        2 * random.standard_normal(count),
        random.uniform(-reach, reach, count),
        np.arange(count) * (np.pi / 2),
        [7.729179e28],
    ]
    with np.errstate(all="ignore"):
        return np.concatenate([specials(dtype), *parts]).astype(dtype)


@np.errstate(all="ignore")
def assert_within_ulps(result, expected, bound, floor=0.0):
    """Errors up to `floor` are free. NaN and infinities must match."""
    dtype = result.dtype.type
    rounded = expected.astype(dtype)
    finite = np.isfinite(rounded)
    assert_equal(result[~finite], rounded[~finite])
    last_place = np.spacing(np.minimum(abs(rounded), np.finfo(dtype).max * dtype(0.75)))
    errors = np.maximum(abs(result - expected) - floor, 0) / last_place
    assert errors[finite].max() <= bound + REFERENCE_ERROR[dtype]


@pytest.mark.parametrize("dtype", [f32, f64], ids=name_of)
@pytest.mark.parametrize("name", MATH)
def test_a_math_function_holds_its_bound_over_the_whole_range(family_target, name, dtype):
    x = whole_range(dtype)
    result, expected = getattr(lw, name)(x), FUNCTIONS[name](widened(x))
    assert_within_ulps(result, expected, MATH[name])
    assert_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", [f32, f64], ids=name_of)
def test_pow_holds_its_bound_over_the_whole_range(family_target, dtype):
    x, reach = whole_range(dtype), 1.2 * np.log(np.finfo(dtype).max)
    with np.errstate(all="ignore"):
        y = (np.random.default_rng(1).uniform(-reach, reach, len(x)) / np.log(abs(x))).astype(dtype)
    y[::3] = np.round(y[::3])
    x, y = (np.append(own, grid) for own, grid in zip((x, y), np.meshgrid(*[specials(dtype)] * 2), strict=True))
    result, expected = lw.pow(x, y), FUNCTIONS["pow"](widened(x), widened(y))
    assert_within_ulps(result, expected, 2)
    assert_equal(np.signbit(result[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("exponent", [-2, -1, -0.5, 0, 0.5, 1, 2, 3, 4, 5, 64, 1.7, -33])
def test_a_number_as_the_exponent(exponent):
    x = f32(0.3) + abs(normal(500)) / 2
    assert_within_ulps(lw.pow(x, exponent), widened(x) ** float(f32(exponent)), 4)


# A composite adds only arithmetic to the math functions, so Arm and RISC-V get a sample.
@pytest.mark.parametrize(
    ("name", "on", "dtype"),
    [
        *((name, on, f32) for name in COMPOSITES for on in FAMILY_TARGETS[:1]),
        *((name, *HOST, dtype) for name in COMPOSITES for dtype in (f32, f64)),
        *((name, on, f32) for name in ("silu", "mish", "softplus", "hardswish") for on in ("neon", "rvv128")),
    ],
    ids=name_of,
)
def test_a_composite_holds_its_bound_over_the_whole_range(name, on, dtype):
    x = whole_range(dtype)
    with strictly_on(on):
        result = getattr(lw, name)(x)
    floor = np.finfo(dtype).tiny * (name in ("silu", "mish"))
    assert_within_ulps(result, FUNCTIONS[name](widened(x)), COMPOSITES[name], floor)


@pytest.mark.parametrize("dtype", [f32, f64], ids=name_of)
@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_holds_its_bound_over_the_whole_range(family_target, approximate, dtype):
    x = whole_range(dtype)
    result, expected = lw.gelu(x, approximate), FUNCTIONS["gelu"](widened(x), approximate)
    assert_within_ulps(result, expected, 6, np.where(x < -0.5, np.finfo(dtype).eps * (1 + 2 * (dtype is f64)), 0))
    tail = (x < 0) & (x > -4) & (x < -1e-30)
    np.testing.assert_allclose(result[tail], expected[tail], rtol=5e-4)
    assert not result[x < -40].any()


@pytest.mark.quick
def test_known_hard_cases():
    assert lw.gelu(f32(np.inf)) == np.inf
    assert lw.gelu(np.array(10.6, f32), "tanh") == f32(10.6)
    np.testing.assert_allclose(lw.sigmoid(np.array(-18, f32)), 1.523e-8, rtol=1e-4)
    # The float64 nearest to a multiple of π/2, where the C library may itself be several ulp off.
    np.testing.assert_allclose(lw.cos(6381956970095103 * 2.0**797), -4.6871659242546276e-19, rtol=6e-16)
    assert lw.exp(np.zeros(1, f32)) == lw.cos(np.zeros(1, f32)) == lw.tanh(np.full(1, 50, f32)) == 1


@pytest.mark.parametrize("name", EXACT)
def test_an_exact_function(family_target, name):
    x = whole_range(f32)
    assert_equal(getattr(lw, name)(x), FUNCTIONS[name](x))


@pytest.mark.parametrize("name", BINARY)
def test_a_binary_function_broadcasts(name):
    a, b = specials(f32)[:, None], specials(f32)
    result, expected = getattr(lw, name)(a, b), FUNCTIONS[name](a, b)
    assert result.dtype == expected.dtype
    assert_equal(result, expected)


@pytest.mark.parametrize("dtype", [bf16, f16], ids=name_of)
@pytest.mark.parametrize("name", ["gelu", "tanh"])
def test_a_narrow_type_computes_in_float32_and_rounds_once(family_target, name, dtype):
    x = every_value(dtype)[::7].copy()
    result = getattr(lw, name)(x)
    assert result.dtype == dtype
    assert_equal(widened(result), widened(converted(getattr(lw, name)(x.astype(f32)), dtype)))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("leaky_relu", {"negative_slope": -0.3}),
        ("elu", {"alpha": 0.4}),
        ("celu", {"alpha": 0.4}),
        ("softplus", {"beta": 3, "threshold": 2}),
        ("hardtanh", {"min_val": -0.2, "max_val": 0.7}),
        ("clamp", {"max": 0.7}),
        ("round", {"decimals": 1}),
        ("round", {"decimals": -1}),
        ("add", {"b": normal(37), "alpha": 3}),
        ("sub", {"b": 2, "alpha": 3}),
        ("gelu", {"approximate": "tanh"}),
    ],
)
def test_options_alone_and_inside_post(name, options):
    x, function = 4 * normal(5, 37), getattr(lw, name)
    expected = FUNCTIONS[name](widened(x), **options)
    for result in (
        function(x, **options),
        function(x, **options),
        lw.reorder(x, post=lambda y: function(y, **options)),
    ):
        assert_within_bound(result, expected)


def test_every_function_has_a_reference_and_the_common_arguments():
    assert set(FUNCTIONS) == set(elementwise.__all__)
    for name in FUNCTIONS:
        assert list(inspect.signature(getattr(lw, name)).parameters)[-3:] == ["post", "dtype", "out"]
        assert pickle.loads(pickle.dumps(getattr(lw, name))) is getattr(lw, name)


def test_numpy_functions_and_powers_inside_post():
    def formula(y):
        smooth = np.exp(y) + np.expm1(y) * np.tanh(y) - np.log(np.fabs(y)) + np.log1p(np.sqrt(y * y)) + np.sin(y)
        steps = np.floor(y) + np.ceil(y) * np.trunc(y) + np.rint(y) * np.sign(y) + np.round(y, decimals=0) + y.round()
        return (
            smooth
            + steps
            + np.cos(y)
            + 2**y
            + abs(y) ** np.full(1, 1.5)
            + np.power(3, np.positive(y))
            + np.reciprocal(9 + y)
        )

    x = normal(70)
    assert_within_bound(lw.reorder(x, post=formula), formula(widened(x)))


def test_an_activation_as_the_post_of_a_layer(family_target):
    x, weight = normal(9, 40), normal(70, 40) / 4
    expected = widened(x) @ weight.T
    assert_within_bound(lw.Linear(weight, post=lw.gelu)(x), FUNCTIONS["gelu"](expected))
    assert_within_bound(lw.Linear(weight, post=lambda y: lw.sin(y) * y)(x), np.sin(expected) * expected)


@pytest.mark.parametrize("weight", [normal(5), normal(1), normal(5, 1, 5)], ids=lambda weight: str(weight.shape))
def test_prelu_takes_a_vector_along_the_channels(weight):
    x = guarded(channels_last(2, 5, 3, 5), normal(2, 5, 3, 5))
    expected = FUNCTIONS["prelu"](x, weight)
    assert_equal(lw.prelu(x, weight), expected)
    assert_equal(lw.reorder(x, post=lambda y: lw.prelu(y, weight)), expected)
    assert_equal(lw.MaxPool(1, post=lw.prelu)(x, weight), expected)


@pytest.mark.quick
def test_the_type_of_a_result():
    whole, x = np.arange(-3, 4), normal(7)
    for result, dtype in (
        (lw.relu(whole.astype(s8)), s8),
        (lw.hardtanh(whole.astype(s8)), s8),
        (lw.exp(whole), f32),
        (lw.div(whole.astype(s32), 2), f32),
        (lw.mul(x.astype(bf16), 0.5), bf16),
        (lw.add(x.astype(f16), x), f32),
        (lw.maximum(0, x), f32),
        (lw.mul(x, x > 0), f32),
        (lw.exp([1.0]), f64),
        (lw.exp(1), f64),
        (lw.exp(x, dtype=f16), f16),
        (lw.gt(x, 0), np.bool_),
        (lw.gt(x, 0, dtype=f32), f32),
        (lw.gt(x, 0, post=lambda y: y * 2), f32),
        (lw.prelu(x.astype(bf16), x[:1]), bf16),
        (lw.exp(whole, post=lambda y: lw.quantize(y, s8, scale=1)).values, s8),
    ):
        assert result.dtype == dtype
    assert_rounded_once(lw.add(np.array([100, -100], s8), np.array([100, 3], s8)), np.array([200.0, -97]))


def test_a_comparison_is_exact_in_its_widest_type():
    x, out = np.ones((2, 3), f32), np.ones((2, 3), np.bool_)
    assert lw.lt(x, np.array([1 + 1e-12, 1, 0]), out=out) is out
    assert_equal(out, [[True, False, False]] * 2)
    assert_equal(lw.eq(np.array([2**24 + 1, 2**24], s32), 2**24), [False, True])


def test_a_repeated_call_sees_its_own_arguments():
    x = small_integers(3, 5)
    for _ in range(2):
        for other in (0.0, -0.0, 2, x, x[::-1], x[0], x.tolist(), (-x).tolist(), x.astype(">f4"), x > 0):
            result, expected = lw.mul(x, other), x * np.asarray(other)
            assert_equal(result, expected)
            assert_equal(np.signbit(result), np.signbit(expected))
        assert_equal(lw.sub(b=x, a=1), 1 - x)
        assert_equal(lw.sub(a=x, b=1), x - 1)


@pytest.mark.parametrize(
    ("wrong", "error", "word"),
    [
        (lambda x: lw.gelu(x, "fast"), ValueError, "approximate"),
        (lambda x: lw.gelu(x, True), TypeError, "approximate"),
        (lambda x: lw.gelu(x, None), ValueError, "approximate"),
        (lambda x: lw.elu(x, "1"), TypeError, "alpha"),
        (lambda x: lw.elu(x, None), TypeError, "alpha"),
        (lambda x: lw.elu(x, inplace=True), TypeError, "inplace"),
        (lambda x: lw.add(x), TypeError, "b"),
        (lambda x: lw.add(x, x[:, :2]), ValueError, "broadcast"),
        (lambda x: lw.round(x, 0.5), TypeError, "decimals"),
        (lambda x: lw.round(x, 400), ValueError, "decimals"),
        (lambda x: lw.relu(x.astype(np.int64)), TypeError, "x is int64"),
        (lambda x: lw.gt(x, 0, out=x), TypeError, "bool"),
        (lambda x: lw.prelu(x, x[0, :2]), ValueError, "weight"),
        (lambda x: lw.reorder(x, post=lambda y: lw.prelu(y, x[0, :2])), ValueError, "weight"),
    ],
)
def test_a_wrong_argument(wrong, error, word):
    with pytest.raises(error, match=word):
        wrong(normal(3, 4))


@pytest.mark.parametrize("condition", [np.array([1e-60, 0, -1e-300, np.nan]), 1e-60])
def test_a_condition_too_small_for_float32_holds(condition):
    a, b = np.ones(4, np.float32), np.zeros(4, np.float32)
    expected = np.where(condition, a, b)
    assert np.array_equal(lw.where(condition, a, b), expected)
    assert np.array_equal(lw.reorder(a, post=lambda y: lw.where(condition, y, b)), expected)
    assert np.array_equal(lw.jit(lw.where)(condition, a, b), expected)
