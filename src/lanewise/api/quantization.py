"""From real values to a `Quantized`, and back."""

import functools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array, as_array, as_operand, asked_dtype
from lanewise.api.calibration import fitting_scales
from lanewise.api.dispatch import Post, call_function, checked_post
from lanewise.api.quantized import Quantized, Quantizing, ResultQuantization, checked_grouping, checked_scales
from lanewise.core.dtypes import QUANTIZED, require
from lanewise.core.expression import Expression
from lanewise.primitives.reorder import Reorder

__all__ = ["Quantized", "dequantize", "quantize"]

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
        scale, zero_point = fitting_scales(x, narrow, zero_point, axis, group_size)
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
