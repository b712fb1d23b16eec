"""Traces a Python function of the result into an elementwise program."""

import itertools
import numbers
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lanewise.core.program import IDENTITY, Instruction, Program

MAX_INSTRUCTIONS = 1024
MAX_OPERANDS = 48
_MAX_DECIMALS = 38
PER_CHANNEL = "per_channel"
"""Marks an operand that lies along axis 1 of the result if it is a vector."""
_SUPPORTED = "arithmetic, comparisons, and lanewise's elementwise functions, such as relu, gelu, exp, clip and where"

_serials = itertools.count()


def _binary(operation: str, swapped: bool = False) -> Callable[[Expression, Any], Expression]:
    return lambda self, other: apply(operation, *((other, self) if swapped else (self, other)))


class Expression:
    """Stands for every element of an array while `post` is traced."""

    __slots__ = ("arguments", "operation", "serial")

    def __init__(self, operation: str, arguments: tuple[Any, ...] = ()) -> None:
        self.operation, self.arguments, self.serial = operation, arguments, next(_serials)

    __add__, __radd__ = _binary("add"), _binary("add", True)
    __sub__, __rsub__ = _binary("subtract"), _binary("subtract", True)
    __mul__, __rmul__ = _binary("multiply"), _binary("multiply", True)
    __truediv__, __rtruediv__ = _binary("divide"), _binary("divide", True)
    __lt__, __gt__ = _binary("less"), _binary("less", True)
    __le__, __ge__ = _binary("less_equal"), _binary("less_equal", True)
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __and__ = __rand__ = _binary("logical_and")
    __or__ = __ror__ = _binary("logical_or")
    __xor__ = __rxor__ = _binary("logical_xor")

    def __neg__(self) -> Expression:
        return apply("negative", self)

    def __pos__(self) -> Expression:
        return self

    def __abs__(self) -> Expression:
        return apply("absolute", self)

    def __invert__(self) -> Expression:
        return apply("logical_not", self)

    def __pow__(self, exponent: Any) -> Any:
        return power(self, exponent)

    def __rpow__(self, base: Any) -> Any:
        return power(base, self)

    def __round__(self, decimals: int | None = None) -> Any:
        return rounded(self, decimals or 0)

    def round(self, decimals: int = 0) -> Any:
        return rounded(self, decimals)

    def clip(self, min: Any = None, max: Any = None) -> Any:
        return clip(self, min, max)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "post sees all elements at once, so it cannot use `if`, `and`, `or`, max() or min() on them; "
            "use lanewise.where, maximum or minimum, and & or |"
        )

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError(f"post's argument is not an array; it supports {_SUPPORTED}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc.__name__ not in _NUMPY_FUNCTIONS:
            raise TypeError(f"post calls numpy.{ufunc.__name__} in a way that cannot be fused; use {_SUPPORTED}")
        return _NUMPY_FUNCTIONS[ufunc.__name__](*inputs)

    def __array_function__(self, function: Any, _: Any, inputs: Any, options: Any) -> Any:
        if function.__name__ not in _NUMPY_FUNCTIONS:
            raise TypeError(f"post calls numpy.{function.__name__}, which cannot be fused; use {_SUPPORTED}")
        return _NUMPY_FUNCTIONS[function.__name__](*inputs, **{k.removeprefix("a_"): v for k, v in options.items()})


def _lift(value: Any) -> Expression:
    if isinstance(value, Expression):
        return value
    return Expression("number" if isinstance(value, numbers.Real) else "operand", (value,))


def apply(operation: str, *arguments: Any) -> Expression:
    return Expression(operation, tuple([_lift(argument) for argument in arguments]))


def clip(x: Any, min: Any = None, max: Any = None) -> Any:
    """The operations differ only in their gradients: an array's bound shares a tie, and a number takes it."""
    x = x if min is None else apply("clip_below" if isinstance(min, numbers.Real) else "maximum", x, min)
    return x if max is None else apply("clip_above" if isinstance(max, numbers.Real) else "minimum", x, max)


def _square(x: Any) -> Expression:
    return apply("multiply", x, x)


_CHEAP_POWERS: dict[float, Callable[[Expression], Any]] = {
    -2: lambda x: _square(1 / x),
    -1: lambda x: 1 / x,
    -0.5: lambda x: 1 / apply("sqrt", x),
    0: lambda _: _lift(1.0),
    0.5: lambda x: apply("sqrt", x),
    1: lambda x: x,
    2: _square,
    3: lambda x: x * x * x,
    4: lambda x: _square(x * x),
}
"""Longer chains of products would be past 4 ulp."""


def power(base: Any, exponent: Any) -> Any:
    cheap = _CHEAP_POWERS.get(float(exponent)) if isinstance(exponent, numbers.Real) else None
    return cheap(_lift(base)) if cheap else apply("power", base, exponent)


def rounded(x: Any, decimals: int = 0) -> Expression:
    if not isinstance(decimals, numbers.Integral):
        raise TypeError(f"decimals must be an integer, not {decimals!r}")
    if abs(decimals) > _MAX_DECIMALS:
        raise ValueError(f"decimals is {decimals}; it must be from -{_MAX_DECIMALS} to {_MAX_DECIMALS}")
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return apply("round", _lift(x) / scale) * scale
    return apply("round", _lift(x) * scale) / scale if decimals else apply("round", x)


def _same_name(operation: str) -> Callable[..., Expression]:
    return lambda *inputs: apply(operation, *inputs)


_NUMPY_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: _same_name(name) for name in ("add", "subtract", "multiply", "divide", "negative", "absolute")},
    **{name: _same_name(name) for name in ("less", "less_equal", "equal", "not_equal")},
    **{name: _same_name(name) for name in ("maximum", "minimum", "where", "logical_not")},
    **{f"{kind}_{op}": _same_name(f"logical_{op}") for kind in ("logical", "bitwise") for op in ("and", "or", "xor")},
    "greater": lambda a, b: apply("less", b, a),
    "greater_equal": lambda a, b: apply("less_equal", b, a),
    **{name: _same_name(name) for name in ("exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "sqrt")},
    **{name: _same_name(name) for name in ("floor", "ceil", "trunc", "sign")},
    **dict.fromkeys(("rint", "round", "around"), rounded),
    **dict.fromkeys(("power", "float_power"), power),
    "expit": _same_name("sigmoid"),
    "fabs": _same_name("absolute"),
    "invert": _same_name("logical_not"),
    "positive": lambda x: x,
    "reciprocal": lambda x: 1 / x,
    "square": _square,
    "clip": clip,
}


class Trace(NamedTuple):
    """The program's operands are the function's further parameters, and then the arrays that it captured."""

    program: Program = IDENTITY
    captured: tuple[Any, ...] = ()
    numbers: tuple[float, ...] = ()


def trace(function: Callable[..., Any], parameters: int = 0) -> Trace:
    leaves = [Expression("result"), *(Expression("parameter") for _ in range(parameters))]
    returned = function(*leaves)
    if returned is None or isinstance(returned, tuple):
        raise TypeError(f"post returned {'None' if returned is None else 'a tuple'}; it must return one value")
    reached: dict[int, Expression] = {}
    pending = [_lift(returned)]
    while pending:
        node = pending.pop()
        if node.serial not in reached:
            reached[node.serial] = node
            pending += () if node.operation in ("number", "operand") else node.arguments
    if len(reached) > MAX_INSTRUCTIONS:
        raise ValueError(f"post has {len(reached)} operations; at most {MAX_INSTRUCTIONS} can be fused")

    known = {leaf.serial: Instruction("operand", (index,)) for index, leaf in enumerate(leaves[1:])}
    known[leaves[0].serial] = IDENTITY[0]
    places = {serial: place for place, serial in enumerate(sorted(reached))}
    program: list[Instruction] = []
    captured: dict[int, Any] = {}
    scalars: list[float] = []
    for serial in places:
        node = reached[serial]
        if node.operation in ("result", "parameter"):
            if serial not in known:
                raise ValueError("post uses a value that was kept from another call's post")
            program.append(known[serial])
        elif node.operation == "number":
            program.append(Instruction("number", (len(scalars),)))
            scalars.append(node.arguments[0])
        elif node.operation == "operand":
            captured[id(node.arguments[0])] = node.arguments[0]
            program.append(Instruction("operand", (parameters + list(captured).index(id(node.arguments[0])),)))
        else:
            program.append(Instruction(node.operation, tuple([places[a.serial] for a in node.arguments])))
    if parameters + len(captured) > MAX_OPERANDS:
        raise ValueError(f"post uses {parameters + len(captured)} arrays; at most {MAX_OPERANDS} can be fused")
    return Trace(tuple(program), tuple(captured.values()), tuple(scalars))


def per_channel_operands(program: Program) -> set[int]:
    marked = [program[arguments[0]] for operation, arguments in program if operation == PER_CHANNEL]
    return {arguments[0] for operation, arguments in marked if operation == "operand"}


def per_channel_shape(own: tuple[int, ...], result: tuple[int, ...]) -> tuple[int, ...]:
    """The shape with which such an operand broadcasts."""
    if len(own) != 1:
        return own
    channels = result[1] if len(result) > 1 else 1
    if own[0] not in (1, channels):
        raise ValueError(
            f"weight has {own[0]} values; give one, or one for each of the {channels} channels of {result}"
        )
    return () if own == (1,) else (channels, *[1] * (len(result) - 2))
