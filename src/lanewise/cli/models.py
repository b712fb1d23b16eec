"""What `run` and `export` do with an ONNX model."""

import functools
import json
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.api import machine, settings
from lanewise.api.arrays import Array, dtype_of
from lanewise.cli import model_inputs
from lanewise.cli.benching import unit_of
from lanewise.cli.records import Record
from lanewise.cli.timing import time_alternately
from lanewise.core.dtypes import FLOAT32
from lanewise.core.problems import Types
from lanewise.graph import StepTime

if TYPE_CHECKING:
    from lanewise.onnx import InferenceSession


class Loaded(NamedTuple):
    session: InferenceSession
    feeds: dict[str, Array]
    seconds: float


def load(model: str, files: Sequence[str], shapes: Sequence[str], sizes: Sequence[str], **_: Any) -> Loaded:
    try:
        from lanewise.onnx import InferenceSession
    except ModuleNotFoundError as error:
        raise ValueError(str(error)) from None

    start = time.perf_counter()
    session = InferenceSession(model)
    seconds = time.perf_counter() - start
    feeds = model_inputs.feeds_for(session.get_inputs(), files, shapes, sizes)
    try:
        return Loaded(session, session.checked(feeds), seconds)
    except TypeError as error:
        raise ValueError(str(error)) from None


def run(
    loaded: Loaded, facts: Mapping[str, Any], output: str | None, profile: bool, trace: str | None, explain: bool
) -> Record:
    session, feeds, _ = loaded
    names = [each.name for each in session.get_outputs()]
    if output:
        model_inputs.check_destination(output, len(names))
    if facts["emulated"] and (profile or trace):
        raise ValueError(f"the target {facts['target']} is emulated, so a profile would mean nothing")
    start = time.perf_counter()
    results = session.run(None, feeds)
    first_seconds, outputs = time.perf_counter() - start, dict(_tensors(names, results))
    timed = {} if facts["emulated"] else time_alternately({"": lambda: session.run(None, feeds)}, turn_seconds=0.1)
    record: Record = {
        "machine": facts,
        "inputs": _summaries(feeds),
        "outputs": _summaries(outputs),
        "load_seconds": loaded.seconds,
        "first_seconds": first_seconds,
        "seconds": timed.get(""),
    }
    if explain:
        record["explain"] = session.explain(feeds)
    if profile or trace:
        record["steps"] = _rated(session.profile(feeds))
    if trace:
        Path(trace).write_text(json.dumps({"traceEvents": list(map(_event, record["steps"]))}))
    if output:
        model_inputs.save(output, outputs)
    return record


def export(loaded: Loaded, folder: str, name: str, threads: int | None) -> Record:
    function, examples = loaded.session.as_function(loaded.feeds)
    files = lw.export(function, examples, folder, name=name, threads=threads or 8)
    paths = {kind: str(path) for kind, path in files._asdict().items()}
    inputs = [{"name": key, "dtype": each.dtype.name, "shape": each.shape} for key, each in loaded.feeds.items()]
    return {"target": settings.current().target.name, "inputs": inputs, "files": paths}


def _tensors(names: Sequence[str], results: Sequence[Any]) -> list[tuple[str, Array]]:
    """A sequence's tensors are numbered."""
    return [
        pair
        for name, result in zip(names, results, strict=True)
        for pair in (
            [(f"{name}.{n}", x) for n, x in enumerate(result)] if isinstance(result, list) else [(name, result)]
        )
    ]


@np.errstate(all="ignore")
def _summaries(arrays: Mapping[str, Array]) -> list[Record]:
    def figures(array: Array) -> Record:
        real = array.astype(np.float64)
        found = {key: float(getattr(real, key)()) if array.size else math.nan for key in ("min", "mean", "max")}
        return {key: value if math.isfinite(value) else None for key, value in found.items()}

    return [{"name": name, "dtype": x.dtype.name, "shape": x.shape, **figures(x)} for name, x in arrays.items()]


def _rated(steps: Sequence[StepTime]) -> list[Record]:
    peak, copy = functools.cache(machine.measure_peak_gflops), functools.cache(machine.measure_copy_bandwidth)

    def rated(step: StepTime) -> Record:
        if not (step.bytes and step.seconds):
            return dict.fromkeys(("unit", "rate", "share"))
        if step.multiply_adds:
            dtype = dtype_of(np.dtype(step.dtype))
            unit, rate = unit_of(dtype), 2 * step.multiply_adds / step.seconds / 1e9
            limit = peak(machine.peak_dtype(Types(dtype, dtype, FLOAT32)))
        else:
            unit, rate = "GB/s", step.bytes / step.seconds / 1e9
            limit = copy(2 ** round(math.log2(step.bytes)) // 2)  # a few sizes serve all steps
        return {"unit": unit, "rate": rate, "share": rate / limit}

    return [step._asdict() | rated(step) for step in steps]


def _event(step: Record) -> Record:
    """In Chrome's trace format. Perfetto drops slices that overlap, so each ends a little early."""
    times = {"ts": round(step["start"] * 1e6, 3), "dur": max(round(step["seconds"] * 1e6 - 0.002, 3), 0)}
    return {"name": step["name"], "ph": "X", "pid": 1, "tid": 1, **times, "args": step}
