"""Plans the window kernels, for pooling and for convolutions that mix few channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE
from lanewise.core.layout import channel_order
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.fold import Fold
from lanewise.kernels.window import Windows, window_over_channels, window_over_taps, window_over_width
from lanewise.primitives._tune import TUNE
from lanewise.primitives.planner import (
    Destination,
    Planner,
    box_blocks,
    count_blocks,
    even_block,
    sweep_of,
    view_of,
)
from lanewise.primitives.staging import in_order, usable
from lanewise.targets import Target

_TASK_LOADS = TUNE("tl", 4096)  # never a function of the thread count, since tiles start where tasks do
_MAX_SHARED_KERNEL = 7
_MAX_WIDTH_REACH = 2**24  # lane positions are 32-bit


class Sliding(NamedTuple):
    """`x` is [image, channel, spatial…], and weights are [output channel, input channel of the group, tap]."""

    name: str
    x: Tensor
    axes: tuple[Axis, ...]
    fold: Fold
    count_padding: bool | None = None
    adaptive: bool = False
    weights: Tensor | None = None
    group_in: int = 1
    group_out: int = 1


def drop_idle_axes(x: Tensor, axes: Sequence[Axis]) -> tuple[Tensor, tuple[Axis, ...]]:
    """Removes spatial axes of size 1 that nothing slides along, and merges neighbours that nothing slides across."""
    kept = [
        index for index, axis in enumerate(axes) if not (axis.size == axis.out == 1 and axis.is_pointwise)
    ]
    kept = kept or [0]
    x, remaining = x.transpose(0, 1, *(2 + index for index in kept)), [axes[index] for index in kept]
    for index in reversed(range(len(remaining) - 1)):
        pair, size = remaining[index : index + 2], x.shape[2 + index] * x.shape[3 + index]
        if x.can_merge(2 + index, 4 + index):
            if all(axis.is_pointwise and axis.out == axis.size and axis.stride == 1 for axis in pair):
                x, remaining[index : index + 2] = x.merge(2 + index, 4 + index), [Axis(size, size)]
            elif all(axis.is_global for axis in pair):
                x, remaining[index : index + 2] = x.merge(2 + index, 4 + index), [Axis(size, 1, size)]
    return x, tuple(remaining)


def suits_width_lanes(axis: Axis, lanes: int) -> bool:
    """Whether lanes do better across a row's windows than inside one window."""
    loads = axis.kernel * (max(1, axis.stride / 2) if axis.stride <= MAX_SHUFFLED_STRIDE else lanes)
    inside = axis.out * (math.ceil(axis.kernel / lanes) * (1 if axis.dilation == 1 else lanes) + 3)
    return (
        math.ceil(axis.out / lanes) * loads < inside and axis.extent + axis.stride * lanes < _MAX_WIDTH_REACH
    )


def _registers(job: Sliding, target: Target) -> int:
    return target.registers // (2 if job.fold.wide else 1) - 1 - target.product_temporaries


