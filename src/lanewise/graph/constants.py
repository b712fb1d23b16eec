"""Constant folding. A node that depends on no input is computed only when a step or a missing packing needs it."""

import hashlib
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from lanewise.api.arrays import Array
from lanewise.graph.nodes import Node, Stored, constant_node, input_node, ordered, rewritten
from lanewise.graph.views import broadcast, dense_form
from lanewise.runtime.memory import ArrayForm

Evaluator = Callable[[Sequence[Node], Node, Sequence[Array]], Array]
"""Runs a graph with these inputs and this output once, on these arrays. The result is row-major."""

shared: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
"""The constants and packings that compiled graphs read, by key. Each goes with the last that reads it."""

_serials = itertools.count()


def unchanging(array: Array) -> Node:
    """Of an array that nobody will change."""
    return constant_node(next(_serials), ArrayForm.of(array), lambda: array)


def loaded_on_demand(form: ArrayForm, load: Callable[[], Array]) -> Node:
    return constant_node(next(_serials), form, load)


def copied(array: Array) -> Node:
    """Of an array as it is now. It is known by its contents, so another trace finds the same packings."""
    stored = array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]
    copy = np.array(stored, order="C")
    digest = hashlib.sha256(copy.reshape(-1).view(np.uint8).data).digest()
    form = ArrayForm.of(copy)
    return broadcast(constant_node((digest, form), form, lambda: copy), array.shape)


def folded(node: Node, evaluate: Evaluator) -> Stored:
    if node.kind == "constant":
        return node.detail  # type: ignore[no-any-return]
    nodes = ordered([node], through_constants=True)
    places = {each: place for place, each in enumerate(nodes)}
    recipe = [
        (each.detail.key,)
        if each.kind == "constant"
        else (each.kind, each.detail, each.shape, each.dtype, each.real, [places[source] for source in each.inputs])
        for each in nodes
    ]

    def load() -> Array:
        arrays = {
            each: each.detail.load() if each.kind == "constant" else np.array(each.detail)
            for each in nodes
            if not each.inputs
        }
        inputs = {each: input_node(ArrayForm.of(array)) for each, array in arrays.items()}
        (output,) = rewritten(nodes, [node], lambda new, old: inputs.get(old, new))
        return evaluate(list(inputs.values()), output, list(arrays.values()))

    return Stored(hashlib.sha256(repr(recipe).encode()).digest(), dense_form(node.dtype, node.shape), load)
