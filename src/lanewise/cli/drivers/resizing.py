"""The drivers that change the size of images."""

from __future__ import annotations

import math
from typing import get_args

import lanewise as lw
from lanewise import reference
from lanewise.cli.drivers.driver import Driver, Options, Recipe, images, window_options
from lanewise.cli.drivers.notation import WINDOW_KEYS, Fields, read_axes, read_axis
from lanewise.core.problems import PoolKind, PoolProblem
from lanewise.core.window import Axis


def _read_adaptive_axis(fields: Fields, name: str) -> Axis:
    has_window = f"k{name}" in fields
    return Axis(fields[f"i{name}"], read_axis(fields, name).out if has_window else fields[f"o{name}"])


def _read_pool(text: str, options: Options) -> PoolProblem:
    fields = Fields(text, ("mb", "ic", *WINDOW_KEYS))
    axes = read_axes(fields, _read_adaptive_axis if options.alg == "adaptive" else read_axis)
    return PoolProblem(fields.batch(options), fields["ic"], axes, options.alg)


def _pool(problem: PoolProblem, layout: str) -> Recipe:
    (x, y), axes = images(problem, (problem.channels, problem.channels), layout), problem.axes
    if problem.kind == "adaptive":
        taps = math.prod((*y.shape[:2], *(max(axis.size, axis.out) for axis in axes)))
        sizes = {"output_size": y.shape[2:]}
        return Recipe(lw.adaptive_avg_pool, reference.adaptive_avg_pool, (x,), y, sizes, taps=taps)
    kernel = tuple(axis.kernel for axis in axes)
    options, taps = {"kernel_size": kernel, **window_options(axes)}, math.prod((*y.shape, *kernel))
    if problem.kind == "max":
        return Recipe(lw.max_pool, reference.max_pool, (x,), y, options, layer=lw.MaxPool, bound=0, taps=taps)
    options["count_include_pad"] = problem.kind == "avg_p"
    return Recipe(lw.avg_pool, reference.avg_pool, (x,), y, options, layer=lw.AvgPool, taps=taps)


DRIVERS = {
    "pool": Driver(_read_pool, _pool, (), get_args(PoolKind), unchecked_algs=("adaptive",)),
}
