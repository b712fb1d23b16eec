"""Plans the window kernels, for pooling and for convolutions that mix few channels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise.codegen.conversions import is_cheap_to_read
from lanewise.codegen.kernel import Kernel, Runtime, View
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE
from lanewise.core.layout import channel_order
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.fold import Fold
from lanewise.kernels.sweep import Sweep
from lanewise.kernels.window import (
    Divisor,
    Windows,
    window_over_channels,
    window_over_taps,
    window_over_width,
)
from lanewise.kernels.window_tile import WindowTile
from lanewise.primitives.planner import (
    Destination,
    Planner,
    box_blocks,
    count_blocks,
    even_block,
    sweep_of,
    view_of,
    zero_point_view,
)
from lanewise.primitives.staging import in_order, usable
from lanewise.targets import Target

_FAR_ELEMENTS = 2**22  # an input this large is unlikely to be in any cache
_MAX_TILE = 8
_MAX_UNROLLED_KERNEL = 13
_MAX_WIDTH_REACH = 2**24  # lane positions are 32-bit


class Sliding(NamedTuple):
    """`x` is [image, channel, spatial…], and weights are [output channel, input channel of the group, tap]."""

    name: str
    x: Tensor
    axes: tuple[Axis, ...]
    fold: Fold
    divisor: Divisor | None = None
    adaptive: bool = False
    weights: Tensor | None = None
    group_in: int = 1
    group_out: int = 1
    whole_sizes: tuple[int, ...] | None = None

    @property
    def terms(self) -> int:
        return self.group_in * math.prod(min(math.ceil(axis.kernel / axis.phases), axis.size) for axis in self.axes)


class _Blocking(NamedTuple):
    generator: Callable[[Kernel, Windows], None]
    summary: str
    cycles: float
    channel_block: int
    pixel_blocks: list[int]
    tile: WindowTile = WindowTile(1)
    vectors: int = 1
    tile_channels: int = 1
    prefetch_distance: int | None = None
    width_overhang: tuple[int, int] | None = None
    unrolls_width: bool = False
    follows_lines: bool = False
    steps_back: bool = False

    @property
    def lane_axis(self) -> int | None:
        """Of the result, as [image, channel, pixel]."""
        return None if self.generator is window_over_taps else 1 if self.generator is window_over_channels else 2


def drop_idle_axes(x: Tensor, axes: Sequence[Axis]) -> tuple[Tensor, tuple[Axis, ...]]:
    """Removes axes of size 1, and merges neighbours that no window moves across."""
    kept = [index for index, axis in enumerate(axes) if not (axis.size == axis.out == 1 and axis.is_pointwise)]
    kept = kept or [0]
    x, remaining = x.transpose(0, 1, *(2 + index for index in kept)), [axes[index] for index in kept]
    for index, axis in enumerate(remaining):
        if axis.is_pointwise and (axis.stride == 1 or index < len(remaining) - 1):
            x = x.narrow(2 + index, -axis.before, axis.out, step=axis.stride)
            remaining[index] = Axis(axis.out, axis.out)
    for index in reversed(range(len(remaining) - 1)):
        pair, size = remaining[index : index + 2], x.shape[2 + index] * x.shape[3 + index]
        if x.can_merge(2 + index, 4 + index):
            if all(axis == Axis(axis.size, axis.size) for axis in pair):
                x, remaining[index : index + 2] = x.merge(2 + index, 4 + index), [Axis(size, size)]
            elif all(axis.is_global for axis in pair):
                x, remaining[index : index + 2] = x.merge(2 + index, 4 + index), [Axis(size, 1, size)]
    return x, tuple(remaining)


def suits_width_lanes(axis: Axis, lanes: int) -> bool:
    """Whether lanes do better across a row's windows than inside one window."""
    loads = axis.kernel * (max(1, axis.stride / 2) if axis.stride <= MAX_SHUFFLED_STRIDE else lanes)
    inside = axis.out * (math.ceil(axis.kernel / lanes) * (1 if axis.dilation == 1 else lanes) + 3)
    return math.ceil(axis.out / lanes) * loads < inside and axis.extent + axis.stride * lanes < _MAX_WIDTH_REACH


