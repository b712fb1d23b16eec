"""Moves a box of an image between an array in any layout and scratch memory, where it is dense with channels last."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Truth, Value, select
from lanewise.kernels.epilogue import MAX_UNROLLED_PROGRAM, Epilogue
from lanewise.kernels.operations import cost_of
from lanewise.kernels.sweep import Range
from lanewise.kernels.transpose import Matrix, copy_lines, transpose_into, transposed_vectors


class Images(NamedTuple):
    view: View
    """Strides: leading…, image, spatial…, channel."""
    transposed_step: int | None
    """The stride from pixel to pixel, if they are read by transposes."""
    is_in_place: bool = False
    """It has channels last and the type that is computed in, so a box may be read where it lies."""


class Box(NamedTuple):
    """Ranges of images and pixels, in scratch memory."""

    ranges: Sequence[Range]
    start: Pointer
    pitch: Index
    """From one pixel to the next."""
    array_strides: Sequence[Index] | None = None
    """Of one that is read in place."""

    @property
    def extents(self) -> list[Index]:
        return [stop - first for first, stop in self.ranges]

    @property
    def strides(self) -> list[Index]:
        if self.array_strides:
            return list(self.array_strides)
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


class Pixels(NamedTuple):
    """A stretch of pixels in an array."""

    start: Pointer
    strides: tuple[Index, Index]
    """From pixel to pixel, and from channel to channel."""
    length: Index
    channels: Index
    transposed_step: int | None

    @property
    def matrix(self) -> Matrix:
        if self.transposed_step:
            return Matrix(self.start, self.strides[1], self.channels, self.length, self.transposed_step)
        return Matrix(self.start, self.strides[0], self.length, self.channels, self.strides[1])

    def copy_to(self, k: Kernel, place: Pointer, pitch: Index) -> None:
        """Transposes may write whole squares, so there must be room for a vector's worth of further pixels.

        The pitch holds whole vectors, unless there is at most one.
        """
        (transpose_into if self.transposed_step else copy_lines)(k, self.matrix, place, pitch)


def stretches(
    k: Kernel, images: Images, leading: Sequence[Index], channels: Range, box: Box
) -> Iterator[tuple[list[Index], Pixels]]:
    """Those that make a box, each with its first position."""
    *strides, step = images.view.strides[len(leading) :]
    source = k.array(images.view) + offset_of([*leading, channels[0]], [*images.view.strides[: len(leading)], step])
    for position, length in box.lines(k, strides):
        start = source + offset_of(position, strides)
        yield position, Pixels(start, (strides[-1], step), length, channels[1] - channels[0], images.transposed_step)


def stage(k: Kernel, images: Images, leading: Sequence[Index], channels: Range, box: Box) -> Box:
    """Gives the box to read."""
    if images.is_in_place:
        corner = [*leading, *(first for first, _ in box.ranges), channels[0]]
        strides = images.view.strides[len(leading) : -1]
        return Box(box.ranges, k.array(images.view) + offset_of(corner, images.view.strides), strides[-1], strides)
    for position, pixels in stretches(k, images, leading, channels, box):
        pixels.copy_to(k, box.start + box.offset(position), box.pitch)
    return box


def vectors_to_write(
    k: Kernel, matrix: Matrix, epilogue: Epilogue
) -> Iterator[tuple[Index, Index | None, Index, Value]]:
    """As `transposed_vectors`. Whole squares are worth code of their own where a masked store is slow."""
    unrolled = not k.target.free_masks and cost_of(epilogue.program) <= MAX_UNROLLED_PROGRAM
    return transposed_vectors(k, matrix, reads_in_order=False, unrolled=unrolled)


def clear(k: Kernel, start: Pointer, size: Index) -> None:
    for offset, count in k.chunks(0, size, k.lanes):
        (start + offset).store(k.constant(0, start.vector), count)
