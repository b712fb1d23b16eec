"""Hands Dynamo's graphs to AOTAutograd, and compiles the functional ATen graphs that come back."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import fx
from torch._dynamo.backends.common import aot_autograd
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._guards import TracingContext
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

from lanewise.torch.decompositions import DECOMPOSITIONS
from lanewise.torch.partition import Partition
from lanewise.torch.recurrent_shapes import allow_recurrent_networks
from lanewise.torch.region import log
from lanewise.torch.saving import split_joint_graph
from lanewise.torch.substitutes import substitute
from lanewise.torch.translation import is_tensor

Kind = Literal["inference", "forward", "backward"]

aten = torch.ops.aten
_SIZE_QUERIES = (aten.sym_size.int, aten.sym_stride.int, aten.sym_numel.default)

allow_recurrent_networks()  # Dynamo asks for the back end before it traces


def backend(module: fx.GraphModule, examples: Sequence[Any], mode: str | None = None) -> Callable[..., Any]:
    """`mode` chooses among Inductor's ways of tuning, and means nothing here."""
    substitute(module)
    compiler = aot_autograd(
        inference_compiler=functools.partial(_compile, "inference"),
        fw_compiler=functools.partial(_compile, "forward"),
        bw_compiler=functools.partial(_compile, "backward"),
        partition_fn=split_joint_graph,
        decompositions=DECOMPOSITIONS,
    )
    return compiler(module, examples)


def _compile(kind: Kind, module: fx.GraphModule, _: Sequence[Any]) -> Callable[..., Any]:
    _take_sizes_from_inputs(module.graph)
    module.graph.eliminate_dead_code()
    weights, first_saved = set(), None
    if kind != "backward":
        facts = TracingContext.get().fw_metadata
        assert facts
        weights = _weights(module.graph, facts, is_training=kind == "forward")
        if kind == "forward":
            first_saved = facts.num_forward
    partition = Partition(module, weights, first_saved, is_backward=kind == "backward")
    compiled = partition.module()
    log(f"{kind} graph, native calls: {len(partition.regions)}")
    left = Counter((node.target, reason) for node, reason in partition.refusals.items() if not _is_number(node))
    for (target, reason), count in left.items():
        log(f"stays in PyTorch: {count} × {target} ({reason})")
    return make_boxed_func(compiled.forward)


def _is_number(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.SymInt | torch.SymFloat | torch.SymBool | int | float)


def _weights(graph: fx.Graph, facts: Any, is_training: bool) -> set[fx.Node]:
    """The parameters and buffers that the graph neither changes nor trains."""
    inputs, found = graph.find_nodes(op="placeholder"), set[fx.Node]()
    if len(inputs) != len(facts.input_info):  # tensor subclasses or effect tokens have moved the places
        return found
    for place in facts.static_input_indices:
        node, use = inputs[place], facts.input_info[place]
        if not (use.mutates_data or use.mutates_metadata or (is_training and use.requires_grad)):
            found.add(node)
    return {node for node in found if is_tensor(node) and _is_fixed_in_size(node.meta["val"])}


def _is_fixed_in_size(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and all(type(each) is int and each for each in tensor.shape)


def _take_sizes_from_inputs(graph: fx.Graph) -> None:
    """Asking a result for its size would end a region there."""
    asked = [node for node in graph.nodes if node.target in _SIZE_QUERIES]
    asked = [node for node in asked if not free_unbacked_symbols(node.meta["val"])]
    if asked:
        with graph.inserting_before(next(node for node in graph.nodes if node.op != "placeholder")):
            sizes = graph.materialize_symints([node.meta["val"] for node in asked])
        for node, size in zip(asked, sizes, strict=True):
            if isinstance(size, fx.Node):
                node.replace_all_uses_with(size)
