"""Turns a problem into seeded arrays, the calls that compute it, and the right answer."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import lanewise as lw
from lanewise import reference
from lanewise.core.layout import Layout, channel_order, parse_layout
from lanewise.core.problems import (
    ConvProblem,
    LinearProblem,
    MatmulProblem,
    PoolProblem,
    Problem,
    ReorderProblem,
)
from lanewise.core.window import Axis

Array = NDArray[Any]
Stored = Array | lw.Blocked

LAYOUTS = ("nchw", "nhwc")  # channels first and channels last, at any rank
ERROR_BOUND = 1e-5
_ALIGNMENT = 64
_ITEM_BYTES = 4


class Tensor(NamedTuple):
    shape: tuple[int, ...]
    layout: Layout | None = None  # row-major if not given

    @property
    def nbytes(self) -> int:
        return (self.layout.buffer_size(self.shape) if self.layout else math.prod(self.shape)) * _ITEM_BYTES

    def empty(self) -> Stored:
        """Aligned to a cache line, so that timings do not depend on the allocator's luck."""
        layout = self.layout or Layout(tuple(range(len(self.shape))))
        raw = np.empty(self.nbytes + _ALIGNMENT, np.uint8)
        start = -raw.ctypes.data % _ALIGNMENT
        flat = raw[start : start + self.nbytes].view(np.float32)
        if layout.blocks:
            return lw.Blocked(flat, self.shape, layout.tag)
        return flat.reshape([self.shape[axis] for axis in layout.order]).transpose(np.argsort(layout.order))


def memory_of(stored: Stored) -> Array:
    return stored.data if isinstance(stored, lw.Blocked) else stored


@dataclass(frozen=True)
class Recipe:
    """`lw.<function>(*operands, **options)` computes a problem. A layer keeps the later operands."""

    function: str
    layer: str | None
    operands: tuple[Tensor, ...]
    output: Tensor
    options: dict[str, Any] = field(default_factory=dict)
    bound: float = ERROR_BOUND


class Workload:
    """A problem with data. A seed gives the same values in either layout."""

    def __init__(self, problem: Problem, layout: str = "nchw", seed: int = 0) -> None:
        self.problem = problem
        self.recipe = recipe_for(problem, layout)
        require_memory(problem)
        generator = np.random.default_rng(seed)
        self.arrays = tuple(_random_array(operand, generator) for operand in self.recipe.operands)

    @cached_property
    def layer(self) -> Any:
        """None for an operator that has no layer."""
        name = self.recipe.layer
        return name and getattr(lw, name)(*self.arrays[1:], **self.recipe.options)

    def new_output(self) -> Stored:
        """Full of NaN, so that an element that is never written counts as a miss."""
        out = self.recipe.output.empty()
        memory_of(out).fill(np.nan)
        return out

    def function_call(self, out: Stored | None = None) -> Callable[[], Stored]:
        function, arrays = getattr(lw, self.recipe.function), self.arrays
        options = {**self.recipe.options, "out": out}
        return lambda: function(*arrays, **options)

    def prepared_call(self, out: Stored) -> Callable[[], Stored]:
        """The fastest way to fill `out`: the layer, or the function where there is none."""
        if self.layer is None:
            return self.function_call(out)
        layer, x = self.layer, self.arrays[0]
        return lambda: layer(x, out=out)

    def expected(self) -> Array:
        """Of a blocked result, the whole buffer, so that the padding is checked too."""
        if isinstance(self.problem, ReorderProblem):
            (x,), tag = self.arrays, self.problem.destination
            values = reference.from_buffer(x.data, x.shape, x.layout) if isinstance(x, lw.Blocked) else x
            return reference.to_buffer(values, tag) if parse_layout(tag, values.ndim).blocks else values
        result: Array = getattr(reference, self.recipe.function)(*self.arrays, **self.recipe.options)
        return result


def relative_error(stored: Stored, expected: Array) -> float:
    """The largest error over the largest exact output. Infinite if shapes or non-finite values differ."""
    result = memory_of(stored)
    if result.shape != expected.shape:
        return math.inf
    worst = largest = 0.0
    flags: Any = ["buffered", "external_loop", "zerosize_ok"]
    for got, exact in np.nditer([result, expected], flags, op_dtypes=[np.float64] * 2, buffersize=2**16):
        finite = np.isfinite(got) & np.isfinite(exact)
        if not finite.all():
            if not np.array_equal(got[~finite], exact[~finite], equal_nan=True):
                return math.inf
            got, exact = got[finite], exact[finite]
        worst = max(worst, float(np.abs(got - exact).max(initial=0)))
        largest = max(largest, float(np.abs(exact).max(initial=0)))
    if not worst:
        return 0.0
    return worst / largest if largest else math.inf


def recipe_for(problem: Problem, layout: str = "nchw") -> Recipe:
    if layout not in LAYOUTS:
        raise ValueError(f"layout is {layout!r}; use one of {', '.join(LAYOUTS)}")
    return _RECIPES[problem.driver](problem, layout)


def operations(problem: Problem) -> int:
    """Multiply-adds, the taps of all pooling windows, or the elements that a reorder moves."""
    if isinstance(problem, PoolProblem):
        per_axis = (max(a.size, a.out) if problem.kind == "adaptive" else a.out * a.kernel for a in problem.axes)
        return problem.batch * problem.channels * math.prod(per_axis)
    return math.prod(problem.shape) if isinstance(problem, ReorderProblem) else problem.multiply_adds


def require_memory(problem: Problem) -> None:
    recipe = recipe_for(problem)
    # Beside each operand is a packed or reordered copy, and beside the output its float64 reference.
    needed = 2 * sum(operand.nbytes for operand in recipe.operands) + 3 * recipe.output.nbytes
    present = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    if needed > present:
        raise ValueError(
            f"{problem.driver} problem {problem} needs about {needed // 2**30:,} GiB of memory, but this "
            f"machine has {present // 2**30:,} GiB; use a smaller batch or smaller sizes"
        )


def _random_array(tensor: Tensor, generator: np.random.Generator) -> Stored:
    array = tensor.empty()
    if isinstance(array, lw.Blocked):
        array.data[...] = reference.to_buffer(generator.standard_normal(tensor.shape, np.float32), array.layout)
    elif array.flags.c_contiguous:
        generator.standard_normal(dtype=np.float32, out=array)
    else:
        array[...] = generator.standard_normal(tensor.shape, np.float32)
    return array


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
    return Recipe("conv", "Conv", (x, weight, Tensor((problem.out_channels,))), y, options)


def _linear(problem: LinearProblem, layout: str) -> Recipe:
    rows, depth, columns = problem.batch, problem.in_features, problem.out_features
    operands = Tensor((rows, depth)), Tensor((columns, depth)), Tensor((columns,))
    return Recipe("linear", "Linear", operands, Tensor((rows, columns)))


def _matmul(problem: MatmulProblem, layout: str) -> Recipe:
    a, b = problem.a_shape, problem.b_shape
    return Recipe("matmul", None, (Tensor(a), Tensor(b)), Tensor((*problem.batch_shape, a[-2], b[-1])))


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
