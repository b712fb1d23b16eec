"""The register tiles of a product. Each sums over runs of depth and leaves its result in a small buffer."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import F32
from lanewise.codegen.values import Index, minimum
from lanewise.kernels.fold import Accumulator, Fold, across_lanes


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
    upcoming: Pointer | None = None
    """Memory to fetch meanwhile, laid out as `b` is."""


def outer_tile(k: Kernel, f: Factors, counts: list[Index | None], result: Pointer, pitch: int) -> None:
    """Lanes lie along the columns, of which each vector has a count. Rows are broadcast."""
    totals = [[Accumulator(k, Fold("sum")) for _ in counts] for _ in f.rows]
    for run in f.runs():
        rows, b = [row + run.a_offset for row in f.rows], f.b + run.b_offset
        for first, steps in k.unrolled(run.length, k.target.unroll):
            here, columns = [row + first * f.a_step for row in rows], b + first * f.b_step
            for step in range(steps):
                if f.upcoming:
                    (f.upcoming + run.b_offset + (first + step) * f.b_step).prefetch(level=2)
                vectors = [(columns + step * f.b_step + n * k.lanes).load(c) for n, c in enumerate(counts)]
                for row, row_totals in zip(here, totals, strict=True):
                    scalar = row[step * f.a_step]
                    for total, vector in zip(row_totals, vectors, strict=True):
                        total.add(vector, scalar)
    for m, row_totals in enumerate(totals):
        for n, total in enumerate(row_totals):
            (result + (m * pitch + n * k.lanes)).store(total.total)


def dot_tile(
    k: Kernel, f: Factors, fold: Fold, columns: Index, width: int, result: Pointer, pitch: int
) -> None:
    """Lanes lie along the depth, for `width` columns at a time. It may write a vector past the columns."""
    for first in k.range(0, columns, width):
        lines = [f.b + minimum(first + n, columns - 1) * f.b_column_step for n in range(width)]
        totals = [[Accumulator(k, fold) for _ in lines] for _ in f.rows]
        for run in f.runs():
            for p, count in k.chunks(0, run.length, k.lanes):
                vectors = [(line + run.b_offset + p).load(count, fill=0) for line in lines]
                for row, row_totals in zip(f.rows, totals, strict=True):
                    x = (row + run.a_offset + p * f.a_step).load(count, stride=f.a_step, fill=0)
                    for total, vector in zip(row_totals, vectors, strict=True):
                        total.add(x, vector)
        for m, row_totals in enumerate(totals):
            (result + first + m * pitch).store(across_lanes(row_totals, fold).to(F32))
