"""Math functions of a traced scalar or vector of float32 or float64. They call no library.

Each bound is in units in the last place, holds over the whole range, subnormals included, and holds with or without
a fused multiply-add. Zeros, infinities and NaN give what C's functions give.
"""

import math

from lanewise.codegen.types import F64, I32
from lanewise.codegen.values import Value, clamp, maximum, minimum, unify
from lanewise.core.dtypes import FLOAT64
from lanewise.kernels.floats import (
    Pair,
    Polynomial,
    bits_of,
    choose,
    copysign,
    exact_sum,
    format_of,
    from_bits,
    fused,
    horner,
    long_product,
    nearest_whole,
    power_of_two,
    rounding_shift,
)
from lanewise.kernels.trigonometry import cos, sin

__all__ = [
    "bounded_exp2", "cos", "erf", "exp", "exp_of_negative", "expm1", "log", "log1p", "pow", "sigmoid", "sin", "sqrt",
    "tanh",
]  # fmt: skip

# Minimax fits, each weighted for the relative error of the function that it serves.
_EXP = Polynomial(
    (0.49999997, 0.16666546, 0.041667122, 0.008366307, 0.0013887034),
    (0.5000000000000004, 0.16666666666666602, 0.04166666666658399, 0.00833333333338285, 0.001388888892966836,
     0.00019841269732133552, 2.4801507198292868e-05, 2.7557396887988966e-06, 2.762537137213077e-07,
     2.5056860160845263e-08),
)  # fmt: skip
"""(exp(r) − 1 − r) / r², for |r| up to log(2) / 2."""
_EXP2 = Polynomial(
    (0.693147, 0.24022242, 0.05550731, 0.009671487, 0.0013265511),
    (0.6931471805599453, 0.2402265069591013, 0.055504108664820105, 0.009618129107594247, 0.0013333558146771123,
     0.00015403530456970855, 1.5252733495760904e-05, 1.3215435345632228e-06, 1.0178198675458978e-07,
     7.073773298484262e-09, 4.434884756648807e-10),
)  # fmt: skip
"""(2ʳ − 1) / r, for |r| up to 1/2."""
_LOG = Polynomial(
    (0.66666776, 0.3997752, 0.298723),
    (0.6666666666666735, 0.39999999999413155, 0.2857142874275974, 0.22222198531773568, 0.1818356663646927,
     0.15313987597126358, 0.1479661637555917),
)  # fmt: skip
"""(2 atanh(s) − 2s) / s³ as a function of s², for |s| up to 0.1716."""
_ERF = Polynomial(
    (0.12837912, -0.37612355, 0.112804115, -0.026717711, 0.004924794, -0.00056601746),
    (0.12837916709551256, -0.3761263890318355, 0.11283791670945252, -0.02686617064327609, 0.005223977607422721,
     -0.0008548325989673114, 0.00012055295320086628, -1.4924744660317993e-05, 1.6447517690897255e-06,
     -1.6209176339680678e-07, 1.3722979334743745e-08, -7.801196563474114e-10),
)  # fmt: skip
"""erf(x) / x − 1 as a function of x², up to 1."""
_LOG_ERFC = Polynomial(
    (-1.8496056, -2.6389592, -0.84322035, -0.041044533, 0.009045721, -0.0011572138),
    (-1.8496055099332485, -2.638967514234732, -0.843107256361855, -0.041561097972654226, 0.010033824605310666,
     -0.0019778975174913607, 0.00023730115432353096, 2.6339055416310988e-05, -2.7282773431868173e-05,
     9.789339614315064e-06, -2.2527270491876896e-06, 2.9522109380178356e-07, 8.72754355747906e-09,
     -1.4099013560213733e-08, 3.2503525658426222e-09, -3.685136825853348e-10, 1.7702495153235263e-11),
)  # fmt: skip
"""log(erfc(1 + t)), until erf rounds to 1."""

_LN2 = math.log(2)
_HEADROOM = 64
"""More binades than the subnormals span."""


def _ln2_parts(x: Value) -> tuple[float, float]:
    """Any exponent times the first is exact."""
    if format_of(x) == FLOAT64:
        return 0.6931471803691238, 1.9082149292705877e-10
    return 0.693145751953125, 1.4286068203094173e-06


def _exp_range(x: Value) -> tuple[float, float]:
    """Just past where exp rounds to zero and to infinity."""
    dtype = format_of(x)
    return -(dtype.bias + dtype.mantissa + 0.25) * _LN2, (dtype.bias + 1.25) * _LN2


def _split_exponent(x: Value, bias: int) -> tuple[Value, Value]:
    """Writes x as n log(2) + r. Gives an integer with n + bias in its low bits, and r."""
    shift, (high, low) = rounding_shift(x) + bias, _ln2_parts(x)
    shifted = fused(x, 1 / _LN2, shift)
    n = shifted - shift
    return bits_of(shifted), fused(n, -low, fused(n, -high, x))


def _small_exp(r: Value, factor: float = 1.0) -> Value:
    return horner(r, [factor * coefficient for coefficient in (1, 1, *_EXP.coefficients(r))])


def _small_expm1(r: Value) -> Value:
    return fused(r * r, _EXP(r), r)


def exp(x: Value, correction: Value | None = None) -> Value:
    """Within 1.5 ulp. `correction` is what rounding took from x."""
    exponent, r = _split_exponent(clamp(x, *_exp_range(x)), 2 * format_of(x).bias)
    half = exponent >> 1  # one power of two could not span the range
    return _small_exp(r if correction is None else r + correction) * power_of_two(half) * power_of_two(exponent - half)


