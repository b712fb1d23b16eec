"""Copies the parts of an array that indices name, and finds indices that are out of range."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.types import I64
from lanewise.codegen.values import clamp, select
from lanewise.kernels.epilogue import Site
from lanewise.kernels.map import Mapping, task_ranges


class Taking(NamedTuple):
    """The indices do not change along the last axis. One more moves the source by `stride`."""

    mapping: Mapping
    indices: View
    size: int
    stride: int


def map_taken(k: Kernel, spec: Taking) -> None:
    """An index out of range counts as the nearest one, so no read strays."""
    *outer, (start, stop) = task_ranges(k, spec.mapping)
    source, indices, origin = k.array(spec.mapping.source), k.array(spec.indices), Site.origin(k, spec.mapping.epilogue)
    *strides, step = spec.mapping.source.strides
    for position in k.grid(outer):
        index = indices[offset_of(position, spec.indices.strides[:-1])].to(I64)
        index = clamp(select(index < 0, index + spec.size, index), 0, spec.size - 1)
        row, site = source + index * spec.stride + offset_of(position, strides), origin.at(*position)
        for first, count in k.chunks(start, stop, k.lanes):
            site.moved(-1, first).write((row + first * step).load(count, stride=step), -1, count)


class IndexSearch(NamedTuple):
    shape: tuple[int, ...]
    indices: View
    size: int
    result: View


def find_stray_index(k: Kernel, spec: IndexSearch) -> None:
    """Writes an index that is out of range, or else 0."""
    indices, found = k.array(spec.indices), k.var(0)
    for position in k.grid([(0, size) for size in spec.shape]):
        index = indices[offset_of(position, spec.indices.strides)].to(I64)
        found.value = select((index >= spec.size) | (index < 0 - spec.size), index, found.value)
    k.array(spec.result)[0] = found.value
