"""Products of blocks in scratch memory, for the gradients of attention."""

from typing import NamedTuple

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import ceil_div, multiply_add
from lanewise.kernels.attention import unless_hidden
from lanewise.kernels.tiles import Factors, Run, outer_tile
from lanewise.kernels.transpose import Matrix


class Product(NamedTuple):
    """`result = a @ b`, in whole tiles of rows and whole vectors, for which all three have room."""

    a: Matrix
    b: Pointer
    result: Pointer
    pitch: int
    """Of the rows of `b` and of the result."""
    columns: int
    tile: tuple[int, int]
    """Rows and vectors."""
    adds: bool = True


def multiply(k: Kernel, product: Product) -> None:
    """A subroutine, since inline the constants of the softmax would take registers from the sums."""
    a, b, result, pitch, columns, (height, width), adds = product
    with k.apart():
        for column, rest in k.chunks(0, ceil_div(columns, k.lanes) * k.lanes, width * k.lanes):
            for top in k.range(0, a.rows, height):
                rows = [a.start + top * a.stride + m * a.stride for m in range(height)]
                factors = Factors(rows, a.step, b + column, pitch, 1, Run(0, 0, a.columns).alone, None)
                counts = [None] * (rest // k.lanes if isinstance(rest, int) else width)
                for m, vectors in enumerate(outer_tile(k, factors._replace(unroll=k.target.unroll), counts)):
                    for n, vector in enumerate(vectors):
                        place = result + top * pitch + column + (m * pitch + n * k.lanes)
                        place.store(vector + place.load() if adds else vector)


def multiply_with_care(k: Kernel, product: Product) -> None:
    """Adds to the result, but what a hidden element of `a` meets takes no part."""
    a, b, result, pitch, columns = product[:5]
    for row, column in k.grid([(0, a.rows), (0, columns, k.lanes)]):
        total = k.var(k.constant(0, b.vector))
        for step in k.range(a.columns):
            weight = a.start[row * a.stride + step * a.step].splat(k.lanes)
            total.value = multiply_add(weight, unless_hidden(weight, (b + step * pitch + column).load()), total.value)
        place = result + row * pitch + column
        place.store(total.value + place.load())
