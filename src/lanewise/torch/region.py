"""A run of operators that is one native call. It is traced for each combination of sizes and strides that it meets."""

import ctypes
import functools
import operator
import sys
import time
from collections.abc import Collection, Hashable, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import fx

from lanewise.api import settings
from lanewise.api.arrays import Array
from lanewise.api.settings import Settings
from lanewise.core.layout import dense_strides
from lanewise.graph import Compiled, Traced, compile_graph, constant, placeholder
from lanewise.runtime.memory import aligned_empty
from lanewise.runtime.native import Keeper, team_of
from lanewise.torch.freezing import Freezer, Frozen
from lanewise.torch.tensors import (
    HUGE_PAGE,
    TORCH_DTYPES,
    address_of,
    form_of,
    in_order,
    movable_array,
    prefer_huge_pages,
)
from lanewise.torch.translation import REFUSALS, dense_order, translated

Tensors = Sequence[torch.Tensor]
Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]

_MOST_SPECIALISATIONS = 256
_TEAM = team_of(torch._C.__file__)
_CPU = torch.device("cpu")
_NO_RESULT = constant(np.empty(0, np.uint8))
"""A native call allocates its first result itself, and PyTorch is to allocate ours."""


class _Call:
    """A compiled graph on tensors."""

    def __init__(self, compiled: Compiled, results: list[Layout]) -> None:
        self.compiled, self._native = compiled, compiled.bind(team=_TEAM)
        self._makers = [
            functools.partial(torch.empty_strided, *each[:2], dtype=each[2], device=_CPU) for each in results
        ]
        self._large = [place for place, form in enumerate(compiled.results[1:]) if form.span[1] >= HUGE_PAGE]
        self._idle: list[tuple[list[Array], list[ctypes.c_size_t]]] = []

    def _arrays(self) -> tuple[list[Array], list[ctypes.c_size_t]]:
        compiled, end = self.compiled, 1 + len(self._makers)
        arrays, addresses = zip(*map(movable_array, [*compiled.inputs, *compiled.results[1:end]]), strict=True)
        return [*arrays, *map(aligned_empty, compiled.results[end:])], list(addresses)

    def __call__(self, tensors: Tensors) -> Tensors | None:
        """None if an index is out of range."""
        try:
            own = self._idle.pop()
        except IndexError:
            own = self._arrays()
        arrays, addresses = own
        results = list(map(operator.call, self._makers))
        for place in self._large:
            prefer_huge_pages(results[place])
        for address, tensor in zip(addresses, (*tensors, *results), strict=True):
            address.value = address_of(tensor)
        self._native(None, None, *arrays)
        is_astray = self.compiled.index_sizes and any(arrays[-1].tolist())
        self._idle.append(own)
        return None if is_astray else results


