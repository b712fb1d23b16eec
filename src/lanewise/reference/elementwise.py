"""The elementwise functions, by name. They take float64 arrays, and give their limits at the infinities."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

_erf, _erfc = np.vectorize(math.erf, [float]), np.vectorize(math.erfc, [float])


def _sigmoid(x: Any) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))


def _gated(x: Any, gate: Any) -> Any:
    return np.where(x == -np.inf, -0.0, x * gate)


def _gelu(x: Any, approximate: str = "none") -> Any:
    if approximate == "tanh":
        return _gated(x, _sigmoid(2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))
    return _gated(x, _erfc(-x / math.sqrt(2)) / 2)


def _softplus(x: Any, beta: Any = 1.0, threshold: Any = 20.0) -> Any:
    return np.where(x * beta > threshold, x, np.logaddexp(x * beta, 0) / beta)


def _leaky_relu(x: Any, negative_slope: Any = 0.01) -> Any:
    return np.where(x > 0, x, x * negative_slope)


def _prelu(x: Any, weight: Any) -> Any:
    return _leaky_relu(x, weight.reshape(-1, *[1] * (x.ndim - 2)) if weight.ndim == 1 else weight)


def _elu(x: Any, alpha: Any = 1.0) -> Any:
    return np.where(x > 0, x, alpha * np.expm1(x))


def _clip(x: Any, min: Any = None, max: Any = None) -> Any:
    return np.minimum(np.maximum(x, -np.inf if min is None else min), np.inf if max is None else max)


def _hardsigmoid(x: Any) -> Any:
    return _clip(x + 3, 0, 6) / 6


_FORMULAS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("abs", "sign", "floor", "ceil", "trunc", "round", "square", "sqrt")},
    **{name: getattr(np, name) for name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "reciprocal")},
    **{name: getattr(np, name) for name in ("maximum", "minimum", "where")},
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater},
    **{"ge": np.greater_equal, "mul": np.multiply, "div": np.divide, "neg": np.negative, "pow": np.power},
    **{"erf": _erf, "sigmoid": _sigmoid, "gelu": _gelu, "softplus": _softplus, "hardsigmoid": _hardsigmoid},
    **{"leaky_relu": _leaky_relu, "prelu": _prelu, "elu": _elu, "clip": _clip, "clamp": _clip},
    "add": lambda a, b, alpha=1: a + alpha * b,
    "sub": lambda a, b, alpha=1: a - alpha * b,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: _clip(x, 0, 6),
    "hardtanh": lambda x, min_val=-1, max_val=1: _clip(x, min_val, max_val),
    "hardswish": lambda x: _gated(x, _hardsigmoid(x)),
    "silu": lambda x: _gated(x, _sigmoid(x)),
    "mish": lambda x: _gated(x, np.tanh(np.logaddexp(x, 0))),
    "logsigmoid": lambda x: -np.logaddexp(-x, 0),
    "softsign": lambda x: np.where(np.isinf(x), np.sign(x), x / (1 + abs(x))),
    "celu": lambda x, alpha=1.0: np.where(x > 0, x, alpha * np.expm1(x / alpha)),
    "selu": lambda x: 1.0507009873554805 * _elu(x, 1.6732632423543772),
}
FUNCTIONS = {name: np.errstate(all="ignore")(formula) for name, formula in _FORMULAS.items()}