def plan_over_channels(planner: Planner, job: Sliding, destination: Destination) -> None:
    if job.x.strides[1] != 1:
        job = job._replace(x=in_order(planner, job.x, channel_order(len(job.x.shape), True), expand=[1]))
    if job.weights:
        job = job._replace(weights=in_order(planner, job.weights, (2, 1, 0), expand=[0], dtype=planner.real))
    _add(planner, job, destination, _block_channels(job, destination.tensor, planner))


def plan_over_planes(planner: Planner, job: Sliding, destination: Destination) -> None:
    rank = len(job.x.shape)
    if job.x.strides[-1] != 1 and job.x.shape[-1] > 1:
        job = job._replace(x=in_order(planner, job.x, channel_order(rank, False), expand=[rank - 1]))
    if not job.weights and (job.adaptive or not suits_width_lanes(job.axes[-1], planner.target.lanes)):
        return _add(planner, job, destination, _block_taps(job, destination.tensor, planner))
    if job.weights and job.weights.dtype != planner.real:
        job = job._replace(weights=in_order(planner, job.weights, (0, 1, 2), dtype=planner.real))
    if rank == 3:
        job = job._replace(x=job.x.insert(2), axes=(Axis(1, 1), *job.axes))
    _add(planner, job, destination, _block_width(job, destination.tensor, planner))


def _free_registers(job: Sliding, target: Target) -> int:
    decoding = 0 if is_cheap_to_read(job.x.dtype, target) else target.registers // 3
    return (
        target.registers // (3 if job.fold.wide else 1)
        - 1
        - target.product_temporaries
        - decoding
        - bool(job.x.scaling)
    )


def _choose_tile(job: Sliding, axis: Axis, registers: int, width: int, weights: int, streams: bool) -> WindowTile:
    """As many outputs as fit, when each takes `width` registers and each tap `weights`.

    A pool that `streams` well goes line by line if that makes its tile larger.
    """

    def held(outputs: int, line_by_line: bool) -> int:
        if job.weights:
            return outputs * width + weights * axis.kernel
        if line_by_line:
            return min(outputs, math.ceil(axis.extent / axis.stride))
        return len({r * axis.stride + t * axis.dilation for r in range(outputs) for t in range(axis.kernel)}) + 2

    def largest(line_by_line: bool) -> WindowTile:
        most = max(n for n in range(1, _MAX_TILE + 1) if n == 1 or held(n, line_by_line) <= registers)
        # Only a short axis gets a tile of its own size, since each size is another compilation.
        outputs = math.ceil(axis.out / math.ceil(axis.out / most)) if axis.out <= 5 * most else most
        return WindowTile(outputs, axis.overhang, line_by_line) if outputs > 1 else WindowTile(1)

    if job.adaptive or job.fold.wide or axis.is_transposed or axis.kernel > _MAX_UNROLLED_KERNEL:
        return WindowTile(1)
    return max(largest(False), largest(streams), key=lambda tile: tile.outputs)


def _task_cycles(planner: Planner, cycles: float) -> float:
    threads = planner.threads_for(cycles)
    return cycles if threads == 1 else min(cycles / threads, max(4000, cycles / threads / 16))


