"""ONNX Runtime and OpenVINO, each set up for its lowest latency."""

import os
import sys
from pathlib import Path

import numpy as np

from benchmarks.contest import Contestant

# Both would otherwise report their use over the network.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

Feeds = dict[str, np.ndarray]


def onnx_runtime(path: Path, feeds: Feeds, threads: int) -> Contestant:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    # Its threads spin on for long after a run, and would take a core from the next contestant.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    for declared in _inputs_of(path):
        for name, size in zip(declared.type.tensor_type.shape.dim, feeds[declared.name].shape, strict=True):
            if name.dim_param:
                options.add_free_dimension_override_by_name(name.dim_param, size)
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return Contestant.returning_result("ONNX Runtime", lambda: session.run(None, feeds)[0])


def _inputs_of(path: Path):
    import onnx

    return onnx.load(path, load_external_data=False).graph.input


def openvino(path: Path, feeds: Feeds, threads: int, precision: str) -> Contestant:
    """It is given the shapes beforehand, which lets it fuse more."""
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({name: list(array.shape) for name, array in feeds.items()})
    options = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return Contestant.returning_result(
        "OpenVINO", lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]
    )
