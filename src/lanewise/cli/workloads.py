"""Turns a problem into seeded arrays, the calls that compute it, and the right answer."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

import lanewise as lw
from lanewise import reference
from lanewise.api import settings
from lanewise.api.arrays import numpy_dtype
from lanewise.cli.data import Array, Stored, Tensor, converted
from lanewise.cli.scales import Scales
from lanewise.core.dtypes import FLOAT32, FLOAT64, INT32
from lanewise.core.layout import Layout, channel_order, parse_layout
from lanewise.core.problems import (
    ALL_FLOAT32,
    ConvProblem,
    LinearProblem,
    MatmulProblem,
    PoolProblem,
    Problem,
    ReorderProblem,
    Types,
    has_weights,
)
from lanewise.core.window import Axis

LAYOUTS = ("nchw", "nhwc")  # channels first and channels last, at any rank
ERROR_BOUND = 1e-5
_FLOAT64_BOUND = 1e-12
_BFLOAT16_FACTORS_BOUND = 2**-6  # each factor is off by up to 2**-8 of itself
_SPREAD_BEFORE_INTEGERS = 100  # enough for some to saturate
_lw: Any = lw


@dataclass(frozen=True)
class Recipe:
    """`lw.<function>(*operands, **options)` computes a problem. A layer keeps the later operands."""

    function: str
    layer: str | None
    operands: tuple[Tensor, ...]
    output: Tensor
    options: dict[str, Any] = field(default_factory=dict)
    bound: float = ERROR_BOUND
    channel_axis: int | None = None  # of a product's weights: the axis that the result keeps


class Workload:
    """A problem with data. A seed gives the same values in either layout."""

    def __init__(
        self, problem: Problem, layout: str = "nchw", seed: int = 0, types: Types = ALL_FLOAT32, relu: bool = False
    ) -> None:
        self.problem, self.layout, self.types, self.relu = problem, layout, types, relu
        self.recipe = recipe = recipe_for(problem, layout, types)
        require_memory(problem, types)
        generator = np.random.default_rng(seed)
        self.arrays: tuple[Any, ...] = tuple(operand.random(generator) for operand in recipe.operands)
        self.scales = None
        if recipe.channel_axis is not None and types.are_scaled:
            depth = operations(problem) // max(math.prod(recipe.output.shape), 1)
            self.scales = Scales(types, recipe.operands[1].shape, recipe.channel_axis, depth, generator)

    @property
    def arguments(self) -> tuple[Any, ...]:
        """The arrays, with their scales if they have any."""
        return (*self.scales.quantized(*self.arrays[:2]), *self.arrays[2:]) if self.scales else self.arrays

    @property
    def options(self) -> dict[str, Any]:
        options, dtype = dict(self.recipe.options), numpy_dtype(self.types.destination)
        if self.scales and (scale := self.scales.destination):
            quantize = partial(_lw.quantize, dtype=dtype, scale=scale, zero_point=0)
            return options | {"post": lambda y: quantize(lw.relu(y) if self.relu else y)}
        if len({self.types.source, self.types.weights, self.types.destination}) > 1:
            options["dtype"] = dtype
        return options | {"post": lw.relu} if self.relu else options

    @cached_property
    def layer(self) -> Any:
        """None for an operator that has no layer."""
        name = self.recipe.layer
        return name and getattr(lw, name)(*self.arguments[1:], **self.options)

    def new_output(self) -> Stored:
        return self.recipe.output.unwritten()

    def function_call(self, out: Stored | None = None) -> Callable[[], Stored]:
        function, arguments = getattr(lw, self.recipe.function), self.arguments
        options = {**self.options, "out": out}
        if self.scales and self.scales.destination:
            return lambda: function(*arguments, **options).values
        return lambda: function(*arguments, **options)

    def prepared_call(self, out: Stored) -> Callable[[], object]:
        """The fastest way to fill `out`: the layer, or the function where there is none."""
        if self.layer is None:
            return self.function_call(out)
        layer, x = self.layer, self.arguments[0]
        return lambda: layer(x, out=out)

    def expected(self) -> Array:
        """As it would be stored, but for rounding. Of a blocked result, the whole buffer, with its padding."""
        destination = self.types.destination
        if isinstance(self.problem, ReorderProblem):
            (x,), tag = self.arrays, self.problem.destination
            values = reference.from_buffer(x.data, x.shape, x.layout) if isinstance(x, lw.Blocked) else x
            values = converted(values, destination)
            return reference.to_buffer(values, tag) if parse_layout(tag, values.ndim).blocks else values
        arrays = (*self.scales.real(*self.arrays[:2]), *self.arrays[2:]) if self.scales else self.arrays
        result: Array = getattr(reference, self.recipe.function)(*arrays, **self.recipe.options)
        if self.relu:
            np.maximum(result, 0, out=result)
        if self.scales and self.scales.destination:
            result /= self.scales.destination
        return result if destination.kind == "float" else np.clip(result, *destination.integer_range)


def recipe_for(problem: Problem, layout: str = "nchw", types: Types = ALL_FLOAT32) -> Recipe:
    if layout not in LAYOUTS:
        raise ValueError(f"layout is {layout!r}; use one of {', '.join(LAYOUTS)}")
    recipe = _RECIPES[problem.driver](problem, layout)
    source, weights, destination, _ = types
    is_exact = source.kind != "float" and destination == INT32 and recipe.channel_axis is not None
    bias = INT32 if is_exact else FLOAT64 if destination == FLOAT64 else FLOAT32
    x, *others = (t._replace(dtype=dtype) for t, dtype in zip(recipe.operands, (source, weights, bias), strict=False))
    if source.bits > 8 and destination.kind != "float" and not others:
        x = x._replace(spread=_SPREAD_BEFORE_INTEGERS)
    bound = 0 if is_exact else recipe.bound
    if source == destination == FLOAT64:
        bound = min(bound, _FLOAT64_BOUND)
    elif settings.current().precision == "bf16" and has_weights(problem) and source.kind == "float":
        bound = _BFLOAT16_FACTORS_BOUND
    return replace(recipe, operands=(x, *others), output=recipe.output._replace(dtype=destination), bound=bound)


def operations(problem: Problem) -> int:
    """Multiply-adds, the taps of all pooling windows, or the elements that a reorder moves."""
    if isinstance(problem, PoolProblem):
        per_axis = (max(a.size, a.out) if problem.kind == "adaptive" else a.out * a.kernel for a in problem.axes)
        return problem.batch * problem.channels * math.prod(per_axis)
    return math.prod(problem.shape) if isinstance(problem, ReorderProblem) else problem.multiply_adds


def require_memory(problem: Problem, types: Types) -> None:
    recipe = recipe_for(problem, types=types)
    # Beside each operand is a packed or reordered copy, and beside the output its float64 reference.
    needed = 2 * sum(operand.nbytes for operand in recipe.operands) + 12 * math.prod(recipe.output.shape)
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise ValueError(
            f"{problem.driver} problem {problem} needs about {needed // 2**30:,} GiB of memory, but this "
            f"machine has {present // 2**30:,} GiB; use a smaller batch or smaller sizes"
        )


def _images(problem: ConvProblem | PoolProblem, channels: tuple[int, int], layout: str) -> tuple[Tensor, Tensor]:
    """The input and the output."""
    order = Layout(channel_order(2 + len(problem.axes), layout == "nhwc"))
    return (
        Tensor((problem.batch, channels[0], *(axis.size for axis in problem.axes)), order),
        Tensor((problem.batch, channels[1], *(axis.out for axis in problem.axes)), order),
    )


def _window_options(axes: tuple[Axis, ...]) -> dict[str, Any]:
    return {
        "stride": tuple(axis.stride for axis in axes),
        "padding": tuple(map(_padding, axes)),
        "dilation": tuple(axis.dilation for axis in axes),
    }


def _padding(axis: Axis) -> int | tuple[int, int]:
    """One number, as a user would write it, wherever that gives the same windows."""
    is_symmetric = axis.before >= 0 and 0 <= axis.before - axis.after < axis.stride
    return axis.before if is_symmetric else (axis.before, axis.after)


def _conv(problem: ConvProblem, layout: str) -> Recipe:
    x, y = _images(problem, (problem.in_channels, problem.out_channels), layout)
    kernel = (axis.kernel for axis in problem.axes)
    weight = Tensor((problem.out_channels, problem.in_channels // problem.groups, *kernel))
    options = {**_window_options(problem.axes), "groups": problem.groups}
    return Recipe("conv", "Conv", (x, weight, Tensor((problem.out_channels,))), y, options, channel_axis=0)


def _linear(problem: LinearProblem, layout: str) -> Recipe:
    rows, depth, columns = problem.batch, problem.in_features, problem.out_features
    operands = Tensor((rows, depth)), Tensor((columns, depth)), Tensor((columns,))
    return Recipe("linear", "Linear", operands, Tensor((rows, columns)), channel_axis=0)


def _matmul(problem: MatmulProblem, layout: str) -> Recipe:
    a, b = problem.a_shape, problem.b_shape
    return Recipe("matmul", None, (Tensor(a), Tensor(b)), Tensor((*problem.batch_shape, a[-2], b[-1])), channel_axis=-1)


def _pool(problem: PoolProblem, layout: str) -> Recipe:
    x, y = _images(problem, (problem.channels, problem.channels), layout)
    if problem.kind == "adaptive":
        return Recipe("adaptive_avg_pool", None, (x,), y, {"output_size": y.shape[2:]})
    options = {"kernel_size": tuple(axis.kernel for axis in problem.axes), **_window_options(problem.axes)}
    if problem.kind == "max":
        return Recipe("max_pool", "MaxPool", (x,), y, options, bound=0)
    return Recipe("avg_pool", "AvgPool", (x,), y, {**options, "count_include_pad": problem.kind == "avg_p"})


def _reorder(problem: ReorderProblem, layout: str) -> Recipe:
    shape = problem.shape
    x, y = (Tensor(shape, parse_layout(tag, len(shape))) for tag in (problem.source, problem.destination))
    return Recipe("reorder", None, (x,), y, {"layout": problem.destination}, bound=0)


_RECIPES: dict[str, Callable[[Any, str], Recipe]] = {
    "conv": _conv,
    "ip": _linear,
    "matmul": _matmul,
    "pool": _pool,
    "reorder": _reorder,
}
