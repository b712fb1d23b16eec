"""What this machine is, and the limits that it sets, measured with the current target and threads."""

import dataclasses
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from lanewise.api import settings
from lanewise.api.layers import Layer
from lanewise.codegen.compiler import LLVM_VERSION
from lanewise.core.dtypes import BFLOAT16, FLOAT32, FLOAT64, INT8, DType, promote
from lanewise.core.problems import Types
from lanewise.primitives.peak import dot_product_for, plan_peak
from lanewise.primitives.planner import Planner
from lanewise.primitives.reorder import Reorder
from lanewise.runtime.memory import ArrayForm, aligned_zeros
from lanewise.runtime.native import bind
from lanewise.targets import host_cpu, is_emulated, native_targets


def describe() -> dict[str, Any]:
    current = settings.current()
    return {
        "cpu": host_cpu(),
        "target": current.target.name,
        "targets": [target.name for target in native_targets()],
        "emulated": is_emulated(current.target),
        "lanes": current.target.lanes,
        "registers": current.target.registers,
        "threads": current.threads,
        "precision": current.precision,
        "llvm": LLVM_VERSION,
    }


def _best_seconds(work: Callable[[], object], budget: float) -> float:
    work()
    best, now = math.inf, time.perf_counter()
    deadline = now + budget
    while now < deadline:
        started = now
        work()
        now = time.perf_counter()
        best = min(best, now - started)
    return best


def peak_dtype(types: Types) -> DType:
    """The factors of the fastest multiply-add that may serve a product of these types here."""
    current = settings.current()
    dtype = promote([types.source, types.weights]) if types.source.kind == "float" else INT8
    if dtype == FLOAT64:
        return dtype
    if current.precision == "bf16" and dtype.kind == "float":
        dtype = BFLOAT16
    return dtype if dot_product_for(current.target, dtype) else FLOAT32


def measure_peak_gflops(dtype: DType = FLOAT32) -> float:
    """Multiply-adds on registers alone, each counted as two operations."""
    current = settings.current()
    if is_emulated(current.target):
        raise ValueError(f"target {current.target.name!r} is emulated here, so it has no speed to measure")
    bits = max(dtype.bits, 32)
    planner = Planner(dataclasses.replace(current.target, real_bits=bits, lane_bits=bits), current.threads)
    size, multiply_adds = plan_peak(planner, dtype)
    source, result = np.zeros((2, size), planner.real.name)
    call = bind(planner.finish(), ArrayForm.of(result), [], [source], takes_out=True, settings=None)
    return 2 * multiply_adds / _best_seconds(lambda: call(None, result), 0.2) / 1e9


def measure_copy_bandwidth(nbytes: int) -> float:
    """GB/s, counting the bytes read and the bytes written, so at this size's level of the cache."""
    source, result = (aligned_zeros(max(nbytes // 4, 1) * 4).view(np.float32) for _ in range(2))
    source.fill(1)  # untouched pages would all be one page of zeros
    repeats = range(1 + 2**22 // source.nbytes)
    copy = Layer(Reorder(), [], None, None)  # which costs less to call than the function

    def copy_often() -> None:
        for _ in repeats:
            copy(source, out=result)

    return 2 * source.nbytes * len(repeats) / _best_seconds(copy_often, 0.03) / 1e9
