"""Register transposes, for reorders, for packing weights and for channels-first inputs and results.

Each reads a matrix whose rows are contiguous or nearly so, a square of lanes by lanes at a time.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from lanewise.codegen.function import Function
from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Bounds, Pointer
from lanewise.codegen.shuffles import transpose
from lanewise.codegen.types import I64
from lanewise.codegen.values import Index, Value, minimum, select


class Matrix(NamedTuple):
    start: Pointer
    stride: Index
    rows: Index
    columns: Index
    step: Any = 1
    """From one column to the next. For a transpose it is static, and at most MAX_SHUFFLED_STRIDE."""


def transposed_vectors(
    k: Kernel, matrix: Matrix, *, reads_in_order: bool, unrolled: bool = False
) -> Iterator[tuple[Index, Index | None, Index, Value]]:
    """Gives the vectors that run down the columns, as `(first row, count, column, vector)`.

    `unrolled` traces the loop's body once more for each vector of a whole square, which then stays in registers.
    """
    lanes = k.lanes
    for row, column, square in _squares(k, matrix, reads_in_order):
        if k.target.vector_length:
            for offset in k.range(square.columns):
                yield (
                    row,
                    square.rows,
                    column + offset,
                    (square.start + offset * square.step).load(square.rows, stride=square.stride),
                )
            continue
        for is_whole in k.cases(unrolled and square.step == 1 and square.rows + square.columns == 2 * lanes):
            if is_whole:
                vectors = transpose([(square.start + line * square.stride).load() for line in range(lanes)])
                yield from ((row, None, column + line, vector) for line, vector in enumerate(vectors))
                continue
            held = Pointer(k.stack(square.start.loaded.vector(lanes), lanes), square.start.loaded)
            _transpose_square(k, square, held, lanes)
            for offset in k.range(square.columns):
                yield row, square.rows, column + offset, (held + offset * lanes).load()


def transpose_into(k: Kernel, matrix: Matrix, destination: Pointer, pitch: Index) -> None:
    """It may write whole squares, so the destination needs room up to the next multiple of the lanes each way."""
    if k.target.vector_length:
        for row, _, column, vector in transposed_vectors(k, matrix, reads_in_order=True):
            (destination + row + column * pitch).store(vector)
        return
    for row, column, square in _squares(k, matrix, reads_in_order=True):
        _transpose_square(k, square, destination + row + column * pitch, pitch)


def copy_lines(k: Kernel, matrix: Matrix, destination: Pointer, pitch: Index) -> None:
    """Without transposing, and with any step."""
    start, stride, rows, columns, step = matrix
    is_dense = (stride == columns * step) & (pitch == columns)
    for row in k.range(select(is_dense, 1, rows)):
        for first, count in k.chunks(0, select(is_dense, rows * columns, columns), k.lanes):
            vector = (start + row * stride + first * step).load(count, stride=step)
            (destination + row * pitch + first).store(vector, count)


def _squares(k: Kernel, matrix: Matrix, reads_in_order: bool) -> Iterator[tuple[Index, Index, Matrix]]:
    start, stride, rows, columns, step = matrix
    for outer in k.range(0, rows if reads_in_order else columns, k.lanes):
        for inner in k.range(0, columns if reads_in_order else rows, k.lanes):
            row, column = (outer, inner) if reads_in_order else (inner, outer)
            height, width = minimum(rows - row, k.lanes), minimum(columns - column, k.lanes)
            yield row, column, Matrix(start + column * step + row * stride, stride, height, width, step)


def _transpose_square(k: Kernel, square: Matrix, destination: Pointer, pitch: Index) -> None:
    """A subroutine: it is slow to compile, and inline its constants would take registers from other loops."""
    lanes, step = k.lanes, square.step

    def define(f: Function) -> None:
        source, place, stride, height, width, place_step = f.parameters
        for is_whole in f.cases(step == 1 and height + width == 2 * lanes):
            lines = [square.start.at(source)]
            for line in range(1, lanes):  # the last row stands in for those that are missing
                lines.append(lines[-1] + select(is_whole or line < height, stride, 0))
            valid = None if is_whole else Bounds.between(f, 0, (width - 1) * step + 1, step * lanes)
            for index, vector in enumerate(transpose([line.load_phases(step, 1, valid)[0] for line in lines])):
                (destination.at(place) + index * place_step).store(vector)

    sizes = [k.coerce(size, I64) for size in (square.stride, square.rows, square.columns, pitch)]
    k.subroutine(
        f"transpose.{square.start.name}.{destination.name}.{step}",
        define,
        square.start.address,
        destination.address,
        *sizes,
    )
