"""The activations that are more than one math function. At an infinity each gives its limit."""

from __future__ import annotations

import math

from lanewise.codegen.values import Value, minimum
from lanewise.core.dtypes import FLOAT64
from lanewise.kernels.floats import at_least, choose, format_of, fused, horner
from lanewise.kernels.vector_math import bounded_exp2, erf, exp_of_negative, expm1, log1p, sigmoid

_LOG_NORMAL_TAIL = (
    *(-math.log(2), -0.7978889, -0.31826302, -0.03650709, 0.005080652),
    *(-0.00024359746, -6.501466e-05, 1.3381281e-05, -7.725919e-07),
)
"""log Φ(−a) in float32: a minimax fit, weighted for the error of GELU."""
_VANISHED = 1000
"""exp of minus this is zero."""


def _gated(x: Value, magnitude: Value, tail: Value) -> Value:
    """`x * gate(x)` for a gate with gate(−x) = 1 − gate(x), given a finite |x| and gate(−|x|). Nothing cancels."""
    return fused(-magnitude, tail, choose(x < -0.0, -0.0, x))


def gelu(x: Value) -> Value:
    """Both forms limit |x| to where the tail has just rounded to zero."""
    if format_of(x) == FLOAT64:
        magnitude = minimum(abs(x), 9)
        return _gated(x, magnitude, fused(erf(magnitude * math.sqrt(0.5)), -0.5, 0.5))
    magnitude = minimum(abs(x), 11.75)
    return _gated(x, magnitude, bounded_exp2(horner(magnitude, [each / math.log(2) for each in _LOG_NORMAL_TAIL])))


def gelu_tanh(x: Value) -> Value:
    magnitude = minimum(abs(x), 21.5625 if format_of(x) == FLOAT64 else 11)
    slope = -2 * math.sqrt(2 / math.pi) / math.log(2)
    small = bounded_exp2(fused(magnitude * magnitude, 0.044715 * slope, slope) * magnitude)
    return _gated(x, magnitude, small / (small + 1))


def silu(x: Value) -> Value:
    return at_least(x, -_VANISHED) * sigmoid(x)


def softplus(x: Value) -> Value:
    return log1p(exp_of_negative(-abs(x))) + at_least(x, 0)


def mish(x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2), with n = e (e + 2)."""
    grown = exp_of_negative(minimum(x, 20))
    n = grown * (grown + 2)
    return at_least(x, -_VANISHED) * (n / (n + 2))


def elu(x: Value, alpha: Value) -> Value:
    return choose(x > 0, x, expm1(x) * alpha)


def hardsigmoid(x: Value) -> Value:
    return at_least(minimum(x + 3, 6), 0) * (1 / 6)


def hardswish(x: Value) -> Value:
    return at_least(x, -3) * hardsigmoid(x)
