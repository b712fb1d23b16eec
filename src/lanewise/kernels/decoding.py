"""Turns the quantised second factor of a product into real numbers, in registers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import F32, I32
from lanewise.codegen.values import Index, Value, ceil_div, maximum, minimum
from lanewise.core.dtypes import FLOAT32

NIBBLES_IN_WORD = 8


class Decoding(NamedTuple):
    scales: View
    """Strides: panel, column, group."""
    zero_points: View | None
    group_size: int
    nibble_bias: int | None
    """If words hold eight steps of depth, four bits each: what was added to make them unsigned."""
    in_tiles: bool
    """Few rows decode as they multiply. Many share a block that is decoded first."""


class Group(NamedTuple):
    """The part of a group that lies in a block of depth."""

    start: Index
    stop: Index
    scales: Pointer
    zero_points: Pointer | None = None


class Decoder(NamedTuple):
    """For one panel, from some depth on."""

    k: Kernel
    spec: Decoding
    panel: Index
    first_depth: Index

    def groups(self, depth: Index) -> Iterator[Group]:
        k, size, top = self.k, self.spec.group_size, self.first_depth
        for number in k.range(top // size, ceil_div(top + depth, size)):
            scales, *zero_points = (
                k.array(view) + offset_of((self.panel, 0, number), view.strides)
                for view in (self.spec.scales, self.spec.zero_points)
                if view
            )
            yield Group(
                maximum(number * size - top, 0), minimum(number * size + size - top, depth), scales, *zero_points
            )

    def steps(
        self, group: Group, b: Pointer, b_step: Index, counts: Sequence[Index | None], unroll: int
    ) -> Iterator[tuple[Index, int, list[Value]]]:
        """For each step of depth, as a position and a distance from it: vectors of columns, less their zero points."""
        k, columns = self.k, range(0, len(counts) * self.k.lanes, self.k.lanes)
        zero_points = [(group.zero_points + column).load() if group.zero_points else None for column in columns]
        if self.spec.nibble_bias is not None:
            yield from self._nibble_steps(group, b, b_step, zero_points, self.spec.nibble_bias)
            return
        for first, steps in k.unrolled(group.stop - group.start, unroll):
            for step in range(steps):
                line = b + (group.start + first) * b_step + step * b_step
                vectors = [(line + column).load(count, fill=0) for column, count in zip(columns, counts, strict=True)]
                yield group.start + first, step, list(map(_less, vectors, zero_points))

    def _nibble_steps(
        self, group: Group, b: Pointer, b_step: Index, zero_points: list[Value | None], bias: int
    ) -> Iterator[tuple[Index, int, list[Value]]]:
        """Under the right exponent, a nibble of the mantissa counts in ones. So no conversion is needed."""
        k, places = self.k, range(0, 4 * nibbles_per_shift(self.k.target.registers), 4)
        anchors = [k.constant(2 ** (FLOAT32.mantissa - place) + bias, F32.vector(k.lanes)) for place in places]
        offsets = [[anchor if zero is None else anchor + zero for zero in zero_points] for anchor in anchors]
        for first in k.range(group.start, group.stop, NIBBLES_IN_WORD):
            words = [(b + first // NIBBLES_IN_WORD * b_step + n * k.lanes).load() for n in range(len(zero_points))]
            for step in range(NIBBLES_IN_WORD):
                if step and step % len(places) == 0:
                    words = [word >> places.stop for word in words]
                    k.settle(words)
                place = places[step % len(places)]
                exponent = FLOAT32.bias + FLOAT32.mantissa - place << FLOAT32.mantissa
                anchored = [(word & 15 << place | exponent).bits_as(F32) for word in words]
                yield first, step, list(map(_less, anchored, offsets[step % len(places)]))

    def decode_into(
        self, place: Pointer, pitch: int, b: Pointer, b_step: Index, depth: Index, counts: Sequence[Index | None]
    ) -> None:
        k = self.k
        for group in self.groups(depth):
            scales = [(group.scales + n * k.lanes).load() for n in range(len(counts))]
            for first, step, vectors in self.steps(group, b, b_step, counts, unroll=1):
                for n, (vector, scale) in enumerate(zip(vectors, scales, strict=True)):
                    (place + first * pitch + (step * pitch + n * k.lanes)).store(vector * scale)

    def levels(self, group: Group, column: Index) -> tuple[Value, Value | None]:
        """One column's scale and zero point."""
        zero_point = None
        if group.zero_points and self.spec.zero_points:
            zero_point = group.zero_points[column * self.spec.zero_points.strides[1]].splat(self.k.lanes)
        return group.scales[column * self.spec.scales.strides[1]].splat(self.k.lanes), zero_point


def nibbles_per_shift(registers: int) -> int:
    """Each takes registers for its constants."""
    return 2 if registers > 16 else 1


def decoded(vector: Value, scale: Value, zero_point: Value | None) -> Value:
    return _less(vector, zero_point) * scale


def _less(vector: Value, zero_point: Value | None) -> Value:
    return vector if zero_point is None else vector - zero_point


class NibblePacking(NamedTuple):
    """A task makes some lines of words, each from eight lines of bytes."""

    source: View
    words: View
    width: int
    lines: int
    block: int
    bias: int


def pack_nibbles(k: Kernel, spec: NibblePacking) -> None:
    source, words = k.array(spec.source), k.array(spec.words)
    for line in k.range(*k.block(k.task, spec.block, spec.lines)):
        for first, count in k.chunks(0, spec.width, k.lanes):
            word = k.constant(0, I32.vector(k.lanes))
            for step in range(NIBBLES_IN_WORD):
                code = (source + (line * NIBBLES_IN_WORD + step) * spec.width + first).load(count).to(I32)
                word |= (code + spec.bias & 15) << 4 * step
            (words + line * spec.width + first).store(word, count)
