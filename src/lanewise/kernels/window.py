"""Sliding windows that mix few channels or none: pooling, and depthwise and narrow convolutions.

Three forms share one register tile. Their lanes lie along the channels, along the width, or inside the window.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE, Pointer
from lanewise.codegen.shuffles import pick
from lanewise.codegen.types import F32, I32, I64
from lanewise.codegen.values import Index, Value, ceil_div, clamp, maximum, minimum
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.fold import Accumulator, Fold, across_lanes
from lanewise.kernels.sweep import Sweep, flat_index

_CHANNEL, _PIXEL = 1, 2
_MAX_UNROLLED_LOADS = 4


class Windows(NamedTuple):
    fold: Fold
    count_padding: bool | None
    """How an average counts its window. None if the result is not an average."""
    images: int
    channels: int
    """Of the result."""
    channel_block: int
    sweeps: tuple[Sweep, ...]
    group_in: int
    group_out: int
    source: View
    """Strides: image, channel, spatial…"""
    weights: View | None
    """Strides: output channel, input channel of the group, tap."""
    epilogue: Epilogue
    """Axes: image, channel, pixel."""
    tile: int
    """Neighbouring outputs that are computed together."""
    shares_loads: bool
    """A tile loads each input once, and unrolls the taps along its axis."""
    vectors: int
    tile_channels: int = 1


class _Taps(NamedTuple):
    """Terms of a tile at one place along the window's other axes. Term `i` goes to accumulator `i % width`."""

    load: Callable[[Index], list[Value]]
    """From a position along the tile's axis."""
    weights: Callable[[Index], Sequence[Value | None]]
    """From a tap along the tile's axis."""
    masks: Sequence[Value | None]


def _fold_tile(
    k: Kernel,
    spec: Windows,
    sweep: Sweep,
    first: Index,
    tile: int | None,
    width: int,
    others: Iterator[_Taps],
) -> list[list[Value]]:
    """The totals of a tile of interior outputs, or of any single one, each `width` vectors wide."""
    outputs, start = range(tile or 1), sweep.start(first)

    def accumulators() -> list[Accumulator]:
        return [Accumulator(k, spec.fold) for _ in range(width)]

    def add(
        totals: list[Accumulator], terms: list[Value], weights: Sequence[Any], masks: Sequence[Any]
    ) -> None:
        for index, term in enumerate(terms):
            totals[index % width].add(term, weights[index], masks[index])

    if not (tile and spec.shares_loads):
        totals = [accumulators() for _ in outputs]
        for taps in others:
            for tap in k.range(*((0, sweep.kernel) if tile else sweep.taps(first))):
                weights = taps.weights(tap)
                for r in outputs:
                    add(
                        totals[r],
                        taps.load(start + tap * sweep.dilation + r * sweep.stride),
                        weights,
                        taps.masks,
                    )
        return [[total.total for total in row] for row in totals]

    uses: dict[int, list[tuple[int, int]]] = {}
    for r in outputs:
        for tap in range(sweep.kernel):
            uses.setdefault(r * sweep.stride + tap * sweep.dilation, []).append((r, tap))
    if spec.weights:
        totals = [accumulators() for _ in outputs]
        for taps in others:
            all_weights = [taps.weights(tap) for tap in range(sweep.kernel)]
            for line in sorted(uses):
                terms = taps.load(start + line)
                for r, tap in uses[line]:
                    add(totals[r], terms, all_weights[tap], taps.masks)
    else:  # Pooling is separable: fold each line once, then fold the lines.
        lines = {line: accumulators() for line in sorted(uses)}
        for taps in others:
            for line, line_totals in lines.items():
                add(line_totals, taps.load(start + line), taps.weights(0), taps.masks)
        totals = [accumulators() for _ in outputs]
        for line, line_totals in lines.items():
            for r, _ in uses[line]:
                add(totals[r], [total.total for total in line_totals], [None] * width, [None] * width)
    return [[total.total for total in row] for row in totals]


