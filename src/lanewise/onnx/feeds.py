"""A model's inputs and outputs as users see them, and the checks on what is fed."""

from typing import Any, NamedTuple

import numpy as np
import onnx

from lanewise.api.arrays import Array, as_array
from lanewise.onnx import types


class NodeArg(NamedTuple):
    """As in ONNX Runtime. A size is a number, a name or None."""

    name: str
    type: str
    shape: list[int | str | None]


def declared_shape(declared: onnx.ValueInfoProto) -> list[int | str | None] | None:
    """None if even the rank is free."""
    tensor = declared.type.tensor_type
    if not tensor.HasField("shape"):
        return None
    return [
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else size.dim_param or None
        for size in tensor.shape.dim
    ]


class Input:
    def __init__(self, declared: onnx.ValueInfoProto, kind: str) -> None:
        self.name, self.shape, self.is_sequence = declared.name, declared_shape(declared), kind.startswith("seq(")
        self.dtype = types.numpy_type(types.CODES[types.element(kind) if self.is_sequence else kind])
        self._title = f"the input {self.name!r}"
        self._fixed = [(axis, size) for axis, size in enumerate(self.shape or ()) if isinstance(size, int)]

    def checked(self, value: Any) -> Any:
        if not self.is_sequence:
            return self._array(value)
        if not isinstance(value, list | tuple):
            raise TypeError(f"{self._title} must be a list of {self.dtype} arrays, not {type(value).__name__}")
        return list(map(self._array, value))

    def _array(self, value: Any) -> Array:
        array = as_array(self._title, value)
        if type(value) in (list, tuple, int, float, bool):
            array = self._from_python(value, array)
        if array.dtype != self.dtype:
            raise TypeError(f"{self._title} is {array.dtype}, but the model takes {self.dtype}; convert it with astype")
        shape = array.shape
        if self.shape is not None and (len(shape) != len(self.shape) or any(shape[n] != s for n, s in self._fixed)):
            wanted = ", ".join("?" if size is None else str(size) for size in self.shape)
            raise ValueError(f"{self._title} has shape {list(shape)}, but the model takes [{wanted}]")
        return array

    def _from_python(self, value: Any, rounded: Array) -> Array:
        """Python's numbers have no type of their own, and take the model's if it holds them."""
        with np.errstate(all="ignore"):
            array = np.asarray(value).astype(self.dtype)
        if self.dtype.kind in "biu" and not np.array_equal(array, rounded):
            raise ValueError(f"{self._title} holds a number that is no {self.dtype}")
        return array
