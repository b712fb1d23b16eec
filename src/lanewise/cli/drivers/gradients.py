"""The drivers of backward passes. Each reads the strings of its forward driver, and builds on its recipe."""

from collections.abc import Callable
from functools import partial
from typing import Any

import lanewise as lw
from lanewise import reference
from lanewise.api.grad import convolution, pooling
from lanewise.cli.drivers import products, resizing
from lanewise.cli.drivers.driver import Driver, Recipe
from lanewise.core import gradient_problems as problems
from lanewise.reference import gradients
from lanewise.reference.resampling import conv_transpose


def _conv_input(problem: problems.ConvInputProblem, forward: Recipe) -> Recipe:
    (x, weight), options = forward.operands, forward.options
    padding = [(a.before, (a.out - 1) * a.stride + a.extent - a.before - a.size) for a in problem.axes]
    return Recipe(
        lambda dy, w, **ending: convolution.conv_input(x.shape, w, dy, **options, **ending),
        partial(partial(conv_transpose, **options), padding=padding),
        (forward.output, weight),
        x,
    )


def _conv_weight(problem: problems.ConvWeightProblem, forward: Recipe) -> Recipe:
    x, weight = forward.operands
    return Recipe(
        lambda x, dy, **ending: convolution.conv_weight(x, weight.shape, dy, **forward.options, **ending),
        partial(gradients.conv_weight, axes=problem.axes, groups=problem.groups),
        (x, forward.output),
        weight,
    )


def _ip_input(problem: problems.LinearInputProblem, forward: Recipe) -> Recipe:
    x, weight = forward.operands
    return Recipe(lw.matmul, reference.matmul, (forward.output, weight), x)


def _ip_weight(problem: problems.LinearWeightProblem, forward: Recipe) -> Recipe:
    x, weight = forward.operands
    return Recipe(
        lambda dy, x, **ending: lw.matmul(dy.T, x, **ending),
        lambda dy, x: reference.matmul(dy.T, x),
        (forward.output, x),
        weight,
    )


def _pool_input(problem: problems.PoolInputProblem, forward: Recipe) -> Recipe:
    (x,), dy, options = forward.operands, forward.output, forward.options
    if problem.kind == "max":
        exact = partial(gradients.max_pool_input, axes=problem.axes)
        return Recipe(partial(pooling.max_pool_input, **options), exact, (x, dy), x, taps=forward.taps)
    function = (
        pooling.adaptive_avg_pool_input if problem.kind == "adaptive" else partial(pooling.avg_pool_input, **options)
    )
    exact = partial(gradients.avg_pool_input, axes=problem.axes, kind=problem.kind)
    return Recipe(partial(function, x.shape), exact, (dy,), x, taps=forward.taps)


def _resampling_input(problem: problems.ResamplingInputProblem, forward: Recipe) -> Recipe:
    (x,), options = forward.operands, {name: value for name, value in forward.options.items() if name != "size"}
    function, exact = partial(pooling.interpolate_input, x.shape), partial(gradients.interpolate_input, problem.sizes)
    return Recipe(function, exact, (forward.output,), x, options)


def _backward(forward: Driver, kind: Any, recipe: Callable[[Any, Recipe], Recipe]) -> tuple[str, Driver]:
    return kind.driver, forward._replace(
        read=lambda text, options: kind(**vars(forward.read(text, options))),
        recipe=lambda problem, layout: recipe(problem, forward.recipe(problem, layout)),
        flags=tuple(flag for flag in forward.flags if flag != "group_size"),
    )


DRIVERS = dict(
    [
        _backward(products.DRIVERS["conv"], problems.ConvInputProblem, _conv_input),
        _backward(products.DRIVERS["conv"], problems.ConvWeightProblem, _conv_weight),
        _backward(products.DRIVERS["ip"], problems.LinearInputProblem, _ip_input),
        _backward(products.DRIVERS["ip"], problems.LinearWeightProblem, _ip_weight),
        _backward(resizing.DRIVERS["pool"], problems.PoolInputProblem, _pool_input),
        _backward(resizing.DRIVERS["resampling"], problems.ResamplingInputProblem, _resampling_input),
    ]
)
