"""Takes off what a zero point, or a flip to the other signedness, adds to an integer product.

Both add one number to each element of `a`, and so that number times the sum of a column of `b` to each result.
"""

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import I32
from lanewise.codegen.values import Index, Truth, select


class ColumnSums(NamedTuple):
    """A task sums the packed words of one tap of one panel."""

    words: View
    sums: View
    panel: int
    depth: int
    group: int


def sum_columns(k: Kernel, spec: ColumnSums) -> None:
    words, sums = k.array(spec.words) + k.task * spec.depth * spec.panel, k.array(spec.sums) + k.task * spec.panel
    bits = 8 * spec.words.dtype.itemsize // spec.group
    for first, count in k.chunks(0, spec.panel, k.lanes):
        total = k.var(k.constant(0, I32.vector(k.lanes)))
        for step in k.range(spec.depth):
            word = (words + step * spec.panel + first).load(count).to(I32)
            for member in range(spec.group):
                total.value += word << 32 - bits * (member + 1) >> 32 - bits
        (sums + first).store(total.value, count)


class Compensation(NamedTuple):
    sums: View
    """Strides: batch…, panel, tap. Padding is skipped, so each tap has sums of its own."""
    zero_point: View | None
    flip_offset: int

    def write(
        self, k: Kernel, place: list[Index], taps: Iterator[Index], is_due: Truth, start: Pointer, panel: int
    ) -> None:
        """What each row of sums starts from, at a batch and panel, for these taps."""
        added = k.constant(self.flip_offset, I32)
        if self.zero_point:
            added += k.array(self.zero_point)[0].to(I32)
        columns = range(0, panel, k.lanes)
        totals = [k.var(k.constant(0, I32.vector(k.lanes))) for _ in columns]
        for tap in taps:
            sums = k.array(self.sums) + offset_of([*place, tap], self.sums.strides)
            for total, column in zip(totals, columns, strict=True):
                total.value += (sums + column).load()
        for total, column in zip(totals, columns, strict=True):
            (start + column).store(total.value * select(is_due, -added, k.constant(0, I32)))
