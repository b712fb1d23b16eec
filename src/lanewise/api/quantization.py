"""From real values to a `Quantized`, and back."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array, Symbolic, as_array, as_operand, asked_dtype, numpy_dtype
from lanewise.api.dispatch import Post, call_function, checked_post
from lanewise.api.quantized import Quantized, Quantizing, ResultQuantization, checked_grouping, checked_scales
from lanewise.core.dtypes import QUANTIZED, DType, require
from lanewise.core.expression import Expression
from lanewise.core.scales import scale_shape
from lanewise.primitives.reorder import Reorder

_COPY = Reorder()


def quantize(
    x: Any,
    dtype: DTypeLike,
    *,
    scale: ArrayLike | None = None,
    zero_point: ArrayLike | None = None,
    axis: int | None = None,
    group_size: int | None = None,
    out: Array | Quantized | None = None,
) -> Any:
    """A `Quantized` of `saturate(round_half_even(x / scale) + zero_point)`. It may be the last step of `post`.

    With no `scale`, the range of `x` decides: it is centred on zero for a signed or float type, and an unsigned type
    gets a zero point.
    """
    narrow = asked_dtype(np.dtype(None) if dtype is None else dtype)
    assert narrow
    require("dtype", narrow, QUANTIZED)
    axis, group_size = checked_grouping(axis, group_size)
    if isinstance(x, Expression):
        if out is not None:
            raise TypeError("out has no meaning inside post; give it to the outer call")
        later = functools.partial(quantize, dtype=dtype, zero_point=zero_point, axis=axis, group_size=group_size)
        scales = None if scale is None else checked_scales(narrow, scale, zero_point, axis, group_size)
        return Quantizing(x, ResultQuantization(narrow, scales, later))
    x = as_operand(as_array("x", x))
    if scale is None:
        scale, zero_point = _fitting_scales(*_ranges(x, axis, group_size), narrow, zero_point)
    step = functools.partial(
        quantize, dtype=dtype, scale=scale, zero_point=zero_point, axis=axis, group_size=group_size
    )
    return call_function(_COPY, (x,), None, step, None, out)


def dequantize(q: Any, *, post: Post | None = None, dtype: DTypeLike | None = None, out: Array | None = None) -> Any:
    """`(q.values - q.zero_point) * q.scale`, in float32 unless `dtype` says otherwise."""
    if isinstance(q, Expression):  # a layer's further argument is real by the time that post sees it
        return q if post is None else checked_post(post)(q)
    if not isinstance(q, Quantized):
        raise TypeError(f"q must be a lanewise.Quantized, not {type(q).__name__}")
    return call_function(_COPY, (q,), None, post, dtype, out)


def _ranges(x: Array, axis: int | None, group_size: int | None) -> tuple[Array, Array]:
    """The least and the largest value that each scale serves, with 0 between them."""
    shape = scale_shape(x.shape, axis, group_size)
    if not x.size:
        return np.zeros(shape), np.zeros(shape)
    x = x if x.dtype in (np.float32, np.float64) else call_function(_COPY, (x,), None, None, np.float32, None)
    is_traced = isinstance(x, Symbolic)
    if axis is None or group_size is None:
        others = tuple(each for each in range(x.ndim) if axis is None or each != axis % x.ndim)
        low, high = x.min(others), x.max(others)
    elif is_traced:
        low, high = (_of_groups(x, axis % x.ndim, group_size, operation) for operation in ("min", "max"))
    else:
        starts = np.arange(0, x.shape[axis], group_size)
        low, high = np.minimum.reduceat(x, starts, axis), np.maximum.reduceat(x, starts, axis)
    if not (is_traced or (np.isfinite(low).all() and np.isfinite(high).all())):
        raise ValueError("x holds a NaN or an infinity, so no scale follows from its range; give scale=")
    return np.minimum(low.astype(np.float64), 0), np.maximum(high.astype(np.float64), 0)


def _of_groups(x: Array, axis: int, size: int, operation: str) -> Array:
    padded = np.pad(x, [(0, -length % size * (each == axis)) for each, length in enumerate(x.shape)])
    grouped = padded.reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])
    return getattr(grouped, operation)(axis + 1)  # type: ignore[no-any-return]


def _fitting_scales(low: Array, high: Array, dtype: DType, zero_point: Any) -> tuple[Array, Any]:
    if zero_point is not None:
        unit = checked_scales(dtype, np.ones(low.shape), zero_point, 0, 1)
        given = Quantized.of(np.empty(0, numpy_dtype(dtype)), unit).zero_point.astype(np.float64)
        lowest = 0 if dtype.kind == "unsigned" else -dtype.largest
        below, above = given - lowest, dtype.largest - given
        wanted = np.maximum(-low / np.where(below > 0, below, np.inf), high / np.where(above > 0, above, np.inf))
    else:
        wanted = (high - low if dtype.kind == "unsigned" else np.maximum(high, -low)) / dtype.largest
    scale = np.where(wanted > 0, np.clip(wanted, np.finfo(np.float32).tiny, np.finfo(np.float32).max), 1)
    scale = scale.astype(np.float32)
    if zero_point is None and dtype.kind == "unsigned":
        zero_point = np.minimum(np.rint(-low / scale), dtype.largest)
    return scale, zero_point
