"""The gradients of pools and of interpolation. Each output's gradient is added to the inputs that the output read.

A task owns a box of inputs, and visits in order all the outputs that read it, so the sums do not depend on the boxes.
Lanes lie along the channels, and other layouts are transposed in cache.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import and_, mul
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.types import F64, I32, I64
from lanewise.codegen.values import Index, Value, ceil_div, maximum, minimum, multiply_add, select
from lanewise.kernels.boxes import Box, Images, clear, stage
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.resample import Scale, Table, list_inputs
from lanewise.kernels.sweep import Range, Sweep, flat_index
from lanewise.kernels.transpose import Matrix, transposed_vectors
from lanewise.kernels.window import Divisor, divisor_at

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
            sums=(8 if self.is_wide else itemsize) * math.prod(self.blocks) * self.pitch,
            gradient=itemsize * (math.prod(axis.block for axis in self.axes) + lanes) * self.pitch,
            source=itemsize * (self.source_pixels + lanes) * self.pitch if self.source else 0,
            tables=32 * len(self.axes) * self.table_size(lanes) if isinstance(self.axes[0], Scale) else 0,
        )


def scatter(k: Kernel, spec: Scatter) -> None:
    task = _Task(k, spec)
    clear(k, task.sums.start, task.sums.size)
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
        self.sums = Box(ranges, self.scratch.sums.of(F64 if spec.is_wide else k.real), spec.pitch)
        self.offsets = range(0, spec.vectors * k.lanes, k.lanes)

    def staged(self, images: Images, ranges: Sequence[Range], memory: Any) -> Box:
        box = Box([self.sums.ranges[0], *ranges], memory, self.spec.pitch)
        stage(self.k, images, [], self.channels, box)
        return box

    def _load(self, box: Box, position: Sequence[Index], channel: Index) -> list[Value]:
        place = box.start + box.offset([self.image, *position]) + channel
        return [(place + offset).load() for offset in self.offsets]

    def _channels(self) -> Iterator[Index]:
        return self.k.range(0, self.width, self.offsets.stop)

    def _add(self, position: Sequence[Index], channel: Index, terms: list[Value], weight: Value | None = None) -> None:
        place = self.sums.start + self.sums.offset([self.image, *position]) + channel
        for offset, term in zip(self.offsets, terms, strict=True):
            total, term = (place + offset).load(), term.to(place.element)
            (place + offset).store(
                total + term if weight is None else multiply_add(term, weight.to(place.element), total)
            )

    def add_windows(self, gradient: Box, sweeps: Sequence[Sweep]) -> None:
        k, spec, outputs = self.k, self.spec, gradient.ranges[1:]
        inputs = [sweep.inputs(*part) for sweep, part in zip(sweeps, outputs, strict=True)] if spec.source else []
        source = spec.source and self.staged(spec.source, inputs, self.scratch.source)
        for windows in self._windows(sweeps, outputs, self.sums.ranges[1:]):
            position, whole, owned = zip(*windows, strict=True)
            divisor = divisor_at(k, sweeps, spec.divisor, position)
            for channel in self._channels():
                terms = self._load(gradient, position, channel)
                if not source:
                    shares = [term / divisor for term in terms]
                    for pixel in k.grid(owned):
                        self._add(pixel, channel, shares)
                    continue
                winners = self._winners(source, whole, channel)
                for pixel in k.grid(owned):
                    here = self._number(source, pixel)
                    self._add(pixel, channel, [select(at == here, t, 0) for at, t in zip(winners, terms, strict=True)])

    def _windows(self, sweeps: Sequence[Sweep], outputs: Sequence[Range], box: Sequence[Range]) -> Iterator[list[Any]]:
        """For each axis: an output, the inputs of its window, and those of them that the task owns."""
        if not sweeps:
            yield []
            return
        sweep = sweeps[0]
        for output in self.k.range(*outputs[0]):
            start, step = sweep.start(output), sweep.dilation
            first, stop = (start + sweep.reach(tap) for tap in sweep.taps(output))
            owned = first + ceil_div(maximum(box[0][0] - first, 0), step) * step, minimum(stop, box[0][1]), step
            for rest in self._windows(sweeps[1:], outputs[1:], box[1:]):
                yield [(output, (first, stop, step), owned), *rest]

    def _number(self, source: Box, pixel: Sequence[Index]) -> Value:
        number = source._replace(pitch=1).offset([self.image, *pixel])
        return self.k.coerce(number, I64).to(I32).splat(self.k.lanes)

    def _winners(self, source: Box, window: Sequence[tuple[Index, ...]], channel: Index) -> list[Value]:
        """As in PyTorch: the last NaN, or else the first of the largest."""
        k, corner = self.k, self._number(source, [first for first, *_ in window])
        largest = [k.var(k.constant(-math.inf, k.real.vector(k.lanes))) for _ in self.offsets]
        winners = [k.var(corner) for _ in self.offsets]
        for pixel in k.grid(window):
            here = self._number(source, pixel)
            for vector, best, winner in zip(self._load(source, pixel, channel), largest, winners, strict=True):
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
                    weight = reduce(mul, weights) if weights else None
                    for channel in self._channels():
                        self._add(pixel, channel, self._load(gradient, position, channel), weight)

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
                for pixel, count, channel, vector in transposed_vectors(k, matrix, reads_in_order=False):
                    site.moved(_PIXEL, pixel).moved(_CHANNEL, channel).write(vector, _PIXEL, count)
                continue
            for pixel in k.range(length):
                for channel, count in k.chunks(0, self.width, k.lanes):
                    vector = (line + pixel * spec.pitch + channel).load()
                    site.moved(_PIXEL, pixel).moved(_CHANNEL, channel).write(vector, _CHANNEL, count)
