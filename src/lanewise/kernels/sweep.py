"""A window's way along one spatial axis, as a kernel walks it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.values import Index, ceil_div, clamp, maximum, minimum, select

Range = tuple[Index, Index]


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
    is_padded: bool
    """Some window holds padding."""
    adaptive: bool = False
    """Windows divide the input evenly, in place of kernel and stride."""
    is_transposed: bool = False
    """It is a `Spread`."""

    @property
    def blocks(self) -> Any:
        return ceil_div(self.out, self.block)

    @property
    def phases(self) -> int:
        """How far apart a segment's outputs lie."""
        return 1

    @property
    def tap_step(self) -> int:
        """How far apart a segment's taps lie."""
        return 1

    @property
    def input_step(self) -> int:
        """How far apart the windows of a segment start."""
        return self.stride

    def reach(self, tap: Index) -> Index:
        """Where a tap lies, from its window's start."""
        return tap * self.dilation

    def start(self, position: Index) -> Index:
        """Where tap 0 of an output's window lies."""
        return position * self.size // self.out if self.adaptive else position * self.stride - self.before

    def taps(self, position: Index) -> Range:
        """The range of an output's taps that lie in the input."""
        start = self.start(position)
        if self.adaptive:
            return 0, ceil_div((position + 1) * self.size, self.out) - start
        return self.taps_within(-start, self.size - start) if self.is_padded else (0, self.kernel)

    def taps_within(self, low: Any, high: Any) -> tuple[Any, Any]:
        """The range of taps between two offsets from the window's start."""
        first, stop = (minimum(ceil_div(maximum(x, 0), self.dilation), self.kernel) for x in (low, high))
        return first, stop

    def counted_bounds(self, count_padding: bool) -> Range:
        """The input positions that an average counts."""
        return (-self.before, self.size + self.after) if count_padding else (0, self.size)

    def counted_taps(self, position: Index, count_padding: bool) -> Index:
        """What this axis contributes to the divisor of an average."""
        first, stop = self.taps(position)
        if count_padding and self.is_padded:
            first, stop = self.taps_within(*(x - self.start(position) for x in self.counted_bounds(True)))
        return stop - first

    def segments(self, k: Kernel, outputs: Range, taps: Range) -> Iterator[tuple[Range, Range]]:
        """Divides outputs into ranges that have the same ones of these taps in the input. Gives both ranges."""
        if not self.is_padded:
            yield outputs, taps
            return
        position, stop = k.var(outputs[0]), outputs[1]
        for _ in k.repeat(lambda: position.value < stop):
            first, end = position.value, stop
            low, high = (clamp(tap, *taps) for tap in self.taps(first))
            # Going forward, tap `low - 1` is the next to enter the input, and tap `high - 1` the next to leave.
            for tap, edge in ((low, 0), (high, self.size)):
                crossing = ceil_div(edge + self.before - (tap - 1) * self.dilation, self.stride)
                end = select(tap > taps[0], minimum(end, crossing), end)
            yield (first, end), (low, high)
            position.value = end

    def inputs(self, start: Index, stop: Index, taps: Range | None = None) -> Range:
        """The range of the input that a range of outputs reads, through all their taps or some."""
        low, high = taps or (0, self.kernel)
        end = self.start(stop - 1) + self.reach(high - 1) + 1
        return clamp(self.start(start) + self.reach(low), 0, self.size), clamp(end, 0, self.size)

    def readers(self, inputs: Range, taps: Range | None = None) -> Range:
        """The range of outputs whose windows reach into a range of the input, with all their taps or some."""
        if self.adaptive:
            return inputs[0] * self.out // self.size, ceil_div(inputs[1] * self.out, self.size)
        low, high = taps or (0, self.kernel)
        first, stop = (
            minimum(ceil_div(maximum(edge + self.before - self.reach(tap), 0), self.stride), self.out)
            for edge, tap in zip(inputs, (high - 1, low), strict=True)
        )
        return first, stop


def flat_index(position: Sequence[Index], sizes: Sequence[Index]) -> Index:
    flat: Index = 0
    for index, size in zip(position, sizes, strict=True):
        flat = flat * size + index
    return flat
