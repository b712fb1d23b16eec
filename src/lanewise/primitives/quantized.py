"""Quantised arguments and results, for any operator.

A product takes its factors as they are where its kernels can. Any other argument is first made real.
"""

from collections.abc import Iterator, Sequence
from typing import Protocol, runtime_checkable

from lanewise.core.dtypes import ARITHMETIC, FLOAT32, INT8, INT16, INT32, DType
from lanewise.core.layout import dense_strides, order_of
from lanewise.core.program import Instruction
from lanewise.core.tensor import Scaling, Tensor
from lanewise.primitives.planner import Destination, Operator, Outcome, Planner
from lanewise.primitives.reorder import Reorder, plan_copy

ResultAxes = tuple[int | None, ...]
"""For each axis of a factor, the axis of the result that it becomes, counted from the end. None if it is summed."""


@runtime_checkable
class Multiplication(Protocol):
    def result_axes(self, a: Tensor, b: Tensor) -> tuple[ResultAxes, ResultAxes]: ...


def stand_ins(arguments: Sequence[Tensor]) -> list[Tensor]:
    """The arguments as an operator checks them. A quantised one counts as having the first one's float type."""
    if not any(tensor.scaling for tensor in arguments):
        return list(arguments)
    real = arguments[0].dtype if arguments[0].dtype in ARITHMETIC else FLOAT32
    return [
        tensor._replace(dtype=real, scaling=None) if tensor.scaling or (place < 2 and _is_narrow(tensor)) else tensor
        for place, tensor in enumerate(arguments)
    ]


def plan_quantized(
    planner: Planner,
    operator: Operator,
    outcome: Outcome,
    destination: Destination,
    result_scaling: Scaling | None,
    arguments: Sequence[Tensor],
) -> None:
    if isinstance(operator, Reorder) and not (result_scaling and arguments[0].scaling):
        return _plan_copy(planner, arguments[0], destination, result_scaling)
    if result_scaling and result_scaling.group_size:  # a kernel's result has no axis of groups
        real = planner.reserve_workspace(destination.tensor.size, planner.real)
        real = real.restride(outcome.shape, dense_strides(outcome.shape, outcome.order))
        plan_quantized(planner, operator, outcome, destination._replace(tensor=real), None, arguments)
        return _plan_copy(planner, real, Destination(destination.tensor), result_scaling)
    if result_scaling:
        destination = _quantizing(destination, *_spread(result_scaling, outcome.shape))
    if isinstance(operator, Multiplication) and any(tensor.scaling for tensor in arguments):
        a, b = arguments
        destination, *arguments = _factors(planner, destination, a, b, *operator.result_axes(a, b))
    else:
        arguments = [_made_real(planner, tensor) if tensor.scaling else tensor for tensor in arguments]
    operator.plan(planner, outcome.problem, destination, *arguments)


def _is_narrow(tensor: Tensor) -> bool:
    return tensor.dtype.kind in ("signed", "unsigned") and tensor.dtype.bits <= 8


def _spread(scaling: Scaling, shape: Sequence[int]) -> list[Tensor]:
    """The scale, and any zero point, broadcast to the values' shape. There are no groups."""
    axis = None if scaling.axis is None else scaling.axis % len(shape)
    return [tensor.along(axis, shape) for tensor in scaling[:2] if isinstance(tensor, Tensor)]


def _quantizing(destination: Destination, scale: Tensor, zero_point: Tensor | None = None) -> Destination:
    program, dtype = destination.program, destination.tensor.dtype
    if dtype.kind == "unsigned" and not zero_point and program[-1] == Instruction("relu", (len(program) - 2,)):
        destination = destination._replace(program=program[:-1])  # saturation does the same
    destination = destination.then("divide", scale)
    if dtype.kind == "float":
        return destination.then("maximum", -dtype.largest).then("minimum", dtype.largest)
    return destination.then("round").then("add", zero_point) if zero_point else destination


def _dequantizing(destination: Destination, scale: Tensor, zero_point: Tensor | None = None) -> Destination:
    destination = destination.first("multiply", scale)
    return destination.first("subtract", zero_point) if zero_point else destination


def _plan_copy(planner: Planner, source: Tensor, destination: Destination, result_scaling: Scaling | None) -> None:
    """One side is quantised."""
    scaling, convert = (result_scaling, _quantizing) if result_scaling else (source.scaling, _dequantizing)
    assert scaling
    for (part, *written), scales in _by_groups([source._replace(scaling=None), *destination.tensors], scaling):
        plan_copy(planner, part, convert(destination.with_tensors(written), *scales))


