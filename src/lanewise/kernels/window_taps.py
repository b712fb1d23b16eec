"""Walks the windows of a pool for its gradient: where each tap reads the input, and where it adds to a box of sums."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.values import Index, ceil_div, clamp, maximum, minimum, select
from lanewise.kernels.boxes import Box
from lanewise.kernels.sweep import Range, Sweep

Along = tuple[Any, ...]
_ELSEWHERE = -(2**48)  # outweighs any offset along the other axes


class Taps(NamedTuple):
    """Of one window. Each walk gives a number that tells a tap apart, and its offset in a box."""

    read: Callable[[], Iterable[tuple[Index, Index]]]
    written: Callable[[], Iterable[tuple[Index, Index]]]
    """A tap that lies outside the box of sums is left out, or goes to the pixel before the box."""
    first: Index
    """The number of the first that is read."""


def _nested(k: Kernel, outputs: Sequence[Range], along: Callable[[int, Index], Along]) -> Iterator[list[Along]]:
    """What `along` gives for an axis is computed outside the loops of the later ones."""
    if not outputs:
        yield []
        return
    for outer in _nested(k, outputs[:-1], along):
        for output in k.range(*outputs[-1]):
            yield [*outer, (output, *along(len(outer), output))]


def looped_windows(
    k: Kernel, sweeps: Sequence[Sweep], outputs: Sequence[Range], source: Box | None, sums: Box
) -> Iterator[tuple[list[Index], Taps]]:
    """Each output's position, with its taps. Only a max pool has a source."""
    image = sums.ranges[0][0]

    def along(axis: int, output: Index) -> Along:
        sweep, (low, high) = sweeps[axis], sums.ranges[1 + axis]
        first, stop = (sweep.start(output) + sweep.reach(tap) for tap in sweep.taps(output))
        step = sweep.dilation
        return (first, stop, step), (first + ceil_div(maximum(low - first, 0), step) * step, minimum(stop, high), step)

    def number(pixel: Sequence[Index]) -> Index:
        return Box(source.ranges, source.start, 1).offset([image, *pixel]) if source else 0

    def walk(box: Box, ranges: Sequence[tuple[Index, ...]]) -> Callable[[], Iterator[tuple[Index, Index]]]:
        return lambda: ((number(pixel), box.offset([image, *pixel])) for pixel in k.grid(ranges))

    for axes in _nested(k, outputs, along):
        position, whole, owned = zip(*axes, strict=True)
        yield list(position), Taps(walk(source or sums, whole), walk(sums, owned), number([each[0] for each in whole]))


def unrolled_windows(
    k: Kernel, sweeps: Sequence[Sweep], outputs: Sequence[Range], source: Box | None, sums: Box
) -> Iterator[tuple[list[Index], Taps]]:
    """For small windows without dilation. In a max pool, a tap in the padding repeats the nearest input."""

    def along(axis: int, output: Index) -> Along:
        sweep, (low, high) = sweeps[axis], sums.ranges[1 + axis]
        inputs, read = [sweep.start(output) + tap for tap in range(sweep.kernel)], []
        if source:
            inputs = [clamp(index, 0, sweep.size - 1) for index in inputs] if sweep.is_padded else inputs
            read = [(index - source.ranges[1 + axis][0]) * source.strides[1 + axis] for index in inputs]
        stride = sums.strides[1 + axis]
        return read, [select((low <= index) & (index < high), (index - low) * stride, _ELSEWHERE) for index in inputs]

    for axes in _nested(k, outputs, along):
        position, reads, writes = zip(*axes, strict=True)
        read = dict(enumerate(map(sum, itertools.product(*reads))))
        written = {number: maximum(sum(parts), -sums.pitch) for number, parts in enumerate(itertools.product(*writes))}
        yield list(position), Taps(read.items, written.items, 0)
