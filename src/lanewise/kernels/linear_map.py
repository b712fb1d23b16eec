"""Multiplies a small grid of vectors by a constant matrix along each of its axes."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from lanewise.codegen.function import Variable
from lanewise.codegen.kernel import Kernel, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, Value, multiply_add
from lanewise.core.toom_cook import Matrix

Term = tuple[Fraction, Callable[[], Value]]
_ROOMY = 16  # registers that hold a whole line


class Grid(NamedTuple):
    start: Pointer
    strides: Sequence[Index]


def temporary_size(matrices: Sequence[Matrix]) -> int:
    """In vectors."""
    return 2 * math.prod(max(len(matrix), len(matrix[0])) for matrix in matrices)


def grid_strides(shape: Sequence[int], pitch: Any) -> list[Any]:
    """Row-major. The first is the size of the whole."""
    return [pitch * math.prod(shape[axis:]) for axis in range(len(shape) + 1)]


def add_squares(energy: Variable, loads: Sequence[Callable[[], Value]]) -> None:
    first = loads[0]()
    total = first * first
    for load in loads[1:]:
        vector = load()
        total = multiply_add(vector, vector, total)
    energy.value += total


def map_grid(
    k: Kernel,
    matrices: Sequence[Matrix],
    source: Grid,
    destination: Grid,
    temporary: Pointer,
    *,
    lanes: Index | None = None,
    see_inputs: Callable[[list[Callable[[], Value]]], None] | None = None,
    see_output: Callable[[Value], None] | None = None,
) -> None:
    """One axis at a time, a line at a time. Only so many `lanes` of the source are read."""
    shape = [len(matrix[0]) for matrix in matrices]
    for axis, matrix in enumerate(matrices):
        shape[axis], is_first, is_last = len(matrix), axis == 0, axis == len(matrices) - 1
        half = temporary + axis % 2 * temporary_size(matrices) // 2 * k.lanes
        place = destination if is_last else Grid(half, [k.lanes * math.prod(shape[a + 1 :]) for a in range(len(shape))])
        for position in k.grid([(0, 1 if each == axis else size) for each, size in enumerate(shape)]):
            read, written = (grid.start + offset_of(position, grid.strides) for grid in (source, place))
            loads = [
                _remembered(
                    k, functools.partial((read + n * source.strides[axis]).load, lanes if is_first else None, fill=0)
                )
                for n in range(len(matrix[0]))
            ]
            if is_first and see_inputs:
                see_inputs(loads)
            for row, vector in _products(k, matrix, loads):
                (written + row * place.strides[axis]).store(vector)
                if is_last and see_output:
                    see_output(vector)
                if k.target.registers < _ROOMY:
                    k.settle([])
        source = place


def _remembered(k: Kernel, compute: Callable[[], Value]) -> Callable[[], Value]:
    return functools.cache(compute) if k.target.registers >= _ROOMY else compute


def _are_mirrored(a: Sequence[Fraction], b: Sequence[Fraction]) -> bool:
    """Equal but for some signs, as those of the points p and -p are."""
    products = [x * y for x, y in zip(a, b, strict=True)]
    return all(abs(x) == abs(y) for x, y in zip(a, b, strict=True)) and min(products) < 0 < max(products)


def _products(k: Kernel, matrix: Matrix, loads: list[Callable[[], Value]]) -> Iterator[tuple[int, Value]]:
    """Each row's number and value. Mirrored columns share a sum and a difference, and mirrored rows their halves."""
    rows = [list(zip(row, loads, strict=True)) for row in matrix]
    for (left, a), (right, b) in itertools.pairwise(enumerate(zip(*matrix, strict=True))):
        if len(matrix) < len(loads) and _are_mirrored(a, b) and all(row[left][1] is loads[left] for row in rows):
            mixed = {
                sign: _remembered(
                    k, functools.partial(_sum, [(Fraction(1), loads[left]), (Fraction(sign), loads[right])])
                )
                for sign in (1, -1)
            }
            for row, x, y in zip(rows, a, b, strict=True):
                row[left], row[right] = (x, mixed[1 if x == y else -1]), (Fraction(0), mixed[1])
    number = 0
    while number < len(rows):
        terms = rows[number]
        if len(matrix) >= len(loads) and matrix[number + 1 :] and _are_mirrored(*matrix[number : number + 2]):
            pairs = [(term, other) for term, other in zip(terms, matrix[number + 1], strict=True) if other]
            odd_terms = [term for term, other in pairs if term[0] != other]
            even, factor = _sum([term for term, other in pairs if term[0] == other]), odd_terms[-1][0]
            odd = _sum([(coefficient / factor, load) for coefficient, load in odd_terms])
            yield from ((number, _plus(even, factor, odd)), (number + 1, _plus(even, -factor, odd)))
            number += 2
        else:
            yield number, _sum(terms)
            number += 1


def _sum(terms: Sequence[Term]) -> Value:
    (coefficient, load), *others = sorted((term for term in terms if term[0]), key=lambda term: term[0] != 1)
    total = load() if coefficient == 1 else load() * float(coefficient)
    for coefficient, load in others:
        total = _plus(total, coefficient, load())
    return total


def _plus(total: Value, coefficient: Fraction, vector: Value) -> Value:
    if abs(coefficient) == 1:
        return total + vector if coefficient > 0 else total - vector
    size = vector.k.constant(float(abs(coefficient)), vector.type)
    return multiply_add(size, vector if coefficient > 0 else -vector, total)
