"""Nearest and linear interpolation."""

import math
from fractions import Fraction
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.codegen.memory import CACHE_LINE
from lanewise.core.dtypes import require
from lanewise.core.layout import channel_order, is_channels_last
from lanewise.core.program import IDENTITY
from lanewise.core.resampling_problems import ResamplingProblem, Sampling
from lanewise.core.tensor import Tensor
from lanewise.core.window import MAX_WINDOW_VALUE, per_axis, spread
from lanewise.kernels.resample import Resampling, Scale, resample_over_channels, resample_over_width
from lanewise.primitives.planner import Destination, Outcome, Planner, box_blocks, count_blocks, even_block, view_of
from lanewise.primitives.pool import POOLED
from lanewise.primitives.reorder import can_stream
from lanewise.primitives.staging import usable

MODES: dict[str, tuple[Sampling, int | None]] = {
    "nearest": ("nearest", None),
    "nearest-exact": ("nearest-exact", None),
    "linear": ("linear", None),
    "bilinear": ("linear", 2),
    "trilinear": ("linear", 3),
}
"""Each with the number of spatial axes that its name asks for."""

_STREAMED_BYTES = 24 * 2**20
_TASK_ELEMENTS = 65536
_TABLE_ENTRIES = 1024  # along the width
_MAX_WINDOW_VECTORS = 4  # past this, a gather is cheaper


class Interpolation(NamedTuple):
    size: Any
    scale_factor: tuple[float, ...] | None
    mode: str
    align_corners: bool
    recompute_scale_factor: bool

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check(self, *tensors: Tensor) -> Outcome:
        (x,), (sampling, rank) = tensors, MODES[self.mode]
        require("x", x.dtype, POOLED)
        if not 3 <= len(x.shape) <= 5 or not all(0 < size <= MAX_WINDOW_VALUE for size in x.shape[2:]):
            raise ValueError(
                f"x has shape {x.shape}; it must be [batch, channels] and 1 to 3 spatial sizes, "
                f"each from 1 to {MAX_WINDOW_VALUE}"
            )
        batch, channels, *sizes = x.shape
        if rank not in (None, len(sizes)):
            raise ValueError(f"mode is {self.mode!r}, but x {x.shape} has {len(sizes)} spatial axes; use 'linear'")
        factors = None if self.scale_factor is None else spread("scale_factor", self.scale_factor, len(sizes))
        outs = per_axis("size", self.size, len(sizes)) if factors is None else tuple(map(_scaled, sizes, factors))
        kept = None if self.recompute_scale_factor or self.align_corners else factors
        problem = ResamplingProblem(batch, channels, tuple(sizes), outs, sampling, self.align_corners, kept)
        order = channel_order(len(x.shape), is_channels_last(x.shape, x.strides))
        return Outcome(problem, (batch, channels, *outs), order, x.dtype)

    def plan(self, planner: Planner, problem: ResamplingProblem, destination: Destination, *tensors: Tensor) -> None:
        (x,), lanes, channels = tensors, planner.target.lanes, problem.channels
        rank, scales = len(x.shape), [scale_of(problem, axis) for axis in range(len(problem.sizes))]
        is_copy = destination.program == IDENTITY and x.dtype == destination.tensor.dtype
        if is_copy and not any(scale.blends for scale in scales):
            x = x._replace(dtype=x.dtype.as_bits)
            destination = Destination(destination.tensor._replace(dtype=x.dtype))
        if channels == 1 or not is_channels_last(x.shape, x.strides):
            return _add(planner, x, scales, destination, 1)

        def as_one_plane(tensor: Tensor) -> Tensor:
            return tensor.transpose(*channel_order(rank, True)).insert(1)

        x, destination, width = as_one_plane(x), destination.view(as_one_plane), range(rank - 1, rank + 1)
        is_narrow = 2 * channels <= lanes and channels * max(scales[-1].size, scales[-1].out) <= MAX_WINDOW_VALUE
        if not (is_narrow and x.can_merge(width.start, width.stop) and _window_vectors(planner, scales[-1], channels)):
            return _add(planner, x, scales, destination, None)
        with usable(planner, destination, tuple(range(rank + 1)), width, -1) as merged:
            _add(planner, x.merge(width.start, width.stop), scales, merged, channels)


