"""The element types, and their conversion rules stated without lanewise."""

import ml_dtypes
import numpy as np

f64, f32, f16, bf16 = np.float64, np.float32, np.float16, ml_dtypes.bfloat16
e4m3, e5m2, f4 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.float4_e2m1fn
s32, s8, u8, s4, u4 = np.int32, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4

FLOATS = (f64, f32, bf16, f16, e4m3, e5m2, f4)
INTEGERS = (s32, s8, u8, s4, u4)
DTYPES = (*FLOATS, *INTEGERS)


def name_of(dtype):
    """A test's id, for a type or for several."""
    if isinstance(dtype, tuple):
        return "-".join(map(name_of, dtype))
    return getattr(dtype, "__name__", str(dtype))


def is_integer(dtype):
    return "int" in np.dtype(dtype).name


def limits(dtype):
    return (ml_dtypes.iinfo if is_integer(dtype) else ml_dtypes.finfo)(dtype)


def every_value(dtype):
    """Of a type of up to 16 bits."""
    return np.arange(2 ** limits(dtype).bits, dtype=f"u{np.dtype(dtype).itemsize}").view(dtype)


@np.errstate(all="ignore")
def widened(values):
    return np.asarray(values).astype(f64)


@np.errstate(all="ignore")
def converted(values, dtype):
    """Some versions of ml_dtypes round a float64 twice, so it is only asked for what overflows or is exact."""
    values, info = widened(values), limits(dtype)
    if is_integer(dtype):
        return np.rint(np.nan_to_num(values).clip(info.min, info.max)).astype(np.int64).astype(dtype)
    last_place = np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant
    rounded = np.ldexp(np.rint(np.ldexp(values, -last_place)), last_place)
    return np.where(np.isnan(values), values, rounded).astype(dtype)


def promoted(*dtypes):
    """Of the factors of a product."""
    if is_integer(dtypes[0]):
        return s32
    return dtypes[0] if len(set(dtypes)) == 1 else f64 if f64 in dtypes else f32
