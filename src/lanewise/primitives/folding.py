"""Plans a statistic over any axes, and the map that may follow it.

A group that is long, or one of few, is cut into parts whose states a later step merges. The cuts depend only on the
problem and the target, so the bits do not depend on the threads.
"""

import math
from collections.abc import Collection, Sequence
from typing import Literal, NamedTuple

from lanewise.codegen.conversions import is_cheap_to_read
from lanewise.codegen.kernel import Runtime
from lanewise.core.layout import dense_strides, order_of
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.kernels.floats import bits_of_real
from lanewise.kernels.operations import cost_of
from lanewise.kernels.reduce import LONGEST_CHAIN, Reduction, chains_on, reduce_then_map
from lanewise.kernels.statistics import STATISTICS
from lanewise.primitives.planner import Destination, Planner, box_blocks, count_blocks, view_of
from lanewise.primitives.reorder import plan_copy, plan_zeros
from lanewise.primitives.staging import in_order

_TASK_ELEMENTS = 8192
_PART_ELEMENTS = 8192
"""Of a part with lanes along it."""
_PART_ROWS = 128
"""Of a part with lanes across it."""
_CACHED_BYTES = 1 << 20
"""A tile up to this size is mapped by the task that measured it."""
_PREFETCHED_BYTES = 4096
_ENOUGH_TILES = 16
_SHORT_ROW = 512
_SHORT_RUN = 32
_COSTLY = 48
"""Code for one vector that is longer than this is not repeated for several members."""


class Measure(NamedTuple):
    statistic: str
    parameter: float = 0.0


class _Folding(NamedTuple):
    """Tensors in the kernel's form: kept axes, and then reduced ones. Each kind is sorted as it lies in memory."""

    sources: tuple[Tensor, ...]
    kept: int
    lanes_along: bool
    whole_size: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.sources[0].shape

    @property
    def group_size(self) -> int:
        return math.prod(self.shape[self.kept :])

    @property
    def lane_axis(self) -> int:
        return len(self.shape) - 1 if self.lanes_along else self.kept - 1

    @property
    def order(self) -> tuple[int, ...]:
        """In memory, for what is made on the way."""
        return tuple(sorted(range(len(self.shape)), key=lambda axis: axis == self.lane_axis))

    @property
    def has_short_runs(self) -> bool:
        """A group is many short pieces, which lie side by side with those of the next group."""
        x, is_stacked = self.sources[0], self.group_size >= _SHORT_RUN * self.shape[-1] > 0
        is_abreast = x.strides[self.kept - 1] == x.strides[-1] * x.shape[-1]
        is_ragged = self.shape[-1] % _SHORT_RUN and self.shape[-1] < 4 * _SHORT_RUN
        return self.lanes_along and is_stacked and is_abreast and bool(is_ragged)


def _normal_form(
    planner: Planner, sources: Sequence[Tensor], axes: Collection[int], destinations: Sequence[Destination]
) -> tuple[_Folding, list[Destination]]:
    """The first source sets the order. Another is copied if it has gaps between its lanes."""
    x, whole_order = sources[0], order_of(sources[0].shape, sources[0].strides)
    order = [axis for axis in whole_order if x.shape[axis] != 1]
    kept, reduced = [axis for axis in order if axis not in axes], [axis for axis in order if axis in axes]
    others = [
        in_order(planner, each, whole_order) if order and each.strides[order[-1]] not in (0, 1) else each
        for each in sources[1:]
    ]
    tensors = [x, *others, *(tensor for each in destinations for tensor in each.tensors)]
    tensors = [tensor.transpose(*kept, *reduced) for tensor in tensors]
    tensors = [tensor if reduced else tensor.insert(len(kept)) for tensor in tensors]
    tensors = [tensor if kept else tensor.insert(0) for tensor in tensors]
    tensors = merge_axes(tensors, max(len(kept), 1), len(tensors[0].shape))
    reduced_rank = len(tensors[0].shape) - max(len(kept), 1)
    tensors = merge_axes(tensors, 0, len(kept))
    merged, is_along = iter(tensors), not order or order[-1] in axes
    folding = _Folding(tuple(next(merged) for _ in sources), len(tensors[0].shape) - reduced_rank, is_along)
    return folding, [each.with_tensors([next(merged) for _ in each.tensors]) for each in destinations]


