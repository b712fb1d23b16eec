"""The element types, described by their bits."""

from collections.abc import Iterable
from typing import Literal, NamedTuple


class DType(NamedTuple):
    name: str
    """As NumPy and ml_dtypes spell it."""
    kind: Literal["float", "signed", "unsigned", "opaque"]
    """An opaque type can only be copied."""
    bits: int
    """A 4-bit element lies in the low bits of a byte of its own."""
    mantissa: int = 0
    specials: Literal["inf and nan", "nan", "none"] = "inf and nan"

    @property
    def itemsize(self) -> int:
        return max(1, self.bits // 8)

    @property
    def exponent(self) -> int:
        return self.bits - 1 - self.mantissa

    @property
    def bias(self) -> int:
        return (1 << self.exponent - 1) - 1

    @property
    def integer_range(self) -> tuple[int, int]:
        lowest = -(1 << self.bits - 1) if self.kind == "signed" else 0
        return lowest, lowest + (1 << self.bits) - 1

    @property
    def largest(self) -> int:
        """Of its finite values."""
        if self.kind != "float":
            return self.integer_range[1]
        reserved = {"inf and nan": 1 << self.mantissa, "nan": 1, "none": 0}[self.specials]
        exponent, fraction = divmod((1 << self.bits - 1) - 1 - reserved, 1 << self.mantissa)
        return (1 << self.mantissa) + fraction << exponent - self.bias >> self.mantissa

    @property
    def as_bits(self) -> DType:
        """For a copy, which must keep every pattern."""
        return DType("bits", "opaque", 8 * self.itemsize)

    def __repr__(self) -> str:
        return f"{self.name}:{self.bits}"


FLOAT64 = DType("float64", "float", 64, 52)
FLOAT32 = DType("float32", "float", 32, 23)
BFLOAT16 = DType("bfloat16", "float", 16, 7)
FLOAT16 = DType("float16", "float", 16, 10)
INT32 = DType("int32", "signed", 32)
INT8 = DType("int8", "signed", 8)
UINT8 = DType("uint8", "unsigned", 8)
INT16 = DType("int16", "signed", 16)
WORD = DType("int32", "opaque", 32)
"""Thirty-two bits that a kernel takes as an integer, whatever they hold."""

ARITHMETIC = (FLOAT64, FLOAT32, BFLOAT16, FLOAT16)
CONVERTIBLE = (
    *ARITHMETIC,
    DType("float8_e4m3fn", "float", 8, 3, "nan"),
    DType("float8_e5m2", "float", 8, 2),
    DType("float4_e2m1fn", "float", 4, 1, "none"),
    INT32,
    INT8,
    UINT8,
    DType("int4", "signed", 4),
    DType("uint4", "unsigned", 4),
)
QUANTIZED = tuple(dtype for dtype in CONVERTIBLE if dtype not in ARITHMETIC)
_BY_NAME = {dtype.name: dtype for dtype in CONVERTIBLE}


def dtype_named(name: str, itemsize: int) -> DType:
    return _BY_NAME.get(name) or DType(name, "opaque", 8 * itemsize)


def promote(dtypes: Iterable[DType]) -> DType:
    """As NumPy does among the arithmetic types. The two 16-bit ones meet in float32."""
    distinct = set(dtypes)
    return distinct.pop() if len(distinct) == 1 else FLOAT64 if FLOAT64 in distinct else FLOAT32


def require(name: str, dtype: DType, accepted: Iterable[DType], reason: str = "") -> None:
    if dtype not in accepted:
        names = ", ".join(each.name for each in accepted)
        raise TypeError(f"{name} is {dtype.name}; it must be one of {names}{reason and ', '}{reason}")
