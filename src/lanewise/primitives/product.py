"""Plans the contraction kernel, for convolutions and matrix products alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.codegen.conversions import is_cheap_to_read
from lanewise.codegen.kernel import Runtime, View
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE
from lanewise.core.dtypes import DType
from lanewise.core.layout import dense_strides
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.contract import contract
from lanewise.kernels.contraction import Contraction, Staging
from lanewise.kernels.epilogue import MAX_UNROLLED_PROGRAM
from lanewise.primitives.planner import Destination, Planner, count_blocks, sweep_of, view_of
from lanewise.primitives.product_blocking import (
    Product,
    Tiling,
    choose_partition,
    choose_tiling,
)
from lanewise.primitives.staging import in_order, pack
from lanewise.targets import Target

_LEAST_STAGED_DEPTH = 16  # fewer planes than this are read as well where they lie
_FEW_ROWS = 12
_MAX_STAGED_BYTES = 2**21
_SHORT_SUM = 640  # terms after which the way out through memory no longer shows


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
    transposes_result = columns > 1 and destination.tensor.strides[-1] != 1
    image_axis = len(batch)
    is_one_image = (
        tuple(axes) == (Axis(a.shape[-2], a.shape[-2]),)
        and not transposes_result
        and all(tensor.can_merge(image_axis, image_axis + 2) for tensor in (a, *destination.tensors))
    )
    if is_one_image:
        a, *written = (t.merge(image_axis, image_axis + 2).insert(image_axis) for t in (a, *destination.tensors))
        axes, destination = [Axis(a.shape[-2], a.shape[-2])], destination.with_tensors(written)
    if a.strides[-2] == 1 and axes[-1].is_pointwise and axes[-1].stride <= MAX_SHUFFLED_STRIDE:  # stage no unused pixel
        a = a.narrow(len(a.shape) - 2, -axes[-1].before, axes[-1].out, axes[-1].stride)
        axes = [*axes[:-1], Axis(axes[-1].out, axes[-1].out)]
    a_step, last = 1 if depth == 1 else a.strides[-1], axes[-1]
    taps_touch = last.kernel > 1 and last.dilation * a.strides[-2] == depth * a_step
    real, converts_a = planner.real, a.dtype != planner.real
    is_worth_transposing = depth >= _LEAST_STAGED_DEPTH and taps * columns >= 32
    stages_a = depth > 0 and (converts_a or (_is_channels_first(a) and is_worth_transposing))
    # Few rows wait on memory, so a narrow `b` is best widened in registers. Many would widen it again and again.
    rows = a.shape[image_axis] * math.prod(axis.out for axis in axes)
    b_stays = b.dtype == real or (rows <= _FEW_ROWS and is_cheap_to_read(b.dtype, target))
    product = Product(
        batch=math.prod(batch),
        row_shape=(a.shape[image_axis], *(axis.out for axis in axes)),
        taps=taps,
        depth=depth,
        columns=columns,
        run=0 if a_step != 1 else depth * (last.kernel if taps_touch else 1),
        a_row_bytes=real.itemsize
        * depth
        * math.prod(axis.stride if stages_a else min(axis.kernel, axis.stride) for axis in axes),
        is_padded=any(axis.is_padded for axis in axes),
        edge_taps=last.kernel if sum(last.overhang) > last.out * last.stride / 16 else 0,
        b_is_constant=planner.is_constant(b),
        b_strides=b.strides[-3:],
        stages_a=stages_a,
        itemsize=real.itemsize,
        b_stays=b_stays,
        transposes_result=transposes_result,
    )
    tiling = choose_tiling(product, target)
    partition = choose_partition(product, tiling, planner.threads_for(tiling.cycles), target.lanes)
    image_block, *pixel_blocks = partition.row_blocks
    column_tasks = count_blocks([columns], [tiling.panel * partition.panels_per_task])
    is_deep, is_dot = tiling.depth_block < depth, tiling.dot is not None
    staging = _staging(a, axes, partition.row_blocks, target) if product.stages_a and not is_dot else None
    if staging:
        taps_touch = last.kernel > 1 and last.dilation == 1 and not staging.transposed_step
    is_short = (product.terms <= _SHORT_SUM or transposes_result) and len(destination.program) <= MAX_UNROLLED_PROGRAM
    spec = Contraction(
        batch=tuple(map(Runtime, batch)),
        images=1 if is_one_image else Runtime(product.row_shape[0]),
        image_block=1 if is_one_image else Runtime(image_block),
        is_one_image=is_one_image,
        sweeps=tuple(map(sweep_of, axes, pixel_blocks)),
        depth=depth if fixed_depth else Runtime(depth),
        depth_block=tiling.depth_block if fixed_depth else Runtime(tiling.depth_block),
        columns=columns if fixed_columns else Runtime(columns),
        panel=tiling.panel,
        panels_per_task=Runtime(partition.panels_per_task),
        column_tasks=tuple(map(Runtime, (column_tasks, 1) if partition.columns_outside else (1, column_tasks))),
        a=view_of(a, -1),
        b=_feed_view(planner, b, tiling, b.dtype if b_stays else real),
        epilogue=destination.epilogue(-2 if transposes_result else -1),
        tile_rows=tiling.rows,
        chains=tiling.chains,
        last_vectors=math.ceil(columns % tiling.panel / target.lanes) or None,
        feed=tiling.feed,
        dot=tiling.dot,
        staging=staging,
        joins_taps=taps_touch and not is_deep and (is_dot or tiling.feed != "in place"),
        is_deep=is_deep,
        tap_block=tiling.tap_block,
        depth_outside=tiling.depth_outside,
        transposes_result=transposes_result,
        writes_from_registers=is_short and not (is_deep or tiling.tap_block or is_dot or (staging and taps > 1)),
        prefetches=tiling.prefetches,
    )
    planner.add(
        contract,
        spec,
        tasks=product.batch * column_tasks * count_blocks(product.row_shape, partition.row_blocks),
        cycles=tiling.cycles,
        scratch=spec.scratch_sizes(target),
        description=_describe(name, tiling, spec),
    )


def _is_channels_first(a: Tensor) -> bool:
    return a.shape[-1] > 1 and a.strides[-1] != 1 and 0 < a.strides[-2] <= MAX_SHUFFLED_STRIDE


def _staging(a: Tensor, axes: Sequence[Axis], row_blocks: list[int], target: Target) -> Staging | None:
    """None if the box would not stay in cache, as with a very wide dilation."""
    image_block, *blocks = row_blocks
    spans = [min(axis.size, (block - 1) * axis.stride + axis.extent) for axis, block in zip(axes, blocks, strict=True)]
    whole_axes = 0
    while (
        whole_axes + 1 < len(axes)
        and blocks[-1 - whole_axes] == axes[-1 - whole_axes].out
        and a.strides[-3 - whole_axes] == a.shape[-2 - whole_axes] * a.strides[-2 - whole_axes]
    ):
        whole_axes += 1
        spans[-whole_axes] = axes[-whole_axes].size
    pitch, transposes = a.shape[-1], _is_channels_first(a)
    if transposes:
        pitch = math.ceil(pitch / target.lanes) * target.lanes
        pitch += 16 * (pitch % 128 == 0)  # or a transpose would store to few cache sets
    if target.real_bits // 8 * image_block * math.prod(spans) * pitch > _MAX_STAGED_BYTES:
        return None
    return Staging(
        tuple(map(Runtime, spans)), whole_axes, *((pitch, a.strides[-2]) if transposes else (Runtime(pitch), None))
    )


def _feed_view(planner: Planner, b: Tensor, tiling: Tiling, packed_dtype: DType) -> View:
    """`b` with an axis of panels, laid out as the tiling reads it."""
    rank, (columns, _, depth) = len(b.shape), b.shape[-3:]
    if tiling.feed == "packed":
        packed = view_of(_pack_panels(planner, b, tiling.panel, packed_dtype))
        return packed._replace(strides=(*packed.strides[:-3], 1, depth * tiling.panel, tiling.panel))
    if tiling.dot:
        b = in_order(planner, b, tuple(range(rank)), expand=(rank - 2, rank - 1))
    panels = b.split(rank - 3, math.ceil(columns / tiling.panel), tiling.panel)
    if columns == 1:
        panels = panels.restride(panels.shape, (*panels.strides[:-3], 1, *panels.strides[-2:]))
    return view_of(panels, -3, -1)


def _pack_panels(planner: Planner, b: Tensor, panel: int, dtype: DType) -> Tensor:
    """[batch…, panel, column, tap, depth], stored with columns innermost and the last panel padded."""
    axis, columns = len(b.shape) - 3, b.shape[-3]
    batch = [size if stride else 1 for size, stride in zip(b.shape[:axis], b.strides, strict=False)]
    source = b.restride((*batch, *b.shape[axis:]), b.strides)
    shape = (*batch, math.ceil(columns / panel), panel, *b.shape[-2:])
    place = Tensor(0, shape, dense_strides(shape, (*range(axis + 1), axis + 2, axis + 3, axis + 1)), 0, dtype)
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
    lanes, width = ("depth", tiling.dot.columns) if tiling.dot else ("columns", tiling.panel)
    parts = [
        name,
        f"tile {tiling.rows}×{width}, lanes along the {lanes} ({tiling.reason})",
        f"second factor {tiling.feed}",
        *["input rearranged in cache"] * bool(spec.staging),
        *["taps along the width joined into one run"] * spec.joins_taps,
        *[f"depth in blocks of {tiling.depth_block}"] * spec.is_deep,
        *["result transposed in cache"] * spec.transposes_result,
    ]
    return "; ".join(parts)
