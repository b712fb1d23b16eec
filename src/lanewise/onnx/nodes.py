"""A checked model's nodes, and how one is evaluated. Values are named by numbers, across all of a model's scopes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lanewise.graph import Traced, constant

ABSENT = 0
"""An optional input or output that a node leaves out."""
_LARGEST_LITERAL = 8

Values = dict[int, Any]
Place = Literal["native", "either", "shape", "numpy", "impure"]
"""`shape` reads only its input's shape. `impure` is NumPy too, but runs in every call, even on constants."""


class IndexOutOfRangeError(IndexError, ValueError):
    pass


class Node(NamedTuple):
    operator: str
    name: str
    compute: Callable[..., Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    place: Place
    static: tuple[int, ...] = ()
    """The positions of the inputs that `compute` takes as Python numbers and lists."""
    indices: int | None = None
    """The position of an input that makes this a NumPy step, unless it follows from constants and shapes."""


def known(value: Any) -> Any:
    """A constant as a NumPy array, and anything else as it is."""
    return value.value() if isinstance(value, Traced) and value.is_constant else value


def as_constant(value: Any) -> Any:
    """Weights are traced, so that all shapes share their packing. Scalars, shapes and masks stay in NumPy."""
    is_weight = type(value) is np.ndarray and value.size > _LARGEST_LITERAL and value.dtype not in (np.int64, np.bool_)
    return constant(value) if is_weight else value


def evaluate(nodes: Iterable[Node], values: Values) -> None:
    """Adds the nodes' results to `values`."""
    with np.errstate(all="ignore"):
        for operator, name, compute, inputs, outputs, place, static, _ in nodes:
            arguments = [values[each] for each in inputs]
            try:
                if place == "numpy":
                    arguments = list(map(known, arguments))
                for position in static:
                    arguments[position] = known(arguments[position]).tolist()
                results = compute(*arguments)
            except (ValueError, TypeError, IndexError, ArithmeticError) as error:
                kind = IndexOutOfRangeError if isinstance(error, IndexError) else ValueError
                given = ", ".join(_described(values[each]) for each in inputs if each != ABSENT)
                raise kind(f"{operator}{name and f' {name!r}'} of {given or 'nothing'}: {error}") from error
            for output, result in zip(outputs, results if type(results) is tuple else (results,), strict=False):
                if output != ABSENT:
                    values[output] = np.asarray(result) if isinstance(result, np.generic) else result


def _described(value: Any) -> str:
    return f"a sequence of {len(value)}" if isinstance(value, list) else f"{value.dtype}{list(value.shape)}"


def needed(nodes: Sequence[Node], wanted: Iterable[int]) -> list[Node]:
    """Those of the nodes that the wanted values depend on, in order."""
    pending, kept = set(wanted), []
    for node in reversed(nodes):
        if any(output in pending for output in node.outputs if output != ABSENT):
            pending.update(node.inputs)
            kept.append(node)
    return kept[::-1]
