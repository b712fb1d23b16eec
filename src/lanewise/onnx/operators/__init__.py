"""The translation of each ONNX operator. Those that the standard defines as functions need none."""

from lanewise.onnx.operators import (  # noqa: F401 (each fills the table)
    attention,
    control,
    conversions,
    elementwise,
    fused,
    fused_attention,
    fused_quantized,
    indexing,
    norms,
    products,
    recurrent,
    reductions,
    regions,
    resizing,
    sampling,
    selecting,
    sequences,
    shapes,
    sources,
    spectra,
    windows,
)
from lanewise.onnx.operators.quantized import merged
from lanewise.onnx.operators.table import Call, Operator, extension_schema, find_operator

__all__ = ["Call", "Operator", "extension_schema", "find_operator", "merged"]
