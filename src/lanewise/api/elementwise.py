"""Elementwise functions. They work on arrays, with NumPy's broadcasting, and inside `post`.

Each is written as a formula on expressions. `elementwise` adds `post`, `dtype` and `out`.
"""

import functools
from collections.abc import Callable
from typing import Any

from lanewise.api.arrays import as_array, dtype_of
from lanewise.api.dispatch import Post
from lanewise.api.formulas import Function, Gives, elementwise
from lanewise.core import expression
from lanewise.core.expression import PER_CHANNEL, Expression, apply

__all__ = [
    "abs", "add", "ceil", "celu", "clamp", "clip", "cos", "div", "elu", "eq", "erf", "exp", "expm1", "floor", "ge",
    "gelu", "gt", "hardsigmoid", "hardswish", "hardtanh", "le", "leaky_relu", "log", "log1p", "logsigmoid", "lt",
    "maximum", "minimum", "mish", "mul", "ne", "neg", "pow", "prelu", "reciprocal", "relu", "relu6", "round", "rsqrt",
    "selu", "sigmoid", "sign", "silu", "sin", "softplus", "softsign", "sqrt", "square", "sub", "tanh", "trunc", "where",
]  # fmt: skip

_keeping_type = functools.partial(elementwise, gives="common type")


def _named(formula: Callable[..., Any], name: str, gives: Gives, doc: str) -> Function:
    formula.__name__, formula.__qualname__, formula.__doc__ = name, name, doc
    return elementwise(formula, gives)


def _unary(name: str, doc: str, gives: Gives = "float", operation: str = "") -> Function:
    return _named(lambda x: apply(operation or name, x), name, gives, doc)


def _binary(name: str, doc: str, gives: Gives, operation: str = "") -> Function:
    return _named(lambda a, b: apply(operation or name, a, b), name, gives, doc)


abs = _unary("abs", "The magnitude.", "common type", "absolute")
neg = _unary("neg", "`-x`.", "common type", "negative")
sign = _unary("sign", "1 or -1. A zero or NaN stays as it is.", "common type")
floor = _unary("floor", "Rounds down.", "common type")
ceil = _unary("ceil", "Rounds up.", "common type")
trunc = _unary("trunc", "Rounds toward zero.", "common type")
relu = _unary("relu", "`x` where it is positive or NaN, and zero elsewhere.", "common type")
sqrt = _unary("sqrt", "The square root.")
exp = _unary("exp", "e to the power `x`.")
expm1 = _unary("expm1", "`exp(x) - 1`, which stays accurate near zero.")
log = _unary("log", "The natural logarithm.")
log1p = _unary("log1p", "`log(1 + x)`, which stays accurate near zero.")
tanh = _unary("tanh", "The hyperbolic tangent.")
erf = _unary("erf", "The error function.")
sin = _unary("sin", "The sine, of radians of any size.")
cos = _unary("cos", "The cosine, of radians of any size.")
sigmoid = _unary("sigmoid", "`1 / (1 + exp(-x))`.")
silu = _unary("silu", "`x * sigmoid(x)`, also called swish.")
mish = _unary("mish", "`x * tanh(softplus(x))`.")
hardsigmoid = _unary("hardsigmoid", "`relu6(x + 3) / 6`.")
hardswish = _unary("hardswish", "`x * hardsigmoid(x)`.")

mul = _binary("mul", "`a * b`.", "common type", "multiply")
div = _binary("div", "`a / b`, which is a float even of integers.", "float", "divide")
maximum = _binary("maximum", "The larger of each pair, or NaN if either is.", "common type")
minimum = _binary("minimum", "The smaller of each pair, or NaN if either is.", "common type")
eq = _binary("eq", "`a == b`.", "truth", "equal")
ne = _binary("ne", "`a != b`.", "truth", "not_equal")
lt = _binary("lt", "`a < b`.", "truth", "less")
le = _binary("le", "`a <= b`.", "truth", "less_equal")
gt = _named(lambda a, b: apply("less", b, a), "gt", "truth", "`a > b`.")
ge = _named(lambda a, b: apply("less_equal", b, a), "ge", "truth", "`a >= b`.")


def _times(x: Any, factor: Any) -> Any:
    return x if factor is None else apply("multiply", x, factor)


