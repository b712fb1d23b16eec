"""A differentiated graph as two native calls: the forward one keeps what the backward one reads."""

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
_Part = tuple[int, slice | None, tuple[int, ...]]
"""A result, the stretch of it that a gradient is, if any, and the gradient's shape."""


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


def _stretch_of(gradient: Traced) -> tuple[Node, slice] | None:
    """If it is a row-major part of an operator's flat result."""
    node = gradient.node.inputs[0] if gradient.node.kind == "reshape" else gradient.node
    if node.kind != "slice" or node.inputs[0].kind != "apply" or len(node.shape) != 1:
        return None
    ((start, step),) = node.detail
    is_dense = step == 1 and gradient.form == dense_form(node.dtype, gradient.shape)
    return (node.inputs[0], slice(start, start + node.size)) if is_dense else None


def _as_parts(gradients: Sequence[Traced]) -> tuple[list[Traced], list[_Part]]:
    """An operator gives several gradients as one flat array. Views of it spare a copy of each, unless they overlap."""
    results: list[Traced] = []
    parts: list[_Part] = []
    places: dict[Node, int] = {}
    for gradient in gradients:
        flat, own = _stretch_of(gradient) or (gradient.node, None)
        taken = [each for place, each, _ in parts if each and place == places.get(flat)]
        if own is None or any(each.start < own.stop and own.start < each.stop for each in taken):
            parts.append((len(results), None, gradient.shape))
            results.append(gradient)
            continue
        if flat not in places:
            places[flat] = len(results)
            results.append(Traced(flat))
        parts.append((places[flat], own, gradient.shape))
    return results, parts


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
        self._backwards: dict[tuple[ArrayForm | None, ...], tuple[Compiled, list[_Part]]] = {}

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
        found = self._backwards.get(forms)
        if found is None:
            inputs, given = list(map(placeholder, kept)), [form and placeholder(form) for form in forms]
            wholes, parts = _as_parts(self.traced_backward([each.node for each in inputs], given))
            found = (
                compile_graph([*inputs, *(each for each in given if each is not None)], wholes, self._settings),
                parts,
            )
            self._backwards = dict([*self._backwards.items(), (forms, found)][-_MOST_COTANGENT_FORMS:])
        results = found[0](*kept, *[each for each in cotangents if each is not None])
        return [
            results[place] if part is None else results[place][part].reshape(shape) for place, part, shape in found[1]
        ]
