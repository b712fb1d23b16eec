"""Finds the native call for a set of arrays, and runs it.

A native call checks its own arguments. So the quick way is to try the one that served last, and only when it
declines to normalise the arrays and look further.
"""

from __future__ import annotations

import functools
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from lanewise.api import settings as settings_module
from lanewise.api.arrays import Array, as_array, as_numbers, as_operand, asked_dtype
from lanewise.api.explanation import verbose_line
from lanewise.api.preparation import Prepared, Recipe, make_callable, prepare
from lanewise.api.settings import Settings, current_scope
from lanewise.core.expression import Trace, trace
from lanewise.primitives.planner import Operator
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.native import NativeCall
from lanewise.targets import is_emulated

Post = Callable[..., Any]
Finder = Callable[[Settings, ArrayForm | None, tuple[ArrayForm, ...]], tuple[Prepared, NativeCall]]

_FUNCTION_PLANS = 1024
_NO_POST = Trace()
_recent: dict[Any, NativeCall] = {}


def decline(*_: Any) -> None:
    """Stands in where no call has served yet."""


def checked_post(post: Any) -> Post:
    if not callable(post):
        raise TypeError(f"post must be a function of the result, such as lanewise.relu, not {post!r}")
    return post  # type: ignore[no-any-return]


def call_function(
    operator: Operator, arrays: tuple[Any, ...], bias: Any, post: Post | None, dtype: Any, out: Any
) -> Array:
    program, captured, numbers = _NO_POST if post is None else trace(checked_post(post))
    inputs = arrays if bias is None else (*arrays, bias)
    if captured or numbers:
        inputs = (*inputs, *captured, *as_numbers(numbers))
    # The bias is part of the hint, since only the count of the inputs would tell it from an operand.
    asked = None if dtype is None else asked_dtype(dtype)
    hint = (type(operator), operator, program, bias is None, asked, getattr(arrays[-1], "shape", None))
    result: Array | None = _recent.get(hint, decline)(current_scope().settings, out, *inputs)
    if result is not None:
        return result

    normalised = [*map(as_array, (*operator.names, "bias"), inputs[: len(arrays) + (bias is not None)])]
    first_operand = len(normalised)
    normalised += map(as_operand, inputs[first_operand:])
    recipe = Recipe(
        operator,
        program,
        arguments=tuple(range(len(arrays))),
        bias=None if bias is None else len(arrays),
        operands=tuple(range(first_operand, first_operand + len(captured))),
        numbers=len(inputs) - 1 if numbers else None,
        dtype=asked,
    )
    if len(_recent) >= _FUNCTION_PLANS:
        _recent.clear()
    result, _recent[hint] = run(functools.partial(_find_function, type(operator), recipe), normalised, out)
    return result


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
