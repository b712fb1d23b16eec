"""Compares a function under `jit` with the same function outside it."""

import re
from unittest import mock

import numpy as np

import lanewise as lw
from lanewise.graph.passes import banding


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def assert_same_as_eager(function, *arguments, tolerance=1e-5):
    """Gives the names of the fused calls."""
    jitted = lw.jit(function)
    results = (each if isinstance(each, tuple) else (each,) for each in (jitted(*arguments), function(*arguments)))
    for got, expected in zip(*results, strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
        largest = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * largest)
    return re.findall(r"^\d+\. (.*)", jitted.explain(*arguments), re.MULTILINE)


def in_small_bands():
    """Arrays that a test can afford then count as large enough to run depth first."""
    return mock.patch.multiple(banding, _BAND_BYTES=2**14, _SHARED_CACHE=0, _FAR_BYTE=1e3, _MEETING=0)
