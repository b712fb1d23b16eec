"""The drivers that only move elements."""

from __future__ import annotations

import string

import lanewise as lw
from lanewise import reference
from lanewise.cli.data import Array, Stored, Tensor
from lanewise.cli.drivers.driver import Driver, Options, Recipe
from lanewise.cli.drivers.notation import read_shape
from lanewise.core.layout import parse_layout
from lanewise.core.problems import ReorderProblem


def _read_reorder(text: str, options: Options) -> ReorderProblem:
    shape = read_shape(text)
    return ReorderProblem(shape, _normal_tag(options.stag, len(shape)), _normal_tag(options.dtag, len(shape)))


def _normal_tag(tag: str, rank: int) -> str:
    """In benchdnn's tags for any rank, such as abx, axb and aBx16b, x stands for the axes that are not named."""
    letters = string.ascii_lowercase[:rank]
    if tag in ("abx", "axb") and rank < 2:
        tag = letters
    others = "".join(letter for letter in letters if letter not in tag.lower())
    return parse_layout(tag.replace("x", others, 1), rank).tag


def _reorder(problem: ReorderProblem, layout: str) -> Recipe:
    shape = problem.shape
    x, y = (Tensor(shape, parse_layout(tag, len(shape))) for tag in (problem.source, problem.destination))
    return Recipe(lw.reorder, _reordered, (x,), y, {"layout": problem.destination}, bound=0)


def _reordered(x: Stored, layout: str) -> Array:
    """Of a blocked result, the whole buffer, so that the padding is checked too."""
    values = reference.from_buffer(x.data, x.shape, x.layout) if isinstance(x, lw.Blocked) else x
    return reference.to_buffer(values, layout) if parse_layout(layout, values.ndim).blocks else values


DRIVERS = {
    "reorder": Driver(_read_reorder, _reorder, ("stag", "dtag")),
}
