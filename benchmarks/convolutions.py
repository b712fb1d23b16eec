"""The suites of float32 convolution: a kind of layer, a whole network, or a sweep of random layers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks import layer_lists, random_shapes
from benchmarks.layer_lists import Layer
from benchmarks.suites import Suite
from lanewise.cli import resnet50
from lanewise.cli.problem_strings import Options, abbreviate
from lanewise.core.problems import ConvProblem

_VGG19_STAGES = ((64, 2), (128, 2), (256, 4), (512, 4), (512, 4))  # channels, and layers


def _is_3x3(problem: ConvProblem) -> bool:
    windows = [(axis.kernel, axis.stride, axis.dilation) for axis in problem.axes]
    is_large = min(problem.in_channels, problem.out_channels) >= 32 and min(axis.out for axis in problem.axes) >= 14
    return problem.groups == 1 and windows == [(3, 1, 1)] * 2 and is_large


def _is_1x1(problem: ConvProblem) -> bool:
    return problem.groups == 1 and math.prod(axis.kernel for axis in problem.axes) == 1


def _is_depthwise(problem: ConvProblem) -> bool:
    return problem.groups == problem.in_channels > 1


def _listed(held_out: bool) -> list[Layer]:
    return [*layer_lists.listed(("conv",), held_out), *layer_lists.named("convolution", "conv", held_out)]


def _at_batch_1_and_8(held_out: bool) -> Iterator[Layer]:
    distinct = {layer_lists.with_batch(layer, 1).problem: layer for layer in _listed(held_out)}
    return (layer_lists.with_batch(layer, batch) for batch in (1, 8) for layer in distinct.values())


def _vgg19(held_out: bool) -> Iterator[Layer]:
    channels = 3
    for stage, (width, count) in enumerate(_VGG19_STAGES):
        first = int(width != channels)
        for inputs, repeats in ((channels, first), (width, count - first)):
            if repeats:
                yield _conv(f"mb1ic{inputs}oc{width}_ih{224 >> stage}kh3ph1*{repeats}")
        channels = width


def _resnet50(held_out: bool) -> Iterator[Layer]:
    entries = (entry for entry in resnet50.layers() if entry.problem.driver == "conv")
    return (_conv(f"{abbreviate(entry.problem)}*{entry.repeats}") for entry in entries)


def _sweep(held_out: bool) -> Iterator[Layer]:
    return map(_conv, random_shapes.sweep(f"sweep, held out: {held_out}"))


def _conv(text: str) -> Layer:
    return layer_lists.from_text(("conv",), text, Options())


def _suite(summary: str, layers: Callable[[bool], Iterator[Layer]], **fields: object) -> Suite:
    return replace(Suite(summary, ("conv",), peer="best", layers=layers), **fields)


CHARTED = {
    "conv-3x3": _suite(
        "3x3, stride 1, from 32 channels and 14x14, batch 1 and 8, against oneDNN's best and on NCHW",
        _at_batch_1_and_8,
        selects=_is_3x3,
    ),
    "conv-1x1": _suite("1x1 against oneDNN's best", _listed, selects=_is_1x1, layouts=("nhwc",)),
    "conv-depthwise": _suite("depthwise against oneDNN's best and on NCHW", _listed, selects=_is_depthwise),
    "conv-vgg19": _suite("VGG-19's convolutions, weighted, against oneDNN's best", _vgg19, layouts=("nhwc",)),
    "conv-resnet50": _suite("ResNet-50's convolutions, weighted, against oneDNN's best", _resnet50, layouts=("nhwc",)),
}
SUITES = {
    **CHARTED,
    "conv-sweep": _suite("300 random convolutions against oneDNN's best and on NCHW, worst first", _sweep, ranks=True),
}
