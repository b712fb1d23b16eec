"""The register tile of a sliding window: neighbouring outputs along one axis, which share what they load."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.values import Index, Value, minimum
from lanewise.kernels.fold import Accumulator, Fold
from lanewise.kernels.sweep import Sweep

_NARROW_SUM = 64  # terms that a wide sum adds in float32 first, which spares most conversions


class WindowTile(NamedTuple):
    outputs: int
    """Along the tile's axis. With more than one, the taps along that axis are unrolled."""
    overhang: tuple[int, int] = (0, 0)
    """How far the first and the last window reach outside the input."""

    def firsts(self, k: Kernel, sweep: Sweep, start: Index, stop: Index) -> Iterator[Index]:
        """Covers a range. The last tile steps back, and writes some values again, rather than leave a rest."""
        for first in k.range(start, stop, self.outputs):
            yield first if self.outputs == 1 else minimum(first, sweep.out - self.outputs)


class Taps(NamedTuple):
    """A tile's terms at one place along the window's other axes. Term `i` goes to accumulator `i % width`."""

    load: Callable[[Index], list[Value]]
    """From a position along the tile's axis."""
    weights: Callable[[Index], list[Value]] | None = None
    """From a tap along the tile's axis."""


def _add(totals: list[Accumulator], terms: list[Value], weights: list[Value] | None = None) -> None:
    for index, term in enumerate(terms):
        totals[index % len(totals)].add(term, weights[index] if weights else None)


def fold_tile(
    k: Kernel, fold: Fold, tile: WindowTile, sweep: Sweep, first: Index, width: int, others: Iterator[Taps]
) -> list[list[Value]]:
    """`width` vectors for each of the tile's outputs."""
    start = sweep.start(first)

    def accumulators() -> list[Accumulator]:
        return [Accumulator(k, fold) for _ in range(width)]

    if tile.outputs == 1:
        single = accumulators()
        for taps in others:
            low, high = sweep.taps(first)
            for stretch in k.range(low, high, _NARROW_SUM) if fold.wide else [low]:
                sums = [Accumulator(k, fold._replace(wide=False)) for _ in single] if fold.wide else single
                for tap in k.range(stretch, minimum(stretch + _NARROW_SUM, high) if fold.wide else high):
                    terms = taps.load(start + tap * sweep.dilation)
                    _add(sums, terms, taps.weights(tap) if taps.weights else None)
                    k.settle(total.total for total in sums)
                if fold.wide:
                    _add(single, [total.total for total in sums])
        return [[total.total for total in single]]

    uses: dict[int, list[tuple[int, int]]] = {}
    for line, output, tap in sorted(
        (output * sweep.stride + tap * sweep.dilation, output, tap)
        for output in range(tile.outputs)
        for tap in range(sweep.kernel)
    ):
        uses.setdefault(line, []).append((output, tap))

    def lines_inside() -> Iterator[int]:
        for line in uses:
            is_after_start = line >= tile.overhang[0] or start + line >= 0
            is_before_end = line <= max(uses) - tile.overhang[1] or start + line < sweep.size
            yield from (line for is_inside in k.cases(is_after_start & is_before_end) if is_inside)

    if fold.is_weighted:
        totals = [accumulators() for _ in range(tile.outputs)]
        for taps in others:
            assert taps.weights
            weights = [taps.weights(tap) for tap in range(sweep.kernel)]
            for line in lines_inside():
                terms = taps.load(start + line)
                for output, tap in uses[line]:
                    _add(totals[output], terms, weights[tap])
                k.settle(total.total for output, _ in uses[line] for total in totals[output])
    else:  # Pooling is separable: fold each line once, and then the lines.
        lines = {line: accumulators() for line in uses}
        for taps in others:
            for line in lines_inside():
                _add(lines[line], taps.load(start + line))
                k.settle(total.total for total in lines[line])
        totals = [accumulators() for _ in range(tile.outputs)]
        for line, line_totals in lines.items():
            for output, _ in uses[line]:
                _add(totals[output], [total.total for total in line_totals])
    return [[total.total for total in row] for row in totals]
