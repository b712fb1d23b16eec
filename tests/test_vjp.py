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
