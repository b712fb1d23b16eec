"""Compares the gradients of `lw.vjp` with those that PyTorch computes in float64."""

import os

import ml_dtypes
import numpy as np
import pytest

import lanewise as lw
from lanewise.graph.structure import flatten, rebuild

if os.environ.get("CI"):
    import torch
else:
    torch = pytest.importorskip("torch")

TOLERANCES = {np.float64: 1e-11, np.float32: 2e-5, ml_dtypes.bfloat16: 3e-2, np.float16: 4e-3}


def normal(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)


def leaves(value):
    arrays = []
    return flatten(value, "value", arrays, []), arrays


def _is_float(array):
    return array.dtype.type in TOLERANCES


def _tensor(array):
    return torch.tensor(np.array(array, np.float64 if _is_float(array) else None), requires_grad=_is_float(array))


def _tensors_in(value):
    if isinstance(value, dict | tuple | list):
        return [each for part in (value.values() if isinstance(value, dict) else value) for each in _tensors_in(part)]
    return [value]


def assert_near(found, exact, tolerance, name, least_scale=1e-3):
    """The error is measured against the largest exact value."""
    assert found.shape == exact.shape, name
    scale = np.abs(exact[np.isfinite(exact)]).max(initial=least_scale)
    np.testing.assert_allclose(found.astype(np.float64), exact, rtol=0, atol=tolerance * scale, err_msg=name)


def check_gradients(ours, theirs, *arguments, tolerance=None, least_scale=1e-3, jit=False, seed=0):
    """Checks the result and every gradient on the current target, and gives the gradients.

    `theirs` is the same function in PyTorch. Arguments and results may be nested. With `jit`, both passes are one call.
    """
    structure, arrays = leaves(arguments)
    tensors = list(map(_tensor, arrays))
    exact = _tensors_in(theirs(*rebuild(structure, iter(tensors))))
    y, pullback = lw.vjp(ours, *arguments)
    results, outputs = leaves(y)
    random = np.random.default_rng(seed)
    cotangents = [np.empty_like(each) for each in outputs]
    for each in cotangents:
        each[...] = random.standard_normal(each.shape)
    dy = rebuild(results, iter(cotangents))
    if jit:
        gradients = lw.jit(lambda arguments, dy: lw.vjp(ours, *arguments)[1](dy))(arguments, dy)
    else:
        gradients = pullback(dy)

    floats = [(array, tensor) for array, tensor in zip(arrays, tensors, strict=True) if _is_float(array)]
    tolerance = tolerance or max(TOLERANCES[each.dtype.type] for each in (*arrays, *outputs) if _is_float(each))
    loss = sum((each * _tensor(weights).detach()).sum() for each, weights in zip(exact, cotangents, strict=True))
    if loss.requires_grad:
        loss.backward()
    for place, (found, each) in enumerate(zip(outputs, exact, strict=True)):
        assert_near(found, each.detach().numpy(), tolerance, f"result {place}", least_scale)
    for place, (found, (array, tensor)) in enumerate(zip(leaves(gradients)[1], floats, strict=True)):
        assert found.dtype == array.dtype
        expected = np.zeros(array.shape) if tensor.grad is None else tensor.grad.numpy()
        assert_near(found, expected, tolerance, f"gradient {place}", least_scale)
    return gradients
