"""Elementwise functions. They work on arrays, with NumPy's broadcasting, and inside `post`."""

from __future__ import annotations

import functools
import numbers
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from lanewise.api.arrays import Array, as_array, as_operand, dtype_of, numpy_dtype
from lanewise.api.dispatch import Post, call_function, checked_post
from lanewise.core import expression
from lanewise.core.dtypes import ARITHMETIC, CONVERTIBLE, promote, require
from lanewise.core.expression import Expression, apply
from lanewise.primitives.reorder import Reorder

__all__ = ["clip", "maximum", "minimum", "relu", "where"]

_COPY = Reorder()


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real)


def _result_dtype(values: list[Any]) -> np.dtype[Any]:
    """NumPy's promotion, in which a number follows the arrays of its kind."""
    dtypes = [dtype_of(value.dtype) for value in values if not _is_number(value)]
    if all(dtype in ARITHMETIC for dtype in dtypes):
        return numpy_dtype(promote(dtypes))
    promoted = np.result_type(*(value.item() if isinstance(value, np.generic) else value for value in values))
    require("the arguments' common type", dtype_of(promoted), CONVERTIBLE)
    return promoted


def _evaluate(formula: Callable[..., Any], arguments: dict[str, Any], post: Post | None, dtype: Any, out: Any) -> Any:
    def whole(*values: Any) -> Any:
        return formula(*values) if post is None else checked_post(post)(formula(*values))

    values = list(arguments.values())
    if any(isinstance(value, Expression) for value in values):
        if out is not None or dtype is not None:
            raise TypeError("out and dtype have no meaning inside post; give them to the outer call")
        return whole(*values)

    arrays = {
        place: as_array(name, value)
        for place, (name, value) in enumerate(arguments.items())
        if not (value is None and name in ("min", "max")) and (place == 0 or not _is_number(value))
    }
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{list(arguments)[place]} {array.shape}" for place, array in arrays.items())
        raise ValueError(f"the shapes do not broadcast: {shapes}") from None
    counted = [n for n, name in enumerate(arguments) if name != "condition" and values[n] is not None]
    # The largest array streams through the kernel and gives its layout. The others are operands.
    main = max(arrays, key=lambda place: (arrays[place].size, list(arguments)[place] != "condition"))
    source = as_operand(arrays[main])
    if dtype is None:
        dtype = _result_dtype([v if _is_number(v) else arrays[n] for n, v in enumerate(values) if n in counted])
    source = source if source.shape == shape else np.broadcast_to(source, shape)
    before, after = values[:main], values[main + 1 :]
    return call_function(_COPY, (source,), None, lambda y: whole(*before, y, *after), dtype, out)


def relu(x: Any, *, post: Post | None = None, dtype: DTypeLike | None = None, out: Array | None = None) -> Any:
    """`x` where it is positive or NaN, and zero elsewhere."""
    return _evaluate(functools.partial(apply, "relu"), {"x": x}, post, dtype, out)


def clip(
    x: Any,
    min: Any = None,
    max: Any = None,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """`x` held between two bounds, either of which may be None. NaN stays NaN."""
    return _evaluate(expression.clip, {"x": x, "min": min, "max": max}, post, dtype, out)


def maximum(
    a: Any, b: Any, *, post: Post | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Any:
    """The larger of each pair, or NaN if either is."""
    return _evaluate(functools.partial(apply, "maximum"), {"a": a, "b": b}, post, dtype, out)


def minimum(
    a: Any, b: Any, *, post: Post | None = None, dtype: DTypeLike | None = None, out: Array | None = None
) -> Any:
    """The smaller of each pair, or NaN if either is."""
    return _evaluate(functools.partial(apply, "minimum"), {"a": a, "b": b}, post, dtype, out)


def where(
    condition: Any,
    a: Any,
    b: Any,
    *,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """`a` where the condition holds, and `b` elsewhere."""
    return _evaluate(functools.partial(apply, "where"), {"condition": condition, "a": a, "b": b}, post, dtype, out)
