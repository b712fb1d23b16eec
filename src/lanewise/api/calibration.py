"""Computes scales and zero points from the range of an array."""

from typing import Any

import numpy as np

from lanewise.api.arrays import Array, Symbolic, numpy_dtype
from lanewise.api.normalization import reduce
from lanewise.api.quantized import Quantized, checked_scales
from lanewise.core.dtypes import DType
from lanewise.core.scales import scale_shape

_FLOAT32 = np.finfo(np.float32)


def fitting_scales(
    x: Array, dtype: DType, zero_point: Any, axis: int | None, group_size: int | None
) -> tuple[Array, Any]:
    low, high = (_extremes(x, operation, axis, group_size) for operation in ("min", "max"))
    if not isinstance(x, Symbolic) and not (np.isfinite(low).all() and np.isfinite(high).all()):
        raise ValueError("x holds a NaN or an infinity, so no scale follows from its range; give scale=")
    below, above = -np.minimum(low, 0), np.maximum(high, 0)
    if zero_point is not None:
        unit = checked_scales(dtype, np.ones(low.shape), zero_point, 0, 1)
        given = Quantized.of(np.empty(0, numpy_dtype(dtype)), unit).zero_point.astype(np.float64)
        codes = given + dtype.largest * (dtype.kind != "unsigned"), dtype.largest - given
        wanted = np.maximum(*(side / np.where(n > 0, n, np.inf) for side, n in zip((below, above), codes, strict=True)))
    else:
        wanted = (above + below if dtype.kind == "unsigned" else np.maximum(above, below)) / dtype.largest
    scale = np.where(wanted > 0, np.clip(wanted, _FLOAT32.tiny, _FLOAT32.max), 1).astype(np.float32)
    if zero_point is None and dtype.kind == "unsigned":
        zero_point = np.minimum(np.rint(below / scale), dtype.largest)
    return scale, zero_point


def _extremes(x: Array, operation: str, axis: int | None, group_size: int | None) -> Array:
    """Of the values that each scale serves."""
    shape = scale_shape(x.shape, axis, group_size)
    if not x.size:
        return np.zeros(shape)
    if axis is None or group_size is None:
        others = [each for each in range(x.ndim) if axis is None or each != axis % x.ndim]
        return (reduce(x, operation, others) if others else x).astype(np.float64)
    lines = np.moveaxis(x, axis, -1)
    whole, rest = np.split(lines, [x.shape[axis] // group_size * group_size], -1)
    parts = [whole.reshape(*lines.shape[:-1], -1, group_size)] if whole.size else []
    parts += [rest[..., None, :]] if rest.size else []
    return np.moveaxis(np.concatenate([reduce(part, operation, -1) for part in parts], -1), -1, axis).astype(np.float64)
