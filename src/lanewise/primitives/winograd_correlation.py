"""Chooses and plans Winograd's filters for a weight gradient. Nothing here looks at the number of threads."""

import math
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.dtypes import FLOAT32, WORD
from lanewise.core.tensor import Tensor
from lanewise.core.toom_cook import Filter
from lanewise.kernels.winograd_correlate import WinogradCorrelation, winograd_correlate
from lanewise.primitives.boxes import images_of
from lanewise.primitives.correlation_sums import Factors, Written, choose_blocks, choose_splits, count_tasks, sums_of
from lanewise.primitives.planner import Planner, count_blocks, sweep_of, view_of
from lanewise.primitives.product_blocking import outer_tile_shape
from lanewise.primitives.reorder import plan_zeros
from lanewise.primitives.winograd_blocking import count_tiles, filters_for
from lanewise.targets import Target

_BLOCK_ELEMENTS = 36 * 128 * 128  # of a task's sums, at all positions
_CHUNK_TILES = 64
_SPLIT_TILES = 192  # enough to outweigh transforming a split's sums
_STRIP_PIXELS = 32
_BAND = 64
_LEAST_CHANNELS = 8


class Blocking(NamedTuple):
    filters: tuple[Filter, ...]
    tiles: tuple[int, ...]
    blocks: tuple[int, int]
    chunks: int
    splits: int
    cycles: float


def best_blocking(planner: Planner, factors: Factors, least_splits: int) -> Blocking | None:
    _, columns, _, rows = factors.shape
    if not planner.allows_transforms or planner.real != FLOAT32 or min(rows, columns) < _LEAST_CHANNELS:
        return None
    blockings = [_blocking(factors, each, planner.target, least_splits) for each in filters_for(factors.axes)]
    return min((each for each in blockings if each.splits <= each.chunks), key=lambda each: each.cycles, default=None)


def _blocking(factors: Factors, filters: tuple[Filter, ...], target: Target, least_splits: int) -> Blocking:
    (groups, columns, taps, rows), lanes = factors.shape, target.lanes
    tiles, panel = (factors.sizes[0], *count_tiles(factors.axes, filters)), outer_tile_shape(columns, target)[1] * lanes
    count, positions = math.prod(tiles), math.prod(shape.positions for shape in filters)
    blocks = choose_blocks(factors.shape, _BLOCK_ELEMENTS / positions, panel, lanes, 1)
    chunks = math.ceil(count / _CHUNK_TILES)
    splits = max(
        least_splits, choose_splits(chunks, count, _SPLIT_TILES, groups * count_blocks([rows, columns], blocks))
    )
    blocks = choose_blocks(factors.shape, _BLOCK_ELEMENTS / positions, panel, lanes, 2 / splits / groups)
    chunks = splits * math.ceil(chunks / splits) if count >= splits else 0

    def transforming(channels: int, pixels: int, tensor: Tensor) -> float:
        staging = 1.5 if tensor.strides[-1] == 1 else 3.5 if images_of(tensor).transposed_step else 40
        return 20 + math.ceil(channels / lanes) * (pixels * staging + (1.2 * len(filters) + 1) * positions)

    inputs, outputs = math.prod(shape.inputs for shape in filters), math.prod(shape.outputs for shape in filters)
    tile_cycles = transforming(rows, inputs, factors.a) * math.ceil(columns / blocks[1])
    tile_cycles += transforming(columns, outputs, factors.b) * math.ceil(rows / blocks[0])
    sums = rows * math.ceil(columns / lanes)
    cycles = count * tile_cycles + sums * (positions * (0.55 * count + 2 * chunks + 4 * splits) + 8 * taps * splits)
    return Blocking(filters, tiles, blocks, chunks, splits, groups * cycles)


def plan_winograd(planner: Planner, factors: Factors, blocking: Blocking, written: Written, name: str) -> Tensor:
    """Gives the alarm."""
    target, (filters, tiles, blocks, chunks, splits, cycles), last = planner.target, blocking, factors.axes[-1]
    alarm, tile = planner.reserve_workspace(2, WORD), outer_tile_shape(factors.shape[1], target)
    plan_zeros(planner, alarm)
    spec = WinogradCorrelation(
        sums=sums_of(factors.shape, blocks, tile, written, target),
        filters=filters,
        sweeps=tuple(sweep_of(axis, 1) for axis in factors.axes),
        tiles=tuple(map(Runtime, (*tiles[:-1], tiles[-1] // last.dilation))),
        strip_tiles=max(1, (_STRIP_PIXELS - filters[-1].inputs) // (filters[-1].outputs * last.stride) + 1),
        chunks=Runtime(chunks),
        chunk_tiles=Runtime(math.ceil(math.prod(tiles) / chunks)),
        band=max(_BAND, target.lanes),
        a=images_of(factors.a, last.dilation),
        b=images_of(factors.b, last.dilation),
        alarm=view_of(alarm),
    )
    outputs, kernel = ("×".join(str(shape[field]) for shape in filters) for field in (0, 1))
    planner.add(
        winograd_correlate,
        spec,
        tasks=count_tasks(spec.sums),
        cycles=cycles,
        scratch=spec.scratch_sizes(target.lanes),
        description=f"Winograd {name}, F({kernel}, {outputs}); blocks of {blocks[0]}×{blocks[1]}; {splits} splits",
    )
    return alarm
