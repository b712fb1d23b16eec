"""Gradients of `reduce`, softmax and `take`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise.api import elementwise
from lanewise.api.arrays import as_array
from lanewise.api.dispatch import Post, call_function
from lanewise.api.elementwise import sign, where
from lanewise.api.functions import reorder
from lanewise.api.normalization import reduce
from lanewise.api.taking import checked_lookup
from lanewise.core.expression import Expression
from lanewise.primitives.folding import Measure
from lanewise.primitives.group_gradients import GroupMap
from lanewise.primitives.take import ScatterAdd


def _axes(axis: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """An array without axes counts as having one."""
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, max(rank, 1), "axis")
    return tuple(sorted(axes)) if rank else ()


def _each(array: Any) -> Expression:
    """Inside `post`, so that what is computed from this array alone is fused too."""
    return Expression("operand", (array,))


def softmax_gradient(dy: Any, y: Any, axis: int = -1, *, is_log: bool = False, post: Post | None = None) -> Any:
    """From the result of `softmax`, or of `log_softmax`."""
    measure = Measure("log_softmax gradient" if is_log else "softmax gradient")
    operator = GroupMap(("y", "dy"), measure, _axes(axis, as_array("y", y).ndim))
    return call_function(operator, (y, dy), None, post, None, None)


def _extreme_gradient(dy: Any, x: Any, y: Any, axes: tuple[int, ...], post: Post | None = None) -> Any:
    """Ties share it evenly."""
    return call_function(
        GroupMap(("x", "y", "dy"), Measure("extreme gradient"), axes), (x, y, dy), None, post, None, None
    )


def _product_gradient(dy: Any, x: Any, axes: tuple[int, ...], wide: Any) -> Any:
    """The product of the others is that of all that are not zero, less the element itself, unless another is zero."""
    factors = reorder(x, post=lambda x: where(x == 0, 1, x))
    product = reduce(factors, "prod", axes, keepdims=True, dtype=wide, post=lambda product: product * dy)
    count = math.prod(x.shape[axis] for axis in axes)
    zeros = reduce(x, "norm", axes, p=0, keepdims=True, dtype=np.float64, post=lambda others: count - others)
    zeros = reorder(zeros, wide)
    return reorder(
        x, post=lambda x: where(x == 0, where(_each(zeros) == 1, product, 0), where(_each(zeros) == 0, product / x, 0))
    )


def _norm_gradient(dy: Any, x: Any, y: Any, axes: tuple[int, ...], p: float) -> Any:
    """It is zero where x or the norm is."""
    if math.isinf(p):
        return _extreme_gradient(dy, elementwise.abs(x), y, axes, lambda shared: shared * sign(_each(x)))
    if p in (0, 1):
        return reorder(x, post=lambda x: sign(x) * dy if p else 0.0)
    if p == 2:
        scale = reorder(y, post=lambda y: where(y == 0, 0, dy / y))
        return reorder(x, post=lambda x: x * scale)
    return reorder(x, post=lambda x: where((x == 0) | (_each(y) == 0), 0, sign(x) * (abs(x) / y) ** (p - 1) * dy))


def reduce_gradient(dy: Any, x: Any, y: Any, operation: str, axis: Any = None, *, p: float = 2) -> Any:
    """Of `y = reduce(x, operation, axis, p=p)`. For a sum or a mean it is a broadcast view."""
    x = as_array("x", x)
    axes, wide = _axes(axis, x.ndim), np.float64 if x.dtype == np.float64 else np.float32
    kept = [1 if each in axes else size for each, size in enumerate(x.shape)]
    dy, count = as_array("dy", dy).reshape(kept), max(1, math.prod(x.shape[each] for each in axes))
    if operation in ("sum", "mean"):
        return np.broadcast_to(dy if operation == "sum" else elementwise.div(dy, count), x.shape)
    if operation == "var":
        mean = reduce(x, "mean", axes, keepdims=True, dtype=wide)
        scale = elementwise.mul(dy, 2 / count, dtype=wide)
        return reorder(x, post=lambda x: (x - mean) * scale)
    if operation == "prod":
        return _product_gradient(dy, x, axes, wide)
    y = as_array("y", y).reshape(kept)
    if operation in ("min", "max"):
        return _extreme_gradient(dy, x, y, axes)
    if operation != "norm":
        raise ValueError(f"operation is {operation!r}; it must be one that reduce takes")
    return _norm_gradient(dy, x, y, axes, p)


def take_gradient(dy: Any, indices: Any, shape: Sequence[int], axis: int = 0, *, dtype: Any = None) -> Any:
    """Of the array of this shape that `take` read. Equal indices add up in their order."""
    indices, axis = checked_lookup(tuple(shape), indices, axis)
    return call_function(ScatterAdd(axis, shape[axis]), (dy, indices), None, None, dtype, None)
