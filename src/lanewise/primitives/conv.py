"""Convolution: checks the arguments, and picks the kernel whose lanes the shape fills best."""

import math
from typing import Any, NamedTuple

from lanewise.core.dtypes import require
from lanewise.core.layout import channel_order, is_channels_last
from lanewise.core.problems import ConvProblem
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis, Window, integer, make_window
from lanewise.kernels.fold import LONGEST_FLOAT32_SUM, Fold
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.product import plan_product
from lanewise.primitives.product_blocking import LONGEST_OUTER_KERNEL
from lanewise.primitives.quantized import ResultAxes
from lanewise.primitives.sliding import (
    Sliding,
    drop_idle_axes,
    plan_over_channels,
    plan_over_planes,
    suits_width_lanes,
)
from lanewise.primitives.staging import in_order, usable
from lanewise.primitives.winograd import try_winograd
from lanewise.primitives.words import FACTORS, choose_words, product_dtype

_SHORT_SUM = 32
_FEW_CHANNELS = 4
_EXACT_INTEGER_SUM = 2**24 // 255**2  # products of bytes that float32 adds without rounding


class Convolution(NamedTuple):
    stride: Any
    padding: Any
    dilation: Any
    groups: Any

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "weight")

    def check_weight(self, weight: Tensor) -> Window:
        require("weight", weight.dtype, FACTORS)
        if not 3 <= len(weight.shape) <= 5 or 0 in weight.shape[2:]:
            raise ValueError(
                f"weight has shape {weight.shape}; it must be [out_channels, in_channels / groups] "
                "and 1 to 3 kernel sizes, each at least 1"
            )
        if weight.shape[0] % integer("groups", self.groups):
            raise ValueError(f"groups is {self.groups}; it must divide weight's {weight.shape[0]} output channels")
        return make_window(weight.shape[2:], self.stride, self.padding, self.dilation)

    def check(self, *tensors: Tensor) -> Outcome:
        x, weight = tensors
        window = self.check_weight(weight)
        dtype = product_dtype(self.names, x, weight, math.prod(weight.shape[1:]))
        if len(x.shape) != len(weight.shape):
            raise ValueError(
                f"x has shape {x.shape}, but weight {weight.shape} needs {len(weight.shape)} axes: "
                f"batch, channels and {len(weight.shape) - 2} spatial"
            )
        batch, channels, *sizes = x.shape
        if channels != weight.shape[1] * self.groups:
            hint = "; pass a channels-last buffer with its channel axis moved to 1, as a view"
            raise ValueError(
                f"x {x.shape} has {channels} channels, but weight {weight.shape} with groups={self.groups} "
                f"needs {weight.shape[1] * self.groups}{hint * (sizes[-1] == weight.shape[1] * self.groups)}"
            )
        problem = ConvProblem(batch, channels, weight.shape[0], self.groups, window.over(sizes))
        order = channel_order(len(x.shape), is_channels_last(x.shape, x.strides))
        return Outcome(
            problem,
            (batch, weight.shape[0], *(axis.out for axis in problem.axes)),
            order,
            dtype,
            bias_axis=1,
        )

    def result_axes(self, x: Tensor, weight: Tensor) -> tuple[ResultAxes, ResultAxes]:
        rank = len(x.shape)
        return (-rank, *[None] * (rank - 1)), (1 - rank, *[None] * (rank - 1))

    def plan(self, planner: Planner, problem: ConvProblem, destination: Destination, *tensors: Tensor) -> None:
        x, weight = tensors
        rank, lanes, channels_last = len(x.shape), planner.target.lanes, is_channels_last(x.shape, x.strides)
        if not weight.can_merge(2, rank) or 1 not in map(abs, weight.strides):
            weight = in_order(planner, weight, tuple(range(rank)), expand=range(2, rank))
        weight = weight.merge(2, rank)
        (_, group_in, taps), group_out = weight.shape, problem.out_channels // problem.groups
        fold = Fold(
            "dot", wide=group_in * taps > (LONGEST_FLOAT32_SUM if x.dtype.kind == "float" else _EXACT_INTEGER_SUM)
        )
        job = Sliding("convolution", *drop_idle_axes(x, problem.axes), fold, None, False, weight, group_in, group_out)

        if group_out < lanes and group_in > 0:  # one group's output channels would leave lanes empty
            if channels_last and problem.groups > 1 and lanes % group_out == 0 and group_in <= group_out:
                return plan_over_channels(planner, job, destination)
            has_planes = not channels_last or problem.in_channels == problem.out_channels == 1
            fills_more = _fill(job.axes[-1].out, lanes) > _fill(group_out, lanes)
            is_product = (_is_matrix(job) and group_in > 1) or (fold.wide and group_in >= lanes)
            if has_planes and fills_more and not is_product and suits_width_lanes(job.axes[-1], lanes):
                return plan_over_planes(planner, job, destination)
        if (
            not (channels_last or _writes_channels(destination))
            and _repays_no_transpose(job, lanes)
            and not choose_words(planner, x, weight.transpose(0, 2, 1))
        ):
            return plan_over_planes(planner, job, destination)
        _plan_contraction(planner, job, weight, destination, channels_last)


