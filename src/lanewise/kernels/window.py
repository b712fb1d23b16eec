"""Sliding windows that mix few channels or none: pooling, and depthwise and narrow convolutions.

There are three forms, whose lanes lie along the channels, along the width, or inside the window.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

from lanewise.codegen.kernel import Kernel, Span, View, offset_of
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE, Bounds, Pointer
from lanewise.codegen.shuffles import pick
from lanewise.codegen.types import I32, I64
from lanewise.codegen.values import Index, Value, ceil_div, clamp, is_static, maximum, minimum, select
from lanewise.kernels.epilogue import Epilogue, Output, Site, batches, vectors_together, write_together
from lanewise.kernels.fold import Accumulator, Fold, across_lanes
from lanewise.kernels.sweep import Sweep, flat_index
from lanewise.kernels.window_tile import Taps, WindowTile, fold_tile

Divisor = Literal["window", "padded input", "input"]
"""What an average counts: its whole window, or the taps that lie in the input with or without its padding."""

_CHANNEL, _PIXEL = 1, 2


class Windows(NamedTuple):
    fold: Fold
    divisor: Divisor | None
    images: int
    channels: int
    """Of the result."""
    channel_block: int
    sweeps: tuple[Sweep, ...]
    whole_sizes: tuple[int, ...] | None
    """Of a result of which this is one phase. They give the pixels their numbers."""
    group_in: int
    group_out: int
    source: View
    """Strides: image, channel, spatial…"""
    zero_point: View | None
    """To take from each element of the source."""
    weights: View | None
    """Strides: output channel, input channel of the group, tap."""
    epilogue: Epilogue
    """Axes: image, channel, pixel."""
    tile: WindowTile
    vectors: int
    """Side by side in a tile, along the lanes' axis."""
    tile_channels: int
    """In a tile whose lanes do not lie along the channels."""
    prefetch_distance: int | None
    """In outputs if lanes lie along the channels, else in elements."""
    width_overhang: tuple[int, int] | None
    """How far windows reach outside a row, if lanes lie along it and it has outputs for all of a tile's lanes."""
    unrolls_width: bool
    follows_lines: bool
    """Vectors of channels end where the cache lines of the source do, however the array is aligned."""
    steps_back: bool
    """The last vector of channels overlaps the one before it, and so needs no mask."""


def divisor_at(k: Kernel, sweeps: Sequence[Sweep], divisor: Divisor | None, position: Sequence[Index]) -> Value | None:
    """What an average counts along the leading axes, or along all if every window counts the same."""
    if divisor is None:
        return None
    if divisor == "window":
        count: Index = math.prod(sweep.kernel for sweep in sweeps)
    else:
        placed = zip(sweeps, position, strict=False)
        count = maximum(math.prod(s.counted_taps(index, divisor == "padded input") for s, index in placed), 1)
    return count.to(k.real) if isinstance(count, Value) else k.constant(count, k.real)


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
        self.weights = k.array(spec.weights) if spec.weights else None
        self.zero_point = k.array(spec.zero_point)[0] if spec.zero_point else None
        self.site = Site.origin(k, spec.epilogue).at(image)

    def outer_taps(self, position: Sequence[Index]) -> Iterator[tuple[Index, tuple[Index, ...]]]:
        """Loops over the taps along the leading axes, giving each one's offset in the source, and itself."""
        placed = list(zip(self.spec.sweeps, position, strict=False))
        for tap in self.k.grid([(*sweep.taps(index), sweep.tap_step) for sweep, index in placed]):
            inputs = [sweep.start(index) + sweep.reach(t) for (sweep, index), t in zip(placed, tap, strict=True)]
            yield offset_of(inputs, self.steps[: len(inputs)]), tap

    def weight_at(self, out_channel: Index, in_channel: Index, tap: Sequence[Index]) -> Pointer:
        assert self.weights and self.spec.weights
        flat = flat_index(tap, [sweep.kernel for sweep in self.spec.sweeps])
        return self.weights + offset_of((out_channel, in_channel, flat), self.spec.weights.strides)

    def centred(self, vector: Value) -> Value:
        return vector if self.zero_point is None else vector - self.zero_point

    def prefetch(self, place: Pointer, elements: int) -> None:
        if self.spec.prefetch_distance is not None:
            (place + self.spec.prefetch_distance).prefetch(elements)

    def divisor(self, position: Sequence[Index]) -> Value | None:
        return divisor_at(self.k, self.spec.sweeps, self.spec.divisor, position)

    def finish(self, total: Value, divisor: Value | None, across: Value | None = None) -> Value:
        """`across` is what an average counts along the last axis, when that differs from lane to lane."""
        result = total.to(self.k.real)
        return result if divisor is None else result / (divisor if across is None else across * divisor)

    def site_at(self, channel: Index, position: Sequence[Index]) -> Site:
        pixel = flat_index(position, self.spec.whole_sizes or [sweep.out for sweep in self.spec.sweeps])
        return self.site.moved(_PIXEL, pixel).moved(_CHANNEL, channel)


