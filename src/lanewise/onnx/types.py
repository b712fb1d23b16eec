"""The types of values, spelled as ONNX's schemas spell them: `tensor(float)`, `seq(tensor(int64))`."""

from typing import Any

import numpy as np
import onnx

from lanewise.onnx.errors import InvalidModelError

_NAMES = {code: f"tensor({name.lower()})" for name, code in onnx.TensorProto.DataType.items() if code}
CODES = {name: code for code, name in _NAMES.items()}


def tensors(names: str) -> frozenset[str]:
    return frozenset(f"tensor({name})" for name in names.split())


FLOAT, BOOL = "tensor(float)", "tensor(bool)"
FLOATS = tensors("float double float16 bfloat16")
BYTES = tensors("int8 uint8")
INTEGERS = BYTES | tensors("int16 uint16 int32 uint32 int64 uint64")
QUANTIZED = BYTES | tensors("int32 int4 uint4 float8e4m3fn float8e5m2 float4e2m1")
TENSORS = FLOATS | INTEGERS | QUANTIZED | tensors("bool int2 uint2 float8e4m3fnuz float8e5m2fnuz")
SUPPORTED = TENSORS | {f"seq({name})" for name in TENSORS}


def tensor_type(code: int) -> str:
    if code not in _NAMES:
        raise InvalidModelError(f"{code} is not one of ONNX's element types")
    return _NAMES[code]


def numpy_type(code: int) -> np.dtype[Any]:
    tensor_type(code)
    return onnx.helper.tensor_dtype_to_np_dtype(code)


def array_type(dtype: np.dtype[Any]) -> str:
    return _NAMES[onnx.helper.np_dtype_to_tensor_dtype(dtype)]


def element(sequence: str) -> str:
    return sequence.removeprefix("seq(")[:-1]


def declared_type(declared: onnx.TypeProto) -> str:
    """Empty if the model does not say."""
    kind = declared.WhichOneof("value")
    if kind == "tensor_type":
        return tensor_type(code) if (code := declared.tensor_type.elem_type) else ""
    if kind == "sequence_type":
        return f"seq({declared_type(declared.sequence_type.elem_type)})"
    return (kind or "").removesuffix("_type")


def type_proto(name: str) -> onnx.TypeProto:
    if name.startswith("seq("):
        return onnx.helper.make_sequence_type_proto(type_proto(element(name)))
    return onnx.helper.make_tensor_type_proto(CODES[name], None) if name else onnx.TypeProto()


def short(name: str) -> str:
    return name.removeprefix("tensor(")[:-1] if name.startswith("tensor(") else name
