"""What each operation of an elementwise program does to a vector."""

import operator
from collections.abc import Callable
from typing import NamedTuple

from lanewise.codegen.types import BOOL, I32
from lanewise.codegen.values import Value, maximum, minimum, select
from lanewise.core.expression import PER_CHANNEL
from lanewise.core.program import Program
from lanewise.kernels import activations, statistics, vector_math
from lanewise.kernels.floats import choose, copysign, fused


class _Operation(NamedTuple):
    compute: Callable[..., Value]
    cost: int = 1
    """Roughly how many instructions it takes."""


def _intrinsic(name: str) -> _Operation:
    return _Operation(lambda x: x.k.intrinsic(name, x))


_ON_NUMBERS = {
    "add": _Operation(operator.add),
    "subtract": _Operation(operator.sub),
    "multiply": _Operation(operator.mul),
    "multiply_add": _Operation(fused),
    "divide": _Operation(operator.truediv),
    "negative": _Operation(operator.neg),
    "absolute": _Operation(abs),
    "sign": _Operation(lambda x: choose(x > 0, 1, choose(x < 0, -1, x)), 4),
    "maximum": _Operation(maximum),
    "minimum": _Operation(minimum),
    # These four differ from the two above only in their gradients at a bound.
    "clip_below": _Operation(maximum),
    "clip_above": _Operation(minimum),
    "hardtanh": _Operation(lambda x, low, high: minimum(maximum(x, low), high), 2),
    "relu6": _Operation(lambda x: minimum(maximum(x, 0), 6), 2),
    # With a bound that is known not to be NaN, these take one instruction instead of three.
    "at_least": _Operation(lambda x, bound: select(bound > x, bound, x)),
    "at_most": _Operation(lambda x, bound: select(bound < x, bound, x)),
    "less": _Operation(operator.lt),
    "less_equal": _Operation(operator.le),
    "equal": _Operation(operator.eq),
    "not_equal": _Operation(operator.ne),
    "round": _intrinsic("roundeven"),
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    # qemu 7.2 crashes on the RISC-V instruction that rounds toward zero.
    "trunc": _Operation(lambda x: copysign(x.k.intrinsic("floor", abs(x)), x), 3),
    "sqrt": _Operation(vector_math.sqrt, 4),
    "exp": _Operation(vector_math.exp, 19),
    "expm1": _Operation(vector_math.expm1, 20),
    "log": _Operation(vector_math.log, 28),
    "log1p": _Operation(vector_math.log1p, 36),
    "tanh": _Operation(vector_math.tanh, 22),
    "sigmoid": _Operation(vector_math.sigmoid, 20),
    "erf": _Operation(vector_math.erf, 34),
    "sin": _Operation(vector_math.sin, 80),
    "cos": _Operation(vector_math.cos, 80),
    "power": _Operation(vector_math.pow, 140),
    "relu": _Operation(lambda x: maximum(x, 0)),
    "prelu": _Operation(lambda x, slope: choose(x > 0, x, x * slope), 2),
    PER_CHANNEL: _Operation(lambda x: x, 0),
    "elu": _Operation(activations.elu, 23),
    "gelu": _Operation(activations.gelu, 22),
    "gelu_tanh": _Operation(activations.gelu_tanh, 20),
    "silu": _Operation(activations.silu, 22),
    "softplus": _Operation(activations.softplus, 52),
    "mish": _Operation(activations.mish, 22),
    "hardsigmoid": _Operation(activations.hardsigmoid, 4),
    "hardswish": _Operation(activations.hardswish, 6),
    "gelu_slope": _Operation(activations.gelu_slope, 36),
    "gelu_tanh_slope": _Operation(activations.gelu_tanh_slope, 26),
    "silu_slope": _Operation(activations.silu_slope, 25),
    "mish_slope": _Operation(activations.mish_slope, 27),
    # These map an element with the statistics of its group.
    "softmax": _Operation(lambda x, top, scale: vector_math.exp_of_negative(x - top) * scale, 15),
    "softmax_of_exponential": _Operation(lambda exponential, _, scale: exponential * scale),
    "log_softmax": _Operation(lambda x, top, log_total: x - top - log_total, 2),
    "standardize": _Operation(lambda x, mean, scale, shift: fused(x - mean, scale, shift), 2),
    "softmax_gradient": _Operation(lambda y, dy, total: y * (dy - total), 2),
    "log_softmax_gradient": _Operation(lambda y, dy, total: fused(vector_math.exp_of_negative(y), -total, dy), 15),
    "extreme_gradient": _Operation(lambda x, y, dy, share: choose(statistics.is_extreme(x, y), dy * share, 0), 4),
    "layer_norm_gradient": _Operation(statistics.layer_norm_gradient, 6),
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
    return _ON_NUMBERS[operation].compute(*(value.to(real) for value in inputs))


def cost_of(program: Program) -> int:
    """Roughly how many instructions it takes for each vector."""
    return sum(_ON_NUMBERS[operation].cost if operation in _ON_NUMBERS else 1 for operation, _ in program)