def window_over_channels(k: Kernel, spec: Windows) -> None:
    """Lanes lie along the channels, and a tile along the width. A vector may hold several small groups."""
    task, sweep = _Task(k, spec, channels_inside=True), spec.sweeps[-1]
    group_in, group_out = spec.group_in, spec.group_out

    def load(spans: list[Span], offset: Index, member: int, x: Index, distance: Index) -> list[Value]:
        vectors = []
        for first, count in spans:
            place = task.source + offset + first // group_out * group_in + x * task.steps[-1]
            place = place.stepped(distance, task.steps[-1])
            vectors.append(task.centred(place.load((k.lanes if count is None else count) // group_out * group_in)))
        spread = [lane // group_out * group_in + member for lane in range(k.lanes)]
        return vectors if group_out == 1 else [pick([vector], spread) for vector in vectors]

    def weights(spans: list[Span], member: int, outer: Sequence[Index], tap: Index) -> list[Value]:
        return [task.weight_at(first, member, (*outer, tap)).load(count) for first, count in spans]

    def taps_of(position: Sequence[Index], spans: list[Span]) -> Iterator[Taps]:
        for offset, outer in task.outer_taps(position):
            for member in range(group_in):
                yield Taps(
                    partial(load, spans, offset, member), spec.weights and partial(weights, spans, member, outer)
                )

    def prefetch(position: Sequence[Index], ahead: Index, spans: list[Span]) -> None:
        """What a later tile will be the first to read or write. The hardware cannot foresee a tile's order."""
        *outer, _ = spec.sweeps
        ends = [s.start(index) + (s.kernel - 1) * s.dilation for s, index in zip(outer, position, strict=True)]
        corner = task.source + offset_of([*ends, sweep.start(ahead) + max(0, sweep.kernel - sweep.stride)], task.steps)
        for first, _ in spans:
            for row in range(min(outer[-1].stride, outer[-1].kernel) if outer else 1):
                line = corner + first // group_out * group_in + (-row * task.steps[-2] if row else 0)
                for r, tap in itertools.product(range(spec.tile.outputs), range(min(sweep.stride, sweep.kernel))):
                    line.stepped(r * sweep.stride + tap, task.steps[-1]).prefetch()
            for r in range(spec.tile.outputs):
                task.site_at(first, (*position, ahead)).destination.stepped(
                    r, spec.epilogue.destination.strides[_PIXEL]
                ).prefetch(write=True)

    def line_spans() -> Iterator[list[Span]]:
        first, stop = k.var(task.channels[0]), task.channels[1]
        for _ in k.repeat(lambda: first.value < stop):
            channel = first.value
            count = minimum(stop - channel, (task.source + channel + 1).lanes_to_alignment() + 1)
            yield [(channel, count)]
            first.value = channel + count

    def whole_spans() -> Iterator[list[Span]]:
        (start, stop), group = task.channels, spec.vectors * k.lanes
        rest = stop - (stop - start) % group if spec.vectors > 1 else start
        for first in k.range(start, rest, group) if spec.vectors > 1 else ():
            yield [(first + offset, None) for offset in range(0, group, k.lanes)]
        for first in k.range(rest, stop, k.lanes):
            yield [(minimum(first, spec.channels - k.lanes), None)]

    def all_spans() -> Iterator[list[Span]]:
        if spec.steps_back:
            return whole_spans()
        return line_spans() if spec.follows_lines else k.vector_spans(*task.channels, spec.vectors)

    for position in k.grid(task.box[:-1]):
        for x in spec.tile.firsts(k, sweep, *task.box[-1]):
            divisors = [task.divisor((*position, x + r)) for r in range(spec.tile.outputs)]
            for spans in all_spans():
                if spec.prefetch_distance is not None:
                    prefetch(position, x + spec.prefetch_distance, spans)
                others = partial(taps_of, position, spans)
                outputs = (
                    Output(task.site_at(first, (*position, x)).moved(_PIXEL, r), task.finish(total, divisors[r]), count)
                    for r, row in enumerate(fold_tile(k, spec.fold, spec.tile, sweep, x, len(spans), others))
                    for total, (first, count) in zip(row, spans, strict=True)
                )
                for some in batches(outputs, vectors_together(k, spec.epilogue) if spec.weights else 1):
                    write_together(some, _CHANNEL)


def window_over_width(k: Kernel, spec: Windows) -> None:
    """Lanes lie along the width, and a tile along the height. There are at least two spatial axes."""
    task, (*_, rows, sweep) = _Task(k, spec, channels_inside=False), spec.sweeps
    lanes, stride, offsets = k.lanes, sweep.stride, range(0, spec.vectors * k.lanes, k.lanes)
    phases = stride if sweep.dilation == 1 and stride <= MAX_SHUFFLED_STRIDE else 1
    reach = spec.vectors * lanes * stride + (sweep.kernel - 1) * sweep.dilation

    def tap_runs() -> Iterator[list[Index]]:
        """Taps along the width, in runs that the same loads serve."""
        if spec.unrolls_width:
            yield from ([*range(sweep.kernel)[tap : tap + phases]] for tap in range(0, sweep.kernel, phases))
        else:
            yield from ([tap] for tap in k.range(sweep.kernel))

    def load(plane: Pointer, places: list[Any], run: list[Index], y: Index, distance: Index) -> list[Value]:
        starts = [(plane + y * task.steps[-2]).stepped(distance, task.steps[-2]) + at for at, _ in places]
        if isinstance(run[0], Value) or run[0] == 0:
            task.prefetch(starts[0], len(offsets) * lanes * min(stride, MAX_SHUFFLED_STRIDE))
        loaded = [
            start.load_phases(stride, len(run), valid, spec.fold.identity)
            for start, (_, valid) in zip(starts, places, strict=True)
        ]
        return [
            task.centred(each[phase]) for phase in range(len(run)) for each in loaded for _ in range(spec.tile_channels)
        ]

    def weights(channel: Index, member: Index, places: list[Any], taps: list[Any], y_tap: Index) -> list[Value]:
        # Weights are zeroed where they meet padding, or an infinite one would make a NaN. Masking the
        # multiply-add instead makes LLVM 22 drop the mask from the load that feeds it.
        return [
            weight if mask is None else select(mask, weight.splat(lanes), 0)
            for phase, (*outer, x_tap) in enumerate(taps)
            for mask in (valid.mask(phase, stride) if valid and sweep.is_padded else None for _, valid in places)
            for m in range(spec.tile_channels)
            for weight in [task.weight_at(channel + m, member, (*outer, y_tap, x_tap))[0]]
        ]

    def taps_of(position: Sequence[Index], x: Index, channel: Index, row: Bounds | None) -> Iterator[Taps]:
        for member in k.range(spec.group_in):
            plane = task.source + (channel // spec.group_out * spec.group_in + member) * task.channel_stride
            for offset, outer in task.outer_taps(position):
                for run in tap_runs():
                    shifts = [each * stride + run[0] * sweep.dilation for each in offsets]
                    places = [(shift, row and row.seen_from(shift)) for shift in shifts]
                    factors = spec.weights and partial(weights, channel, member, places, [(*outer, x) for x in run])
                    yield Taps(partial(load, plane + offset + sweep.start(x), places, run), factors)

    def count_across(x: Index) -> Value | None:
        if spec.divisor in (None, "window"):
            return None
        bounds = (bound - sweep.start(x) for bound in sweep.counted_bounds(spec.divisor == "padded input"))
        starts = k.lane_constants(range(0, lanes * stride, stride))
        first, stop = sweep.taps_within(*(k.coerce(clamp(b, 0, reach), I64).to(I32) - starts for b in bounds))
        count: Value = maximum(stop - first, 1).to(k.real)
        return count

    def compute_tiles(position: Sequence[Index], y: Index, x: Index, is_edge: bool) -> None:
        start, across, certain = sweep.start(x), [count_across(x + each) for each in offsets], range(0)
        counts = [clamp(sweep.out - x - each, 0, lanes) if is_short else None for each in offsets]
        if spec.width_overhang:
            certain = range(spec.width_overhang[0], reach - stride + 1 - spec.width_overhang[1])
        bounds = Bounds.between(k, -start, sweep.size - start, reach, certain) if is_edge else None
        if bounds and spec.unrolls_width and k.target.vector_length:  # made once here, and found again by each load
            for each, run in itertools.product(offsets, tap_runs()):
                for phase in range(len(run)):
                    bounds.seen_from(each * stride + run[0] * sweep.dilation).mask(phase, stride)
        divisors = [task.divisor((*position, y + r)) for r in range(spec.tile.outputs)]
        is_one = is_static(spec.channel_block, spec.tile_channels)
        for channel in task.channels[:1] if is_one else k.range(*task.channels, spec.tile_channels):
            others, corner = partial(taps_of, position, x, channel, bounds), task.site_at(channel, (*position, y, x))
            for r, row in enumerate(
                fold_tile(k, spec.fold, spec.tile, rows, y, len(offsets) * spec.tile_channels, others)
            ):
                for index, total in enumerate(row):
                    v, m = divmod(index, spec.tile_channels)
                    site = corner.moved(_CHANNEL, m).moved(_PIXEL, offsets[v])
                    site.write(task.finish(total, divisors[r], across[v]), _PIXEL, counts[v])
                corner = corner.moved(_PIXEL, sweep.out)

    is_short = spec.width_overhang is None
    for position in k.grid(task.box[:-2]):
        for y in spec.tile.firsts(k, rows, *task.box[-2]):
            # The last vectors of a row step back too, so that only a short row has a tail.
            for x in (
                [0]
                if is_short
                else (minimum(x, sweep.out - offsets.stop) for x in k.range(*task.box[-1], offsets.stop))
            ):
                is_near_edge = (sweep.start(x) < 0) | (sweep.start(x) + reach > sweep.size)
                for is_edge in k.cases(is_short or k.target.free_masks or is_near_edge):
                    compute_tiles(position, y, x, is_edge)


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
            task.site_at(channel, position).write(result, _CHANNEL, count)
