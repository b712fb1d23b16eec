"""Fourier transforms, as products with a table of waves."""

from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators.table import Call, Value, checked_axis, only, operator

MAX_FRAME = 8192
_REALS = types.tensors("float double")


def _waves(results: int, samples: int, period: int, dtype: Any, sign: int = 1) -> Value:
    """[result, its real or imaginary part, the sample's part, sample]"""
    if not 1 <= period <= MAX_FRAME:
        raise ValueError(f"a frame has {period} samples; the limit is {MAX_FRAME}")
    angles = np.arange(period) * (sign * 2 * np.pi / period)
    cos, sin = (np.round(each(angles), 15) for each in (np.cos, np.sin))  # so that zeros are exact
    turns = np.outer(np.arange(results), np.arange(samples)) % period
    return np.array([[cos, sin], [-sin, cos]], dtype)[:, :, turns].transpose(2, 0, 1, 3)


def _complex_inverse(call: Call) -> str:
    """The standard's example demands the rounding errors of one FFT, where the exact result is zero."""
    return "with inverse=1 and onesided=0" if call.options.get("inverse") and not call.options.get("onesided") else ""


@operator("DFT", of=_REALS, static="length axis", declines=_complex_inverse, since=20)
def transform(x: Value, length: Any = None, axis: Any = -2, *, inverse: int = 0, onesided: int = 0) -> Value:
    axis = checked_axis(-2 if axis is None else only(axis), x.ndim)
    if axis == x.ndim - 1 or x.shape[-1] not in (1, 2):
        raise ValueError("the last axis must hold real and imaginary parts, and another must be transformed")
    x, to_real = np.moveaxis(x, axis, -1), inverse and onesided
    period = only(length) if length is not None else 2 * x.shape[-1] - 2 if to_real else x.shape[-1]
    x = x[..., : period // 2 + 1 if to_real else period]
    *batch, parts, samples = x.shape
    waves = _waves(
        period // 2 + 1 if onesided and not inverse else period, samples, period, x.dtype, -1 if inverse else 1
    )
    if to_real:  # all but the first and the middle bin stand for their mirror images too
        waves = waves[:, :1] * np.where(2 * np.arange(samples) % period, 2, 1).astype(x.dtype)
    weight = waves[:, :, :parts] / period if inverse else waves[:, :, :parts]
    y = lw.linear(x.reshape(*batch, parts * samples), weight.reshape(len(weight) * weight.shape[1], parts * samples))
    return np.moveaxis(y.reshape(*batch, *weight.shape[:2]), -2, axis)


@operator("DFT", of=_REALS, static="length", declines=_complex_inverse, until=19)
def old_transform(x: Value, length: Any = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0) -> Value:
    return transform(x, length, axis, inverse=inverse, onesided=onesided)


def _lacks_frame(call: Call) -> str:
    return "" if len(call.types) > 2 else "with neither a window nor a frame length"


@operator("STFT", of=_REALS, static="step length", declines=_lacks_frame)
def short_time_transform(x: Value, step: Any, window: Value = None, length: Any = None, *, onesided: int = 1) -> Value:
    length = len(window) if length is None else only(length)
    x = x[..., None] if x.ndim == 2 else x
    bins = length // 2 + 1 if onesided else length
    weight = _waves(bins, length, length, x.dtype)[:, :, : x.shape[-1]].reshape(2 * bins, -1, length)
    y = lw.conv(x.swapaxes(1, 2), weight if window is None else lw.mul(weight, window), stride=only(step))
    return y.swapaxes(1, 2).reshape(len(y), y.shape[2], bins, 2)
