"""Conversions between each element type and the float32 or float64 that kernels compute in.

They round once, to nearest even, and keep subnormals. An integer saturates, and takes NaN as 0.
"""

from lanewise.codegen.types import BF16, F16, F32, F64, I32, I64, Type
from lanewise.codegen.values import Value, select
from lanewise.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, DType
from lanewise.targets import Target

_MAGNITUDE = 0x7FFFFFFF
_INFINITY = 0x7F800000
_QUIET_NAN = 0x7FC00000


def storage_of(dtype: DType) -> Type:
    """Four bytes of any kind move as floats, which have the most shuffles."""
    is_native = dtype.bits >= 32 and (dtype.kind == "float" or dtype == FLOAT32.as_bits)
    return Type("float" if is_native else "int", 8 * dtype.itemsize)


def is_cheap_to_read(dtype: DType, target: Target) -> bool:
    """It takes a step or two, and no further register."""
    return dtype.kind != "float" or dtype.bits >= 32 or dtype == BFLOAT16 or (dtype == FLOAT16 and target.converts_half)


def decode(stored: Value, dtype: DType, real: Type) -> Value:
    if dtype.bits >= 32:
        return stored.to(real)
    if dtype.kind == "signed":
        spare = 8 * dtype.itemsize - dtype.bits
        return ((stored.to(I32) << 24 + spare) >> 24 + spare if spare else stored.to(I32)).to(real)
    if dtype.kind == "float" and dtype.exponent <= FLOAT16.exponent and stored.k.target.converts_half:
        return _decode_through_half(stored, dtype).to(real)
    code = stored.widened(I32)
    if dtype.kind == "unsigned":
        return (code & dtype.integer_range[1] if dtype.bits < 8 else code).to(real)
    return _decode_float(code, dtype).to(real)


def encode(value: Value, dtype: DType) -> Value:
    storage = storage_of(dtype)
    if dtype.kind != "float":
        return _encode_integer(value, dtype).to(storage)
    if dtype.bits >= 32:
        return value.to(storage)
    single = _round_to_odd(value) if value.type.element == F64 else value
    # A NaN's sign decides its code, and rounding may lose it.
    if dtype.specials == "none" and value.type.element == F64:
        single = value.k.intrinsic("copysign", single, (value.bits_as(I64) >> 32).to(I32).bits_as(F32))
    if dtype == FLOAT16 and value.k.target.converts_half:
        return single.to(F16).bits_as(storage)
    if dtype == BFLOAT16 and value.k.target.bfloat16_rounder and single is value:
        return _round_to_bfloat16(value, value.k.target.bfloat16_rounder)
    return _encode_float(single, dtype).to(storage)


def _round_to_bfloat16(value: Value, intrinsic: str) -> Value:
    """A subnormal number borrows the least exponent, under which its mantissa rounds the same way."""
    bits = value.bits_as(I32)
    is_subnormal = bits & _INFINITY == 0
    lifted = select(is_subnormal, bits | 1 << FLOAT32.mantissa, bits).bits_as(F32)
    code = value.k.call(intrinsic, BF16.vector(value.type.lanes), lifted).bits_as(storage_of(BFLOAT16))
    lowered: Value = select(is_subnormal, code - (1 << BFLOAT16.mantissa), code)
    return lowered


def _decode_through_half(stored: Value, dtype: DType) -> Value:
    spare = FLOAT16.exponent - dtype.exponent
    half = stored.to(storage_of(FLOAT16)) << 16 - dtype.bits
    if not spare:
        return half.bits_as(F16).to(F32)
    half = half >> spare & ~((1 << spare) - 1 << 15 - spare)
    if dtype.specials == "nan":  # only its code carries into the spare bit
        half |= half + (1 << FLOAT16.mantissa - dtype.mantissa) & 1 << 14
    single: Value = half.bits_as(F16).to(F32) * 2.0 ** (FLOAT16.bias - dtype.bias)
    return single


