"""Plans the contraction kernel, for convolutions and matrix products alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.codegen.kernel import Runtime, View
from lanewise.core.layout import dense_strides
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.contract import Contraction, contract
from lanewise.kernels.fold import Fold
from lanewise.primitives.planner import Destination, Planner, count_blocks, sweep_of, view_of
from lanewise.primitives.product_blocking import (
    LONGEST_FLOAT32_SUM,
    Product,
    Tiling,
    choose_partition,
    choose_tiling,
)
from lanewise.primitives.staging import in_order, pack


def plan_product(
    planner: Planner,
    a: Tensor,
    axes: Sequence[Axis],
    b: Tensor,
    destination: Destination,
    *,
    fixed_depth: bool,
    fixed_columns: bool,
    name: str,
) -> None:
    """`a` is [batch…, image, spatial…, depth] and `b` is [batch…, column, tap, depth].

    The destination is [batch…, image, pixel, column], contiguous along one of the last two. A size that is
    fixed is compiled in.
    """
    target, (*batch, columns, taps, depth) = planner.target, b.shape
    images, last = a.shape[len(batch)], axes[-1]
    a_step = 1 if depth == 1 else a.strides[-1]
    taps_touch = last.kernel > 1 and last.dilation * a.strides[-2] == depth * a_step
    product = Product(
        batch=math.prod(batch),
        row_shape=(images, *(axis.out for axis in axes)),
        taps=taps,
        depth=depth,
        columns=columns,
        run=0 if a_step != 1 else depth * (last.kernel if taps_touch else 1),
        a_row_bytes=4 * depth * math.prod(min(axis.kernel, axis.stride) for axis in axes),
        is_padded=any(axis.interior != (0, axis.out) for axis in axes),
        b_is_constant=planner.is_constant(b),
        b_strides=b.strides[-3:],
        transposes_result=columns > 1 and destination.tensor.strides[-1] != 1,
    )
    tiling = choose_tiling(product, target)
    partition = choose_partition(product, tiling, target, planner.threads_for(tiling.cycles))
    image_block, *pixel_blocks = partition.row_blocks
    column_tasks = count_blocks([columns], [tiling.panel * partition.panels_per_task])
    is_deep = tiling.depth_block < depth
    b_view = _feed_view(planner, b, tiling)
    spec = Contraction(
        batch=tuple(map(Runtime, batch)),
        images=Runtime(images),
        image_block=Runtime(image_block),
        sweeps=tuple(map(sweep_of, axes, pixel_blocks)),
        depth=depth if fixed_depth else Runtime(depth),
        depth_block=tiling.depth_block if fixed_depth else Runtime(tiling.depth_block),
        columns=columns if fixed_columns else Runtime(columns),
        panel=tiling.panel,
        panels_per_task=Runtime(partition.panels_per_task),
        column_tasks=(Runtime(column_tasks), Runtime(1))[:: 1 if partition.columns_outside else -1],  # type: ignore[arg-type]
        a=view_of(a, -1),
        b=b_view,
        epilogue=destination.epilogue(-2 if product.transposes_result else -1),
        tile_rows=tiling.rows,
        last_vectors=math.ceil(columns % tiling.panel / target.lanes) or None,
        feed=tiling.feed,
        dot=(Fold("sum", product.terms > LONGEST_FLOAT32_SUM), tiling.dot_width)
        if tiling.dot_width
        else None,
        joins_taps=taps_touch and not is_deep and (tiling.feed != "in place" or bool(tiling.dot_width)),
        is_deep=is_deep,
        depth_outside=tiling.depth_outside,
        transposes_result=product.transposes_result,
    )
    planner.add(
        contract,
        spec,
        tasks=product.batch * column_tasks * count_blocks(product.row_shape, partition.row_blocks),
        cycles=tiling.cycles,
        scratch=spec.scratch_sizes(),
        description=_describe(name, tiling, spec),
    )


def _feed_view(planner: Planner, b: Tensor, tiling: Tiling) -> View:
    """`b` with an axis of panels, laid out as the tiling reads it."""
    rank, (columns, taps, depth) = len(b.shape), b.shape[-3:]
    if tiling.feed == "packed":
        packed = view_of(_pack_panels(planner, b, tiling.panel))
        return packed._replace(strides=(*packed.strides[:-3], 1, depth * tiling.panel, tiling.panel))
    if tiling.dot_width:
        b = in_order(planner, b, tuple(range(rank)), expand=(rank - 2, rank - 1))
    panels = b.split(rank - 3, math.ceil(columns / tiling.panel), tiling.panel)
    if columns == 1:
        panels = panels.restride(panels.shape, (*panels.strides[:-3], 1, *panels.strides[-2:]))
    return view_of(panels, -3, -1)


def _pack_panels(planner: Planner, b: Tensor, panel: int) -> Tensor:
    """[batch…, panel, column, tap, depth], stored with columns innermost and the last panel padded."""
    axis, columns = len(b.shape) - 3, b.shape[-3]
    batch = [size if stride else 1 for size, stride in zip(b.shape[:axis], b.strides, strict=False)]
    source = b.restride((*batch, *b.shape[axis:]), b.strides)
    shape = (*batch, math.ceil(columns / panel), panel, *b.shape[-2:])
    place = Tensor(0, shape, dense_strides(shape, (*range(axis + 1), axis + 2, axis + 3, axis + 1)))
    whole, rest = divmod(columns, panel)
    copies = [
        (
            source.narrow(axis, first * panel, count * width).split(axis, count, width),
            place.narrow(axis, first, count).narrow(axis + 1, 0, width),
        )
        for first, count, width in ((0, whole, panel), (whole, 1, rest))
    ]
    buffer = pack(planner, place.size, copies)
    return buffer.restride(shape, place.strides).broadcast((*b.shape[:axis], *shape[axis:]))


def _describe(name: str, tiling: Tiling, spec: Contraction) -> str:
    lanes = "depth" if tiling.dot_width else "columns"
    parts = [
        f"{name}: tile {tiling.rows}×{tiling.dot_width or tiling.panel}, lanes along the {lanes} ({tiling.reason})",
        f"second factor {tiling.feed}",
        *["taps along the width joined into one run"] * spec.joins_taps,
        *[f"depth in blocks of {tiling.depth_block}"] * spec.is_deep,
        *["result transposed in cache"] * spec.transposes_result,
    ]
    return "; ".join(parts)
