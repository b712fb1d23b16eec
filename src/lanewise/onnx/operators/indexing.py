"""Gathers and scatters. An index out of range is always an error.

Gather is native. The others are where their indices follow from constants and shapes, as in an assignment to a slice.
"""

import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.graph import Traced
from lanewise.onnx.nodes import known
from lanewise.onnx.operators.table import Value, checked_axis, only, operator

_REDUCTIONS = {"none": None, "add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _as_run(indices: Value, size: int) -> slice | None:
    """Consecutive indices, such as a sequence's positions, need only a view."""
    first = int(indices.flat[0]) if indices.size else -1
    end = first + indices.size
    return (
        slice(first, end) if first >= 0 and end <= size and (indices.ravel() == np.arange(first, end)).all() else None
    )


def take(x: Value, indices: Value, axis: int) -> Value:
    axis = checked_axis(axis, x.ndim)
    if isinstance(indices, np.ndarray) and indices.ndim == 0:
        return x[(*[slice(None)] * axis, int(indices), ...)]
    if isinstance(x, Traced) and isinstance(indices, np.ndarray) and (run := _as_run(indices, x.shape[axis])):
        return x[(*[slice(None)] * axis, run)].reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    is_traced = isinstance(x, Traced) or isinstance(indices, Traced)
    return lw.take(x, indices, axis) if is_traced else x.take(indices, axis)


@operator("Gather", "movement")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return take(x, indices, axis)


def _numbered(shape: tuple[int, ...], first: int = 0) -> Value:
    return np.arange(first, first + math.prod(shape)).reshape(shape)


def _rows(x: Value, axes: int) -> Value:
    return x.reshape(math.prod(x.shape[:axes]), *x.shape[axes:])


def _gathered(x: Value, index: tuple[Value, ...]) -> Value:
    if not isinstance(x, Traced):
        return x[index]
    return take(_rows(x, len(index)), np.asarray(_numbered(x.shape[: len(index)])[index]), 0)


def _element_index(x: Value, indices: Value, axis: int) -> tuple[Value, ...]:
    if indices.ndim != x.ndim:
        raise ValueError("the indices must have as many axes as the data")
    index = list(np.indices(indices.shape, sparse=True))
    index[checked_axis(axis, x.ndim)] = indices
    return tuple(index)


def _tuple_index(x: Value, indices: Value, batch_dims: int = 0) -> tuple[Value, ...]:
    if not 0 <= batch_dims < indices.ndim or indices.shape[:batch_dims] != x.shape[:batch_dims]:
        raise ValueError(f"batch_dims is {batch_dims}, which these shapes do not share")
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return (*batches, *(indices[..., n] for n in range(indices.shape[-1])))


@operator("GatherElements", "movement", indices=1)
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return _gathered(x, _element_index(x, known(indices), axis))


@operator("GatherND", "movement", indices=1)
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    if index := _tuple_index(x, known(indices), batch_dims):
        return _gathered(x, index)
    return np.broadcast_to(x, indices.shape[:-1] + x.shape)


def _scattered(x: Value, index: tuple[Value, ...], updates: Value, shape: tuple[int, ...], reduction: str) -> Value:
    if updates.shape != shape:
        raise ValueError(f"the updates must have the shape {list(shape)}")
    if isinstance(x, Traced) or isinstance(updates, Traced):  # each row of the result is looked up in either
        old, new = x.shape[: len(index)], shape[: len(shape) - x.ndim + len(index)]
        sources = _scattered(_numbered(old), index, _numbered(new, math.prod(old)), new, "none")
        return take(np.concatenate([_rows(x, len(old)), _rows(updates, len(new))]), sources, 0)
    result = x.copy()
    if not index:  # each update covers everything
        result, index = result[None], (np.zeros(shape[: len(shape) - x.ndim], np.intp),)
    if combine := _REDUCTIONS[reduction]:
        combine.at(result, index, updates)
    else:
        result[index] = updates
    return result.reshape(x.shape)


@operator("Scatter", "movement", indices=1)
@operator("ScatterElements", "numpy", reduction=_REDUCTIONS)
@operator("ScatterElements", "movement", indices=1, reduction=("none",))
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    return _scattered(x, _element_index(x, known(indices), axis), updates, indices.shape, reduction)


@operator("ScatterND", "numpy", reduction=_REDUCTIONS)
@operator("ScatterND", "movement", indices=1, reduction=("none",))
def scatter_nd(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _scattered(
        x, _tuple_index(x, known(indices)), updates, indices.shape[:-1] + x.shape[indices.shape[-1] :], reduction
    )


@operator("TensorScatter", "numpy", mode=("linear", "circular"))
def tensor_scatter(cache: Value, update: Value, starts: Value = None, *, axis: int = -2, mode: str = "linear") -> Value:
    axis = checked_axis(axis, cache.ndim)
    starts = np.zeros(len(cache), np.int64) if starts is None else starts
    if not axis or starts.shape != cache.shape[:1] or np.any(starts < 0):
        raise ValueError("each batch needs one write index that is not negative, along another axis")
    places = starts[:, None] + np.arange(update.shape[axis])
    places = places % cache.shape[axis] if mode == "circular" else places
    result = cache.copy()
    np.moveaxis(result, axis, 1)[np.arange(len(cache))[:, None], places] = np.moveaxis(update, axis, 1)
    return result


@operator("OneHot", "numpy", static="depth")
def one_hot(indices: Value, depth: Any, values: Value, *, axis: int = -1) -> Value:
    depth, axis = int(only(depth)), checked_axis(axis, indices.ndim + 1)
    indices = np.expand_dims(indices.astype(np.int64), axis)
    classes = np.arange(depth).reshape(depth, *[1] * (indices.ndim - axis - 1))
    off, on = values
    return np.where((indices == classes) | (indices == classes - depth), on, off)


@operator("Compress", "numpy")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    return np.compress(condition, x, axis)


@operator("NonZero", "numpy")
def non_zero(x: Value) -> Value:
    return np.argwhere(x).T


@operator("ReverseSequence", "numpy", batch_axis=(0, 1), time_axis=(0, 1))
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    x = np.moveaxis(x, (time_axis, batch_axis), (0, 1))
    if lengths.shape != x.shape[1:2] or np.any((lengths < 0) | (lengths > len(x))):
        raise IndexError(f"each batch needs one length from 0 to {len(x)}")
    steps = np.arange(len(x))[:, None]
    turned = x[np.where(steps < lengths, lengths - 1 - steps, steps), np.arange(len(lengths))]
    return np.moveaxis(turned, (0, 1), (time_axis, batch_axis))
