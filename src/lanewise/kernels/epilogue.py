"""The end of every kernel: an elementwise program applied to the result, in registers, and the store."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.codegen.memory import Pointer
from lanewise.codegen.shuffles import at_once
from lanewise.codegen.values import Index, Value
from lanewise.core.program import Instruction, Program
from lanewise.kernels.operations import cost_of, evaluate

MAX_UNROLLED_PROGRAM = 16
"""A longer program is traced once, in a loop, and not for each vector of a tile."""
_MAX_INTERLEAVED_PROGRAM = 64
_LEAVES = ("result", "operand", "number", "constant")


class Epilogue(NamedTuple):
    """The destination and the operands have strides along the same axes."""

    program: Program
    destination: View
    operands: tuple[View, ...]
    numbers: View | None


class Site:
    """One place in the destination, and the matching place in each operand."""

    def __init__(self, k: Kernel, epilogue: Epilogue, pointers: list[Pointer]) -> None:
        self._k, self.epilogue, self._pointers = k, epilogue, pointers

    @classmethod
    def origin(cls, k: Kernel, epilogue: Epilogue) -> Site:
        views = (epilogue.destination, *epilogue.operands, *filter(None, [epilogue.numbers]))
        return cls(k, epilogue, [k.array(view) for view in views])

    @property
    def destination(self) -> Pointer:
        return self._pointers[0]

    def moved(self, axis: int, distance: Index) -> Site:
        pointers = list(self._pointers)
        for index, view in enumerate((self.epilogue.destination, *self.epilogue.operands)):
            pointers[index] += distance * view.strides[axis]
        return Site(self._k, self.epilogue, pointers)

    def at(self, *position: Index) -> Site:
        """Moves along the leading axes."""
        site = self
        for axis, distance in enumerate(position):
            site = site.moved(axis, distance)
        return site

    def apply(self, result: Value | None, axis: int, count: Index | None = None) -> Value:
        """Runs the program on `count` lanes that lie along an axis."""
        return _applied([Output(self, result, count)], axis)[0]

    def write(self, result: Value | None, axis: int, count: Index | None = None) -> None:
        write_together([Output(self, result, count)], axis)

    def leaf(self, instruction: Instruction, result: Value | None, axis: int, count: Index | None) -> Value:
        operation, arguments = instruction
        if operation == "result":
            assert result is not None
            return result.to(self.destination.loaded)  # an integer sum stays one on its way to int32
        if operation == "operand":
            stride = self.epilogue.operands[arguments[0]].strides[axis]
            return self._pointers[1 + arguments[0]].load(count, stride=stride)
        if operation == "number":
            return self._pointers[-1][arguments[0]].splat(self._k.lanes)
        return self._k.constant(arguments[0], self._k.real.vector(self._k.lanes))


class Output(NamedTuple):
    site: Site
    result: Value | None
    lanes: Index | None


def vectors_together(k: Kernel, epilogue: Epilogue) -> int:
    """How many `write_together` should be given."""
    is_chain = MAX_UNROLLED_PROGRAM < cost_of(epilogue.program) <= _MAX_INTERLEAVED_PROGRAM
    return k.target.interleaved_vectors if is_chain else 1


def write_together(outputs: Sequence[Output], axis: int) -> None:
    """Every operand is read before anything is written, so an output may be given twice."""
    for (site, _, count), value in zip(outputs, _applied(outputs, axis), strict=True):
        site.destination.store(value, count, stride=site.epilogue.destination.strides[axis])


def _applied(outputs: Sequence[Output], axis: int) -> list[Value]:
    values: list[list[Value]] = []
    for instruction in outputs[0].site.epilogue.program:
        operation, arguments = instruction
        if operation in _LEAVES:
            values.append([site.leaf(instruction, result, axis, count) for site, result, count in outputs])
        else:
            values.append(at_once(partial(_evaluate, operation), *(values[argument] for argument in arguments)))
    return [value.to(outputs[0].site.destination.loaded) for value in values[-1]]


def _evaluate(operation: str, *inputs: Value) -> Value:
    return evaluate(operation, list(inputs))


def batches[Item](items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Lazily, since giving an item may trace code."""
    remaining = iter(items)
    return iter(lambda: list(itertools.islice(remaining, size)), [])
