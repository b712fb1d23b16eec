"""Builds LLVM functions by tracing Python: a Python loop unrolls, and `k.range` emits a loop."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lanewise.codegen.types import ADDRESS, BOOL, I32, I64, Type
from lanewise.codegen.values import Index, TraceError, Truth, Value, is_static
from lanewise.targets import Target


class Scope:
    is_open = True


class Module:
    """Functions and constants that compile to one object file. Only its exports can be seen from outside."""

    def __init__(self, target: Target, exports: Sequence[str]) -> None:
        self.target, self.exports = target, exports
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}

    def function(self, name: str, parameters: Sequence[Type], result: Type | None = None) -> Function:
        return Function(self, self.target, name, parameters, result)

    def __str__(self) -> str:
        declared = (text for name, text in self.declarations.items() if name not in self.functions)
        return "\n".join([*declared, *map(str, self.functions.values())])


class Variable:
    """Carries a value across iterations and out of branches."""

    def __init__(self, k: Function, initial: Value) -> None:
        self._k, self.type, self._cell = k, initial.type, k.stack(initial.type)
        self.value = initial

    @property
    def value(self) -> Value:
        return self._k.compute(self.type, f"load {self.type}, {self._cell.typed}")

    @value.setter
    def value(self, new: Index) -> None:
        self._k.emit(f"store {self._k.coerce(new, self.type).typed}, {self._cell.typed}")


class Function:
    def __init__(
        self, module: Module, target: Target, name: str, parameters: Sequence[Type], result: Type | None
    ) -> None:
        self.module, self.target, self.name, self.result = module, target, name, result
        self.real = Type("float", target.real_bits)
        module.functions[name] = self
        self.parameters = [Value(self, type, f"%p{index}") for index, type in enumerate(parameters)]
        self._numbers = itertools.count()
        self._stack_cells: list[str] = []
        self._lines: list[str] = []
        self._scopes = [Scope()]
        self._types = {parameter.name: parameter.type for parameter in self.parameters}
        self._known: dict[str, Value] = {}

    # Instructions

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def compute(self, type: Type, instruction: str) -> Value:
        name = self._name(type)
        self.emit(f"{name} = {instruction}")
        return Value(self, type, name, self.scope)

    def pure(self, type: Type, instruction: str) -> Value:
        """Computes, unless the same value is already at hand."""
        known = self._known.get(instruction)
        if known is None or not (known.scope and known.scope.is_open):
            known = self._known[instruction] = self.compute(type, instruction)
        return known

    def constant(self, number: float, type: Type) -> Value:
        return Value(self, type, type.literal(number))

    def lane_constants(self, numbers: Iterable[int], element: Type = I32) -> Value:
        items = [f"{element} {number}" for number in numbers]
        return Value(self, element.vector(len(items)), f"<{', '.join(items)}>")

    def symbol(self, name: str) -> Value:
        """The address of something that the module defines or declares."""
        return Value(self, ADDRESS, f"@{name}")

    def constant_bytes(self, content: bytes, *, is_code: bool = False) -> Value:
        """The address of read-only data, or of machine code that LLVM has no way to write."""
        name = f"{self.name}.{self._label()}"
        escaped, section = "".join(f"\\{byte:02x}" for byte in content), ', section ".text.words"' * is_code
        definition = f'@{name} = private constant [{len(content)} x i8] c"{escaped}"{section}, align 8'
        self.module.declarations[name] = definition
        return self.symbol(name)

    def coerce(self, value: Any, type: Type) -> Value:
        if not isinstance(value, Value):
            return self.constant(value, type)
        if value.type != type:
            raise TraceError(f"expected {type}, not {value.type}")
        return value

    def stack(self, type: Type, count: int = 1) -> Value:
        name = self._name(ADDRESS)
        self._stack_cells.append(f"{name} = alloca {type}, i32 {count}")
        return Value(self, ADDRESS, name)

    def var(self, initial: Index) -> Variable:
        return Variable(self, initial if isinstance(initial, Value) else self.constant(initial, I64))

    def call(self, callee: str | Value, result: Type | None, *arguments: Value, align: int = 0) -> Any:
        """Calls a symbol or an address. `align` is promised for every pointer argument."""
        if isinstance(callee, str):
            types = ", ".join(str(argument.type) for argument in arguments)
            self.module.declarations[callee] = f"declare {result or 'void'} @{callee}({types})"
        listed = ", ".join(
            f"{a.type} align {align} {a.use()}" if align and a.type.kind == "pointer" else a.typed for a in arguments
        )
        name = f"@{callee}" if isinstance(callee, str) else callee.use()
        if result is None:
            return self.emit(f"call void {name}({listed})")
        return self.compute(result, f"call {result} {name}({listed})")

    def subroutine(self, name: str, define: Callable[[Function], None], *arguments: Value) -> None:
        """Calls a function that `define` traces the first time that the module needs it."""
        if name not in self.module.functions:
            define(Function(self.module, self.target, name, [argument.type for argument in arguments], None))
        self.call(name, None, *arguments)

    @contextmanager
    def apart(self) -> Iterator[None]:
        """Makes the body a subroutine, where no constant of the code around it holds a register.

        The values from outside that it uses become its parameters. It gives its results through memory.
        """
        inner = Function(self.module, self.target, f"{self.name}.{self._label()}", [], None)
        outside, scope, known = (self._lines, self._stack_cells), self._open(), dict(self._types)
        self._lines, self._stack_cells = inner._lines, inner._stack_cells
        yield
        self._close(scope)
        self._lines, self._stack_cells = outside
        used = dict.fromkeys(re.findall(r"%[pv][0-9]+", "\n".join(inner._lines)))
        inner.parameters = [Value(inner, known[name], name) for name in used if name in known]
        self.call(inner.name, None, *inner.parameters)

    def intrinsic(self, name: str, *arguments: Value) -> Value:
        """An LLVM intrinsic without side effects, whose arguments and result share one type."""
        type = arguments[0].type
        symbol = f"llvm.{name}.{type.suffix}"
        self.module.declarations[symbol] = f"declare {type} @{symbol}({', '.join([str(type)] * len(arguments))})"
        return self.pure(type, f"call {type} @{symbol}({', '.join(a.typed for a in arguments)})")

    def keep(self, value: Value) -> None:
        """Has a value exist in a register, instead of being folded into the instruction that uses it."""
        self.module.declarations["llvm.fake.use"] = "declare void @llvm.fake.use(...)"
        self.emit(f"call void (...) @llvm.fake.use({value.typed})")

    def settle(self, values: Iterable[Value]) -> None:
        """Has these values computed here, before any later load. Left alone, LLVM loads first, and spills."""
        for value in values:
            self.keep(value)
        self.emit('fence syncscope("singlethread") seq_cst')

    # Control flow

    @property
    def scope(self) -> Scope:
        """The innermost loop or branch that is being traced."""
        return self._scopes[-1]

    def range(self, start: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Index]:
        """A loop. One that is known to run once or never leaves no trace."""
        if stop is None:
            start, stop = 0, start
        if isinstance(start, int) and isinstance(stop, int):
            if stop - start <= (step if isinstance(step, int) else 1):
                yield from [start] * (stop > start)
                return
        position = self.var(start)
        for _ in self.repeat(lambda: position.value < stop):
            current = position.value
            yield current
            position.value = self.compute(I64, f"add nsw {current.typed}, {self.coerce(step, I64).use()}")

    def repeat(self, condition: Callable[[], Truth]) -> Iterator[None]:
        """A loop that runs while the condition holds."""
        body, done = self._label(), self._label()
        self._branch(condition(), body, done)
        self.emit(f"{body}:")
        scope = self._open()
        yield
        self._branch(condition(), body, done)
        self._close(scope)
        self.emit(f"{done}:")

    def cases(self, condition: Truth) -> Iterator[bool]:
        """Traces the loop's body once for each way that the condition can turn out."""
        if not isinstance(condition, Value):
            yield bool(condition)
            return
        labels = {True: self._label(), False: self._label()}
        self._branch(condition, labels[True], labels[False])
        yield from self._arms(labels, self._label())

    def switch(self, value: Index, options: Iterable[int]) -> Iterator[int]:
        """Traces the loop's body once for each option. The value must be one of them."""
        labels = {option: self._label() for option in options}
        if isinstance(value, int) or len(labels) == 1:
            yield value if isinstance(value, int) else next(iter(labels))
            return
        *others, default = labels
        table = " ".join(f"i64 {option}, label %{labels[option]}" for option in others)
        self.emit(f"switch {value.typed}, label %{labels[default]} [{table}]")
        yield from self._arms(labels, self._label())

    @contextmanager
    def when(self, condition: Truth) -> Iterator[None]:
        body, done = self._label(), self._label()
        self._branch(condition, body, done)
        for _ in self._arms({None: body}, done):
            yield

    def leave(self, result: Index | None = None) -> None:
        """Returns from the function."""
        self.emit(f"ret {self.coerce(result, self.result).typed}" if self.result else "ret void")
        self.emit(f"{self._label()}:")

    def unravel(self, flat: Index, sizes: Sequence[Index]) -> list[Index]:
        """The position of `flat` in a row-major grid."""
        position: list[Index] = [0] * len(sizes)
        moving = [axis for axis, size in enumerate(sizes) if not is_static(size, 1)]
        for axis in reversed(moving):
            position[axis], flat = (flat, 0) if axis == moving[0] else (flat % sizes[axis], flat // sizes[axis])
        return position

    def grid(self, ranges: Sequence[tuple[Index, ...]]) -> Iterator[tuple[Index, ...]]:
        """Nested loops over `(start, stop)` or `(start, stop, step)` ranges."""
        if not ranges:
            yield ()
            return
        for first in self.range(*ranges[0]):
            for rest in self.grid(ranges[1:]):
                yield (first, *rest)

    def _arms(self, labels: dict[Any, str], done: str) -> Iterator[Any]:
        for key, label in labels.items():
            self.emit(f"{label}:")
            scope = self._open()
            yield key
            self._close(scope)
            self.emit(f"br label %{done}")
        self.emit(f"{done}:")

    def _name(self, type: Type) -> str:
        name = f"%v{next(self._numbers)}"
        self._types[name] = type
        return name

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    def _branch(self, condition: Truth, if_true: str, if_false: str) -> None:
        self.emit(f"br {self.coerce(condition, BOOL).typed}, label %{if_true}, label %{if_false}")

    def _open(self) -> Scope:
        self._scopes.append(Scope())
        return self.scope

    def _close(self, scope: Scope) -> None:
        self._require_innermost(scope)
        self._scopes.pop().is_open = False

    def _require_innermost(self, scope: Scope) -> None:
        if self.scope is not scope:
            raise TraceError("a break or return left a traced loop or branch open")

    def __str__(self) -> str:
        self._require_innermost(self._scopes[0])
        parameters = ", ".join(parameter.typed for parameter in self.parameters)
        linkage = "dso_local" if self.name in self.module.exports else "internal"
        features, width = self.target.llvm_features, self.target.vector_bits
        attributes = f'nounwind "target-features"="{features}" "min-legal-vector-width"="{width}"'
        head = f"define {linkage} {self.result or 'void'} @{self.name}({parameters}) {attributes} {{"
        ending = "unreachable" if self.result else "ret void"
        return "\n".join([head, *self._stack_cells, *self._lines, ending, "}"])
