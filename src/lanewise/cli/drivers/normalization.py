"""The drivers of reductions, softmax and the norms."""

import math
from collections.abc import Callable
from typing import Any

import lanewise as lw
from lanewise.cli.data import Tensor, positive
from lanewise.cli.drivers.driver import ERROR_BOUND, Driver, Options, Recipe, image
from lanewise.cli.drivers.notation import Fields, chosen_axis, read_shape, read_shape_pair, require_groups
from lanewise.core.reductions import (
    REDUCTIONS,
    BatchNormProblem,
    GroupNormProblem,
    LayerNormProblem,
    LocalResponseProblem,
    ReductionProblem,
    SoftmaxProblem,
)
from lanewise.core.window import integer
from lanewise.reference import normalization as reference

_IMAGE_KEYS = ("mb", "ic", "id", "ih", "iw")
_SCORES_SPREAD = 3
_LRN_SPREAD = 100  # enough for the neighbours to matter under the default alpha


def _read_reduction(text: str, options: Options) -> ReductionProblem:
    shape, kept = read_shape_pair(text)
    axes = tuple(axis for axis, size in enumerate(shape) if kept[axis] != size)
    if math.isnan(options.p):
        raise ValueError("--p is nan; it must be a number")
    return ReductionProblem(shape, axes, options.alg, options.p)


def _reduction(problem: ReductionProblem, layout: str) -> Recipe:
    x, bound = Tensor(problem.shape), 0 if problem.operation in ("min", "max") else ERROR_BOUND
    if problem.operation == "prod":  # which must neither vanish nor overflow
        terms = math.prod(problem.shape[axis] for axis in problem.axes)
        x = x._replace(spread=0.25 / math.sqrt(terms or 1), change=lambda values: 1 + values)
        bound = max(bound, terms * 2**-24)  # each factor rounds it, and no order of them avoids that
    elif problem.operation in ("sum", "mean"):  # a lone sum that cancels would make any error look large
        x = x._replace(change=lambda values: 0.5 + values)
    options = {"operation": problem.operation, "axis": problem.axes, "keepdims": True, "p": problem.p}
    return Recipe(lw.reduce, reference.reduce, (x,), Tensor(problem.kept_shape), options, bound=bound)


def _read_softmax(text: str, options: Options) -> SoftmaxProblem:
    shape = read_shape(text)
    return SoftmaxProblem(shape, chosen_axis(options, shape, default=-1), options.alg == "logsoftmax")


def _softmax(problem: SoftmaxProblem, layout: str) -> Recipe:
    x = Tensor(problem.shape, spread=_SCORES_SPREAD)
    calls = (lw.log_softmax, reference.log_softmax) if problem.is_log else (lw.softmax, reference.softmax)
    return Recipe(*calls, (x,), x, {"axis": problem.axis})


def _read_lnorm(text: str, options: Options) -> LayerNormProblem:
    shape = read_shape(text)
    return LayerNormProblem(shape, chosen_axis(options, shape, default=-1), options.alg == "rms")


def _lnorm(problem: LayerNormProblem, layout: str) -> Recipe:
    x, weight = Tensor(problem.shape), Tensor(problem.shape[problem.axis :])
    if problem.is_rms:
        return Recipe(lw.rms_norm, reference.rms_norm, (x,), x, {"eps": 1e-5}, (weight,))
    return Recipe(lw.layer_norm, reference.layer_norm, (x,), x, {"eps": 1e-5}, (weight, weight))


def _image_shape(fields: Fields, options: Options) -> tuple[int, ...]:
    return fields.batch(options), fields["ic"], *(fields[f"i{name}"] for name in fields.spatial_sources().values())


def _read_gnorm(text: str, options: Options) -> GroupNormProblem:
    fields = Fields(text, ("g", *_IMAGE_KEYS))
    require_groups("ic", fields["ic"], fields.get("g", 1))
    return GroupNormProblem(_image_shape(fields, options), fields.get("g", 1))


def _gnorm(problem: GroupNormProblem, layout: str) -> Recipe:
    def grouping(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, *affine, **options: function(x, problem.groups, *affine, **options)

    x, weight = image(problem.shape, layout), Tensor(problem.shape[1:2])
    return Recipe(grouping(lw.group_norm), grouping(reference.group_norm), (x,), x, {"eps": 1e-5}, (weight, weight))


def _read_bnorm(text: str, options: Options) -> BatchNormProblem:
    return BatchNormProblem(_image_shape(Fields(text, _IMAGE_KEYS), options), options.alg == "training")


def _bnorm(problem: BatchNormProblem, layout: str) -> Recipe:
    def training(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, *affine, **options: function(x, None, None, *affine, True, **options)

    x, vector, options = image(problem.shape, layout), Tensor(problem.shape[1:2]), {"eps": 1e-5}
    if problem.training:
        return Recipe(training(lw.batch_norm), training(reference.batch_norm), (x,), x, options, (vector, vector))
    parameters = vector, vector._replace(change=positive), vector, vector
    return Recipe(lw.batch_norm, reference.batch_norm, (x,), x, options, parameters)


def _read_lrn(text: str, options: Options) -> LocalResponseProblem:
    fields = Fields(text, (*_IMAGE_KEYS, "ls"))
    return LocalResponseProblem(_image_shape(fields, options), integer("ls", fields.get("ls", 5)))


def _lrn(problem: LocalResponseProblem, layout: str) -> Recipe:
    x = image(problem.shape, layout)._replace(spread=_LRN_SPREAD)
    return Recipe(lw.local_response_norm, reference.local_response_norm, (x,), x, {"size": problem.size})


DRIVERS = {
    "reduction": Driver(
        _read_reduction, _reduction, ("p",), REDUCTIONS, aliases={"mul": "prod", "norm_lp_sum": "norm"}
    ),
    "softmax": Driver(_read_softmax, _softmax, ("axis",), ("softmax", "logsoftmax")),
    "lnorm": Driver(_read_lnorm, _lnorm, ("axis",), ("layer", "rms")),
    "gnorm": Driver(_read_gnorm, _gnorm),
    "bnorm": Driver(_read_bnorm, _bnorm, (), ("inference", "training")),
    "lrn": Driver(_read_lrn, _lrn),
}
