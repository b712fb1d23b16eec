"""Each kind of problem as oneDNN's fastest form of it."""

from collections.abc import Sequence

import numpy as np

from benchmarks.contest import Contestant, Peer, UnsupportedError
from benchmarks.onednn import library
from benchmarks.onednn.backward import (
    RESULT_GRADIENT,
    SOURCE_GRADIENT,
    WEIGHTS_GRADIENT,
    backward,
    gradient,
    saved_by,
    training,
)
from benchmarks.onednn.moving import Moving
from benchmarks.onednn.normalization import Normalizing
from benchmarks.onednn.objects import (
    DESTINATION,
    SCALES,
    SOURCE,
    WEIGHTS,
    Handle,
    Memory,
    Primitive,
    any_layout,
    attributes,
    contestant,
    dims,
    engine,
    inference,
    layout_of,
    reorder_descriptor,
)
from benchmarks.onednn.recurrent import recurrent_contestant
from lanewise.api.arrays import dtype_of
from lanewise.cli.drivers.recurrent import Arguments
from lanewise.cli.workloads import Workload
from lanewise.core.resampling_problems import ResamplingProblem
from lanewise.core.window import Axis

_CONVOLUTION_AUTO = 0x3
_DECONVOLUTION_DIRECT = 0xA
_NEAREST, _LINEAR = 0x2FFF0, 0x2FFF1
_POOL_ALGORITHMS = {"max": 0x1FF, "avg_p": 0x2FF, "avg_np": 0x3FF}


class OneDNN(Peer, Moving, Normalizing):
    """With `free_layouts` it chooses every layout of a channels-last convolution. Reorders are not timed."""

    def __init__(self, threads: int, target: str | None, free_layouts: bool) -> None:
        self.name = library.start(threads, target)
        self.free_layouts = free_layouts

    def conv(self, workload: Workload) -> list[Contestant]:
        weight, groups = workload.arrays[1], workload.problem.groups
        by_group = weight.reshape(groups, -1, *weight.shape[1:])
        return self._convolution("convolution", _CONVOLUTION_AUTO, workload, by_group)

    def deconv(self, workload: Workload) -> list[Contestant]:
        weight, groups = workload.arrays[1], workload.problem.groups
        by_group = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
        return self._convolution("deconvolution", _DECONVOLUTION_DIRECT, workload, by_group)

    def _convolution(self, kind: str, algorithm: int, workload: Workload, by_group: np.ndarray) -> list[Contestant]:
        (x, _, bias), y = workload.arrays, workload.new_output()
        weight, channel_mask = (by_group, 0b11) if len(by_group) > 1 else (by_group[0], 0b1)
        activations = _any_layout if self.free_layouts and workload.layout == "nhwc" else layout_of
        layouts = activations(x), _any_layout(weight), layout_of(bias), activations(y)
        strides, _, *dilation_and_padding = _window(workload.problem.axes)
        arguments = algorithm, *layouts, strides, *dilation_and_padding, _product_attributes(workload, channel_mask)
        return [contestant(inference(kind, *arguments), y, x, weight, bias, others=_scale_arguments(workload))]

    def ip(self, workload: Workload) -> list[Contestant]:
        """Either of two primitives computes a linear layer, and each wins on some shapes."""
        (x, weight, bias), y = workload.arrays, workload.new_output()

        def arguments(weight: np.ndarray, bias: np.ndarray, channel_mask: int) -> tuple[Handle, ...]:
            attribute = _product_attributes(workload, channel_mask)
            return layout_of(x), _any_layout(weight), layout_of(bias), layout_of(y), attribute

        inner_product = inference("inner_product", *arguments(weight, bias, 0b1))
        matmul = library.create("matmul_primitive_desc_create", engine(), *arguments(weight.T, bias[None], 0b10))
        return [
            contestant(inner_product, y, x, weight, bias, others=_scale_arguments(workload)),
            contestant(matmul, y, x, weight.T, bias[None], others=_scale_arguments(workload)),
        ]

    def pool(self, workload: Workload) -> list[Contestant]:
        (x,), y, problem = workload.arrays, workload.new_output(), workload.problem
        if problem.kind not in _POOL_ALGORITHMS:
            raise UnsupportedError(f"oneDNN has no {problem.kind} pooling")
        arguments = _POOL_ALGORITHMS[problem.kind], layout_of(x), layout_of(y), *_window(problem.axes)
        return [contestant(inference("pooling", *arguments, attributes()), y, x)]

    def resampling(self, workload: Workload) -> list[Contestant]:
        (x,), y = workload.arrays, workload.new_output()
        arguments = _sampling(workload.problem), None, layout_of(x), layout_of(y), attributes()
        return [contestant(inference("resampling", *arguments), y, x)]

    def conv_input(self, workload: Workload) -> list[Contestant]:
        (dy, weight), dx = workload.arrays, workload.new_output()
        return [self._conv_gradient(workload, dx, weight, dy)]

    def conv_weight(self, workload: Workload) -> list[Contestant]:
        (x, dy), dw = workload.arrays, workload.new_output()
        theirs = self._conv_gradient(workload, x, dw, dy)
        return [theirs._replace(result=lambda: theirs.result().reshape(dw.shape))]

    def _conv_gradient(self, workload: Workload, x: np.ndarray, weight: np.ndarray, dy: np.ndarray) -> Contestant:
        groups, (strides, _, *window) = workload.problem.groups, _window(workload.problem.axes)
        weight = weight.reshape(groups, -1, *weight.shape[1:]) if groups > 1 else weight
        activations = _any_layout if self.free_layouts and workload.layout == "nhwc" else layout_of
        layouts = activations(x), _any_layout(weight), activations(dy)
        return _product_gradient(
            "convolution", workload, (x, weight, dy), [_CONVOLUTION_AUTO], layouts, [strides, *window]
        )

    def ip_input(self, workload: Workload) -> list[Contestant]:
        (dy, weight), dx = workload.arrays, workload.new_output()
        return self._ip_gradient(workload, (dx, weight, dy), dy, weight)

    def ip_weight(self, workload: Workload) -> list[Contestant]:
        dy, x = workload.arrays
        return self._ip_gradient(workload, (x, workload.new_output(), dy), dy.T, x)

    def _ip_gradient(
        self, workload: Workload, arrays: Sequence[np.ndarray], a: np.ndarray, b: np.ndarray
    ) -> list[Contestant]:
        """As the backward primitive, and as a product of plain arrays."""
        (x, weight, dy), y = arrays, workload.new_output()
        layouts = layout_of(x), _any_layout(weight), layout_of(dy)
        plain = layout_of(a), layout_of(b), None, layout_of(y), attributes()
        matmul = library.create("matmul_primitive_desc_create", engine(), *plain)
        return [_product_gradient("inner_product", workload, arrays, [], layouts, []), contestant(matmul, y, a, b)]

    def pool_input(self, workload: Workload) -> list[Contestant]:
        (*x, dy), dx, problem = workload.arrays, workload.new_output(), workload.problem
        arguments = _POOL_ALGORITHMS[problem.kind], layout_of(dx), layout_of(dy), *_window(problem.axes)
        forward = training("pooling", *arguments)
        descriptor, kept = backward("pooling_backward", forward, *arguments), saved_by(forward, *x) if x else None
        return [gradient(descriptor, {RESULT_GRADIENT: dy}, SOURCE_GRADIENT, dx, kept)]

    def resampling_input(self, workload: Workload) -> list[Contestant]:
        (dy,), dx = workload.arrays, workload.new_output()
        arguments = _sampling(workload.problem), None, layout_of(dx), layout_of(dy)
        descriptor = backward("resampling_backward", training("resampling", *arguments), *arguments)
        return [gradient(descriptor, {RESULT_GRADIENT: dy}, SOURCE_GRADIENT, dx)]

    def rnn(self, workload: Workload) -> list[Contestant]:
        problem = workload.problem
        if problem.is_quantized:
            raise UnsupportedError("this adapter has no int8 networks")
        return [recurrent_contestant(problem, *Arguments.of(problem, *workload.arrays)).without_state(problem)]

    def conversion(self, x: np.ndarray, y: np.ndarray) -> Contestant:
        memories = {SOURCE: Memory.over(x), DESTINATION: Memory.over(y)}
        primitive = Primitive(reorder_descriptor(layout_of(x), layout_of(y)), memories)
        return Contestant.filling(f"oneDNN {primitive.implementation}", primitive.run, y)


