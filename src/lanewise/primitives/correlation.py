"""Plans sums over all pixels: the gradients of a convolution's weights, and of a matrix product's.

Chunks and splits fix the order of every sum, so they follow from the problem and the target alone. Only the blocks of
channels look at the number of threads.
"""

import math
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.correlate import correlate
from lanewise.kernels.correlation import Correlation, SmallGroups
from lanewise.primitives import winograd_correlation
from lanewise.primitives.boxes import images_of, is_readable
from lanewise.primitives.correlation_sums import (
    MOST_CHUNKS,
    Factors,
    Written,
    choose_blocks,
    choose_splits,
    count_tasks,
    split_results,
    sums_of,
)
from lanewise.primitives.planner import Destination, Planner, box_blocks, count_blocks, even_block, sweep_of, view_of
from lanewise.primitives.product_blocking import outer_tile_shape
from lanewise.primitives.staging import usable
from lanewise.primitives.words import choose_words
from lanewise.targets import Target

_CHUNK_PIXELS = 192
_NARROW_CHUNK_PIXELS = 64  # so that both factors stay in the nearest cache
_GROUPED_COLUMNS = 512  # in a task of small groups, if they are read in place
_SPLIT_PIXELS = 2048  # enough to outweigh writing a split's sums
_BLOCK_ELEMENTS = 2**17  # of a task's sums, which should stay in the core's own cache
_JOINED_ROWS = 8
_STAGING_COST = 6  # of an element, in multiply-adds
_LONG_SUM = 512
_CROWDED_PITCH, _WIDEST_PITCH = 512, 2560  # bytes from pixel to pixel
_LEAST_GAIN = 1.1


class _Blocking(NamedTuple):
    chunk: list[int]
    """Images, and pixels along each axis."""
    apart: tuple[bool, ...]
    joins_taps: bool
    small_groups: SmallGroups | None
    tile: tuple[int, int]
    in_place: tuple[bool, bool]
    """Whether each factor is read where it lies."""
    block_elements: float
    splits: int
    cycles: float


def plan_correlation(planner: Planner, factors: Factors, name: str) -> None:
    lanes, (groups, columns, _, rows), small_groups = planner.target.lanes, factors.shape, None
    if groups > 1 and rows <= columns < lanes and lanes % columns == 0 and (joined := _across_groups(factors)):
        factors, small_groups = joined, SmallGroups(rows, columns, 1)
    elif all(axis.stride == 1 for axis in factors.axes):
        swapped = factors.swapped()
        factors = swapped if _cycles(swapped, lanes) < _cycles(factors, lanes) else factors
    direct = _blocking(factors, small_groups, planner)
    least_splits = math.ceil(count_blocks(factors.sizes, direct.chunk) / MOST_CHUNKS)
    winograd = None if small_groups else winograd_correlation.best_blocking(planner, factors, least_splits)
    if winograd and direct.cycles < _LEAST_GAIN * winograd.cycles:
        winograd = None
    direct = direct._replace(joins_taps=direct.joins_taps and not winograd)
    with split_results(planner, factors.destination, (winograd or direct).splits, not direct.joins_taps) as written:
        alarm = winograd and winograd_correlation.plan_winograd(planner, factors, winograd, written, name)
        _plan_direct(planner, factors, direct, written, alarm, f"{name}, if Winograd's is uneven" if alarm else name)


def is_weight_gradient(planner: Planner, a: Tensor, b: Tensor) -> bool:
    """Whether `a @ b` suits this kernel better than the contraction, whose long sums outgrow a small cache."""
    is_plain = a.dtype.kind == b.dtype.kind == "float" and not (a.scaling or b.scaling or planner.is_constant(b))
    is_large = a.shape[1] >= _LONG_SUM and min(a.shape[0], b.shape[1]) >= 2 * planner.target.lanes
    fits = is_plain and is_large and a.strides[0] == b.strides[1] == 1 and _is_narrow(planner.target)
    return fits and not choose_words(planner, a, b.transpose(1, 0).insert(1))