def exp_of_negative(x: Value) -> Value:
    """A cheaper `exp`, for x that is NaN or at most 40. Within 1.5 ulp."""
    exponent, r = _split_exponent(maximum(x, _exp_range(x)[0]), format_of(x).bias + _HEADROOM)
    return _small_exp(r, 2.0**-_HEADROOM) * power_of_two(exponent)


def bounded_exp2(x: Value) -> Value:
    """The cheapest: x must be from 63 below the least normal exponent up to 0. Within 3 ulp."""
    shift = rounding_shift(x) + format_of(x).bias + _HEADROOM
    shifted = x + shift
    coefficients = [2.0**-_HEADROOM * coefficient for coefficient in (1, *_EXP2.coefficients(x))]
    return horner(x - (shifted - shift), coefficients) * power_of_two(bits_of(shifted))


def expm1(x: Value) -> Value:
    """Within 2.5 ulp."""
    exponent, r = _split_exponent(clamp(x, -_HEADROOM, _exp_range(x)[1]), format_of(x).bias - 1)
    half_scale = power_of_two(exponent)  # the whole could overflow
    return choose(abs(x) < 2.0**-_HEADROOM, x, fused(half_scale, _small_expm1(r), half_scale - 0.5) * 2)


def tanh(x: Value) -> Value:
    """Within 3 ulp."""
    magnitude = minimum(abs(x), 20)
    exponent, r = _split_exponent(magnitude + magnitude, format_of(x).bias)
    scale = power_of_two(exponent)
    grown = fused(scale, _small_expm1(r), scale - 1)
    return copysign(grown / (grown + 2), x)


def sigmoid(x: Value) -> Value:
    """Within 3 ulp."""
    small = exp_of_negative(-abs(x))
    return choose(x < 0, small, 1) / (small + 1)


def _split_mantissa(x: Value) -> tuple[Value, Value]:
    """Writes a positive x as 2ⁿ (1 + f), with 1 + f between √½ and √2. Gives n and f."""
    dtype = format_of(x)
    is_subnormal = x < 2.0 ** (1 - dtype.bias)
    bits = bits_of(choose(is_subnormal, x * 2.0**_HEADROOM, x))
    exponent = bits - bits_of(x.k.constant(math.sqrt(0.5), x.type)) >> dtype.mantissa
    n = exponent.to(I32).to(x.type.element)
    return choose(is_subnormal, n - _HEADROOM, n), from_bits(bits - (exponent << dtype.mantissa)) - 1


def _with_log_limits(x: Value, logarithm: Value) -> Value:
    return choose(x > 0, choose(x < math.inf, logarithm, x), choose(x == 0, x.k.constant(-math.inf, x.type), math.nan))


def log(x: Value, correction: Value | None = None) -> Value:
    """Within 1.5 ulp. `correction` is what rounding took from x."""
    (n, f), (high, low) = _split_mantissa(x), _ln2_parts(x)
    s = f / (f + 2)
    rest = fused(s, fused(s * s, _LOG(s * s), -f), n * low if correction is None else fused(n, low, correction / x))
    return _with_log_limits(x, fused(n, high, f + rest))


def log1p(x: Value) -> Value:
    """Within 2 ulp."""
    rounded = x + 1
    return choose(x == 0, x, log(rounded, x - (rounded - 1)))


def erf(x: Value) -> Value:
    """Within 3 ulp."""
    excess = minimum(abs(x) - 1, 5 if format_of(x) == FLOAT64 else 3)
    return choose(excess < 0, fused(x, _ERF(x * x), x), copysign(1 - exp_of_negative(_LOG_ERFC(excess)), x))


def sqrt(x: Value) -> Value:
    """Within 0.5 ulp."""
    return x.k.intrinsic("sqrt", x)


def _long_log(x: Value) -> Pair:
    """Of a float64, with a dozen more bits. It is 2s + 2s³/3 + 2s⁵/5 + …, and only two terms need the extra bits."""
    (n, f), (high, low) = _split_mantissa(x), _ln2_parts(x)
    divisor = exact_sum(f, x.k.constant(2, x.type))
    s = f / divisor.high
    back = long_product(s, divisor.high)
    s_low = (f - back.high - back.low - s * divisor.low) / divisor.high
    square = long_product(s, s)
    cube = long_product(square.high, s)
    second = long_product(cube.high, x.k.constant(2 / 3, x.type))
    series = horner(square.high, [2.0**-53 / 3, *(2 / odd for odd in range(5, 27, 2))])  # first, what 2/3 lacks
    rest = second.low + fused(square.low, s, cube.low) * (2 / 3) + s_low * 2 / (1 - square.high) + n * low
    first = exact_sum(n * high, s * 2)
    both = exact_sum(first.high, second.high)
    total = exact_sum(both.high, fused(cube.high, series, rest + first.low + both.low))
    return Pair(_with_log_limits(x, total.high), total.low)


def pow(x: Value, y: Value) -> Value:
    """Within 2 ulp."""
    x, y = unify(x, y)
    if format_of(x) == FLOAT64:
        logarithm = _long_log(abs(x))
        product = long_product(y, logarithm.high)
        magnitude = exp(product.high, choose(abs(product.high) < 1000, fused(y, logarithm.low, product.low), 0))
    else:
        magnitude = exp(y.to(F64) * log(abs(x).to(F64))).to(x.type.element)
    magnitude = choose((y == 0) | (abs(x) == 1) & (y == y) | (x == 1), 1, magnitude)
    is_whole = nearest_whole(y) == y
    signed = choose(is_whole & (nearest_whole(y * 0.5) != y * 0.5), copysign(magnitude, x), magnitude)
    return choose((x < 0) & (x > -math.inf) & ~is_whole, math.nan, signed)
