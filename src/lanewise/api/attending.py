"""Fused attention."""

import contextlib
import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array
from lanewise.api.dispatch import Post, call_function
from lanewise.api.operators import flag
from lanewise.api.shortcuts import with_shortcut
from lanewise.primitives.attention import ScaledDotProduct

__all__ = ["attention"]


@with_shortcut
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: float | None = None,
    post: Post | None = None,
    dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Any:
    """`softmax(q @ kᵀ * scale + mask) @ v`, for arrays of `[batch, heads, length, size]`.

    A boolean mask is True where a query sees a key. With `is_causal`, query `i` sees keys 0 to `i`. `k` and `v` may
    have fewer heads than `q`, each of which then serves a group of neighbouring heads. `scale` defaults to `1 / √size`.
    """
    return call_function(*read_attention(q, k, v, mask, is_causal, scale), None, post, dtype, out)


def read_attention(
    q: Any, k: Any, v: Any, mask: Any, is_causal: Any, scale: Any
) -> tuple[ScaledDotProduct, tuple[Any, ...]]:
    """The operator, and its arguments."""
    operator = ScaledDotProduct(mask is not None, flag("is_causal", is_causal), _checked_scale(scale))
    return operator, (q, k, v) if mask is None else (q, k, v, _keeping_truths(mask))


def _checked_scale(scale: Any) -> float | None:
    if scale is None:
        return None
    if not isinstance(scale, numbers.Real) or isinstance(scale, bool):
        raise TypeError(f"scale must be a number or None, not {scale!r}")
    if not math.isfinite(scale):
        raise ValueError(f"scale is {scale}; it must be finite")
    return float(scale)


def _keeping_truths(mask: Any) -> Any:
    """Python's own truths would count as the numbers 0 and 1, and be added to the scores."""
    if type(mask) in (list, tuple, bool):
        with contextlib.suppress(ValueError):  # the call itself names a ragged mask
            if (array := np.asarray(mask)).dtype == np.bool_:
                return array
    return mask
