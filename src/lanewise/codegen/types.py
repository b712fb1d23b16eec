"""The types of traced values."""

import struct
from typing import Literal, NamedTuple


class Type(NamedTuple):
    kind: Literal["int", "float", "bfloat", "pointer"]
    bits: int
    lanes: int = 0  # 0 is a scalar

    def vector(self, lanes: int) -> Type:
        return Type(self.kind, self.bits, lanes)

    @property
    def element(self) -> Type:
        return self.vector(0)

    @property
    def bytes(self) -> int:
        """Of one element."""
        return self.bits // 8

    @property
    def suffix(self) -> str:
        """The spelling inside the name of an intrinsic."""
        element = "p0" if self.kind == "pointer" else f"{self.kind[0]}{self.bits}"
        return f"v{self.lanes}{element}" if self.lanes else element

    def literal(self, number: float) -> str:
        if self.lanes:
            return f"splat ({self.element} {self.element.literal(number)})"
        if self.kind == "pointer":
            return f"inttoptr (i64 {number} to ptr)" if number else "null"
        if self.kind == "int":
            return str(int(number))
        if self.bits == 32:
            (number,) = struct.unpack("f", struct.pack("f", number))
        return "0x" + struct.pack(">d", number).hex()

    def __str__(self) -> str:
        if self.kind == "float":
            element = {16: "half", 32: "float", 64: "double"}[self.bits]
        else:
            element = {"pointer": "ptr", "bfloat": "bfloat"}.get(self.kind, f"i{self.bits}")
        return f"<{self.lanes} x {element}>" if self.lanes else element


BOOL = Type("int", 1)
I8 = Type("int", 8)
I32 = Type("int", 32)
I64 = Type("int", 64)
BF16 = Type("bfloat", 16)
F16 = Type("float", 16)
F32 = Type("float", 32)
F64 = Type("float", 64)
ADDRESS = Type("pointer", 64)