class _Task:
    """A block of channels and a box of output pixels, of one image."""

    def __init__(self, k: Kernel, spec: Windows, channels_inside: bool) -> None:
        self.k, self.spec = k, spec
        channel_tasks, boxes = ceil_div(spec.channels, spec.channel_block), [s.blocks for s in spec.sweeps]
        if channels_inside:
            image, *blocks, channel = k.unravel(k.task, [spec.images, *boxes, channel_tasks])
        else:
            image, channel, *blocks = k.unravel(k.task, [spec.images, channel_tasks, *boxes])
        self.channels = k.block(channel, spec.channel_block, spec.channels)
        self.box = [k.block(n, sweep.block, sweep.out) for n, sweep in zip(blocks, spec.sweeps, strict=True)]
        image_stride, self.channel_stride, *self.steps = spec.source.strides
        self.source = k.array(spec.source) + image * image_stride
        self.weights = spec.weights and k.array(spec.weights)
        self.site = Site.origin(k, spec.epilogue).at(image)

    def outer_taps(self, position: Sequence[Index]) -> Iterator[tuple[Index, tuple[Index, ...]]]:
        """Loops over the taps along the leading axes, giving each one's offset in the source, and itself."""
        placed = list(zip(self.spec.sweeps, position, strict=False))
        for tap in self.k.grid([sweep.taps(index) for sweep, index in placed]):
            inputs = [
                sweep.start(index) + t * sweep.dilation for (sweep, index), t in zip(placed, tap, strict=True)
            ]
            yield offset_of(inputs, self.steps[: len(inputs)]), tap

    def weight_at(self, out_channel: Index, in_channel: Index, tap: Sequence[Index]) -> Pointer:
        assert self.weights and self.spec.weights
        flat = flat_index(tap, [sweep.kernel for sweep in self.spec.sweeps])
        return self.weights + offset_of((out_channel, in_channel, flat), self.spec.weights.strides)

    def divisor(self, position: Sequence[Index]) -> Value:
        """How many inputs an average counts along the leading axes."""
        placed = zip(self.spec.sweeps, position, strict=False)
        count = math.prod(sweep.count(index, bool(self.spec.count_padding)) for sweep, index in placed)
        return self.k.coerce(maximum(count, 1), I64).to(F32)

    def finish(self, total: Value, divisor: Value) -> Value:
        return total.to(F32) if self.spec.count_padding is None else total.to(F32) / divisor

    def site_at(self, position: Sequence[Index]) -> Site:
        return self.site.moved(_PIXEL, flat_index(position, [sweep.out for sweep in self.spec.sweeps]))


