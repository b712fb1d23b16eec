"""`vjp` itself: its arguments, its caches and its errors."""

import ml_dtypes
import numpy as np
import pytest
from support.gradients import check_gradients, normal, torch

import lanewise as lw


def perceptron(library, linear):
    def run(weights, x):
        hidden = library.tanh(linear(x, weights["first"], weights["bias"]))
        return {"y": hidden @ weights["second"], "parts": (hidden[:, 1::2], hidden[::-1, :3] * x[:, :1])}

    return run


@pytest.mark.parametrize("jit", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_nested_arguments_and_results(dtype, jit):
    shapes = {"first": (9, 5), "bias": (9,), "second": (9, 4), "unused": (2,)}
    weights = {name: normal(*shape, dtype=dtype) for name, shape in shapes.items()}
    ours = perceptron(lw, lw.linear)

    def flipped(weights, x):
        hidden = torch.tanh(torch.nn.functional.linear(x, weights["first"], weights["bias"]))
        return hidden @ weights["second"], hidden[:, 1::2], hidden.flip(0)[:, :3] * x[:, :1]

    gradients, _ = check_gradients(ours, flipped, weights, normal(6, 5, dtype=dtype), jit=jit)
    assert list(gradients) == list(weights)


def test_what_holds_no_floats_gets_none_and_none_stands_for_zeros():
    x = normal(4, 3)
    _, pullback = lw.vjp(lambda x, rows, factor: (lw.take(x, rows, 0) * factor, lw.exp(x)), x, np.array([1, 1]), 2.5)
    dx, *others = pullback((np.ones((2, 3), np.float32), None))
    assert others == [None, None]
    np.testing.assert_array_equal(dx, np.outer([0, 5, 0, 0], np.ones(3)))
    assert not pullback(None)[0].any()


def test_aux_is_returned_but_not_differentiated():
    x = normal(5)
    y, pullback, aux = lw.vjp(lambda x: (x * x, {"twice": x + x, "name": "square"}), x, has_aux=True)
    assert aux["name"] == "square"
    np.testing.assert_array_equal(aux["twice"], 2 * x)
    np.testing.assert_allclose(pullback(np.ones_like(y))[0], 2 * x)


def test_a_pullback_outlives_changes_to_the_arrays_and_later_calls():
    x = normal(5)
    y, pullback = lw.vjp(lambda x: lw.exp(x) * x, x)
    expected = np.exp(x) * (x + 1)
    x[:], y[:] = 7, 7
    lw.vjp(lambda x: lw.exp(x) * x, x)
    for _ in range(2):
        np.testing.assert_allclose(pullback(np.ones_like(y))[0], expected, rtol=1e-5)


def test_captured_arrays_and_numbers_are_read_anew():
    x, captured = normal(5), normal(5, seed=1)
    for factor in (2.0, 3.0, 3.0):
        captured += 1
        _, pullback = lw.vjp(lambda x: x * captured * factor, x)  # noqa: B023
        np.testing.assert_allclose(pullback(np.ones_like(x))[0], captured * factor, rtol=1e-6)


def test_a_jitted_function_is_traced_once():
    traces = []
    square = lw.jit(lambda x: traces.append(x) or x * x)
    for x in (normal(5), normal(5, seed=1)):
        np.testing.assert_allclose(lw.vjp(square, x)[1](np.ones_like(x))[0], 2 * x)
    assert len(traces) == 1


def test_a_gradient_has_the_layout_of_its_argument():
    x = normal(2, 5, 4, 3).transpose(0, 3, 1, 2)
    y, pullback = lw.vjp(lw.tanh, x)
    assert pullback(np.ones(y.shape, np.float32))[0].strides == x.strides


def test_gradients_share_no_memory():
    def run(a, b, c, d):
        return lw.softmax(lw.concat([a, b], 0) + lw.concat([c, d], 0))

    y, pullback = lw.vjp(run, normal(2), normal(5), normal(4), normal(3))
    a, b, c, d = pullback(np.arange(7, dtype=y.dtype))
    np.testing.assert_array_equal(np.concatenate([a, b]), np.concatenate([c, d]))
    assert not any(np.shares_memory(first, second) for first in (a, b) for second in (c, d))


def test_backward_steps_are_fused():
    def input_gradient(x, weight, dy):
        return lw.vjp(lambda x: lw.linear(lw.silu(x), weight), x)[1](dy)

    assert len(lw.jit(input_gradient).profile(normal(6, 5), normal(9, 5), normal(6, 9), repeats=1)) == 1


def test_second_derivatives():
    def ours(x, weight):
        y, pullback = lw.vjp(lambda x: lw.tanh(lw.linear(x, weight)).sum(), x)
        return pullback(np.ones((), y.dtype))[0]

    def theirs(x, weight):
        return torch.autograd.grad((x @ weight.T).tanh().sum(), x, create_graph=True)[0]

    check_gradients(ours, theirs, normal(6, 5), normal(9, 5))


def _pulled(dy):
    return lw.vjp(lambda x: {"y": (x, -x)}, normal(3))[1](dy)


def _twice(function, x):
    lw.vjp(lambda x: lw.vjp(function, x)[1](function(x)), x)


_ERRORS = [
    (TypeError, "must be callable", lambda: lw.vjp(normal(3), lw.relu)),
    (TypeError, "returned no array", lambda: lw.vjp(lambda x: None, normal(3))),
    (TypeError, "must return a pair", lambda: lw.vjp(lw.relu, normal(3), has_aux=True)),
    (
        TypeError,
        "quantize has no gradient",
        lambda: lw.vjp(lambda x: lw.dequantize(lw.quantize(x, np.int8, scale=0.5)), normal(3)),
    ),
    (TypeError, "has no gradient", lambda: _twice(lambda x: lw.max_pool(x, 2), normal(1, 1, 4))),
    (TypeError, "must be a dict", lambda: _pulled(normal(3))),
    (ValueError, "as its items", lambda: _pulled({"y": (None,)})),
    (ValueError, r"dy\['y'\]\[1\] has shape \(4,\)", lambda: _pulled({"y": (None, normal(4))})),
]


@pytest.mark.parametrize(("error", "message", "call"), _ERRORS, ids=[message for _, message, _ in _ERRORS])
def test_mistakes_are_named(error, message, call):
    with pytest.raises(error, match=message):
        call()
