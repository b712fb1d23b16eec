"""Turns a problem into seeded arrays, the calls that compute it, and the right answer."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.api import settings
from lanewise.api.arrays import numpy_dtype
from lanewise.cli.data import Array, Stored, converted
from lanewise.cli.drivers import DRIVERS
from lanewise.cli.drivers.driver import Recipe
from lanewise.cli.scales import Scales
from lanewise.core.dtypes import ARITHMETIC, BFLOAT16, FLOAT32, FLOAT64, INT32, DType
from lanewise.core.problems import (
    ALL_FLOAT32,
    Problem,
    ReorderProblem,
    Types,
)
from lanewise.core.resampling_problems import ConcatProblem, ShuffleProblem

LAYOUTS = ("nchw", "nhwc")  # channels first and channels last, at any rank
_FLOAT64_BOUND = 1e-12
_SPREAD_BEFORE_INTEGERS = 100  # enough for some to saturate


class Workload:
    """A problem with data. A seed gives the same values in either layout."""

    def __init__(
        self, problem: Problem, layout: str = "nchw", seed: int = 0, types: Types = ALL_FLOAT32, relu: bool = False
    ) -> None:
        self.problem, self.layout, self.types, self.relu = problem, layout, types, relu
        self.recipe = recipe = recipe_for(problem, layout, types)
        require_memory(problem, types)
        generator = np.random.default_rng(seed)
        self.arrays: tuple[Any, ...] = tuple(operand.random(generator) for operand in recipe.inputs)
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
            quantize = partial(lw.quantize, dtype=dtype, scale=scale, zero_point=0)
            return options | {"post": lambda y: quantize(lw.relu(y) if self.relu else y)}
        is_plain = len(set(self.types[:3])) == 1 and self.types.source in ARITHMETIC
        if self.recipe.needs_dtype or not is_plain:
            options["dtype"] = dtype
        return options | {"post": lw.relu} if self.relu else options

    @cached_property
    def layer(self) -> Any:
        """None for an operator that has no layer."""
        return self.recipe.layer and self.recipe.layer(*self.arguments[1:], **self.options)

    def new_output(self) -> Stored:
        return self.recipe.output.unwritten()

    def function_call(self, out: Stored | None = None) -> Callable[[], Any]:
        function, arguments = self.recipe.function, self.arguments
        options = self.options if self.recipe.gather else {**self.options, "out": out}
        return lambda: function(*arguments, **options)

    def prepared_call(self, out: Stored) -> Callable[[], Any]:
        """The fastest way to fill `out`: the layer, or the function where there is none."""
        if self.layer is None:
            return self.function_call(out)
        layer, x = self.layer, self.arguments[0]
        return partial(layer, x) if self.recipe.gather else lambda: layer(x, out=out)

    def result_of(self, call: Callable[[], Any], out: Stored | None = None) -> Stored:
        """Runs one of the calls above, and gives what to compare with `expected`."""
        returned = call()
        if self.recipe.gather:
            return self.recipe.gather(returned)
        stored: Stored = returned.values if isinstance(returned, lw.Quantized) else returned
        return stored if out is None else out

    def expected(self) -> Array:
        """As it would be stored, but for rounding."""
        destination = self.types.destination
        arrays = (*self.scales.real(*self.arrays[:2]), *self.arrays[2:]) if self.scales else self.arrays
        result: Array = self.recipe.reference(*arrays, **self.recipe.options)
        if self.relu:
            result = np.maximum(result, 0)
        if isinstance(self.problem, ReorderProblem | ConcatProblem | ShuffleProblem):
            return converted(result, destination)
        if self.scales and self.scales.destination:
            result = result / self.scales.destination
            if destination.kind == "float":
                return np.clip(result, -destination.largest, destination.largest)
        return result if destination.kind == "float" else np.clip(np.nan_to_num(result), *destination.integer_range)


def recipe_for(problem: Problem, layout: str = "nchw", types: Types = ALL_FLOAT32) -> Recipe:
    if layout not in LAYOUTS:
        raise ValueError(f"layout is {layout!r}; use one of {', '.join(LAYOUTS)}")
    recipe = DRIVERS[problem.driver].recipe(problem, layout)
    source, weights, destination, _ = types
    if recipe.gather and (source != destination or source not in ARITHMETIC):
        raise ValueError(f"the result of {problem.driver} has its source's type; give --dtype as f64, f32, bf16 or f16")
    is_exact = source.kind != "float" and destination == INT32 and recipe.channel_axis is not None
    wide = INT32 if is_exact else FLOAT64 if destination == FLOAT64 else FLOAT32
    x, *others = (operand._replace(dtype=weights if index else source) for index, operand in enumerate(recipe.operands))
    parameters = tuple(each._replace(dtype=wide) if each.dtype == FLOAT32 else each for each in recipe.parameters)
    if source.bits > 8 and destination.kind != "float" and not others:
        x = x._replace(spread=_SPREAD_BEFORE_INTEGERS)
    bound = 0 if is_exact else recipe.bound
    if source == destination == FLOAT64:
        bound = min(bound, _FLOAT64_BOUND)
    elif settings.current().precision == "bf16" and hasattr(problem, "multiply_adds") and source.kind == "float":
        bound = max(bound, _rounded_factors_bound(BFLOAT16))
    elif recipe.rounds_often and source.bits == 16:
        bound = max(bound, _rounded_factors_bound(source))
    output = recipe.output._replace(dtype=destination)
    return replace(recipe, operands=(x, *others), parameters=parameters, output=output, bound=bound)


def _rounded_factors_bound(dtype: DType) -> float:
    return 4 * 2.0 ** -(dtype.mantissa + 1)


def operations(problem: Problem) -> int:
    """Multiply-adds, the taps of all pooling windows, or else the elements of the largest array."""
    recipe = recipe_for(problem)
    elements = max(math.prod(tensor.shape) for tensor in (*recipe.operands, recipe.output))
    return getattr(problem, "multiply_adds", elements if recipe.taps is None else recipe.taps)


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
