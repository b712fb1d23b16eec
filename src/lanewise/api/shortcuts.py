"""Lets a repeated call of a function go straight to native code.

Reading a function's arguments takes longer than a small call does. But where its options are the very objects that
they were last time, and its arrays pass the native call's own check, all that would lead to the same place.
"""

import contextvars
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from lanewise.api.arrays import Array
from lanewise.api.settings import current_scope
from lanewise.runtime.native import NativeCall

_MOST_SHORTCUTS = 1024
_IMMUTABLE = (int, float, str, type(None), np.number, np.bool_, np.dtype, type)


class Witnessed(NamedTuple):
    call: NativeCall
    result: Array
    arguments: tuple[Any, ...]
    """`out`, and then the inputs."""
    numbers: tuple[Array, ...]
    """The inputs that were made of the options alone."""


class _Shortcut(NamedTuple):
    call: NativeCall
    pick: Callable[[Sequence[Any]], tuple[Any, ...]]
    """Finds the native call's arguments among the function's and those that are kept."""
    kept: tuple[Any, ...]
    """With the options, so that no other object gets their ids."""


witnesses: contextvars.ContextVar[list[Witnessed] | None] = contextvars.ContextVar("witnesses", default=None)
"""Where native calls are noted, while a function that has no shortcut yet is running."""

_shortcuts: dict[tuple[Any, ...], _Shortcut] = {}
_pure_functions: dict[int, object] = {}


def _cannot_change(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_cannot_change, value))
    return isinstance(value, _IMMUTABLE) or id(value) in _pure_functions


def _note(key: tuple[Any, ...], given: tuple[Any, ...], seen: Witnessed) -> None:
    options = [value for value in given if type(value) is not np.ndarray]
    kept = (None, *seen.numbers, *options)
    places = {id(value): place for place, value in enumerate((*given, *kept))}
    picked = [places.get(id(argument)) for argument in seen.arguments]
    arrays = {place for place, value in enumerate(given) if type(value) is np.ndarray}
    if None not in picked and arrays.issubset(picked) and all(map(_cannot_change, options)):
        if len(_shortcuts) >= _MOST_SHORTCUTS:
            _shortcuts.clear()
        _shortcuts[key] = _Shortcut(seen.call, operator.itemgetter(*picked), kept)


def with_shortcut[Function: Callable[..., Any]](function: Function) -> Function:
    """For a function that never reads its arrays' values in Python."""
    ndarray = np.ndarray

    @functools.wraps(function)
    def shortened(*values: Any, **named: Any) -> Any:
        given = (*values, *named.values()) if named else values
        key = (function, *named, *[value.shape if type(value) is ndarray else id(value) for value in given])
        if known := _shortcuts.get(key):
            call, pick, kept = known
            result = call(current_scope().settings, *pick(given + kept))
            if result is not None:
                return result
        seen: list[Witnessed] = []
        token = witnesses.set(seen)
        try:
            result = function(*values, **named)
        finally:
            witnesses.reset(token)
        if len(seen) == 1 and seen[0].result is result:
            _note(key, given, seen[0])
        return result

    _pure_functions[id(shortened)] = shortened
    return cast(Function, shortened)
