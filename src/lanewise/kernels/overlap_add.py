"""A transposed convolution with few output channels in a group, with lanes along the width of the input.

For one output row, tiles multiply the input rows by every tap along the width, which gives one line for each channel
and tap. Each phase of the output is then a sum of shifted lines.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from operator import add
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, ceil_div, clamp, minimum
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.sweep import Sweep, flat_index
from lanewise.kernels.tiles import Factors, Run, outer_tile

_MAX_SHUFFLED_PHASES = 8


class OverlapAdd(NamedTuple):
    """A task is a block of groups and a box of output pixels, of one image."""

    images: int
    groups: int
    group_block: int
    group_in: int
    group_out: int
    sweeps: tuple[Sweep, ...]
    """The last has its padding compiled in, and a block of whole strides."""
    source: View
    """Strides: image, group, channel, spatial…"""
    weights: View
    """Strides: group, output channel, input channel, tap."""
    epilogue: Epilogue
    """Axes: image, group, channel, spatial…"""
    tile_rows: int
    vectors: int

    @property
    def lines(self) -> int:
        return self.group_out * self.sweeps[-1].kernel

    @property
    def shifts(self) -> list[tuple[int, int]]:
        """For each tap, input `i` adds to output `(i + shift) * stride + phase`. Gives the shift and the phase."""
        last = self.sweeps[-1]
        return [divmod(tap * last.dilation - last.before, last.stride) for tap in range(last.kernel)]

    def pitch(self, lanes: int) -> Index:
        """Of the lines."""
        last, halo = self.sweeps[-1], self.shifts[-1][0] - self.shifts[0][0]
        pitch: Index = (ceil_div(last.block // last.stride + halo, lanes) + self.vectors + 1) * lanes
        return pitch

    def scratch_sizes(self, lanes: int, itemsize: int) -> list[Index]:
        last = self.sweeps[-1]
        return [itemsize * self.lines * self.pitch(lanes), itemsize * (last.block + last.stride * lanes)]


def overlap_add(k: Kernel, spec: OverlapAdd) -> None:
    task, origin = _Task(k, spec), Site.origin(k, spec.epilogue)
    for group in k.range(*task.groups):
        for position in k.grid(task.box[:-1]):
            task.multiply(group, position)
            for channel in k.range(spec.group_out):
                task.add_lines(channel)
                task.write(origin.at(task.image, group, channel, *position, task.box[-1][0]))


class _Task:
    def __init__(self, k: Kernel, spec: OverlapAdd) -> None:
        self.k, self.spec, last = k, spec, spec.sweeps[-1]
        counts = [spec.images, ceil_div(spec.groups, spec.group_block), *(sweep.blocks for sweep in spec.sweeps)]
        self.image, group, *blocks = k.unravel(k.task, counts)
        self.groups = k.block(group, spec.group_block, spec.groups)
        self.box = [k.block(n, sweep.block, sweep.out) for n, sweep in zip(blocks, spec.sweeps, strict=True)]
        lines, self.row = (block.of(k.real) for block in k.scratch(spec.scratch_sizes(k.lanes, k.real.bytes)))
        self.pitch = spec.pitch(k.lanes)
        self.strides = (self.box[-1][0] // last.stride, ceil_div(self.box[-1][1], last.stride))
        """The range of the task's outputs, counted in strides."""
        wanted = (self.strides[0] - spec.shifts[-1][0], self.strides[1] - spec.shifts[0][0])
        self.inputs = [clamp(bound, 0, last.size) for bound in wanted]
        self.lines = lines + -wanted[0]
        """Indexed by input pixel. What lies outside the input stays zero."""
        for offset in k.range(0, spec.lines * self.pitch, k.lanes):
            (lines + offset).store(k.constant(0, lines.vector))

    def multiply(self, group: Index, position: Sequence[Index]) -> None:
        k, spec, (start, stop) = self.k, self.spec, self.inputs
        source = k.array(spec.source) + offset_of((self.image, group), spec.source.strides[:2])
        weights, (_, channel_step, depth_step, tap_step) = k.array(spec.weights), spec.weights.strides
        weights += group * spec.weights.strides[0]
        kernel, width, runs = spec.sweeps[-1].kernel, spec.vectors * k.lanes, partial(self._runs, position)
        for first in k.range(start, stop, width):
            for is_short in k.cases(stop - start < width):
                # The last tile steps back, and stores some sums again.
                pixel = first if is_short else minimum(first, stop - width)
                offsets = range(0, width, k.lanes)
                counts = [clamp(stop - start - offset, 0, k.lanes) if is_short else None for offset in offsets]
                for top in k.range(0, spec.lines, spec.tile_rows):
                    lines = [minimum(top + m, spec.lines - 1) for m in range(spec.tile_rows)]
                    rows = [weights + line // kernel * channel_step + line % kernel * tap_step for line in lines]
                    factors = Factors(rows, depth_step, source + pixel, spec.source.strides[2], 1, runs, None)
                    for line, sums in zip(lines, outer_tile(k, factors, counts), strict=True):
                        for offset, count, total in zip(offsets, counts, sums, strict=True):
                            (self._line(line) + pixel + offset).store(total, count)

    def add_lines(self, channel: Index) -> None:
        k, spec, stride = self.k, self.spec, self.spec.sweeps[-1].stride
        for first in k.range(*self.strides, k.lanes):
            terms = [
                (phase, (self._line(channel * len(spec.shifts) + tap) + (first - shift)))
                for tap, (shift, phase) in enumerate(spec.shifts)
            ]
            phases = (
                reduce(add, [line.load() for own, line in terms if own == phase] or [k.constant(0, self.row.vector)])
                for phase in range(stride)
            )
            place = self.row + (first - self.strides[0]) * stride
            if stride <= _MAX_SHUFFLED_PHASES:
                place.store_phases(list(phases))
            else:
                for phase, total in enumerate(phases):
                    (place + phase).store(total, stride=stride)

    def write(self, site: Site) -> None:
        start, stop = self.box[-1]
        for first, count in self.k.chunks(0, stop - start, self.k.lanes):
            site.moved(-1, first).write((self.row + first).load(), -1, count)

    def _line(self, number: Index) -> Pointer:
        return self.lines + number * self.pitch

    def _runs(self, position: Sequence[Index]) -> Iterator[Run]:
        """One for each tap along the other axes, through the group's input channels."""
        spec, placed = self.spec, list(zip(self.spec.sweeps, position, strict=False))
        for tap in self.k.grid([(*sweep.taps(index), sweep.tap_step) for sweep, index in placed]):
            inputs = [sweep.start(index) + sweep.reach(t) for (sweep, index), t in zip(placed, tap, strict=True)]
            flat = flat_index((*tap, 0), [sweep.kernel for sweep in spec.sweeps])
            yield Run(flat * spec.weights.strides[-1], offset_of(inputs, spec.source.strides[3:-1]), spec.group_in)
