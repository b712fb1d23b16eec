"""GridSample, as a weighted sum of lookups, and STFT, as a convolution."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators.table import Call, Value, only, operator

MAX_FRAME = 8192
_CUBIC = -0.75


def _reflected(place: Value, low: float, high: float) -> Value:
    period = 2 * (high - low)
    if not period:
        return place * 0
    turned = (place - low) - lw.floor((place - low) / period) * period
    return low + lw.minimum(turned, period - turned)


def _taps(place: Value, mode: str) -> list[tuple[Value, Value]]:
    """The positions that are read, and their weights."""
    if mode == "nearest":
        return [(lw.round(place), 1.0)]
    first = lw.floor(place)
    share = place - first
    if mode.endswith("linear"):
        return [(first, 1 - share), (first + 1, share)]
    near = [((_CUBIC + 2) * d - (_CUBIC + 3)) * d * d + 1 for d in (share, 1 - share)]
    far = [(((d - 5) * d + 8) * d - 4) * _CUBIC for d in (share + 1, 2 - share)]
    return [(first - 1, far[0]), (first, near[0]), (first + 1, near[1]), (first + 2, far[1])]


def _axis_taps(grid: Value, size: int, mode: str, padding: str, aligns: int) -> list[tuple[Value, Value, Value]]:
    """For each tap: an index in range, whether the tap is there, and its weight."""
    place = (grid + 1) / 2 * (size - 1) if aligns else ((grid + 1) * size - 1) / 2

    def padded(place: Value) -> Value:
        place = (
            _reflected(place, *((0, size - 1) if aligns else (-0.5, size - 0.5))) if padding == "reflection" else place
        )
        return place if padding == "zeros" else lw.clip(place, 0, size - 1)

    is_cubic = mode.endswith("cubic")
    taps = [
        (padded(tap) if is_cubic else tap, weight) for tap, weight in _taps(place if is_cubic else padded(place), mode)
    ]
    return [(index := lw.clip(tap, 0, size - 1), index == tap, weight) for tap, weight in taps]


@operator(
    "GridSample",
    mode=("linear", "bilinear", "nearest", "cubic", "bicubic"),
    padding_mode=("zeros", "border", "reflection"),
)
def grid_sample(
    x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    batch, channels, *sizes = x.shape
    if not 1 <= len(sizes) <= 3 or grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (batch, len(sizes)):
        raise ValueError("the grid must be [batch, places…, axes], for one to three axes")
    rows = np.moveaxis(x, 1, -1).reshape(batch * math.prod(sizes), channels)
    if len(rows) >= 2**31:
        raise ValueError("the input has 2³¹ pixels or more")
    real = np.float64 if grid.dtype == np.float64 else np.float32
    grid = grid.astype(real)
    axes = [
        _axis_taps(grid[..., -1 - n, None], size, mode, padding_mode, align_corners) for n, size in enumerate(sizes)
    ]
    terms = []
    for corner in itertools.product(*axes):
        indices, are_there, weights = zip(*corner, strict=True)
        row = np.arange(batch, dtype=np.float64).reshape(batch, *[1] * (x.ndim - 1))
        for index, size in zip(indices, sizes, strict=True):
            row = row * size + index.astype(np.float64)
        term = lw.take(rows, lw.reorder(row, np.int32)[..., 0], 0) * functools.reduce(
            np.multiply, weights, np.ones((), real)
        )
        terms.append(lw.where(functools.reduce(np.logical_and, are_there), term, 0))
    return np.moveaxis(functools.reduce(np.add, terms).astype(x.dtype), -1, 1)


def _lacks_frame(call: Call) -> str:
    return "" if len(call.types) > 2 else "with neither a window nor a frame length"


@operator("STFT", of={types.FLOAT, "tensor(double)"}, static="step length", declines=_lacks_frame)
def short_time_transform(x: Value, step: Any, window: Value = None, length: Any = None, *, onesided: int = 1) -> Value:
    length = len(window) if length is None else only(length)
    if not 1 <= length <= MAX_FRAME:
        raise ValueError(f"a frame has {length} samples; the limit is {MAX_FRAME}")
    x = x[..., None] if x.ndim == 2 else x
    bins = length // 2 + 1 if onesided else length
    angles = np.outer(np.arange(bins), np.arange(length)) % length * (2 * np.pi / length)
    cos, sin = np.cos(angles), np.sin(angles)
    waves = np.array([[cos, sin], [-sin, cos]], x.dtype).transpose(2, 0, 1, 3)[:, :, : x.shape[-1]]
    weight = waves.reshape(2 * bins, -1, length)
    y = lw.conv(x.swapaxes(1, 2), weight if window is None else lw.mul(weight, window), stride=only(step))
    return y.swapaxes(1, 2).reshape(len(y), y.shape[2], bins, 2)
