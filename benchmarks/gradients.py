"""The suites of backward passes. They take the forward suites' layers, at a batch for training."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from benchmarks import layer_lists
from benchmarks.layer_lists import Layer
from benchmarks.suites import Suite
from lanewise.cli.problem_strings import Options
from lanewise.core import gradient_problems
from lanewise.core.problems import ConvProblem

_BATCH = 8
_KINDS = {kind.driver: kind for kind in vars(gradient_problems).values() if hasattr(kind, "driver")}
_CONV = ("conv_input", "conv_weight")
_RESNET18 = (
    "ic3oc64_ih224kh7sh2ph3",
    "ic64oc64_ih56kh3ph1*4",
    *(
        text
        for channels, size in ((64, 56), (128, 28), (256, 14))
        for text in (
            f"ic{channels}oc{2 * channels}_ih{size}kh3sh2ph1",
            f"ic{channels}oc{2 * channels}_ih{size}kh1sh2",
            f"ic{2 * channels}oc{2 * channels}_ih{size // 2}kh3ph1*3",
        )
    ),
)


def _backward(drivers: Sequence[str], held_out: bool) -> Iterator[Layer]:
    forward = drivers[0].rpartition("_")[0]
    layers = [*layer_lists.listed((forward,), held_out)]
    if forward == "conv":
        layers += layer_lists.named("convolution", forward, held_out)
    if forward != "ip":
        layers = [layer_lists.with_batch(layer, _BATCH) for layer in layers]
    for layer in {layer.problem: layer for layer in layers}.values():
        yield from (layer._replace(problem=_KINDS[driver](**vars(layer.problem))) for driver in drivers)


def _resnet18(held_out: bool) -> Iterator[Layer]:
    for text in _RESNET18:
        drivers = _CONV[1:] if text == _RESNET18[0] else _CONV
        yield from (layer_lists.from_text((driver,), f"mb32{text}", Options()) for driver in drivers)


def _is_3x3(problem: ConvProblem) -> bool:
    is_wide = min(problem.in_channels, problem.out_channels) >= 32
    return problem.groups == 1 and is_wide and [axis.kernel for axis in problem.axes] == [3, 3]


def _suite(summary: str, drivers: tuple[str, ...], **fields: object) -> Suite:
    return replace(Suite(summary, drivers, ("nhwc",), peer="best", layers=partial(_backward, drivers)), **fields)


_BOTH = ("nchw", "nhwc")
SUITES = {
    "grad-3x3": _suite("gradients of dense 3x3 Conv from 32 channels, against oneDNN's best", _CONV, selects=_is_3x3),
    "grad-conv": _suite(
        "gradients of the other dense Conv, against oneDNN's best",
        _CONV,
        selects=lambda problem: problem.groups == 1 and not _is_3x3(problem),
    ),
    "grad-depthwise": _suite(
        "gradients of depthwise and grouped Conv, against oneDNN's best",
        _CONV,
        selects=lambda problem: problem.groups > 1,
    ),
    "grad-nchw": _suite("gradients of all Conv against oneDNN, both on NCHW", _CONV, layouts=("nchw",)),
    "grad-resnet18": _suite(
        "ResNet-18's gradients at batch 32, weighted, against oneDNN's best", _CONV, layers=_resnet18
    ),
    "grad-linear": _suite("gradients of Linear, against oneDNN's best", ("ip_input", "ip_weight")),
    "grad-pool": _suite(
        "gradients of pools against oneDNN in the same layout",
        ("pool_input",),
        layouts=_BOTH,
        selects=lambda problem: problem.kind != "adaptive",
    ),
    "grad-resampling": _suite(
        "gradients of interpolate against oneDNN in the same layout", ("resampling_input",), layouts=_BOTH
    ),
}
