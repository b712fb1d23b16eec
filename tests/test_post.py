"""`post` and the elementwise functions against NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.arrays import SIDES, channels_last, column_major, dense, guarded, normal, small_integers
from support.calls import assert_equal, assert_within_bound, call, check
from support.cases import conv, linear
from support.strategies import broadcast_forms, forms, one_of

import lanewise as lw

SPECIAL = np.array([0, -0.0, 1, -1, 2.5, -3, 1e-42, 3e38, np.inf, -np.inf, np.nan], np.float32)

# Each of these runs on NumPy's arrays too, and so is its own reference.
FORMULAS = {
    "add": lambda y, z: y + z,
    "subtract": lambda y, z: y - z,
    "subtract from": lambda y, z: z - y,
    "multiply": lambda y, z: z * y,
    "divide": lambda y, z: y / z,
    "divide into": lambda y, z: z / y,
    "numbers on the left": lambda y, z: 3 / (1 - 2 * (1 + y)),
    "signs": lambda y, z: -abs(+y),
    "square": lambda y, z: y**2,
    "powers of one and zero": lambda y, z: y**1 + y**0,
    "reciprocal": lambda y, z: y**-1,
    "less": lambda y, z: y < z,
    "less or equal": lambda y, z: y <= z,
    "greater": lambda y, z: y > z,
    "greater or equal": lambda y, z: y >= z,
    "equal": lambda y, z: y == z,
    "not equal": lambda y, z: y != z,
    "array on the left of a comparison": lambda y, z: (z > y) ^ (z >= y + 1),
    "and": lambda y, z: (y > 0) & (z > 0),
    "or": lambda y, z: (z > 0) | (y > 0),
    "not": lambda y, z: ~(y > z),
    "sum of truths": lambda y, z: (y > 0) + (y > z),
    "truth as a factor": lambda y, z: y * (y > z),
    "clip method": lambda y, z: y.clip(-1, 2),
    "np.maximum": np.maximum,
    "np.minimum": np.minimum,
    "np.maximum of a number": lambda y, z: np.maximum(0.5, y),
    "np.minimum of NaN": lambda y, z: np.minimum(y, np.nan),
    "np.clip": lambda y, z: np.clip(y, a_min=z, a_max=1),
    "np.where": lambda y, z: np.where(y > z, y, 7),
    "np.where on numbers": lambda y, z: np.where(y, z, -y),
    "np.logical_and": np.logical_and,
    "np.logical_or": np.logical_or,
    "np.logical_xor": np.logical_xor,
    "np.logical_not": lambda y, z: np.logical_not(y),
    "unary ufuncs": lambda y, z: np.square(np.negative(np.abs(y))),
    "only the operand": lambda y, z: z,
    "only a number": lambda y, z: 2.5,
}

# Each pairs one of lanewise's functions with NumPy's way to say it.
FUNCTIONS = {
    "relu": (lambda y, z: lw.relu(y), lambda y, z: np.maximum(y, 0)),
    "clip": (lambda y, z: lw.clip(y, -1, 2), lambda y, z: np.clip(y, -1, 2)),
    "clip from below": (lambda y, z: lw.clip(y, min=z), np.maximum),
    "clip from above": (lambda y, z: lw.clip(y, max=z), np.minimum),
    "clip with crossed bounds": (lambda y, z: lw.clip(y, 2, -1), lambda y, z: np.clip(y, 2, -1)),
    "clip with no bounds": (lambda y, z: lw.clip(y), lambda y, z: y),
    "maximum": (lw.maximum, np.maximum),
    "minimum": (lambda y, z: lw.minimum(z, y), np.minimum),
    "where": (lambda y, z: lw.where(y > z, y, z), lambda y, z: np.where(y > z, y, z)),
    "where with numbers": (lambda y, z: lw.where(y > 0, 1, -2), lambda y, z: np.where(y > 0, 1, -2)),
}


def every_pair_of_special_values():
    return np.meshgrid(SPECIAL, SPECIAL)


def numpy_result(formula, y, z):
    with np.errstate(all="ignore"):
        return np.broadcast_to(formula(y, z), y.shape).astype(np.float32)


@pytest.mark.parametrize("name", FORMULAS)
def test_an_operation_agrees_with_numpy(any_target, name):
    formula, (x, z) = FORMULAS[name], every_pair_of_special_values()
    assert_equal(lw.reorder(x, post=lambda y: formula(y, z)), numpy_result(formula, x, z))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_agrees_with_numpy_fused_or_not(target, name):
    (ours, numpys), (x, z) = FUNCTIONS[name], every_pair_of_special_values()
    expected = numpy_result(numpys, x, z)
    assert_equal(ours(x, z), expected)
    assert_equal(lw.reorder(x, post=lambda y: ours(y, z)), expected)


def test_signs_of_zero(target):
    zeros = np.array([0, -0.0], np.float32)
    assert np.signbit(lw.reorder(zeros, post=lambda y: -y)).tolist() == [True, False]
    assert not np.signbit(lw.reorder(zeros, post=abs)).any()


@pytest.mark.parametrize("exponent", [3, 6.0, -5])
@pytest.mark.quick
def test_whole_powers(exponent):
    x = 1 + np.abs(normal(37))
    assert_within_bound(lw.reorder(x, post=lambda y: y**exponent), x.astype(np.float64) ** exponent)


# One call for each way in which a kernel writes its result.
WRITERS = {
    "product": conv(channels_last(2, 5, 6, 21), 19, 3, 3),
    "transposed product": conv(dense(2, 5, 6, 21), 19, 3, 3),
    "1x1 channels first": conv(dense(2, 40, 4, 16), 5, 1, 1),
    "dot product": linear(5, 130, 3),
    "window over channels": call("max_pool", channels_last(2, 19, 6, 21), kernel_size=3, stride=1),
    "window over the width": call("max_pool", dense(2, 3, 6, 37), kernel_size=3, stride=1),
    "window over taps": call("max_pool", dense(2, 19, 6, 45), kernel_size=(3, 20)),
    "transpose": call("reorder", dense(2, 19, 3, 7), layout="nhwc"),
    "interleave": call("reorder", dense(2, 3, 3, 7), layout="nhwc"),
    "split": call("reorder", channels_last(2, 3, 3, 7), layout="nchw"),
}

OPERANDS = {
    "scalar": lambda shape: dense(),
    "per channel": lambda shape: dense(shape[1], *[1] * (len(shape) - 2)),
    "per image": lambda shape: dense(shape[0], *[1] * (len(shape) - 1)),
    "per column": lambda shape: dense(shape[-1]),
    "per row": lambda shape: dense(shape[-2], 1),
    "channels first": lambda shape: dense(*shape),
    "channels last": lambda shape: channels_last(*shape),
    "column-major": lambda shape: column_major(*shape),
}


@pytest.mark.parametrize("operand", OPERANDS)
@pytest.mark.parametrize("writer", WRITERS)
def test_each_kernel_takes_each_kind_of_operand(target, writer, operand):
    case = WRITERS[writer]
    check(case._replace(skip=OPERANDS[operand](case.result_shape)))


@pytest.mark.parametrize("writer", WRITERS)
def test_several_operands_and_numbers_follow_the_bias(target, writer):
    case = WRITERS[writer]
    arrays, shape = case.arrays(), case.result_shape
    scale, skip = small_integers(*OPERANDS["per channel"](shape).shape), small_integers(*shape)

    def post(y):
        y = y * scale + skip
        return np.where(y > 1, np.minimum(y, 60), 0.5 * y - skip)

    result = getattr(lw, case.function)(*arrays.inputs, **case.options, post=post)
    assert_equal(result, post(case.expected(arrays)))


@given(shape=st.lists(one_of(3, 1, 2, 19), max_size=4).map(tuple), data=st.data())
def test_functions_broadcast_every_argument(target, shape, data):
    drawn = [data.draw(broadcast_forms(shape)) for _ in range(3)]
    written = data.draw(forms(np.broadcast_shapes(*(form.shape for form in drawn)), writable=True))
    for side in SIDES:
        condition, a, b = (guarded(f, small_integers(*f.shape, seed=n), side) for n, f in enumerate(drawn))
        out = guarded(written, side=side)
        assert lw.where(condition, a, b, out=out) is out
        assert_equal(out, np.where(condition, a, b))


def test_a_function_takes_a_post_of_its_own():
    x = small_integers(5, 7)
    assert_equal(lw.relu(x, post=lambda y: y - x), np.maximum(x, 0) - x)
    assert_equal(lw.reorder(x, post=lambda y: lw.relu(y, post=lambda r: r - y)), np.maximum(x, 0) - x)


@pytest.mark.parametrize(
    "operand",
    [
        True,
        3,
        np.float64(0.5),
        np.int8(3),
        [1, 2, 3],
        np.arange(3),
        np.arange(3) > 1,
        np.arange(3, dtype=">f8"),
    ],
    ids=repr,
)
def test_an_operand_of_any_real_type_acts_as_float32(operand):
    x = small_integers(4, 3)
    y = lw.reorder(x, post=lambda y: y * operand)
    assert y.dtype == np.float32
    assert_equal(y, x * np.asarray(operand, np.float32))


@pytest.mark.quick
def test_a_number_past_float32_is_infinite():
    assert_equal(lw.minimum(SPECIAL, 1e300), SPECIAL)


def test_as_many_operands_as_a_post_may_have():
    x, operands = small_integers(19), [small_integers(19, seed=seed) for seed in range(48)]
    assert_equal(lw.reorder(x, post=lambda y: sum(operands, y)), sum(operands, x))


def test_captured_values_are_current_and_cause_no_compilation(empty_cache):
    x, weight = small_integers(5, 7), small_integers(9, 7)

    def check_with(number, array):
        y = lw.linear(x, weight, post=lambda y: lw.clip(y * number + array, -number, 100))
        assert_equal(y, np.clip(x @ weight.T * number + array, -number, 100))

    check_with(3.0, small_integers(9))
    compiled = set(empty_cache.iterdir())
    for seed, number in enumerate([0, 1, -1, 2, 0.25, np.float32(7)]):
        check_with(number, small_integers(9, seed=seed))
    assert compiled and set(empty_cache.iterdir()) == compiled


def test_one_array_twice_is_not_mistaken_for_two_arrays():
    x, a, b = (small_integers(19, seed=seed) for seed in range(3))
    for first, second in ((a, a), (a, b), (b, b)):
        assert_equal(lw.reorder(x, post=lambda y, p=first, q=second: y * p + q), x * first + second)
