"""Runs the passes over a graph, and makes one native call of it."""

import functools
import itertools
import math
import statistics
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.api import settings as settings_module
from lanewise.api.arrays import Array, dtype_of
from lanewise.api.explanation import explanation
from lanewise.api.settings import Settings
from lanewise.api.taking import IndexRangeError
from lanewise.core.window import integer
from lanewise.graph.constants import folded
from lanewise.graph.lowering import Lowered, Planned, lower
from lanewise.graph.nodes import Node, ordered
from lanewise.graph.passes.absorption import absorb
from lanewise.graph.passes.fusion import fuse
from lanewise.graph.passes.index_checks import index_checks
from lanewise.graph.passes.layout import Buffer, Location, lay_out
from lanewise.graph.passes.simplification import simplify
from lanewise.graph.passes.trimming import trim
from lanewise.graph.views import dense_form
from lanewise.runtime.memory import ArrayForm, aligned_empty
from lanewise.runtime.native import NO_TEAM, Keeper, NativeCall, Team, bind
from lanewise.runtime.plan import FIRST_INPUT_SLOT, MAX_SLOTS, RESULT_SLOT
from lanewise.targets import host_target, is_emulated

_NO_RESULT = ArrayForm(np.dtype(np.uint8), (0,), (1,))
_SMALL_BYTES = 4096


class StepTime(NamedTuple):
    """Of an operator with all that is fused into it, or of a chain of them that runs depth first.

    Times are in seconds, and `start` counts from the call's.
    """

    name: str
    problem: str
    description: str
    start: float
    seconds: float
    multiply_adds: int
    dtype: str
    """Of its first argument."""
    bytes: int
    """Of its arguments and its result."""


