"""oneDNN's primitives that only move elements."""

import ctypes

from benchmarks.contest import Contestant
from benchmarks.onednn.library import create
from benchmarks.onednn.objects import (
    Handle,
    attributes,
    contestant,
    engine,
    inference,
    layout_of,
    reorder_descriptor,
)
from lanewise.cli.workloads import Workload

_FIRST_OF_MANY_SOURCES = 1024


class Moving:
    """The methods of the oneDNN peer for these drivers."""

    def reorder(self, workload: Workload) -> list[Contestant]:
        (x,), y = workload.arrays, workload.new_output()
        return [contestant(reorder_descriptor(layout_of(x), layout_of(y)), y, x)]

    def concat(self, workload: Workload) -> list[Contestant]:
        parts, y = workload.arrays, workload.new_output()
        layouts = (Handle * len(parts))(*map(layout_of, parts))
        arguments = layout_of(y), len(parts), workload.problem.axis, layouts, attributes()
        descriptor = create("concat_primitive_desc_create", engine(), *arguments)
        return [contestant(descriptor, y, others=dict(enumerate(parts, _FIRST_OF_MANY_SOURCES)))]

    def shuffle(self, workload: Workload) -> list[Contestant]:
        (x,), y = workload.arrays, workload.new_output()
        group_size = ctypes.c_int64(x.shape[1] // workload.problem.groups)
        return [contestant(inference("shuffle", layout_of(x), layout_of(y), 1, group_size, attributes()), y, x)]
