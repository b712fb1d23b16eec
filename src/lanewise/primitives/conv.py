"""Convolution: checks the arguments, and picks the kernel whose lanes the shape fills best."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from lanewise.core.layout import channel_order, is_channels_last
from lanewise.core.problems import ConvProblem
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis, Window, integer, make_window
from lanewise.kernels.fold import Fold
from lanewise.primitives._tune import TUNE
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.product import plan_product
from lanewise.primitives.product_blocking import LONGEST_FLOAT32_SUM
from lanewise.primitives.sliding import (
    Sliding,
    drop_idle_axes,
    plan_over_channels,
    plan_over_planes,
    suits_width_lanes,
)
from lanewise.primitives.staging import in_order, usable


class Convolution(NamedTuple):
    stride: Any
    padding: Any
    dilation: Any
    groups: Any

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "weight")

    def check_weight(self, weight: Tensor) -> Window:
        if not 3 <= len(weight.shape) <= 5 or 0 in weight.shape[2:]:
            raise ValueError(
                f"weight has shape {weight.shape}; it must be [out_channels, in_channels / groups] "
                "and 1 to 3 kernel sizes, each at least 1"
            )
        if weight.shape[0] % integer("groups", self.groups):
            raise ValueError(
                f"groups is {self.groups}; it must divide weight's {weight.shape[0]} output channels"
            )
        return make_window(weight.shape[2:], self.stride, self.padding, self.dilation)

    def check(self, *tensors: Tensor) -> Outcome:
        x, weight = tensors
        window = self.check_weight(weight)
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
            problem, (batch, weight.shape[0], *(axis.out for axis in problem.axes)), order, bias_axis=1
        )

    def plan(
        self, planner: Planner, problem: ConvProblem, destination: Destination, *tensors: Tensor
    ) -> None:
        x, weight = tensors
        rank, lanes = len(x.shape), planner.target.lanes
        channels_last = is_channels_last(x.shape, x.strides)
        if not weight.can_merge(2, rank) or 1 not in weight.strides:
            weight = in_order(planner, weight, tuple(range(rank)), expand=range(2, rank))
        weight = weight.merge(2, rank)
        (_, group_in, taps), group_out = weight.shape, problem.out_channels // problem.groups
        x, axes = drop_idle_axes(x, problem.axes)
        fold, last = Fold("sum", wide=group_in * taps > LONGEST_FLOAT32_SUM), axes[-1]
        job = Sliding("convolution", x, axes, fold, weights=weight, group_in=group_in, group_out=group_out)

        is_narrow = group_out < lanes and 0 < group_in
        width_fill = last.out / math.ceil(last.out / lanes) / lanes
        if channels_last and problem.in_channels > 1:
            if is_narrow and problem.groups > 1 and lanes % group_out == 0 and group_in <= group_out:
                return plan_over_channels(planner, job, destination)
        elif is_narrow and suits_width_lanes(last, lanes) and width_fill > group_out / lanes:
            if not channels_last or group_out == 1:
                if taps > 1 or last.out != last.size or group_in == 1:
                    return plan_over_planes(planner, job, destination)
        _plan_contraction(planner, job, destination, problem.groups, channels_last, width_fill)


def _plan_contraction(
    planner: Planner,
    job: Sliding,
    destination: Destination,
    groups: int,
    channels_last: bool,
    width_fill: float,
) -> None:
    assert job.weights
    result, axes, lanes = destination.tensor, job.axes, planner.target.lanes
    rank, last = len(result.shape), axes[-1]
    x = job.x.split(1, groups, job.group_in)  # image, group, channel, spatial…
    weight = job.weights.split(0, groups, job.group_out)  # group, output, input, tap
    spatial = range(3, len(x.shape))
    writes_channels = result.shape[1] > 1 and (result.strides[1] == 1 or math.prod(result.shape[2:]) == 1)
    writes_channels |= channels_last and result.strides[-1] != 1
    order = channel_order(rank, writes_channels)
    with usable(planner, destination, order, range(2, rank), 1 if writes_channels else 2) as destination:
        destination = destination.view(
            lambda t: t.split(1, groups, job.group_out)
        )  # image, group, output, pixel
        is_matrix = axes == (Axis(last.size, last.size),) and x.strides[-1] == 1 and not writes_channels
        channel_fill = job.group_out / math.ceil(job.group_out / lanes) / lanes
        if is_matrix and width_fill > channel_fill * job.group_in / (job.group_in + TUNE("sw", 16)):
            # Each image is a matrix of channels by pixels, which the weights multiply from the left.
            a = weight.merge(2, 4).insert(1).broadcast((x.shape[0], groups, 1, job.group_out, job.group_in))
            b = x.transpose(0, 1, 3, 2).insert(3)
            rows, written = [Axis(job.group_out, job.group_out)], destination.view(lambda t: t.insert(2))
            name = "1×1 convolution, output channels by pixels"
            return plan_product(
                planner, a, rows, b, written, fixed_depth=True, fixed_columns=False, name=name
            )

        a, b = x.transpose(1, 0, *spatial, 2), weight.transpose(0, 1, 3, 2)
        wants_dot = job.group_out < lanes and last.kernel >= lanes // 2 or b.shape[2] > LONGEST_FLOAT32_SUM
        if wants_dot and x.strides[2] != 1 and x.strides[-1] == 1 and job.group_in > 1:
            # Terms lie side by side only along the width, so the channels become one more axis of the window.
            a = x.transpose(1, 0, 2, *spatial).insert(len(x.shape))
            b = in_order(planner, weight, (0, 1, 2, 3), expand=(2, 3)).merge(2, 4).insert(3)
            axes = (Axis(job.group_in, 1, job.group_in), *axes)
        written = destination.view(lambda t: t.transpose(1, 0, 3, 2))
        name = "direct convolution, pixels by output channels"
        plan_product(planner, a, axes, b, written, fixed_depth=True, fixed_columns=True, name=name)