def _choose_tile(job: Sliding, axis: Axis, registers: int, width: int, weights: int) -> tuple[int, bool]:
    """The outputs in a tile along an axis, and whether they share their loads."""

    def fits(tile: int) -> bool:
        lines = len({r * axis.stride + t * axis.dilation for r in range(tile) for t in range(axis.kernel)})
        return (tile * width + weights * axis.kernel if job.weights else lines * width + 1) <= registers

    shares = axis.kernel <= _MAX_SHARED_KERNEL and axis.stride < axis.extent and fits(2)
    most = max(t for t in range(2, 9) if fits(t)) if shares else min(4, (registers - weights) // width)
    inside = axis.interior[1] - axis.interior[0]
    if job.adaptive or inside < 2 or most < 2:
        return 1, False
    # Only a short axis gets a tile of its own size, since each size is another compilation.
    return (math.ceil(inside / math.ceil(inside / most)) if inside <= 4 * most else most), shares


def plan_over_channels(planner: Planner, job: Sliding, destination: Destination) -> None:
    lanes, channels, rank = planner.target.lanes, destination.tensor.shape[1], len(job.x.shape)
    if job.x.strides[1] != 1:
        job = job._replace(x=in_order(planner, job.x, channel_order(rank, True), expand=[1]))
    if job.weights:
        job = job._replace(weights=in_order(planner, job.weights, (2, 1, 0), expand=[0]))
    registers = _registers(job, planner.target)
    tile, shares = _choose_tile(job, job.axes[-1], registers - (job.group_out > 1), 1, 1)
    loads = math.prod(axis.kernel for axis in job.axes) * job.group_in
    channel_block = even_block(
        channels, lanes * max(4, _TASK_LOADS / loads / min(job.axes[-1].out, 8)), 4 * lanes
    )
    pixels = max(
        _TASK_LOADS / loads / math.ceil(channel_block / lanes), min(job.axes[-1].out, 16 * tile) * (tile > 1)
    )
    blocks = box_blocks([axis.out for axis in job.axes], pixels, tile)
    vectors = max(1, min(4, registers // 3))
    cycles = destination.tensor.size / min(lanes, channels) * (2 + loads / 2)
    _add(
        planner,
        window_over_channels,
        job,
        destination,
        channel_block,
        blocks,
        cycles,
        tile,
        shares,
        vectors,
        1,
    )


def plan_over_planes(planner: Planner, job: Sliding, destination: Destination) -> None:
    lanes, channels = planner.target.lanes, destination.tensor.shape[1]
    if job.x.strides[-1] != 1 and job.x.shape[-1] > 1:
        rank = len(job.x.shape)
        job = job._replace(x=in_order(planner, job.x, channel_order(rank, False), expand=[rank - 1]))
    registers, last = _registers(job, planner.target), job.axes[-1]
    outer_taps = math.prod(axis.kernel for axis in job.axes[:-1]) * job.group_in
    if not job.weights and (job.adaptive or not suits_width_lanes(last, lanes)):
        planes = max(1, min(lanes, 8, registers - 2))
        loads, outs = outer_taps * math.ceil(last.kernel / lanes) + 3, [axis.out for axis in job.axes]
        blocks = box_blocks(outs, _TASK_LOADS / loads / planes)
        channel_block = even_block(channels, _TASK_LOADS / loads / math.prod(blocks), planes)
        cycles = destination.tensor.size * loads
        return _add(
            planner, window_over_taps, job, destination, channel_block, blocks, cycles, 1, False, 1, planes
        )

    if len(job.axes) == 1:
        job = job._replace(x=job.x.insert(2), axes=(Axis(1, 1), last))
    rows = job.axes[-2]
    registers -= 1 + min(last.stride, MAX_SHUFFLED_STRIDE) + 2 * (not planner.target.free_masks)
    tile_channels = max(n for n in range(1, 9) if job.group_out % n == 0 and (n == 1 or 3 * n <= registers))
    phases = min(last.stride, last.kernel) if last.stride <= MAX_SHUFFLED_STRIDE else 1
    tile, shares = _choose_tile(job, rows, registers, tile_channels, tile_channels * phases)
    vectors = (
        max(1, min(4, registers // 3 // tile_channels)) if rows.out == 1 and last.out >= 4 * lanes else 1
    )
    loads = outer_taps * last.kernel / lanes
    width = even_block(last.out, max(_TASK_LOADS / loads / tile, 1024), vectors * lanes)
    row_loads = loads * math.ceil(width / lanes) * lanes
    outs = [axis.out for axis in job.axes[:-1]]
    blocks = [*box_blocks(outs, max(_TASK_LOADS / row_loads, 2 * tile), tile), width]
    channel_block = even_block(channels, _TASK_LOADS / row_loads / math.prod(blocks[:-1]), tile_channels)
    cycles = destination.tensor.size / width * (row_loads * (1 if tile_channels == 1 else 0.5) + 4)
    _add(
        planner,
        window_over_width,
        job,
        destination,
        channel_block,
        blocks,
        cycles,
        tile,
        shares,
        vectors,
        tile_channels,
    )


def _add(
    planner, generator, job, destination, channel_block, blocks, cycles, tile, shares, vectors, tile_channels
):
    images, channels, *spatial = destination.tensor.shape
    lane_axis = 2 if generator is window_over_width else 1
    order = channel_order(2 + len(spatial), generator is window_over_channels)
    sweeps = tuple(map(sweep_of, job.axes, blocks))
    if job.adaptive:
        sweeps = tuple(sweep._replace(adaptive=True, kernel=1, interior=None) for sweep in sweeps)
    elif not job.weights:  # a global pool's kernel follows the image size
        sweeps = tuple(
            s._replace(kernel=Runtime(s.kernel)) if a.is_global and generator is not window_over_width else s
            for s, a in zip(sweeps, job.axes)
        )
    with usable(
        planner,
        destination,
        order,
        range(2, len(order)),
        None if generator is window_over_taps else lane_axis,
    ) as destination:
        spec = Windows(
            fold=job.fold,
            count_padding=job.count_padding,
            images=Runtime(images),
            channels=Runtime(channels),
            channel_block=Runtime(channel_block),
            sweeps=sweeps,
            group_in=job.group_in,
            group_out=job.group_out,
            source=view_of(job.x, 1 if generator is window_over_channels else -1),
            weights=job.weights and view_of(job.weights, 0, 2),
            epilogue=destination.epilogue(lane_axis),
            tile=tile,
            shares_loads=shares,
            vectors=vectors,
            tile_channels=tile_channels,
        )
        tasks = images * count_blocks([channels, *(axis.out for axis in job.axes)], [channel_block, *blocks])
        planner.add(
            generator,
            spec,
            tasks=tasks,
            cycles=cycles,
            description=f"{job.name} {generator.__name__} {tile} {shares} {vectors} {tile_channels} {channel_block} {blocks}",
        )
