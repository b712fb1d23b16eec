"""A cost model that chooses between Winograd's filters and direct sums, and then the chunks of a task.

Costs are cycles on one core. Only the chunks look at the number of threads, and they do not change any sum.
"""

import functools
import itertools
import math
from typing import NamedTuple

from lanewise.core.toom_cook import Filter
from lanewise.core.window import Axis
from lanewise.primitives.product_blocking import outer_tile_shape
from lanewise.targets import Target

_MOST_POINTS = {1: 8, 2: 6, 3: 4}  # by the number of axes that are transformed, for the error bound
_LEAST_DEPTH, _MOST_DEPTH = 8, 4096
_LONGEST_SUM = 256  # the transform back magnifies the rounding errors of a sum
_MOST_POSITIONS = 144
_LONGEST_KERNEL = 32
_OWN_CACHE = 2**20
_SHARED_CACHE = 24 * 2**20
_SHARED_BYTES_PER_CYCLE, _FAR_BYTES_PER_CYCLE = 20, 3.5  # with other cores at work too


class Work(NamedTuple):
    """The sizes and layouts of a convolution. Depth and columns are those of one group."""

    groups: int
    images: int
    axes: tuple[Axis, ...]
    depth: int
    columns: int
    has_constant_weights: bool
    gathers: bool
    """Neither the channels of the input nor the pixels of a strip lie close together."""
    transposed_step: int | None
    transposes_result: bool


class Blocking(NamedTuple):
    filters: tuple[Filter, ...]
    tiles: tuple[int, ...]
    rows: int
    panel: int
    depth_block: int
    longest_strip: int
    cycles: float

    @property
    def positions(self) -> int:
        return math.prod(shape.positions for shape in self.filters)


class Chunks(NamedTuple):
    strip_tiles: int
    number: int
    unit: int
    tiles: int
    panels_per_task: int
    tasks: int
    prefetches: bool


def direct_cycles(work: Work, target: Target, products_per_lane: int) -> float:
    vectors = work.groups * math.ceil(work.columns / target.lanes)
    pixels = work.images * math.prod(axis.out for axis in work.axes)
    taps = math.prod(
        axis.kernel - sum(axis.overhang) * (axis.kernel - 1) / 2 / axis.out / axis.stride for axis in work.axes
    )
    weights = vectors * work.depth * math.prod(axis.kernel for axis in work.axes) / products_per_lane
    arithmetic = (
        pixels * vectors * (0.53 * max(taps, 1) * work.depth / products_per_lane + 3 + 4 * work.transposes_result)
    )
    packing = 0 if work.has_constant_weights else 4 * weights
    return _overlapped(arithmetic, _first_reading(weights * target.lanes * 4)) + packing


def _overlapped(arithmetic: float, traffic: float) -> float:
    return max(arithmetic, traffic) + 0.2 * min(arithmetic, traffic)


def _first_reading(size: float) -> float:
    """In a whole network, other layers have pushed the weights out of the caches."""
    return size / _FAR_BYTES_PER_CYCLE


def best_blocking(work: Work, target: Target) -> Blocking | None:
    fits = _LEAST_DEPTH <= work.depth <= _MOST_DEPTH
    blockings = (_blocking(work, filters, target) for filters in filters_for(work.axes) if fits)
    return min(blockings, key=lambda blocking: blocking.cycles, default=None)


@functools.lru_cache(maxsize=256)
def _frontier(kernel: int, stride: int) -> list[Filter]:
    """For each number of outputs and of points, the filter with the fewest positions."""
    if kernel > _LONGEST_KERNEL:
        return []
    shapes = [
        Filter(outputs, kernel, stride, piece) for outputs in range(2, 7) for piece in range(min(kernel, 7), 1, -1)
    ]
    useful = [
        each for each in shapes if each.points <= _MOST_POINTS[1] and each.positions < 0.9 * each.outputs * kernel
    ]
    fewest = {(each.outputs, each.points): each for each in sorted(useful, key=lambda each: -each.positions)}
    return [Filter(1, kernel, stride, kernel), *fewest.values()]


def filters_for(axes: tuple[Axis, ...]) -> list[tuple[Filter, ...]]:
    if any(
        axis.is_transposed
        or max(axis.overhang) >= axis.extent
        or axis.size < axis.dilation
        or 1 not in (axis.stride, axis.dilation)
        for axis in axes
    ):
        return []
    return _accurate_filters(tuple((axis.kernel, axis.stride) for axis in axes))