def window_over_channels(k: Kernel, spec: Windows) -> None:
    """Lanes lie along the channels, and a tile along the width. A vector may hold several small groups."""
    task, sweep = _Task(k, spec, channels_inside=True), spec.sweeps[-1]
    group_in, group_out = spec.group_in, spec.group_out

    def taps_of(position: Sequence[Index], spans: list[tuple[Index, Index | None]]) -> Iterator[_Taps]:
        def load(offset: Index, member: int, x: Index) -> list[Value]:
            loaded = [
                (task.source + offset + first // group_out * group_in + x * task.steps[-1]).load(
                    (k.lanes if count is None else count) // group_out * group_in
                )
                for first, count in spans
            ]
            spread = [lane // group_out * group_in + member for lane in range(k.lanes)]
            return loaded if group_out == 1 else [pick([vector], spread) for vector in loaded]

        def weights(member: int, outer: Sequence[Index], tap: Index) -> list[Value | None]:
            return [
                spec.weights and task.weight_at(c, member, (*outer, tap)).load(count) for c, count in spans
            ]

        for offset, outer in task.outer_taps(position):
            for member in range(group_in):
                yield _Taps(
                    partial(load, offset, member), partial(weights, member, outer), [None] * len(spans)
                )

    for position in k.grid(task.box[:-1]):
        for x, tile in sweep.tiles(k, *task.box[-1], spec.tile):
            site, divisor = task.site_at((*position, x)), task.divisor((*position, x))
            for spans in k.vector_spans(*task.channels, 1 if tile else spec.vectors):
                totals = _fold_tile(k, spec, sweep, x, tile, len(spans), taps_of(position, spans))
                for r, row in enumerate(totals):
                    for total, (first, count) in zip(row, spans, strict=True):
                        here = site.moved(_CHANNEL, first).moved(_PIXEL, r)
                        here.write(task.finish(total, divisor), _CHANNEL, count)


def window_over_width(k: Kernel, spec: Windows) -> None:
    """Lanes lie along the width, and a tile along the height. There are at least two spatial axes."""
    task, (*_, rows, sweep) = _Task(k, spec, channels_inside=False), spec.sweeps
    lanes, vectors, stride = k.lanes, range(spec.vectors), sweep.stride
    phases = stride if sweep.dilation == 1 and stride <= MAX_SHUFFLED_STRIDE else 1
    reach = spec.vectors * lanes * stride + (sweep.kernel - 1) * sweep.dilation

    def tap_runs(is_edge: bool) -> Iterator[tuple[Index, int]]:
        """Taps along the width, as the first and the number that the same loads serve."""
        if sweep.kernel <= _MAX_UNROLLED_LOADS * phases and (k.target.cheap_masks or not is_edge):
            yield from ((tap, min(phases, sweep.kernel - tap)) for tap in range(0, sweep.kernel, phases))
        else:
            yield from ((tap, 1) for tap in k.range(sweep.kernel))

    def taps_of(position: Sequence[Index], x: Index, channels: list[Index], is_edge: bool) -> Iterator[_Taps]:
        def load(plane: Pointer, places: list[Any], count: int, y: Index) -> list[Value]:
            row = plane + y * task.steps[-2]
            loaded = [
                (row + at).load_phases(stride, count, valid, spec.fold.identity) for at, valid in places
            ]
            return [each[phase] for phase in range(count) for each in loaded for _ in channels]

        def weights(
            member: Index, outer: Sequence[Index], taps: list[Index], y_tap: Index
        ) -> list[Value | None]:
            return [
                spec.weights and task.weight_at(channel, member, (*outer, y_tap, tap))[0]
                for tap in taps
                for _ in vectors
                for channel in channels
            ]

        for member in k.range(spec.group_in):
            plane = (
                task.source + (channels[0] // spec.group_out * spec.group_in + member) * task.channel_stride
            )
            for offset, outer in task.outer_taps(position):
                for tap, count in tap_runs(is_edge):
                    starts = [sweep.start(x + v * lanes) + tap * sweep.dilation for v in vectors]
                    places = [(at, (-at, sweep.size - at) if is_edge else None) for at in starts]
                    # An infinite weight times padding must add nothing.
                    masks = [
                        plane.lanes_within(valid, phase, stride)
                        if valid and spec.weights and sweep.interior
                        else None
                        for phase in range(count)
                        for _, valid in places
                        for _ in channels
                    ]
                    taps = [tap + phase for phase in range(count)]
                    yield _Taps(
                        partial(load, plane + offset, places, count),
                        partial(weights, member, outer, taps),
                        masks,
                    )

    def divisor_across(x: Index) -> Value:
        bounds = (bound - sweep.start(x) for bound in sweep.counted_bounds(bool(spec.count_padding)))
        offsets = k.lane_constants(range(0, lanes * stride, stride))
        first, stop = sweep.taps_within(
            *(k.coerce(clamp(b, 0, reach), I64).to(I32) - offsets for b in bounds)
        )
        counted: Value = maximum(stop - first, 1).to(F32)
        return counted

    left, right = task.box[-1]
    for position in k.grid(task.box[:-2]):
        for y, tile in rows.tiles(k, *task.box[-2], spec.tile):
            for x in k.range(left, right, spec.vectors * lanes):
                start = sweep.start(x)
                is_inside = (start >= 0) & (start + reach <= sweep.size) & (x + spec.vectors * lanes <= right)
                site = task.site_at((*position, y, x))
                divisors = [task.divisor((*position, y)) * divisor_across(x + v * lanes) for v in vectors]
                for is_edge in k.cases(k.target.free_masks or ~is_inside):
                    counts = [clamp(right - x - v * lanes, 0, lanes) if is_edge else None for v in vectors]
                    for channel in k.range(*task.channels, spec.tile_channels):
                        channels = [channel + m for m in range(spec.tile_channels)]
                        others = taps_of(position, x, channels, is_edge)
                        totals = _fold_tile(k, spec, rows, y, tile, len(vectors) * len(channels), others)
                        for r, row in enumerate(totals):
                            for index, total in enumerate(row):
                                v, m = divmod(index, len(channels))
                                here = site.moved(_CHANNEL, channels[m]).moved(
                                    _PIXEL, r * sweep.out + v * lanes
                                )
                                here.write(task.finish(total, divisors[v]), _PIXEL, counts[v])


def window_over_taps(k: Kernel, spec: Windows) -> None:
    """Lanes lie inside one window, along its width, for several channels at a time. It has no weights."""
    task, sweep = _Task(k, spec, channels_inside=False), spec.sweeps[-1]
    first_channel, stop_channel = task.channels
    for channel in k.range(first_channel, stop_channel, spec.tile_channels):
        count = minimum(stop_channel - channel, spec.tile_channels)
        offsets = [(channel + minimum(m, count - 1)) * task.channel_stride for m in range(spec.tile_channels)]
        planes = [task.source + offset for offset in offsets]
        for position in k.grid(task.box):
            totals, step = [Accumulator(k, spec.fold) for _ in planes], sweep.dilation * task.steps[-1]
            for offset, _ in task.outer_taps(position[:-1]):
                for tap, taps in k.chunks(*sweep.taps(position[-1]), k.lanes):
                    place = offset + sweep.start(position[-1]) * task.steps[-1] + tap * step
                    for total, plane in zip(totals, planes, strict=True):
                        total.add((plane + place).load(taps, stride=step, fill=spec.fold.identity))
            result = task.finish(across_lanes(totals, spec.fold), task.divisor(position))
            task.site_at(position).moved(_CHANNEL, channel).write(result, _CHANNEL, count)