def plan_summed_rows(planner: Planner, a: Tensor, b: Tensor, destination: Destination) -> None:
    """`a.T @ b`."""
    (a, b), axis = (each.insert(0).insert(0) for each in (a, b)), Axis(a.shape[0], a.shape[0])
    with usable(planner, destination, (0, 1), range(1, 2), -1) as destination:
        written = destination.view(lambda tensor: tensor.transpose(1, 0).insert(1).insert(0))
        plan_correlation(planner, Factors(a, (axis,), b, written), "matrix product, as a weight gradient")


def _is_narrow(target: Target) -> bool:
    """Narrow vectors come with small caches."""
    return target.vector_bits < 512


def _across_groups(factors: Factors) -> Factors | None:
    """As one group, whose columns are those of all."""
    a, b = (t.transpose(*range(1, len(t.shape) - 1), 0, len(t.shape) - 1) for t in (factors.a, factors.b))
    rank = len(a.shape)
    if not all(tensor.can_merge(0, 2) for tensor in factors.destination.tensors):
        return None
    a, b = (tensor.merge(rank - 2, rank).insert(0) for tensor in (a, b))
    return Factors(a, factors.axes, b, factors.destination.view(lambda tensor: tensor.merge(0, 2).insert(0)))


def _cycles(factors: Factors, lanes: int) -> float:
    result = factors.destination.tensor
    groups, columns, taps, rows = result.shape
    pixels, vectors = math.prod(factors.sizes), math.ceil(columns / lanes)
    step = max(rows * vectors * 0.53, (rows + 1) / 1.9 if vectors == 1 else 0)
    used = math.prod(1 - min(sum(a.overhang) / 2 / a.out / a.stride * (1 - 1 / a.kernel), 0.5) for a in factors.axes)
    writing = rows * vectors * (3 if result.strides[1] == 1 else 8)
    return groups * (taps * (pixels * used * step + writing) + 3 * pixels * (vectors + math.ceil(rows / lanes)))


