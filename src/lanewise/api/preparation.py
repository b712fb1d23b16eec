"""From an operator and the forms of its arrays to a plan, and from a plan to a native call."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lanewise.api.arrays import Array, dtype_of, numpy_dtype
from lanewise.api.settings import Settings
from lanewise.core.dtypes import CONVERTIBLE, FLOAT32, FLOAT64, INT32, QUANTIZED, DType, require
from lanewise.core.expression import per_channel_operands, per_channel_shape
from lanewise.core.layout import dense_strides
from lanewise.core.program import IDENTITY, Program
from lanewise.core.scales import check_scale_shape
from lanewise.core.tensor import Scaling, Tensor
from lanewise.primitives.planner import Destination, Operator, Outcome, Packing, Planner, Weights
from lanewise.primitives.quantized import plan_quantized, stand_ins
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.native import NativeCall, bind
from lanewise.runtime.plan import FIRST_INPUT_SLOT, RESULT_SLOT, Plan
from lanewise.targets import is_emulated

MAX_ARRAY_BYTES = 2**46


class ScalePlaces(NamedTuple):
    """Where the scale and the zero point of a quantised array are among the arrays of a call."""

    scale: int
    zero_point: int | None
    axis: int | None
    group_size: int | None

    def among(self, tensors: Sequence[Tensor], shape: tuple[int, ...]) -> Scaling:
        check_scale_shape(shape, tensors[self.scale].shape, self.axis, self.group_size)
        zero_point = None if self.zero_point is None else tensors[self.zero_point]
        return Scaling(tensors[self.scale], zero_point, self.axis, self.group_size)


class Recipe(NamedTuple):
    """An operator with its `post`, and where each of their arrays is among those of a call."""

    operator: Operator
    program: Program
    arguments: tuple[int, ...]
    bias: int | None
    operands: tuple[int, ...]
    numbers: int | None
    dtype: DType | None = None
    scalings: tuple[ScalePlaces | None, ...] = ()
    """Of the leading arguments."""
    result_scaling: ScalePlaces | None = None
    real: DType | None = None
    """The type to compute in, if it does not follow from the others."""


class Job(NamedTuple):
    """A call that has passed its checks."""

    outcome: Outcome
    real: DType
    result: ArrayForm
    destination: Destination
    result_scaling: Scaling | None
    arguments: tuple[Tensor, ...]


class Prepared(NamedTuple):
    outcome: Outcome
    result: ArrayForm
    plan: Plan
    packings: tuple[Packing, ...]
    arguments: tuple[Tensor, ...]
    weights: tuple[Weights | None, ...] = ()
    """Of each step."""


def tensor_of(slot: int, form: ArrayForm) -> Tensor:
    size = form.dtype.itemsize
    return Tensor(slot, form.shape, tuple(stride // size for stride in form.strides), 0, dtype_of(form.dtype))


def check_bias(bias: Tensor, channels: int) -> None:
    require("bias", bias.dtype, CONVERTIBLE)
    if bias.shape != (channels,):
        raise ValueError(f"bias has shape {bias.shape}; it must be ({channels},), one value for each output channel")


def _computing_dtype(recipe: Recipe, outcome: Outcome, arguments: Sequence[Tensor], result: DType) -> DType:
    """float64 where float32 could not hold an argument, or would round what the result could hold."""
    is_copy = outcome.only_moves and recipe.program == IDENTITY
    is_copy &= not (recipe.result_scaling or any(recipe.scalings))
    if is_copy and all(tensor.dtype == result for tensor in arguments):
        return FLOAT32
    require(recipe.operator.names[0], arguments[0].dtype, CONVERTIBLE)
    require("dtype", result, CONVERTIBLE)
    sources = {tensor.dtype for tensor in arguments}
    if is_copy and result.largest <= 2**24:  # float32 rounds only what lies past its range
        sources.discard(INT32)
    is_wide = bool(sources & {FLOAT64, INT32}) or (result in (FLOAT64, INT32) and not is_copy)
    return FLOAT64 if is_wide else FLOAT32


def check_size(shape: tuple[int, ...], itemsize: int) -> None:
    """An empty array's other axes count too, since its strides follow from them."""
    if math.prod(filter(None, shape)) * itemsize > MAX_ARRAY_BYTES:
        raise MemoryError(f"the result would have shape {shape}, which is past the limit of {MAX_ARRAY_BYTES} bytes")


