"""Operators that make a tensor from a few numbers."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.onnx import types
from lanewise.onnx.operators.table import Call, Ints, Value, listed, operator, type_option

_ZERO = np.zeros((), np.float32)
_FLOAT_CODE = types.CODES[types.FLOAT]


def _filling_type(call: Call) -> list[str]:
    return [types.array_type(call.options.get("value", _ZERO).dtype)]


@operator("ConstantOfShape", "numpy", static="shape", gives=_filling_type)
def constant_of_shape(shape: Ints, *, value: Value = _ZERO) -> Value:
    return np.broadcast_to(value.reshape(()), listed(shape))


@operator("Range", "numpy")
def range_of(start: Value, limit: Value, delta: Value) -> Value:
    first, last, step = start.item(), limit.item(), delta.item()
    if start.dtype.kind == "i":
        return (first + np.arange(-((first - last) // step)) * step).astype(start.dtype)
    return (first + np.arange(math.ceil((last - first) / step)) * step).astype(start.dtype)


@operator("EyeLike", "shape", gives=type_option("dtype"))
def eye_like(x: Value, *, dtype: int = 0, k: int = 0) -> Value:
    rows, columns = x.shape
    return np.eye(rows, columns, k, types.numpy_type(dtype) if dtype else x.dtype)


@functools.lru_cache(maxsize=256)
def _seeded(seed: float) -> np.random.Generator:
    """Kept, so that each call draws new numbers."""
    return np.random.default_rng(abs(hash(seed)))


def _drawn(draw: Callable[[np.random.Generator], Any], seed: float | None, dtype: Any) -> Value:
    return np.asarray(draw(np.random.default_rng() if seed is None else _seeded(seed)), dtype)


@operator("RandomNormal", "impure", gives=type_option("dtype", types.FLOAT))
def normal(
    *, shape: Ints, dtype: int = _FLOAT_CODE, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return _drawn(lambda generator: generator.normal(mean, scale, shape), seed, types.numpy_type(dtype))


@operator("RandomNormalLike", "impure", gives=type_option("dtype"))
def normal_like(x: Value, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None) -> Value:
    return normal(
        shape=x.shape, dtype=dtype or types.CODES[types.array_type(x.dtype)], mean=mean, scale=scale, seed=seed
    )


@operator("RandomUniform", "impure", gives=type_option("dtype", types.FLOAT))
def uniform(
    *, shape: Ints, dtype: int = _FLOAT_CODE, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Value:
    return _drawn(lambda generator: generator.uniform(low, high, shape), seed, types.numpy_type(dtype))