def _scaled(size: int, factor: float) -> int:
    if not 1 <= size * factor < MAX_WINDOW_VALUE + 1:
        raise ValueError(
            f"scale_factor is {factor}, which takes a size of {size} to {size * factor:g}; "
            f"that must be from 1 to {MAX_WINDOW_VALUE}"
        )
    return math.floor(size * factor)


def scale_of(problem: ResamplingProblem, axis: int) -> Scale:
    """Its block is still to be chosen."""
    size, out, is_linear = problem.sizes[axis], problem.outs[axis], problem.sampling == "linear"
    if problem.align_corners:
        step = Fraction(size - 1, out - 1) if out > 1 else Fraction(0)
    elif problem.scale_factors is None or (is_linear and size == out):
        step = Fraction(size, out)
    else:  # 1.1 means 11/10, and not the float next to it
        step = 1 / Fraction(problem.scale_factors[axis]).limit_denominator(2**32)
    blends = is_linear and 1 != size != out
    shift = 0.5 if problem.sampling == "nearest-exact" or (blends and not problem.align_corners) else 0.0
    return Scale(Runtime(size), Runtime(out), 0, Runtime(step.numerator), Runtime(step.denominator), shift, blends)


def _window_vectors(planner: Planner, scale: Scale, channels: int) -> int:
    """So many hold all the inputs of one vector of outputs. 0 if a gather serves better."""
    lanes = planner.target.lanes
    distance = math.ceil(Fraction(math.ceil((lanes - 1) / channels) * scale.numerator, scale.denominator))
    may_round = scale.out * scale.numerator >= 2**50
    vectors = math.ceil(min(distance + 1 + scale.blends + may_round, scale.size) * channels / lanes)
    return 0 if planner.target.vector_length or vectors > _MAX_WINDOW_VECTORS else vectors


def _add(planner: Planner, x: Tensor, scales: list[Scale], destination: Destination, interleaved: int | None) -> None:
    """Lanes lie along the width, with so many channels interleaved, or else along the channels."""
    lanes, result, terms = planner.target.lanes, destination.tensor, 2 ** sum(scale.blends for scale in scales)
    channels = x.shape[-1] if interleaved is None else interleaved
    sizes = [*result.shape[:2], *(scale.out for scale in scales)]
    cycles = result.size / result.shape[-1] * (6 + math.ceil(result.shape[-1] / lanes) * (2 + terms / 2))
    threads = planner.threads_for(cycles)
    pixels = math.prod(sizes) / (threads * math.ceil(result.size / threads / _TASK_ELEMENTS))
    width = even_block(sizes[-1], min(_TABLE_ENTRIES / (interleaved or 1), pixels), lanes if interleaved else 1)
    blocks = [*box_blocks(sizes[:-1], pixels / width), width]
    side_by_side = max(1, min(4, planner.target.registers // (4 + terms)))
    vectors = _window_vectors(planner, scales[-1], interleaved) if interleaved else side_by_side
    size = result.dtype.itemsize
    has_whole_lines = result.strides[-1] == 1 and not any(step * size % CACHE_LINE for step in result.strides[:-1])
    is_far = result.size * size > _STREAMED_BYTES
    spec = Resampling(
        leading=(Runtime(sizes[0]), Runtime(sizes[1])),
        leading_blocks=(Runtime(blocks[0]), Runtime(blocks[1])),
        scales=tuple(scale._replace(block=Runtime(block)) for scale, block in zip(scales, blocks[2:], strict=True)),
        channels=interleaved or Runtime(channels),
        source=view_of(x, -1),
        epilogue=destination.epilogue(-1),
        vectors=vectors,
        is_short=interleaved is not None and x.shape[-1] < vectors * lanes,
        streams=interleaved is None and is_far and has_whole_lines and can_stream(planner, result),
    )
    along = "channels" if interleaved is None else "width, whose inputs are " + ("permuted" if vectors else "gathered")
    planner.add(
        resample_over_width if interleaved else resample_over_channels,
        spec,
        tasks=count_blocks(sizes, blocks),
        cycles=cycles,
        scratch=spec.table_sizes(lanes, interleaved or 1),  # type: ignore[arg-type]
        description=f"interpolation from {terms} inputs; lanes along the {along}",
    )