def check_call(recipe: Recipe, out: ArrayForm | None, forms: Sequence[ArrayForm]) -> Job:
    tensors = [tensor_of(FIRST_INPUT_SLOT + index, form) for index, form in enumerate(forms)]
    arguments = [tensors[index] for index in recipe.arguments]
    for index, places in enumerate(recipe.scalings):
        if places:  # checked again, since an array's shape and type can be changed in place
            require("values", arguments[index].dtype, QUANTIZED)
            arguments[index] = arguments[index]._replace(scaling=places.among(tensors, arguments[index].shape))
    outcome = recipe.operator.check(*stand_ins(arguments))
    real = recipe.real or _computing_dtype(recipe, outcome, arguments[: outcome.values], recipe.dtype or outcome.dtype)
    shape, dtype = outcome.shape, numpy_dtype(recipe.dtype or outcome.dtype)
    stored, order = (shape, outcome.order) if outcome.buffer_size is None else ((outcome.buffer_size,), (0,))
    check_size(stored, dtype.itemsize)
    if out:
        _check_out(out, stored, dtype)
    result = out or ArrayForm(dtype, stored, tuple(s * dtype.itemsize for s in dense_strides(stored, order)))

    given = [tensors[index] for index in recipe.operands]
    for place in per_channel_operands(recipe.program):
        if len(given[place].shape) == 1:
            own = per_channel_shape(given[place].shape, shape)
            given[place] = given[place].restride(own, given[place].strides * len(own))
    operands = tuple(_broadcast(tensor, shape) for tensor in given)
    numbers = None if recipe.numbers is None else tensors[recipe.numbers]
    if numbers and real == FLOAT32:
        numbers = numbers._replace(dtype=real, offset=numbers.size)
    destination = Destination(tensor_of(RESULT_SLOT, result), recipe.program, operands, numbers)
    if recipe.bias is not None:
        bias, axis = tensors[recipe.bias], outcome.bias_axis % len(shape)
        check_bias(bias, shape[axis])
        destination = destination.first("add", bias.along(axis, shape))
    result_scaling = recipe.result_scaling and recipe.result_scaling.among(tensors, shape)
    if result_scaling and outcome.buffer_size is not None:
        raise TypeError(
            "post cannot quantise this result; quantise it afterwards, or reorder the values of a Quantized"
        )
    return Job(outcome, real, result, destination, result_scaling, tuple(arguments))


def prepare(
    recipe: Recipe,
    settings: Settings,
    out: ArrayForm | None,
    forms: Sequence[ArrayForm],
    constants: int = 0,
    in_graph: bool = False,
) -> Prepared:
    """Checks a call and plans it, without compiling. The last `constants` arrays never change."""
    outcome, real, result, destination, result_scaling, arguments = check_call(recipe, out, forms)
    last_slot = FIRST_INPUT_SLOT + len(forms)
    target = dataclasses.replace(settings.target, real_bits=real.bits, lane_bits=real.bits)
    constant_slots = range(last_slot - constants, last_slot + 2 * in_graph)
    planner = Planner(target, settings.threads, constant_slots, precision=settings.precision, in_graph=in_graph)
    if destination.tensor.size and (result_scaling or any(recipe.scalings)):
        plan_quantized(planner, recipe.operator, outcome, destination, result_scaling, arguments)
    elif destination.tensor.size:
        recipe.operator.plan(planner, outcome.problem, destination, *arguments)
    return Prepared(outcome, result, planner.finish(), tuple(planner.packings), arguments, tuple(planner.weights))


def _broadcast(operand: Tensor, shape: tuple[int, ...]) -> Tensor:
    pairs = zip(reversed(operand.shape), reversed(shape), strict=False)
    if len(operand.shape) > len(shape) or any(own not in (1, size) for own, size in pairs):
        is_per_channel = len(shape) > 2 and operand.shape == shape[1:2]
        hint = (
            f"; give one value for each channel the shape {(shape[1], *[1] * (len(shape) - 2))}"
            if is_per_channel
            else ""
        )
        raise ValueError(f"an operand of post has shape {operand.shape}, which does not broadcast to {shape}{hint}")
    return operand.broadcast(shape)


def _check_out(out: ArrayForm, shape: tuple[int, ...], dtype: np.dtype[np.generic]) -> None:
    if out.dtype != dtype:
        raise TypeError(f"out is {out.dtype}; it must be {dtype}, as the result is; dtype= asks for another")
    if out.shape != shape:
        raise ValueError(f"out has shape {out.shape}; it must have the result's, {shape}")
    if all(shape) and any(size > 1 and not stride for size, stride in zip(shape, out.strides, strict=True)):
        raise ValueError("out is a broadcast view, whose elements share memory; pass an array of its own")


def make_callable(
    prepared: Prepared,
    settings: Settings,
    takes_out: bool,
    inputs: Sequence[ArrayForm],
    constants: Sequence[Array] = (),
) -> NativeCall:
    if is_emulated(settings.target):
        from lanewise.runtime import emulator  # most programs never pay for importing it

        return emulator.bind(prepared.plan, settings.target, prepared.result, constants)
    return bind(prepared.plan, prepared.result, inputs, constants, takes_out=takes_out, settings=settings)
