"""What the forms of attention share: their description, masks, and the steps of an online softmax.

Keys go by in blocks. Each query keeps its highest score so far, and its sums of weights and of weighted values, both
relative to that peak. When the peak rises, the sums are scaled down.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import BOOL, F64, I64, Type
from lanewise.codegen.values import Index, Value
from lanewise.kernels.floats import bits_of, choose, format_of
from lanewise.kernels.vector_math import exp_of_negative

_PREFETCHED_ELEMENTS = 256  # of a row; the hardware follows a longer one


class Attention(NamedTuple):
    """Each view has the batch's axes first, and its last axis is contiguous, but for the mask's."""

    batch: tuple[int, ...]
    """Its last axis counts the heads that share their keys."""
    queries: int
    keys: int
    size: int
    value_size: int
    scale_bits: int
    """Of a float64."""
    q: View
    k: View
    v: View
    mask: View | None
    """Strides: batch…, query, key. It is boolean unless it holds floats."""
    is_causal: bool
    key_block: int

    def scale(self, k: Kernel) -> Value:
        return k.coerce(self.scale_bits, I64).bits_as(F64).to(k.real)

    def masked(self, score: Value, entry: Value) -> Value:
        """A hidden score is −inf, whatever the key held."""
        assert self.mask
        if self.mask.dtype.kind != "float":
            return choose(entry != 0, score, -math.inf)
        return choose(entry == -math.inf, entry, score + entry)


class Sight(NamedTuple):
    """What a mask does to a block of scores. It does neither if it changes only some."""

    hides_all: Value
    keeps_all: Value


def survey(k: Kernel, mask: View, corner: Pointer, lines: Iterator[Pointer], length: Index, step: Index) -> Sight:
    """Reads lines of a block of the mask, but only until two entries differ."""
    raw = Type("int", mask.dtype.bits)
    first, is_uniform = corner.of(raw)[0], k.var(k.constant(1, BOOL))
    for line in lines:
        with k.when(is_uniform.value):
            differs = k.var(k.constant(0, BOOL.vector(k.lanes)))
            for place, count in k.chunks(0, length, k.lanes):
                unequal = (line.of(raw) + place * step).load(count, stride=step) != first
                differs.value |= unequal if count is None else unequal & line.first_lanes(count)
            is_uniform.value = ~_any(differs.value)
    hiding, keeping = (
        (corner[0] == -math.inf, corner[0] == 0) if mask.dtype.kind == "float" else (first == 0, first != 0)
    )
    return Sight(is_uniform.value & hiding, is_uniform.value & keeping)


def _any(truths: Value) -> Value:
    found: Value = truths.k.call(f"llvm.vector.reduce.or.{truths.type.suffix}", BOOL, truths)
    return found


def prefetch_rows(k: Kernel, first: Pointer, view: View, count: Index, size: int) -> None:
    """Rows of keys or values may lie too far apart for the hardware to foresee."""
    for row in k.range(count):
        (first + row * view.strides[-2]).prefetch(min(size, _PREFETCHED_ELEMENTS), level=2)


def lowest_peak(k: Kernel) -> Value:
    """It is finite, so that a score of −inf less the peak is never NaN."""
    dtype = format_of(k.constant(0, k.real))
    return k.constant(-(2 - 2.0**-dtype.mantissa) * 2.0**dtype.bias, k.real.vector(k.lanes))


def higher(peak: Value, score: Value) -> Value:
    """A NaN may be lost here, since its weight will carry it."""
    if peak.k.target.nan_in_maximum == "depends on order":
        return choose(score > peak, score, peak)
    return peak.k.intrinsic("maxnum", peak, score)


def weight_of(score: Value, peak: Value, marks_hidden: bool) -> Value:
    """The mark of a hidden key is a weight of −0, which tells it from one that merely underflowed."""
    weight = exp_of_negative(score - peak)
    return choose(score == -math.inf, -0.0, weight) if marks_hidden else weight


def are_finite(k: Kernel, rows: Pointer, stride: Index, count: Index, size: int) -> Value:
    found = k.var(k.constant(0, BOOL.vector(k.lanes)))
    for row in k.range(count):
        for place, lanes in k.chunks(0, size, k.lanes):
            found.value |= ~(abs((rows + row * stride + place).load(lanes, fill=0)) < math.inf)
    return ~_any(found.value)


def is_hidden(weight: Value) -> Value:
    return bits_of(weight) == bits_of(weight.k.constant(-0.0, weight.type))


def unless_hidden(weight: Value, value: Value) -> Value:
    """Zero in place of a hidden value, which may be one that a zero weight would not cancel."""
    return choose(is_hidden(weight), 0, value)


def reciprocal(total: Value) -> Value:
    """Of a sum of weights. A query that sees no key gives zeros."""
    return choose(total == 0, 0, 1 / total)


def fill(k: Kernel, start: Pointer, count: Index, vector: Value) -> None:
    for place in k.range(0, count, k.lanes):
        (start + place).store(vector)


def origin_of(k: Kernel, view: View, position: Sequence[Index]) -> Pointer:
    """Moves along the leading axes."""
    return k.array(view) + sum(index * stride for index, stride in zip(position, view.strides, strict=False))
