"""The gradients of attention as an operator. Its result is flat: those of q, k and v, and then any of the mask."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.kernel import Runtime, View
from lanewise.core.attention_problem import AttentionProblem
from lanewise.core.dtypes import ARITHMETIC, promote, require
from lanewise.core.layout import Order
from lanewise.core.tensor import Tensor
from lanewise.kernels.attention_gradient import Gradients, MaskGradient, attend_back
from lanewise.primitives.attention import ScaledDotProduct
from lanewise.primitives.flat_results import dense, flat_parts
from lanewise.primitives.folding import Measure, plan_reduction
from lanewise.primitives.planner import Destination, Outcome, Planner, view_of
from lanewise.primitives.product_blocking import outer_tile_shape
from lanewise.primitives.reorder import plan_copy, plan_zeros
from lanewise.primitives.staging import with_dense_rows

_BLOCK_KEYS = 96
# The cuts into tasks fix the order of the sums, so they take no notice of the number of threads.
_FEWEST_TASKS, _ENOUGH_TASKS = 4, 32
_LEAST_PART_PANELS = 8  # that repay a further sum of the keys' gradients
_MASK_COPIES = 8


class AttentionGradient(NamedTuple):
    forward: ScaledDotProduct
    orders: tuple[Order, ...]
    """In memory, of each gradient. Those of q, k and v have their last axis innermost."""

    @property
    def names(self) -> tuple[str, ...]:
        return ("dy", *self.forward.names)

    def check(self, *tensors: Tensor) -> Outcome:
        dy, *arguments = tensors
        outcome, wanted = self.forward.check(*arguments), arguments[: len(self.orders)]
        require("dy", dy.dtype, ARITHMETIC)
        if dy.shape != outcome.shape:
            raise ValueError(f"dy has shape {dy.shape}; it must have that of the result of attention, {outcome.shape}")
        for mask in wanted[3:]:
            require("mask", mask.dtype, ARITHMETIC, "since its gradient is wanted")
        size = sum(tensor.size for tensor in wanted)
        return Outcome(outcome.problem, (size,), (0,), promote(tensor.dtype for tensor in wanted))

    def plan(self, planner: Planner, problem: AttentionProblem, destination: Destination, *tensors: Tensor) -> None:
        dy, *arguments = tensors
        shapes = {name: each.shape for name, each, _ in zip(self.forward.names, arguments, self.orders, strict=False)}
        with flat_parts(planner, destination, shapes) as parts:
            results = [dense(part, part.shape, order) for part, order in zip(parts.values(), self.orders, strict=True)]
            if dy.size * problem.keys:
                _plan_gradients(planner, self.forward, problem, with_dense_rows(planner, dy), arguments, results)
            else:
                for result in (result for result in results if result.size):
                    plan_zeros(planner, result)


def _reserve(planner: Planner, *shape: int) -> Tensor:
    return dense(planner.reserve_workspace(math.prod(shape), planner.real), shape)


def _terms(planner: Planner, result: Tensor, batch: Sequence[int], parts: int) -> Tensor:
    """Where the kernel writes a gradient: [part, batch…, head, length, size]. If that is one term, it is the result."""
    shape = (parts, *batch, *result.shape[-3:])
    return result.insert(0) if shape == (1, *result.shape) else _reserve(planner, *shape)


def _plan_sum(planner: Planner, terms: Tensor, result: Tensor) -> None:
    while len(result.shape) < len(terms.shape):
        result = result.insert(0)
    if terms != result and result.size:
        if axes := [axis for axis, size in enumerate(terms.shape) if size != result.shape[axis]]:
            plan_reduction(planner, Measure("sum"), terms, axes, Destination(result))
        else:
            plan_copy(planner, terms, Destination(result))


def _first(tensor: Tensor, axes: int = 1) -> Tensor:
    return tensor.restride(tensor.shape[axes:], tensor.strides[axes:])


def _with_leading(tensor: Tensor, *strides: int) -> View:
    view = view_of(tensor)
    return view._replace(strides=(*map(Runtime, strides), *view.strides))


def _count_parts(tasks: int, panels: int) -> int:
    long_parts = min(math.ceil(_ENOUGH_TASKS / tasks), panels // _LEAST_PART_PANELS)
    return max(long_parts, min(math.ceil(_FEWEST_TASKS / tasks), panels))


def _count_masks(problem: AttentionProblem, mask: Sequence[int]) -> int:
    """Heads that share their keys count as one."""
    return math.prod(mask[:-3]) * min(math.prod(mask[-3:-2]), problem.key_heads)


def _mask_terms(
    planner: Planner, problem: AttentionProblem, mask: Sequence[int], shares: int, parts: int, width: int
) -> Tensor:
    """Zeros, as [share, part, the mask's axes…], with the queries innermost."""
    *outer, queries, keys = (1, 1, *mask)[-max(len(mask), 2) :]
    are_apart = queries == problem.queries and (math.prod(outer[-1:]) > 1 or problem.heads == problem.key_heads)
    lanes = queries if queries > 1 else min(problem.queries, width)
    terms = _reserve(planner, shares, 1 if are_apart else parts, *outer, keys, lanes)
    plan_zeros(planner, terms)
    rank = len(terms.shape)
    return terms.transpose(*range(rank - 2), rank - 1, rank - 2)


def _plan_gradients(
    planner: Planner,
    forward: ScaledDotProduct,
    problem: AttentionProblem,
    dy: Tensor,
    arguments: Sequence[Tensor],
    results: Sequence[Tensor],
) -> None:
    target, lanes, cells = planner.target, planner.target.lanes, problem.batch * problem.key_heads
    sizes = min(problem.queries, target.tile_vectors * lanes), max(problem.size, 1), problem.value_size
    heights, (vectors, *tile_vectors) = zip(*(outer_tile_shape(size, target) for size in sizes), strict=True)
    rows, width, mask = min(heights), vectors * lanes, results[3].shape if results[3:] else None
    apart = cells if mask is None else _count_masks(problem, mask)
    shares = min(cells // apart, math.ceil(_MASK_COPIES / apart))
    parts = _count_parts(apart * shares, math.ceil(problem.queries / width) * problem.heads // problem.key_heads)

    terms = [_terms(planner, result, dy.shape[:-3], n) for result, n in zip(results, (1, parts, parts), strict=False)]
    by_query = [dy, _first(terms[0])]
    if mask is not None:
        terms.append(_mask_terms(planner, problem, mask, shares, parts, width))
        sums = _first(terms[3], 2)
        sums = sums.narrow(len(sums.shape) - 2, 0, math.prod(mask[-2:-1]))
        by_query.append(sums.broadcast((*dy.shape[:-1], problem.keys)))
    job, (dk, dv), (dy, dq, *dmasks) = forward.job(planner, problem, arguments, [*map(_first, terms[1:3])], by_query)
    spread, dmask = job.batch[:-1], None
    for sums in dmasks:
        shared = tuple(Runtime(1 if stride else size) for size, stride in zip(spread, sums.strides, strict=False))
        spread = tuple(Runtime(size // turns) for size, turns in zip(spread, shared, strict=True))
        copies = terms[3].broadcast(terms[3].shape).strides[:2]
        dmask = MaskGradient(_with_leading(sums, *copies), shared, Runtime(shares))
    spec = Gradients(
        attention=job._replace(key_block=_BLOCK_KEYS // rows * rows),
        spread=spread,
        parts=Runtime(parts),
        vectors=vectors,
        tile_rows=rows,
        tile_vectors=(tile_vectors[0], tile_vectors[1]),
        dy=view_of(dy),
        dq=view_of(dq),
        dk=_with_leading(dk, terms[1].strides[0]),
        dv=_with_leading(dv, terms[2].strides[0]),
        dmask=dmask,
    )
    pairs = problem.batch * problem.heads * math.ceil(problem.queries / lanes) * (problem.keys + 16)
    planner.add(
        attend_back,
        spec,
        tasks=apart * shares * parts,
        cycles=pairs * (3 * problem.size + 2 * problem.value_size + 48) / 2,
        scratch=spec.scratch_sizes(lanes, planner.real.itemsize),
        description=f"gradients of attention, recomputed; tile {rows}×{width}; each head's queries in {parts} parts",
    )
    for each, result in zip(terms, results, strict=True):
        _plan_sum(planner, each, result)