@functools.lru_cache(maxsize=256)
def _accurate_filters(windows: tuple[tuple[int, int], ...]) -> list[tuple[Filter, ...]]:
    def is_accurate(filters: tuple[Filter, ...]) -> bool:
        points = sorted(shape.points for shape in filters if shape.points > 1)
        return bool(points) and (points[-1] <= _MOST_POINTS[len(points)] or points == [4, 4, 6])

    accurate = filter(is_accurate, itertools.product(*itertools.starmap(_frontier, windows)))
    return [filters for filters in accurate if math.prod(shape.positions for shape in filters) <= _MOST_POSITIONS]


def count_tiles(axes: tuple[Axis, ...], filters: tuple[Filter, ...]) -> tuple[int, ...]:
    return tuple(
        axis.dilation * math.ceil(math.ceil(axis.out / axis.dilation) / shape.outputs)
        for axis, shape in zip(axes, filters, strict=True)
    )


def _blocking(work: Work, filters: tuple[Filter, ...], target: Target) -> Blocking:
    tiles = count_tiles(work.axes, filters)
    (rows, width), last = outer_tile_shape(work.columns, target), filters[-1]
    count, positions = work.images * math.prod(tiles), math.prod(shape.positions for shape in filters)
    inputs, outputs = (
        math.prod(sizes) for sizes in zip(*((shape.inputs, shape.outputs) for shape in filters), strict=True)
    )
    depth_vectors, vectors = (
        math.ceil(work.depth / target.lanes),
        math.ceil(work.columns / target.lanes / width) * width,
    )
    staged = (
        inputs
        / last.inputs
        * last.outputs
        * last.stride
        * (40 if work.gathers else 3.5 if work.transposed_step else 1.5)
    )
    passes = 1.2 * len(filters) + 0.6
    transforming = 120 + depth_vectors * (staged + passes * positions)
    transforming += vectors * (passes * (positions + outputs) / 2 + outputs * (2 + 3 * work.transposes_result))
    weights = positions * work.depth * vectors
    multiplying = max(count, 3) * positions * vectors * (0.53 * work.depth + 1.5)
    size = weights * target.lanes * 4
    rereading = size * (count // 48) / (_SHARED_BYTES_PER_CYCLE if size < _SHARED_CACHE else _FAR_BYTES_PER_CYCLE)
    cycles = count * transforming + _overlapped(multiplying, _first_reading(size) + rereading * (size > _OWN_CACHE / 2))
    if not work.has_constant_weights:
        cycles += weights * (8 if size * work.groups < _SHARED_CACHE else 80)
    pixels = 64 if work.transposed_step and work.depth <= 128 else 32  # of a strip: whole squares of a transpose
    longest = max(1, (pixels - last.inputs) // (last.outputs * last.stride) + 1)
    depth_block = math.ceil(work.depth / math.ceil(work.depth / _LONGEST_SUM))
    return Blocking(filters, tiles, rows, width * target.lanes, depth_block, longest, work.groups * cycles)


def choose_chunks(work: Work, blocking: Blocking, threads: int, target: Target) -> Chunks:
    line = blocking.tiles[-1] // work.axes[-1].dilation
    strip_tiles, panels = (
        math.ceil(line / math.ceil(line / blocking.longest_strip)),
        math.ceil(work.columns / blocking.panel),
    )
    total = work.images * math.prod(blocking.tiles)
    weight_bytes = 4 * blocking.positions * work.depth * panels * blocking.panel
    stays = weight_bytes < 0.7 * _OWN_CACHE
    number = math.ceil(total / (24 if stays else 48))
    if number > 1 and (number > threads or panels % threads):
        number = math.ceil(number / threads) * threads
    elif work.groups * number * panels < threads:
        number = min(math.ceil(threads / work.groups / panels), math.ceil(total / blocking.rows))
    unit = strip_tiles if work.transposed_step and total >= 8 * threads * strip_tiles else 1
    units = math.ceil(total / unit)
    number = min(number, units)
    tiles, chunks = math.ceil(units / number) * unit, work.groups * number
    panels_per_task = panels if chunks >= 8 * threads or threads == 1 else 1
    tasks = chunks * math.ceil(panels / panels_per_task)
    return Chunks(strip_tiles, number, unit, tiles, panels_per_task, tasks, prefetches=not stays or total < 100)
