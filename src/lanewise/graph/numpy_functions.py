"""The NumPy functions that take traced arrays."""

import itertools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from lanewise.api import elementwise
from lanewise.api.arrays import Symbolic
from lanewise.api.functions import matmul
from lanewise.api.resampling import concat
from lanewise.api.taking import take
from lanewise.core.expression import Expression

__all__ = ["call", "take"]


def _expand_dims(a: Any, axis: Any) -> Any:
    rank = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, sizes = normalize_axis_tuple(axis, rank), iter(a.shape)
    return a.reshape([1 if each in new else next(sizes) for each in range(rank)])


def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    moved = dict(zip(normalize_axis_tuple(destination, a.ndim), normalize_axis_tuple(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return a.transpose([moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


def _flip(m: Any, axis: Any = None) -> Any:
    flipped = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in flipped else 1) for each in range(m.ndim))]


def _split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    axis, cuts = normalize_axis_index(axis, ary.ndim), indices_or_sections
    if isinstance(cuts, numbers.Integral):
        if cuts < 1 or ary.shape[axis] % cuts:
            raise ValueError(f"axis {axis} of shape {ary.shape} does not split into {cuts} equal parts")
        cuts = [ary.shape[axis] // cuts * part for part in range(1, int(cuts))]
    return [ary[(*[slice(None)] * axis, slice(*ends))] for ends in itertools.pairwise([0, *cuts, None])]


def _pad(array: Any, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Any:
    widths = np.broadcast_to(pad_width, (array.ndim, 2))
    if mode != "constant" or np.ndim(constant_values) or (widths < 0).any():
        raise ValueError("a traced array can be padded only with one constant, by widths that are not negative")
    filling = np.asarray(constant_values).astype(array.dtype)
    for axis, pair in enumerate(widths.tolist()):
        before, after = (np.broadcast_to(filling, (*array.shape[:axis], n, *array.shape[axis + 1 :])) for n in pair)
        array = concat([before, array, after], axis) if any(pair) else array
    return array


def _method(name: str) -> Callable[..., Any]:
    return lambda array, *arguments, **options: getattr(array, name)(*arguments, **options)


def _either_way(name: str) -> Callable[..., Any]:
    """NumPy's own operator would only come back here."""
    return lambda a, b: getattr(a, f"__{name}__")(b) if isinstance(a, Symbolic) else getattr(b, f"__r{name}__")(a)


_SAME_NAMES = "ceil clip cos erf exp expm1 floor log log1p maximum minimum reciprocal round sign sin sqrt square tanh"
_METHODS = "astype broadcast_to copy max mean min prod ravel squeeze sum swapaxes var"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(elementwise, name) for name in (*_SAME_NAMES.split(), "trunc", "where")},
    **{name: _method(name) for name in _METHODS.split()},
    **{f"{kind}_{name}": _either_way(name) for kind in ("logical", "bitwise") for name in ("and", "or", "xor")},
    "add": _either_way("add"),
    "subtract": _either_way("sub"),
    "multiply": _either_way("mul"),
    "divide": _either_way("truediv"),
    "power": elementwise.pow,
    "negative": elementwise.neg,
    "absolute": elementwise.abs,
    "rint": elementwise.round,
    "less": elementwise.lt,
    "less_equal": elementwise.le,
    "greater": elementwise.gt,
    "greater_equal": elementwise.ge,
    "equal": elementwise.eq,
    "not_equal": elementwise.ne,
    "isnan": lambda x: x != x,
    "logical_not": operator.invert,
    "invert": operator.invert,
    "matmul": matmul,
    "shape": operator.attrgetter("shape"),
    "ndim": operator.attrgetter("ndim"),
    "reshape": lambda a, shape: a.reshape(shape),
    "transpose": lambda a, axes=None: a.transpose(axes),
    "expand_dims": _expand_dims,
    "moveaxis": _moveaxis,
    "flip": _flip,
    "split": _split,
    "pad": _pad,
    "concatenate": concat,
    "stack": lambda arrays, axis=0: concat([np.expand_dims(each, axis) for each in arrays], axis),
    "take": lambda a, indices, axis=None: take(a.ravel() if axis is None else a, indices, axis or 0),
}


def call(name: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    if any(isinstance(each, Expression) for each in inputs):
        return NotImplemented
    if name not in _FUNCTIONS:
        raise TypeError(f"jit cannot trace numpy.{name}; use lanewise's functions, or call it outside the function")
    if options.get("out") is not None:
        raise TypeError(f"numpy.{name} cannot write a traced value into an array; write a = a + b for a += b")
    return _FUNCTIONS[name](*inputs, **options)
