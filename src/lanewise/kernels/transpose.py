"""Register transposes, for reorders, for packing weights and for channels-first results."""

from __future__ import annotations

from collections.abc import Iterator

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import transpose
from lanewise.codegen.values import Index, Value, minimum


def transposed_vectors(
    k: Kernel,
    source: Pointer,
    stride: Index,
    rows: Index,
    columns: Index,
    *,
    reads_in_order: bool,
    compact: bool = False,
) -> Iterator[tuple[Index, Index | None, Index, Value]]:
    """Reads a matrix with contiguous rows as vectors that run down its columns.

    Gives `(first row, count, column, vector)`. `compact` traces the loop's body once, at some cost in speed.
    """
    lanes = k.lanes
    for outer in k.range(0, rows if reads_in_order else columns, lanes):
        for inner in k.range(0, columns if reads_in_order else rows, lanes):
            row, column = (outer, inner) if reads_in_order else (inner, outer)
            width = minimum(columns - column, lanes)
            corner, height = source + column + row * stride, minimum(rows - row, lanes)
            if k.target.vector_length:
                for offset in k.range(width):
                    yield row, height, column + offset, (corner + offset).load(height, stride=stride)
                continue
            for is_whole in k.cases(not compact and (width + height == 2 * lanes)):
                if is_whole:
                    square = transpose([(corner + line * stride).load() for line in range(lanes)])
                    for line, vector in enumerate(square):
                        yield row, None, column + line, vector
                    continue
                held = Pointer(k.stack(source.vector, lanes), source.element)
                lines = [(corner + minimum(line, height - 1) * stride).load(width) for line in range(lanes)]
                for line, vector in enumerate(transpose(lines)):
                    (held + line * lanes).store(vector)
                for offset in k.range(width):
                    yield row, height, column + offset, (held + offset * lanes).load()
