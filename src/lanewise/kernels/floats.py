"""What the math functions are built from: a float's bits, polynomials, and arithmetic without rounding.

Everything here takes scalars or vectors of float32 or float64, and is right with or without a fused multiply-add.
"""

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.types import Type
from lanewise.codegen.values import Value, maximum, multiply_add, select, unify
from lanewise.core.dtypes import FLOAT32, FLOAT64, DType

Real = Value | float


def format_of(x: Value) -> DType:
    return FLOAT64 if x.type.bits == 64 else FLOAT32


def largest_finite(x: Value) -> float:
    dtype = format_of(x)
    return math.ldexp(2 - 2.0**-dtype.mantissa, dtype.bias)


def bits_of_real(number: float) -> int:
    """So that a spec can hold it as a run-time integer."""
    return int.from_bytes(struct.pack("<d", number), "little", signed=True)


def real_of_bits(bits: Value) -> Value:
    return from_bits(bits).to(bits.k.real)


def bits_of(x: Value) -> Value:
    return x.bits_as(Type("int", x.type.bits))


def from_bits(bits: Value) -> Value:
    return bits.bits_as(Type("float", bits.type.bits))


def choose(condition: Value, a: Real, b: Real) -> Value:
    """`select` for floats, of which at least one is traced."""
    chosen: Value = select(condition, a, b)
    return chosen


def at_least(x: Value, bound: float) -> Value:
    """NaN stays NaN."""
    bounded: Value = maximum(x, bound)
    return bounded


def copysign(magnitude: Real, sign: Value) -> Value:
    return sign.k.intrinsic("copysign", *unify(magnitude, sign))


def nearest_whole(x: Value) -> Value:
    return x.k.intrinsic("roundeven", x)


def fused(a: Value, b: Real, addend: Real) -> Value:
    """`multiply_add` that takes numbers too."""
    return multiply_add(a, unify(a, b)[1], unify(a, addend)[1])


def rounding_shift(x: Value) -> float:
    """Adding this rounds to a whole number, which is then in the low bits of the sum."""
    return 1.5 * 2.0 ** format_of(x).mantissa


def power_of_two(biased_exponent: Value) -> Value:
    """Only the low bits count."""
    return from_bits(biased_exponent << format_of(biased_exponent).mantissa)


def horner(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant comes first."""
    total = x.k.constant(coefficients[-1], x.type)
    for coefficient in reversed(coefficients[:-1]):
        total = fused(total, x, coefficient)
        if x.type.lanes > x.k.target.lanes and x.k.target.interleaved_vectors > 1:
            x.k.settle([total])  # or LLVM would finish one part of a long vector before it began the next
    return total


class Polynomial(NamedTuple):
    """Coefficients for each precision."""

    single: tuple[float, ...]
    double: tuple[float, ...]

    def coefficients(self, x: Value) -> tuple[float, ...]:
        return self.double if format_of(x) == FLOAT64 else self.single

    def __call__(self, x: Value) -> Value:
        return horner(x, self.coefficients(x))


class Pair(NamedTuple):
    """A sum of two floats, which has about twice the precision of one."""

    high: Value
    low: Value


def halves(x: Value) -> Pair:
    """Each has about half of the digits."""
    high = from_bits(bits_of(x) & -1 << format_of(x).mantissa // 2 + 1)
    return Pair(high, x - high)


def exact_sum(a: Value, b: Value) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def long_product(a: Value, b: Value) -> Pair:
    product, (a_high, a_low), (b_high, b_low) = a * b, halves(a), halves(b)
    return Pair(product, fused(a_low, b_low, fused(a_low, b_high, fused(a_high, b_low, a_high * b_high - product))))