def _product_gradient(
    kind: str, workload: Workload, arrays: Sequence[np.ndarray], before: list, layouts: Sequence[Handle], after: list
) -> Contestant:
    """Arrays and layouts are those of the input, the weights and the result, and other arguments surround them."""
    (x, weight, dy), with_bias = arrays, (*before, *layouts[:2], None, layouts[2], *after)
    forward = training(kind, *with_bias)
    if workload.problem.driver.endswith("weight"):
        descriptor = backward(f"{kind}_backward_weights", forward, *with_bias)
        return gradient(descriptor, {SOURCE: x, RESULT_GRADIENT: dy}, WEIGHTS_GRADIENT, weight)
    descriptor = backward(f"{kind}_backward_data", forward, *before, *layouts, *after)
    return gradient(descriptor, {WEIGHTS: weight, RESULT_GRADIENT: dy}, SOURCE_GRADIENT, x)


def _sampling(problem: ResamplingProblem) -> int:
    is_whole = all(out % size == 0 for size, out in zip(problem.sizes, problem.outs, strict=True))
    if problem.align_corners or problem.scale_factors or (problem.sampling == "nearest" and not is_whole):
        raise UnsupportedError("oneDNN samples only at the centres of its outputs")
    return _LINEAR if problem.sampling == "linear" else _NEAREST


def _any_layout(array: np.ndarray) -> Handle:
    return any_layout(array.shape, dtype_of(array.dtype))


def _scales(workload: Workload) -> dict[int, np.ndarray]:
    if not (scales := workload.scales):
        return {}
    if workload.types.group_size:
        raise UnsupportedError("this adapter has no scales for groups")
    by_role = {SOURCE: scales.source, WEIGHTS: scales.weights, DESTINATION: scales.destination}
    return {role: np.atleast_1d(values) for role, values in by_role.items() if values is not None}


def _scale_arguments(workload: Workload) -> dict[int, np.ndarray]:
    return {SCALES + role: values for role, values in _scales(workload).items()}


def _product_attributes(workload: Workload, channel_mask: int) -> Handle:
    return attributes(workload.relu, [(role, channel_mask * (role == WEIGHTS)) for role in _scales(workload)])


def _window(axes: Sequence[Axis]) -> list[object]:
    """Strides, kernel, dilation counted from 0, and the padding on each side."""
    rows = [(axis.stride, axis.kernel, axis.dilation - 1, axis.before, _after(axis)) for axis in axes]
    return [dims(column) for column in zip(*rows, strict=True)]


def _after(axis: Axis) -> int:
    """Negative padding says nothing that a convolution's output size does not, but it extends a transposed one."""
    return axis.after if axis.is_transposed else max(axis.after, 0)
