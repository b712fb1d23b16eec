"""A window's way along one spatial axis, as a kernel walks it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.values import Index, ceil_div, clamp, maximum, minimum, select


class Sweep(NamedTuple):
    size: int
    out: int
    block: int
    """Outputs in one task."""
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    interior: tuple[int, int] | None
    """The outputs whose window holds no padding, or None when that is all of them."""
    adaptive: bool = False
    """Windows divide the input evenly, in place of kernel and stride."""

    @property
    def blocks(self) -> Any:
        return ceil_div(self.out, self.block)

    def start(self, position: Index) -> Index:
        """Where tap 0 of an output's window lies."""
        return position * self.size // self.out if self.adaptive else position * self.stride - self.before

    def taps(self, position: Index) -> tuple[Index, Index]:
        """The range of an output's taps that lie in the input."""
        start = self.start(position)
        if self.adaptive:
            return 0, ceil_div((position + 1) * self.size, self.out) - start
        return (0, self.kernel) if self.interior is None else self.taps_within(-start, self.size - start)

    def taps_within(self, low: Any, high: Any) -> tuple[Any, Any]:
        """The range of taps between two offsets from the window's start."""
        first, stop = (minimum(ceil_div(maximum(x, 0), self.dilation), self.kernel) for x in (low, high))
        return first, stop

    def counted_bounds(self, count_padding: bool) -> tuple[Index, Index]:
        """The input positions that an average counts."""
        return (-self.before, self.size + self.after) if count_padding else (0, self.size)

    def count(self, position: Index, count_padding: bool) -> Index:
        """What this axis contributes to the divisor of an average."""
        first, stop = self.taps(position)
        if count_padding and self.interior is not None:
            first, stop = self.taps_within(*(x - self.start(position) for x in self.counted_bounds(True)))
        return stop - first

    def segments(self, k: Kernel, start: Index, stop: Index) -> Iterator[tuple[Index, Index]]:
        """Divides a range of outputs into ranges that share their taps."""
        if self.interior is None:
            yield start, stop
            return
        position = k.var(start)
        for _ in k.repeat(lambda: position.value < stop):
            first = position.value
            is_inside = (first >= self.interior[0]) & (first < self.interior[1])
            end = select(is_inside, minimum(self.interior[1], stop), first + 1)
            yield first, end
            position.value = end

    def tiles(self, k: Kernel, start: Index, stop: Index, tile: int) -> Iterator[tuple[Index, int | None]]:
        """Covers a range with interior tiles, as `(first, tile)`, and single outputs, as `(position, None)`.

        The last tile steps back over its neighbour rather than leave a remainder.
        """
        if tile == 1:
            yield from ((position, None) for position in k.range(start, stop))
            return
        low, high = (clamp(bound, start, stop) for bound in self.interior or (start, stop))
        high = select(high - low >= tile, high, low)
        position = k.var(start)
        for _ in k.repeat(lambda: position.value < stop):
            current = position.value
            for is_tile in k.cases((current >= low) & (current < high)):
                first = minimum(current, high - tile) if is_tile else current
                yield first, tile if is_tile else None
                position.value = first + (tile if is_tile else 1)


def flat_index(position: Sequence[Index], sizes: Sequence[Index]) -> Index:
    flat: Index = 0
    for index, size in zip(position, sizes, strict=True):
        flat = flat * size + index
    return flat
