"""Plans the scatter kernel, which adds each pixel of one image to the pixels of another that it came from."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Runtime
from lanewise.core.layout import channel_order, is_channels_last
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.boxes import Images
from lanewise.kernels.scatter import Scatter, scatter
from lanewise.kernels.window import Divisor
from lanewise.primitives.boxes import images_of, is_readable
from lanewise.primitives.planner import (
    Destination,
    Planner,
    box_blocks,
    count_blocks,
    even_block,
)
from lanewise.primitives.pool import LONGEST_FLOAT32_MEAN
from lanewise.primitives.staging import usable

_BOX_ELEMENTS = 2**15
_PITCH = 128  # channels in a task, if they are last: long stretches stream best
_HALOS = 6  # in a box along each axis, since outputs at its edges are visited twice


class Job(NamedTuple):
    name: str
    dy: Tensor
    axes: Sequence[Any]
    """Sweeps or scales."""
    halos: Sequence[int]
    """About how many inputs neighbouring boxes' outputs share."""
    readers: int
    """Of one input."""
    terms: int
    """Of one output."""
    divisor: Divisor | None = None
    unrolls: bool = False


def _input_blocks(sizes: Sequence[int], job: Job, pixels: float) -> list[int]:
    """Each axis gets what makes its halo small, and then the last ones get the rest."""
    units = [getattr(axis, "stride", 1) for axis in job.axes]
    wanted = [min(size, max(unit, _HALOS * halo)) for size, unit, halo in zip(sizes, units, job.halos, strict=True)]
    for axis in reversed(range(len(sizes))):
        wanted[axis] = even_block(sizes[axis], wanted[axis] * max(1, pixels / math.prod(wanted)), units[axis])
    return wanted


def plan_scatter(planner: Planner, job: Job, destination: Destination, source: Tensor | None = None) -> None:
    target, lanes, dy, result = planner.target, planner.target.lanes, job.dy, destination.tensor
    rank, sizes = len(dy.shape), result.shape[2:]
    transposes = math.prod(sizes) > 1 and not (result.shape[1] > 1 and is_channels_last(result.shape, result.strides))
    # Any planes fill the lanes.
    if all(tensor.can_merge(0, 2) for tensor in (dy, source or dy, *destination.tensors)):
        dy, source = dy.merge(0, 2).insert(0), source and source.merge(0, 2).insert(0)
        destination = destination.view(lambda tensor: tensor.merge(0, 2).insert(0))
    is_wide, (images, channels, *outs) = job.readers > LONGEST_FLOAT32_MEAN, dy.shape
    most = 1 if is_wide else max(1, min(2 if transposes else 4, target.registers // 7))
    vectors = even_block(math.ceil(channels / lanes), most - 0.4) if most > 1 else 1
    vectors = min(vectors, most)
    pitch = (
        vectors
        * lanes
        * (1 if transposes else even_block(math.ceil(channels / vectors / lanes), _PITCH / vectors / lanes))
    )
    growth = max(1, math.prod(outs) / math.prod(sizes))
    blocks = _input_blocks(sizes, job, _BOX_ELEMENTS / pitch / growth)
    reached = [
        max(1, min(out, math.ceil((block + halo + 1) * out / size) + 1))
        for out, size, block, halo in zip(outs, sizes, blocks, job.halos, strict=True)
    ]
    axes = [
        axis._replace(block=Runtime(block))
        for axis, block in zip(job.axes, box_blocks(reached, 2 * _BOX_ELEMENTS / pitch), strict=True)
    ]
    spans = (min(a.size, (a.block - 1) * a.stride + (a.kernel - 1) * a.dilation + 1) for a in axes if source)

    def boxes_of(tensor: Tensor) -> Images:
        tensor = tensor.transpose(*channel_order(rank, True))
        return images_of(tensor)._replace(
            is_in_place=is_readable(planner, tensor) and channels % (vectors * lanes) == 0
        )

    with usable(planner, destination, channel_order(rank, not transposes), range(2, rank), 1 + transposes) as written:
        spec = Scatter(
            images=Runtime(images),
            channels=Runtime(channels),
            pitch=pitch,
            vectors=vectors,
            sizes=tuple(map(Runtime, sizes)),
            blocks=tuple(map(Runtime, blocks)),
            axes=tuple(axes),
            gradient=boxes_of(dy),
            source=source and boxes_of(source),
            source_pixels=Runtime(math.prod(spans)),
            divisor=job.divisor,
            unrolls=job.unrolls,
            is_wide=is_wide,
            epilogue=written.epilogue(1 + transposes),
            transposes_result=transposes,
        )
        pixel_cycles = math.prod(outs) * (4 + job.terms * (4 if source else 1.5)) + math.prod(sizes) * 6
        planner.add(
            scatter,
            spec,
            tasks=images * count_blocks([channels, *sizes], [pitch, *blocks]),
            cycles=images * math.ceil(channels / lanes) * pixel_cycles,
            scratch=spec.scratch_sizes(lanes, planner.real.itemsize),
            description=f"{job.name}; lanes along the channels; boxes of {'×'.join(map(str, blocks))}",
        )


def halos_of(axes: Sequence[Axis]) -> list[int]:
    return [axis.extent - math.gcd(axis.stride, axis.extent, axis.before) for axis in axes]
