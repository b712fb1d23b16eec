"""Reads shapes and indices as NumPy does."""

import math
import numbers
import operator
from typing import Any

from lanewise.api.arrays import ARRAYS
from lanewise.graph.nodes import Shape


def as_shape(given: Any) -> Shape:
    try:
        return tuple(map(operator.index, [given] if isinstance(given, numbers.Integral) else given))
    except TypeError:
        raise TypeError(f"shape must be a sequence of integers, not {given!r}") from None


def completed_shape(own: Shape, given: Any) -> Shape:
    """With any -1 worked out."""
    shape, size = as_shape(given), math.prod(own)
    if shape.count(-1) == 1 and all(shape):
        shape = tuple([size // -math.prod(shape) if each == -1 else each for each in shape])
    if math.prod(shape) != size or min(shape, default=0) < 0:
        raise ValueError(f"an array of shape {own} cannot be reshaped to {as_shape(given)}")
    return shape


def _spelled_out(index: Any, rank: int) -> list[Any]:
    """With an item for every axis."""
    items = list(index) if isinstance(index, tuple) else [index]
    ellipses = [place for place, item in enumerate(items) if item is ...]
    missing = rank - sum(item is not None and item is not ... for item in items)
    if missing < 0 or len(ellipses) > 1:
        raise IndexError(f"the index {index!r} does not suit an array with {rank} axes")
    place = ellipses[0] if ellipses else len(items)
    items[place : place + 1] = [slice(None)] * missing
    return items


def array_index(index: Any, rank: int) -> tuple[tuple[Any, ...], Any, int] | None:
    """If an item is an array: the index without it, that array, and its axis in what the rest leaves."""
    items = _spelled_out(index, rank)
    if not any(isinstance(item, (*ARRAYS, list)) for item in items):
        return None
    axis, *others = (place for place, item in enumerate(items) if item is not None and not isinstance(item, slice))
    if others:
        raise TypeError("the index of a traced array may hold one array among slices; index in several steps")
    return (*items[:axis], slice(None), *items[axis + 1 :]), items[axis], axis


def basic_index(index: Any, own: Shape) -> tuple[list[range], Shape]:
    """What is kept of each axis, and the shape of the result."""
    ranges: list[range] = []
    shape = []
    for item in _spelled_out(index, len(own)):
        if item is None:
            shape.append(1)
            continue
        whole = range(own[len(ranges)])
        if isinstance(item, slice):
            ranges.append(whole[item])
            shape.append(len(ranges[-1]))
        elif isinstance(item, bool) or not isinstance(item, numbers.Integral):
            raise TypeError(f"an index must be an integer, a slice, None or an array of integers, not {item!r}")
        elif not -len(whole) <= int(item) < len(whole):
            raise IndexError(f"index {item} is out of range for axis {len(ranges)} of shape {own}")
        else:
            ranges.append(whole[int(item) :][:1])
    return ranges, tuple(shape)
