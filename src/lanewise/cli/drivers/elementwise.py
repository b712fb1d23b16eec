"""The drivers of elementwise functions, each with its default options."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

import lanewise as lw
from lanewise.cli.data import Array, Tensor, positive
from lanewise.cli.drivers.driver import Driver, Options, Recipe
from lanewise.cli.drivers.notation import read_shape, read_shape_pair
from lanewise.core.problems import shape_text
from lanewise.reference.elementwise import FUNCTIONS

_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_BINARY = ("add", "sub", "mul", "div", "maximum", "minimum", "pow", *_COMPARISONS)
_OF_POSITIVES = ("sqrt", "rsqrt", "log", "log1p", "reciprocal", "pow")
_NEEDING_OPERANDS = (*_BINARY, "where", "prelu", "clip", "clamp")
_UNARY = ("relu", *sorted({*FUNCTIONS, "gelu_tanh"} - {"relu", *_NEEDING_OPERANDS}))
_UNARY_ALIASES = {"gelu_erf": "gelu", "swish": "silu", "logistic": "sigmoid", "soft_relu": "softplus"}
_SPREAD = 2  # so that the bends of relu6 and hardswish are reached


@dataclass(frozen=True)
class EltwiseProblem:
    driver: ClassVar[str] = "eltwise"
    function: str
    shapes: tuple[tuple[int, ...], ...]  # the others broadcast to the first

    @property
    def flags(self) -> dict[str, str]:
        return {"alg": self.function}

    def __str__(self) -> str:
        return ":".join(map(shape_text, self.shapes))


@dataclass(frozen=True)
class BinaryProblem(EltwiseProblem):
    driver: ClassVar[str] = "binary"


def _read_eltwise(text: str, options: Options) -> EltwiseProblem:
    return EltwiseProblem(options.alg, (read_shape(text),))


def _read_binary(text: str, options: Options) -> BinaryProblem:
    return BinaryProblem(options.alg, read_shape_pair(text))


def _recipe(problem: EltwiseProblem, layout: str) -> Recipe:
    name, options = ("gelu", {"approximate": "tanh"}) if problem.function == "gelu_tanh" else (problem.function, {})

    def reference(*arrays: Array, **options: Any) -> Array:
        return np.asarray(FUNCTIONS[name](*(array.astype(np.float64) for array in arrays), **options), np.float64)

    changes: list[Callable[[Array], Array] | None] = [positive if name in _OF_POSITIVES else None]
    changes.append(positive if name == "div" else np.tanh if name == "pow" else None)
    if name in _COMPARISONS:
        changes = [np.round, np.round]  # so that some are equal
    operands = (
        Tensor(shape, spread=_SPREAD, change=each) for shape, each in zip(problem.shapes, changes, strict=False)
    )
    y = Tensor(problem.shapes[0])
    return Recipe(getattr(lw, name), reference, tuple(operands), y, options, needs_dtype=name in _COMPARISONS)


DRIVERS = {
    "eltwise": Driver(_read_eltwise, _recipe, (), _UNARY, aliases=_UNARY_ALIASES),
    "binary": Driver(_read_binary, _recipe, (), _BINARY, aliases={"max": "maximum", "min": "minimum"}),
}