class Region:
    """`free` outputs may have any layout. The others have the one that PyTorch traced."""

    def __init__(
        self,
        body: list[fx.Node],
        weights: list[fx.Node],
        tensors: list[fx.Node],
        numbers: list[fx.Node],
        outputs: list[fx.Node],
        free: Collection[fx.Node],
    ) -> None:
        self._body, self._weights, self._tensors, self._numbers = body, weights, tensors, numbers
        self._outputs, self._free = outputs, free
        self._freezer, self._keeper = Freezer(len(weights)), Keeper()

    def __call__(self, weights: Tensors, tensors: Tensors, numbers: Sequence[Any]) -> Tensors:
        frozen, chosen = self._freezer(weights), settings.current()
        inputs = [*tensors, *map(weights.__getitem__, frozen.live)]
        inputs = [_copy(each) if (address_of(each) or 1) % each.itemsize else each for each in inputs]
        threads = min(chosen.threads, torch.get_num_threads())
        key = (id(chosen), threads, *numbers, *[(each.shape, each.stride(), each.dtype) for each in inputs])
        call = frozen.compiled.get(key)
        if call is None:
            call = self._specialise(key, frozen, weights, inputs, numbers, chosen._replace(threads=threads))
        results = call and (self._logged(call, inputs) if chosen.verbose else call(inputs))
        return results or self._in_pytorch(*weights, *tensors, *numbers)

    def _logged(self, call: _Call, inputs: Tensors) -> Tensors | None:
        started = time.perf_counter()
        results = call(inputs)
        elapsed = (time.perf_counter() - started) * 1e3
        log(f"{len(call.compiled.lowered.plan.steps)} steps, {elapsed:.4f} ms")
        return results

    def _specialise(
        self, key: Hashable, frozen: Frozen, weights: Tensors, inputs: Tensors, numbers: Sequence[Any], chosen: Settings
    ) -> _Call | Literal[False]:
        call: _Call | Literal[False]
        try:
            call = self._trace(frozen, weights, inputs, numbers, chosen)
            log(f"traced {len(self._body)} operators, with {len(frozen.fixed)} of {len(weights)} weights as constants")
        except REFUSALS as error:
            call = False
            log(f"{len(self._body)} operators stay in PyTorch at these sizes: {error}")
        # Other threads may be reading the dictionary, so it is replaced and never changed.
        frozen.compiled = dict([*frozen.compiled.items(), (key, call)][-_MOST_SPECIALISATIONS:])
        return call

    def _trace(
        self, frozen: Frozen, weights: Tensors, inputs: Tensors, numbers: Sequence[Any], chosen: Settings
    ) -> _Call:
        given = [placeholder(form_of(each)) for each in inputs]
        values: dict[fx.Node, Any] = dict(zip(self._numbers, numbers, strict=True))
        values.update(zip([*self._tensors, *(self._weights[place] for place in frozen.live)], given, strict=True))
        for node, weight, contents in zip(self._weights, weights, frozen.contents, strict=True):
            if contents:
                values[node] = contents.constant(weight)
        for node in self._body:
            values[node] = translated(node, values.__getitem__)
        outputs = [
            values[node] if node in self._free else Traced(values[node].node, dense_order(node))
            for node in self._outputs
        ]
        layouts = list(map(self._layout, self._outputs, outputs))
        return _Call(compile_graph(given, [_NO_RESULT, *outputs], chosen, self._keeper), layouts)

    def _layout(self, node: fx.Node, result: Traced) -> Layout:
        strides, traced = dense_strides(result.shape, result.order or tuple(range(result.ndim))), node.meta["val"]
        if node not in self._free:  # along an axis of size 1, PyTorch's stride may be any number
            axes = zip(result.shape, strides, traced.stride(), strict=True)
            strides = tuple([theirs if size == 1 and type(theirs) is int else own for size, own, theirs in axes])
        return result.shape, strides, TORCH_DTYPES[result.dtype]

    def _in_pytorch(self, *arguments: Any) -> Tensors:
        """Also how a bad index gets PyTorch's own error."""
        results = self._module.forward(*arguments)
        return [in_order(each, dense_order(node) or ()) for each, node in zip(results, self._outputs, strict=True)]

    @functools.cached_property
    def _module(self) -> fx.GraphModule:
        graph = fx.Graph()
        copies = {node: graph.placeholder(node.name) for node in (*self._weights, *self._tensors, *self._numbers)}
        for node in self._body:
            copies[node] = graph.node_copy(node, copies.__getitem__)
            if node.target in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
                copies[node].target = torch.ops.aten.reshape.default  # a saved tensor may have another layout
        graph.output([copies[node] for node in self._outputs])
        return fx.GraphModule({}, graph)


def _copy(tensor: torch.Tensor) -> torch.Tensor:
    """Of one that is unaligned, or has no memory."""
    if tensor.numel() and not tensor._is_zerotensor() and not tensor.untyped_storage().nbytes():
        raise ValueError(f"the storage of a tensor of shape {tuple(tensor.shape)} has been freed")
    return torch.empty_like(tensor).copy_(tensor)


def log(line: str) -> None:
    if settings.current().verbose:
        print(f"# torch.compile: {line}", file=sys.stderr)
