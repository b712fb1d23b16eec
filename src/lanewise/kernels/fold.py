"""Running sums, maxima and sums of products, in registers."""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.shuffles import reduce_each
from lanewise.codegen.types import F32, F64
from lanewise.codegen.values import Value, maximum, multiply_add, select


class Fold(NamedTuple):
    operation: Literal["sum", "max"]
    wide: bool = False
    """The sum is too long for float32 to stay accurate."""

    @property
    def identity(self) -> float:
        return -math.inf if self.operation == "max" else 0.0


class Accumulator:
    def __init__(self, k: Kernel, fold: Fold) -> None:
        self._k, self._fold, self._element = k, fold, F64 if fold.wide else F32
        self._total = k.var(k.constant(fold.identity, self._element.vector(k.lanes)))
        self._empty_in = k.scope

    @property
    def total(self) -> Value:
        return self._total.value

    def add(self, term: Value, weight: Value | None = None, mask: Value | None = None) -> None:
        """Lanes outside the mask keep their total."""
        term, before = term.to(self._element), self.total
        if weight is not None:
            after = multiply_add(term, weight.to(self._element), before)
        elif self._empty_in is self._k.scope:
            after = term
        else:
            after = maximum(before, term) if self._fold.operation == "max" else before + term
        self._total.value = after if mask is None else select(mask, after, before)
        self._empty_in = None  # type: ignore[assignment]


def across_lanes(accumulators: list[Accumulator], fold: Fold) -> Value:
    """One lane for each accumulator."""
    return reduce_each([accumulator.total for accumulator in accumulators], fold.operation)
