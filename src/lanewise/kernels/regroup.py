"""Copies whose contiguous runs are shorter than a vector, as those of blocked layouts are.

A vector then spans several axes. A tile is a box that is made of such vectors both in the source and in the
destination: it is loaded in the one way, shuffled in registers, and stored in the other.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import pick
from lanewise.codegen.values import Index, Value, minimum
from lanewise.kernels import map as map_kernels
from lanewise.kernels.epilogue import Site

Position = tuple[int, ...]
Lanes = tuple[Position, ...]
"""Which element of the tile each lane of a vector holds."""


class Extent(NamedTuple):
    axis: int
    size: int


class Regrouping(NamedTuple):
    """The mapping's program has no operands. Each side's vector is given by its extents, the innermost first."""

    mapping: map_kernels.Mapping
    tile: tuple[int, ...]
    read: tuple[Extent, ...]
    written: tuple[Extent, ...]


def map_regrouped(k: Kernel, spec: Regrouping) -> None:
    mapping = spec.mapping
    reads, writes = _vectors(spec.tile, spec.read), _vectors(spec.tile, spec.written)
    ranges = map_kernels.task_ranges(k, mapping)
    for source, site in _tiles(k, spec, ranges, k.array(mapping.source), Site.origin(k, mapping.epilogue)):
        loaded = {
            lanes: site.apply((source + offset_of(lanes[0], mapping.source.strides)).load(len(lanes)), -1)
            for lanes in reads
        }
        for lanes, vector in zip(writes, _regroup(loaded, writes, k.lanes), strict=True):
            site.at(*lanes[0]).destination.store(vector, len(lanes))


def _tiles(
    k: Kernel, spec: Regrouping, ranges: Sequence[tuple[Index, Index]], source: Pointer, site: Site, axis: int = 0
) -> Iterator[tuple[Pointer, Site]]:
    if axis == len(ranges):
        yield source, site
        return
    extent = spec.tile[axis]
    for index in k.range(*ranges[axis], extent):
        # The last tile steps back to stay whole, and writes some elements again, with the same values.
        first = index if extent == 1 else minimum(index, spec.mapping.shape[axis] - extent)
        moved = source + first * spec.mapping.source.strides[axis]
        yield from _tiles(k, spec, ranges, moved, site.moved(axis, first), axis + 1)


def _vectors(tile: Sequence[int], extents: Sequence[Extent]) -> list[Lanes]:
    sizes = dict(extents)
    vectors = []
    for corner in itertools.product(*(range(0, size, sizes.get(axis, 1)) for axis, size in enumerate(tile))):
        lanes = [corner]
        for axis, size in extents:
            indices = range(corner[axis], min(corner[axis] + size, tile[axis]))
            lanes = [(*lane[:axis], index, *lane[axis + 1 :]) for index in indices for lane in lanes]
        vectors.append(tuple(lanes))
    return vectors


def _regroup(held: Mapping[Lanes, Value], wanted: Sequence[Lanes], width: int) -> list[Value]:
    """Makes the wanted vectors from those held, with a number of shuffles that grows as n log n."""
    homes = {element: lanes for lanes in held for element in lanes}
    by_sources: dict[tuple[Lanes, ...], list[Lanes]] = {}
    for lanes in wanted:
        by_sources.setdefault(tuple(dict.fromkeys(homes[element] for element in lanes)), []).append(lanes)
    made: dict[Lanes, Value] = {}
    for sources, group in by_sources.items():
        parts = list(sources)
        values = [held[lanes] for lanes in parts]
        if len(parts) > 2:
            # First gather what the group needs from each half of the sources into as few vectors as hold it.
            halves = sources[: len(sources) // 2], sources[len(sources) // 2 :]
            parts = [part for half in halves for part in _packed(group, set().union(*half), width)]
            values = _regroup(held, parts, width)
        indices = {element: n * width + lane for n, part in enumerate(parts) for lane, element in enumerate(part)}
        for lanes in group:
            picked = [indices[element] for element in lanes]
            made[lanes] = pick(values, picked + picked[-1:] * (width - len(picked)))
    return [made[lanes] for lanes in wanted]


def _packed(wanted: Sequence[Lanes], available: set[Position], width: int) -> list[Lanes]:
    """The available elements, in vectors that keep together those of each wanted vector."""
    vectors: list[Lanes] = [()]
    for lanes in wanted:
        share = tuple(element for element in lanes if element in available)
        if len(vectors[-1]) + len(share) > width:
            vectors.append(())
        vectors[-1] += share
    return vectors
