"""The register tiles of a product. Each sums over runs of depth."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Value, minimum
from lanewise.kernels.contraction import DotTile
from lanewise.kernels.fold import Accumulator, Fold, across_lanes, settle
from lanewise.targets import WordProduct

_TOP_BITS = 0x80808080 - 2**32


class Run(NamedTuple):
    """A stretch of depth: one tap of a convolution, or neighbouring taps."""

    a_offset: Index
    b_offset: Index
    length: Index


class Factors(NamedTuple):
    """`rows[m][run.a_offset + p * a_step]` meets `b[run.b_offset + p * b_step + n * b_column_step]`."""

    rows: list[Pointer]
    a_step: Index
    b: Pointer
    b_step: Index
    b_column_step: Index
    runs: Callable[[], Iterator[Run]]
    words: WordProduct | None
    chains: int = 1
    """Steps of depth take turns among so many sums, to hide the latency of a tile with few of them."""
    unroll: int = 1
    initial: Pointer | None = None
    """What each row of sums starts from."""
    flips: bool = False
    """The top bit of each byte of the rows."""
    upcoming: Pointer | None = None
    """Memory to fetch meanwhile, laid out as `b` is."""


def outer_tile(k: Kernel, f: Factors, counts: Sequence[Index | None]) -> list[list[Value]]:
    """Lanes lie along the columns, with a count for each vector. Elements of the rows are broadcast."""
    chains = [[[Accumulator(k, Fold("dot", words=f.words)) for _ in counts] for _ in f.rows] for _ in range(f.chains)]
    if f.initial:
        for n in range(len(counts)):
            start = (f.initial + n * k.lanes).load()
            for row_totals in chains[0]:
                row_totals[n].add(start)
    for run in f.runs():
        rows, b = [row + run.a_offset for row in f.rows], f.b + run.b_offset
        for first, steps in k.unrolled(run.length, max(f.unroll, f.chains)):
            here, columns = [row + first * f.a_step for row in rows], b + first * f.b_step
            for step in range(steps):
                if step:
                    k.settle([])
                if f.upcoming:
                    (f.upcoming + run.b_offset + (first + step) * f.b_step).prefetch(level=2)
                vectors = [(columns + step * f.b_step + n * k.lanes).load(c) for n, c in enumerate(counts)]
                for row, row_totals in zip(here, chains[step % f.chains], strict=True):
                    scalar = row[step * f.a_step]
                    if f.flips:
                        scalar = scalar.splat(k.lanes) ^ _TOP_BITS
                    for total, vector in zip(row_totals, vectors, strict=True):
                        total.add(vector, scalar)
    return [
        [reduce(add, (chain[m][n].total for chain in chains)) for n in range(len(counts))] for m in range(len(f.rows))
    ]


def dot_tile(
    k: Kernel, f: Factors, tile: DotTile, columns: Index, result: Pointer, pitch: int, prefetch_distance: int
) -> None:
    """Lanes lie along the depth, for a few columns at a time. It may store a vector past the last column."""
    for first in k.range(0, columns, tile.columns):
        lines = [f.b + minimum(first + n, columns - 1) * f.b_column_step for n in range(tile.columns)]
        totals = [[Accumulator(k, tile.fold) for _ in lines] for _ in f.rows]
        for run in f.runs():
            for p, count in k.chunks(0, run.length, k.lanes):
                vectors = [(line + run.b_offset + p).load(count, fill=0) for line in lines]
                for row, row_totals in zip(f.rows, totals, strict=True):
                    place = row + run.a_offset + p * f.a_step
                    if prefetch_distance:
                        (place + prefetch_distance).prefetch()
                    x = place.load(count, stride=f.a_step, fill=0)
                    for total, vector in zip(row_totals, vectors, strict=True):
                        total.add(x, vector)
                    settle(k, row_totals)
        for m, row_totals in enumerate(totals):
            (result + first + m * pitch).store(across_lanes(row_totals, tile.fold).to(k.real))
