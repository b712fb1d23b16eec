"""Running sums, maxima and sums of products, in registers."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Literal, NamedTuple

from lanewise.codegen.function import Scope
from lanewise.codegen.kernel import Kernel
from lanewise.codegen.shuffles import reduce_each
from lanewise.codegen.types import BOOL, F64
from lanewise.codegen.values import Value, maximum, multiply_add, select
from lanewise.codegen.words import multiply_add_words, sum_type
from lanewise.targets import WordProduct

LONGEST_FLOAT32_SUM = 1024
"""Products that one float32 sum may take. Equal ones all round the same way, so the error can grow linearly."""


class Fold(NamedTuple):
    operation: Literal["sum", "dot", "max"]
    wide: bool = False
    """The sum is too long for float32 to stay accurate."""
    words: WordProduct | None = None
    """Terms and weights are words of narrow elements."""

    @property
    def is_weighted(self) -> bool:
        return self.operation == "dot"

    @property
    def identity(self) -> float:
        return -math.inf if self.operation == "max" else 0.0


class Accumulator:
    def __init__(self, k: Kernel, fold: Fold) -> None:
        self._k, self._fold, self._element = (
            k,
            fold,
            sum_type(fold.words) if fold.words else F64 if fold.wide else k.real,
        )
        self._total = k.var(k.constant(fold.identity, self._element.vector(k.lanes)))
        # Where the maximum instruction drops a NaN, it is cheapest to remember each one in a mask.
        drops_nan = fold.operation == "max" and k.target.nan_in_maximum == "loses"
        self._has_nan = k.var(k.constant(0, BOOL.vector(k.lanes))) if drops_nan else None
        self._empty_in: Scope | None = k.scope  # where a first term can simply replace the identity

    @property
    def total(self) -> Value:
        total: Value = select(self._has_nan.value if self._has_nan else False, math.nan, self._total.value)
        return total

    def add(self, term: Value, weight: Value | None = None) -> None:
        if weight is None:
            term = term.to(self._element)
            return self._combine(term, term != term if self._has_nan else None)
        if self._fold.words:
            self._total.value = multiply_add_words(self._fold.words, weight, term, self._total.value)
        else:
            self._total.value = multiply_add(term.to(self._element), weight.to(self._element), self._total.value)
        self._empty_in = None

    def absorb(self, other: Accumulator) -> None:
        self._combine(other._total.value.to(self._element), other._has_nan.value if other._has_nan else None)

    def _combine(self, term: Value, is_nan: Value | None) -> None:
        if self._has_nan:
            self._has_nan.value |= is_nan
        if self._empty_in is not self._k.scope:
            before = self._total.value
            larger = partial(self._k.intrinsic, "maxnum") if self._has_nan else maximum
            term = larger(before, term) if self._fold.operation == "max" else before + term
        self._total.value, self._empty_in = term, None


def settle(k: Kernel, accumulators: Iterable[Accumulator]) -> None:
    k.settle(held.value for each in accumulators for held in (each._total, each._has_nan) if held)


def across_lanes(accumulators: list[Accumulator], fold: Fold) -> Value:
    """One lane for each accumulator."""
    return reduce_each([accumulator.total for accumulator in accumulators], "max" if fold.operation == "max" else "sum")
