"""The activations that are more than one math function, and their derivatives. At an infinity each gives its limit."""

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
_TANH_SLOPE, _TANH_CUBIC = 2 * math.sqrt(2 / math.pi), 0.044715
_VANISHED = 1000
"""exp of minus this is zero."""


def _gated(x: Value, magnitude: Value, tail: Value) -> Value:
    """`x * gate(x)` for a gate with gate(−x) = 1 − gate(x), given a finite |x| and gate(−|x|). Nothing cancels."""
    return fused(-magnitude, tail, choose(x < -0.0, -0.0, x))


def _gated_slope(x: Value, magnitude: Value, tail: Value, density: Value) -> Value:
    """The derivative of `_gated`, given also the gate's own at |x|."""
    below = fused(-magnitude, density, tail)
    return choose(x < 0, below, 1 - below)


def _normal_tail(x: Value) -> tuple[Value, Value]:
    """|x| and Φ(−|x|). Both forms of GELU limit |x| to where the tail has just rounded to zero."""
    if format_of(x) == FLOAT64:
        magnitude = minimum(abs(x), 9)
        return magnitude, fused(erf(magnitude * math.sqrt(0.5)), -0.5, 0.5)
    magnitude = minimum(abs(x), 11.75)
    return magnitude, bounded_exp2(horner(magnitude, [each / math.log(2) for each in _LOG_NORMAL_TAIL]))


def gelu(x: Value) -> Value:
    return _gated(x, *_normal_tail(x))


def gelu_slope(x: Value) -> Value:
    magnitude, tail = _normal_tail(x)
    density = bounded_exp2(fused(magnitude * magnitude, -0.5 / math.log(2), -0.5 * math.log2(2 * math.pi)))
    return _gated_slope(x, magnitude, tail, choose(tail == 0, 0, density))


def _tanh_tail(x: Value) -> tuple[Value, Value]:
    magnitude = minimum(abs(x), 21.5625 if format_of(x) == FLOAT64 else 11)
    slope = -_TANH_SLOPE / math.log(2)
    small = bounded_exp2(fused(magnitude * magnitude, _TANH_CUBIC * slope, slope) * magnitude)
    return magnitude, small / (small + 1)


def gelu_tanh(x: Value) -> Value:
    return _gated(x, *_tanh_tail(x))


def gelu_tanh_slope(x: Value) -> Value:
    magnitude, tail = _tanh_tail(x)
    inner = fused(magnitude * magnitude, 3 * _TANH_CUBIC * _TANH_SLOPE, _TANH_SLOPE)
    return _gated_slope(x, magnitude, tail, fused(-tail, tail, tail) * inner)


def silu(x: Value) -> Value:
    return at_least(x, -_VANISHED) * sigmoid(x)


def silu_slope(x: Value) -> Value:
    magnitude = minimum(abs(x), _VANISHED)
    small = exp_of_negative(-magnitude)
    tail = small / (small + 1)
    return _gated_slope(x, magnitude, tail, fused(-tail, tail, tail))


def softplus(x: Value) -> Value:
    return log1p(exp_of_negative(-abs(x))) + at_least(x, 0)


def mish(x: Value) -> Value:
    """tanh(log(1 + e)) is n / (n + 2), with n = e (e + 2)."""
    grown = exp_of_negative(minimum(x, 20))
    n = grown * (grown + 2)
    return at_least(x, -_VANISHED) * (n / (n + 2))


def mish_slope(x: Value) -> Value:
    bounded = at_least(minimum(x, 20), -_VANISHED)
    grown = exp_of_negative(bounded)
    n = grown * (grown + 2)
    share = 1 / (n + 2)
    return fused(bounded * 4, fused(grown, grown, grown) * share, n) * share


def elu(x: Value, alpha: Value) -> Value:
    return choose(x > 0, x, expm1(x) * alpha)


def hardsigmoid(x: Value) -> Value:
    return at_least(minimum(x + 3, 6), 0) * (1 / 6)


def hardswish(x: Value) -> Value:
    return at_least(x, -3) * hardsigmoid(x)
