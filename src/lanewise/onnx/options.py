"""The names that programs written for ONNX Runtime use to set up a session. Only the number of threads matters."""

import enum
from typing import Any

from lanewise.api.settings import thread_count

PROVIDER = "CPUExecutionProvider"


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


def _no_effect(*_: Any, **__: Any) -> None:
    """ONNX Runtime's hints mean nothing here."""


class SessionOptions:
    """Any other attribute may be set too."""

    intra_op_num_threads = inter_op_num_threads = 0
    graph_optimization_level = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode = ExecutionMode.ORT_SEQUENTIAL
    add_session_config_entry = add_free_dimension_override_by_name = _no_effect


class RunOptions:
    add_run_config_entry = _no_effect


set_default_logger_severity = disable_telemetry_events = _no_effect


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def threads_of(options: Any) -> int:
    """From our options or ONNX Runtime's own. 0 leaves it to lanewise's settings."""
    if options is not None and not hasattr(options, "intra_op_num_threads"):
        raise TypeError(
            f"sess_options must be SessionOptions or None, not {type(options).__name__}; pass providers= by name"
        )
    count = 0 if options is None else options.intra_op_num_threads
    return count and thread_count("intra_op_num_threads", count)
