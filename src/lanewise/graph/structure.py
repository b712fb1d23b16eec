"""Takes the arrays out of nested arguments and results, and puts others in their place."""

import itertools
import numbers
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.api.arrays import Array, as_array
from lanewise.api.quantized import Quantized, Scales


class Structure(NamedTuple):
    """All of a value but its arrays. One with no kind is an array."""

    kind: type | None = None
    detail: Hashable = None
    parts: tuple[Structure, ...] | None = None


_ARRAY = Structure()


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array__") or hasattr(value, "__dlpack__")


def flatten(value: Any, name: str, arrays: list[Array], names: list[str]) -> Structure:
    """Appends each array, and the name that says where it was."""
    kind = type(value)
    detail: Hashable = None
    parts: Any
    if isinstance(value, dict):
        kind, detail, parts = dict, tuple(value), value.items()
    elif isinstance(value, tuple | list):
        parts = zip(getattr(value, "_fields", range(len(value))), value, strict=True)
    elif kind is Quantized:
        detail, parts = (
            value.scales[1:],
            zip(("", "scale", "zero_point"), (value.values, *value.scales.arrays), strict=False),
        )
    elif _is_array(value) and not isinstance(value, type):
        arrays.append(as_array(name or "the result", value))
        names.append(name)
        return _ARRAY
    elif isinstance(value, Hashable):
        is_number = isinstance(value, numbers.Number | np.dtype)
        return Structure(kind, (value, repr(value) if is_number else None))  # the two zeros are equal
    else:
        raise TypeError(
            f"{name or 'the result'} is {kind.__name__}; jit takes arrays, hashable values, "
            "and tuples, lists and dicts of them"
        )
    inner = [flatten(part, f"{name}_{key}".strip("_"), arrays, names) for key, part in parts]
    return Structure(kind, detail, tuple(inner))


def rebuild(structure: Structure, arrays: Iterator[Any]) -> Any:
    kind, detail, inner = structure
    if kind is None:
        return next(arrays)
    if inner is None:
        return detail[0]  # type: ignore[index]
    parts = [rebuild(part, arrays) for part in inner]
    if kind is dict:
        return dict(zip(detail, parts, strict=True))  # type: ignore[call-overload]
    if kind is Quantized:
        return Quantized.of(parts[0], Scales(tuple(parts[1:]), *detail))  # type: ignore[misc]
    return kind(*parts) if hasattr(kind, "_fields") else kind(parts)


def matches(structure: Structure, value: Any, arrays: list[Any]) -> bool:
    """A quick `flatten`, for a value that is expected to have this structure. It does not look at the arrays."""
    kind: Any
    kind, detail, inner = structure
    if type(value) is not kind:
        return False
    if inner is None or kind is Quantized:
        return (inner is None and value is detail[0]) or flatten(value, "argument", arrays, []) == structure  # type: ignore[index]
    if kind is dict:
        return tuple(value) == detail and all_match(inner, tuple(value.values()), arrays)
    return all_match(inner, value, arrays)


def all_match(structures: Sequence[Structure], values: Sequence[Any], arrays: list[Any]) -> bool:
    if len(values) != len(structures):
        return False
    for index, value in enumerate(values):
        if structures[index] is _ARRAY:
            arrays.append(value)
        elif not matches(structures[index], value, arrays):
            return False
    return True


def builder(structure: Structure, first: int = 0) -> Callable[[Sequence[Any]], Any]:
    """A quick `rebuild`, from the arrays that start at a place in a list."""
    if structure.kind is None:
        return operator.itemgetter(first)
    if structure.kind is not tuple or len(inner := structure.parts or ()) < 2:
        return lambda arrays: rebuild(structure, iter(arrays[first:]))
    if all(part.kind is None for part in inner):
        return operator.itemgetter(*range(first, first + len(inner)))
    starts = itertools.accumulate(map(_array_count, inner), initial=first)
    parts = [builder(part, start) for part, start in zip(inner, starts, strict=False)]
    return lambda arrays: tuple([part(arrays) for part in parts])


def _array_count(structure: Structure) -> int:
    return 1 if structure.kind is None else sum(map(_array_count, structure.parts or ()))
