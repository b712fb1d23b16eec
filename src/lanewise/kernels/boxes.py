"""Moves a box of an image between an array in any layout and scratch memory, where it is dense with channels last."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Truth, select
from lanewise.kernels.sweep import Range
from lanewise.kernels.transpose import Matrix, copy_lines, transpose_into


class Images(NamedTuple):
    view: View
    """Strides: leading…, image, spatial…, channel."""
    transposed_step: int | None
    """The stride from pixel to pixel, if they are read by transposes."""


class Box(NamedTuple):
    """Ranges of images and pixels, in scratch memory."""

    ranges: Sequence[Range]
    start: Pointer
    pitch: Index
    """From one pixel to the next."""

    @property
    def extents(self) -> list[Index]:
        return [stop - first for first, stop in self.ranges]

    @property
    def strides(self) -> list[Index]:
        extents = self.extents
        return [math.prod(extents[axis + 1 :]) * self.pitch for axis in range(len(extents))]

    @property
    def size(self) -> Index:
        return math.prod(self.extents) * self.pitch

    def offset(self, position: Sequence[Index]) -> Index:
        return offset_of([index - first for index, (first, _) in zip(position, self.ranges, strict=True)], self.strides)

    def lines(self, k: Kernel, strides: Sequence[Index]) -> Iterator[tuple[list[Index], Index]]:
        """The first position and the length of each stretch that one stride walks, in an array with these strides."""
        *counts, length = self.extents
        is_joined: Truth = True
        for axis in reversed(range(len(counts))):
            is_joined = is_joined & (strides[axis] == length * strides[-1])
            length, counts[axis] = select(is_joined, length * counts[axis], length), select(is_joined, 1, counts[axis])
        for steps in k.grid([(0, count) for count in counts]):
            yield [first + step for (first, _), step in zip(self.ranges, [*steps, 0], strict=True)], length


def stage(k: Kernel, images: Images, leading: Sequence[Index], channels: Range, box: Box) -> None:
    """Transposes may write whole squares, so the box needs room for a vector's worth of further pixels.

    The pitch holds whole vectors, unless there is at most one.
    """
    *strides, step = images.view.strides[len(leading) :]
    source = k.array(images.view) + offset_of([*leading, channels[0]], [*images.view.strides[: len(leading)], step])
    count = channels[1] - channels[0]
    for position, length in box.lines(k, strides):
        line, place = source + offset_of(position, strides), box.start + box.offset(position)
        if images.transposed_step:
            transpose_into(k, Matrix(line, step, count, length, images.transposed_step), place, box.pitch)
        else:
            copy_lines(k, Matrix(line, strides[-1], length, count, step), place, box.pitch)


def clear(k: Kernel, start: Pointer, size: Index) -> None:
    """By whole vectors."""
    for offset in k.range(0, size, k.lanes):
        (start + offset).store(k.constant(0, start.vector))
