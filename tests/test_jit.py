"""`jit` gives what the same calls give outside it."""

import pickle
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from support.graphs import assert_same_as_eager, normal

import lanewise as lw
from lanewise.graph import compile_graph, constant, lazy_constant, placeholder

X = normal(2, 8, 6, 6)
WEIGHT, BIAS = normal(16, 8, 3, 3, seed=1), normal(16, seed=2)
Pair = namedtuple("Pair", "first second")


@lw.jit
def doubled(x):
    return x + x


def test_layers_and_functions_with_a_residual():
    first = lw.Conv(WEIGHT, BIAS, padding=1, post=lw.relu)
    second = lw.Conv(normal(16, 16, 1, 1), post=lambda y, skip: lw.relu(y + skip))

    def model(x):
        y = first(x)
        return lw.linear(lw.max_pool(second(y, y), 2).reshape(len(x), -1), normal(5, 144))

    assert_same_as_eager(model, X)


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_a_result_has_the_layout_that_it_has_outside_jit(order):
    x = X.transpose(order).copy().transpose(np.argsort(order))
    assert lw.jit(lambda x: lw.conv(x, WEIGHT) * 2)(x).strides == lw.conv(x, WEIGHT).strides


@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[1, ::-2, None, ..., 1:4],
        lambda x: x[:, 5:2],
        lambda x: x[-1, -1, -1, -1],
        lambda x: x.transpose(0, 2, 3, 1).reshape(-1, 24).T,
        lambda x: np.broadcast_to(x[:, :1], (3, 2, 4, 6, 6)).reshape(6, -1),
        lambda x: np.moveaxis(np.expand_dims(x, (0, -1)), 2, -1).squeeze(),
        lambda x: np.stack(np.split(np.flip(x, (1, 2)), 2, axis=1), axis=-1),
        lambda x: np.pad(x, ((0, 0), (1, 0), (0, 0), (2, 3)), constant_values=7),
        lambda x: x[:, [3, -1, 3]],
        lambda x: x.view(np.int32),
    ],
)
def test_views_are_numpys(view):
    assert np.array_equal(lw.jit(view)(X), view(X))


def test_arguments_and_results_may_nest_and_results_are_arrays_of_their_own():
    def function(arrays, scale, *, named):
        total = arrays["a"] + arrays["b"][0] * scale
        return {"twice": [total, total], "pair": Pair(named, BIAS), "static": ("text", None)}

    result = lw.jit(function)({"a": X, "b": (X,)}, 2, named=X)
    (total, again), pair = result["twice"], result["pair"]
    assert np.array_equal(total, 3 * X) and np.array_equal(again, total) and not np.shares_memory(total, again)
    assert np.array_equal(pair.first, X) and not np.shares_memory(pair.first, X)
    assert np.array_equal(pair.second, BIAS) and result["static"] == ("text", None)


def test_a_repeated_call_notices_any_change_in_its_arguments():
    def step(x, state, scale=1.0, shift=0.0):
        h, c = state.values() if isinstance(state, dict) else state
        return x * scale + shift, (h - c, x), {"kind": type(state).__name__}

    x, h, c, jitted = normal(3), normal(3, seed=1), normal(3, seed=2), lw.jit(step)
    calls = [
        ((x, (h, c)), {}),
        ((x, [h, c]), {}),
        ((x, {"h": h, "c": c}), {}),
        ((x, {"c": c, "h": h}), {}),
        ((x, (h, c), 2.0), {}),
        ((x, (h, c), 3.0), {}),
        ((x, (h, c)), {"scale": 3.0}),
        ((x, (h, c)), {"shift": 3.0}),
        ((x, (h, c)), {"shift": h}),
        ((x[:2], (h, 1.0)), {"shift": h[:2]}),
    ]
    for positional, named in calls:
        first, second = (jitted(*positional, **named) for _ in range(2))
        np.testing.assert_equal([first, second], [step(*positional, **named)] * 2)
        assert not np.shares_memory(first[1][0], second[1][0])


def test_it_traces_once_for_each_kind_of_arguments():
    traces = []
    function = lw.jit(lambda x, factor: traces.append(x.shape) or x * factor)
    for x, factor in [(X, 0.0), (X + 1, 0.0), (X[:1], 0.0), (X, -0.0), (X[::-1], 0.0), (X.astype(">f4"), 0.0)]:
        assert function(x, factor).tobytes() == (x * factor).astype("f4").tobytes()
    assert len(traces) == 4


def test_a_captured_array_is_copied_when_it_is_traced():
    bias = np.ones(6, np.float32)
    function = lw.jit(lambda x: x + bias)
    function(X)
    bias += 1
    assert np.array_equal(function(X), X + 1)
    assert np.array_equal(function(X[:1]), X[:1] + 2)


