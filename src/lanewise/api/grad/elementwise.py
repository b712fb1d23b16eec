"""The derivative of each operation of an elementwise program, with PyTorch's choices at kinks and ties.

A formula takes the cotangent `g`, the operation's result `y` and its arguments, and gives each argument's gradient.
It reads `y` rather than an argument where it can, since the next operator keeps `y` anyway.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from lanewise.core.expression import Expression, Trace, apply, trace

Formula = Callable[..., tuple[Any, ...]]


def _where(condition: Any, a: Any, b: Any = 0) -> Expression:
    return apply("where", condition, a, b)


def _share(g: Any, own: Any, other: Any) -> Expression:
    """Of the larger of two. A tie is split."""
    return _where(own < other, 0, _where(own == other, g * 0.5, g))


def _power(g: Any, y: Any, base: Any, exponent: Any) -> tuple[Any, ...]:
    return (
        _where(exponent == 0, 0, g * (exponent * apply("power", base, exponent - 1))),
        _where((base == 0) & (exponent >= 0), 0, g * (y * apply("log", base))),
    )


def _by_slope(operation: str) -> Formula:
    """The derivative shares its steps with the activation, and stands beside it among the kernels."""
    return lambda g, y, x: (g * apply(f"{operation}_slope", x),)


_FORMULAS: dict[str, Formula] = {
    "convert": lambda g, y, x: (g,),
    "add": lambda g, y, a, b: (g, g),
    "subtract": lambda g, y, a, b: (g, -g),
    "multiply": lambda g, y, a, b: (g * b, g * a),
    "divide": lambda g, y, a, b: (g / b, -g * (y / b)),
    "negative": lambda g, y, x: (-g,),
    "absolute": lambda g, y, x: (g * apply("sign", x),),
    "maximum": lambda g, y, a, b: (_share(g, a, b), _share(g, b, a)),
    "minimum": lambda g, y, a, b: (_share(g, b, a), _share(g, a, b)),
    "clip_below": lambda g, y, x, bound: (_where(x > bound, g), None),
    "clip_above": lambda g, y, x, bound: (_where(x < bound, g), None),
    "hardtanh": lambda g, y, x, low, high: (
        _where((x <= low) | (x >= high), 0, g),
        _where((x <= low) & (low < high), g),
        _where((x >= high) | (low >= high), g),
    ),
    "where": lambda g, y, condition, a, b: (None, _where(condition, g), _where(condition, 0, g)),
    **dict.fromkeys(("sign", "round", "floor", "ceil", "trunc"), lambda g, y, x: (None,)),
    "sqrt": lambda g, y, x: (g / (y + y),),
    "exp": lambda g, y, x: (g * y,),
    "expm1": lambda g, y, x: (g * apply("exp", x),),
    "log": lambda g, y, x: (g / x,),
    "log1p": lambda g, y, x: (g / (x + 1),),
    "tanh": lambda g, y, x: (g * (1 - y * y),),
    "sigmoid": lambda g, y, x: (g * ((1 - y) * y),),
    "erf": lambda g, y, x: (g * (apply("exp", -(x * x)) * (2 / math.sqrt(math.pi))),),
    "sin": lambda g, y, x: (g * apply("cos", x),),
    "cos": lambda g, y, x: (-g * apply("sin", x),),
    "power": _power,
    "relu": lambda g, y, x: (_where(y <= 0, 0, g),),
    "relu6": lambda g, y, x: (_where((y <= 0) | (y >= 6), 0, g),),
    **{name: _by_slope(name) for name in ("gelu", "gelu_tanh", "silu", "mish")},
    "prelu": lambda g, y, x, slope: (_where(x > 0, g, g * slope), _where(x > 0, 0, g * x)),
    "elu": lambda g, y, x, alpha: (
        _where(x > 0, g, g * (apply("exp", x) * alpha)),
        _where(x > 0, 0, g * apply("expm1", x)),
    ),
    "softplus": lambda g, y, x: (g * apply("sigmoid", x),),
    "hardsigmoid": lambda g, y, x: (_where(abs(x) < 3, g * (1 / 6)),),
    "hardswish": lambda g, y, x: (_where(x <= -3, 0, _where(x < 3, g * (x * (1 / 3) + 0.5), g)),),
}
_KEEPING_ZERO = frozenset(("convert", "add", "subtract", "negative", "maximum", "minimum", "where", "relu"))


@functools.cache
def derivative(operation: str, arguments: int, place: int, keeps_zero: bool = False) -> Trace | None:
    """The gradient of one argument as a program of the cotangent, or None if it is zero.

    Its operands are the result and then the arguments. With `keeps_zero`, a zero cotangent gives zero at any slope.
    """
    formula = _FORMULAS.get(operation)
    if formula is None:
        raise TypeError(f"{operation} has no gradient; vjp cannot differentiate this pullback again")
    if formula(*[Expression("parameter")] * (2 + arguments))[place] is None:
        return None

    def gradient(g: Expression, *values: Expression) -> Any:
        found = formula(g, *values)[place]
        return _where(g == 0, 0, found) if keeps_zero and operation not in _KEEPING_ZERO else found

    return trace(gradient, 1 + arguments)
