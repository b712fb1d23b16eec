"""Plans the contraction kernel, for convolutions and matrix products alike."""

import dataclasses
import math
from collections.abc import Sequence

from lanewise.codegen.conversions import is_cheap_to_read
from lanewise.codegen.kernel import Runtime, View
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE
from lanewise.core.dtypes import DType
from lanewise.core.tensor import Scaling, Tensor
from lanewise.core.window import Axis
from lanewise.kernels.compensation import Compensation
from lanewise.kernels.contract import contract
from lanewise.kernels.contraction import Contraction, Line, Staging
from lanewise.kernels.decoding import NIBBLES_IN_WORD, Decoding
from lanewise.kernels.epilogue import MAX_UNROLLED_PROGRAM
from lanewise.kernels.lookahead import lines_per_step
from lanewise.kernels.operations import cost_of
from lanewise.primitives.panels import as_nibbles, column_sums, pack_panels, panel_view
from lanewise.primitives.planner import Destination, Planner, count_blocks, sweep_of, view_of, zero_point_view
from lanewise.primitives.product_blocking import (
    MOST_ROWS_THAT_WAIT,
    Product,
    Tiling,
    choose_partition,
    choose_tiling,
    groups_share_lines,
)
from lanewise.primitives.staging import in_order
from lanewise.primitives.words import as_words, choose_words, flip_offset, keeping_integers

