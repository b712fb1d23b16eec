"""Puts a graph's nodes in an order in which each follows those that it reads."""

import graphlib
from collections.abc import Container, Iterator, Sequence

import onnx

from lanewise.onnx.errors import InvalidModelError


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Its inputs, and what its subgraphs take from outside."""
    yield from filter(None, node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.type == attribute.GRAPH):
        own = {each.name for each in graph.input} | {each.name for each in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        read = [*(name for inner in graph.node for name in _names_read(inner)), *(each.name for each in graph.output)]
        yield from (name for name in read if name not in own)


def in_order(nodes: Sequence[onnx.NodeProto], defined: Container[str]) -> Sequence[onnx.NodeProto]:
    makers: dict[str, int] = {}
    for position, node in enumerate(nodes):
        for name in filter(None, node.output):
            if name in makers or name in defined:
                raise InvalidModelError(f"the value {name!r} is defined twice")
            makers[name] = position
    sources = {
        position: [makers[name] for name in _names_read(node) if name in makers] for position, node in enumerate(nodes)
    }
    if all(source < position for position, each in sources.items() for source in each):
        return nodes
    try:
        return [nodes[position] for position in graphlib.TopologicalSorter(sources).static_order()]
    except graphlib.CycleError as error:
        node = nodes[error.args[1][0]]
        raise InvalidModelError(f"the graph has a cycle, through the {node.op_type} of {node.output[0]!r}") from None
