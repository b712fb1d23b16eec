"""Transposed convolution: checks the arguments, and picks a kernel. Each walks the output by phases."""

import itertools
import math
from functools import partial
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.dtypes import ARITHMETIC, promote, require
from lanewise.core.layout import channel_order, is_channels_last
from lanewise.core.problems import ConvProblem
from lanewise.core.resampling_problems import DeconvProblem
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis, Window, integer, make_window, spread
from lanewise.kernels.fold import LONGEST_FLOAT32_SUM, Fold
from lanewise.kernels.overlap_add import OverlapAdd, overlap_add
from lanewise.primitives.conv import Convolution
from lanewise.primitives.planner import (
    Destination,
    Outcome,
    Planner,
    box_blocks,
    count_blocks,
    even_block,
    sweep_of,
    view_of,
)
from lanewise.primitives.product import plan_product
from lanewise.primitives.product_blocking import outer_tile_shape
from lanewise.primitives.sliding import Sliding, plan_over_channels
from lanewise.primitives.staging import in_order, usable

_NAME = "transposed convolution by output phases"
_MAX_UNROLLED_WIDTH = 64  # of a kernel, and of a stride
_MAX_PLANNED_PHASES = 9
_MAX_HALO = 1024
_FEW_PIXELS = 256
_LINE_ELEMENTS = 6144  # of all a task's lines, which should stay in the nearest cache
_TASK_CYCLES = 20_000


class TransposedConvolution(NamedTuple):
    stride: Any
    padding: Any
    output_padding: Any
    dilation: Any
    groups: Any

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "weight")

    def check_weight(self, weight: Tensor) -> tuple[Window, tuple[int, ...]]:
        """Gives the window, and the output padding along each axis."""
        require("weight", weight.dtype, ARITHMETIC)
        if not 3 <= len(weight.shape) <= 5 or 0 in weight.shape[2:]:
            raise ValueError(
                f"weight has shape {weight.shape}; it must be [in_channels, out_channels / groups] "
                "and 1 to 3 kernel sizes, each at least 1"
            )
        if weight.shape[0] % integer("groups", self.groups):
            raise ValueError(f"groups is {self.groups}; it must divide weight's {weight.shape[0]} input channels")
        window = make_window(weight.shape[2:], self.stride, self.padding, self.dilation)
        extras = spread("output_padding", self.output_padding, len(window.kernel))
        for extra, stride, dilation in zip(extras, window.stride, window.dilation, strict=True):
            if integer("output_padding", extra, least=0) >= max(stride, dilation):
                raise ValueError(
                    f"output_padding is {extra}; it must be less than the stride, {stride}, or the dilation, {dilation}"
                )
        return window, extras

    def check(self, *tensors: Tensor) -> Outcome:
        x, weight = tensors
        window, extras = self.check_weight(weight)
        require("x", x.dtype, ARITHMETIC)
        if len(x.shape) != len(weight.shape) or x.shape[1] != weight.shape[0]:
            raise ValueError(
                f"x has shape {x.shape}, but weight {weight.shape} needs a batch axis, "
                f"{weight.shape[0]} channels and {len(weight.shape) - 2} spatial axes"
            )
        batch, channels, *sizes = x.shape
        axes = tuple(_axis(window, index, size, extras[index]) for index, size in enumerate(sizes))
        problem = DeconvProblem(batch, channels, weight.shape[1] * self.groups, self.groups, axes)
        order = channel_order(len(x.shape), is_channels_last(x.shape, x.strides))
        shape = (batch, problem.out_channels, *(axis.out for axis in axes))
        return Outcome(problem, shape, order, promote([x.dtype, weight.dtype]), bias_axis=1)

    def plan(self, planner: Planner, problem: DeconvProblem, destination: Destination, *tensors: Tensor) -> None:
        x, weight = tensors
        rank, lanes, groups, axes = len(x.shape), planner.target.lanes, problem.groups, problem.axes
        group_in, group_out = problem.in_channels // groups, weight.shape[1]
        if not weight.can_merge(2, rank):
            weight = in_order(planner, weight, tuple(range(rank)), expand=range(2, rank))
        weight = weight.merge(2, rank).split(0, groups, group_in).transpose(0, 2, 1, 3)  # group, output, input, tap
        # Reversing the weights is one more copy of them, which few pixels would not repay.
        is_brief = (
            not planner.is_constant(weight) and group_out >= lanes and math.prod(x.shape[2:]) * x.shape[0] < _FEW_PIXELS
        )
        if all(axis.stride == 1 for axis in axes) and weight.can_merge(0, 2) and not is_brief:
            return _plan_as_convolution(planner, problem, x, weight.merge(0, 2), destination)

        if group_out == 1 and _has_whole_frames(axes, lanes):
            return _plan_frames(planner, x, axes[0], weight, destination)

        channels_last = is_channels_last(x.shape, x.strides) and problem.out_channels * problem.in_channels > 1
        terms = group_in * math.prod(math.ceil(axis.kernel / axis.phases) for axis in axes)
        if group_out < lanes and group_in > 0:  # one group's output channels would leave lanes empty
            if channels_last and groups > 1 and lanes % group_out == 0 and group_in <= group_out:
                merged = weight if weight.can_merge(0, 2) else in_order(planner, weight, (0, 1, 2, 3), expand=(0, 1))
                fold = Fold("dot", wide=terms > LONGEST_FLOAT32_SUM)
                job = Sliding(_NAME, x, axes, fold, None, False, merged.merge(0, 2), group_in, group_out)
                return (_plan_each_phase if _has_few_phases(axes) else plan_over_channels)(planner, job, destination)
            if not channels_last and _suits_overlap_add(axes, group_in, group_out):
                return _plan_overlap_add(planner, x, axes, weight, destination)
            if 2 * group_out < lanes <= group_in and x.strides[1] != 1:  # so that lanes can lie along the channels
                x = in_order(planner, x, channel_order(rank, True), expand=[1])
        _plan_contraction(planner, x, axes, weight, destination)


