"""Copies sequences with zeros after their ends, where they may hold what a zero gradient would not cancel."""

from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.kernels.floats import choose


class LiveRows(NamedTuple):
    """A task is one time step. The source and the destination are [time, batch, feature]."""

    batch: int
    features: int
    lengths: View
    source: View
    destination: View


def copy_live_rows(k: Kernel, spec: LiveRows) -> None:
    for row in k.range(spec.batch):
        is_live, step = k.task < k.array(spec.lengths)[row * spec.lengths.strides[0]], spec.source.strides[2]
        source, place = (
            k.array(view) + offset_of((k.task, row, 0), view.strides) for view in (spec.source, spec.destination)
        )
        for first, count in k.chunks(0, spec.features, k.lanes):
            (place + first).store(choose(is_live, (source + first * step).load(count, stride=step), 0), count)