@_keeping_type
def add(a: Any, b: Any, alpha: Any = None) -> Any:
    """`a + b`, or `a + alpha * b`."""
    return apply("add", a, _times(b, alpha))


@_keeping_type
def sub(a: Any, b: Any, alpha: Any = None) -> Any:
    """`a - b`, or `a - alpha * b`."""
    return apply("subtract", a, _times(b, alpha))


@_keeping_type
def square(x: Any) -> Any:
    """`x * x`."""
    return x * x


@_keeping_type
def pow(x: Any, exponent: Any) -> Any:
    """`x ** exponent`."""
    return expression.power(x, exponent)


@elementwise
def reciprocal(x: Any) -> Any:
    """`1 / x`."""
    return 1 / x


@elementwise
def rsqrt(x: Any) -> Any:
    """`1 / sqrt(x)`."""
    return x**-0.5


@_keeping_type
def round(x: Any, decimals: int = 0) -> Any:
    """Rounds to nearest, and halves to even."""
    return expression.rounded(x, decimals)


@_keeping_type
def where(condition: Any, a: Any, b: Any) -> Any:
    """`a` where the condition holds, and `b` elsewhere."""
    return apply("where", condition, a, b)


@_keeping_type
def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """`x` held between two bounds, either of which may be None. NaN stays NaN."""
    return expression.clip(x, min, max)


clamp = clip


@_keeping_type
def hardtanh(x: Any, min_val: Any = -1, max_val: Any = 1) -> Any:
    """`clip(x, min_val, max_val)`."""
    return apply("hardtanh", x, min_val, max_val)


@_keeping_type
def relu6(x: Any) -> Any:
    """`clip(x, 0, 6)`."""
    return apply("relu6", x)


@elementwise
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    """`x` where it is positive, and `x * negative_slope` elsewhere."""
    return apply("prelu", x, negative_slope)


def prelu(x: Any, weight: Any, *, post: Post | None = None, dtype: Any = None, out: Any = None) -> Any:
    """`leaky_relu` with learned slopes. A vector has one for each channel, on axis 1. Other shapes broadcast."""
    if isinstance(x, Expression):
        # A view is an operand of its own, so other uses of the array still broadcast as usual.
        weight = apply(PER_CHANNEL, weight if isinstance(weight, Expression) else as_array("weight", weight)[...])
    else:
        x, weight = as_array("x", x), as_array("weight", weight)
        weight = weight.reshape(expression.per_channel_shape(weight.shape, x.shape))
        dtype = x.dtype if dtype is None and post is None and dtype_of(x.dtype).kind == "float" else dtype
    return leaky_relu(x, weight, post=post, dtype=dtype, out=out)


@elementwise
def elu(x: Any, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, and `alpha * expm1(x)` elsewhere."""
    return apply("elu", x, alpha)


@elementwise
def celu(x: Any, alpha: Any = 1.0) -> Any:
    """`x` where it is positive, and `alpha * expm1(x / alpha)` elsewhere."""
    return apply("where", x > 0, x, apply("expm1", x / alpha) * alpha)


@elementwise
def selu(x: Any) -> Any:
    """`elu` with the constants that keep a variance of one."""
    return apply("elu", x, 1.6732632423543772) * 1.0507009873554805


@elementwise
def gelu(x: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution function of `x`, or with `"tanh"` the usual approximation of it."""
    if approximate not in ("none", "tanh"):
        raise ValueError(f"approximate is {approximate!r}; use 'none' or 'tanh'")
    return apply("gelu" if approximate == "none" else "gelu_tanh", x)


@elementwise
def softplus(x: Any, beta: Any = 1.0, threshold: Any = 20.0) -> Any:
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above the threshold."""
    scaled = apply("multiply", x, beta)
    return apply("where", scaled > threshold, x, apply("softplus", scaled) / beta)


@elementwise
def logsigmoid(x: Any) -> Any:
    """`log(sigmoid(x))`."""
    return -apply("softplus", -x)


@elementwise
def softsign(x: Any) -> Any:
    """`x / (1 + |x|)`."""
    finite = expression.clip(x, -1e30, 1e30)
    return finite / (1 + apply("absolute", finite))
