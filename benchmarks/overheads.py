"""What lanewise costs apart from arithmetic: calls, compiling, loading, importing and scratch memory."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable

import numpy as np

import lanewise as lw
from benchmarks.contest import Contestant, Pace, check, race
from benchmarks.report import Report, microseconds
from lanewise.cli.problem_strings import Options, parse
from lanewise.cli.workloads import LAYOUTS, Workload

_TINY = {"ip": "mb1ic8oc8", "conv": "mb1ic4oc4_ih4kh3ph1", "pool": "mb1ic4_ih4kh2sh2"}
# The weights are small, so that packing them hides nothing.
_NEW_LAYERS = {
    "Conv 1x1 nhwc": ("conv", "mb1ic64oc256_ih56kh1", "nhwc"),
    "Conv 1x1 nchw": ("conv", "mb1ic144oc24_ih56kh1", "nchw"),
    "Conv 3x3 nhwc": ("conv", "mb1ic128oc128_ih28kh3ph1", "nhwc"),
    "Conv 3x3 nchw": ("conv", "mb1ic64oc64_ih56kh3ph1", "nchw"),
    "Conv 7x7 stem nhwc": ("conv", "mb1ic3oc64_ih224kh7sh2ph3", "nhwc"),
    "Conv 7x7 stem nchw": ("conv", "mb1ic3oc64_ih224kh7sh2ph3", "nchw"),
    "Conv 3-D nhwc": ("conv", "mb1ic32oc32_id14kd3pd1", "nhwc"),
    "Conv depthwise nhwc": ("conv", "g144mb1ic144oc144_ih56kh3ph1", "nhwc"),
    "Conv depthwise nchw": ("conv", "g144mb1ic144oc144_ih56kh3ph1", "nchw"),
    "Linear, 1 row": ("ip", "mb1ic256oc1000", "nchw"),
    "Linear, 197 rows": ("ip", "mb197ic384oc384", "nchw"),
    "matmul": ("matmul", "12x197x64:12x64x197", "nchw"),
    "MaxPool nhwc": ("pool", "mb1ic64_ih112kh3sh2ph1", "nhwc"),
    "MaxPool nchw": ("pool", "mb1ic64_ih112kh3sh2ph1", "nchw"),
    "reorder": ("reorder", "1x256x56x56", "nchw"),
}
_SCRATCH_PROBLEMS = (
    ("conv", "ic64oc256_ih56kh1"),
    ("conv", "ic64oc64_ih56kh3ph1"),
    ("conv", "g144ic144oc144_ih56kh3ph1"),
    ("pool", "ic64_ih112kh3sh2ph1"),
    ("ip", "ic3072oc768"),
)
_SCRATCH_BATCHES = (1, 8, 64)
_TIME_IMPORT = "import numpy, time; t = time.perf_counter(); import lanewise; print(time.perf_counter() - t)"


def tiny_calls(report: Report, pace: Pace) -> None:
    from benchmarks.pytorch import PyTorch  # takes seconds to import

    peer = PyTorch(lw.get_num_threads())
    with peer.scope():
        for driver, text in _TINY.items():
            workload = Workload(parse(driver, text).problem)
            ours = _our_calls(workload)
            contestants = [*ours, peer.module(workload), *peer.contestants(workload)]
            for contestant in contestants:
                check(contestant, workload.expected(), workload.recipe.bound)
            *our_seconds, module, functional = race(contestants, pace)
            for (name, *_), seconds in zip(ours, our_seconds, strict=True):
                report.line(
                    "call",
                    f"{name:18} {text:20} {microseconds(seconds)}   "
                    f"PyTorch module {module * 1e6:5.2f} µs ({module / seconds:4.1f}x), "
                    f"functional {functional * 1e6:5.2f} µs ({functional / seconds:4.1f}x)",
                    call=name,
                    problem=text,
                    seconds=seconds,
                    module_seconds=module,
                    functional_seconds=functional,
                )


def compile_and_load(report: Report, pace: Pace) -> None:
    def show(name: str, compiling: float, loading: float) -> None:
        report.line(
            "first call",
            f"{name:22} compiles in {compiling * 1e3:6.1f} ms, loads from disk in {loading * 1e3:6.2f} ms",
            layer=name,
            compile_seconds=compiling,
            load_seconds=loading,
        )

    openings = []
    for name, layer in _NEW_LAYERS.items():
        opening, own = np.min([_first_calls(*layer) for _ in range(pace.rounds)], axis=0).T
        openings.append(opening)
        show(name, *own)
    show("a process's first", *np.median(openings, axis=0))


def import_time(report: Report, pace: Pace) -> None:
    seconds = min(float(_python("-c", _TIME_IMPORT)) for _ in range(pace.rounds))
    report.line("import", f"import lanewise adds {seconds * 1e3:.0f} ms to NumPy's", seconds=seconds)


def scratch_sizes(report: Report, pace: Pace) -> None:
    for driver, text in _SCRATCH_PROBLEMS:
        for layout in LAYOUTS[:1] if driver == "ip" else LAYOUTS:
            sizes = {batch: _scratch_bytes(driver, text, layout, batch) for batch in _SCRATCH_BATCHES}
            label = f"{driver} {layout} {text}"
            columns = "".join(f"  batch {batch}: {size:9,}" for batch, size in sizes.items())
            report.line("scratch", f"{label:36} scratch bytes a thread{columns}", problem=label, bytes=sizes)


PARTS: dict[str, Callable[[Report, Pace], None]] = {
    "calls": tiny_calls,
    "compile": compile_and_load,
    "import": import_time,
    "scratch": scratch_sizes,
}


def _our_calls(workload: Workload) -> list[Contestant]:
    layer, x, recipe = workload.layer, workload.arrays[0], workload.recipe
    calls = {
        f"{recipe.layer.__name__}(x, out=y)": workload.prepared_call(workload.new_output()),
        f"{recipe.layer.__name__}(x)": lambda: layer(x),
        f"{recipe.function.__name__}(x, ...)": workload.function_call(),
    }
    return [Contestant.returning_result(name, call) for name, call in calls.items()]


def _first_calls(*layer: str) -> list[list[float]]:
    """With an empty kernel cache, then with it filled. A process each, since layers share kernels."""
    with tempfile.TemporaryDirectory() as cache:
        command = "-m", "benchmarks.first_call", *layer
        return [json.loads(_python(*command, LANEWISE_CACHE_DIR=cache)) for _ in range(2)]


def _scratch_bytes(driver: str, text: str, layout: str, batch: int) -> int:
    workload = Workload(parse(driver, text, Options(mb=batch)).problem, layout)
    explanation = workload.layer.explain(workload.arrays[0])
    return int(re.search(r"scratch: +([\d,]+) bytes", explanation)[1].replace(",", ""))


def _python(*arguments: str, **variables: str) -> str:
    environment = {**os.environ, "LANEWISE_NUM_THREADS": str(lw.get_num_threads()), **variables}
    return subprocess.check_output([sys.executable, *arguments], env=environment, text=True)
