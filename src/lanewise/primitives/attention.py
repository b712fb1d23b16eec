"""Attention: checks the arguments, and picks the form whose lanes the number of queries fills."""

import math
import struct
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from lanewise.codegen.conversions import is_cheap_to_read
from lanewise.codegen.kernel import Runtime
from lanewise.core.attention_problem import AttentionProblem
from lanewise.core.dtypes import ARITHMETIC, UINT8, promote, require
from lanewise.core.layout import order_of
from lanewise.core.tensor import Tensor, merge_axes
from lanewise.kernels.attention import Attention
from lanewise.kernels.attention_panels import Panels, attend_by_panels
from lanewise.kernels.attention_rows import Decoding, Merging, Partials, attend_by_rows, merge_parts
from lanewise.kernels.contraction import DotTile
from lanewise.kernels.fold import Fold
from lanewise.primitives.planner import Destination, Outcome, Planner, even_block, view_of
from lanewise.primitives.product_blocking import outer_tile_shape
from lanewise.primitives.staging import with_dense_rows

_PANEL_KEYS = 96
_TASK_QUERIES = 128
_ROW_KEYS = 64
_TASK_ROWS = 32
_PARTED_TASKS = 32
_LEAST_PART_KEYS = 512
_CROWDED_BYTES = 1024  # rows this far apart fall into few cache sets


class ScaledDotProduct(NamedTuple):
    has_mask: bool
    is_causal: bool
    scale: float | None

    @property
    def names(self) -> tuple[str, ...]:
        return ("q", "k", "v", "mask")[: 3 + self.has_mask]

    def check(self, *tensors: Tensor) -> Outcome:
        (q, k, v, *masks), rank = tensors, len(tensors[0].shape)
        for name, tensor in zip("qkv", tensors, strict=False):
            require(name, tensor.dtype, ARITHMETIC)
        shapes = f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}"
        if not 2 <= rank == len(k.shape) == len(v.shape):
            raise ValueError(f"{shapes}; each must be [batch, heads, length, size], or all lack the same leading axes")
        if q.shape[-1] != k.shape[-1]:
            raise ValueError(f"{shapes}; q and k must have the same size along their last axis")
        if k.shape[-3:-1] != v.shape[-3:-1]:
            raise ValueError(f"{shapes}; k and v must have the same heads and length")
        heads, key_heads = (math.prod(tensor.shape[-3:-2]) for tensor in (q, k))
        if heads % key_heads if key_heads else heads:
            raise ValueError(f"{shapes}; the {key_heads} heads of k must divide the {heads} of q")
        batch = _broadcast_shape(*(tensor.shape[:-3] for tensor in (q, k, v)))
        if batch is None:
            raise ValueError(f"{shapes}; their batch axes must be equal, or hold a 1")
        rows = (*batch, *q.shape[-3:-1])
        problem = AttentionProblem(
            math.prod(batch),
            heads,
            key_heads,
            q.shape[-2],
            k.shape[-2],
            q.shape[-1],
            v.shape[-1],
            self.is_causal,
            _mask_kind(masks[0], (*rows, k.shape[-2])) if masks else None,
        )
        order = (*order_of(q.shape[:-1], q.strides[:-1]), rank - 1)
        return Outcome(problem, (*rows, v.shape[-1]), order, promote([q.dtype, k.dtype, v.dtype]))

    def plan(self, planner: Planner, problem: AttentionProblem, destination: Destination, *tensors: Tensor) -> None:
        job, _, written = self.job(planner, problem, tensors, [], destination.tensors)
        if self.is_causal:
            job = job._replace(keys=Runtime(min(problem.keys, problem.queries)))
        plan_form = _plan_rows if 4 * problem.queries <= 3 * planner.target.lanes else _plan_panels
        plan_form(planner, job, problem, destination.with_tensors(written))

    def job(
        self,
        planner: Planner,
        problem: AttentionProblem,
        arguments: Sequence[Tensor],
        by_key: Sequence[Tensor],
        by_query: Sequence[Tensor],
    ) -> tuple[Attention, list[Tensor], list[Tensor]]:
        """Also gives further tensors the job's axes. They have the keys' heads, or the queries'.

        The first of those by query has the shape of the result.
        """
        batch, group = by_query[0].shape[:-3], problem.heads // problem.key_heads
        q, k, v = (with_dense_rows(planner, tensor) for tensor in arguments[:3])
        masks = [mask._replace(dtype=UINT8) if problem.mask == "bool" else mask for mask in arguments[3:]]

        def by_group(tensor: Tensor, heads: int, *inner: int) -> Tensor:
            """[batch…, key head, head of the group, length, size]."""
            split = tensor.broadcast((*batch, heads, *inner)).split(
                len(batch), problem.key_heads, heads // problem.key_heads
            )
            return split.broadcast((*batch, problem.key_heads, group, *inner))

        grouped = [
            *(by_group(mask, problem.heads, problem.queries, problem.keys) for mask in masks),
            *(by_group(tensor, problem.key_heads, *tensor.shape[-2:]) for tensor in (k, v, *by_key)),
            *(by_group(tensor, problem.heads, *tensor.shape[-2:]) for tensor in (q, *by_query)),
        ]
        grouped = grouped if len(batch) < 2 else merge_axes(grouped, 0, len(batch))
        mask = view_of(grouped.pop(0), -2, -1) if masks else None
        (k, v, *keyed), (q, *queried) = grouped[: 2 + len(by_key)], grouped[2 + len(by_key) :]
        scale = max(problem.size, 1) ** -0.5 if self.scale is None else self.scale
        job = Attention(
            batch=tuple(map(Runtime, q.shape[:-2])),
            queries=Runtime(problem.queries),
            keys=Runtime(problem.keys),
            size=problem.size,
            value_size=problem.value_size,
            scale_bits=Runtime(*struct.unpack("q", struct.pack("d", scale))),
            q=view_of(q),
            k=view_of(k),
            v=view_of(v),
            mask=mask,
            is_causal=self.is_causal,
            key_block=0,
        )
        return job, keyed, queried