class Compiled:
    """A graph as a plan. The first result has the result's slot, and the others follow the inputs."""

    def __init__(
        self,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
        forms: Sequence[ArrayForm | None],
        settings: Settings,
        keeper: Keeper | None = None,
    ) -> None:
        """`forms` are the outputs', or None to leave a layout open. Graphs that have one keeper use one arena."""
        self.settings, self._keeper, self._outputs = settings, keeper or Keeper(), len(outputs)
        nodes = ordered(outputs)
        if not {node for node in nodes if node.kind == "input"}.issubset(inputs):
            raise ValueError("the function uses a traced array of another trace; pass it as an argument")
        for rewrite in (simplify, trim, absorb):
            outputs = rewrite(nodes, outputs)
            nodes = ordered(outputs)
        checks, self.index_sizes = index_checks(nodes)
        outputs, nodes = [*outputs, *checks], ordered([*outputs, *checks]) if checks else nodes
        self.inputs: list[ArrayForm] = [node.detail for node in inputs]
        forms = [*forms, *(dense_form(check.dtype, check.shape) for check in checks)] or [_NO_RESULT]
        further = range(FIRST_INPUT_SLOT + len(inputs), FIRST_INPUT_SLOT + len(inputs) + len(forms) - 1)
        if further.stop > MAX_SLOTS:
            raise ValueError(f"the function has {further.stop - 1} arrays in and out; the limit is {MAX_SLOTS - 1}")

        given = {
            node: Location(Buffer(slot=slot), 0, node.detail) for slot, node in enumerate(inputs, FIRST_INPUT_SLOT)
        }
        places = [
            Location(Buffer(slot=slot), 0, form) if form else Buffer(slot=slot)
            for slot, form in zip([RESULT_SLOT, *further], forms, strict=True)
        ]
        calls, chosen = lay_out(fuse(nodes, outputs), nodes, given, list(zip(outputs, places, strict=False)), _evaluate)
        self.results = chosen or [_NO_RESULT]
        self._allocators, self._is_emulated = list(map(_allocator, self.results[1:])), is_emulated(settings.target)
        self.lowered: Lowered = lower(calls, settings, further.stop, further)

    @functools.cached_property
    def native(self) -> NativeCall:
        """Takes the settings, None, the inputs, and an array for each result but the first."""
        return self.bind()

    def bind(self, times: Array | None = None, team: Team = NO_TEAM) -> NativeCall:
        (plan, constants, _), (result, *further) = self.lowered, self.results
        if self._is_emulated:
            from lanewise.runtime import emulator  # most programs never pay for importing it

            return emulator.bind(plan, self.settings.target, result, constants)
        arrays = [*self.inputs, *further]
        return bind(
            plan, result, arrays, constants, takes_out=False, settings=None, keeper=self._keeper, times=times, team=team
        )

    def __call__(self, *arrays: Array) -> list[Array]:
        return self._run(self.native, arrays)

    def _run(self, call: NativeCall, arrays: Sequence[Array]) -> list[Array]:
        is_unchecked = self._is_emulated and list(map(ArrayForm.of, arrays)) != self.inputs
        results = None if is_unchecked else self.attempt(call, arrays)
        if results is None:
            raise ValueError(f"the arrays must be aligned NumPy arrays with the forms {self.inputs}")
        return results[: self._outputs]

    def attempt(self, call: NativeCall, arrays: Sequence[Array]) -> list[Array] | None:
        """A list that starts with the outputs, or None if the call declines the arrays."""
        further = [allocate() for allocate in self._allocators]
        first = call(None, None, *arrays, *further)
        if first is None:
            return None
        if self.index_sizes:
            for index, size in zip((further[-1] if further else first).tolist(), self.index_sizes, strict=True):
                if index:
                    raise IndexRangeError.of(index, size)
        return [first, *further]

    def explain(self) -> str:
        """Each fused call with its algorithm, and the memory that they need."""
        plan, constants, calls = self.lowered
        lines = []
        numbers = itertools.count(1)
        for names, chain, bands, _ in calls:
            if bands:
                lines.append(f"the next {len(chain)} calls run depth first, in {bands} bands that each take one thread")
            for name, prepared in zip(names, chain, strict=True):
                problem, _, *steps = explanation(prepared, self.settings).splitlines()
                lines += [f"{next(numbers)}. {name}", *(f"  {line}" for line in (problem, *steps))]
        lines.append(f"target: {self.settings.target.name}, steps: {len(plan.steps)}")
        lines.append(f"arena: {plan.workspace_bytes} bytes, constants: {sum(each.nbytes for each in constants)} bytes")
        return "\n".join(lines)

    def profile(self, *arrays: Array, repeats: int = 10) -> list[StepTime]:
        """The median time of each fused call, measured inside whole runs."""
        if self._is_emulated:
            raise ValueError(f"the target {self.settings.target.name} is emulated, so its times would mean nothing")
        times = np.zeros(len(self.lowered.plan.steps) + 1, np.int64)
        call, runs = self.bind(times), []
        ends = np.cumsum([0, *(each.steps for each in self.lowered.calls)])
        for _ in range(1 + integer("repeats", repeats)):
            self._run(call, arrays)
            runs.append(np.diff(times[ends]).tolist())
        found, start = [], 0.0
        for planned, samples in zip(self.lowered.calls, zip(*runs[1:], strict=True), strict=True):
            found.append(_step_time(planned, start, statistics.median(samples) * 1e-9))
            start += found[-1].seconds
        return found


def _allocator(form: ArrayForm) -> Callable[[], Array]:
    """To align a small array would take longer than to fill it."""
    if 0 < form.span[1] < _SMALL_BYTES:
        return lambda: np.ndarray(form.shape, form.dtype, None, 0, form.strides)
    return functools.partial(aligned_empty, form)


def _step_time(planned: Planned, start: float, seconds: float) -> StepTime:
    names, chain, bands, _ = planned
    problems = [each.outcome.problem for each in chain]
    descriptions = [step.description for each in chain for step in each.plan.steps]
    read = [*chain[0].arguments, *(argument for each in chain[1:] for argument in each.arguments[1:])]
    result = chain[-1].result
    return StepTime(
        " | ".join(names),
        " | ".join(f"{problem.driver} {problem}" for problem in problems),
        " | ".join([f"depth first, in {bands} bands"] * bool(bands) + descriptions),
        start,
        seconds,
        sum(getattr(problem, "multiply_adds", 0) for problem in problems),
        read[0].dtype.name,
        sum(each.size * each.dtype.itemsize for each in read)
        + math.prod(result.shape) * dtype_of(result.dtype).itemsize,
    )


def _evaluate(inputs: Sequence[Node], output: Node, arrays: Sequence[Array]) -> Array:
    """On this CPU and at full precision, whatever the graph that needs the constant is compiled for."""
    settings = settings_module.current()._replace(target=host_target(), precision="strict")
    return Compiled(inputs, [output], [dense_form(output.dtype, output.shape)], settings)(*arrays)[0]


def value_of(constant: Node) -> Array:
    return folded(constant, _evaluate).load()