def _decode_float(code: Value, dtype: DType) -> Value:
    if dtype.exponent == FLOAT32.exponent:
        return (code << 32 - dtype.bits).bits_as(F32)
    largest = (1 << dtype.bits - 1) - 1
    magnitude = code & largest
    normal = (magnitude << 23 - dtype.mantissa) + (FLOAT32.bias - dtype.bias << 23)
    if dtype.specials == "inf and nan":
        normal = select(magnitude >= _infinity_code(dtype), normal | _INFINITY, normal)
    elif dtype.specials == "nan":
        normal = select(magnitude == largest, _QUIET_NAN, normal)
    subnormal = (magnitude.to(F32) * 2.0 ** (1 - dtype.bias - dtype.mantissa)).bits_as(I32)
    unsigned: Value = select(magnitude < 1 << dtype.mantissa, subnormal, normal)
    return (unsigned | (code ^ magnitude) << 32 - dtype.bits).bits_as(F32)


def _infinity_code(dtype: DType) -> int:
    return (1 << dtype.exponent) - 1 << dtype.mantissa


def _encode_float(value: Value, dtype: DType) -> Value:
    """The code is in the low bits. Past the type's range it is infinity, or else NaN, or else the largest."""
    bits, dropped, largest = value.bits_as(I32), 23 - dtype.mantissa, (1 << dtype.bits - 1) - 1
    if dtype.exponent == FLOAT32.exponent:
        rounded: Value = select(
            value == value, bits + (bits >> dropped & 1) + (1 << dropped - 1) - 1, bits | _QUIET_NAN
        )
        return rounded >> dropped
    k, rebias = value.k, FLOAT32.bias - dtype.bias
    # Adding a power of two whose last place is the type's has the hardware round, for subnormals too.
    past_range = k.constant(rebias + (1 << dtype.exponent) + 1 << 23, bits.type)
    magnitude = k.intrinsic("smin", bits & _MAGNITUDE, past_range)
    exponent = k.intrinsic("smax", magnitude & _INFINITY, k.constant(rebias + 1 << 23, bits.type))
    anchor = exponent + (dropped << 23)
    steps = (magnitude.bits_as(F32) + anchor.bits_as(F32)).bits_as(I32) - anchor
    code = steps + (exponent >> dropped) - (rebias + 1 << dtype.mantissa)
    has_infinity = dtype.specials == "inf and nan"
    code = k.intrinsic("smin", code, k.constant(_infinity_code(dtype) if has_infinity else largest, bits.type))
    sign = bits >> 32 - dtype.bits & largest + 1
    if dtype.specials == "nan":
        return code | sign
    for_nan = _infinity_code(dtype) | 1 << dtype.mantissa - 1 if has_infinity else largest + 1  # as ml_dtypes has it
    unsigned: Value = select(value == value, code, for_nan)
    return unsigned ^ sign


def _round_to_odd(value: Value) -> Value:
    """A float32 that rounds to any narrower type as the float64 itself would."""
    nearest = value.to(F32)
    bits, near, exact = nearest.bits_as(I32), abs(nearest.to(F64)), abs(value)
    odd: Value = select(near > exact, bits - 1 | 1, select(near < exact, bits | 1, bits))
    return odd.bits_as(F32)


def _encode_integer(value: Value, dtype: DType) -> Value:
    k, (lowest, highest) = value.k, dtype.integer_range
    # The next step alone takes a NaN to the lowest, unless it becomes an instruction that keeps a signalling one.
    number = select(value == value, value, 0) if lowest or k.target.nan_in_maximum != "depends on order" else value
    number = select(number > lowest, number, lowest)
    if dtype.bits == 32 and value.type.element == F32:  # which cannot hold the highest
        saturated: Value = select(number < highest + 1, k.intrinsic("roundeven", number).to(I32), highest)
        return saturated
    # In the sum, the last place is worth one, so its low bits are the rounded number.
    shifted: Value = select(number < highest, number, highest) + 1.5 * 2 ** (52 if value.type.bits == 64 else 23)
    whole = shifted.bits_as(Type("int", value.type.bits)).to(I32)
    return whole & (1 << dtype.bits) - 1 if dtype.bits < 8 else whole
