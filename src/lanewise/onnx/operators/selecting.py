"""Operators that give positions: of the largest values, the distinct ones, and the best boxes."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.onnx.operators.shapes import flatten, narrow
from lanewise.onnx.operators.table import Value, checked_axis, only, operator


def _position(
    find: Callable[..., Value], x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Value:
    if select_last_index:
        return x.shape[axis] - 1 - find(np.flip(x, axis), axis, keepdims=bool(keepdims))
    return find(x, axis, keepdims=bool(keepdims))


operator("ArgMax", "numpy")(functools.partial(_position, np.argmax))
operator("ArgMin", "numpy")(functools.partial(_position, np.argmin))


@operator("Hardmax", "numpy", since=13)
def hardmax(x: Value, *, axis: int = -1) -> Value:
    result = np.zeros(x.shape, x.dtype)
    if x.size:
        np.put_along_axis(result, np.argmax(x, axis, keepdims=True), 1, axis)
    return result


@operator("Hardmax", "numpy", until=12)
def flat_hardmax(x: Value, *, axis: int = 1) -> Value:
    return hardmax(flatten(x, axis=axis)).reshape(x.shape)


@operator("TopK", "numpy", static="k", outputs=2)
def top_k(x: Value, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Value:
    axis = checked_axis(axis, x.ndim)
    if not 0 <= (k := only(k)) <= x.shape[axis]:
        raise ValueError(f"k is {k}, but the axis has {x.shape[axis]} values")
    keys = x if not largest else ~x if x.dtype.kind in "iu" else -x
    positions = narrow(np.argsort(keys, axis, kind="stable"), axis, slice(k))
    return np.take_along_axis(x, positions, axis), positions


@operator("Unique", "numpy", outputs=4)
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> Value:
    values, firsts, inverse, counts = np.unique(x, True, True, True, axis)
    order = np.arange(len(firsts)) if sorted else np.argsort(firsts)
    return values.take(order, axis or 0), firsts[order], np.argsort(order)[inverse.reshape(-1)], counts[order]


@operator("NonMaxSuppression", "numpy", static="limit")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    limit: Any = None,
    overlap: Value = None,
    least: Value = None,
    *,
    center_point_box: int = 0,
) -> Value:
    if boxes.shape != (len(scores), scores.shape[-1], 4) or scores.ndim != 3:
        raise ValueError("the boxes must be [batch, count, 4], and the scores [batch, classes, count]")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    lows, highs = np.minimum(first, second), np.maximum(first, second)
    areas, chosen = np.prod(highs - lows, -1), []
    for batch, kind in np.ndindex(scores.shape[:2]):
        low, high, area, score = lows[batch], highs[batch], areas[batch], scores[batch, kind]
        rest = np.flatnonzero(score > (-np.inf if least is None else least.reshape(())))
        rest = rest[np.argsort(-score[rest], kind="stable")]
        for _ in range(only(limit) or 0):
            if not rest.size:
                break
            best, rest = rest[0], rest[1:]
            chosen.append((batch, kind, best))
            shared = np.prod(np.maximum(np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest]), 0), -1)
            rest = rest[
                ~(shared / (area[best] + area[rest] - shared) > (0 if overlap is None else overlap.reshape(())))
            ]
    return np.array(chosen, np.int64).reshape(-1, 3)
