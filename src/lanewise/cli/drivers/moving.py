"""The drivers that only move elements."""

import string
from collections.abc import Callable
from typing import Any

import numpy as np

import lanewise as lw
from lanewise import reference
from lanewise.cli.data import Array, Stored, Tensor
from lanewise.cli.drivers.driver import Driver, Options, Recipe, image
from lanewise.cli.drivers.notation import chosen_axis, read_shape, require_groups
from lanewise.core.layout import parse_layout
from lanewise.core.problems import ReorderProblem
from lanewise.core.resampling_problems import ConcatProblem, ShuffleProblem
from lanewise.reference.resampling import channel_shuffle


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


def _read_concat(text: str, options: Options) -> ConcatProblem:
    shapes = tuple(map(read_shape, text.split(":")))
    axis = chosen_axis(options, shapes[0], default=1)
    if len({(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}) > 1:
        raise ValueError(f"the shapes may differ only along axis {axis}")
    return ConcatProblem(shapes, axis)


def _concat(problem: ConcatProblem, layout: str) -> Recipe:
    def joining(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arrays, **options: function(arrays, **options)

    (first, *_), axis = problem.shapes, problem.axis
    y = image((*first[:axis], sum(shape[axis] for shape in problem.shapes), *first[axis + 1 :]), layout)
    operands = tuple(image(shape, layout) for shape in problem.shapes)
    return Recipe(joining(lw.concat), joining(np.concatenate), operands, y, {"axis": axis}, bound=0)


def _read_shuffle(text: str, options: Options) -> ShuffleProblem:
    shape = read_shape(text)
    require_groups("the channel count ", shape[chosen_axis(options, shape, default=1)], options.groups)
    return ShuffleProblem(shape, options.groups)


def _shuffle(problem: ShuffleProblem, layout: str) -> Recipe:
    x = image(problem.shape, layout)
    return Recipe(lw.channel_shuffle, channel_shuffle, (x,), x, {"groups": problem.groups}, bound=0)


DRIVERS = {
    "reorder": Driver(_read_reorder, _reorder, ("stag", "dtag")),
    "concat": Driver(_read_concat, _concat, ("axis",)),
    "shuffle": Driver(_read_shuffle, _shuffle, ("groups",)),
}
