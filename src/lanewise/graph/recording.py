"""Takes a call apart into nodes: its operator, its scales, its bias, and each operation of its `post`."""

import functools
from collections.abc import Sequence

from lanewise.api.arrays import dtype_of
from lanewise.api.preparation import Job, Recipe, ScalePlaces, check_call
from lanewise.core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT32, UINT8, DType
from lanewise.core.expression import PER_CHANNEL, per_channel_operands, per_channel_shape
from lanewise.core.program import IDENTITY, Program
from lanewise.graph.nodes import BOOL, TRUTHS, Grouping, Node, elementwise, number
from lanewise.graph.views import along, bitcast, broadcast, dense_form, reshape
from lanewise.primitives.planner import Operator
from lanewise.primitives.reorder import Reorder
from lanewise.runtime.memory import ArrayForm


def checked(recipe: Recipe, forms: tuple[ArrayForm, ...]) -> Job:
    return _checked(type(recipe.operator), recipe, forms)


@functools.lru_cache(maxsize=4096)
def _checked(kind: type, recipe: Recipe, forms: tuple[ArrayForm, ...]) -> Job:
    """`kind` is only a key: operators are tuples, which compare equal whatever their class."""
    return check_call(recipe, None, forms)


def applied(operator: Operator, arguments: Sequence[Node], like: Node) -> Node | None:
    """The operator, if it takes these arguments and gives the shape of the node that it is to replace."""
    recipe = Recipe(operator, IDENTITY, tuple(range(len(arguments))), None, (), None, like.dtype)
    try:
        job = checked(recipe, tuple([dense_form(each.dtype, each.shape) for each in arguments]))
    except TypeError, ValueError:
        return None
    fits = job.outcome.shape == like.shape and job.real == like.real
    return Node("apply", tuple(arguments), like.shape, like.dtype, operator, like.real) if fits else None


def recorded(recipe: Recipe, job: Job, arrays: Sequence[Node], numbers: Sequence[float]) -> Node:
    shape, real, dtype = job.outcome.shape, job.real, dtype_of(job.result.dtype)
    if job.outcome.buffer_size is not None:
        raise TypeError("jit chooses layouts itself, and takes no blocked one; reorder outside the function")
    arguments = [arrays[place] for place in recipe.arguments]
    for index, places in enumerate(recipe.scalings):
        if places:
            arguments[index] = _scaled("dequantize", arguments[index], places, arrays, FLOAT32, real)
    is_copy = isinstance(recipe.operator, Reorder)
    node = result = arguments[0] if is_copy else Node("apply", tuple(arguments), shape, real, recipe.operator, real)
    if recipe.bias is not None:
        bias = along(arrays[recipe.bias], job.outcome.bias_axis, len(shape))
        node = elementwise("add", [node, bias], real, real, shape)
    if len(recipe.program) > 1 or recipe.program[0].operation != "result":
        operands = [arrays[place] for place in recipe.operands]
        for index in per_channel_operands(recipe.program):
            operands[index] = reshape(operands[index], per_channel_shape(operands[index].shape, shape))
        node = _expanded(recipe.program, node, operands, numbers, real)
    if recipe.result_scaling:
        return _scaled("quantize", broadcast(node, shape), recipe.result_scaling, arrays, dtype, real)
    is_new = node not in (*arrays, *arguments) and node.shape == shape and (node is result or node.is_elementwise)
    # Fusion may skip the rounding to a 16-bit float, unless that is a conversion.
    if is_new and not (dtype in (BFLOAT16, FLOAT16) and dtype != job.outcome.dtype):
        return node.stored_as(dtype)
    return (
        broadcast(node, shape)
        if node.dtype == dtype
        else elementwise("convert", [_seeing_truths(node)], dtype, real, shape)
    )


def _scaled(kind: str, values: Node, places: ScalePlaces, arrays: Sequence[Node], dtype: DType, real: DType) -> Node:
    scales = [arrays[place] for place in places[:2] if place is not None]
    axis = None if places.axis is None else places.axis % len(values.shape)
    if kind == "dequantize" and values.dtype != INT32:
        real = FLOAT32
    return Node(kind, (values, *scales), values.shape, dtype, Grouping(axis, places.group_size), real)


def _expanded(program: Program, result: Node, operands: Sequence[Node], numbers: Sequence[float], real: DType) -> Node:
    values: list[Node] = []
    truths: set[Node] = set()
    for operation, arguments in program:
        if operation == "result":
            value = result
        elif operation == "operand":
            value = operands[arguments[0]]
        elif operation in ("number", "constant"):
            value = number(numbers[arguments[0]] if operation == "number" else arguments[0])
        elif operation == PER_CHANNEL:
            value = values[arguments[0]]
        else:
            inputs = [_seeing_truths(values[argument]) for argument in arguments]
            if operation == "add" and truths.issuperset(inputs):
                operation = "logical_or"  # as kernels add two truths
            value = elementwise(operation, inputs, real, real)
            if operation in TRUTHS:
                truths.add(value)
        values.append(value)
    return values[-1]


def _seeing_truths(node: Node) -> Node:
    """Truths are passed as bytes, and a view would keep them from being fused."""
    return node.inputs[0] if node.kind == "bitcast" and node.dtype == UINT8 and node.inputs[0].dtype == BOOL else node


def wide_integer_as_float(node: Node, is_signed: bool) -> Node:
    """Kernels read only integers of 8 bits and signed ones of 32, so any other is put together from two halves."""

    def compute(kind: str, *inputs: Node) -> Node:
        return elementwise(kind, inputs, FLOAT64, FLOAT64)

    def part(first_byte: int, size: int, is_signed: bool) -> Node:
        if size in (2, 8):
            high, low = part(first_byte + size // 2, size // 2, is_signed), part(first_byte, size // 2, False)
            return compute("add", compute("multiply", high, number(16**size)), low)
        read = bitcast(node, INT32 if size == 4 else UINT8, first_byte)
        if size == 4 and not is_signed:
            return compute("where", compute("less", read, number(0)), compute("add", read, number(2**32)), read)
        if size == 1 and is_signed:
            return compute("where", compute("less", read, number(128)), read, compute("add", read, number(-256)))
        return read

    return part(0, node.dtype.itemsize, is_signed)
