"""The matrix products of the Winograd kernel, one for each position."""

import itertools

from lanewise.codegen.kernel import Kernel
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, ceil_div, maximum, minimum
from lanewise.kernels.lookahead import Lookahead
from lanewise.kernels.tiles import Factors, Run, outer_tile, tile_heights
from lanewise.kernels.winograd_spec import Winograd


def multiply_positions(
    k: Kernel, spec: Winograd, inputs: Pointer, weights: Pointer, products: Pointer, tiles: Index
) -> None:
    """One panel, at every position."""
    depth_pitch, block = spec.depth_pitch(k.lanes), spec.depth * spec.panel
    input_pitch, product_pitch = spec.tile_pitch(depth_pitch), spec.tile_pitch(spec.panel)
    rate = ceil_div(spec.panel, maximum(ceil_div(tiles, spec.tile_rows), 1))
    for position in k.range(spec.positions):
        b = weights + position * block
        lookahead = Lookahead(b + block, rate, spec.lookahead_lines) if spec.lookahead_lines else None
        for first, height in tile_heights(k, 0, tiles, spec.tile_rows):
            a = inputs + first * input_pitch + position * depth_pitch
            sums = products + first * product_pitch + position * spec.panel
            for top in k.range(0, spec.depth, spec.depth_block):
                run = Run(top, top * spec.panel, minimum(spec.depth - top, spec.depth_block))
                for rows in k.switch(height, range(1, spec.tile_rows + 1)):
                    factors = Factors([a + m * input_pitch for m in range(rows)], 1, b, spec.panel, 1, run.alone, None)
                    if rows > spec.tile_rows // 2:
                        factors = factors._replace(unroll=k.target.unroll, lookahead=lookahead)
                    tile = outer_tile(k, factors, [None] * (spec.panel // k.lanes))
                    for is_first in k.cases(top == 0):
                        for m, n in itertools.product(range(rows), range(len(tile[0]))):
                            place = sums + (m * product_pitch + n * k.lanes)
                            place.store(tile[m][n] if is_first else tile[m][n] + place.load())
