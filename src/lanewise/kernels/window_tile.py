"""The register tile of a sliding window: neighbouring outputs along one axis, which share what they load."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.values import Index, Value, minimum
from lanewise.kernels.fold import Accumulator, Fold, settle
from lanewise.kernels.sweep import Sweep

_NARROW_SUM = 64  # terms that a wide sum adds in float32 first, which spares most conversions


class WindowTile(NamedTuple):
    outputs: int
    """Along the tile's axis. With more than one, the taps along that axis are unrolled."""
    overhang: tuple[int, int] = (0, 0)
    """How far the first and the last window reach outside the input."""
    line_by_line: bool = False
    """A pool finishes each line of its input before the next, and so holds few at a time."""

    def firsts(self, k: Kernel, sweep: Sweep, start: Index, stop: Index) -> Iterator[Index]:
        """Covers a range. The last tile steps back, and writes some values again, rather than leave a rest."""
        for first in k.range(start, stop, self.outputs):
            yield first if self.outputs == 1 else minimum(first, sweep.out - self.outputs)


class Taps(NamedTuple):
    """A tile's terms at one place along the window's other axes. Term `i` goes to accumulator `i % width`."""

    load: Callable[[Index, Index], list[Value]]
    """From the tile's start along its axis, and a distance. Apart, they make cheaper addresses than their sum."""
    weights: Callable[[Index], list[Value]] | None = None
    """From a tap along the tile's axis."""


def _add(totals: list[Accumulator], terms: list[Value], weights: list[Value] | None = None) -> None:
    for index, term in enumerate(terms):
        totals[index % len(totals)].add(term, weights[index] if weights else None)


def _absorb(totals: list[Accumulator], parts: list[Accumulator]) -> None:
    for total, part in zip(totals, parts, strict=True):
        total.absorb(part)


def fold_tile(
    k: Kernel,
    fold: Fold,
    tile: WindowTile,
    sweep: Sweep,
    first: Index,
    width: int,
    others: Callable[[], Iterator[Taps]],
) -> Iterator[list[Value]]:
    """Gives `width` vectors for each of the tile's outputs in turn. `others` walks the window's other axes."""
    folder = _Folder(k, fold, tile, sweep, first, width, others)
    if tile.outputs == 1:
        outputs = folder.single()
    elif fold.is_weighted:
        outputs = folder.weighted()
    else:
        outputs = folder.line_by_line() if tile.line_by_line else folder.all_lines_at_once()
    return ([total.total for total in totals] for totals in outputs)


class _Folder(NamedTuple):
    """A line is the input at one position along the tile's axis, counted from the first window's start."""

    k: Kernel
    fold: Fold
    tile: WindowTile
    sweep: Sweep
    first: Index
    width: int
    others: Callable[[], Iterator[Taps]]

    def single(self) -> Iterator[list[Accumulator]]:
        k, is_wide, totals, sweep = self.k, self.fold.wide, self._accumulators(), self.sweep
        for taps in self.others():
            (low, high), narrow = sweep.taps(self.first), _NARROW_SUM * sweep.tap_step
            for stretch in k.range(low, high, narrow) if is_wide else [low]:
                sums = [Accumulator(k, self.fold._replace(wide=False)) for _ in totals] if is_wide else totals
                for tap in k.range(stretch, minimum(stretch + narrow, high) if is_wide else high, sweep.tap_step):
                    terms = taps.load(self._start, sweep.reach(tap))
                    _add(sums, terms, taps.weights(tap) if taps.weights else None)
                    settle(k, sums)
                if is_wide:
                    _absorb(totals, sums)
        yield totals

    def weighted(self) -> Iterator[list[Accumulator]]:
        totals = [self._accumulators() for _ in range(self.tile.outputs)]
        for taps in self.others():
            assert taps.weights
            weights = [taps.weights(tap) for tap in range(self.sweep.kernel)]
            for line, uses in self._uses().items():
                for _ in self._if_inside(line):
                    terms = taps.load(self._start, line)
                    for output, tap in uses:
                        _add(totals[output], terms, weights[tap])
                    settle(self.k, (total for output, _ in uses for total in totals[output]))
        yield from totals

    def all_lines_at_once(self) -> Iterator[list[Accumulator]]:
        """A pool is separable: it folds each line once, and then the lines."""
        folded = {line: self._accumulators() for line in self._uses()}
        for taps in self.others():
            for line, line_totals in folded.items():
                for _ in self._if_inside(line):
                    _add(line_totals, taps.load(self._start, line))
                    settle(self.k, line_totals)
        for output in range(self.tile.outputs):
            totals = self._accumulators()
            for tap in range(self.sweep.kernel):
                _absorb(totals, folded[output * self.sweep.stride + tap * self.sweep.dilation])
            yield totals

    def line_by_line(self) -> Iterator[list[Accumulator]]:
        totals = [self._accumulators() for _ in range(self.tile.outputs)]
        for line, uses in self._uses().items():
            for _ in self._if_inside(line):
                folded = self._accumulators()
                for taps in self.others():
                    _add(folded, taps.load(self._start, line))
                    settle(self.k, folded)
                for output, _tap in uses:
                    _absorb(totals[output], folded)
            yield from (totals[output] for output, tap in uses if tap == self.sweep.kernel - 1)

    @property
    def _start(self) -> Index:
        return self.sweep.start(self.first)

    def _accumulators(self) -> list[Accumulator]:
        return [Accumulator(self.k, self.fold) for _ in range(self.width)]

    def _uses(self) -> dict[int, list[tuple[int, int]]]:
        """For each line in order, the outputs that read it, each with its tap."""
        uses: dict[int, list[tuple[int, int]]] = {}
        for output, tap in itertools.product(range(self.tile.outputs), range(self.sweep.kernel)):
            uses.setdefault(output * self.sweep.stride + tap * self.sweep.dilation, []).append((output, tap))
        return dict(sorted(uses.items()))

    def _if_inside(self, line: int) -> Iterator[None]:
        """Traces the loop's body for when a line is not padding."""
        position, (before, after) = self._start + line, self.tile.overhang
        is_after_start = line >= before or position >= 0
        is_before_end = line <= max(self._uses()) - after or position < self.sweep.size
        return (None for is_inside in self.k.cases(is_after_start & is_before_end) if is_inside)
