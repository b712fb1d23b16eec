"""Cuts an ATen graph into as few regions as it can, with the operators that we lack between them.

Those run as early as possible, and ours as late as possible. A view is never a region's result. PyTorch makes it of
the result, and so tensors share memory as they do in eager mode.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx

from lanewise.runtime.plan import MAX_SLOTS
from lanewise.torch.region import Region
from lanewise.torch.tensors import in_order
from lanewise.torch.translation import dense_order, is_tensor, is_view, refusal

_MOST_ARRAYS = MAX_SLOTS - 8
_ALIASES = (torch.ops.aten.detach.default, torch.ops.aten.alias.default)
_STORAGE_COPIES = [getattr(torch.ops.aten, name).default for name in ("copy", "slice_scatter", "select_scatter")]
"""In PyTorch they copy the whole storage of their first argument, of which it may be a part."""


class Partition:
    """`weights` are the inputs that may become constants. The outputs from `first_saved` on go only to the backward
    graph, and so may have any layout.
    """

    def __init__(
        self, module: fx.GraphModule, weights: Collection[fx.Node], first_saved: int | None, is_backward: bool
    ) -> None:
        self._module, self._weights, self._first_saved, self._is_backward = module, weights, first_saved, is_backward
        self._nodes: list[fx.Node] = list(module.graph.nodes)
        self._places = {node: place for place, node in enumerate(self._nodes)}
        self.refusals: dict[fx.Node, str] = {}
        self._ours: set[fx.Node] = set()
        reads_storage = any(str(node.target).startswith("aten.as_strided") for node in self._nodes)
        for node in self._nodes:
            if node.target is operator.getitem:
                self._ours.update([node] if node.args[0] in self._ours else [])
            elif node.op == "call_function":
                if reason := refusal(node):
                    self.refusals[node] = reason
                elif reads_storage and node.target in _STORAGE_COPIES:
                    self.refusals[node] = "as_strided may read around its result"
                else:
                    self._ours.add(node)
        self._views = set(filter(is_view, self._ours))
        self._graph = fx.Graph()
        self._copies: dict[fx.Node, fx.Node] = {}
        self._restored: dict[fx.Node, fx.Node] = {}
        self.regions: list[Region] = []

    def module(self) -> fx.GraphModule:
        stages: dict[int, list[fx.Node]] = defaultdict(list)
        for node, stage in self._stages().items():
            if node not in self._views:
                stages[stage].append(node)
        for stage, nodes in sorted(stages.items()):
            if stage % 2:
                self._add_regions(nodes)
            else:
                for node in nodes:
                    self._add(node)
        return fx.GraphModule(self._module, self._graph)

    def _stages(self) -> dict[fx.Node, int]:
        """PyTorch's are even, and ours odd."""
        stages: dict[fx.Node, int] = {}
        last_effect = 0
        for node in self._nodes:
            stage = max([stages[each] for each in node.all_input_nodes], default=0)
            if node.op == "output":
                stage = max(stages.values(), default=0)
            if node not in self._ours:
                stage += stage % 2
                if node.op == "call_function" and node.is_impure():  # random numbers are drawn in eager mode's order
                    stage = last_effect = max(stage, last_effect)
            elif node not in self._views:
                stage |= 1
            stages[node] = stage
        for node in filter(self._ours.__contains__, reversed(self._nodes)):
            if node.users:
                stages[node] = min(stages[user] - (user not in self._ours) for user in node.users)
        for node in self._ours:
            if node.target is operator.getitem and node not in self._views:
                stages[node] = stages[node.all_input_nodes[0]]
        return stages

    def _add(self, node: fx.Node) -> None:
        for each in (*self._views_under(node.all_input_nodes), node):
            if each not in self._copies:
                self._copies[each] = self._graph.node_copy(each, self._as_traced)

    def _as_traced(self, node: fx.Node) -> fx.Node:
        """PyTorch's operators get a saved tensor in the layout that they were traced with."""
        if not (self._is_backward and node.op == "placeholder" and (order := dense_order(node))):
            return self._copies[node]
        if node not in self._restored:
            self._restored[node] = self._graph.call_function(in_order, (self._copies[node], order))
        return self._restored[node]

    def _views_under(self, nodes: Sequence[fx.Node]) -> list[fx.Node]:
        found, pending = set(), list(nodes)
        while pending:
            if (node := pending.pop()) in self._views and node not in found:
                found.add(node)
                pending += node.all_input_nodes
        return sorted(found, key=self._places.__getitem__)

    def _add_regions(self, nodes: list[fx.Node]) -> None:
        own = set(nodes)
        views = self._views_under([each for node in nodes for each in node.all_input_nodes])
        body, inside = sorted([*nodes, *views], key=self._places.__getitem__), own.union(views)
        inputs = list(dict.fromkeys(each for node in body for each in node.all_input_nodes if each not in inside))
        outputs = [node for node in nodes if self._is_used_outside(node, own)]
        if len(inputs) + len(outputs) > _MOST_ARRAYS and len(wholes := list(filter(_is_whole, nodes))) > 1:
            first = set(wholes[: len(wholes) // 2])
            first.update(node for node in nodes if not _is_whole(node) and node.args[0] in first)
            self._add_regions([node for node in nodes if node in first])
            self._add_regions([node for node in nodes if node not in first])
            return
        groups = (
            [node for node in inputs if node in self._weights],
            [node for node in inputs if node not in self._weights and is_tensor(node)],
            [node for node in inputs if not is_tensor(node)],
        )
        region = Region(body, *groups, outputs, free=set(filter(self._is_only_saved, outputs)))
        self.regions.append(region)

        def run_region(*arguments: Any) -> Any:  # the generated code calls a function by its name
            return region(*arguments)

        call = self._graph.call_function(run_region, tuple([self._copies[each] for each in group] for group in groups))
        for place, node in enumerate(outputs):
            self._copies[node] = self._graph.call_function(operator.getitem, (call, place))

    def _is_used_outside(self, node: fx.Node, own: set[fx.Node]) -> bool:
        return any(user not in own for user in _users_through(node, self._views))

    def _is_only_saved(self, node: fx.Node) -> bool:
        """Whether only regions read it, here and after it is saved."""
        if self._first_saved is None:
            return False
        visible, pending = self._visible, [node]
        while pending:
            if (each := pending.pop()) in visible:
                return False
            for user in each.users:
                if user.target in _ALIASES:
                    pending.append(user)
                elif user.op != "output" and not _users_through(user, self._views, itself=True) <= self._ours:
                    return False
        return True

    @functools.cached_property
    def _visible(self) -> set[fx.Node]:
        return set(self._nodes[-1].args[0][: self._first_saved])  # type: ignore[index, arg-type]


def _is_whole(node: fx.Node) -> bool:
    return node.target is not operator.getitem


def _users_through(node: fx.Node, views: set[fx.Node], itself: bool = False) -> set[fx.Node]:
    found, pending = set(), [node] if itself else list(node.users)
    while pending:
        if (each := pending.pop()) in views:
            pending += each.users
        else:
            found.add(each)
    return found