def test_specialisations_share_packed_weights_and_load_them_once():
    loads, matrix = [], normal(32, 6)
    weight = lazy_constant(matrix.shape, matrix.dtype, lambda: loads.append(1) or matrix.copy())
    function = lw.jit(lambda x: lw.linear(x, weight * 2))
    for x in (X, X[:1]):
        np.testing.assert_allclose(function(x), 2 * x @ matrix.T, atol=1e-5)
    assert loads == [1]


@pytest.mark.parametrize("dtype", ["i2", "u2", "u4", "i8", "u8", "?"])
def test_any_integer_converts(dtype):
    limits = (0, 1) if dtype == "?" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    x = np.array([*limits, 0, 1, limits[0] // 3, limits[1] // 3], dtype)
    assert np.array_equal(lw.jit(lambda x: x.astype(np.float64))(x), x.astype(np.float64))


def test_a_conversion_rounds_even_between_fused_operations():
    for narrow in (ml_dtypes.bfloat16, np.int8):
        result = lw.jit(lambda x, narrow=narrow: (x * 50).astype(narrow).astype(np.float32) + 1)(X)
        assert np.array_equal(result, lw.reorder(X * 50, narrow).astype(np.float32) + 1)


def test_truths():
    def function(x):
        inside = (x > -1) & ~(x >= 1)
        return inside, np.where(inside, x, 0), (x > 0).astype(np.float32) + (x > 1).astype(np.float32)

    for got, expected in zip(lw.jit(function)(X), function(X), strict=True):
        assert got.dtype == expected.dtype and np.array_equal(got, expected)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
@pytest.mark.parametrize("run", [lambda f: f, lw.jit])
def test_take_checks_its_indices(run, dtype):
    look_up = run(lambda indices: lw.take(X, indices, 1))
    indices = np.array([[7, -8], [0, 3]], dtype)
    assert np.array_equal(look_up(indices), X[:, indices])
    for stray in (8, -9, np.iinfo(dtype).max, np.iinfo(dtype).min):
        indices[1, 0] = stray
        with pytest.raises(IndexError, match=f"indices holds {stray}.*from -8 to 7"):
            look_up(indices)


def test_quantized_arguments_and_results():
    weight = lw.quantize(WEIGHT, np.int8, axis=0)

    def function(q):
        return lw.conv(q, weight, BIAS, post=lambda y: lw.quantize(y, np.uint8, scale=0.1, zero_point=100))

    q = lw.quantize(X, np.uint8)
    assert np.array_equal(np.asarray(lw.jit(function)(q)), np.asarray(function(q)))


@pytest.mark.parametrize("options", [{}, {"axis": 1, "group_size": 3}])
def test_scales_computed_from_the_input(options):
    got, expected = lw.jit(lambda x: lw.quantize(x, np.uint8, **options))(X), lw.quantize(X, np.uint8, **options)
    for part in ("values", "scale", "zero_point"):
        assert np.array_equal(getattr(got, part), getattr(expected, part))


def test_a_jitted_function_inside_another_is_part_of_it():
    assert lw.jit(lambda x: lw.relu(doubled(x))).explain(X).startswith("1. add + relu\n")


def test_pickles_and_threads():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    function = pickle.loads(pickle.dumps(lw.jit(lw.Conv(WEIGHT, BIAS, post=lw.relu))))
    model = lw.jit(lambda x: lw.max_pool(function(x), 2))
    inputs = [X[: 1 + index % 2] * index for index in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, list(pool.map(model, inputs)), map(model, inputs)))


def test_a_graph_without_jit_and_its_profile():
    x = placeholder(X)
    compiled = compile_graph([x], [lw.relu(lw.conv(x, constant(WEIGHT)))])
    (step,) = compiled.profile(X, repeats=1)
    assert (step.name, step.multiply_adds) == ("Convolution + relu", 2 * 16 * 8 * 9 * 16)
    with pytest.raises(ValueError, match="forms"):
        compiled(X[:1])


LEAKED = placeholder(X)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, TypeError, "no values while jit traces"),
        (lambda x: np.asarray(x), TypeError, "no values while jit traces"),
        (lambda x: np.sort(x), TypeError, "cannot trace numpy.sort"),
        (lambda x: lw.relu(x, out=X.copy()), TypeError, "out has no meaning"),
        (lambda x: x + x[:, :3], ValueError, "do not broadcast"),
        (lambda x: x.reshape(5, -1), ValueError, "cannot be reshaped"),
        (lambda x: x[2], IndexError, "out of range"),
        (lambda x: lw.conv(x, WEIGHT[:, :3]), ValueError, "channels"),
        (lambda x: lw.reorder(x, layout="nChw8c"), TypeError, "blocked"),
        (lambda x: x + LEAKED, ValueError, "another trace"),
        (lambda x: {1, 2}, TypeError, "the result is set"),
    ],
)
def test_mistakes_are_named(function, error, message):
    with pytest.raises(error, match=message):
        lw.jit(function)(X)


def test_an_empty_result_with_huge_axes_is_refused():
    with pytest.raises(MemoryError, match="past the limit"):
        lw.jit(lambda x: x.reshape(0, 2**40, 2**40))(np.zeros(0, np.float32))
