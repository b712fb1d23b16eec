"""Matrix products."""

import math
import re

import numpy as np

import lanewise as lw
from lanewise.onnx.operators.table import Value, operator

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
_EQUATION = re.compile(rf"{_TERM}(?:,{_TERM})*(?:->{_TERM})?")
_MAX_EQUATION = 256


@operator("MatMul")
def matmul(a: Value, b: Value) -> Value:
    return lw.matmul(a, b)


@operator("Gemm")
def gemm(
    a: Value, b: Value, c: Value = None, *, alpha: float = 1.0, beta: float = 1.0, transA: int = 0, transB: int = 0
) -> Value:
    if not a.ndim or b.ndim != 2:
        raise ValueError("the first factor must have an axis, and the second must be a matrix")
    x, weight = a.swapaxes(-1, -2) if transA and a.ndim > 1 else a, b if transB else b.T
    if c is not None and alpha == beta == 1 and c.shape == weight.shape[:1]:
        return lw.linear(x, weight, c)
    y = lw.linear(x, weight) if alpha == 1 else lw.linear(x, weight, post=lambda y: y * alpha)
    return y if c is None or not beta else lw.add(y, np.broadcast_to(c, y.shape), None if beta == 1 else beta)


class _Term:
    """A factor of an Einsum, with a distinct label for each axis."""

    def __init__(self, x: Value, labels: list[str]) -> None:
        if len(labels) != x.ndim:
            raise ValueError(f"the equation has {len(labels)} labels for {x.ndim} axes")
        self.x, self.labels = x, labels
        while repeated := [label for label in self.labels if self.labels.count(label) > 1]:
            self._take_diagonal(repeated[0])

    def _take_diagonal(self, label: str) -> None:
        first = self.labels.index(label)
        x = np.moveaxis(self.x, (first, second := self.labels.index(label, first + 1)), (-2, -1))
        if (size := x.shape[-1]) != x.shape[-2]:
            raise ValueError(f"the label {label} has two sizes")
        self.x = x.reshape(*x.shape[:-2], size * size)[..., :: size + 1]
        self.labels = [each for axis, each in enumerate(self.labels) if axis not in (first, second)] + [label]

    def keeping(self, kept: list[str]) -> _Term:
        summed = [axis for axis, label in enumerate(self.labels) if label not in kept]
        x = lw.reduce(self.x, "sum", summed) if summed else self.x
        return _Term(x, [label for label in self.labels if label in kept])

    def sizes(self, labels: list[str]) -> list[int]:
        return [self.x.shape[self.labels.index(label)] for label in labels]

    def arranged(self, labels: list[str]) -> Value:
        return self.x.transpose(tuple(map(self.labels.index, labels)))

    def times(self, other: _Term, kept: list[str]) -> _Term:
        a, b = self.keeping(kept + other.labels), other.keeping(kept + self.labels)
        batch = [label for label in a.labels if label in b.labels and label in kept]
        depth = [label for label in a.labels if label not in kept]
        rows = [label for label in a.labels if label not in b.labels]
        columns = [label for label in b.labels if label not in a.labels]
        depths = np.broadcast_shapes(tuple(a.sizes(depth)), tuple(b.sizes(depth)))

        def matrices(term: _Term, free: list[str]) -> Value:
            x = np.broadcast_to(term.arranged(batch + free + depth), (*term.sizes(batch + free), *depths))
            return x.reshape(*term.sizes(batch), math.prod(term.sizes(free)), math.prod(depths))

        y = lw.matmul(matrices(a, rows), matrices(b, columns).swapaxes(-1, -2))
        return _Term(y.reshape((*y.shape[:-2], *a.sizes(rows), *b.sizes(columns))), batch + rows + columns)


def _labels(term: str, unnamed: int) -> list[str]:
    """The axes under an ellipsis are numbered from the last, so that they broadcast."""
    before, ellipsis, after = term.partition("...")
    return [*before, *map(str, range(unnamed if ellipsis else 0)[::-1]), *after]


@operator("Einsum")
def einsum(*values: Value, equation: str) -> Value:
    equation = equation.replace(" ", "")
    left, arrow, right = equation.partition("->")
    if len(equation) > _MAX_EQUATION or not _EQUATION.fullmatch(equation) or left.count(",") != len(values) - 1:
        raise ValueError(f"{equation[:_MAX_EQUATION]!r} is not an equation of {len(values)} terms")
    pairs = [(x, text, x.ndim - len(text.replace("...", ""))) for x, text in zip(values, left.split(","), strict=True)]
    terms = [_Term(x, _labels(text, unnamed)) for x, text, unnamed in pairs]
    if not arrow:
        right = "..." + "".join(sorted(label for label in left if label.isalpha() and left.count(label) == 1))
    wanted, result = _labels(right, max(unnamed for _, _, unnamed in pairs)), terms.pop(0)
    while terms:
        result = result.times(terms.pop(0), wanted + [label for term in terms for label in term.labels])
    return result.keeping(wanted).arranged(wanted)