def _axis(window: Window, index: int, size: int, extra: int) -> Axis:
    axis = Axis(size, 0, window.kernel[index], window.stride[index], window.dilation[index], is_transposed=True)
    whole = (size - 1) * axis.stride + axis.extent + extra
    if window.padding is None:
        before, out = max(whole - size * axis.stride, 0) // 2, size * axis.stride
    else:
        before, out = window.padding[index][0], whole - sum(window.padding[index])
    if out < 1:
        raise ValueError(f"the result would have size {out} along spatial axis {index}; use less padding or a larger x")
    return axis._replace(out=out, before=before, after=whole - extra - before - out)


def _with_kernel_axes(weight: Tensor, axes: tuple[Axis, ...]) -> Tensor:
    """From [output, input, tap]."""
    for index, axis in enumerate(axes[:-1], 2):
        weight = weight.split(index, axis.kernel, weight.shape[index] // axis.kernel)
    return weight


def _plan_as_convolution(
    planner: Planner, problem: DeconvProblem, x: Tensor, weight: Tensor, destination: Destination
) -> None:
    """With a stride of 1 there is one phase, whose kernel is the whole one, reversed."""
    weight = _with_kernel_axes(weight.narrow(2, weight.shape[2] - 1, weight.shape[2], step=-1), problem.axes)
    axes = tuple(
        axis._replace(before=axis.extent - 1 - axis.before, after=axis.extent - 1 - axis.after, is_transposed=False)
        for axis in problem.axes
    )
    direct = ConvProblem(problem.batch, problem.in_channels, problem.out_channels, problem.groups, axes)
    Convolution(1, 0, 1, problem.groups).plan(planner, direct, destination, x, weight)


def _plan_contraction(
    planner: Planner, x: Tensor, axes: tuple[Axis, ...], weight: Tensor, destination: Destination
) -> None:
    (groups, group_out, group_in, _), result, rank = weight.shape, destination.tensor, len(x.shape)
    writes_channels = result.shape[1] > 1 and abs(result.strides[1]) < abs(result.strides[-1])
    writes_channels |= math.prod(result.shape[2:]) == 1
    order, lane_axis = channel_order(rank, writes_channels), 1 if writes_channels else 2
    with usable(planner, destination, order, range(2, rank), lane_axis) as flat:
        plan_product(
            planner,
            x.split(1, groups, group_in).transpose(1, 0, *range(3, rank + 1), 2),
            axes,
            weight.transpose(0, 1, 3, 2),
            flat.view(lambda tensor: tensor.split(1, groups, group_out).transpose(1, 0, 3, 2)),
            fixed_depth=True,
            fixed_columns=True,
            name=f"{_NAME}, pixels by output channels",
        )


def _has_whole_frames(axes: tuple[Axis, ...], lanes: int) -> bool:
    axis = axes[0]
    return len(axes) == 1 and axis.dilation == 1 and axis.stride >= lanes and axis.kernel % axis.stride == 0


def _plan_frames(planner: Planner, x: Tensor, axis: Axis, weight: Tensor, destination: Destination) -> None:
    """As in an inverse STFT, a stride's outputs share their inputs, and so are the columns of one row."""
    (groups, _, group_in, _), stride, end = weight.shape, axis.stride, axis.before + axis.out
    a = x.split(1, groups, group_in).transpose(1, 0, 3, 2)
    b = weight.merge(0, 2).split(2, axis.kernel // stride, stride).transpose(0, 3, 2, 1)
    whole_start = min(axis.before + -axis.before % stride, end)
    with usable(planner, destination, (0, 1, 2), range(2, 3), 2) as written:
        # The padding may crop the first and the last row.
        for start, stop in itertools.pairwise(
            sorted({axis.before, whole_start, max(end - end % stride, whole_start), end})
        ):
            columns = min(stop - start, stride)
            rows = Axis(axis.size, (stop - start) // columns, b.shape[2], before=start // stride, is_transposed=True)
            parts = [tensor.narrow(2, start - axis.before, stop - start) for tensor in written.tensors]
            plan_product(
                planner,
                a,
                [rows],
                b.narrow(1, start % stride, columns),
                written.with_tensors([part.split(2, rows.out, columns).transpose(1, 0, 2, 3) for part in parts]),
                fixed_depth=True,
                fixed_columns=True,
                name=f"{_NAME}, input pixels by phases",
            )


def _has_few_phases(axes: tuple[Axis, ...]) -> bool:
    is_regular = all(axis.dilation == 1 and axes[0].stride == axis.stride <= axis.kernel for axis in axes)
    return is_regular and axes[0].stride ** len(axes) <= _MAX_PLANNED_PHASES


def _plan_each_phase(planner: Planner, job: Sliding, destination: Destination) -> None:
    """As a convolution of its own, whose tiles reuse their inputs. A phase has too few taps to repay walking them."""
    assert job.weights
    rank, stride, outs = len(job.x.shape), job.axes[0].stride, destination.tensor.shape[2:]
    kernels = _with_kernel_axes(job.weights, job.axes)
    with usable(planner, destination, channel_order(rank, True), range(2, rank), 1) as flat:
        for firsts in itertools.product(*(range(min(stride, out)) for out in outs)):
            weights, axes, start = kernels, [], 0
            for index, (axis, first) in enumerate(zip(job.axes, firsts, strict=True), 2):
                last_input, first_tap = divmod(first + axis.before, stride)
                taps = range(first_tap, axis.kernel, stride)
                weights = weights.narrow(index, taps[-1], len(taps), step=-stride)
                out, before = len(range(first, axis.out, stride)), len(taps) - 1 - last_input
                axes.append(Axis(axis.size, out, len(taps), before=before, after=out - axis.size + last_input))
                start = start * axis.out + first
            weights = in_order(planner, weights, (*range(2, rank), 1, 0), expand=range(rank), dtype=planner.real)
            phase = job._replace(axes=tuple(axes), weights=weights.merge(2, rank), whole_sizes=outs)
            pixels = partial(Tensor.narrow, axis=2, start=start, size=math.prod(a.out for a in axes), step=stride)
            plan_over_channels(planner, phase, flat.view(pixels))


def _suits_overlap_add(axes: tuple[Axis, ...], group_in: int, group_out: int) -> bool:
    *others, last = axes
    terms = group_in * math.prod(math.ceil(axis.kernel / axis.phases) for axis in others)
    is_compact = max(last.kernel, last.stride) <= _MAX_UNROLLED_WIDTH and last.extent <= _MAX_HALO * last.stride
    return is_compact and terms <= LONGEST_FLOAT32_SUM and last.size > group_out


def _plan_overlap_add(
    planner: Planner, x: Tensor, axes: tuple[Axis, ...], weight: Tensor, destination: Destination
) -> None:
    (groups, group_out, group_in, taps), target, (*others, last) = weight.shape, planner.target, axes
    lanes, lines, rank = target.lanes, group_out * last.kernel, len(x.shape)
    if x.strides[-1] != 1:
        x = in_order(planner, x, tuple(range(rank)), expand=[rank - 1])
    if weight.dtype != planner.real:
        weight = in_order(planner, weight, (0, 2, 1, 3), dtype=planner.real)
    tallest, vectors = outer_tile_shape(min(max(last.size // lanes, 1), target.tile_vectors) * lanes, target)
    # A block's inputs, with the halo that it shares with its neighbours, fill whole tiles.
    halo, tile = math.ceil((last.extent - 1) / last.stride), vectors * lanes
    inputs = tile * math.ceil(max(_LINE_ELEMENTS / max(lines, group_in / 8), 4 * halo) / tile)
    width = min(inputs - halo, math.ceil(last.out / last.stride)) * last.stride
    products = group_in * group_out * taps / math.prod(axis.stride for axis in axes)
    row_cycles = 60 * group_out + math.ceil(width / lanes) * (products / 2 + 4 * group_out)
    rows = _TASK_CYCLES / row_cycles
    blocks = [*box_blocks([axis.out for axis in others], rows), width]
    group_block = even_block(groups, rows / math.prod(blocks[:-1]))
    *sweeps, along = map(sweep_of, axes, blocks)
    spec = OverlapAdd(
        images=Runtime(x.shape[0]),
        groups=Runtime(groups),
        group_block=Runtime(group_block),
        group_in=group_in,
        group_out=group_out,
        sweeps=(*sweeps, along._replace(before=last.before)),
        source=view_of(x.split(1, groups, group_in), -1),
        weights=view_of(weight, -1),
        epilogue=destination.view(lambda tensor: tensor.split(1, groups, group_out)).epilogue(-1),
        tile_rows=math.ceil(lines / math.ceil(lines / (tallest - 1))),  # the shuffles' constants take registers
        vectors=vectors,
    )
    planner.add(
        overlap_add,
        spec,
        tasks=x.shape[0] * count_blocks([groups, *(axis.out for axis in axes)], [group_block, *blocks]),
        cycles=destination.tensor.size / group_out / width * row_cycles,
        scratch=spec.scratch_sizes(lanes, planner.real.itemsize),  # type: ignore[arg-type]
        description=f"{_NAME}; lanes along the width, since a group has few outputs; tile {spec.tile_rows}×{tile}",
    )
