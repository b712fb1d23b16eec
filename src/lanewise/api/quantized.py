"""Arrays of narrow elements, with the scales and zero points that say what they stand for."""

from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array, Symbolic, as_array, dtype_of, numpy_dtype, private_copy
from lanewise.api.preparation import ScalePlaces
from lanewise.core.dtypes import INT32, QUANTIZED, DType, require
from lanewise.core.expression import Expression
from lanewise.core.scales import check_scale_shape
from lanewise.core.window import MAX_WINDOW_VALUE, integer


class Scales(NamedTuple):
    """Checked copies. `arrays` are the scale and any zero point, as kernels read them."""

    arrays: tuple[Array, ...]
    axis: int | None
    group_size: int | None

    def places(self, first: int) -> ScalePlaces:
        return ScalePlaces(first, first + 1 if len(self.arrays) > 1 else None, self.axis, self.group_size)

    def equals(self, other: Scales) -> bool:
        return self.places(0) == other.places(0) and all(map(np.array_equal, self.arrays, other.arrays))


def checked_grouping(axis: Any, group_size: Any) -> tuple[int | None, int | None]:
    size = None if group_size is None else integer("group_size", group_size)
    if axis is None:
        return None if size is None else -1, size
    return integer("axis", axis, least=-MAX_WINDOW_VALUE), size


def checked_scales(dtype: DType, scale: Any, zero_point: Any, axis: Any, group_size: Any) -> Scales:
    axis, group_size = checked_grouping(axis, group_size)
    with np.errstate(over="ignore"):
        scales = as_array("scale", scale).astype(np.float32)
    is_known = not isinstance(scales, Symbolic)
    if is_known and scales.size and not 0 < scales.min() <= scales.max() < np.inf:
        bad = scales[~((scales > 0) & (scales < np.inf))].flat[0]
        raise ValueError(f"scale holds {bad}; as float32, each must be positive and finite")
    if axis is None and scales.size != 1:
        raise ValueError(f"scale has shape {scales.shape}; give one scale, or with axis= one for each index of an axis")
    if group_size is None and (axis is None or scales.shape[axis:][:1] == (scales.size,)):  # as keepdims leaves them
        scales = scales.reshape(() if axis is None else -1)
    if scales.ndim == 0 and group_size is None:
        axis = None
    if is_known:
        scales.flags.writeable = False
    if zero_point is None or (type(zero_point) is int and not zero_point):
        return Scales((scales,), axis, group_size)
    return Scales((scales, *_checked_zero_points(dtype, zero_point, scales.shape)), axis, group_size)


def _checked_zero_points(dtype: DType, zero_point: Any, shape: tuple[int, ...]) -> list[Array]:
    """None if all are zero."""
    given = as_array("zero_point", zero_point)
    if given.size != 1 and given.squeeze().shape != tuple(size for size in shape if size != 1):
        raise ValueError(
            f"zero_point has shape {given.shape}; it must be one number, or have the scale's shape {shape}"
        )
    if isinstance(given, Symbolic):
        return [np.broadcast_to(given.astype(numpy_dtype(dtype)).reshape(shape if given.size != 1 else ()), shape)]
    given = given.astype(np.float64)
    low, high = (0, 0) if dtype.kind == "float" else dtype.integer_range
    is_valid = (low <= given) & (given <= high) & (given == np.rint(given))
    if not is_valid.all():
        allowed = f"a whole number from {low} to {high}" if high else "0"
        raise ValueError(f"zero_point holds {given[~is_valid].flat[0]:g}; for {dtype.name} it must be {allowed}")
    stored = np.empty(shape, numpy_dtype(dtype))
    stored[...] = given.astype(np.int64).reshape(shape if given.size != 1 else ())
    return [stored] * bool(given.any())


class Quantized:
    """Stands for the float32 array `(values - zero_point) * scale`, as in ONNX.

    There is one scale, or with `axis` one for each index of that axis. With `group_size` too, `scale` has the shape
    of `values`, but one entry for each group along the axis. `values` is shared; the scale and zero point are copied.
    """

    __slots__ = ("_values", "scales")

    def __init__(
        self,
        values: ArrayLike,
        scale: ArrayLike,
        zero_point: ArrayLike = 0,
        axis: int | None = None,
        group_size: int | None = None,
    ) -> None:
        readable = as_array("values", values)
        require("values", dtype_of(readable.dtype), QUANTIZED)
        self._values = np.asarray(values) if isinstance(values, np.ndarray) else readable
        self.scales = checked_scales(dtype_of(readable.dtype), scale, zero_point, axis, group_size)
        check_scale_shape(self.shape, self.scale.shape, self.axis, self.group_size)

    @classmethod
    def of(cls, values: Array, scales: Scales) -> Quantized:
        """From parts that are known to fit."""
        made = cls.__new__(cls)
        made._values, made.scales = values, scales
        return made

    @property
    def values(self) -> Array:
        return self._values

    @property
    def scale(self) -> Array:
        return self.scales.arrays[0]

    @property
    def zero_point(self) -> Array:
        """As int32, with the scale's shape."""
        stored = self.scales.arrays[1:]
        return stored[0].astype(np.int32) if stored else np.zeros(self.scale.shape, numpy_dtype(INT32))

    @property
    def axis(self) -> int | None:
        return self.scales.axis

    @property
    def group_size(self) -> int | None:
        return self.scales.group_size

    @property
    def shape(self) -> tuple[int, ...]:
        return self._values.shape

    @property
    def ndim(self) -> int:
        return self._values.ndim

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._values.dtype

    def __len__(self) -> int:
        return len(self._values)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        from lanewise.api.quantization import dequantize  # which needs this module

        if copy is False:
            raise ValueError("an array of real values cannot share the memory of a Quantized; allow a copy")
        real: Array = dequantize(self, dtype=dtype)
        return real

    def __reduce__(self) -> tuple[Any, ...]:
        return Quantized, (private_copy(self._values), self.scale, self.zero_point, self.axis, self.group_size)

    def __repr__(self) -> str:
        grouping = "".join(f", {name}={value}" for name, value in self.scales._asdict().items() if type(value) is int)
        return f"<Quantized {self.dtype} {self.shape}{grouping}>"


class ResultQuantization(NamedTuple):
    """With no scales they are computed, and `later(result, out=…)` takes a pass of its own."""

    dtype: DType
    scales: Scales | None
    later: Callable[..., Quantized]

    def values_of(self, out: Any) -> Any:
        if not isinstance(out, Quantized):
            return out
        if self.scales is not out.scales and not (self.scales and self.scales.equals(out.scales)):
            raise ValueError("out is a Quantized whose scale or zero point is not the result's; pass out.values")
        return out.values

    def wrap(self, values: Array, out: Any) -> Quantized:
        assert self.scales
        return out if isinstance(out, Quantized) else Quantized.of(values, self.scales)


class Quantizing:
    """What `quantize` gives inside `post`."""

    def __init__(self, real: Expression, quantization: ResultQuantization) -> None:
        self.real, self.quantization = real, quantization

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("quantize must be the last step of post")

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __neg__ = __array__


def split_quantized(name: str, value: Any) -> tuple[Array, Scales | None]:
    return (
        (as_array(name, value.values), value.scales) if isinstance(value, Quantized) else (as_array(name, value), None)
    )
