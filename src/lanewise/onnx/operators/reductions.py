"""Reductions and running totals."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators.shapes import narrow
from lanewise.onnx.operators.table import Ints, Value, checked_axis, listed, only, operator

Axes = tuple[int, ...]
Reduction = Callable[[Value, Axes, bool], Value]


def _of_floats(operation: str, empty: float) -> Reduction:
    def reduce(x: Value, axes: Axes, keepdims: bool) -> Value:
        if not x.size:  # ONNX defines even the largest of nothing
            return np.full(np.add.reduce(np.empty(x.shape), axes, keepdims=keepdims).shape, empty, x.dtype)
        return lw.reduce(x, operation, axes, keepdims=keepdims) if axes else x

    return reduce


def _of_integers(combine: np.ufunc) -> Reduction:
    def reduce(x: Value, axes: Axes, keepdims: bool) -> Value:
        start = combine.identity
        if start is None:
            limits = (False, True) if x.dtype == np.bool_ else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
            start = limits[combine is np.minimum]
        return combine.reduce(x, axes, x.dtype, keepdims=keepdims, initial=start)

    return reduce


def _l2_norm(x: Value, axes: Axes, keepdims: bool) -> Value:
    return lw.reduce(x, "norm", axes, keepdims=keepdims) if axes else abs(x)


def _reduce(
    reduce: Reduction, x: Value, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0
) -> Value:
    chosen = {checked_axis(axis, x.ndim) for axis in ([] if axes is None else listed(axes))}
    return reduce(x, tuple(sorted(chosen) if chosen or noop_with_empty_axes else range(x.ndim)), bool(keepdims))


_REDUCTIONS: dict[str, tuple[Reduction, np.ufunc | None]] = {
    "ReduceSum": (_of_floats("sum", 0), np.add),
    "ReduceProd": (_of_floats("prod", 1), np.multiply),
    "ReduceMax": (_of_floats("max", -np.inf), np.maximum),
    "ReduceMin": (_of_floats("min", np.inf), np.minimum),
    "ReduceMean": (_of_floats("mean", np.nan), None),
    "ReduceL2": (_l2_norm, None),
}
for _name, (_native, _exact) in _REDUCTIONS.items():
    operator(_name, static="axes")(functools.partial(_reduce, _native))
    if _exact:
        _add = operator(_name, "numpy", static="axes", of=types.INTEGERS | {types.BOOL})
        _add(functools.partial(_reduce, _of_integers(_exact)))


def _running(combine: np.ufunc, x: Value, axis: Any, *, exclusive: int = 0, reverse: int = 0) -> Value:
    axis = checked_axis(only(axis), x.ndim)
    x = np.flip(x, axis) if reverse else x
    if exclusive and x.size:
        x = np.insert(narrow(x, axis, slice(-1)), 0, combine.identity, axis)
    totals = combine.accumulate(x, axis, x.dtype)
    return np.flip(totals, axis) if reverse else totals


operator("CumSum", "numpy", static="axis")(functools.partial(_running, np.add))
operator("CumProd", "numpy", static="axis")(functools.partial(_running, np.multiply))
