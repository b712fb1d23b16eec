"""The drivers that change the size of images."""

import math
from typing import get_args

import lanewise as lw
from lanewise import reference
from lanewise.cli.drivers.driver import ERROR_BOUND, Driver, Options, Recipe, image, images, window_options
from lanewise.cli.drivers.notation import WINDOW_KEYS, Fields, read_axes, read_axis
from lanewise.core.problems import PoolKind, PoolProblem
from lanewise.core.resampling_problems import ResamplingProblem, Sampling
from lanewise.core.window import Axis, integer
from lanewise.reference.resampling import interpolate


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


def _read_resampling(text: str, options: Options) -> ResamplingProblem:
    fields = Fields(text, ("mb", "ic", *WINDOW_KEYS[:6]))
    axes = read_axes(fields, _read_adaptive_axis)
    sizes, outs = tuple(integer("an input size", axis.size) for axis in axes), tuple(axis.out for axis in axes)
    factors = None
    if options.scale_factor:
        factors = tuple(map(float, options.scale_factor.split("x")))
        products = [size * factor for size, factor in zip(sizes, factors, strict=False)]
        if len(factors) != len(sizes) or not all(0 <= p - out < 1 for p, out in zip(products, outs, strict=True)):
            raise ValueError(f"the scale factors {options.scale_factor} do not take the sizes {sizes} to {outs}")
    sampling, is_aligned = options.alg.removesuffix("-aligned"), options.alg.endswith("-aligned")
    return ResamplingProblem(fields.batch(options), fields["ic"], sizes, outs, sampling, is_aligned, factors)


def _resampling(problem: ResamplingProblem, layout: str) -> Recipe:
    x, y = (image((problem.batch, problem.channels, *sizes), layout) for sizes in (problem.sizes, problem.outs))
    size = {"scale_factor": problem.scale_factors} if problem.scale_factors else {"size": problem.outs}
    options = {**size, "mode": problem.sampling, "align_corners": problem.align_corners or None}
    return Recipe(lw.interpolate, interpolate, (x,), y, options, bound=ERROR_BOUND * (problem.sampling == "linear"))


DRIVERS = {
    "pool": Driver(_read_pool, _pool, (), get_args(PoolKind), unchecked_algs=("adaptive",)),
    "resampling": Driver(_read_resampling, _resampling, ("scale_factor",), (*get_args(Sampling), "linear-aligned")),
}
