"""The end of every kernel: an elementwise program applied to the result, in registers, and the store."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Value
from lanewise.core.program import Program
from lanewise.kernels.operations import evaluate

MAX_UNROLLED_PROGRAM = 16
"""A longer program is traced once, in a loop, and not for each vector of a tile."""


class Epilogue(NamedTuple):
    """The destination and the operands have strides along the same axes."""

    program: Program
    destination: View
    operands: tuple[View, ...]
    numbers: View | None


class Site:
    """One place in the destination, and the matching place in each operand."""

    def __init__(self, k: Kernel, epilogue: Epilogue, pointers: list[Pointer]) -> None:
        self._k, self._epilogue, self._pointers = k, epilogue, pointers

    @classmethod
    def origin(cls, k: Kernel, epilogue: Epilogue) -> Site:
        views = (epilogue.destination, *epilogue.operands, *filter(None, [epilogue.numbers]))
        return cls(k, epilogue, [k.array(view) for view in views])

    @property
    def destination(self) -> Pointer:
        return self._pointers[0]

    def moved(self, axis: int, distance: Index) -> Site:
        pointers = list(self._pointers)
        for index, view in enumerate((self._epilogue.destination, *self._epilogue.operands)):
            pointers[index] += distance * view.strides[axis]
        return Site(self._k, self._epilogue, pointers)

    def at(self, *position: Index) -> Site:
        """Moves along the leading axes."""
        site = self
        for axis, distance in enumerate(position):
            site = site.moved(axis, distance)
        return site

    def apply(self, result: Value | None, axis: int, count: Index | None = None) -> Value:
        """Runs the program on `count` lanes that lie along an axis."""
        values: list[Value] = []
        for operation, arguments in self._epilogue.program:
            if operation == "result":
                assert result is not None
                value = result.to(self.destination.loaded)  # an integer sum stays one on its way to int32
            elif operation == "operand":
                stride = self._epilogue.operands[arguments[0]].strides[axis]
                value = self._pointers[1 + arguments[0]].load(count, stride=stride)
            elif operation == "number":
                value = self._pointers[-1][arguments[0]].splat(self._k.lanes)
            elif operation == "constant":
                value = self._k.constant(arguments[0], self._k.real.vector(self._k.lanes))
            else:
                value = evaluate(operation, [values[argument] for argument in arguments])
            values.append(value)
        return values[-1].to(self.destination.loaded)

    def write(self, result: Value | None, axis: int, count: Index | None = None) -> None:
        stride = self._epilogue.destination.strides[axis]
        self.destination.store(self.apply(result, axis, count), count, stride=stride)
