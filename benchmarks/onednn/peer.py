"""Each kind of problem as oneDNN's fastest form of it."""

from collections.abc import Sequence

import numpy as np

from benchmarks.contest import Contestant, Peer, UnsupportedError
from benchmarks.onednn import library
from benchmarks.onednn.objects import (
    BIAS,
    DESTINATION,
    SOURCE,
    WEIGHTS,
    Handle,
    Memory,
    Primitive,
    allocate_argument,
    any_layout,
    attributes,
    dims,
    engine,
    layout_of,
    reorder_descriptor,
)
from lanewise.cli.workloads import Workload
from lanewise.core.window import Axis

_FORWARD_INFERENCE = 96
_CONVOLUTION_AUTO = 0x3
_POOL_ALGORITHMS = {"max": 0x1FF, "avg_p": 0x2FF, "avg_np": 0x3FF}


class OneDNN(Peer):
    """With `free_layouts` it also chooses a convolution's activation layouts. Reorders are not timed."""

    def __init__(self, threads: int, target: str | None, free_layouts: bool) -> None:
        self.name = library.start(threads, target)
        self.free_layouts = free_layouts

    def conv(self, workload: Workload, relu: bool) -> list[Contestant]:
        (x, weight, bias), y, problem = workload.arrays, workload.new_output(), workload.problem
        if problem.groups > 1:
            weight = weight.reshape(problem.groups, -1, *weight.shape[1:])
        source, destination = (any_layout(a.shape) if self.free_layouts else layout_of(a) for a in (x, y))
        layouts = source, any_layout(weight.shape), layout_of(bias), destination
        strides, _, *dilation_and_padding = _window(problem.axes)
        arguments = _CONVOLUTION_AUTO, *layouts, strides, *dilation_and_padding, attributes(relu)
        return [_contestant(_inference("convolution", *arguments), y, x, weight, bias)]

    def ip(self, workload: Workload, relu: bool) -> list[Contestant]:
        """Either of two primitives computes a linear layer, and each wins on some shapes."""
        (x, weight, bias), y = workload.arrays, workload.new_output()

        def arguments(weight: np.ndarray, bias: np.ndarray) -> tuple[Handle, ...]:
            return layout_of(x), any_layout(weight.shape), layout_of(bias), layout_of(y), attributes(relu)

        inner_product = _inference("inner_product", *arguments(weight, bias))
        matmul = library.create("matmul_primitive_desc_create", engine(), *arguments(weight.T, bias[None]))
        return [
            _contestant(inner_product, y, x, weight, bias),
            _contestant(matmul, y, x, weight.T, bias[None]),
        ]

    def pool(self, workload: Workload, relu: bool) -> list[Contestant]:
        (x,), y, problem = workload.arrays, workload.new_output(), workload.problem
        if problem.kind not in _POOL_ALGORITHMS:
            raise UnsupportedError(f"oneDNN has no {problem.kind} pooling")
        arguments = _POOL_ALGORITHMS[problem.kind], layout_of(x), layout_of(y), *_window(problem.axes)
        return [_contestant(_inference("pooling", *arguments, attributes(relu)), y, x)]

    def reorder(self, workload: Workload, relu: bool) -> list[Contestant]:
        (x,), y = workload.arrays, workload.new_output()
        return [_contestant(reorder_descriptor(layout_of(x), layout_of(y)), y, x)]


def _inference(kind: str, *arguments: object) -> Handle:
    return library.create(f"{kind}_forward_primitive_desc_create", engine(), _FORWARD_INFERENCE, *arguments)


def _window(axes: Sequence[Axis]) -> list[object]:
    """Strides, kernel, dilation counted from 0, and the padding on each side."""
    rows = [(axis.stride, axis.kernel, axis.dilation - 1, axis.before, max(axis.after, 0)) for axis in axes]
    return [dims(column) for column in zip(*rows, strict=True)]


def _contestant(descriptor: Handle, y: np.ndarray, *operands: np.ndarray) -> Contestant:
    memories = {DESTINATION: allocate_argument(descriptor, DESTINATION)}
    for role, operand in zip((SOURCE, WEIGHTS, BIAS), operands, strict=False):
        memories[role] = allocate_argument(descriptor, role)
        Memory.over(operand).copy_to(memories[role])
    primitive = Primitive(descriptor, memories)

    def result() -> np.ndarray:
        primitive.run()
        memories[DESTINATION].copy_to(Memory.over(y))
        return y

    return Contestant(primitive.implementation, primitive.run, result)
