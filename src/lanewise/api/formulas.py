"""Makes a public elementwise function of a formula on expressions.

The formula is traced once for each kind of call. The largest array streams through the kernel and gives the result
its layout, and the others are operands.
"""

import functools
import inspect
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lanewise.api.arrays import ARRAYS, Array, Symbolic, as_array, as_operand, asked_dtype, dtype_of, numpy_dtype
from lanewise.api.dispatch import Post, call_function, call_program, checked_post, trace_post
from lanewise.api.shortcuts import with_shortcut
from lanewise.core.dtypes import ARITHMETIC, CONVERTIBLE, FLOAT32, FLOAT64, INT32, UINT8, DType, promote, require
from lanewise.core.expression import Expression, Trace, trace
from lanewise.primitives.reorder import Reorder

Function = Callable[..., Any]
Gives = Literal["common type", "float", "truth"]

_COPY = Reorder()
_TRACES = 256
_PLAIN = (float, int, str, np.number, type(None))
_BOOL = asked_dtype(np.bool_)
_COMMON = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in ("post", "dtype", "out")]


class _Formula:
    def __init__(self, compute: Function, gives: Gives) -> None:
        self.compute, self.gives, self.signature = compute, gives, inspect.signature(compute)
        self.parameters = list(self.signature.parameters.values())
        self._defaults = [parameter.default for parameter in self.parameters]
        self._required = self._defaults.count(inspect.Parameter.empty)

    def bound(self, values: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        """Every argument in its place, as an array, a number, an option or an expression."""
        if named or not self._required <= len(values) <= len(self.parameters):
            try:
                arguments = self.signature.bind(*values, **named)
            except TypeError as error:
                raise TypeError(f"{self.compute.__name__}(): {error}") from None
            arguments.apply_defaults()
            values = arguments.args
        values = [*map(_normalised, self.parameters, values), *self._defaults[len(values) :]]
        if not any(isinstance(value, (*ARRAYS, Expression)) for value in values):
            values[0] = as_array(self.parameters[0].name, values[0])
        return values


def _normalised(parameter: inspect.Parameter, value: Any) -> Any:
    is_option = type(parameter.default) is str or (value is None and parameter.default is None)
    if is_option and not isinstance(value, str | None):
        raise TypeError(f"{parameter.name} must be a string, not {value!r}")
    if not (is_option or isinstance(value, (Expression, float, int, numbers.Real))):
        value = as_array(parameter.name, value)
    is_wide = isinstance(value, float) or (isinstance(value, ARRAYS) and value.dtype == np.float64)
    if parameter.name == "condition" and is_wide:  # which could round to zero in float32
        return float(value != 0) if isinstance(value, float) else value != 0
    return value


def _key(value: Any) -> tuple[Any, Any]:
    """All that a trace depends on. A zero is spelled out, since the two zeros are equal."""
    if type(value) is np.ndarray or isinstance(value, Symbolic):
        return value.dtype, value.shape  # type: ignore[union-attr]
    return type(value), (value or repr(value)) if isinstance(value, _PLAIN) else None


def _can_repeat(given: Sequence[Any], values: Sequence[Any]) -> bool:
    """Whether a call with the same keys needs no binding: its arrays are positional, and need no conversion."""
    return all(
        isinstance(value, _PLAIN) or (place < len(given) and given[place] is value and isinstance(value, ARRAYS))
        for place, value in enumerate(values)
    )


def _common_dtype(arguments: dict[str, Any], gives: Gives) -> DType:
    """NumPy's promotion, in which a number follows the arrays of its kind."""
    values = arguments.values()
    dtypes = [dtype_of(value.dtype) for value in values if isinstance(value, ARRAYS)]
    if gives == "float":
        floats = {dtype for dtype in dtypes if dtype.kind == "float"}
        return promote(floats or [FLOAT32])
    if all(dtype in ARITHMETIC for dtype in dtypes):
        return promote(dtypes)
    if gives == "truth" and all(dtype == _BOOL for dtype in dtypes):
        return UINT8
    plain = [value.item() if isinstance(value, np.generic) else getattr(value, "dtype", value) for value in values]
    common = dtype_of(np.result_type(*plain))
    require(f"the type of {' with '.join(arguments)}", common, CONVERTIBLE)
    return common


class _Shaped(NamedTuple):
    """How one kind of call runs."""

    main: int
    others: tuple[int, ...]
    """The places of the further arrays."""
    shape: tuple[int, ...]
    dtype: DType
    is_direct: bool
    """Kernels read each array as it is."""
    traced: Trace


def _shaped(formula: _Formula, values: list[Any], is_dtype_asked: bool) -> _Shaped:
    names = [parameter.name for parameter in formula.parameters]
    arrays = {place: value for place, value in enumerate(values) if isinstance(value, ARRAYS)}
    try:
        shape = np.broadcast_shapes(*(array.shape for array in arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{names[place]} {array.shape}" for place, array in arrays.items())
        raise ValueError(f"the shapes do not broadcast: {shapes}") from None
    counted = {
        parameter.name: value
        for parameter, value in zip(formula.parameters, values, strict=True)
        if parameter.name != "condition" and value is not parameter.default and not isinstance(value, str)
    }
    dtype = FLOAT32 if is_dtype_asked else _common_dtype(counted, formula.gives)

    def rank(place: int) -> tuple[bool, int, bool]:
        """The main array also decides whether kernels compute in float64, unless the result's type does."""
        is_wide = dtype_of(as_operand(np.empty(0, arrays[place].dtype)).dtype) in (FLOAT64, INT32)
        is_value = names[place] != "condition"
        return is_wide and is_value and formula.gives == "truth", arrays[place].size, is_value

    main = max(arrays, key=rank)
    others = tuple(place for place in arrays if place != main)

    def of_leaves(*leaves: Expression) -> Any:
        traced = dict(zip((main, *others), leaves, strict=True))
        return formula.compute(*(traced.get(place, value) for place, value in enumerate(values)))

    is_direct = arrays[main].shape == shape and all(dtype_of(a.dtype).kind != "opaque" for a in arrays.values())
    return _Shaped(main, others, shape, dtype, is_direct, trace(of_leaves, len(others)))


def _source(shaped: _Shaped, values: Sequence[Any]) -> Array:
    source = as_operand(values[shaped.main])
    return source if source.shape == shaped.shape else np.broadcast_to(source, shaped.shape)


def _run(shaped: _Shaped, values: Sequence[Any], dtype: DType, out: Any) -> Array:
    source, traced = values[shaped.main] if shaped.is_direct else _source(shaped, values), shaped.traced
    if shaped.others:
        others = [values[place] if shaped.is_direct else as_operand(values[place]) for place in shaped.others]
        traced = Trace(traced.program, tuple(others), traced.numbers)
    return call_program(_COPY, (source,), None, traced, dtype, out)


def _run_for_truths(shaped: _Shaped, values: Sequence[Any], out: Any) -> Any:
    """Kernels write them as bytes."""
    if out is None:
        return _run(shaped, values, UINT8, None).view(np.bool_)
    if isinstance(out, np.ndarray) and out.dtype != np.bool_:
        raise TypeError(f"out is {out.dtype}; it must be bool, as the result is; dtype= asks for another")
    _run(shaped, values, UINT8, out.view(np.uint8) if isinstance(out, np.ndarray) else out)
    return out


def _run_with_post(formula: _Formula, shaped: _Shaped, values: Sequence[Any], post: Post, dtype: Any, out: Any) -> Any:
    source, before, after = _source(shaped, values), values[: shaped.main], values[shaped.main + 1 :]

    def whole(y: Expression) -> Any:
        return post(formula.compute(*before, y, *after))

    if dtype is None and dtype_of(source.dtype) != shaped.dtype and not trace_post(whole, 0, None)[1]:
        dtype = numpy_dtype(shaped.dtype)  # a post that quantises chooses the type itself
    return call_function(_COPY, (source,), None, whole, dtype, out)


def elementwise(compute: Function, gives: Gives = "float") -> Function:
    """The function takes the formula's arguments, and `post`, `dtype` and `out`."""
    formula = _Formula(compute, gives)
    known: dict[Any, _Shaped] = {}

    @functools.wraps(compute)
    def function(*values: Any, post: Post | None = None, dtype: Any = None, out: Any = None, **named: Any) -> Any:
        key: Any = (dtype is None, *map(_key, values))
        if named:
            key += (*named, *map(_key, named.values()))
        shaped = known.get(key)
        if shaped is None or post is not None:
            given, values = values, formula.bound(values, named)  # type: ignore[assignment]
            if any(isinstance(value, Expression) for value in values):
                if out is not None or dtype is not None:
                    raise TypeError("out and dtype have no meaning inside post; give them to the outer call")
                return compute(*values) if post is None else checked_post(post)(compute(*values))
            if shaped is None:
                shaped = _shaped(formula, list(values), dtype is not None)
                if len(known) >= _TRACES:
                    known.clear()
                if _can_repeat(given, values):
                    known[key] = shaped
            if post is not None:
                return _run_with_post(formula, shaped, values, checked_post(post), dtype, out)
        asked = None if dtype is None else asked_dtype(dtype)
        if gives == "truth" and asked in (None, _BOOL):
            return _run_for_truths(shaped, values, out)
        return _run(shaped, values, asked or shaped.dtype, out)

    function.__signature__ = formula.signature.replace(parameters=[*formula.parameters, *_COMMON])  # type: ignore[attr-defined]
    return with_shortcut(function)
