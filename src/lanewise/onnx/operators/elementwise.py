"""Arithmetic, comparisons, logic and activations."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx import types
from lanewise.onnx.operators.table import Value, operator

_BINARY = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and,
    "BitwiseOr": np.bitwise_or,
    "BitwiseXor": np.bitwise_xor,
}
# Exact in NumPy too, so shape arithmetic compiles nothing.
_UNARY = {
    "Abs": np.absolute,
    "Neg": np.negative,
    "Sign": np.sign,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Round": np.rint,
    "Sqrt": np.sqrt,
    "Reciprocal": np.reciprocal,
    "Not": np.logical_not,
    "BitwiseNot": np.invert,
}
_FUNCTIONS = {
    "Exp": lw.exp,
    "Expm1": lw.expm1,
    "Log": lw.log,
    "Log1p": lw.log1p,
    "Sin": lw.sin,
    "Cos": lw.cos,
    "Tanh": lw.tanh,
    "Erf": lw.erf,
    "Sigmoid": lw.sigmoid,
    "Softplus": lw.softplus,
    "Softsign": lw.softsign,
    "HardSwish": lw.hardswish,
    "Mish": lw.mish,
}
_FOLDS = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}
_SQUARE_IS_FINITE = 1e18
_TAN_OF_EIGHTH = 2**0.5 - 1
_ATAN_TERMS = 18  # enough for doubles
_LOG_2 = 0.6931471805599453


def _asinh(x: Value) -> Value:
    size = abs(x)
    near = lw.log1p(size + size * size / (1 + lw.sqrt(1 + size * size)))
    return lw.sign(x) * lw.where(size < _SQUARE_IS_FINITE, near, lw.log(size) + _LOG_2)


def _acosh(x: Value) -> Value:
    return lw.where(x < _SQUARE_IS_FINITE, lw.log1p(x - 1 + lw.sqrt(x - 1) * lw.sqrt(x + 1)), lw.log(x) + _LOG_2)


def _atan(x: Value) -> Value:
    """Folds the angle into ±π/8, where the series is short."""
    size = abs(x)
    is_steep, is_flat = size > 1 / _TAN_OF_EIGHTH, size < _TAN_OF_EIGHTH
    z = lw.where(is_steep, -1, lw.where(is_flat, size, size - 1)) / lw.where(
        is_steep, size, lw.where(is_flat, 1, size + 1)
    )
    series: Value = 0.0
    for n in range(_ATAN_TERMS, 0, -1):
        series = (series + (-1) ** n / (2 * n + 1)) * (z * z)
    return lw.sign(x) * (lw.where(is_steep, np.pi / 2, lw.where(is_flat, 0, np.pi / 4)) + (z + z * series))


_FORMULAS: dict[str, Callable[[Value], Value]] = {
    "Tan": lambda x: lw.sin(x) / lw.cos(x),
    "Sinh": lambda x: (lw.expm1(x / 2) - lw.expm1(x / -2)) * ((lw.exp(x / 2) + lw.exp(x / -2)) / 2),
    "Cosh": lambda x: lw.exp(x / 2) / 2 * lw.exp(x / 2) + lw.exp(x / -2) / 2 * lw.exp(x / -2),
    "Atan": _atan,
    "Asin": lambda x: _atan(x / lw.sqrt((1 - x) * (1 + x))),
    "Acos": lambda x: 2 * _atan(lw.sqrt((1 - x) / (1 + x))),
    "Asinh": _asinh,
    "Acosh": _acosh,
    "Atanh": lambda x: (lw.log1p(x) - lw.log1p(-x)) / 2,
}


def _fused(formula: Callable[[Value], Value], x: Value) -> Value:
    """Rounds once, whatever the type."""
    return lw.reorder(x, post=formula)


def _add_tables() -> None:
    def unary(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
        return lambda x: function(x)

    def binary(function: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
        return lambda a, b: function(a, b)

    def fold(function: Callable[[Value, Value], Value]) -> Callable[..., Value]:
        return lambda *values: functools.reduce(function, values)

    table: Any
    for table, adapt in (_UNARY, unary), (_BINARY, binary), (_FOLDS, fold):
        for name, function in table.items():
            operator(name, "arithmetic")(adapt(function))
    formulas = {name: functools.partial(_fused, formula) for name, formula in _FORMULAS.items()}
    for name, function in (_FUNCTIONS | formulas).items():
        operator(name)(unary(function))


_add_tables()


def _is_integer(x: Value) -> bool:
    return bool(x.dtype.kind in "iu")


def _divisor(b: Value) -> Value:
    if _is_integer(b) and not b.all():
        raise ZeroDivisionError("an integer is divided by zero")
    return b


@operator("Div", "arithmetic")
def div(a: Value, b: Value) -> Value:
    return (a - np.fmod(a, _divisor(b))) // b if _is_integer(a) else a / b


@operator("Mod", "numpy")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    return (np.fmod if fmod else np.mod)(a, _divisor(b))


@operator("Pow", "numpy", of=types.INTEGERS)
def integer_power(x: Value, exponent: Value) -> Value:
    if not _is_integer(exponent):
        return np.power(x.astype(np.float64), exponent.astype(np.float64)).astype(x.dtype)
    whole = np.power(x, np.abs(exponent), dtype=x.dtype, casting="unsafe")
    return np.where((exponent < 0) & (np.abs(x) != 1), 0, whole)


@operator("Pow")
def power(x: Value, exponent: Value) -> Value:
    if isinstance(exponent, np.ndarray) and exponent.size == 1 and exponent.ndim <= x.ndim:
        return lw.pow(x, float(exponent.item()))
    return lw.pow(x, exponent if exponent.dtype == x.dtype else exponent.astype(np.float64), dtype=x.dtype)


@operator("BitShift", "numpy", direction=("LEFT", "RIGHT"))
def bit_shift(x: Value, count: Value, *, direction: str) -> Value:
    return x << count if direction == "LEFT" else x >> count


@operator("Mean")
def mean(*values: Value) -> Value:
    return functools.reduce(np.add, values) / np.array(len(values), values[0].dtype)


@operator("Where", "arithmetic")
def where(condition: Value, a: Value, b: Value) -> Value:
    return np.where(condition, a, b)


@operator("IsNaN", "arithmetic")
def is_nan(x: Value) -> Value:
    return x != x


@operator("IsInf", "arithmetic", of=types.FLOATS)
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    if detect_negative and detect_positive:
        return abs(x) == np.inf
    return x == (np.inf if detect_positive else -np.inf if detect_negative else np.nan)


@operator("Clip", "arithmetic")
def clip(x: Value, min: Value = None, max: Value = None) -> Value:
    if not _is_integer(x):
        return lw.clip(x, min, max)
    x = x if min is None else np.maximum(x, min)
    return x if max is None else np.minimum(x, max)


@operator("Relu", of=types.FLOATS | types.tensors("int8 int32"))
def relu(x: Value) -> Value:
    return lw.relu(x)


@operator("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return lw.leaky_relu(x, alpha)


@operator("PRelu")
def prelu(x: Value, slope: Value) -> Value:
    return lw.leaky_relu(x, slope)


@operator("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return lw.elu(x, alpha)


@operator("Selu")
def selu(x: Value, *, alpha: float = 1.67326319217681885, gamma: float = 1.05070102214813232) -> Value:
    return lw.elu(x, alpha, post=lambda y: y * gamma)


@operator("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return _fused(lambda y: lw.clip(y * alpha + beta, 0, 1), x)


@operator("Gelu", approximate=("none", "tanh"))
def gelu(x: Value, *, approximate: str = "none") -> Value:
    return lw.gelu(x, approximate)
