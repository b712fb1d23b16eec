"""Applies the rules to the nodes of an ATen graph, and says which nodes they can take."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import fx

from lanewise.core.layout import Order, dense_strides, order_of
from lanewise.graph import Traced, placeholder
from lanewise.runtime.memory import ArrayForm
from lanewise.torch.rules import RULES
from lanewise.torch.tensors import NUMPY_DTYPES

REFUSALS = (TypeError, ValueError, IndexError)

_SYMBOLS = (torch.SymInt, torch.SymFloat, torch.SymBool)


def is_tensor(node: fx.Node) -> bool:
    return isinstance(node.meta.get("val"), torch.Tensor)


def example(value: Any) -> Any:
    """A number as it was when PyTorch traced it."""
    if isinstance(value, _SYMBOLS) and (value := value.node.hint) is None:
        raise ValueError("a size or number depends on the data")
    if not isinstance(value, int | float):
        raise TypeError(f"an argument is {type(value).__name__}")
    return value


def example_layout(tensor: torch.Tensor) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return tuple(map(example, tensor.shape)), tuple(map(example, tensor.stride()))


def translated(node: fx.Node, value_of: Callable[[fx.Node], Any]) -> Any:
    """A traced array, or a sequence of them with None for each result that we lack."""
    arguments, named = fx.map_arg(node.args, value_of), fx.map_arg(node.kwargs, value_of)
    expected = node.meta["val"]
    if node.target is operator.getitem:
        found = operator.getitem(*arguments)
    else:
        rule, schema = RULES[node.target], getattr(node.target, "_schema", None)
        rest = schema.arguments[len(arguments) :] if schema else ()
        arguments = (*arguments, *(named.get(each.name, each.default_value) for each in rest))
        found = rule.function(NUMPY_DTYPES[expected.dtype], *arguments) if rule.is_typed else rule.function(*arguments)
    if isinstance(found, Traced) and expected.dtype.is_floating_point:
        return found.astype(NUMPY_DTYPES[expected.dtype])
    return found


def refusal(node: fx.Node) -> str | None:
    """Why an operator must stay in PyTorch, going by the sizes that it was traced with."""
    if node.target not in RULES:
        return "no rule"
    try:
        found = translated(node, _stand_in)
        if is_tensor(node):
            _compare(found, node)
        for part in () if is_tensor(node) else node.users:
            if part.target is not operator.getitem:
                return "its results are used together"
            if part.users:
                _compare(translated(part, lambda _: found), part)
    except REFUSALS as error:
        return str(error)
    return None


def _form(tensor: torch.Tensor) -> ArrayForm:
    is_plain = not (tensor.is_neg() or tensor._is_zerotensor() or tensor.is_nested)
    if tensor.device.type != "cpu" or tensor.layout != torch.strided or not is_plain:
        raise TypeError("a tensor is not a plain array in the CPU's memory")
    if tensor.dtype not in NUMPY_DTYPES:
        raise TypeError(f"a tensor is {tensor.dtype}")
    dtype, (shape, strides) = NUMPY_DTYPES[tensor.dtype], example_layout(tensor)
    return ArrayForm(dtype, shape, tuple([stride * dtype.itemsize for stride in strides]))


def _stand_in(node: fx.Node) -> Any:
    return placeholder(_form(node.meta["val"])) if is_tensor(node) else example(node.meta.get("val"))


def _compare(found: Traced | None, node: fx.Node) -> None:
    if found is None:
        raise ValueError("a further result is used")
    dtype, shape, _ = _form(node.meta["val"])
    if (found.dtype, found.shape) != (dtype, shape):
        raise ValueError(f"PyTorch gives {dtype} {shape}, not {found.dtype} {found.shape}")
    if not found.size:
        raise ValueError("the result is empty")
    if not is_view(node) and dense_order(node) is None:
        raise ValueError("the result has gaps")


def dense_order(node: fx.Node) -> Order | None:
    """How a tensor's axes lay in memory when it was traced, if that is known and it had no gaps or overlaps."""
    if not is_tensor(node):
        return None
    try:
        _, shape, _ = _form(node.meta["val"])
    except REFUSALS:
        return None
    _, strides = example_layout(node.meta["val"])
    order = order_of(shape, strides)
    axes = zip(shape, strides, dense_strides(shape, order), strict=True)
    return order if all(size == 1 or own == dense for size, own, dense in axes) else None


def is_view(node: fx.Node) -> bool:
    """Whether its rule computes nothing, so that it costs nothing to repeat in each region and in PyTorch."""
    source = node.args[0] if node.target is operator.getitem else node
    return isinstance(source, fx.Node) and source.target in RULES and RULES[source.target].is_view
