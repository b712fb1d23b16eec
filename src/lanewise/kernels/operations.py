"""What each operation of an elementwise program does to a vector."""

from __future__ import annotations

import operator
from collections.abc import Callable

from lanewise.codegen.types import BOOL, I32
from lanewise.codegen.values import Value, maximum, minimum, select

_ON_NUMBERS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "absolute": abs,
    "maximum": maximum,
    "minimum": minimum,
    "relu": lambda x: maximum(x, 0),
    "round": lambda x: x.k.intrinsic("roundeven", x),
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
}
_ON_TRUTHS: dict[str, Callable[..., Value]] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}


def _truth(value: Value) -> Value:
    return value if value.type.element == BOOL else value != 0


def evaluate(operation: str, inputs: list[Value]) -> Value:
    real = inputs[0].k.real
    if operation == "where":
        chosen: Value = select(_truth(inputs[0]), inputs[1].to(real), inputs[2].to(real))
        return chosen
    if operation == "add" and all(value.type.element == BOOL for value in inputs):
        operation = "logical_or"  # as in NumPy and PyTorch
    if operation == "add" and all(value.type.element == I32 for value in inputs):
        return inputs[0].k.intrinsic("sadd.sat", *inputs)
    if operation in _ON_TRUTHS:
        return _ON_TRUTHS[operation](*map(_truth, inputs))
    return _ON_NUMBERS[operation](*(value.to(real) for value in inputs))