def _small_tile(columns: int, kernel: int, groups: SmallGroups, target: Target) -> tuple[int, int]:
    """Taps and vectors."""
    sums = target.registers - 1 - max(target.product_temporaries, 1) - (groups.outputs > 1)
    taps = math.ceil(kernel / math.ceil(kernel / min(sums, 7)))
    vectors, most = math.ceil(columns / target.lanes), min(4, sums // taps)
    return taps, math.ceil(vectors / math.ceil(vectors / most))


def _stays_cached(factor: Tensor, stride: int) -> bool:
    """Pixels that lie a large power of two apart fall into few cache sets, and far ones into many pages."""
    pitch = abs(factor.strides[-2]) * stride * factor.dtype.itemsize
    return pitch % _CROWDED_PITCH != 0 and pitch <= _WIDEST_PITCH


def _blocking(factors: Factors, small_groups: SmallGroups | None, planner: Planner) -> _Blocking:
    (a, axes, b, _), (groups, columns, taps, rows), target = factors, factors.shape, planner.target
    sizes, last, lanes = factors.sizes, axes[-1], target.lanes
    joins_taps = not small_groups and rows <= min(_JOINED_ROWS, lanes) and last.kernel > 1 == last.dilation
    reads_a, reads_b = is_readable(planner, a), is_readable(planner, b) and columns % lanes == 0
    if small_groups:
        reads_a = reads_b = reads_a and reads_b and small_groups.inputs == small_groups.outputs
    else:
        reads_a, reads_b = reads_a and _stays_cached(a, last.stride), reads_b and _stays_cached(b, 1)
    is_narrow = _is_narrow(target) and not joins_taps and (reads_b or not small_groups)
    chunk = box_blocks([max(size, 1) for size in sizes], _NARROW_CHUNK_PIXELS if is_narrow else _CHUNK_PIXELS)
    apart = tuple(axis.dilation > 2 * block * axis.stride for axis, block in zip(axes, chunk[1:], strict=True))
    if small_groups:
        tile = _small_tile(columns, 1 if apart[-1] else last.kernel, small_groups, target)
        small_groups, panel = small_groups._replace(tile_taps=tile[0]), tile[1] * lanes
        elements: float = (
            rows * panel * (even_block(math.ceil(columns / panel), _GROUPED_COLUMNS / panel) if reads_b else 1)
        )
        tasks = math.ceil(rows * columns / elements)
    else:
        tile, elements = outer_tile_shape(columns, target), _BLOCK_ELEMENTS / taps
        tasks = groups * count_blocks(
            [rows, columns], choose_blocks(factors.shape, elements, tile[1] * lanes, lanes, 1)
        )
    splits = choose_splits(
        count_blocks(sizes, chunk), math.prod(sizes), _SPLIT_PIXELS // (4 if small_groups else 1), tasks
    )
    cycles = _cycles(factors, lanes)
    return _Blocking(chunk, apart, joins_taps, small_groups, tile, (reads_a, reads_b), elements, splits, cycles)


def _even_blocks(
    shape: tuple[int, ...], elements: float, panel: int, lanes: int, copies: int, threads: int
) -> tuple[int, int]:
    """Those whose tasks share out best. There are so many `copies` of each block, in the splits and groups."""
    _, columns, taps, rows = shape

    def duration(blocks: tuple[int, int]) -> float:
        rounds = math.ceil(copies * count_blocks([rows, columns], blocks) / threads)
        return rounds * (taps * math.prod(blocks) + _STAGING_COST * sum(blocks))

    least = (threads > 1) * 2 * threads / copies
    parts = (1, 1.3, 1.6, 2, 3)
    return min((choose_blocks(shape, elements / n, panel, lanes, least * n) for n in parts), key=duration)


def _plan_direct(
    planner: Planner, factors: Factors, blocking: _Blocking, written: Written, alarm: Tensor | None, name: str
) -> None:
    (a, axes, b, _), (groups, _, _, rows), lanes = factors, factors.shape, planner.target.lanes
    (image_block, *pixel_blocks), apart, joins_taps, small_groups, tile, in_place, elements, _, cycles = blocking
    panel, splits, threads = tile[1] * lanes, written[0].tensor.shape[0], planner.threads_for(cycles)
    if small_groups:
        blocks = rows, int(elements) // rows
    else:
        blocks = _even_blocks(factors.shape, elements, panel, lanes, splits * groups, threads)
    spec = Correlation(
        sums=sums_of(factors.shape, blocks, tile, written, planner.target),
        images=Runtime(factors.sizes[0]),
        image_block=Runtime(image_block),
        sweeps=tuple(map(sweep_of, axes, pixel_blocks)),
        apart=apart,
        spans=tuple(
            Runtime(axis._replace(kernel=1 if is_apart else axis.kernel).span(block))
            for axis, block, is_apart in zip(axes, pixel_blocks, apart, strict=True)
        ),
        a=images_of(a)._replace(is_in_place=in_place[0] and not joins_taps),
        b=images_of(b)._replace(is_in_place=in_place[1]),
        pitch=rows if joins_taps else panel if small_groups else Runtime((math.ceil(blocks[0] / lanes) | 1) * lanes),
        joins_taps=joins_taps,
        small_groups=small_groups,
        prefetches=not all(in_place),
        alarm=alarm and view_of(alarm),
    )
    form = "lanes across the groups" if small_groups else "lanes along the columns"
    planner.add(
        correlate,
        spec,
        tasks=count_tasks(spec.sums),
        cycles=cycles,
        scratch=spec.scratch_sizes(lanes, planner.real.itemsize),
        description=f"{name}; tile {tile[0]}×{panel}, {form}; blocks of {blocks[0]}×{blocks[1]}; {splits} splits",
    )
