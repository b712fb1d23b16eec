"""Sine and cosine, of arguments of any size."""

import functools
import math
import struct

from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import BOOL, F64
from lanewise.codegen.values import Value
from lanewise.core.dtypes import FLOAT64
from lanewise.kernels.floats import (
    Polynomial,
    bits_of,
    choose,
    exact_sum,
    format_of,
    from_bits,
    fused,
    halves,
    nearest_whole,
    rounding_shift,
)

_SIN = Polynomial(
    (-0.16666655, 0.008332171, -0.00019516179),
    (-0.16666666666666632, 0.008333333333322233, -0.00019841269829656854, 2.7557313637394395e-06,
     -2.5050749265155495e-08, 1.5896265679149027e-10),
)  # fmt: skip
"""(sin(r) − r) / r³ as a function of r², for |r| up to π/4."""
_COS = Polynomial(
    (-0.5, 0.041666623, -0.001388675, 2.438903e-05),
    (-0.5, 0.041666666666666484, -0.0013888888888863476, 2.480158728477933e-05, -2.755731327798603e-07,
     2.0875600678895433e-09, -1.1354118436033475e-11),
)  # fmt: skip
"""(cos(r) − 1) / r², likewise."""

_PI_BITS = 1300
_DIGIT_BITS = 26
"""A digit times half a float64 is exact."""
_DIGIT_SCALE = 256
"""Digits are stored times two to this power, since the last would underflow."""


@functools.cache
def _half_pi() -> int:
    """Times 2 to the power `_PI_BITS`, by Machin's formula."""

    def arccotangent(n: int) -> int:
        return sum((1 << _PI_BITS) // (odd * n**odd) * (2 - odd % 4) for odd in range(1, _PI_BITS // 2, 2))

    return 8 * arccotangent(5) - 2 * arccotangent(239)


def _digits(fixed_point: int, widths: list[int], scale: int = 0) -> list[float]:
    """Cuts a number below 2 into floats of these numbers of bits, each times 2 to the power `scale`."""
    digits, place = [], _PI_BITS + 1
    for width in widths:
        place -= width
        digits.append(math.ldexp(fixed_point >> place & (1 << width) - 1, place - _PI_BITS + scale))
    return digits


def _reduce_large(x: Value) -> tuple[Value, Value]:
    """Multiplies by 2/π one digit at a time, exactly, and drops whole turns from each product."""
    k, dtype, scaled = x.k, format_of(x), x.to(F64) * 2.0**-_DIGIT_SCALE
    count = (dtype.bias + 2 * dtype.mantissa + 32) // _DIGIT_BITS + 1
    digits = _digits((1 << 2 * _PI_BITS) // _half_pi(), [_DIGIT_BITS] * count, _DIGIT_SCALE)
    table = Pointer(k.constant_bytes(struct.pack(f"<{count}d", *digits)), F64)
    quarters, high, low = (k.var(k.constant(0, scaled.type)) for _ in range(3))
    for index in k.range(count):
        for part in halves(scaled) if dtype == FLOAT64 else [scaled]:
            product = part * table[index]
            total = exact_sum(high.value, fused(nearest_whole(product * 0.25), -4, product))
            whole = nearest_whole(total.high)
            quarters.value, high.value, low.value = quarters.value + whole, total.high - whole, low.value + total.low
    real = x.type.element
    return quarters.value.to(real) + rounding_shift(x), ((high.value + low.value) * (math.pi / 2)).to(real)


def _reduce(x: Value) -> tuple[Value, Value]:
    """Writes x, which is not negative, as n π/2 + r. Gives an integer with n in its low bits, and r."""
    k, precision = x.k, format_of(x).mantissa + 1
    whole_bits = 20 if format_of(x) == FLOAT64 else 12
    shifted = fused(x, 2 / math.pi, rounding_shift(x))
    n, r = shifted - rounding_shift(x), x
    for digit in _digits(_half_pi(), [precision - whole_bits] * 3 + [precision]):
        r = fused(n, -digit, r)
    reduced, is_large = (k.var(shifted), k.var(r)), x > 2**whole_bits
    with k.when(k.call(f"llvm.vector.reduce.or.{is_large.type.suffix}", BOOL, is_large) if x.type.lanes else is_large):
        for variable, value in zip(reduced, _reduce_large(x), strict=True):
            variable.value = choose(is_large, value, variable.value)
    return bits_of(reduced[0].value), reduced[1].value


def _sine_bits(x: Value, quarters: int) -> Value:
    """Of |x| plus some quarter turns."""
    n, r = _reduce(abs(x))
    n, square = n + quarters, r * r
    value = choose(n & 1 == 0, fused(r * square, _SIN(square), r), fused(square, _COS(square), 1))
    return bits_of(value) ^ (n & 2) << x.type.bits - 2


def sin(x: Value) -> Value:
    """Within 3 ulp."""
    return from_bits(_sine_bits(x, 0) ^ bits_of(x) ^ bits_of(abs(x)))


def cos(x: Value) -> Value:
    """Within 3 ulp."""
    return from_bits(_sine_bits(x, 1))
