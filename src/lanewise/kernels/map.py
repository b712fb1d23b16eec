"""Elementwise kernels: copies, elementwise programs, and transposes."""

from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE, Bounds
from lanewise.codegen.values import Index, ceil_div, is_static, minimum
from lanewise.kernels.epilogue import Epilogue, Site
from lanewise.kernels.transpose import Matrix, transposed_vectors

_UNROLLED_VECTORS = 4


class Mapping(NamedTuple):
    """A task is one block of the shape. The destination is nearest to contiguous along the last axis."""

    shape: tuple[int, ...]
    block: tuple[int, ...]
    source: View
    epilogue: Epilogue
    unrolled: bool
    reads_in_order: bool = False
    streams: bool = False
    """The destination is too large for any cache, so it is written without being read first."""


def task_ranges(k: Kernel, spec: Mapping) -> list[tuple[Index, Index]]:
    counts = [ceil_div(size, block) for size, block in zip(spec.shape, spec.block, strict=True)]
    placed = zip(k.unravel(k.task, counts), spec.block, spec.shape, counts, strict=True)
    return [(0, size) if is_static(count, 1) else k.block(n, block, size) for n, block, size, count in placed]


def map_rows(k: Kernel, spec: Mapping) -> None:
    """Lanes lie along the last axis."""
    *outer, (start, stop) = task_ranges(k, spec)
    source, origin = k.array(spec.source), Site.origin(k, spec.epilogue)
    *strides, step = spec.source.strides
    is_shuffled = isinstance(step, int) and 1 < step <= MAX_SHUFFLED_STRIDE
    for position in k.grid(outer):
        row, site = source + offset_of(position, strides), origin.at(*position)
        aligned = start
        if spec.streams:
            head = minimum(site.moved(-1, start).destination.lanes_to_alignment(), stop - start)
            site.moved(-1, start).write((row + start * step).load(head, stride=step), -1, head)
            aligned = start + head
        for spans in k.vector_spans(aligned, stop, _UNROLLED_VECTORS if spec.unrolled else 1):
            values = [
                (row + first * step).load_phases(
                    step, 1, Bounds.between(k, 0, (stop - first - 1) * step + 1, step * k.lanes)
                )[0]
                if is_shuffled
                else (row + first * step).load(count, stride=step)
                for first, count in spans
            ]
            for value, (first, count) in zip(values, spans, strict=True):
                place = site.moved(-1, first)
                if spec.streams and count is None:
                    place.destination.stream(place.apply(value, -1))
                else:
                    place.write(value, -1, count)


def map_zeros(k: Kernel, spec: Mapping) -> None:
    """Lanes lie along the last axis. The source is not read."""
    *outer, (start, stop) = task_ranges(k, spec)
    origin = Site.origin(k, spec.epilogue)
    for position in k.grid(outer):
        site = origin.at(*position)
        for first, count in k.chunks(start, stop, k.lanes):
            site.moved(-1, first).write(k.constant(0, site.destination.vector), -1, count)


def map_transposed(k: Kernel, spec: Mapping) -> None:
    """The source is contiguous along the last axis but one."""
    *outer, (left, right), (top, bottom) = task_ranges(k, spec)
    source, origin = k.array(spec.source), Site.origin(k, spec.epilogue)
    for position in k.grid(outer):
        corner = (*position, left, top)
        block, site = source + offset_of(corner, spec.source.strides), origin.at(*corner)
        matrix = Matrix(block, spec.source.strides[-1], bottom - top, right - left)
        vectors = transposed_vectors(k, matrix, reads_in_order=spec.reads_in_order, unrolled=spec.unrolled)
        for row, count, column, vector in vectors:
            site.moved(-1, row).moved(-2, column).write(vector, -1, count)


def map_interleaved(k: Kernel, spec: Mapping) -> None:
    """Lanes lie along the last axis. The axis before it is short, and one side is contiguous across both."""
    *outer, _, (start, stop) = task_ranges(k, spec)
    source, origin = k.array(spec.source), Site.origin(k, spec.epilogue)
    phases, phase_stride = spec.shape[-2], spec.source.strides[-2]
    for position in k.grid(outer):
        for first, count in k.chunks(start, stop, k.lanes):
            corner = (*position, 0, first)
            here, site = source + offset_of(corner, spec.source.strides), origin.at(*corner)
            sites = [site.moved(-2, phase) for phase in range(phases)]
            if is_static(phase_stride, 1):
                valid = None if count is None else Bounds.between(k, 0, count * phases, phases * k.lanes)
                for place, vector in zip(sites, here.load_phases(phases, phases, valid), strict=True):
                    place.write(vector, -1, count)
            else:
                vectors = [(here + phase * phase_stride).load(count) for phase in range(phases)]
                results = [place.apply(v, -1, count) for place, v in zip(sites, vectors, strict=True)]
                site.destination.store_phases(results, count)
