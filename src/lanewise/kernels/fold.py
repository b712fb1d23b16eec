"""Running sums, maxima and sums of products, in registers."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from lanewise.codegen.function import Scope
from lanewise.codegen.kernel import Kernel
from lanewise.codegen.shuffles import reduce_each
from lanewise.codegen.types import F32, F64
from lanewise.codegen.values import Value, maximum, multiply_add

LONGEST_FLOAT32_SUM = 1024
"""Products that one float32 sum may take. Equal ones all round the same way, so the error can grow linearly."""


class Fold(NamedTuple):
    operation: Literal["sum", "dot", "max"]
    wide: bool = False
    """The sum is too long for float32 to stay accurate."""

    @property
    def is_weighted(self) -> bool:
        return self.operation == "dot"

    @property
    def identity(self) -> float:
        return -math.inf if self.operation == "max" else 0.0


class Accumulator:
    def __init__(self, k: Kernel, fold: Fold) -> None:
        self._k, self._fold, self._element = k, fold, F64 if fold.wide else F32
        self._total = k.var(k.constant(fold.identity, self._element.vector(k.lanes)))
        self._empty_in: Scope | None = k.scope  # where a first term can simply replace the identity

    @property
    def total(self) -> Value:
        return self._total.value

    def add(self, term: Value, weight: Value | None = None) -> None:
        term = term.to(self._element)
        if weight is not None:
            term = multiply_add(term, weight.to(self._element), self.total)
        elif self._empty_in is not self._k.scope:
            term = maximum(self.total, term) if self._fold.operation == "max" else self.total + term
        self._total.value, self._empty_in = term, None


def across_lanes(accumulators: list[Accumulator], fold: Fold) -> Value:
    """One lane for each accumulator."""
    return reduce_each([accumulator.total for accumulator in accumulators], "max" if fold.operation == "max" else "sum")
