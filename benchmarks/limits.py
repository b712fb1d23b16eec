"""How near a time comes to what the machine allows."""

import functools

from benchmarks.disturbance import undisturbed
from lanewise.api.machine import measure_copy_bandwidth, measure_peak_gflops, peak_dtype
from lanewise.cli.workloads import Workload
from lanewise.core.dtypes import DType

_LEAST_FLOPS_A_BYTE = 4  # below this, memory sets the pace and arithmetic does not


@functools.cache
def _peak_gflops(dtype: DType) -> float:
    return undisturbed(lambda: measure_peak_gflops(dtype))


@functools.cache
def _copy_bandwidth(nbytes: int) -> float:
    return undisturbed(lambda: measure_copy_bandwidth(nbytes))


def share_of_limit(workload: Workload, seconds: float) -> tuple[float, str]:
    """The share, and of what: its types' multiply-add "peak", or the bandwidth of a "copy" that moves as many bytes."""
    flops = 2 * getattr(workload.problem, "multiply_adds", 0)
    moved = workload.recipe.moved_bytes
    if flops >= _LEAST_FLOPS_A_BYTE * moved:
        return flops / seconds / 1e9 / _peak_gflops(peak_dtype(workload.types)), "peak"
    return share_of_copy(moved, seconds)


def share_of_copy(moved: int, seconds: float) -> tuple[float, str]:
    return moved / seconds / 1e9 / _copy_bandwidth(moved // 128 * 64), "copy"