def _tile_width(planner: Planner, folding: _Folding) -> int:
    """Groups in a tile of whole vectors."""
    return 1 if folding.lanes_along else chains_on(planner.target) * planner.target.lanes


def _vectors(planner: Planner, folding: _Folding, sizes: Sequence[int]) -> int:
    """That one member of a tile takes from a box of the reduced axes."""
    return math.prod(sizes[:-1]) * (math.ceil(sizes[-1] / planner.target.lanes) if folding.lanes_along else sizes[-1])


def _members(planner: Planner, folding: _Folding, part: Sequence[int], passes: int, chains: int) -> int:
    """Short rows are taken in step, so that they hide each other's latency and share the reduction of lanes."""
    size = math.prod(part)
    if not folding.lanes_along:
        return chains
    rows = min(2 * chains if passes == 1 and chains > 1 else chains, planner.target.lanes)
    is_short = size <= _SHORT_ROW or (part[-1] < _SHORT_ROW // 4 and size <= _PART_ELEMENTS)
    return rows if is_short and folding.shape[folding.kept - 1] >= rows else 1


def _ahead(folding: _Folding, part: Sequence[int], width: int, passes: int) -> int | None:
    """The distance to the next tile, or along a row that is read once. None is for what is in cache."""
    x, kept = folding.sources[0], folding.kept
    if folding.whole_size or x.size * x.dtype.itemsize <= _CACHED_BYTES:
        return None
    if folding.lanes_along and passes == 1 and width == 1:
        return Runtime(_PREFETCHED_BYTES // x.dtype.itemsize)
    steps = [*[1] * (kept - 1), width, *part]
    moving = [axis for axis in folding.order if steps[axis] < x.shape[axis]]
    return Runtime(steps[moving[-1]] * x.strides[moving[-1]]) if moving else None


def _add(
    planner: Planner,
    measure: Measure,
    folding: _Folding,
    part: Sequence[int],
    writes: Literal["states", "results", "map"],
    destinations: Sequence[Destination],
    tallies: Sequence[Tensor] = (),
) -> None:
    x, kept, lanes, statistic = folding.sources[0], folding.kept, planner.target.lanes, STATISTICS[measure.statistic]
    part_size, width, vectors = math.prod(part), _tile_width(planner, folding), _vectors(planner, folding, part)
    post_cost = sum(cost_of(each.program) for each in destinations) if writes == "map" else 0
    passes = statistic.passes + (writes == "map")
    chains = chains_on(planner.target, bool(statistic.tallies))
    members = _members(planner, folding, part, passes, chains) if max(post_cost, statistic.cycles) < _COSTLY else 1
    weight = 1 if folding.whole_size is None else 2 * statistic.states  # a state may lie in another core's cache
    block = [*box_blocks(x.shape[:kept], _TASK_ELEMENTS / part_size / weight, max(width, members)), *part]
    if tallies:
        block[0] = _rows_of_tally(x.shape[0])
        members = 1 if x.shape[0] % members or block[0] % members else members  # no row may count twice
    blocks = [math.ceil(size / step) or 1 for size, step in zip(x.shape, block, strict=True)]
    is_plain = x.strides[folding.lane_axis] == 1 and is_cheap_to_read(x.dtype, planner.target)
    copies = len(folding.sources) == 1 and folding.whole_size is None and passes > 1 and not is_plain
    repeats = zip(x.shape[kept:], (destinations[0].tensor if destinations else x).strides[kept:], strict=True)
    spec = Reduction(
        statistic=measure.statistic,
        parameter_bits=Runtime(bits_of_real(measure.parameter)),
        shape=tuple(map(Runtime, x.shape)),
        block=tuple(map(Runtime, block)),
        blocks=tuple(Runtime(count) if axis < kept or writes == "states" else 1 for axis, count in enumerate(blocks)),
        kept=kept,
        lanes_along=folding.lanes_along,
        members=members,
        is_long=vectors > LONGEST_CHAIN,
        sources=tuple(view_of(source, folding.lane_axis) for source in folding.sources),
        whole_size=None if folding.whole_size is None else Runtime(folding.whole_size),
        copies=copies,
        writes=writes,
        written=tuple(Runtime(size) if writes == "results" and stride and size > 1 else 1 for size, stride in repeats),
        epilogues=(),
        ahead=_ahead(folding, part, members * (1 if folding.lanes_along else lanes), passes),
        prefetched=tuple(place for place, source in enumerate(folding.sources) if source.strides == x.strides),
        tallies=tuple(view_of(tally, -1) for tally in tallies),
    )
    written_axis = kept - 1 if spec.writes_rows_together else folding.lane_axis
    spec = spec._replace(epilogues=tuple(destination.epilogue(written_axis) for destination in destinations))
    rows = math.prod(x.shape[: kept - 1]) * math.ceil(x.shape[kept - 1] / (1 if folding.lanes_along else lanes))
    uses_scratch = copies or (writes == "map" and statistic.operation_on_kept)
    planner.add(
        reduce_then_map,
        spec,
        tasks=math.prod(blocks),
        cycles=rows * math.prod(blocks[kept:]) * (vectors * weight * (statistic.cycles + 1 + post_cost / 2) + 10),
        description=f"{measure.statistic}{' of parts' * (writes == 'states')}, "
        f"with lanes {'along' if folding.lanes_along else 'across'} the groups",
        scratch=[vectors * members * lanes * planner.real.itemsize if uses_scratch else 0],
    )


def _reserve(planner: Planner, shape: Sequence[int], order: tuple[int, ...]) -> Tensor:
    return planner.reserve_workspace(math.prod(shape), planner.real).restride(shape, dense_strides(shape, order))


def _measure_parts(planner: Planner, measure: Measure, folding: _Folding) -> _Folding:
    """Gives the parts' states."""
    sizes = folding.shape[folding.kept :]
    if folding.lanes_along:
        part = box_blocks(sizes, _PART_ELEMENTS, chains_on(planner.target) * planner.target.lanes)
    else:
        part = box_blocks(sizes, _PART_ROWS)
    shape = (*folding.shape[: folding.kept], *(math.ceil(size / step) for size, step in zip(sizes, part, strict=True)))
    states = tuple(_reserve(planner, shape, folding.order) for _ in range(STATISTICS[measure.statistic].states))
    _add(planner, measure, folding, part, "states", [Destination(state) for state in states])
    return folding._replace(sources=states, whole_size=folding.whole_size or folding.group_size)


def _measure_stacks(planner: Planner, measure: Measure, folding: _Folding) -> _Folding:
    """For short runs. Lanes lie across them, as if the last axis were kept."""
    x, kept, last = folding.sources[0], folding.kept, len(folding.shape) - 1
    order = (*range(kept - 1), *range(kept, last), kept - 1, last)

    def flat(source: Tensor) -> Tensor:
        if not source.transpose(*order).can_merge(last - 1, last + 1):
            source = in_order(planner, source, order, expand=(kept - 1, last))
        return source.transpose(*range(kept), last, *range(kept, last)).merge(kept - 1, kept + 1)

    flats = _Folding(tuple(map(flat, folding.sources)), kept, lanes_along=False)
    states = _measure_parts(planner, measure, flats).sources
    split = [state.split(kept - 1, x.shape[kept - 1], x.shape[last]) for state in states]
    back = (*range(kept), *range(kept + 1, last + 1), kept)
    return folding._replace(sources=tuple(state.transpose(*back) for state in split), whole_size=folding.group_size)


def _should_cut(planner: Planner, folding: _Folding) -> bool:
    tiles = count_blocks(folding.shape[: folding.kept], [1] * (folding.kept - 1) + [_tile_width(planner, folding)])
    if not folding.lanes_along:
        return folding.group_size >= _PART_ROWS * (2 if folding.whole_size is None else 8)
    return tiles < _ENOUGH_TILES and folding.group_size >= 4 * _PART_ELEMENTS


def _plan_results(planner: Planner, measure: Measure, folding: _Folding, destinations: Sequence[Destination]) -> None:
    if folding.has_short_runs:
        folding = _measure_stacks(planner, measure, folding)
    while _should_cut(planner, folding):
        folding = _measure_parts(planner, measure, folding)
    _add(planner, measure, folding, [max(size, 1) for size in folding.shape[folding.kept :]], "results", destinations)


def plan_reduction(
    planner: Planner, measure: Measure, x: Tensor, axes: Collection[int], destination: Destination
) -> None:
    """The destination has size 1 along the axes."""
    plan_statistics(planner, measure, [x], axes, [destination])


def plan_statistics(
    planner: Planner,
    measure: Measure,
    sources: Sequence[Tensor],
    axes: Collection[int],
    destinations: Sequence[Destination],
) -> None:
    """Of sources that have one shape, with a destination for each result."""
    destinations = [each.view(lambda tensor: tensor.broadcast(sources[0].shape)) for each in destinations]
    _plan_results(planner, measure, *_normal_form(planner, sources, axes, destinations))


def _rows_of_tally(rows: int) -> int:
    return min(_PART_ROWS, 1 << (max(rows // _ENOUGH_TILES, 1).bit_length() - 1))


def plan_tallying(
    planner: Planner,
    measure: Measure,
    sources: Sequence[Tensor],
    mapped: Sequence[Destination],
    sums: Sequence[Destination],
) -> None:
    """Maps each row of some matrices, if there is a destination, and in the same pass sums the tallies of all rows."""
    rows, columns = sources[0].shape
    tallies = _reserve(planner, (len(sums) * math.ceil(rows / _rows_of_tally(rows)), columns), (0, 1))
    if sums:
        plan_zeros(planner, tallies)
    parts = [tallies.narrow(0, place, tallies.shape[0] // len(sums), len(sums)) for place in range(len(sums))]
    _add(planner, measure, _Folding(tuple(sources), 1, lanes_along=True), [columns], "map", mapped, parts)
    for part, destination in zip(parts, sums, strict=True):
        plan_reduction(planner, Measure("sum"), part, [0], destination)


def with_affine(destination: Destination, weight: Tensor | None, bias: Tensor | None) -> Destination:
    if weight and bias:
        return destination.first("multiply_add", weight, bias)
    if weight:
        return destination.first("multiply", weight)
    return destination.first("add", bias) if bias else destination


def plan_normalization(
    planner: Planner,
    measure: Measure,
    x: Tensor,
    axes: Collection[int],
    destination: Destination,
    others: Sequence[Tensor] = (),
    /,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
) -> None:
    """Maps each element with the statistic of its group, and then with a weight and a bias.

    Those and any other sources of the statistic have x's shape.
    """
    own = len(destination.operands)
    folding, (whole,) = _normal_form(planner, [x, *others], axes, [with_affine(destination, weight, bias)])
    tile_bytes = folding.group_size * _tile_width(planner, folding) * planner.real.itemsize
    if not folding.has_short_runs and tile_bytes <= _CACHED_BYTES // (1 if folding.lanes_along else 4):
        return _add(planner, measure, folding, folding.shape[folding.kept :], "map", [whole])

    # Results that are repeated along a short run let the map take whole vectors across runs.
    statistic, last, affine = STATISTICS[measure.statistic], len(folding.shape) - 1, whole.operands[own:]
    varying = {*range(folding.kept), *[last] * folding.has_short_runs}
    shape = [size if axis in varying else 1 for axis, size in enumerate(folding.shape)]
    results = [_reserve(planner, shape, folding.order).broadcast(folding.shape) for _ in range(statistic.results)]
    destinations = [Destination(result) for result in results]
    if measure.statistic == "standardize" and not any(
        stride and shape[axis] != t.shape[axis] for t in affine for axis, stride in enumerate(t.strides)
    ):
        weight, bias = weight and affine[0], bias and affine[-1]
        destinations[1:] = with_affine(destinations[1], weight, None), with_affine(destinations[2], weight, bias)
        whole = destination._replace(tensor=whole.tensor, operands=whole.operands[:own])
    _plan_results(planner, measure, folding, destinations)
    plan_copy(planner, folding.sources[0], whole.first(statistic.operation, *folding.sources[1:], *results))
