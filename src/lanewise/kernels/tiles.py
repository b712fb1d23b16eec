"""The register tiles of a product. Each sums over runs of depth."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from operator import add
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Value, ceil_div, minimum, multiply_add
from lanewise.kernels.contraction import DotTile
from lanewise.kernels.decoding import Decoder, decoded
from lanewise.kernels.fold import Accumulator, Fold, across_lanes, settle
from lanewise.kernels.lookahead import Lookahead
from lanewise.targets import WordProduct

_EVENED_TILES = 4
_TOP_BITS = 0x80808080 - 2**32


class Run(NamedTuple):
    """A stretch of depth: one tap of a convolution, or neighbouring taps."""

    a_offset: Index
    b_offset: Index
    length: Index

    def alone(self) -> Iterator[Run]:
        yield self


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
    decoder: Decoder | None = None
    """For a dot tile whose `b` is quantised."""
    upcoming: Pointer | None = None
    """Memory to fetch meanwhile, laid out as `b` is."""
    lookahead: Lookahead | None = None
    """The same, for a `b` whose steps of depth lie side by side."""


def tile_heights(k: Kernel, start: Index, stop: Index, tallest: int) -> Iterator[tuple[Index, Index]]:
    """The last tiles share their rows evenly, since a lone row runs at a fraction of the speed."""
    row = k.var(start)
    for _ in k.repeat(lambda: row.value < stop):
        first, evened = row.value, k.var(tallest)
        with k.when(stop - first <= _EVENED_TILES * tallest):
            evened.value = ceil_div(stop - first, ceil_div(stop - first, tallest))
        height = evened.value
        yield first, height
        row.value = first + height


def outer_tile(k: Kernel, f: Factors, counts: Sequence[Index | None]) -> list[list[Value]]:
    """Lanes lie along the columns, with a count for each vector. Elements of the rows are broadcast."""
    chains = _chains(k, f, len(counts))
    is_tight = len(counts) > k.target.tile_vectors and (len(f.rows) + 1) * len(counts) + 1 >= k.target.registers
    if f.initial:
        for n in range(len(counts)):
            start = (f.initial + n * k.lanes).load()
            for row_totals in chains[0]:
                row_totals[n].add(start)
    for run in f.runs():
        rows, b = [row + run.a_offset for row in f.rows], f.b + run.b_offset
        fetch = f.lookahead.take(run.length) if f.lookahead else None
        for first, steps in k.unrolled(run.length, max(f.unroll, f.chains)):
            here, columns = [row + first * f.a_step for row in rows], b + first * f.b_step
            for step in range(steps):
                if step:
                    settle(k, itertools.chain(*chains[(step - 1) % f.chains]) if k.target.unroll > 1 else [])
                if f.upcoming:
                    (f.upcoming + run.b_offset + (first + step) * f.b_step).prefetch(level=2)
                if fetch:
                    fetch(first + step)
                vectors = [(columns + step * f.b_step + n * k.lanes).load(c) for n, c in enumerate(counts)]
                for row, row_totals in zip(here, chains[step % f.chains], strict=True):
                    scalar = row[step * f.a_step]
                    if f.flips:
                        scalar = scalar.splat(k.lanes) ^ _TOP_BITS
                    for total, vector in zip(row_totals, vectors, strict=True):
                        total.add(vector, scalar)
                    if is_tight or (f.words and (f.flips or not f.words.intrinsic)):
                        settle(k, row_totals)
    return _joined(chains)


def decoding_tile(
    k: Kernel, f: Factors, decoder: Decoder, counts: Sequence[Index | None], result: Pointer, pitch: int
) -> None:
    """An outer tile of one run. It sums each group in registers, and adds the scaled sums up in memory."""
    places = [[result + (m * pitch + n * k.lanes) for n in range(len(counts))] for m in range(len(f.rows))]
    for place in itertools.chain(*places):
        place.store(k.constant(0, place.vector))
    for run in f.runs():
        for group in decoder.groups(run.length):
            chains = _chains(k, f, len(counts))
            for first, step, vectors in decoder.steps(group, f.b, f.b_step, counts, max(f.unroll, f.chains)):
                for row, row_totals in zip(f.rows, chains[step % f.chains], strict=True):
                    scalar = (row + run.a_offset + first * f.a_step)[step * f.a_step]
                    for total, vector in zip(row_totals, vectors, strict=True):
                        total.add(vector, scalar)
                settle(k, itertools.chain(*chains[step % f.chains]))
            for row_places, sums in zip(places, _joined(chains), strict=True):
                for n, (place, vector) in enumerate(zip(row_places, sums, strict=True)):
                    place.store(multiply_add(vector, (group.scales + n * k.lanes).load(), place.load()))


def _chains(k: Kernel, f: Factors, vectors: int) -> list[list[list[Accumulator]]]:
    fold = Fold("dot", words=f.words)
    return [[[Accumulator(k, fold) for _ in range(vectors)] for _ in f.rows] for _ in range(f.chains)]


def _joined(chains: list[list[list[Accumulator]]]) -> list[list[Value]]:
    return [
        [reduce(add, (each.total for each in sums)) for sums in zip(*rows, strict=True)]
        for rows in zip(*chains, strict=True)
    ]


def dot_tile(
    k: Kernel, f: Factors, tile: DotTile, columns: Index, result: Pointer, pitch: int, prefetch_distance: int
) -> None:
    """Lanes lie along the depth, for a few columns at a time. It may store a vector past the last column."""
    for first in k.range(0, columns, tile.columns):
        numbers = [minimum(first + n, columns - 1) for n in range(tile.columns)]
        totals = [[Accumulator(k, tile.fold) for _ in numbers] for _ in f.rows]
        for run in f.runs():
            for p, count, vectors in _along_depth(k, f, run, numbers):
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


def _along_depth(
    k: Kernel, f: Factors, run: Run, columns: list[Index]
) -> Iterator[tuple[Index, Index | None, list[Value]]]:
    lines = [f.b + column * f.b_column_step + run.b_offset for column in columns]
    for group in f.decoder.groups(run.length) if f.decoder else [None]:
        levels = [f.decoder.levels(group, column) for column in columns] if f.decoder and group else []
        for p, count in k.chunks(*(group[:2] if group else (0, run.length)), k.lanes):
            vectors = [(line + p).load(count, fill=0) for line in lines]
            yield p, count, [decoded(v, *each) for v, each in zip(vectors, levels, strict=True)] if levels else vectors
