"""The gradients of pools and of interpolation: an output's is added to the inputs that it read.

A task owns a box of inputs, and visits in order all the outputs that read it, so the sums do not depend on the boxes.
Lanes lie along the channels, and other layouts are transposed in cache.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_, mul
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import F64, I32, I64
from lanewise.codegen.values import Index, Value, ceil_div, maximum, minimum, multiply_add, select
from lanewise.kernels.boxes import Box, Images, clear, stage, vectors_to_write
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.resample import Scale, Table, list_inputs
from lanewise.kernels.sweep import Range, Sweep, flat_index
from lanewise.kernels.transpose import Matrix
from lanewise.kernels.window import Divisor, divisor_at
from lanewise.kernels.window_taps import Taps, looped_windows, unrolled_windows

_CHANNEL, _PIXEL = 1, 2


class Scratch(NamedTuple):
    """The blocks of a thread's scratch memory: their sizes in bytes, or pointers to them."""

    sums: Any
    gradient: Any
    source: Any
    tables: Any


class Scatter(NamedTuple):
    images: int
    channels: int
    pitch: int
    """Channels in a task."""
    vectors: int
    """Side by side in registers."""
    sizes: tuple[int, ...]
    blocks: tuple[int, ...]
    """Of the inputs."""
    axes: tuple[Any, ...]
    """Sweeps or scales. Their blocks are the outputs that are staged at once."""
    gradient: Images
    source: Images | None
    """Of a max pool."""
    source_pixels: int
    """The most that a block of outputs reads."""
    divisor: Divisor | None
    unrolls: bool
    is_wide: bool
    """An input has too many outputs for a sum in float32."""
    epilogue: Epilogue
    """Axes: image, channel, pixel."""
    transposes_result: bool

    def table_size(self, lanes: int) -> Any:
        """In 8 bytes, of each of an axis's four lists."""
        return reduce(maximum, (axis.block for axis in self.axes)) + lanes

    def scratch_sizes(self, lanes: int, itemsize: int) -> Scratch:
        return Scratch(
            sums=(8 if self.is_wide else itemsize) * (1 + math.prod(self.blocks)) * self.pitch,
            gradient=itemsize * (math.prod(axis.block for axis in self.axes) + lanes) * self.pitch,
            source=itemsize * (self.source_pixels + lanes) * self.pitch if self.source else 0,
            tables=32 * len(self.axes) * self.table_size(lanes) if isinstance(self.axes[0], Scale) else 0,
        )


def scatter(k: Kernel, spec: Scatter) -> None:
    task = _Task(k, spec)
    clear(k, task.sums.start + -spec.pitch, task.sums.size + spec.pitch)
    readers = [axis.readers(part) for axis, part in zip(spec.axes, task.sums.ranges[1:], strict=True)]
    for firsts in k.grid([(*part, axis.block) for part, axis in zip(readers, spec.axes, strict=True)]):
        outputs = [
            (first, minimum(first + axis.block, stop))
            for first, axis, (_, stop) in zip(firsts, spec.axes, readers, strict=True)
        ]
        gradient = task.staged(spec.gradient, outputs, task.scratch.gradient)
        if isinstance(spec.axes[0], Scale):
            task.add_blends(gradient, spec.axes)
        else:
            task.add_windows(gradient, spec.axes)
    task.write()


