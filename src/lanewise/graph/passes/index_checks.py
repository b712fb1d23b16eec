"""Adds a result that says whether any lookup had an index out of range."""

from collections.abc import Sequence

from lanewise.graph.nodes import Node
from lanewise.primitives.joining import Concatenation
from lanewise.primitives.take import INT64, ScatterAdd, StrayIndex, Take


def index_checks(nodes: Sequence[Node]) -> tuple[list[Node], list[int]]:
    """A vector with a stray index or 0 for each lookup, if there is any, and the sizes of their axes."""
    lookups = dict.fromkeys((n.inputs[1], n.inputs[0].shape[n.detail.axis]) for n in nodes if n.applies(Take))
    lookups.update(dict.fromkeys((n.inputs[1], n.detail.size) for n in nodes if n.applies(ScatterAdd)))
    strays = tuple(Node("apply", (indices,), (1,), INT64, StrayIndex(size)) for indices, size in lookups)
    joined = [Node("apply", strays, (len(strays),), INT64, Concatenation(0, len(strays)))] if strays else []
    return joined, [size for _, size in lookups]
