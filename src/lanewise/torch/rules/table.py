"""The table of rules. A rule takes every argument of its operator's schema, by position."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch

from lanewise.api.arrays import dtype_of
from lanewise.graph import Traced


class Rule(NamedTuple):
    function: Callable[..., Any]
    is_typed: bool
    """It takes the result's type first."""
    is_view: bool


RULES: dict[Any, Rule] = {}


def rule[Function: Callable[..., Any]](
    names: str | Callable[..., Any], *, typed: bool = False, view: bool = False
) -> Callable[[Function], Function]:
    """A name with no overload stands for the default one."""

    def register(function: Function) -> Function:
        for target in map(_operator_named, names.split()) if isinstance(names, str) else [names]:
            RULES[target] = Rule(function, typed, view)
        return function

    return register


def _operator_named(name: str) -> Any:
    space, _, name = name.rpartition("::")
    path = name.split(".") if "." in name else (name, "default")
    return functools.reduce(getattr, path, getattr(torch.ops, space or "aten"))


def is_float(dtype: np.dtype[Any]) -> bool:
    return dtype_of(dtype).kind == "float"


def require_floats(*arrays: Traced | None) -> None:
    """PyTorch's integers wrap, where ours saturate."""
    for array in arrays:
        if array is not None and not is_float(array.dtype):
            raise TypeError(f"it computes in {array.dtype}")
        if array is not None and not array.size:
            raise ValueError("an argument is empty")


def working_type(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return dtype if dtype == np.float64 else np.dtype(np.float32)
