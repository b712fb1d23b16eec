"""A block of scores, kept transposed: a line for each key, with lanes along a panel of queries."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Truth, ceil_div, is_static, maximum, multiply_add
from lanewise.kernels.attention import Attention, Sight, fill, higher, lowest_peak, origin_of, survey, weight_of
from lanewise.kernels.floats import choose
from lanewise.kernels.transpose import Matrix, transposed_vectors
from lanewise.kernels.vector_math import exp_of_negative


class Rows(NamedTuple):
    start: Pointer
    stride: Index

    def staged(self, k: Kernel, count: Index, size: int, place: Pointer, pitch: int = 0) -> Rows:
        """A copy in scratch memory, where zeros complete each row's last vector."""
        pitch = pitch or ceil_div(size, k.lanes) * k.lanes
        for row in k.range(count):
            for spans in k.vector_spans(0, size, 4):
                for first, lanes in spans:
                    (place + row * pitch + first).store((self.start + row * self.stride + first).load(lanes, fill=0))
        return Rows(place, pitch)


class Softmax(NamedTuple):
    """A line of each for a panel. `decays` says how far the last block scaled the earlier sums down."""

    peaks: Pointer
    totals: Pointer
    decays: Pointer

    def begin(self, k: Kernel, width: int) -> None:
        fill(k, self.peaks, width, lowest_peak(k))
        fill(k, self.totals, width, k.constant(0, self.totals.vector))


class Queries(NamedTuple):
    """Those of one panel."""

    head: Sequence[Index]
    first: Index
    size: Index
    width: int
    """Of a line, which has room for them."""


class Scores:
    def __init__(
        self, k: Kernel, job: Attention, queries: Queries, first_key: Index, keys: Index, lines: Pointer
    ) -> None:
        self.k, self.job, self.first_key, self.keys, self.lines = k, job, first_key, keys, lines
        self.head, self.first, self.count, self.width = queries
        self.offsets = range(0, self.width, k.lanes)

    def line(self, key: Index) -> Pointer:
        return self.lines + key * self.width

    def sight(self) -> Sight | None:
        return self.job.mask and self._survey(self.job.mask)

    def hide(self, sight: Sight | None) -> Truth:
        """Applies the mask and causality, and says whether either may have hidden a score."""
        hides_some: Truth = False
        if self.job.mask and sight:
            hides_some = ~sight.keeps_all
            with self.k.when(hides_some):
                self._mask(self.job.mask)
        if self.job.is_causal:
            hides_some |= self.first_key + self.keys > self.first + 1
            self._hide_later_keys()
        return hides_some

    def _mask_corner(self, mask: View) -> Pointer:
        return origin_of(self.k, mask, [*self.head, self.first, self.first_key])

    def _survey(self, mask: View) -> Sight:
        axes = list(zip((self.count, self.keys), mask.strides[-2:], strict=True))
        (lines, stride), (length, step) = axes[::-1] if is_static(mask.strides[-2], 1) else axes
        corner = self._mask_corner(mask)
        starts = (corner + line * stride for line in self.k.range(1 if is_static(stride, 0) else lines))
        return survey(self.k, mask, corner, starts, length, step)

    def _mask(self, mask: View) -> None:
        k, corner, (query_step, key_step) = self.k, self._mask_corner(mask), mask.strides[-2:]
        if is_static(key_step, 1) and not is_static(query_step, 0):
            entries = transposed_vectors(
                k, Matrix(corner, query_step, self.count, self.keys), reads_in_order=True, unrolled=True
            )
        else:
            entries = (
                (query, count, key, (corner + query * query_step + key * key_step).load(count, stride=query_step))
                for key in k.range(self.keys)
                for query, count in k.chunks(0, self.count, k.lanes)
            )
        for query, _, key, entry in entries:
            place = self.line(key) + query
            place.store(self.job.masked(place.load(), entry))

    def _hide_later_keys(self) -> None:
        k, lag = self.k, self.first_key - self.first
        for key in k.range(maximum(1 - lag, 0), self.keys):
            for offset in self.offsets:
                place, is_later = self.line(key) + offset, self.lines.first_lanes(key + lag - offset)
                place.store(choose(is_later, -math.inf, place.load()))

    def weigh(self, softmax: Softmax, marks_hidden: bool) -> None:
        """Turns the scores into weights, relative to the new peaks."""
        k = self.k
        peaks = [k.var((softmax.peaks + offset).load()) for offset in self.offsets]
        for key in k.range(self.keys):
            for offset, peak in zip(self.offsets, peaks, strict=True):
                peak.value = higher(peak.value, (self.line(key) + offset).load())
        for offset, peak in zip(self.offsets, peaks, strict=True):
            (softmax.decays + offset).store((softmax.peaks + offset).load() - peak.value)
            (softmax.peaks + offset).store(peak.value)
        for column in k.range(0, self.count, k.lanes):
            top, total = (softmax.peaks + column).load(), k.var(k.constant(0, self.lines.vector))
            for key in k.range(self.keys):
                place = self.line(key) + column
                weight = weight_of(place.load(), top, marks_hidden)
                place.store(weight)
                total.value += weight
            decay = exp_of_negative((softmax.decays + column).load())
            (softmax.decays + column).store(decay)
            (softmax.totals + column).store(multiply_add((softmax.totals + column).load(), decay, total.value))
