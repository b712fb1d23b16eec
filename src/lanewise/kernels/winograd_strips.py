"""Walks the tiles of Winograd's filters by strips, which are a few neighbouring tiles along the width."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, ceil_div, maximum, minimum, select
from lanewise.core.toom_cook import Filter
from lanewise.kernels.boxes import Pixels, clear
from lanewise.kernels.sweep import Range, Sweep


class Strip(NamedTuple):
    image: Index
    origin: list[Index]
    """Its first output, along each axis."""
    tiles: Index
    first_row: Index
    """Among the tiles of the chunk."""


class Strips:
    """Outputs that lie a dilation apart make a phase, whose tiles are those of an ordinary convolution."""

    def __init__(self, k: Kernel, filters: Sequence[Filter], sweeps: Sequence[Sweep], tiles: Sequence[Index]) -> None:
        """`tiles` counts the images, and then the tiles along each axis. Along the last, those of one phase."""
        self._k, self._filters, self._sweeps = k, filters, sweeps
        self._grid = [*tiles[:-1], sweeps[-1].dilation, tiles[-1]]
        self.total = math.prod(self._grid)

    def of(self, chunk: Range, longest: Index, tile_count: Pointer | None = None) -> Iterator[Strip]:
        k, sweeps, row = self._k, self._sweeps, self._k.var(0)
        number = k.var(chunk[0])
        for _ in k.repeat(lambda: number.value < chunk[1]):
            image, *tiles, phase, along = k.unravel(number.value, self._grid)
            length = minimum(minimum(chunk[1] - number.value, self._grid[-1] - along), longest)
            number.value += length
            places = [*tiles, along * sweeps[-1].dilation + phase]
            origin = [
                place % sweep.dilation + place // sweep.dilation * sweep.dilation * shape.outputs
                for place, sweep, shape in zip(places, sweeps, self._filters, strict=True)
            ]
            count = minimum(ceil_div(self._outputs_from(origin[-1], -1), self._filters[-1].outputs), length)
            for start, sweep in zip(origin[:-1], sweeps, strict=False):
                count = select(sweep.dilation == 1 or start < sweep.out, count, 0)
            with k.when(count > 0):
                yield Strip(image, origin, count, row.value)
                row.value += count
        if tile_count:
            tile_count[0] = row.value

    def _outputs_from(self, origin: Index, axis: int) -> Index:
        sweep = self._sweeps[axis]
        count: Index = ceil_div(maximum(sweep.out - origin, 0), sweep.dilation)
        return count

    def outputs(self, origin: Sequence[Index], tiles: Index) -> list[Range]:
        """Of so many tiles, those that exist."""
        *outer, last = (shape.outputs for shape in self._filters)
        sizes = enumerate([*outer, last * tiles])
        return [(0, minimum(size, self._outputs_from(origin[axis], axis))) for axis, size in sizes]

    def moved(self, origin: Sequence[Index], steps: Sequence[Index]) -> list[Index]:
        return [o + step * sweep.dilation for o, step, sweep in zip(origin, steps, self._sweeps, strict=True)]


class StripSource(NamedTuple):
    """The array that the tiles' windows lie over."""

    filters: Sequence[Filter]
    sweeps: Sequence[Sweep]
    start: Pointer
    strides: Sequence[Index]
    """Image, spatial…, channel."""
    channels: Index
    transposed_step: int | None

    def pixel_at(self, image: Index, origin: Sequence[Index], taps: Sequence[Index]) -> Pointer:
        inputs = [s.start(index) + s.reach(tap) for s, index, tap in zip(self.sweeps, origin, taps, strict=True)]
        return self.start + offset_of([image, *inputs], self.strides[:-1])

    def extents(self, strip: Strip) -> list[Any]:
        *outer, last = self.filters
        return [*(shape.inputs for shape in outer), (strip.tiles * last.outputs - 1) * last.stride + last.kernel]

    def inside(self, strip: Strip) -> list[Range]:
        """The part of a strip's inputs that is not padding."""
        placed = zip(self.sweeps, self.extents(strip), strip.origin, strict=True)
        return [sweep._replace(kernel=extent, is_padded=True).taps(start) for sweep, extent, start in placed]

    def line(self, strip: Strip, position: Sequence[Index], part: Range) -> Pixels:
        first, step = self.pixel_at(strip.image, strip.origin, [*position, part[0]]), self.sweeps[-1].dilation
        strides = self.strides[-2] * step, self.strides[-1]
        return Pixels(first, strides, part[1] - part[0], self.channels, self.transposed_step)

    def stage(self, k: Kernel, strip: Strip, memory: Pointer, strides: Sequence[int]) -> list[Range]:
        """Copies a strip's inputs, channels last and padded with zeros. Gives the part that is not padding."""
        extents, inside, pitch = self.extents(strip), self.inside(strip), strides[-1]
        for position in k.grid([(0, extent) for extent in extents[:-1]]):
            (left, right), line = inside[-1], memory + offset_of([*position, 0], strides)
            for index, (first, stop) in zip(position, inside, strict=False):
                right = select((first <= index) & (index < stop), right, left)
            self.line(strip, position, (left, right)).copy_to(k, line + left * pitch, pitch)
            for start, end in ((0, left), (right, extents[-1])):
                clear(k, line + start * pitch, (end - start) * pitch)
        return inside