_LEAST_STAGED_DEPTH = 16  # fewer planes than this are read as well where they lie
_FEW_ROWS = 12
_LONGEST_UNFOLDED = 64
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
    target, (*batch, columns, taps, elements) = planner.target, b.shape
    transposes_result = columns > 1 and destination.tensor.strides[-1] != 1
    a, axes, destination, is_one_image = _simplest_rows(a, axes, destination, transposes_result)
    words, line = choose_words(planner, a, b), None
    if words and elements % words.group and elements < 2 * words.group and _has_plain_window(axes[-1], elements):
        a, axes, b, line = _unfold_width(planner, a, axes, b)
        taps, elements = b.shape[-2:]
    images, last = a.shape[len(batch)], axes[-1]
    if words:
        target, depth = dataclasses.replace(target, lane_bits=32), math.ceil(elements / words.group)
        a_dtype, b_dtype, flip, in_place = words.a, words.b, flip_offset(words, a.dtype), as_words(a, words)
        target = dataclasses.replace(target, product_temporaries=target.product_temporaries + bool(flip))
        if flip or a.dtype == a_dtype:
            a_dtype = a_dtype.as_bits
            a = a._replace(dtype=a_dtype)
        a, stages_a = (a, True) if line or not in_place else (in_place, False)
        destination = keeping_integers(destination) if words.a.kind != "float" else destination
    else:
        depth, a_dtype, flip = elements, planner.real, 0
        # Few rows wait on memory, so a narrow `b` is best widened in registers. Many would widen it again and again.
        is_read_seldom = images * math.prod(axis.out for axis in axes) <= _FEW_ROWS
        b_dtype = b.dtype if b.scaling or (is_read_seldom and is_cheap_to_read(b.dtype, target)) else planner.real
        is_worth_transposing = _is_channels_first(a) and depth >= _LEAST_STAGED_DEPTH and taps * columns >= 32
        stages_a = depth > 0 and (a.dtype != a_dtype or is_worth_transposing)

    a_step, itemsize = 1 if depth == 1 else a.strides[-1], target.lane_bits // 8
    joinable = 1 if last.is_transposed else last.kernel
    taps_touch = joinable > 1 and last.dilation * a.strides[-2] == depth * a_step
    pixels_read = math.prod(
        1 / axis.stride if axis.is_transposed else axis.stride if stages_a else min(axis.kernel, axis.stride)
        for axis in axes
    )
    product = Product(
        batch=math.prod(batch),
        row_shape=(images, *(axis.out for axis in axes)),
        taps=math.prod(math.ceil(axis.kernel / axis.phases) for axis in axes),
        phases=math.prod(min(axis.kernel, axis.phases) for axis in axes),
        depth=depth,
        columns=columns,
        run=0 if a_step != 1 else depth * (last.kernel if taps_touch else 1),
        a_row_bytes=math.ceil(itemsize * depth * pixels_read),
        is_padded=any(axis.is_padded for axis in axes),
        tap_groups=math.prod(min(a.out, 1 + sum(math.ceil(side / a.stride) for side in a.overhang)) for a in axes),
        edge_taps=joinable if sum(last.overhang) > last.out * last.stride / 16 else 0,
        b_is_constant=planner.is_constant(b)
        or (taps > 1 and b.strides[-2] < 0)
        or any(axis.is_transposed for axis in axes),
        b_strides=b.strides[-3:],
        has_words=words is not None,
        stages_a=stages_a,
        itemsize=itemsize,
        b_stays=b_dtype == b.dtype,
        transposes_result=transposes_result,
        group_size=(b.scaling and b.scaling.group_size) or 0,
        groups_share_lines=len(batch) == 1 and groups_share_lines(a),
    )
    tiling = choose_tiling(product, target)
    partition = choose_partition(product, tiling, planner.threads_for(tiling.cycles), target.lanes, planner.in_graph)
    image_block, *pixel_blocks = partition.row_blocks
    column_tasks = count_blocks([columns], [tiling.panel * partition.panels_per_task])
    is_deep, is_dot = tiling.depth_block < depth, tiling.dot is not None
    staging = None
    if stages_a and not is_dot:
        staging = _staging(a, axes, partition.row_blocks, a_dtype, words.group if words else 1, target.lanes, line)
        if not words and itemsize * image_block * math.prod(staging.spans) * staging.pitch > _MAX_STAGED_BYTES:
            staging = None  # it would not stay in cache, as with a very wide dilation
    if staging:
        taps_touch = joinable > 1 and last.dilation == 1 and not staging.transposed_step
    is_short = (product.terms <= _SHORT_SUM or transposes_result) and cost_of(
        destination.program
    ) <= MAX_UNROLLED_PROGRAM
    compensation, decoding = None, b.scaling and _decoding(planner, b, b.scaling, tiling)
    if tiling.feed == "packed":
        panels = pack_panels(planner, b, tiling.panel, b_dtype, words.group if words else 1)
        if decoding and decoding.nibble_bias is not None:
            panels = as_nibbles(planner, panels, decoding.nibble_bias)
        b_view = panel_view(panels._replace(dtype=words.word) if words else panels)
        if words and (flip or a.scaling):
            compensation = Compensation(view_of(column_sums(planner, panels, words)), zero_point_view(a), flip)
    else:
        b_view = _unpacked_view(planner, b, tiling)
    tasks, lines = product.batch * column_tasks * count_blocks(product.row_shape, partition.row_blocks), 0
    is_cold = product.is_b_large or (planner.in_graph and product.rows < MOST_ROWS_THAT_WAIT)
    if tiling.feed == "packed" and is_cold and not (decoding or tiling.tap_block):
        step_bytes = tiling.panel * b_view.dtype.itemsize
        lines = lines_per_step(step_bytes, math.prod(partition.row_blocks), tiling.rows)
    spec = Contraction(
        batch=tuple(map(Runtime, batch)),
        batch_inside=product.interleaves_groups,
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
        b=b_view,
        epilogue=destination.epilogue(-2 if transposes_result else -1),
        tile_rows=tiling.rows,
        chains=tiling.chains,
        last_vectors=math.ceil(columns % tiling.panel / target.lanes) or None,
        feed=tiling.feed,
        dot=tiling.dot,
        staging=staging,
        words=words,
        compensation=compensation,
        decoding=decoding,
        joins_taps=taps_touch and not is_deep and (is_dot or tiling.feed != "in place"),
        is_deep=is_deep,
        tap_block=tiling.tap_block,
        depth_outside=tiling.depth_outside,
        transposes_result=transposes_result,
        writes_from_registers=is_short
        and not decoding
        and not (is_deep or tiling.tap_block or is_dot or (staging and taps > 1 and not line)),
        prefetches=tiling.prefetches,
        lookahead_lines=lines,
        following=planner.following(tasks, tiling.cycles) if lines else None,
    )
    planner.add(
        contract,
        spec,
        tasks=tasks,
        cycles=tiling.cycles,
        scratch=spec.scratch_sizes(target),
        description=_describe(name, tiling, spec),
        target=target,
        order=(
            tiling.dot,
            tiling.chains,
            tiling.depth_block,
            tiling.tap_block,
            spec.joins_taps,
            words,
            spec.decoding and spec.decoding.in_tiles,
        ),
    )
    if tiling.feed == "packed":
        start, is_shared = panels._replace(dtype=b_view.dtype), partition.columns_outside or tasks == column_tasks
        planner.note_weights(start, panels.strides[-4], panels.shape[-4] * is_shared)


