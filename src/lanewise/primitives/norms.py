"""Layer, RMS, group, batch and local response normalisation. The result has the type and the layout of x."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.dtypes import ARITHMETIC, CONVERTIBLE, DType, require
from lanewise.core.layout import dense_strides, order_of
from lanewise.core.reductions import BatchNormProblem, GroupNormProblem, LayerNormProblem, LocalResponseProblem
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.kernels.floats import bits_of_real
from lanewise.kernels.local_response import Gives, LocalResponse, normalize_locally
from lanewise.kernels.map import Mapping
from lanewise.primitives.folding import Measure, plan_normalization, plan_reduction, with_affine
from lanewise.primitives.planner import Described, Destination, Outcome, Planner, box_blocks, count_blocks, view_of
from lanewise.primitives.reorder import TASK_ELEMENTS, plan_copy

_UNROLLED_WINDOW = 9


def _outcome(problem: Described, x: Tensor) -> Outcome:
    return Outcome(problem, x.shape, order_of(x.shape, x.strides), x.dtype)


def _check(names: Sequence[str], tensors: Sequence[Tensor], shape: tuple[int, ...], meaning: str) -> None:
    """Of x and its parameters, which all have one shape."""
    require("x", tensors[0].dtype, ARITHMETIC)
    for name, tensor in zip(names[1:], tensors[1:], strict=True):
        require(name, tensor.dtype, CONVERTIBLE)
        if tensor.shape != shape:
            raise ValueError(f"{name} has shape {tensor.shape}; it must be {shape}, {meaning}")


def _check_channels(names: Sequence[str], tensors: Sequence[Tensor]) -> None:
    shape = tensors[0].shape
    if len(shape) < 2:
        raise ValueError(f"x has shape {shape}; it must have the axes (batch, channels, …)")
    _check(names, tensors, shape[1:2], "one value for each channel of x")


class LayerNorm(NamedTuple):
    names: tuple[str, ...]
    """Of x, and of those of the weight and the bias that are given."""
    eps: float | None
    """None is the machine epsilon of float32, or of float64 if x has that type."""
    is_rms: bool
    normalized_shape: tuple[int, ...] | None

    def epsilon(self, dtype: DType) -> float:
        return 2.0 ** -max(dtype.mantissa, 23) if self.eps is None else self.eps

    def check(self, *tensors: Tensor) -> Outcome:
        x, *parameters = tensors
        source, shape = (self.names[1], parameters[0].shape) if parameters else ("x", x.shape[-1:])
        if self.normalized_shape is not None:
            source, shape = "normalized_shape", self.normalized_shape
        if not shape or x.shape[-len(shape) :] != shape:
            raise ValueError(f"{source} gives the shape {shape}; it must be one or more last axes of x, {x.shape}")
        _check(self.names, tensors, shape, "as the normalised axes of x are")
        return _outcome(LayerNormProblem(x.shape, len(x.shape) - len(shape), self.is_rms), x)

    def plan(self, planner: Planner, problem: LayerNormProblem, destination: Destination, *tensors: Tensor) -> None:
        x = tensors[0]
        affine = {name: tensor.broadcast(x.shape) for name, tensor in zip(self.names[1:], tensors[1:], strict=True)}
        measure = Measure("root mean square" if self.is_rms else "standardize", self.epsilon(x.dtype))
        plan_normalization(planner, measure, x, range(problem.axis, len(x.shape)), destination, **affine)


def _per_channel(names: Sequence[str], tensors: Sequence[Tensor]) -> dict[str, Tensor]:
    return {name: tensor.along(1, tensors[0].shape) for name, tensor in zip(names[1:], tensors[1:], strict=True)}


class GroupNorm(NamedTuple):
    names: tuple[str, ...]
    eps: float
    groups: int

    def check(self, *tensors: Tensor) -> Outcome:
        _check_channels(self.names, tensors)
        x = tensors[0]
        if x.shape[1] % self.groups:
            raise ValueError(f"num_groups is {self.groups}; it must divide the {x.shape[1]} channels of x")
        return _outcome(GroupNormProblem(x.shape, self.groups), x)

    def plan(self, planner: Planner, problem: GroupNormProblem, destination: Destination, *tensors: Tensor) -> None:
        def grouped(tensor: Tensor) -> Tensor:
            return tensor.split(1, self.groups, problem.shape[1] // self.groups)

        affine = {name: grouped(tensor) for name, tensor in _per_channel(self.names, tensors).items()}
        x, measure = grouped(tensors[0]), Measure("standardize", self.eps)
        plan_normalization(planner, measure, x, range(2, len(x.shape)), destination.view(grouped), **affine)


class BatchNorm(NamedTuple):
    names: tuple[str, ...]
    """Without running statistics among them, the batch's own are used."""
    eps: float

    def check(self, *tensors: Tensor) -> Outcome:
        _check_channels(self.names, tensors)
        x, training = tensors[0], "running_mean" not in self.names
        if training and x.size == x.shape[1] > 0:
            raise ValueError(f"x has shape {x.shape}; training needs more than one value in each channel")
        return _outcome(BatchNormProblem(x.shape, training), x)

    def plan(self, planner: Planner, problem: BatchNormProblem, destination: Destination, *tensors: Tensor) -> None:
        x, given = tensors[0], _per_channel(self.names, tensors)
        if problem.training:
            axes = (0, *range(2, len(x.shape)))
            return plan_normalization(planner, Measure("standardize", self.eps), x, axes, destination, **given)
        vectors = dict(zip(self.names, tensors, strict=True))
        scale = planner.reserve_workspace(x.shape[1], planner.real)
        scaled = with_affine(Destination(scale), vectors.get("weight"), None)
        plan_reduction(planner, Measure("one over deviation", self.eps), vectors["running_var"], (), scaled)
        destination = with_affine(destination, scale.along(1, x.shape), given.get("bias"))
        plan_copy(planner, x, destination.first("subtract", given["running_mean"]))


