"""Derives Winograd's minimal filters: `outputs = after @ ((weights @ kernel) * (before @ inputs))`."""

import functools
import itertools
import math
from fractions import Fraction
from typing import NamedTuple

Matrix = tuple[tuple[Fraction, ...], ...]

# Beside these is the point at infinity. Pairs share their arithmetic, and these pairs lose the fewest bits.
_POINTS = {
    3: "0 -1",
    4: "0 1 -1",
    5: "0 1 -1 1/2",
    6: "0 5/8 -5/8 3/2 -3/2",
    7: "1 -1 2/5 -2/5 9/4 -9/4",
    8: "0 1 -1 1/2 -1/2 2 -2",
}


class Filter(NamedTuple):
    """Along one axis: so many outputs from one product at each position."""

    outputs: int
    kernel: int
    stride: int = 1
    piece: int = 8
    """A longer kernel is cut into pieces, each of at most so many taps."""

    @property
    def inputs(self) -> int:
        return (self.outputs - 1) * self.stride + self.kernel

    @property
    def phases(self) -> list[range]:
        """With a stride, the taps that lie a stride apart make an ordinary filter of their own."""
        phases = [range(first, self.kernel, self.stride) for first in range(min(self.stride, self.kernel))]
        return [taps[first : first + self.piece] for taps in phases for first in range(0, len(taps), self.piece)]

    @property
    def positions(self) -> int:
        return self.kernel + (self.outputs - 1) * _phase_count(self)

    @property
    def points(self) -> int:
        """In the largest phase that is transformed. Rounding errors grow with them."""
        taps = len(self.phases[0])
        return 1 if 1 in (self.outputs, taps) else self.outputs + taps - 1


@functools.lru_cache(maxsize=4096)
def _phase_count(shape: Filter) -> int:
    """Planning a layer asks this hundreds of times."""
    return len(shape.phases)


class Transforms(NamedTuple):
    before: Matrix
    weights: Matrix
    after: Matrix


@functools.cache
def transforms(shape: Filter) -> Transforms:
    before: list[tuple[Fraction, ...]] = []
    weights: list[tuple[Fraction, ...]] = []
    after: list[tuple[Fraction, ...]] = []
    for taps in shape.phases:
        inputs, own, outputs = _unstrided(shape.outputs, len(taps))
        before += [_spread(row, taps.start, shape.stride, shape.inputs) for row in inputs]
        weights += [_spread(row, taps.start, shape.stride, shape.kernel) for row in own]
        after += outputs
    return Transforms(tuple(before), tuple(weights), tuple(zip(*after, strict=True)))


def _spread(row: tuple[Fraction, ...], first: int, step: int, length: int) -> tuple[Fraction, ...]:
    placed = dict(zip(range(first, length, step), row, strict=False))
    return tuple(placed.get(index, Fraction(0)) for index in range(length))


def _identity(size: int) -> Matrix:
    return tuple(tuple(Fraction(row == column) for column in range(size)) for row in range(size))


def _unstrided(outputs: int, kernel: int) -> tuple[Matrix, Matrix, Matrix]:
    """Each has a row for each position."""
    if outputs == 1:
        return _identity(kernel), _identity(kernel), ((Fraction(1),),) * kernel
    if kernel == 1:
        return _identity(outputs), ((Fraction(1),),) * outputs, _identity(outputs)
    points = [Fraction(text) for text in _POINTS[outputs + kernel - 1].split()]
    before, weights, after = [], [], []
    for point in points:
        others = [other for other in points if other != point]
        before.append((*_with_roots(others), Fraction(0)))
        weights.append(tuple(point**power / math.prod(point - other for other in others) for power in range(kernel)))
        after.append(tuple(point**power for power in range(outputs)))
    return (*before, _with_roots(points)), (*weights, _identity(kernel)[-1]), (*after, _identity(outputs)[-1])


def _with_roots(roots: list[Fraction]) -> tuple[Fraction, ...]:
    """The coefficients of a polynomial, from the constant up to a leading 1."""
    coefficients = [Fraction(1)]
    for root in roots:
        padded = [Fraction(0), *coefficients, Fraction(0)]
        coefficients = [low - root * high for low, high in itertools.pairwise(padded)]
    return tuple(coefficients)
