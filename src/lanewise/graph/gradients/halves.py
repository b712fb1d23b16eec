"""A differentiated graph as two native calls: the forward one keeps what the backward one reads."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from lanewise.api.arrays import Array
from lanewise.api.settings import Settings
from lanewise.graph.compiled import Compiled
from lanewise.graph.gradients.sums import gradient_dtype, zeros
from lanewise.graph.gradients.tape import Tape
from lanewise.graph.jit import compile_graph
from lanewise.graph.nodes import VIEWS, Node, ordered, rewritten
from lanewise.graph.traced import Traced, placeholder
from lanewise.graph.views import dense_form
from lanewise.runtime.memory import ArrayForm

_MOST_COTANGENT_FORMS = 16


def substituted(outputs: Sequence[Node], replacements: dict[Node, Node]) -> list[Node]:
    return rewritten(ordered(outputs), outputs, lambda new, old: replacements.get(old, new))


def gradients_of(
    tape: Tape, variables: Sequence[Traced], cotangents: Sequence[Traced | None], replacements: dict[Node, Node]
) -> list[Traced]:
    """Of the variables that are floats, each with its variable's type and layout."""
    pairs = [pair for pair in zip(variables, tape.pull_back(cotangents), strict=True) if is_float(pair[0])]
    found = [zeros(like.shape, like.dtype) if each is None else each.astype(like.dtype) for like, each in pairs]
    nodes = substituted([each.node for each in found], replacements)
    return [Traced(node, like.order) for node, (like, _) in zip(nodes, pairs, strict=True)]


def is_float(array: Traced) -> bool:
    return array.node.dtype.kind == "float"


class Halves:
    def __init__(
        self,
        variables: Sequence[Traced],
        captured: Sequence[Traced],
        outputs: Sequence[Traced],
        differentiated: int,
        settings: Settings,
    ) -> None:
        """Only the first outputs are differentiated. Arguments and results are kept as copies, as both may change."""
        nodes = [each.node for each in outputs]
        self._variables, self._settings, self._outputs = variables, settings, len(outputs)
        self._tape = Tape([each.node for each in variables], nodes[:differentiated], nodes[differentiated:])
        self._kept = self._read_by_backward(outputs[:differentiated])
        forms = [*(each.form for each in outputs), *[None] * len(self._kept)]
        inputs = [each.node for each in (*variables, *captured)]
        self._forward = Compiled(inputs, [*self._tape.outputs, *self._kept], forms, settings)
        self._backwards: dict[tuple[ArrayForm | None, ...], Compiled] = {}

    def _read_by_backward(self, outputs: Sequence[Traced]) -> list[Node]:
        forward = {node for node in ordered([*self._tape.outputs, *self._tape.saved]) if node.kind not in VIEWS}
        forms = [dense_form(gradient_dtype(each.node.dtype), each.shape) for each in outputs]
        gradients = self._tape.pull_back(list(map(placeholder, forms)))
        pending, seen, read = [each.node for each in gradients if each is not None], set(), []
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                if node in forward:
                    read.append(node)
                elif not node.is_constant:
                    pending += node.inputs
        return read

    def forward(self, arrays: Sequence[Array]) -> tuple[list[Array], list[Array]]:
        """The outputs, and what `backward` needs."""
        results = self._forward(*arrays)
        return results[: self._outputs], results[self._outputs :]

    def traced_backward(self, kept: Sequence[Node], cotangents: Sequence[Traced | None]) -> list[Traced]:
        return gradients_of(self._tape, self._variables, cotangents, dict(zip(self._kept, kept, strict=True)))

    def backward(self, kept: Sequence[Array], cotangents: Sequence[Any]) -> list[Array]:
        forms = tuple([None if each is None else ArrayForm.of(each) for each in cotangents])
        compiled = self._backwards.get(forms)
        if compiled is None:
            inputs, given = list(map(placeholder, kept)), [form and placeholder(form) for form in forms]
            gradients = self.traced_backward([each.node for each in inputs], given)
            compiled = compile_graph(
                [*inputs, *(each for each in given if each is not None)], gradients, self._settings
            )
            self._backwards = dict([*self._backwards.items(), (forms, compiled)][-_MOST_COTANGENT_FORMS:])
        return compiled(*kept, *[each for each in cotangents if each is not None])
