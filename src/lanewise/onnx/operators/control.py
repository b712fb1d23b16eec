"""If, Loop and Scan. Python decides, and each subgraph is a program with native calls of its own."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.onnx import types
from lanewise.onnx.errors import InvalidModelError
from lanewise.onnx.nodes import Node, Values
from lanewise.onnx.operators.table import Call, Ints, Value, only, operator
from lanewise.onnx.program import Program


class Subgraph:
    """Its program is made at the first call, since a branch that is never taken need not even fold."""

    def __init__(
        self,
        nodes: Sequence[Node],
        constants: Values,
        inputs: Sequence[int],
        captured: Sequence[int],
        outputs: Sequence[int],
        input_types: Sequence[str],
        output_types: Sequence[str],
    ) -> None:
        self.captured, self.input_types, self.output_types = captured, list(input_types), list(output_types)
        self.program = functools.cache(lambda: Program(nodes, constants, [*inputs, *captured], outputs))


class Body:
    """A subgraph with the values that it reads from outside."""

    def __init__(self, graph: Subgraph, outer: Values) -> None:
        self._graph, self._captured = graph, [outer[value] for value in graph.captured]

    def __call__(self, *arguments: Value) -> list[Value]:
        return self._graph.program().run([*arguments, *self._captured])

    def stacked(self, steps: Sequence[Sequence[Value]], first: int) -> list[Value]:
        """Each of the outputs from `first` on, over all steps."""
        return [
            np.stack([step[n] for step in steps]) if steps else np.zeros(0, types.numpy_type(types.CODES[kind]))
            for n, kind in enumerate(self._graph.output_types[first:])
        ]


def with_captures(compute: Callable[..., Any], graphs: Mapping[str, Subgraph], captured: Ints, *values: Value) -> Any:
    """The captured values follow the node's own inputs."""
    own = len(values) - len(captured)
    outer = dict(zip(captured, values[own:], strict=True))
    return compute(*values[:own], **{name: Body(graph, outer) for name, graph in graphs.items()})


def _require_same(what: str, found: Sequence[str], wanted: Sequence[str]) -> None:
    if list(found) != list(wanted):
        raise InvalidModelError(f"{what} are {list(map(types.short, found))}, not {list(map(types.short, wanted))}")


def _branch_types(call: Call) -> Sequence[str]:
    then, otherwise = call.options["then_branch"], call.options["else_branch"]
    _require_same("its branches' inputs", then.input_types + otherwise.input_types, [])
    _require_same("the outputs of its else_branch", otherwise.output_types, then.output_types)
    return list(then.output_types)


def _loop_types(call: Call) -> Sequence[str]:
    body, carried = call.options["body"], [types.BOOL, *call.types[2:]]
    _require_same("its body's inputs", body.input_types, ["tensor(int64)", *carried])
    _require_same("its body's first outputs", body.output_types[: len(carried)], carried)
    return list(body.output_types[1:])


def _scan_types(call: Call) -> Sequence[str]:
    body, scanned = call.options["body"], call.options["num_scan_inputs"]
    if not 1 <= scanned <= len(call.types):
        raise InvalidModelError(f"num_scan_inputs is {scanned}, but it has {len(call.types)} inputs")
    _require_same("its body's inputs", body.input_types, call.types)
    _require_same("its body's first outputs", body.output_types[: len(call.types) - scanned], call.types[:-scanned])
    return list(body.output_types)


@operator("If", "impure", static="condition", gives=_branch_types)
def branch(condition: Any, *, then_branch: Body, else_branch: Body, outputs: int) -> Value:
    return tuple(then_branch() if only(condition) else else_branch())


@operator("Loop", "impure", static="count condition", gives=_loop_types)
def loop(count: Any = None, condition: Any = None, *carried: Value, body: Body, outputs: int) -> Value:
    if count is None and condition is None:
        raise ValueError("it has neither a count nor a condition, and would never end")
    state, steps, goes_on = list(carried), [], np.array(condition is None or only(condition))
    for step in itertools.count() if count is None else range(only(count)):
        if condition is not None and not goes_on:
            break
        goes_on, *results = body(np.array(step, np.int64), goes_on, *state)
        state = results[: len(carried)]
        steps += [results[len(carried) :]] * (len(results) > len(carried))
    return *state, *body.stacked(steps, 1 + len(carried))


@operator("Scan", "impure", since=9, gives=_scan_types)
def scan(
    *values: Value,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints = (),
    scan_input_directions: Ints = (),
    scan_output_axes: Ints = (),
    scan_output_directions: Ints = (),
    outputs: int,
) -> Value:
    state, steps = list(values[:-num_scan_inputs]), []
    given: Any = itertools.zip_longest(values[-num_scan_inputs:], scan_input_axes, scan_input_directions, fillvalue=0)
    sources = [np.moveaxis(x, axis, 0)[:: -1 if is_reversed else 1] for x, axis, is_reversed in given]
    for items in zip(*sources, strict=True):
        results = body(*state, *map(np.asarray, items))
        state = results[: len(state)]
        steps.append(results[len(state) :])
    stacked = body.stacked(steps, len(state))
    made: Any = itertools.zip_longest(stacked, scan_output_axes, scan_output_directions, fillvalue=0)
    return *state, *(np.moveaxis(x[:: -1 if is_reversed else 1], 0, axis) for x, axis, is_reversed in made)
