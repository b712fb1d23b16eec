"""The rows of a contraction's task: where each reads `a`, and which taps it has.

Pixels are grouped by which of their taps lie in the input, so padding is never multiplied.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lanewise.codegen.conversions import storage_of
from lanewise.codegen.function import Variable
from lanewise.codegen.kernel import Kernel, offset_of
from lanewise.codegen.memory import Bounds, Pointer
from lanewise.codegen.typed import typed_pointer
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, Truth, is_static, minimum, select
from lanewise.kernels.contraction import Contraction, Line, Scratch, Staging
from lanewise.kernels.sweep import Range, flat_index
from lanewise.kernels.tiles import Run
from lanewise.kernels.transpose import Matrix, copy_lines, transpose_into


class Row(NamedTuple):
    offset: Index
    """In `a`, of tap 0."""
    image: Index
    pixel: Index
    place: Index
    """Among the task's rows, in row-major order."""


class Group(NamedTuple):
    rows: Range
    taps: list[Range]


class Rows:
    def __init__(self, k: Kernel, spec: Contraction, a: Pointer, blocks: Sequence[Index], scratch: Scratch) -> None:
        self._k, self._spec, self._scratch = k, spec, scratch
        self.images = k.block(blocks[0], spec.image_block, spec.images)
        self._box = [k.block(n, sweep.block, sweep.out) for n, sweep in zip(blocks[1:], spec.sweeps, strict=True)]
        self.first_pixel = self._pixel([start for start, _ in self._box])
        self.pixels = math.prod(stop - start for start, stop in self._box)
        self.count = (self.images[1] - self.images[0]) * self.pixels
        self._source = self.a = a
        self._source_strides: Sequence[Index] = spec.a.strides[len(spec.batch) :]
        self._strides: Sequence[Index] = self._source_strides
        if spec.staging:
            sizes = (*spec.staging.spans, spec.staging.pitch)
            self._strides = [math.prod(sizes[axis:]) for axis in range(len(sizes) + 1)]
            corner = [start for start, _ in self._staged_box(spec.staging)]
            self.a = scratch.staged_a.of(storage_of(spec.words.word) if spec.words else k.real) + -offset_of(
                corner, self._strides[:-1]
            )
        self.depth_stride = self._strides[-1]
        self._table, self._summary = scratch.rows.of(I64), scratch.groups.of(I64)
        self._groups = self._summary + 2

    def prepare(self) -> None:
        """Fills the scratch memory that the other methods read."""
        if self._spec.staging:
            self._stage(self._spec.staging)
        if not self._spec.has_regular_rows and self._spec.tap_block is None:
            self._list((0, self._spec.sweeps[-1].kernel))

    def passes(self) -> Iterator[tuple[Truth, Truth]]:
        """Prepares the groups for each part of the kernel, and says whether it is the first and the last."""
        block, kernel = self._spec.tap_block, self._spec.sweeps[-1].kernel
        if block is None:
            yield True, True
            return
        for first in self._k.range(0, kernel, block):
            self._list((first, minimum(first + block, kernel)))
            yield first == 0, first + block >= kernel

    def __getitem__(self, index: Index) -> Row:
        if self._spec.has_regular_rows:
            return self._row(0, [self.first_pixel + index])._replace(place=index)
        return Row(*(self._table[index * len(Row._fields) + word] for word in range(len(Row._fields))))

    def groups(self) -> Iterator[Group]:
        """The largest goes first, since only tall tiles hide the wait for a `b` that is not yet in cache."""
        sweeps = self._spec.sweeps
        if not self._spec.is_padded:
            yield Group((0, self.count), [(0, sweep.kernel) for sweep in sweeps])
            return
        count, largest = self._summary[0], self._summary[1]
        for number in self._k.range(largest, largest + count):
            words = self._groups + select(number < count, number, number - count) * (2 + 2 * len(sweeps))
            taps: list[Range] = [
                (words[2 + 2 * axis], words[3 + 2 * axis]) if sweep.is_padded else (0, sweep.kernel)
                for axis, sweep in enumerate(sweeps)
            ]
            yield Group((words[0], words[1]), taps)

    def runs(self, group: Group, depth: Index, b_tap_stride: Index) -> Callable[[], Iterator[Run]]:
        """Lists a group's runs once, so that each tile walks them in a single loop."""
        k, sweeps, ranges, length = self._k, self._spec.sweeps, list(group.taps), depth
        if self._spec.joins_taps:
            first, stop = ranges[-1]
            length, ranges[-1] = depth * (stop - first), (first, first + 1)
        if all(is_static(first, 0) and is_static(stop, 1) for first, stop in ranges):
            return lambda: iter([Run(0, 0, length)])
        table, count = self._scratch.runs.of(I64), k.var(0)
        for tap in k.grid([(*taps, sweep.tap_step) for taps, sweep in zip(ranges, sweeps, strict=True)]):
            reaches = [sweep.reach(index) for sweep, index in zip(sweeps, tap, strict=True)]
            flat = flat_index(tap, [sweep.kernel for sweep in sweeps])
            _append(table, count, [offset_of(reaches, self._strides[1:-1]), flat * b_tap_stride])
        total = count.value
        return lambda: (Run(table[2 * run], table[2 * run + 1], length) for run in k.range(total))

    def _pixel(self, position: Sequence[Index]) -> Index:
        return flat_index(position, [sweep.out for sweep in self._spec.sweeps])

    def _row(self, image: Index, position: Sequence[Index]) -> Row:
        starts = [sweep.start(index) for sweep, index in zip(self._spec.sweeps, position, strict=True)]
        pixel = self._pixel(position)
        place = (image - self.images[0]) * self.pixels + pixel - self.first_pixel
        return Row(offset_of([image, *starts], self._strides[:-1]), image, pixel, place)

    def _regions(self, taps: list[Range]) -> Iterator[list[tuple[Range, Range]]]:
        """Boxes of pixels that share their taps, along as many trailing axes as `taps` has."""
        if not taps:
            yield []
            return
        for segment in self._spec.sweeps[-len(taps)].segments(self._k, self._box[-len(taps)], taps[0]):
            yield from ([segment, *rest] for rest in self._regions(taps[1:]))

    def _list(self, last_taps: Range) -> None:
        k, sweeps = self._k, self._spec.sweeps
        rows, groups, largest, most = (k.var(0) for _ in range(4))
        step = sweeps[-1].input_step * self._strides[-2]
        for region in self._regions([*((0, sweep.kernel) for sweep in sweeps[:-1]), last_taps]):
            first_row = rows.value
            *lines, (left, right, apart) = [(*box, s.phases) for (box, _), s in zip(region, sweeps, strict=True)]
            for image, *outer in k.grid([self.images, *lines]):
                offset, _, pixel, place = self._row(image, (*outer, left))
                for x in k.range((right - left) // apart):
                    _append(self._table, rows, Row(offset + x * step, image, pixel + x * apart, place + x * apart))
            with k.when(rows.value - first_row > most.value):
                largest.value, most.value = groups.value, rows.value - first_row
            _append(self._groups, groups, [first_row, rows.value, *(tap for _, taps in region for tap in taps)])
        self._summary[0], self._summary[1] = groups.value, largest.value

    def _staged_box(self, staging: Staging) -> list[Range]:
        partial = len(self._box) - staging.whole_axes
        placed = enumerate(zip(self._spec.sweeps, self._box, strict=True))
        return [
            self.images,
            *(s.inputs(*box) if axis < partial else (0, s.size) for axis, (s, box) in placed),
        ]

    def _stage(self, staging: Staging) -> None:
        *outer, (first, stop) = self._staged_box(staging)[: 1 + len(self._box) - staging.whole_axes]
        pixels = (stop - first) * math.prod(staging.spans[len(outer) :])
        for position in self._k.grid(outer):
            corner = (*position, first)
            source = self._source + offset_of(corner, self._source_strides[: len(corner)])
            place = typed_pointer((self.a + offset_of(corner, self._strides[: len(corner)])).address, staging.dtype)
            pitch = staging.pitch * (self._spec.words.group if self._spec.words else 1)
            if staging.transposed_step:
                matrix = Matrix(source, self._source_strides[-1], staging.depth, pixels, staging.transposed_step)
                transpose_into(self._k, matrix, place, pitch)
            elif staging.line:
                self._unfold(source, (first, stop), staging.line, staging.depth, place, pitch)
            else:
                pixel_stride, step = self._source_strides[-2:]
                copy_lines(self._k, Matrix(source, pixel_stride, pixels, staging.depth, step), place, pitch)
            if self._spec.words and self._spec.words.a.kind == "float":  # a zero weight would not cancel a NaN
                for pixel in self._k.range(pixels * (staging.depth % 2)):
                    place.of(place.element)[pixel * pitch + staging.depth] = 0

    def _unfold(self, source: Pointer, pixels: Range, line: Line, depth: int, place: Pointer, pitch: Index) -> None:
        """Copies each window by whole vectors. What one writes past its end, the next replaces."""
        k, step, starts = self._k, self._source_strides[-2], range(0, depth, self._k.lanes)
        padding = k.array(line.padding)[0] if line.padding else 0
        for pixel in k.range(*pixels):
            low, high = line.start - pixel * step, line.stop - pixel * step
            window, copy = source + (pixel - pixels[0]) * step, place + (pixel - pixels[0]) * pitch
            for is_inside in k.cases((low <= 0) & (high >= len(starts) * k.lanes)):
                for start in starts:
                    valid = None if is_inside else Bounds.between(k, low - start, high - start, k.lanes)
                    (vector,) = (window + start).load_phases(1, 1, valid)
                    mask = valid and valid.mask(0, 1)
                    (copy + start).store(vector if mask is None else select(mask, vector, padding))


def _append(table: Pointer, count: Variable, words: Sequence[Index]) -> None:
    entry = table + count.value * len(words)
    for index, word in enumerate(words):
        entry[index] = word
    count.value += 1