def _writes_channels(destination: Destination) -> bool:
    return destination.tensor.shape[1] > 1 and destination.tensor.strides[1] == 1


def _overlaps(axis: Axis) -> bool:
    return axis.dilation == 1 and axis.stride < axis.kernel and not axis.is_transposed


def _fill(size: int, lanes: int) -> float:
    return size / math.ceil(size / lanes) / lanes


def _repays_no_transpose(job: Sliding, lanes: int) -> bool:
    """A channels-first sum so short that transposing its results would take longer."""
    last = job.axes[-1]
    is_plain = last.stride == 1 and last.kernel > 1 and not last.is_transposed and job.x.strides[-1] == 1
    fills = _fill(last.out, lanes) > 0.85 and job.group_out % 4 == 0
    return is_plain and fills and 0 < job.terms <= _SHORT_SUM and suits_width_lanes(last, lanes)


def _is_matrix(job: Sliding) -> bool:
    """Each image is a matrix of channels by pixels, which the weights multiply from the left."""
    pixels = job.x.shape[-1]
    return job.axes == (Axis(pixels, pixels),) and job.x.strides[-1] == 1


def _plan_contraction(
    planner: Planner, job: Sliding, weight: Tensor, destination: Destination, channels_last: bool
) -> None:
    result, lanes, groups = destination.tensor, planner.target.lanes, weight.shape[0] // job.group_out
    rank, pixels = len(result.shape), math.prod(result.shape[2:])
    x, weight = job.x.split(1, groups, job.group_in), weight.split(0, groups, job.group_out)
    writes_channels = pixels == 1 or (channels_last and result.strides[-1] != 1)
    writes_channels |= _writes_channels(destination)
    order, lane_axis = channel_order(rank, writes_channels), 1 if writes_channels else 2
    # Lanes along the channels would need the input and the result transposed.
    transposing = 1 + 8 / max(job.group_in, 1) + 4 / job.group_out
    prefers_pixels = not writes_channels and _fill(pixels, lanes) > _fill(job.group_out, lanes) / transposing
    with usable(planner, destination, order, range(2, rank), lane_axis) as flat:
        written = flat.view(lambda tensor: tensor.split(1, groups, job.group_out))
        if prefers_pixels and _is_matrix(job) and not choose_words(planner, x, weight.transpose(0, 1, 3, 2)):
            _plan_channels_by_pixels(planner, x, weight, written)
        else:
            _plan_pixels_by_channels(planner, x, job.axes, weight, written)


def _plan_channels_by_pixels(planner: Planner, x: Tensor, weight: Tensor, destination: Destination) -> None:
    """`x` and the destination are [image, group, channel, pixel], and `weight` is [group, output, input, 1]."""
    groups, outputs, inputs, _ = weight.shape
    plan_product(
        planner,
        weight.merge(2, 4).insert(1).broadcast((x.shape[0], groups, 1, outputs, inputs)),
        [Axis(outputs, outputs)],
        x.transpose(0, 1, 3, 2).insert(3),
        destination.view(lambda tensor: tensor.insert(2)),
        fixed_depth=True,
        fixed_columns=False,
        name="1×1 convolution, output channels by pixels",
    )


def _plan_pixels_by_channels(
    planner: Planner, x: Tensor, axes: tuple[Axis, ...], weight: Tensor, destination: Destination
) -> None:
    """`x` is [image, group, channel, spatial…], and `weight` is [group, output, input, tap]."""
    (_, outputs, inputs, taps), lanes, spatial = weight.shape, planner.target.lanes, range(3, len(x.shape))
    a, b = x.transpose(1, 0, *spatial, 2), weight.transpose(0, 1, 3, 2)
    written = destination.view(lambda tensor: tensor.transpose(1, 0, 3, 2))
    is_planned, reason = try_winograd(planner, a, axes, b, written)
    if is_planned:
        return
    is_stem = 1 < inputs <= _FEW_CHANNELS and outputs >= 2 * lanes and a.strides[-2] == 1 == written.tensor.strides[-1]
    wants_dot = (outputs < lanes and axes[-1].kernel >= lanes // 2) or taps > LONGEST_OUTER_KERNEL
    if wants_dot and inputs > 1 and x.strides[-1] == 1 != x.strides[2]:
        # Terms lie side by side only along the width, so the channels become one more axis of the window.
        a, axes = x.transpose(1, 0, 2, *spatial).insert(len(x.shape)), (Axis(inputs, 1, inputs), *axes)
        b = in_order(planner, weight, (0, 1, 2, 3), expand=(2, 3)).merge(2, 4).insert(3)
    elif is_stem and _overlaps(axes[-1]):
        a = in_order(planner, a, tuple(range(len(a.shape))))  # the taps along the width then make one long run
    name = "direct convolution, pixels by output channels" + reason
    plan_product(planner, a, axes, b, written, fixed_depth=True, fixed_columns=True, name=name)
