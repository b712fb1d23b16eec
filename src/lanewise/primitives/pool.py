"""Max, average and adaptive average pooling."""

import math
from typing import Any, NamedTuple

from lanewise.core.dtypes import ARITHMETIC, INT8, INT32, UINT8, require
from lanewise.core.layout import channel_order, is_channels_last
from lanewise.core.problems import PoolKind, PoolProblem
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis, Window, integer, is_sequence, make_window, per_axis, spread
from lanewise.kernels.fold import Fold
from lanewise.kernels.window import Divisor
from lanewise.primitives.folding import Measure, plan_reduction
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.sliding import Sliding, drop_idle_axes, plan_over_channels, plan_over_planes

POOLED = (*ARITHMETIC, INT32, INT8, UINT8)
LONGEST_FLOAT32_MEAN = 256  # equal terms round the same way each time, so their error grows linearly


class Pooling(NamedTuple):
    kind: PoolKind
    size: Any
    """Of the kernel, or of the output if the pooling is adaptive."""
    stride: Any = None
    padding: Any = 0
    dilation: Any = 1
    ceil_mode: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check_options(self) -> None:
        """Raises if the options suit no input at all."""
        options = (self.size, self.stride, self.padding, self.dilation)
        self._window(min(3, max(len(option) if is_sequence(option) else 1 for option in options)) or 1)

    def _window(self, rank: int) -> Window:
        kernel = per_axis("kernel_size", self.size, rank)
        stride = kernel if self.stride is None else self.stride
        return make_window(kernel, stride, self.padding, self.dilation, self.ceil_mode)

    def check(self, *tensors: Tensor) -> Outcome:
        (x,) = tensors
        require("x", x.dtype, POOLED)
        if not 3 <= len(x.shape) <= 5:
            raise ValueError(f"x has shape {x.shape}; it must be [batch, channels] and 1 to 3 spatial axes")
        batch, channels, *sizes = x.shape
        if self.kind != "adaptive":
            axes = self._window(len(sizes)).over(sizes)
        elif 0 in sizes:
            raise ValueError(f"x has shape {x.shape}; its spatial axes must not be empty")
        else:
            outs = zip(sizes, spread("output_size", self.size, len(sizes)), strict=True)
            axes = tuple(Axis(size, size if out is None else integer("output_size", out, 0)) for size, out in outs)
        order = channel_order(len(x.shape), is_channels_last(x.shape, x.strides))
        return Outcome(
            PoolProblem(batch, channels, axes, self.kind), (batch, channels, *(a.out for a in axes)), order, x.dtype
        )

    def windows(self, problem: PoolProblem) -> tuple[tuple[Axis, ...], bool]:
        """The axes, less what is cropped from their ends, and whether the windows differ in size."""
        if self.kind == "adaptive":
            axes = tuple(Axis(a.size, a.out, math.ceil(a.size / a.out), max(1, a.size // a.out)) for a in problem.axes)
            return axes, any(axis.size % axis.out for axis in axes)
        # ceil_mode's last window must not see what was cropped.
        sizes = [max(0, axis.size + min(axis.after, 0)) for axis in problem.axes]
        cropped = zip(problem.axes, sizes, strict=True)
        return tuple(axis._replace(size=size, after=axis.size + axis.after - size) for axis, size in cropped), False

    def plan(self, planner: Planner, problem: PoolProblem, destination: Destination, *tensors: Tensor) -> None:
        (x,), (axes, adaptive) = tensors, self.windows(problem)
        over_channels = problem.channels > 1 and is_channels_last(x.shape, x.strides)
        is_global = all(axis.is_global and axis.size == size for axis, size in zip(axes, x.shape[2:], strict=True))
        is_long_mean = self.kind != "max" and x.dtype in ARITHMETIC and math.prod(x.shape[2:]) > LONGEST_FLOAT32_MEAN
        if over_channels and is_global and is_long_mean and not x.scaling:
            # A window would walk the whole image for each few vectors of channels.
            return plan_reduction(planner, Measure("mean"), x, range(2, len(x.shape)), destination)
        if not adaptive:
            x, axes = drop_idle_axes(x.restride((*x.shape[:2], *(axis.size for axis in axes)), x.strides), axes)
        if self.kind == "max":
            job = Sliding("max pooling", x, axes, Fold("max"))
        else:
            job = Sliding("average pooling", x, axes, Fold("sum"), self.divisor(axes, adaptive), adaptive)
            job = job._replace(fold=Fold("sum", wide=job.terms > LONGEST_FLOAT32_MEAN))
        (plan_over_channels if over_channels else plan_over_planes)(planner, job, destination)

    def divisor(self, axes: tuple[Axis, ...], adaptive: bool) -> Divisor:
        if self.kind == "avg_p":
            fits = all(a.overhang[1] <= a.after for a in axes)
            return "window" if fits else "padded input"
        return "input" if adaptive or any(a.is_padded for a in axes) else "window"