def _simplest_rows(
    a: Tensor, axes: Sequence[Axis], destination: Destination, transposes_result: bool
) -> tuple[Tensor, Sequence[Axis], Destination, bool]:
    """Also says whether all the rows have become the pixels of one image."""
    images = len(a.shape) - len(axes) - 2
    is_one_image = (
        tuple(axes) == (Axis(a.shape[-2], a.shape[-2]),)
        and not transposes_result
        and all(tensor.can_merge(images, images + 2) for tensor in (a, *destination.tensors))
    )
    if is_one_image:
        a, *written = (t.merge(images, images + 2).insert(images) for t in (a, *destination.tensors))
        axes, destination = [Axis(a.shape[-2], a.shape[-2])], destination.with_tensors(written)
    if a.strides[-2] == 1 and axes[-1].is_pointwise and axes[-1].stride <= MAX_SHUFFLED_STRIDE:  # stage no unused pixel
        a = a.narrow(len(a.shape) - 2, -axes[-1].before, axes[-1].out, axes[-1].stride)
        axes = [*axes[:-1], Axis(axes[-1].out, axes[-1].out)]
    return a, axes, destination, is_one_image


def _has_plain_window(axis: Axis, channels: int) -> bool:
    return (
        1 < axis.kernel * channels <= _LONGEST_UNFOLDED and axis.kernel > 1 == axis.dilation and not axis.is_transposed
    )


