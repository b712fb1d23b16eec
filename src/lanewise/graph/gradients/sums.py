"""Adds up the gradients that reach one node: whole ones, broadcast ones, and those of its slices."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.api.arrays import numpy_dtype
from lanewise.api.normalization import reduce
from lanewise.api.resampling import concat
from lanewise.core.dtypes import ARITHMETIC, FLOAT32, DType, promote
from lanewise.graph.nodes import Node, Shape
from lanewise.graph.traced import Traced, node_of


class Part(NamedTuple):
    """The gradient of some elements."""

    ranges: tuple[range, ...]
    values: Any


def zeros(shape: Shape, dtype: Any) -> Any:
    return Traced(node_of(np.zeros((), dtype))).broadcast_to(shape)


def gradient_dtype(dtype: DType) -> DType:
    return dtype if dtype in ARITHMETIC else FLOAT32


def unbroadcast(gradient: Any, node: Node) -> Any:
    """Sums over the axes that the node was broadcast along."""
    if gradient.shape == node.shape:
        return gradient
    padded = (1,) * (gradient.ndim - len(node.shape)) + node.shape
    axes = [axis for axis, size in enumerate(padded) if size != gradient.shape[axis]]
    dtype = numpy_dtype(gradient_dtype(node.dtype))
    return (reduce(gradient, "sum", axes, dtype=dtype) if axes else gradient).reshape(node.shape)


def part_of(view: Node, gradient: Any) -> Part:
    """From the gradient of a slice."""
    pairs = zip(view.detail, view.shape, strict=True)
    ranges = [range(start, start + step * size, step) for (start, step), size in pairs]
    forwards = tuple(slice(None, None, 1 if each.step > 0 else -1) for each in ranges)
    return Part(tuple(each[way] for each, way in zip(ranges, forwards, strict=True)), gradient[forwards])


def _resized(array: Any, axis: int, *sizes: int) -> Shape:
    return (*array.shape[:axis], *sizes, *array.shape[axis + 1 :])


def _spread(values: Any, axis: int, step: int) -> Any:
    """With zeros between neighbours along an axis."""
    size = values.shape[axis]
    if step == 1 or size == 1:
        return values
    gaps = zeros(_resized(values, axis, size, step - 1), values.dtype)
    spread = concat([values.reshape(_resized(values, axis, size, 1)), gaps], axis + 1)
    return spread.reshape(_resized(values, axis, size * step))[(*[slice(None)] * axis, slice((size - 1) * step + 1))]


def _joined(parts: Sequence[Part], axis: int, size: int) -> list[Part]:
    """Parts that differ only along an axis, as few arrays that span all of it."""
    rows: list[tuple[list[Any], int]] = []
    like = parts[0].values
    for ranges, values in sorted(parts, key=lambda part: part.ranges[axis].start):
        own = ranges[axis]
        place = next((place for place, (_, end) in enumerate(rows) if end <= own.start), None)
        pieces, end = ([], 0) if place is None else rows.pop(place)
        pieces += zeros(_resized(like, axis, own.start - end), like.dtype), _spread(values, axis, own.step)
        rows.append((pieces, own[-1] + 1))
    whole = (*parts[0].ranges[:axis], range(size), *parts[0].ranges[axis + 1 :])
    filled = [[*pieces, zeros(_resized(like, axis, size - end), like.dtype)] for pieces, end in rows]
    kept = [[piece for piece in pieces if piece.size] for pieces in filled]
    return [Part(whole, concat(pieces, axis) if len(pieces) > 1 else pieces[0]) for pieces in kept]


def total(node: Node, wholes: Sequence[Any], parts: Sequence[Part]) -> Any:
    """None if nothing reaches the node. Slices that do not overlap are written side by side, with no sum."""
    parts = [part for part in parts if part.values.size]
    for axis in reversed(range(len(node.shape) if parts else 0)):
        alike: dict[Any, list[Part]] = {}
        for part in parts:
            alike.setdefault((part.ranges[:axis], part.ranges[axis + 1 :]), []).append(part)
        parts = [joined for each in alike.values() for joined in _joined(each, axis, node.shape[axis])]
    terms = [*wholes, *(part.values for part in parts)]
    if not terms:
        return None
    dtype = numpy_dtype(promote(term.node.dtype for term in terms))
    return functools.reduce(lambda a, b: a + b, [term.astype(dtype) for term in terms])
