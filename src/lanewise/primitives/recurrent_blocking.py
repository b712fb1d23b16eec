"""Chooses the tiles of a recurrence, and how its work is shared between threads."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from lanewise.kernels.recurrence import Product, Tile
from lanewise.targets import Target

CACHE_BYTES = 896 * 1024
"""Of weights that stay in a core's own cache from one step to the next."""
_STAGED_BYTES = 256 * 1024
_NEAR_BYTES_PER_CYCLE, _FAR_BYTES_PER_CYCLE = 56, 24
_HAND_OVER_CYCLES = 1400  # between that of cores which share a cache, and of cores which do not
_GATE_CYCLES = 10  # for a vector
_BUSY_SUMS = 8


class Sharing(NamedTuple):
    directions: int
    """That run at once."""
    row_blocks: int
    slices: int

    @property
    def tasks(self) -> int:
        return self.directions * self.row_blocks * self.slices


def choose_tile(gates: int, widens: bool, target: Target) -> Tile:
    """`widens` says that the weights are converted in registers."""
    together = max(count for count in range(1, target.tile_vectors + 1) if gates % count == 0)
    vectors = target.tile_vectors // together
    width = together * vectors
    rows = min(8, (target.registers - max(target.product_temporaries, widens)) // width - 1)
    return Tile(rows, together, vectors, chains=min(4, math.ceil(_BUSY_SUMS / width)))


def choose_sharing(
    products: Sequence[Product], itemsize: int, directions: int, batch: int, threads: int, target: Target
) -> tuple[Sharing, float]:
    """Also gives the cycles of one step in one direction on one thread. No sharing changes the order of a sum."""
    row_bytes = max(product.depth for product in products) * target.lane_bits // 8
    fewest_blocks = math.ceil(batch / max(64, _STAGED_BYTES // row_bytes))

    def step_cycles(rows: int, slices: int) -> float:
        parts = [(p, p.block_vectors * _blocks(p, slices, target)) for p in products]
        weight_bytes = sum(p.depth * vectors for p, vectors in parts) * target.lanes * itemsize
        far_bytes = max(0, weight_bytes - CACHE_BYTES)
        loading = (weight_bytes - far_bytes) / _NEAR_BYTES_PER_CYCLE + far_bytes / _FAR_BYTES_PER_CYCLE
        multiplying = rows * sum(vectors * p.depth / p.group / 2 for p, vectors in parts)
        gates = rows * _GATE_CYCLES * sum(vectors for _, vectors in parts)
        hand_over = (slices > 1) * len(products) * (_HAND_OVER_CYCLES + rows * row_bytes / 8)
        return max(loading, multiplying) + min(loading, multiplying) / 4 + gates + hand_over

    def candidates() -> Iterator[Sharing]:
        for together in range(directions, 0, -1):
            available = max(1, threads // together)
            for slices in range(1, min(available, max(_blocks(p, 1, target) for p in products)) + 1):
                # A block never has one row unless the batch has, since that tile sums in another order.
                side_by_side = available // slices
                row_blocks = min(math.ceil(fewest_blocks / side_by_side) * side_by_side, max(1, batch // 2))
                yield Sharing(together, row_blocks, slices)

    def duration(sharing: Sharing) -> float:
        turns = directions // sharing.directions * math.ceil(sharing.tasks / threads)
        return turns * step_cycles(math.ceil(batch / sharing.row_blocks), sharing.slices)

    return min(candidates(), key=duration), step_cycles(batch, 1)


def _blocks(product: Product, slices: int, target: Target) -> int:
    """Of units, in the largest slice."""
    return math.ceil(product.units / (product.tile.vectors * target.lanes * slices))
