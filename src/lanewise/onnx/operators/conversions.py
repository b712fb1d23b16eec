"""Casts."""

import ml_dtypes
import numpy as np

from lanewise.onnx import types
from lanewise.onnx.operators.table import Call, Value, operator, type_option

_NATIVE_SOURCES = types.FLOATS | types.QUANTIZED | types.tensors("int64 bool")
_NATIVE_TARGETS = [types.CODES[name] for name in (*types.FLOATS, types.BOOL)]
_ALL_TARGETS = [types.CODES[name] for name in types.TENSORS]
_SATURATING = types.tensors("float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz")
_target = type_option("to")


def _unless_same(call: Call) -> str:
    return "" if list(call.types) == _target(call) else "to another type"


@operator("Cast", "movement", gives=_target, declines=_unless_same)
def idle_cast(x: Value, *, to: int, saturate: int = 1) -> Value:
    return x


@operator("Cast", of=_NATIVE_SOURCES, gives=_target, to=_NATIVE_TARGETS)
def cast(x: Value, *, to: int, saturate: int = 1) -> Value:
    return x.astype(types.numpy_type(to))


@operator("Cast", "numpy", gives=_target, to=_ALL_TARGETS)
def narrowing_cast(x: Value, *, to: int, saturate: int = 1) -> Value:
    """ONNX cuts toward zero and wraps, where lanewise's conversions round and saturate."""
    dtype = types.numpy_type(to)
    if x.dtype.type.__module__ == "ml_dtypes":  # its types do not all convert into each other
        x = x.astype(np.int8 if "int" in x.dtype.name else np.float32)
    if saturate and types.tensor_type(to) in _SATURATING:
        largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
        x = np.clip(x.astype(np.float64), -largest, largest)
    return x.astype(dtype)


@operator("BitCast", "numpy", gives=_target, to=_ALL_TARGETS)
def bit_cast(x: Value, *, to: int) -> Value:
    if (dtype := types.numpy_type(to)).itemsize != x.dtype.itemsize:
        raise ValueError(f"{dtype} has another width")
    return x.view(dtype)
