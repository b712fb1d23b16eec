"""Traced values. Arithmetic on them emits code; arithmetic on Python numbers folds away.

The free functions take both, so one formula serves a planner and a kernel.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

from lanewise.codegen.types import BOOL, I32, I64, Type

if TYPE_CHECKING:
    from lanewise.codegen.function import Function, Scope


class TraceError(Exception):
    """A kernel's Python did something that tracing cannot follow."""


Operator = Callable[["Value", Any], "Value"]


def _arithmetic(for_ints: str, for_floats: str = "", neutral: int | None = None) -> tuple[Operator, Operator]:
    def combine(left: Any, right: Any) -> Value:
        a, b = unify(left, right)
        opcode = for_floats if a.type.kind == "float" else for_ints
        if not opcode:
            raise TraceError(f"{a.type} has no {for_ints or for_floats}")
        return a.k.pure(a.type, f"{opcode} {a.typed}, {b.use()}")

    def forward(self: Value, other: Any) -> Value:
        if self.type.kind == "int" and isinstance(other, int):
            if other == neutral:
                return self
            if (other, for_ints) in ((0, "mul"), (1, "urem")) and not self.type.lanes:
                return 0  # type: ignore[return-value]  # a static index stays static
        return combine(self, other)

    def reflected(self: Value, other: Any) -> Value:
        return forward(self, other) if for_ints in ("add", "mul", "and", "or") else combine(other, self)

    return forward, reflected


def _comparison(for_ints: str, for_floats: str) -> Operator:
    def compare(self: Value, other: Any) -> Value:
        a, b = unify(self, other)
        opcode = f"fcmp {for_floats}" if a.type.kind == "float" else f"icmp {for_ints}"
        return a.k.pure(BOOL.vector(a.type.lanes), f"{opcode} {a.typed}, {b.use()}")

    return compare


class Value:
    """A scalar or vector that exists when the kernel runs. `//` and `%` need operands that are not negative."""

    __slots__ = ("k", "name", "scope", "type")

    def __init__(self, k: Function, type: Type, name: str, scope: Scope | None = None) -> None:
        self.k, self.type, self.name, self.scope = k, type, name, scope

    def use(self) -> str:
        if self.scope is not None and not self.scope.is_open:
            raise TraceError("a value is used outside the loop or branch that made it; carry it in k.var()")
        return self.name

    @property
    def typed(self) -> str:
        return f"{self.type} {self.use()}"

    def __bool__(self) -> NoReturn:
        raise TraceError("a traced value has no truth yet; use k.when(), k.cases() or select()")

    __add__, __radd__ = _arithmetic("add", "fadd", neutral=0)
    __sub__, __rsub__ = _arithmetic("sub", "fsub", neutral=0)
    __mul__, __rmul__ = _arithmetic("mul", "fmul", neutral=1)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv")
    __floordiv__, __rfloordiv__ = _arithmetic("udiv", neutral=1)
    __mod__, __rmod__ = _arithmetic("urem")
    __and__, __rand__ = _arithmetic("and")
    __or__, __ror__ = _arithmetic("or")
    __xor__, __rxor__ = _arithmetic("xor")
    __lshift__ = _arithmetic("shl", neutral=0)[0]
    __rshift__ = _arithmetic("ashr", neutral=0)[0]
    __lt__ = _comparison("slt", "olt")
    __le__ = _comparison("sle", "ole")
    __gt__ = _comparison("sgt", "ogt")
    __ge__ = _comparison("sge", "oge")
    __eq__ = _comparison("eq", "oeq")  # type: ignore[assignment]
    __ne__ = _comparison("ne", "une")  # type: ignore[assignment]

    def __neg__(self) -> Value:
        return self.k.pure(self.type, f"fneg {self.typed}") if self.type.kind == "float" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.k.intrinsic("fabs", self)

    def to(self, element: Type) -> Value:
        """Converts each lane. Integers count as signed, and a truth as 0 or 1."""
        old, new = self.type, element.vector(self.type.lanes)
        if old == new:
            return self
        if old.kind != new.kind:
            signed = "uitofp" if old.bits == 1 else "sitofp"
            opcode = {"pointer": "inttoptr", "int": "fptosi" if old.kind == "float" else "ptrtoint", "float": signed}[
                new.kind
            ]
        elif old.kind == "float":
            opcode = "fpext" if new.bits > old.bits else "fptrunc"
        else:
            opcode = "trunc" if new.bits < old.bits else "zext" if old.bits == 1 else "sext"
        return self.k.pure(new, f"{opcode} {self.typed} to {new}")

    def widened(self, element: Type) -> Value:
        """Converts each lane as an unsigned integer."""
        new = element.vector(self.type.lanes)
        return self.k.pure(new, f"zext {self.typed} to {new}")

    def bits_as(self, element: Type) -> Value:
        new = element.vector(self.type.lanes)
        return self.k.pure(new, f"bitcast {self.typed} to {new}")

    def splat(self, lanes: int) -> Value:
        if self.type.lanes == lanes:
            return self
        vector = self.type.vector(lanes)
        first = self.k.pure(vector, f"insertelement {vector} poison, {self.typed}, i64 0")
        return self.k.pure(vector, f"shufflevector {first.typed}, {vector} poison, {I32.vector(lanes)} zeroinitializer")


Index = int | Value
Truth = bool | Value


def unify(a: Any, b: Any) -> tuple[Value, Value]:
    """Gives a Python number the type of its partner, and a scalar the lanes of its partner."""
    if not isinstance(a, Value):
        a = b.k.constant(a, b.type)
    elif not isinstance(b, Value):
        b = a.k.constant(b, a.type)
    if a.type.element != b.type.element or 0 != a.type.lanes != b.type.lanes != 0:
        raise TraceError(f"{a.type} and {b.type} do not mix; convert one with .to()")
    lanes = a.type.lanes or b.type.lanes
    return a.splat(lanes), b.splat(lanes)


def select(condition: Truth, a: Any, b: Any) -> Any:
    if not isinstance(condition, Value):
        return a if condition else b
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = condition.k.constant(a, I64)
    a, b = unify(a, b)
    return condition.k.pure(a.type, f"select {condition.typed}, {a.typed}, {b.typed}")


def _extreme(a: Any, b: Any, largest: bool) -> Any:
    if not isinstance(a, Value) and not isinstance(b, Value):
        return max(a, b) if largest else min(a, b)
    b_is_a_number = not isinstance(b, Value)
    a, b = unify(a, b)
    if a.type.kind == "int":
        return a.k.intrinsic("smax" if largest else "smin", a, b)
    if a.k.target.nan_in_maximum == "wins":
        return a.k.intrinsic("maximum" if largest else "minimum", a, b)
    if b_is_a_number:
        return select(b > a if largest else b < a, b, a)
    return select(a == a, select(a > b if largest else a < b, a, b), a)


def maximum(a: Any, b: Any) -> Any:
    """NaN wins. The result can take the register of `a`, so pass a running maximum there."""
    return _extreme(a, b, largest=True)


def minimum(a: Any, b: Any) -> Any:
    return _extreme(a, b, largest=False)


def clamp(value: Any, low: Any, high: Any) -> Any:
    return minimum(maximum(value, low), high)


def ceil_div(a: Any, b: Any) -> Any:
    return (a + (b - 1)) // b


def multiply_add(a: Value, b: Value, addend: Value) -> Value:
    """`a * b + addend`, fused where the target can."""
    return a.k.intrinsic("fmuladd", *unify(a, b), addend)


def is_static(value: Any, number: int) -> bool:
    """Whether `value` is known to be `number` while tracing."""
    return isinstance(value, int) and value == number