class LocalResponseNorm(NamedTuple):
    size: int
    alpha: float
    beta: float
    k: float
    gives: Gives = "normalized"
    """The gradient takes a "sum" over the windows that hold each channel."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("x",)

    def check(self, *tensors: Tensor) -> Outcome:
        _check_channels(self.names, tensors)
        return _outcome(LocalResponseProblem(tensors[0].shape, self.size), tensors[0])

    def plan(self, planner: Planner, problem: LocalResponseProblem, destination: Destination, *tensors: Tensor) -> None:
        (x,), lanes = tensors, planner.target.lanes
        order = tuple(axis for axis in order_of(x.shape, x.strides) if x.shape[axis] > 1 or axis == 1)
        if order[-1] == 1 and x.strides[1] != 1 and x.shape[1] > 1:
            dense = planner.reserve_workspace(x.size, x.dtype).restride(x.shape, dense_strides(x.shape, order))
            plan_copy(planner, x, Destination(dense))
            x = dense
        parts, channel_axis = [tensor.transpose(*order) for tensor in (x, *destination.tensors)], order.index(1)
        parts = merge_axes(parts, channel_axis + 1, len(order))
        from_end = len(parts[0].shape) - channel_axis
        x, *others = merge_axes(parts, 0, channel_axis)
        block = box_blocks(x.shape, TASK_ELEMENTS / 4, lanes)
        epilogue = destination.with_tensors(others).epilogue(-1)
        mapping = Mapping(tuple(map(Runtime, x.shape)), tuple(map(Runtime, block)), view_of(x, -1), epilogue, False)
        before, after = self.size // 2, (self.size - 1) // 2
        before, after = (after, before) if self.gives == "sum" else (before, after)
        if self.size > min(_UNROLLED_WINDOW, planner.target.registers // 3):
            before, after = (Runtime(min(reach, problem.shape[1])) for reach in (before, after))
        spec = LocalResponse(
            mapping,
            channel_axis=len(x.shape) - from_end,
            before=before,
            after=after,
            factor_bits=Runtime(bits_of_real(self.alpha / self.size)),
            offset_bits=Runtime(bits_of_real(self.k)),
            power_bits=None if self.beta == 0.75 else Runtime(bits_of_real(self.beta)),
            gives=self.gives,
        )
        cycles = math.ceil(x.size / lanes) * (15 + 2 * min(self.size, problem.shape[1]))
        description = "sum of squares over a window of channels"
        planner.add(normalize_locally, spec, tasks=count_blocks(x.shape, block), cycles=cycles, description=description)
