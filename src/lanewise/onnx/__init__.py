"""Runs ONNX models, with ONNX Runtime's interface. Each node is translated into lanewise calls."""

import importlib.util

if importlib.util.find_spec("onnx") is None:
    raise ModuleNotFoundError("ONNX models need the extra lanewise[onnx]: pip install onnx", name="onnx")

from lanewise.onnx.backend import Backend
from lanewise.onnx.errors import InvalidModelError, UnsupportedModelError
from lanewise.onnx.feeds import NodeArg
from lanewise.onnx.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    disable_telemetry_events,
    get_available_providers,
    get_device,
    set_default_logger_severity,
)
from lanewise.onnx.session import InferenceSession

__all__ = [
    "Backend",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "InferenceSession",
    "InvalidModelError",
    "NodeArg",
    "RunOptions",
    "SessionOptions",
    "UnsupportedModelError",
    "disable_telemetry_events",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
]