def _block_channels(job: Sliding, result: Tensor, planner: Planner) -> _Blocking:
    lanes, channels, last = planner.target.lanes, result.shape[1], job.axes[-1]
    registers = _free_registers(job, planner.target) - (job.group_out > 1)
    wanted_vectors = min(8, channels // lanes // 2) if last.is_global else 4  # only channels make a global pool's tasks
    vectors = max(1, min(wanted_vectors, registers // 3 if job.weights else registers - 3, channels // lanes))
    tile = WindowTile(1)
    if job.weights or last.extent > last.stride or vectors < 3:
        tile = _choose_tile(job, last, registers, 1, 1, streams=registers < 8)
    tile, vectors = (tile, 1) if tile.outputs > 1 else (WindowTile(1), vectors)
    vector_cycles = 2 + job.terms * (0.5 if last.stride < last.extent and last.out > 1 else 1)
    pixel_cycles = vector_cycles * math.ceil(channels / lanes)
    cycles = result.size / channels * pixel_cycles
    wanted = _task_cycles(planner, cycles)
    channel_block = even_block(channels, lanes * wanted / vector_cycles / tile.outputs, lanes * vectors)
    blocks = box_blocks([axis.out for axis in job.axes], wanted / pixel_cycles, tile.outputs)
    summary = f"lanes along the channels, which lie side by side; tile {tile.outputs}×{vectors * lanes}"
    is_far = job.x.size + result.size > 1.25 * _FAR_ELEMENTS and not any(axis.is_transposed for axis in job.axes)
    ahead = tile.outputs if is_far and tile.outputs > 1 and max(axis.stride for axis in job.axes) <= 4 else None
    # NumPy's arrays seldom start a cache line. One more vector then costs less than splitting every load.
    is_regular = job.x.strides[-1] % lanes == 0 and channels >= 4 * lanes
    follows_lines = is_regular and planner.target.free_masks and vectors == 1 and not job.weights
    blocking = _Blocking(window_over_channels, summary, cycles, Runtime(channel_block), blocks, tile, vectors)
    has_dear_masks = not (planner.target.free_masks or planner.target.vector_length)
    steps_back = has_dear_masks and job.group_out == 1 and channels >= lanes
    return blocking._replace(prefetch_distance=ahead, follows_lines=follows_lines, steps_back=steps_back)


def _block_taps(job: Sliding, result: Tensor, planner: Planner) -> _Blocking:
    lanes, last = planner.target.lanes, job.axes[-1]
    planes = max(1, min(lanes, 8, _free_registers(job, planner.target) - 3, result.shape[1]))
    window_cycles = job.terms / max(min(last.kernel, last.size), 1) * math.ceil(min(last.kernel, last.size) / lanes) + 3
    wanted = _task_cycles(planner, result.size * window_cycles) / window_cycles
    blocks = box_blocks([axis.out for axis in job.axes], wanted / planes)
    channel_block = even_block(result.shape[1], wanted / math.prod(blocks), planes)
    summary = f"lanes inside the window, since windows are few, wide or uneven; tile of {planes} channels"
    return _Blocking(
        window_over_taps,
        summary,
        result.size * window_cycles,
        Runtime(channel_block),
        blocks,
        tile_channels=planes,
    )


def _block_width(job: Sliding, result: Tensor, planner: Planner) -> _Blocking:
    lanes, (*_, rows, last) = planner.target.lanes, job.axes
    phases = min(last.stride, last.kernel) if last.stride <= MAX_SHUFFLED_STRIDE else 1
    unrolls = last.kernel <= (4 if job.weights else 7) * (phases if last.dilation == 1 else 1)
    # Shuffles and masks take vector registers, unless loads can stride and masks have their own.
    target = planner.target
    registers = _free_registers(job, target) - (
        phases + (not job.weights) if target.vector_length else 2 * phases + 2 * (not target.free_masks)
    )
    channels = max(n for n in range(1, 9) if job.group_out % n == 0 and (n == 1 or 3 * n <= registers))
    tile = _choose_tile(job, rows, registers, channels, channels * phases, streams=unrolls)
    vectors = 1 if tile.outputs > 1 else max(1, min(4, registers // (1 + 2 * phases) // channels, last.out // lanes))
    vector_cycles = 2 + job.terms * (1 if channels == 1 else 0.5)
    row_cycles = vector_cycles * math.ceil(last.out / lanes)
    cycles = result.size / last.out * row_cycles
    wanted = _task_cycles(planner, cycles) / channels
    width = even_block(last.out, max(lanes * wanted / vector_cycles / tile.outputs, 256), vectors * lanes)
    blocks = [*box_blocks([axis.out for axis in job.axes[:-1]], wanted / row_cycles, tile.outputs), width]
    # Planes take turns inside a task, to share its masks, so together they should stay in the nearest cache.
    plane = max(math.prod(job.x.shape[2:]) * job.group_in / job.group_out, 1)
    planes = min(channels * wanted / row_cycles / math.prod(blocks[:-1]), 4096 / plane)
    channel_block = even_block(result.shape[1], planes, channels)
    summary = f"lanes along the width, whose pixels lie side by side; tile {tile.outputs * channels}×{vectors * lanes}"
    if channel_block > channels:
        channel_block = Runtime(channel_block)
    is_far = job.x.size > (_FAR_ELEMENTS if channel_block > channels else 2**19) and tile.outputs > 1
    ahead = max(1024, job.x.strides[-2] * rows.stride * tile.outputs, (channel_block - channels) * job.x.strides[1])
    return _Blocking(
        window_over_width,
        summary,
        cycles,
        channel_block,
        blocks,
        tile,
        vectors,
        channels,
        Runtime(ahead) if is_far else None,
        last.overhang if last.out >= vectors * lanes else None,
        unrolls,
    )


def _sweep(job: Sliding, blocking: _Blocking, axis: Axis, block: int) -> Sweep:
    sweep = sweep_of(axis, block)
    if job.adaptive:
        return sweep._replace(adaptive=True, kernel=1, stride=1, is_padded=False)
    if axis.is_global and not job.weights and blocking.generator is not window_over_width:
        return sweep._replace(kernel=Runtime(axis.kernel), stride=1)  # it follows the image's size
    return sweep


def _with_pitch(spec: Windows, pitch: int) -> Windows:
    """Compiles in the strides between pixels and between taps, which spares a tile most of its address arithmetic."""

    def fixed(view: View) -> View:
        return view._replace(strides=(*view.strides[:-1], pitch)) if view.strides[-1] == pitch else view

    epilogue = spec.epilogue._replace(destination=fixed(spec.epilogue.destination))
    return spec._replace(source=fixed(spec.source), weights=spec.weights and fixed(spec.weights), epilogue=epilogue)


def _add(planner: Planner, job: Sliding, destination: Destination, blocking: _Blocking) -> None:
    (images, channels, *_), rank = destination.tensor.shape, len(destination.tensor.shape)
    lane_axis = blocking.lane_axis
    with usable(planner, destination, channel_order(rank, lane_axis == 1), range(2, rank), lane_axis) as written:
        spec = Windows(
            fold=job.fold,
            divisor=job.divisor,
            images=Runtime(images),
            channels=Runtime(channels),
            channel_block=blocking.channel_block,
            sweeps=tuple(_sweep(job, blocking, *pair) for pair in zip(job.axes, blocking.pixel_blocks, strict=True)),
            whole_sizes=job.whole_sizes and tuple(map(Runtime, job.whole_sizes)),
            group_in=job.group_in,
            group_out=job.group_out,
            source=view_of(job.x, 1 if lane_axis == 1 else -1),
            zero_point=zero_point_view(job.x),
            weights=job.weights and view_of(job.weights, 0, 2),
            epilogue=written.epilogue(lane_axis or 1),
            tile=blocking.tile,
            vectors=blocking.vectors,
            tile_channels=blocking.tile_channels,
            prefetch_distance=blocking.prefetch_distance,
            width_overhang=blocking.width_overhang,
            unrolls_width=blocking.unrolls_width,
            follows_lines=blocking.follows_lines,
            steps_back=blocking.steps_back,
        )
        if planner.in_graph and job.weights and lane_axis == 1:
            spec = _with_pitch(spec, channels)
        sizes = [channels, *(axis.out for axis in job.axes)]
        tasks = images * count_blocks(sizes, [blocking.channel_block, *blocking.pixel_blocks])
        description = f"{job.name}; {blocking.summary}"
        planner.add(blocking.generator, spec, tasks=tasks, cycles=blocking.cycles, description=description)
