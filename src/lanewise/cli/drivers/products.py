"""The drivers of convolutions and matrix products."""

import math
from functools import partial

import lanewise as lw
from lanewise import reference
from lanewise.cli.data import Tensor
from lanewise.cli.drivers.driver import Driver, Options, Recipe, images, window_options
from lanewise.cli.drivers.notation import (
    WINDOW_KEYS,
    Fields,
    read_axes,
    read_axis,
    read_shape,
    read_transposed_axis,
    require_groups,
)
from lanewise.core.problems import ConvProblem, LinearProblem, MatmulProblem
from lanewise.core.resampling_problems import DeconvProblem
from lanewise.reference.resampling import conv_transpose


def _read_conv(kind: type[ConvProblem], text: str, options: Options) -> ConvProblem:
    fields = Fields(text, ("g", "mb", "ic", "oc", *WINDOW_KEYS))
    groups = fields.get("g", 1)
    for key in ("ic", "oc"):
        require_groups(key, fields[key], groups)
    axes = read_axes(fields, read_transposed_axis if kind is DeconvProblem else read_axis)
    return kind(fields.batch(options), fields["ic"], fields["oc"], groups, axes)


def _conv(problem: ConvProblem, layout: str) -> Recipe:
    x, y = images(problem, (problem.in_channels, problem.out_channels), layout)
    kernel = (axis.kernel for axis in problem.axes)
    weight = Tensor((problem.out_channels, problem.in_channels // problem.groups, *kernel))
    options, bias = {**window_options(problem.axes), "groups": problem.groups}, Tensor((problem.out_channels,))
    return Recipe(lw.conv, reference.conv, (x, weight), y, options, (bias,), lw.Conv, channel_axis=0)


def _deconv(problem: DeconvProblem, layout: str) -> Recipe:
    like = _conv(problem, layout)
    x, weight = like.operands
    weight = Tensor((problem.in_channels, problem.out_channels // problem.groups, *weight.shape[2:]))
    options = like.options | {"padding": tuple((axis.before, axis.after) for axis in problem.axes)}
    return Recipe(
        lw.conv_transpose, conv_transpose, (x, weight), like.output, options, like.parameters, lw.ConvTranspose
    )


def _read_ip(text: str, options: Options) -> LinearProblem:
    fields = Fields(text, ("mb", "ic", "oc", "id", "ih", "iw"))
    pixels = math.prod(fields[f"i{source}"] for source in fields.spatial_sources().values())
    return LinearProblem(fields.batch(options), fields["ic"] * pixels, fields["oc"])


def _ip(problem: LinearProblem, layout: str) -> Recipe:
    rows, depth, columns = problem.batch, problem.in_features, problem.out_features
    operands, y = (Tensor((rows, depth)), Tensor((columns, depth))), Tensor((rows, columns))
    return Recipe(lw.linear, reference.linear, operands, y, {}, (Tensor((columns,)),), lw.Linear, channel_axis=0)


def _read_matmul(text: str, options: Options) -> MatmulProblem:
    if text.count(":") != 1:
        raise ValueError("expected two shapes, as in MxK:KxN or BxMxK:BxKxN")
    a, b = (read_shape(shape.strip("_")) for shape in text.split(":"))
    if len(a) != len(b) or len(a) < 2:
        raise ValueError(f"the shapes have {len(a)} and {len(b)} axes; they need the same number, at least 2")
    if a[-1] != b[-2]:
        raise ValueError(f"K is {a[-1]} in the first shape and {b[-2]} in the second; they must be equal")
    for left, right in zip(a[:-2], b[:-2], strict=True):
        if left != right and 1 not in (left, right):
            raise ValueError(f"batch sizes {left} and {right} do not broadcast; make them equal, or one 1")
    return MatmulProblem(a, b)


def _matmul(problem: MatmulProblem, layout: str) -> Recipe:
    a, b = problem.a_shape, problem.b_shape
    y = Tensor((*problem.batch_shape, a[-2], b[-1]))
    return Recipe(lw.matmul, reference.matmul, (Tensor(a), Tensor(b)), y, channel_axis=-1)


DRIVERS = {
    "conv": Driver(partial(_read_conv, ConvProblem), _conv, ("group_size",)),
    "deconv": Driver(partial(_read_conv, DeconvProblem), _deconv),
    "ip": Driver(_read_ip, _ip, ("group_size",)),
    "matmul": Driver(_read_matmul, _matmul, ("group_size",)),
}
