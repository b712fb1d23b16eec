"""The translation of each ONNX operator. Those that the standard defines as functions need none."""

from lanewise.onnx.operators import (  # noqa: F401 (each fills the table)
    control,
    conversions,
    elementwise,
    indexing,
    norms,
    products,
    recurrent,
    reductions,
    resizing,
    selecting,
    sequences,
    shapes,
    sources,
    windows,
)
from lanewise.onnx.operators.quantized import merged
from lanewise.onnx.operators.table import Call, Operator, find_operator

__all__ = ["Call", "Operator", "find_operator", "merged"]
