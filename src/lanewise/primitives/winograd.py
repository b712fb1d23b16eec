"""Plans the Winograd kernel."""

import math
from collections.abc import Sequence

from lanewise.codegen.kernel import Runtime, View
from lanewise.codegen.memory import MAX_SHUFFLED_STRIDE
from lanewise.core.dtypes import FLOAT32
from lanewise.core.tensor import Tensor
from lanewise.core.toom_cook import Filter
from lanewise.core.window import Axis
from lanewise.kernels.lookahead import lines_per_step
from lanewise.kernels.winograd import winograd
from lanewise.kernels.winograd_spec import Winograd
from lanewise.kernels.winograd_weights import WeightTransform, transform_weights
from lanewise.primitives.panels import pack_panels
from lanewise.primitives.planner import Destination, Planner, even_block, sweep_of, view_of
from lanewise.primitives.product_blocking import groups_share_lines
from lanewise.primitives.winograd_blocking import Blocking, Work, best_blocking, choose_chunks, direct_cycles
from lanewise.primitives.words import choose_words

_TRANSFORMED_BLOCK = 2048
_CACHED_WEIGHTS = 2**17
_LEAST_GAIN = 1.1


def try_winograd(
    planner: Planner, a: Tensor, axes: Sequence[Axis], b: Tensor, destination: Destination
) -> tuple[bool, str]:
    """Plans it if it is the faster. Otherwise gives the reason to add to the direct form's description."""
    if a.dtype.kind != "float" or planner.real != FLOAT32 or b.shape[-2] == 1:
        return False, ""
    if not planner.allows_transforms:
        return False, "; strict precision rules out Winograd"
    (groups, columns, _, depth), dilation, target = b.shape, axes[-1].dilation, planner.target
    step = a.strides[-2] * dilation
    is_transposed = a.strides[-1] != 1 and 0 < step <= MAX_SHUFFLED_STRIDE
    work = Work(
        groups,
        a.shape[1],
        tuple(axes),
        depth,
        columns,
        has_constant_weights=planner.is_constant(b),
        gathers=a.strides[-1] != 1 and not is_transposed,
        transposed_step=step if is_transposed else None,
        transposes_result=destination.tensor.strides[-1] != 1 and dilation == 1,
    )
    blocking, words = best_blocking(work, target), choose_words(planner, a, b)
    if blocking is None:
        return False, ""
    gain = direct_cycles(work, target, words.group if words else 1) / blocking.cycles
    if gain < _LEAST_GAIN:
        return False, f"; Winograd is modelled as {gain:.2f} times as fast, which is too little"
    _plan(planner, a, axes, b, destination, work, blocking, f"modelled as {gain:.1f} times as fast as direct sums")
    return True, ""


def _plan(
    planner: Planner,
    a: Tensor,
    axes: Sequence[Axis],
    b: Tensor,
    destination: Destination,
    work: Work,
    blocking: Blocking,
    reason: str,
) -> None:
    """The tensors are those of `plan_product`, with the groups as the batch."""
    (groups, columns, _, depth), filters, panel = b.shape, blocking.filters, blocking.panel
    chunks = choose_chunks(work, blocking, planner.threads_for(blocking.cycles), planner.target)
    weights = pack_panels(planner, b, panel, FLOAT32, 1, zeroed=columns % panel > 0)
    transformed = _transformed(planner, weights, filters)
    spec = Winograd(
        filters=filters,
        sweeps=tuple(sweep_of(axis, 1) for axis in axes),
        groups=Runtime(groups),
        groups_inside=groups_share_lines(a) and groups * transformed.strides[0] <= _CACHED_WEIGHTS,
        images=Runtime(work.images),
        tiles=tuple(map(Runtime, (*blocking.tiles[:-1], blocking.tiles[-1] // axes[-1].dilation))),
        strip_tiles=Runtime(chunks.strip_tiles),
        longest_strip=blocking.longest_strip,
        chunks=Runtime(chunks.number),
        chunk_tiles=Runtime(chunks.tiles),
        unit=Runtime(chunks.unit),
        depth=depth,
        depth_block=blocking.depth_block,
        columns=columns,
        panel=panel,
        panels_per_task=Runtime(chunks.panels_per_task),
        a=view_of(a, -1),
        transposed_step=work.transposed_step,
        weights=_panels_view(weights),
        transformed=_panels_view(transformed),
        epilogue=destination.epilogue(-2 if work.transposes_result else -1),
        transposes_result=work.transposes_result,
        tile_rows=blocking.rows,
        lookahead_lines=lines_per_step(4 * panel, chunks.tiles, blocking.rows) * chunks.prefetches,
    )
    outputs, kernel = ("×".join(str(shape[field]) for shape in filters) for field in (0, 1))
    details = [
        f"Winograd convolution, F({outputs}, {kernel})",
        reason,
        f"tile {blocking.rows}×{panel}, in chunks of {chunks.tiles} rows",
    ]
    scratch = spec.scratch_sizes(planner.target)
    planner.add(
        winograd,
        spec,
        tasks=chunks.tasks,
        cycles=blocking.cycles,
        scratch=scratch,
        description="; ".join(details),
        order=None,
    )
    planner.note_weights(transformed, transformed.strides[1], transformed.shape[1] if chunks.number == 1 else 0)


def _panels_view(panels: Tensor) -> View:
    return view_of(panels.restride(panels.shape[:2], panels.strides[:2]))


def _transformed(planner: Planner, weights: Tensor, filters: tuple[Filter, ...]) -> Tensor:
    """[group, panel], from the panels of `pack_panels`."""
    groups, count, panel, taps, depth = weights.shape
    stored, size = groups if weights.strides[0] else 1, math.prod(shape.positions for shape in filters) * depth * panel
    source = Tensor(weights.slot, (stored * count, taps, depth * panel), (0, 0, 0), weights.offset)
    buffer = planner.derive(stored * count * size, FLOAT32, _transform, source, filters)
    return buffer.restride((stored, count), (count * size, size)).broadcast((groups, count))


def _transform(planner: Planner, buffer: Tensor, source: Tensor, filters: tuple[Filter, ...]) -> None:
    panels, _, elements = source.shape
    block = even_block(elements, _TRANSFORMED_BLOCK, planner.target.lanes)
    spec = WeightTransform(filters, view_of(source), view_of(buffer), Runtime(elements), Runtime(block))
    tasks, cycles = panels * math.ceil(elements / block), 3 * buffer.size / planner.target.lanes
    planner.add(transform_weights, spec, tasks=tasks, cycles=cycles, description="transform the weights")