def _by_groups(tensors: Sequence[Tensor], scaling: Scaling) -> Iterator[tuple[list[Tensor], list[Tensor]]]:
    """Parts of the tensors, shaped so that the scales broadcast to them: the whole groups, and then the rest."""
    shape = tensors[0].shape
    if scaling.axis is None or scaling.group_size is None:
        yield list(tensors), _spread(scaling, shape)
        return
    axis, size = scaling.axis % len(shape), scaling.group_size
    whole, rest = divmod(shape[axis], size)
    for first, count, width in ((0, whole, size), (whole, 1, rest)):
        parts = [tensor.narrow(axis, first * size, count * width).split(axis, count, width) for tensor in tensors]
        scales = [tensor.narrow(axis, first, count) for tensor in scaling[:2] if isinstance(tensor, Tensor)]
        yield parts, [tensor.insert(axis + 1).broadcast(parts[0].shape) for tensor in scales]


def _made_real(planner: Planner, tensor: Tensor) -> Tensor:
    return _converted(planner, tensor, planner.real, is_scaled=True)


def _converted(planner: Planner, tensor: Tensor, dtype: DType, is_scaled: bool) -> Tensor:
    """A dense copy, less the zero point, and perhaps scaled."""
    strides = dense_strides(tensor.shape, order_of(tensor.shape, tensor.strides))
    return planner.derive(tensor.size, dtype, _convert, tensor, strides, is_scaled).restride(tensor.shape, strides)


def _convert(planner: Planner, buffer: Tensor, tensor: Tensor, strides: tuple[int, ...], is_scaled: bool) -> None:
    destination = Destination(buffer.restride(tensor.shape, strides))
    if tensor.scaling and is_scaled:
        return _plan_copy(planner, tensor, destination, None)
    if tensor.scaling and tensor.scaling.zero_point:
        destination = destination.first("subtract", _spread(tensor.scaling, tensor.shape)[1])
    plan_copy(planner, tensor._replace(scaling=None), destination)


def _factors(
    planner: Planner, destination: Destination, a: Tensor, b: Tensor, a_axes: ResultAxes, b_axes: ResultAxes
) -> tuple[Destination, Tensor, Tensor]:
    """Of what it gives, `a` may still have a zero point, and a matrix `b` scales of its own."""
    if not _sums_exactly(a, b, a_axes, b_axes):
        a = a if a.dtype in ARITHMETIC else _made_real(planner, a)
        return destination, a, b if b.dtype in ARITHMETIC else _decodable(b, b_axes) or _made_real(planner, b)
    shape = destination.tensor.shape
    for factor, axes in ((b, b_axes), (a, a_axes)):
        if factor.scaling:
            axis = None if factor.scaling.axis is None else axes[factor.scaling.axis]
            destination = destination.first("multiply", _spread(factor.scaling._replace(axis=axis), shape)[0])
    if b.dtype.bits < 8 or _has_zero_point(b):
        b = _converted(planner, b, INT8 if b.dtype.bits < 8 else INT16, is_scaled=False)
    return destination, a if _has_zero_point(a) else a._replace(scaling=None), b._replace(scaling=None)


def _decodable(b: Tensor, axes: ResultAxes) -> Tensor | None:
    """A matrix with its scales as [column, group], if its groups lie along the depth."""
    if not b.scaling or len(b.shape) != 2 or not b.size or b.dtype.bits > 8:
        return None
    depth_axis, (scale, zero_point, axis, group_size) = axes.index(None), b.scaling
    if axis is not None and (axis % 2 == depth_axis) != bool(group_size):
        return None
    depth, columns = b.shape[depth_axis], b.shape[1 - depth_axis]

    def by_column(levels: Tensor) -> Tensor:
        if group_size:
            return levels.transpose(1 - depth_axis, depth_axis)
        return levels.along(None if axis is None else 0, (columns, 1))

    size = min(depth, group_size or depth)
    return b._replace(scaling=Scaling(by_column(scale), zero_point and by_column(zero_point), 1, size))


def _has_zero_point(tensor: Tensor) -> bool:
    return bool(tensor.scaling and tensor.scaling.zero_point)


def _sums_exactly(a: Tensor, b: Tensor, a_axes: ResultAxes, b_axes: ResultAxes) -> bool:
    """Whether integer sums can come first, and the scales after."""
    bound = 1
    for factor, axes in ((a, a_axes), (b, b_axes)):
        scaling = factor.scaling
        varies = scaling and scaling.axis is not None and (scaling.group_size or axes[scaling.axis] is None)
        if varies or not _is_narrow(factor):
            return False
        low, high = factor.dtype.integer_range
        bound *= high - low if _has_zero_point(factor) else max(-low, high)
    for size, axis in zip(b.shape, b_axes, strict=True):
        bound *= size if axis is None else 1
    has_several_zero_points = a.scaling and a.scaling.zero_point and a.scaling.axis is not None
    return 0 < bound <= INT32.largest and not has_several_zero_points
