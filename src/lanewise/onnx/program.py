"""Cuts a graph into stages. Even ones are native calls, and odd ones are NumPy steps.

A value is a constant, which is computed here; or follows from shapes, and is computed by each stage that needs it;
or is data. A node on data goes in the first stage of its kind that can have its inputs.
"""

import collections
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.onnx.errors import UnsupportedModelError
from lanewise.onnx.nodes import Node, Values, as_constant, evaluate, needed
from lanewise.onnx.stages import NativeStage, NumPyStage
from lanewise.runtime.native import Keeper

Stage = NativeStage | NumPyStage


class Program:
    def __init__(self, nodes: Sequence[Node], constants: Values, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        self.inputs, self.outputs = inputs, outputs
        self._constants = {value: array for value, array in constants.items() if value not in inputs}
        self._levels = dict.fromkeys(inputs, 0)
        self._data = set(inputs)
        self._from_shapes: dict[int, tuple[int, Node]] = {}
        placed = collections.defaultdict(list)
        for order, node in enumerate(needed(nodes, outputs)):
            if node.place != "impure" and all(value in self._constants for value in node.inputs):
                evaluate([node], self._constants)
                self._constants.update({value: as_constant(self._constants[value]) for value in node.outputs})
                continue
            if node.indices is not None and node.inputs[node.indices] in self._data:
                node = node._replace(place="numpy")
            level = self._level(node)
            self._levels.update(dict.fromkeys(node.outputs, level))
            if node.place == "impure" or not self._data.isdisjoint(node.inputs):
                placed[level].append((order, node))
                self._data.update(value for value in node.outputs if value and node.place != "shape")
            else:
                self._from_shapes.update((value, (order, node)) for value in node.outputs if value)
        self._blockers = {
            node.operator
            for level, nodes in placed.items()
            for _, node in nodes
            if (level % 2 and node.place in ("numpy", "impure"))
            or any(node.inputs[n] in self._data for n in node.static)
        }
        self._keeper = Keeper()
        self._fresh: set[int] = set()
        self._stages = list(self._stages_backwards(placed))[::-1]
        del self._constants, self._from_shapes  # the stages hold what they need

    def _level(self, node: Node) -> int:
        level = max((self._levels.get(value, 0) for value in node.inputs if value), default=0)
        if node.place == "impure" or (node.place == "numpy" and not self._data.isdisjoint(node.inputs)):
            return level | 1
        for position in node.static:  # a trace can read data only from before its own stage
            if (value := node.inputs[position]) in self._data and value not in self.inputs:
                level = max(level, self._levels[value] | 1)
        return level + level % 2 if node.place == "native" and not self._data.isdisjoint(node.inputs) else level

    def _with_shape_arithmetic(self, placed: list[tuple[int, Node]], wanted: Sequence[int] = ()) -> list[Node]:
        nodes = dict(placed)
        pending = [*wanted, *(value for _, node in placed for value in node.inputs)]
        while pending:
            order, node = self._from_shapes.get(pending.pop(), (0, None))
            if node and order not in nodes:
                nodes[order] = node
                pending += node.inputs
        return [nodes[order] for order in sorted(nodes)]

    def _stages_backwards(self, placed: dict[int, list[tuple[int, Node]]]) -> Iterator[tuple[Stage, set[int]]]:
        """Each stage, with the values that nothing after it reads."""
        live = set(self.outputs)
        last_nodes = self._with_shape_arithmetic([], self.outputs)
        if last_nodes or not live.isdisjoint(self._constants):
            live.update(value for node in last_nodes for value in node.inputs)
            yield NumPyStage(last_nodes, self._constants_among(live), self._from_shapes), set()
            live -= self._from_shapes.keys() | self._constants.keys()
        for level in sorted(placed, reverse=True):
            nodes = self._with_shape_arithmetic(placed[level])
            made = {value for node in nodes for value in node.outputs if value}
            used = {value for node in nodes for value in node.inputs}
            constants = self._constants_among(used)
            inputs = used - made - constants.keys()
            if level % 2:
                yield NumPyStage(nodes, constants, self._from_shapes), (inputs | made) - live
            else:
                read = inputs - self._data | inputs & {node.inputs[n] for node in nodes for n in node.static}
                returned = frozenset(made & live).intersection(self.outputs)
                self._fresh |= returned
                ends = sorted(inputs - read), sorted(read), sorted(made & live)
                stage = NativeStage(nodes, constants, *ends, returned, self._keeper)
                yield stage, inputs - live
            live = live - made | inputs

    def _constants_among(self, values: set[int]) -> Values:
        return {value: self._constants[value] for value in values if value in self._constants}

    @property
    def stages(self) -> list[Stage]:
        return [stage for stage, _ in self._stages]

    def trace(self, arguments: Sequence[Any]) -> list[Any]:
        """As part of a jitted function, which has no NumPy steps."""
        if blockers := sorted(self._blockers):
            raise UnsupportedModelError(
                f"the model is not one native call, since these need Python between its parts: {', '.join(blockers)}"
            )
        values = dict(zip(self.inputs, arguments, strict=True))
        for stage in self.stages:
            values.update(stage.constants)
            evaluate(stage.nodes, values)
        return [values[value].copy() for value in self.outputs]

    def walk(self, values: Values) -> Iterator[Stage]:
        """Runs the stages, and gives each just before it runs."""
        for stage, finished in self._stages:
            yield stage
            stage.run(values)
            for value in finished:
                del values[value]

    def run(self, arguments: Sequence[Any]) -> list[Any]:
        """The results are row-major, and share no memory with anything."""
        values = dict(zip(self.inputs, arguments, strict=True))
        for _ in self.walk(values):
            pass
        results: list[Any] = []
        for position, value in enumerate(self.outputs):
            is_fresh = value in self._fresh and value not in self.outputs[:position]
            results.append(values[value] if is_fresh else _copied(values[value]))
        return results


def _copied(value: Any) -> Any:
    return list(map(_copied, value)) if isinstance(value, list) else np.array(value, order="C")
