"""Copies the parts of an array that indices name, adds parts back there, and finds indices that are out of range."""

from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.types import I64
from lanewise.codegen.values import ceil_div, clamp, is_static, select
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


class Scattering(NamedTuple):
    """The source is [outer, index, inner] and the destination [outer, row, inner]. A task owns a block of that."""

    shape: tuple[int, ...]
    block: tuple[int, ...]
    source: View
    indices: View
    index_count: int
    destination: View


def scatter_add(k: Kernel, spec: Scattering) -> None:
    """Each task reads all indices in their order, so no sum depends on the blocks. One out of range is left out."""
    counts = [ceil_div(size, block) for size, block in zip(spec.shape, spec.block, strict=True)]
    outer, (top, bottom), (start, stop) = map(k.block, k.unravel(k.task, counts), spec.block, spec.shape)
    source, indices, destination = map(k.array, (spec.source, spec.indices, spec.destination))
    is_single, zero = is_static(spec.shape[2], 1), k.constant(0, destination.vector)
    for image in k.range(*outer):
        rows, parts = destination + image * spec.destination.strides[0], source + image * spec.source.strides[0]
        for row in [0] if is_single else k.range(top, bottom):
            for first, count in k.chunks(top, bottom, k.lanes) if is_single else k.chunks(start, stop, k.lanes):
                (rows + row * spec.destination.strides[1] + first).store(zero, count)
        for place in k.range(spec.index_count):
            index = indices[place * spec.indices.strides[0]].to(I64)
            index = select(index < 0, index + spec.shape[1], index)
            with k.when((index >= top) & (index < bottom)):
                total, part = rows + index * spec.destination.strides[1], parts + place * spec.source.strides[1]
                if is_single:
                    total[0] += part[0]
                for first, count in () if is_single else k.chunks(start, stop, k.lanes):
                    term = (part + first * spec.source.strides[2]).load(count, stride=spec.source.strides[2])
                    (total + first).store((total + first).load(count) + term, count)