class _Task:
    def __init__(self, k: Kernel, spec: Scatter) -> None:
        self.k, self.spec = k, spec
        self.scratch = Scratch(*(each.of(k.real) for each in k.scratch(spec.scratch_sizes(k.lanes, k.real.bytes))))
        boxes, channel_tasks = list(map(ceil_div, spec.sizes, spec.blocks)), ceil_div(spec.channels, spec.pitch)
        if spec.transposes_result:
            self.image, channel, *numbers = k.unravel(k.task, [spec.images, channel_tasks, *boxes])
        else:
            self.image, *numbers, channel = k.unravel(k.task, [spec.images, *boxes, channel_tasks])
        self.channels = k.block(channel, spec.pitch, spec.channels)
        self.width = self.channels[1] - self.channels[0]
        ranges = [(self.image, self.image + 1), *map(k.block, numbers, spec.blocks, spec.sizes)]
        # The pixel before the box receives what belongs to other tasks.
        self.sums = Box(ranges, self.scratch.sums.of(F64 if spec.is_wide else k.real) + spec.pitch, spec.pitch)
        self.offsets = range(0, spec.vectors * k.lanes, k.lanes)

    def staged(self, images: Images, ranges: Sequence[Range], memory: Any) -> Box:
        return stage(self.k, images, [], self.channels, Box([self.sums.ranges[0], *ranges], memory, self.spec.pitch))

    def _load(self, place: Pointer) -> list[Value]:
        return [(place + offset).load() for offset in self.offsets]

    def _at(self, box: Box, position: Sequence[Index]) -> Pointer:
        return box.start + box.offset([self.image, *position])

    def _channels(self) -> Iterator[Index]:
        return self.k.range(0, self.width, self.offsets.stop)

    def _add(self, place: Pointer, terms: list[Value], weights: Sequence[Value] = ()) -> None:
        for offset, term, weight in itertools.zip_longest(self.offsets, terms, weights):
            total, term = (place + offset).load(), term.to(place.element)
            (place + offset).store(
                total + term if weight is None else multiply_add(term, weight.to(place.element), total)
            )

    def add_windows(self, gradient: Box, sweeps: Sequence[Sweep]) -> None:
        k, spec, outputs = self.k, self.spec, gradient.ranges[1:]
        inputs = [sweep.inputs(*part) for sweep, part in zip(sweeps, outputs, strict=True)] if spec.source else []
        source = self.staged(spec.source, inputs, self.scratch.source) if spec.source else None
        windows = unrolled_windows if spec.unrolls else looped_windows
        for position, window in windows(k, sweeps, outputs, source, self.sums):
            divisor, place = divisor_at(k, sweeps, spec.divisor, position), self._at(gradient, position)
            for channel in self._channels():
                terms = self._load(place + channel)
                if not source:
                    shares = [term / divisor for term in terms]
                    for _, offset in window.written():
                        self._add(self.sums.start + offset + channel, shares)
                    continue
                if spec.source and spec.source.is_in_place:  # what the next line of outputs will read
                    ahead = source.start + channel + sweeps[max(len(sweeps) - 2, 0)].stride * source.strides[-2]
                    for _, offset in window.read():
                        (ahead + offset).prefetch(self.offsets.stop, level=2)
                winners = self._winners(source.start + channel, window)
                for number, offset in window.written():
                    won = [select(at == self._splat(number), t, 0) for at, t in zip(winners, terms, strict=True)]
                    self._add(self.sums.start + offset + channel, won)

    def _splat(self, number: Index) -> Value:
        return self.k.coerce(number, I64).to(I32).splat(self.k.lanes)

    def _winners(self, start: Pointer, window: Taps) -> list[Value]:
        """As in PyTorch: the last NaN, or else the first of the largest."""
        k = self.k
        largest = [k.var(k.constant(-math.inf, k.real.vector(k.lanes))) for _ in self.offsets]
        winners = [k.var(self._splat(window.first)) for _ in self.offsets]
        for number, offset in window.read():
            here = self._splat(number)
            for vector, best, winner in zip(self._load(start + offset), largest, winners, strict=True):
                wins = (vector > best.value) | (vector != vector)
                best.value, winner.value = select(wins, vector, best.value), select(wins, here, winner.value)
        return [winner.value for winner in winners]

    def add_blends(self, gradient: Box, scales: Sequence[Scale]) -> None:
        k, outputs, tables = self.k, gradient.ranges[1:], []
        for axis, (scale, part) in enumerate(zip(scales, outputs, strict=True)):
            lists = [self.scratch.tables.of(I64) + (4 * axis + n) * self.spec.table_size(k.lanes) for n in range(4)]
            tables.append(Table.over(k, lists, scale, part[0]))
            list_inputs(k, scale, tables[-1], part, 1)
        for position in k.grid(outputs):
            reads = [
                [
                    (indices[output].to(I64), None if weights is None else weights[output])
                    for indices, weights in itertools.zip_longest(*table)
                ]
                for table, output in zip(tables, position, strict=True)
            ]
            for corner in itertools.product(*reads):
                pixel, weights = [index for index, _ in corner], [each for _, each in corner if each is not None]
                owned = [(low <= i) & (i < high) for i, (low, high) in zip(pixel, self.sums.ranges[1:], strict=True)]
                with k.when(reduce(and_, owned)):
                    factors = [reduce(mul, weights)] * len(self.offsets) if weights else []
                    for channel in self._channels():
                        terms = self._load(self._at(gradient, position) + channel)
                        self._add(self._at(self.sums, pixel) + channel, terms, factors)

    def write(self) -> None:
        k, spec, sums = self.k, self.spec, self.sums
        if spec.is_wide and k.real != F64:  # each vector lands behind those that are still to be read
            narrow = sums._replace(start=sums.start.of(k.real))
            for offset in k.range(0, sums.size, k.lanes):
                (narrow.start + offset).store((sums.start + offset).load().to(k.real))
            sums = narrow
        corner = Site.origin(k, spec.epilogue).at(self.image, self.channels[0])
        for position, length in sums.lines(k, [math.prod(spec.sizes[axis:]) for axis in range(len(spec.sizes) + 1)]):
            line, site = sums.start + sums.offset(position), corner.moved(_PIXEL, flat_index(position[1:], spec.sizes))
            if spec.transposes_result:
                matrix = Matrix(line, spec.pitch, length, self.width)
                for pixel, count, channel, vector in vectors_to_write(k, matrix, spec.epilogue):
                    site.moved(_PIXEL, pixel).moved(_CHANNEL, channel).write(vector, _PIXEL, count)
                continue
            for pixel in k.range(length):
                for channel, count in k.chunks(0, self.width, k.lanes):
                    vector = (line + pixel * spec.pitch + channel).load()
                    site.moved(_PIXEL, pixel).moved(_CHANNEL, channel).write(vector, _CHANNEL, count)