def _broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        return None


def _mask_kind(mask: Tensor, scores: tuple[int, ...]) -> Literal["bool", "additive"]:
    if mask.dtype.name != "bool":
        require("mask", mask.dtype, ARITHMETIC, "which is added to the scores, or bool, where True lets a key be seen")
    if _broadcast_shape(mask.shape, scores) != scores:
        raise ValueError(f"mask has shape {mask.shape}, which does not broadcast to that of the scores, {scores}")
    return "bool" if mask.dtype.name == "bool" else "additive"


def _plan_panels(planner: Planner, job: Attention, problem: AttentionProblem, destination: Destination) -> None:
    """Whole panels make one step, and a narrower last one another."""
    target, lanes, heads = planner.target, planner.target.lanes, math.prod(job.batch)
    widest = target.tile_vectors * lanes
    wide_stop = min(problem.queries, math.ceil(problem.queries / lanes) * lanes // widest * widest)
    for first, stop in ((0, wide_stop), (wide_stop, problem.queries)):
        if first == stop:
            continue
        rows, vectors = outer_tile_shape(min(widest, stop - first), target)
        width = vectors * lanes
        panels = math.ceil((stop - first) / width)
        keys = min(job.keys, (first + stop + width) / 2) if job.is_causal else job.keys
        cycles = heads * panels * vectors * (keys + 16) * (job.size + job.value_size + 16) / 2
        wanted = min(_TASK_QUERIES / width, heads * panels / (8 * planner.threads_for(cycles)))
        spec = Panels(
            attention=job._replace(queries=Runtime(stop), key_block=_PANEL_KEYS // rows * rows),
            first_query=Runtime(first),
            query_block=Runtime(width * even_block(panels, wanted)),
            vectors=vectors,
            tile_rows=rows,
            stages=(
                job.k.dtype != planner.real,
                job.v.dtype != planner.real or abs(job.v.strides[-2]) * job.v.dtype.itemsize >= _CROWDED_BYTES,
            ),
            epilogue=destination.epilogue(-1),
        )
        planner.add(
            attend_by_panels,
            spec,
            tasks=heads * math.ceil((stop - first) / spec.query_block),
            cycles=cycles,
            scratch=spec.scratch_sizes(lanes, planner.real.itemsize),  # type: ignore[arg-type]
            description=f"attention with an online softmax; lanes along the queries; tile {rows}×{width}",
        )


def _plan_rows(planner: Planner, job: Attention, problem: AttentionProblem, destination: Destination) -> None:
    target, lanes, (*batch, group) = planner.target, planner.target.lanes, job.batch
    rows, caches = group * problem.queries, math.prod(batch)
    is_cheap = all(is_cheap_to_read(view.dtype, target) for view in (job.k, job.v))
    registers = (target.registers if is_cheap else 2 * target.registers // 3) - target.product_temporaries - 2
    tile_rows = math.ceil(rows / math.ceil(rows / (4 if registers >= 10 else 2)))
    width = min(8, 1 << max(registers // (tile_rows + 1), 1).bit_length() - 1)
    row_block = tile_rows * even_block(math.ceil(rows / tile_rows), _TASK_ROWS / tile_rows)
    tasks, key_block = caches * math.ceil(rows / row_block), max(_ROW_KEYS, lanes)
    # The parts fix the order of the sums, so they take no notice of the number of threads.
    part_keys = key_block * math.ceil(max(_LEAST_PART_KEYS, job.keys * tasks / _PARTED_TASKS) / key_block)
    parts = max(1, math.ceil(job.keys / part_keys))
    partials = Partials(job.q, Runtime(parts), job.value_size)
    memory = planner.reserve_workspace(caches * rows * parts * partials.pitch(lanes), planner.real)
    partials = partials._replace(memory=view_of(memory, 0))
    spec = Decoding(
        attention=job._replace(key_block=key_block, queries=1 if problem.queries == 1 else job.queries),
        partials=partials,
        part_keys=Runtime(part_keys),
        row_block=Runtime(row_block),
        tile_rows=tile_rows,
        dot=DotTile(Fold("dot"), min(width, lanes)),
        vectors=width,
    )
    planner.add(
        attend_by_rows,
        spec,
        tasks=tasks * parts,
        cycles=caches * (rows + 2) * (job.keys + 8) * (job.size + job.value_size + 32) / lanes / 2,
        scratch=spec.scratch_sizes(lanes, planner.real.itemsize),  # type: ignore[arg-type]
        description=f"attention with an online softmax; lanes along the head size, since queries are few; "
        f"{row_block} queries share each read of a key; keys in {parts} parts",
    )
    merging = Merging((*job.batch, job.queries), Runtime(_TASK_ROWS), partials, destination.epilogue(-1))
    planner.add(
        merge_parts,
        merging,
        tasks=math.ceil(caches * rows / _TASK_ROWS),
        cycles=caches * rows * (40 + parts * (10 + job.value_size / lanes)),
        description="merge the parts",
    )
