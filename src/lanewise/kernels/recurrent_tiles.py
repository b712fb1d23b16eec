"""Multiplies a tile of rows by the weights of one block of units."""

from collections.abc import Iterator
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.typed import typed_pointer
from lanewise.codegen.values import Index, minimum
from lanewise.core.dtypes import DType
from lanewise.kernels.fold import LONGEST_FLOAT32_SUM
from lanewise.kernels.recurrence import Product
from lanewise.kernels.tiles import Factors, Run, outer_tile


class Operands(NamedTuple):
    rows: Pointer
    pitch: Index
    height: Index
    depth: Index
    """In words, if tiles read words."""
    weights: Pointer
    upcoming: Pointer
    """Memory to fetch meanwhile, laid out as the weights are."""
    sums: Pointer
    """Dense: row, gate, unit."""


def multiply_block(k: Kernel, product: Product, dtype: DType, operands: Operands) -> None:
    """A subroutine, since inline the formula's constants would take registers from the sums."""
    with k.apart():
        _multiply(k, product, operands._replace(weights=typed_pointer(operands.weights.address, dtype)))


def _runs(k: Kernel, product: Product, depth: Index) -> Iterator[tuple[Index, Run]]:
    """Each is a block of depth in one panel, which begins at a column of the sums."""
    panel = product.tile.width * k.lanes
    for column in k.range(0, product.block_vectors * k.lanes, panel):
        for top in k.range(0, depth, LONGEST_FLOAT32_SUM) if product.is_deep else [0]:
            length = minimum(depth - top, LONGEST_FLOAT32_SUM) if product.is_deep else depth
            yield column, Run(top, column * depth + top * panel, length)


def _multiply(k: Kernel, product: Product, operands: Operands) -> None:
    tile, words = product.tile, product.words
    for column, run in _runs(k, product, operands.depth):
        factors = Factors([], 1, operands.weights, tile.width * k.lanes, 1, (run,).__iter__, words)
        for height in k.switch(operands.height, range(1, tile.rows + 1)):
            rows = [operands.rows + m * operands.pitch for m in range(height)]
            tiled = factors._replace(
                rows=[typed_pointer(row.address, words.word) for row in rows] if words else rows,
                chains=tile.chains if height == 1 else 1,
                unroll=k.target.unroll,
                upcoming=operands.upcoming if product.prefetches and height > tile.rows / 2 else None,
            )
            totals = outer_tile(k, tiled, [None] * tile.width)
            for is_first in k.cases(run.a_offset == 0):
                for m, vectors in enumerate(totals):
                    for n, vector in enumerate(vectors):
                        place = operands.sums + column + (m * product.block_vectors + n) * k.lanes
                        place.store(vector if is_first else vector + place.load())