def _unfold_width(
    planner: Planner, a: Tensor, axes: Sequence[Axis], b: Tensor
) -> tuple[Tensor, list[Axis], Tensor, Line]:
    """Few channels leave words part empty, so the taps along the width join them as one depth."""
    (*others, last), channels, rank = axes, a.shape[-1], len(b.shape)
    if a.strides[-2] != channels or (channels > 1 and a.strides[-1] != 1):
        a = in_order(planner, a, tuple(range(len(a.shape))), expand=range(len(a.shape) - 2, len(a.shape)))
    b = in_order(planner, b, tuple(range(rank)), expand=(rank - 2, rank - 1))
    b = b.split(rank - 2, b.shape[-2] // last.kernel, last.kernel).merge(rank - 1, rank + 1)
    windows = a.restride((*a.shape[:-2], last.out, b.shape[-1]), (*a.strides[:-2], last.stride * channels, 1))
    start = last.before * channels
    line = Line(Runtime(start), Runtime(start + last.size * channels), zero_point_view(a))
    return windows._replace(offset=a.offset - start), [*others, Axis(last.out, last.out)], b, line


def _is_channels_first(a: Tensor) -> bool:
    return a.shape[-1] > 1 and a.strides[-1] != 1 and 0 < a.strides[-2] <= MAX_SHUFFLED_STRIDE


def _staging(
    a: Tensor, axes: Sequence[Axis], row_blocks: list[int], dtype: DType, group: int, lanes: int, line: Line | None
) -> Staging:
    blocks, depth = row_blocks[1:], a.shape[-1]
    spans = [axis.span(block) for axis, block in zip(axes, blocks, strict=True)]
    whole_axes = 0
    while (
        whole_axes + 1 < len(axes)
        and not line
        and blocks[-1 - whole_axes] == axes[-1 - whole_axes].out
        and a.strides[-3 - whole_axes] == a.shape[-2 - whole_axes] * a.strides[-2 - whole_axes]
    ):
        whole_axes += 1
        spans[-whole_axes] = axes[-whole_axes].size
    box = tuple(map(Runtime, spans))
    if line:
        line = line._replace(padding=line.padding and line.padding._replace(dtype=a.dtype))
        return Staging(box, 0, math.ceil(depth / group), None, depth, dtype, line)
    if not _is_channels_first(a):
        return Staging(box, whole_axes, Runtime(math.ceil(depth / group)), None, Runtime(depth), dtype)
    pitch = math.ceil(math.ceil(depth / lanes) * lanes / group)
    pitch += 16 * (pitch % 128 == 0)  # or a transpose would store to few cache sets
    return Staging(box, whole_axes, pitch, a.strides[-2], Runtime(depth), dtype)


def _decoding(planner: Planner, b: Tensor, scaling: Scaling, tiling: Tiling) -> Decoding:
    """The scales and zero points are [column, group]."""

    def view(levels: Tensor) -> View:
        if tiling.dot:
            return view_of(levels.split(0, math.ceil(levels.shape[0] / tiling.panel), tiling.panel))
        return view_of(pack_panels(planner, levels.insert(1), tiling.panel, levels.dtype, 1).merge(2, 4))

    size = scaling.group_size or 0
    fills_words = tiling.feed == "packed" and size % NIBBLES_IN_WORD == b.shape[-1] % NIBBLES_IN_WORD == 0
    has_nibbles = fills_words and b.dtype.bits == 4 and b.dtype.kind != "float" and planner.real.bits == 32
    return Decoding(
        view(scaling.scale),
        scaling.zero_point and view(scaling.zero_point),
        Runtime(size),
        -b.dtype.integer_range[0] if has_nibbles else None,
        tiling.decodes_in_tiles or tiling.dot is not None,
    )


def _unpacked_view(planner: Planner, b: Tensor, tiling: Tiling) -> View:
    """`b` with an axis of panels, laid out as the tiling reads it."""
    rank, columns = len(b.shape), b.shape[-3]
    if tiling.dot:
        b = in_order(planner, b, tuple(range(rank)), expand=(rank - 2, rank - 1))
    panels = b.split(rank - 3, math.ceil(columns / tiling.panel), tiling.panel)
    if columns == 1:
        panels = panels.restride(panels.shape, (*panels.strides[:-3], 1, *panels.strides[-2:]))
    return view_of(panels, -3, -1)


def _describe(name: str, tiling: Tiling, spec: Contraction) -> str:
    lanes, width = ("depth", tiling.dot.columns) if tiling.dot else ("columns", tiling.panel)
    parts = [
        name,
        f"tile {tiling.rows}×{width}, lanes along the {lanes} ({tiling.reason})",
        f"second factor {tiling.feed}",
        *([f"{spec.words.group} {spec.words.a.name} by {spec.words.b.name} products a lane"] if spec.words else []),
        *([f"decoded {'in registers' if spec.decoding.in_tiles else 'a block at a time'}"] if spec.decoding else []),
        *["input rearranged in cache"] * bool(spec.staging),
        *["taps along the width joined into one run"] * spec.joins_taps,
        *[f"depth in blocks of {tiling.depth_block}"] * spec.is_deep,
        *["result transposed in cache"] * spec.transposes_result,
    ]
    return "; ".join(parts)
