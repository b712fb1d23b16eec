"""What a model costs apart from its steady time: the first result, a new length, and memory.

As a program, given MODULE MODEL.onnx FEEDS.npz, this prints the figures of one fresh process.
"""

import json
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

_MODELS = {"resnet50": 224, "mobilenetv2": 224, "vit": 224, "minilm": 128, "minilm-int8": 128, "distilgpt2": 64}
_WARM_UP_LENGTHS = (8, 16, 33, 64, 128, 256)
_NEW_LENGTHS = range(5, 250, 7)


def run(report, pattern: re.Pattern[str]) -> None:
    from benchmarks.model_files import model_file
    from benchmarks.models import Case

    report.heading("ONNX Runtime")
    for model, size in _MODELS.items():
        if pattern.search(model):
            _fresh_processes(report, model_file(model), model, Case(model, 1, size).feeds())
    if pattern.search("lengths"):
        _new_lengths(report, model_file("minilm"), lambda length: Case("minilm", 1, length).feeds())


def _fresh_processes(report, path: Path, model: str, feeds: dict[str, np.ndarray]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(inputs := Path(folder, "feeds.npz"), **feeds)
        environment = os.environ | {"LANEWISE_CACHE_DIR": f"{folder}/cache", "ORT_DISABLE_TELEMETRY": "1"}
        figures = {
            name: json.loads(
                subprocess.check_output([sys.executable, "-m", __name__, engine, path, inputs], env=environment)
            )
            for name, engine in (("cold", "lanewise.onnx"), ("warm", "lanewise.onnx"), ("ONNX Runtime", "onnxruntime"))
        }
    for name, each in figures.items():
        share = each["peak_bytes"] / figures["ONNX Runtime"]["peak_bytes"]
        text = (
            f"{model:12} {name:13} import {each['import_seconds']:5.2f} s  first result {each['seconds']:5.2f} s  "
            f"peak {each['peak_bytes'] / 2**20:5.0f} MiB {share:5.2f}x"
        )
        report.line("first result", text, problem=model, start=name, memory_share=share, **each)


def _new_lengths(report, path: Path, feeds_of) -> None:
    from lanewise.onnx import InferenceSession

    session = InferenceSession(path)

    def seconds(length: int) -> float:
        feeds, start = feeds_of(length), time.perf_counter()
        session.run(None, feeds)
        return time.perf_counter() - start

    for length in _WARM_UP_LENGTHS:
        seconds(length)
    extras = [seconds(length) - seconds(length) for length in _NEW_LENGTHS if length not in _WARM_UP_LENGTHS]
    median, worst = statistics.median(extras), max(extras)
    text = f"minilm, {len(extras)} new lengths: median {median * 1e3:.1f} ms extra, worst {worst * 1e3:.1f} ms"
    report.line("new length", text, problem="minilm", median_seconds=median, worst_seconds=worst)


def _measure(engine: str, path: str, inputs: str) -> dict[str, float]:
    feeds, start = dict(np.load(inputs)), time.perf_counter()
    session_type = __import__(engine, fromlist=["InferenceSession"]).InferenceSession
    imported = time.perf_counter()
    session = session_type(path)
    session.run(None, feeds)
    seconds = time.perf_counter() - imported
    for _ in range(3):
        session.run(None, feeds)
    # getrusage would count the parent's memory, which this process had until its exec.
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return {"import_seconds": imported - start, "seconds": seconds, "peak_bytes": peak}


if __name__ == "__main__":
    print(json.dumps(_measure(*sys.argv[1:])))
