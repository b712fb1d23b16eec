"""Reverse differentiation of a graph."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from lanewise.api.arrays import numpy_dtype
from lanewise.api.preparation import Recipe
from lanewise.core.program import IDENTITY
from lanewise.graph.gradients.elementwise import elementwise_gradient
from lanewise.graph.gradients.rules import RULES, TRAINING_FORWARDS, Call
from lanewise.graph.gradients.sums import Part, gradient_dtype, part_of, total, unbroadcast
from lanewise.graph.nodes import TRUTHS, Node, ordered, rewritten
from lanewise.graph.recording import checked
from lanewise.graph.traced import Traced
from lanewise.graph.views import undone


def _carries_gradient(node: Node) -> bool:
    """Quantising counts, so that it is refused rather than taken for a constant."""
    return node.kind == "quantize" or (node.dtype.kind == "float" and node.kind not in (*TRUTHS, "bitcast"))


class Tape:
    """A function's graph, with each operator that has a training forward replaced by it."""

    def __init__(self, variables: Sequence[Node], outputs: Sequence[Node], others: Sequence[Node] = ()) -> None:
        """`others` are further outputs, which get no cotangent."""
        self._variables, self._outputs = variables, outputs
        self._nodes = ordered([*outputs, *others])
        self._active = set(filter(_carries_gradient, variables))
        for node in ordered(outputs):
            if _carries_gradient(node) and not self._active.isdisjoint(node.inputs):
                self._active.add(node)
        self._values: dict[Node, Node] = {}
        self._calls: dict[Node, Call] = {}
        self.outputs = rewritten(self._nodes, [*outputs, *others], self._forward)
        self.saved: list[Node] = [each.node for call in self._calls.values() for each in call.saved]

    def _forward(self, node: Node, old: Node) -> Node:
        if node.kind == "apply" and old in self._active:
            wanted = tuple(each in self._active for each in old.inputs)
            call = Call(node.detail, tuple(map(Traced, node.inputs)), wanted, numpy_dtype(node.dtype), Traced(node))
            forward = TRAINING_FORWARDS.get(type(node.detail))
            output, *saved = forward(call) if forward else [call.output]
            self._calls[old] = call._replace(output=output, saved=tuple(saved))
            node = output.astype(call.dtype).node
        self._values[old] = node
        return node

    def pull_back(self, cotangents: Sequence[Traced | None]) -> list[Traced | None]:
        """The gradient of each variable. None stands for zeros."""
        wholes: dict[Node, list[Any]] = defaultdict(list)
        parts: dict[Node, list[Part]] = defaultdict(list)
        selected: set[Node] = set()  # what `where` leaves out must stay zero, even under an infinite slope
        for output, cotangent in zip(self._outputs, cotangents, strict=True):
            if cotangent is not None and output in self._active:
                wholes[output].append(cotangent.astype(numpy_dtype(gradient_dtype(output.dtype))))
        for node in reversed(self._nodes):
            if node.kind == "input" or (dy := total(node, wholes.pop(node, ()), parts.pop(node, ()))) is None:
                continue
            if node.kind == "where" or (node in selected and node.kind != "apply"):
                selected.update(node.inputs)
            if node.kind == "slice":
                parts[node.inputs[0]].append(part_of(node, dy))
                continue
            for source, gradient in zip(node.inputs, self._gradients(node, dy, node in selected), strict=True):
                if gradient is not None and source in self._active:
                    wholes[source].append(unbroadcast(gradient, source))
        return [total(each, wholes[each], parts[each]) for each in self._variables]

    def _gradients(self, node: Node, dy: Traced, is_selected: bool) -> Iterator[Any]:
        if node.is_elementwise:
            for place, source in enumerate(node.inputs):
                is_wanted = source in self._active
                found = elementwise_gradient(self._values[node], place, dy.node, is_selected) if is_wanted else None
                yield found and Traced(found)
        elif node.kind in ("transpose", "reshape", "broadcast"):
            yield dy if node.kind == "broadcast" else Traced(undone(node, dy.node))
        elif node.kind == "apply" and type(node.detail) in RULES:
            call = self._calls[node]
            recipe = Recipe(node.detail, IDENTITY, tuple(range(len(node.inputs))), None, (), None)
            dtype = gradient_dtype(checked(recipe, tuple(each.form for each in call.inputs)).outcome.dtype)
            yield from RULES[type(node.detail)](call, dy.astype(numpy_dtype(dtype)))
        else:
            name = type(node.detail).__name__ if node.kind == "apply" else node.kind
            raise TypeError(f"{name} has no gradient; keep it out of what depends on the arguments of vjp")
