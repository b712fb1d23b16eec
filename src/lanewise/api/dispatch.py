"""Finds the native call for a set of arrays, and runs it.

A native call checks its own arguments. So the quick way is to try the one that served last, and only when it
declines to normalise the arrays and look further.
"""

import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.api import settings as settings_module
from lanewise.api.arrays import Array, as_array, as_numbers, as_operand, asked_dtype, find_symbolic
from lanewise.api.explanation import verbose_line
from lanewise.api.preparation import Prepared, Recipe, ScalePlaces, make_callable, prepare
from lanewise.api.quantized import Quantized, Quantizing, ResultQuantization, Scales
from lanewise.api.settings import Settings, current_scope
from lanewise.api.shortcuts import Witnessed, witnesses
from lanewise.core.dtypes import FLOAT32, DType
from lanewise.core.expression import Trace, trace
from lanewise.primitives.planner import Operator
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.native import NativeCall
from lanewise.targets import is_emulated

Post = Callable[..., Any]
Finder = Callable[[Settings, ArrayForm | None, tuple[ArrayForm, ...]], tuple[Prepared, NativeCall]]

_FUNCTION_PLANS = 1024
_NO_POST = Trace(), None
_recent: dict[Any, NativeCall] = {}


def decline(*_: Any) -> None:
    """Stands in where no call has served yet."""


def checked_post(post: Any) -> Post:
    if not callable(post):
        raise TypeError(f"post must be a function of the result, such as lanewise.relu, not {post!r}")
    return post  # type: ignore[no-any-return]


def trace_post(post: Post, parameters: int, dtype: DType | None) -> tuple[Trace, ResultQuantization | None]:
    """The program up to a last step that quantises, and that step."""
    ending: ResultQuantization | None = None

    def real_part(*leaves: Any) -> Any:
        nonlocal ending
        returned = post(*leaves)
        if type(returned) is not Quantizing:
            return returned
        ending = returned.quantization
        if dtype not in (None, ending.dtype):
            raise TypeError(f"dtype is {dtype and dtype.name}, but post quantises to {ending.dtype.name}; leave it out")
        return returned.real

    return trace(real_part, parameters), ending


def call_function(
    operator: Operator, arrays: tuple[Any, ...], bias: Any, post: Post | None, dtype: Any, out: Any
) -> Any:
    asked = None if dtype is None else asked_dtype(dtype)
    traced, ending = _NO_POST if post is None else trace_post(checked_post(post), 0, asked)
    if ending is None:
        return call_program(operator, arrays, bias, traced, asked, out)
    if ending.scales is None:
        return ending.later(_call_quantized(operator, arrays, bias, traced, FLOAT32, None, None), out=out)
    values = _call_quantized(operator, arrays, bias, traced, ending.dtype, ending.values_of(out), ending.scales)
    return ending.wrap(values, out)


def _call_quantized(
    operator: Operator,
    arrays: tuple[Any, ...],
    bias: Any,
    traced: Trace,
    dtype: DType | None,
    out: Any,
    result_scales: Scales | None,
) -> Array:
    scales = (*(each.scales if isinstance(each, Quantized) else None for each in arrays), result_scales)
    values = tuple(each.values if isinstance(each, Quantized) else each for each in arrays)
    return call_program(operator, values, bias, traced, dtype, out, scales)


def call_program(
    operator: Operator,
    arrays: tuple[Any, ...],
    bias: Any,
    traced: Trace,
    dtype: DType | None,
    out: Any,
    scales: tuple[Scales | None, ...] = (),
) -> Array:
    """`scales` are those of each array, and then the result's."""
    program, captured, numbers = traced
    inputs = arrays if bias is None else (*arrays, bias)
    packed_numbers = as_numbers(numbers) if numbers else ()
    inputs += captured + packed_numbers
    first_scale, places = len(inputs), scale_places(scales, len(inputs)) if scales else ()
    for each in scales:
        inputs += each.arrays if each else ()
    shapes = getattr(arrays[0], "shape", None), getattr(arrays[-1], "shape", None)
    # The bias is part of the hint, since only the count of the inputs would tell it from an operand.
    hint = (type(operator), operator, program, bias is None, dtype, places, shapes)
    call = _recent.get(hint, decline)
    result: Array | None = call(current_scope().settings, out, *inputs)
    if result is not None:
        if (seen := witnesses.get()) is not None:
            seen.append(Witnessed(call, result, (out, *inputs), packed_numbers))
        return result
    if Quantized in map(type, arrays):
        return _call_quantized(operator, arrays, bias, traced, dtype, out, None)

    normalised = [*map(as_array, operator.names, arrays), *([] if bias is None else [as_operand(bias, "bias")])]
    first_operand = len(normalised)
    normalised += map(as_operand, inputs[first_operand:])
    recipe = Recipe(
        operator,
        program,
        arguments=tuple(range(len(arrays))),
        bias=None if bias is None else len(arrays),
        operands=tuple(range(first_operand, first_operand + len(captured))),
        numbers=first_scale - 1 if numbers else None,
        dtype=dtype,
        scalings=places[:-1],
        result_scaling=places[-1] if places else None,
    )
    if (symbolic := find_symbolic(normalised, out)) is not None:
        return symbolic.record(recipe, normalised)  # type: ignore[no-any-return]
    if len(_recent) >= _FUNCTION_PLANS:
        _recent.clear()
    result, _recent[hint] = run(functools.partial(_find_function, type(operator), recipe), normalised, out)
    return result


def scale_places(scales: Sequence[Scales | None], first: int) -> tuple[ScalePlaces | None, ...]:
    """When their arrays follow each other among those of a call."""
    places = []
    for each in scales:
        places.append(each and each.places(first))
        first += len(each.arrays) if each else 0
    return tuple(places)


@functools.lru_cache(maxsize=_FUNCTION_PLANS)
def _find_function(
    kind: type, recipe: Recipe, settings: Settings, out: ArrayForm | None, forms: tuple[ArrayForm, ...]
) -> tuple[Prepared, NativeCall]:
    """`kind` is only a key: operators are tuples, which compare equal whatever their class."""
    prepared = prepare(recipe, settings, out, forms)
    return prepared, make_callable(prepared, settings, out is not None, forms)


def run(find: Finder, inputs: Sequence[Array], out: Any) -> tuple[Array, NativeCall]:
    """Gives the result, and the call to try first next time."""
    settings, forms = settings_module.current(), tuple(map(ArrayForm.of, inputs))
    direct = None if out is None else _writable(out)
    if direct is None:
        prepared, call = find(settings, None, forms)
    else:
        form = ArrayForm.of(direct)
        prepared, call = find(settings, form._replace(dtype=form.dtype.newbyteorder("=")), forms)
    started = time.perf_counter()
    result = call(settings, direct, *inputs)
    if result is None:
        # `out` overlaps an input, or is unaligned or byte-swapped.
        assert direct is not None
        result = find(settings, None, forms)[1](settings, None, *inputs)
        np.copyto(direct, result)
    if settings.verbose:
        print(verbose_line(prepared, settings, time.perf_counter() - started), file=sys.stderr)
    return result if out is None else out, decline if settings.verbose or is_emulated(settings.target) else call


def _writable(out: Any) -> Array:
    if not isinstance(out, np.ndarray):
        raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
    if not out.flags.writeable:
        raise ValueError("out is read-only; pass a writable array")
    return np.asarray(out)
