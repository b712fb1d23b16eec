"""ONNX's QuantizeLinear and DequantizeLinear in NumPy, and quantised arrays to try them on."""

from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st

import lanewise as lw
from support.arrays import guarded
from support.dtypes import converted, e4m3, e5m2, f4, f32, is_integer, limits, s4, s8, u4, u8, widened
from support.strategies import one_of

QUANTIZED = (s8, u8, s4, u4, e4m3, e5m2, f4)


class Scheme(NamedTuple):
    dtype: Any
    axis: int | None = None
    group_size: int | None = None
    has_zero_point: bool = False

    def options(self, shape, reach=2.0, seed=0):
        """Random scales and zero points, with which the type spans about as far as `reach`."""
        if self.group_size:
            sizes = list(shape)
            sizes[self.axis] = -(-shape[self.axis] // self.group_size)
        else:
            sizes = [] if self.axis is None else [shape[self.axis]]
        random, info = np.random.default_rng([seed, *shape]), limits(self.dtype)
        options = {"axis": self.axis, "group_size": self.group_size}
        options["scale"] = np.asarray(random.uniform(0.5, 1.5, sizes) * reach / float(info.max), f32)
        if self.has_zero_point and is_integer(self.dtype):
            options["zero_point"] = random.integers(info.min, info.max, sizes, endpoint=True)
        return options

    def random(self, form, side="end", seed=0):
        """Over the type's whole range, and beside a guard page."""
        info = limits(self.dtype)
        values = np.random.default_rng([seed, *form.shape]).uniform(float(info.min), float(info.max), form.shape)
        stored = guarded(form._replace(dtype=self.dtype), converted(values, self.dtype), side)
        return lw.Quantized(stored, **self.options(form.shape, seed=seed))


@st.composite
def schemes(draw, rank, dtypes=QUANTIZED):
    axis = draw(st.none() | st.integers(-rank, rank - 1)) if rank else None
    group_size = None if axis is None else draw(one_of(None, None, 1, 4, 16, 32))
    return Scheme(draw(one_of(*dtypes)), axis, group_size, draw(st.booleans()))


def spread(parameter, shape, axis=None, group_size=None):
    """A scale or a zero point for each element."""
    parameter = np.asarray(parameter)
    if axis is None or not parameter.ndim:
        return parameter
    if group_size:
        return parameter.take(np.arange(shape[axis]) // group_size, axis)
    return parameter.reshape(-1, *[1] * (len(shape) - 1 - axis % len(shape)))


def real_values(q):
    """In float64, and so exact."""
    if not isinstance(q, lw.Quantized):
        return widened(q)
    scale, zero_point = (spread(each, q.shape, q.axis, q.group_size) for each in (q.scale, q.zero_point))
    return np.asarray((widened(q.values) - zero_point) * widened(scale))


@np.errstate(all="ignore")
def quantized_values(x, dtype, scale, zero_point=0, axis=None, group_size=None):
    """The quotient is taken in float32, unless `x` is float64."""
    scale, zero_point = (spread(each, x.shape, axis, group_size) for each in (scale, zero_point))
    quotient, largest = widened(x / scale.astype(f32)), float(limits(dtype).max)
    return converted(np.rint(quotient) + zero_point if is_integer(dtype) else quotient.clip(-largest, largest), dtype)
