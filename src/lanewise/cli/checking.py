"""Compares every way to compute a problem with the reference."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from lanewise.cli.data import Array, Stored, relative_error
from lanewise.cli.problem_strings import Entry
from lanewise.cli.workloads import Workload, recipe_for
from lanewise.core.problems import ALL_FLOAT32, ReorderProblem


@dataclass
class Check:
    entry: Entry
    errors: dict[str, float] = field(default_factory=dict)  # by the way it was computed, such as "nhwc layer"
    faults: list[str] = field(default_factory=list)  # misses that an error's size does not explain

    def __post_init__(self) -> None:
        self.bound = recipe_for(self.entry.problem, types=self.entry.types).bound  # under the precision in force

    @property
    def passed(self) -> bool:
        return all(error <= self.bound for error in self.errors.values())

    def try_call(self, way: str, call: Callable[[], Stored], expected: Array) -> None:
        try:
            self.errors[way] = relative_error(call(), expected)
        except MemoryError:
            raise
        except Exception as error:  # one broken problem should not cost the rest of a long list
            if isinstance(error, TypeError) and self.entry.types != ALL_FLOAT32:
                raise ValueError(f"{self.entry.problem.driver} refuses this dtype: {error}") from None
            self.errors[way] = math.inf
            self.faults.append(f"{way}: {type(error).__name__}: {error}")


def check(entry: Entry, layouts: Sequence[str | None]) -> Check:
    """A layout is None for a driver that has no choice of layout."""
    result, expected = Check(entry), None
    for layout in layouts:
        workload = Workload(entry.problem, layout or "nchw", types=entry.types)
        if expected is None:
            expected = workload.expected()
        check_function(result, workload, layout, expected)
        check_prepared(result, workload, layout, expected)
    return result


def check_function(result: Check, workload: Workload, layout: str | None, expected: Array) -> None:
    def call() -> Stored:
        y = workload.result_of(workload.function_call())
        if isinstance(workload.problem, ReorderProblem) and isinstance(y, np.ndarray):
            _require_layout(y, workload)
        return y

    result.try_call(_way(layout, "function"), call, expected)


def check_prepared(result: Check, workload: Workload, layout: str | None, expected: Array) -> None:
    def call() -> Stored:
        out = workload.new_output()
        return workload.result_of(workload.prepared_call(out), out)

    result.try_call(_way(layout, "layer" if workload.recipe.layer else "out="), call, expected)


def _way(layout: str | None, form: str) -> str:
    return f"{layout} {form}" if layout else form


def _require_layout(y: Array, workload: Workload) -> None:
    """Values alone would pass a reorder that moved nothing."""
    layout = workload.recipe.output.layout
    if layout and not y.transpose(layout.order).flags.c_contiguous:
        raise ValueError(f"the result has strides {y.strides}, which is not the layout asked for")
