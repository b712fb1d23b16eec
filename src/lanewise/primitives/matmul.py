"""Matrix products: `matmul` and `linear`."""

import math
from typing import NamedTuple

from lanewise.core.dtypes import ARITHMETIC, require
from lanewise.core.problems import LinearProblem, MatmulProblem
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.core.window import Axis
from lanewise.primitives.correlation import is_weight_gradient, plan_summed_rows
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.product import plan_product
from lanewise.primitives.quantized import ResultAxes
from lanewise.primitives.staging import in_order, usable
from lanewise.primitives.words import FACTORS, product_dtype


class InnerProduct(NamedTuple):
    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "weight")

    def check_weight(self, weight: Tensor) -> None:
        require("weight", weight.dtype, FACTORS)
        if len(weight.shape) != 2:
            raise ValueError(f"weight has shape {weight.shape}; it must be [out_features, in_features]")

    def check(self, *tensors: Tensor) -> Outcome:
        x, weight = tensors
        self.check_weight(weight)
        features, depth = weight.shape
        if x.shape[-1:] != (depth,):
            raise ValueError(f"x has shape {x.shape}, but weight {weight.shape} needs a last axis of {depth}")
        problem = LinearProblem(math.prod(x.shape[:-1]), depth, features)
        return Outcome(
            problem, (*x.shape[:-1], features), tuple(range(len(x.shape))), product_dtype(self.names, x, weight, depth)
        )

    def result_axes(self, x: Tensor, weight: Tensor) -> tuple[ResultAxes, ResultAxes]:
        return (*range(-len(x.shape), -1), None), (-1, None)

    def plan(self, planner: Planner, problem: LinearProblem, destination: Destination, *tensors: Tensor) -> None:
        x, weight = tensors
        _plan(planner, x.insert(0), weight, destination.view(lambda t: t.insert(0)), fixed=True)


class MatrixProduct(NamedTuple):
    @property
    def names(self) -> tuple[str, ...]:
        return ("a", "b")

    def check(self, *tensors: Tensor) -> Outcome:
        a, b = (tensor.shape for tensor in tensors)
        if not a or not b:
            raise ValueError(f"a has shape {a} and b has shape {b}; each needs at least one axis")
        rank = max(len(a), len(b), 2)
        left, right = ((1,) * (rank - len(shape)) + shape for shape in (a, b if len(b) > 1 else (*b, 1)))
        if left[-1] != right[-2]:
            raise ValueError(f"a {a} has rows of {left[-1]}, but b {b} has columns of {right[-2]}; they must be equal")
        if any(1 != m != n != 1 for m, n in zip(left[:-2], right[:-2], strict=True)):
            raise ValueError(
                f"the batch axes of a {a} and b {b} do not broadcast; each pair must be equal, or hold a 1"
            )
        problem = MatmulProblem(left, right)
        shape = (*problem.batch_shape, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))
        return Outcome(
            problem, shape, tuple(range(len(shape))), product_dtype(self.names, tensors[0], tensors[1], left[-1])
        )

    def result_axes(self, a: Tensor, b: Tensor) -> tuple[ResultAxes, ResultAxes]:
        has_rows, has_columns = len(a.shape) > 1, len(b.shape) > 1
        a_axes = (*range(1 - len(a.shape) - has_columns, -has_columns), None)
        batch = range(1 - len(b.shape) - has_rows, -1 - has_rows)
        return a_axes, (*batch, None, -1) if has_columns else (None,)

    def plan(self, planner: Planner, problem: MatmulProblem, destination: Destination, *tensors: Tensor) -> None:
        a, b = tensors
        if len(b.shape) == 1:
            b, destination = b.insert(1), destination.view(lambda t: t.insert(len(t.shape)))
        if len(a.shape) == 1:
            a, destination = a.insert(0), destination.view(lambda t: t.insert(len(t.shape) - 1))
        rank = len(b.shape)
        if len(a.shape) == rank == 2 and is_weight_gradient(planner, a, b):
            return plan_summed_rows(planner, a.transpose(1, 0), b, destination)
        _plan(planner, a, b.transpose(*range(rank - 2), rank - 1, rank - 2), destination, fixed=False)


def _plan(planner: Planner, a: Tensor, b: Tensor, destination: Destination, fixed: bool) -> None:
    """`a` is [batch…, row, depth] and `b` is [batch…, column, depth]."""
    *leading, columns = destination.tensor.shape
    rank, depth = len(leading) + 1, a.shape[-1]
    if columns == 1 and a.strides[-2] == 1 != a.strides[-1] and leading[-1] > 1 and b.dtype in ARITHMETIC:
        # A column-major matrix times a vector is the vector times a row-major matrix.
        turned = destination.view(lambda t: t.transpose(*range(rank - 2), rank - 1, rank - 2))
        return _plan(planner, b, a, turned, fixed=False)
    if 1 not in b.strides[-2:] and columns * depth > 1 and not planner.is_constant(b):
        b = in_order(planner, b, tuple(range(len(b.shape))))
    a = a.broadcast((*leading, depth))
    b = b.insert(len(b.shape) - 2).broadcast((*leading, columns, depth))
    with usable(planner, destination, tuple(range(rank)), range(rank - 1, rank), -1) as destination:
        tensors = merge_axes([a, b, *destination.tensors], 0, rank - 1)
        # The last two leading axes become images and pixels, and `b` must be the same across both.
        for place in (1, 2):
            count = len(tensors[0].shape) - 1
            if count < place or tensors[1].strides[count - place]:
                tensors = [tensor.insert(count - place + 1) for tensor in tensors]
        a, b, *written = tensors
        b = b.restride((*b.shape[:-4], columns, 1, depth), (*b.strides[:-4], b.strides[-2], 0, b.strides[-1]))
        rows = [Axis(a.shape[-2], a.shape[-2])]
        destination = destination.with_tensors(written)
        plan_product(planner, a, rows, b, destination, fixed_depth=fixed, fixed_columns=fixed, name="matrix product")
