"""Reads a model and its tensors.

Protobuf would hold each weight twice more, so large ones are taken out of the stream before it is parsed.
"""

import functools
import io
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from lanewise.api.arrays import Array
from lanewise.graph import lazy_constant
from lanewise.onnx.errors import InvalidModelError
from lanewise.onnx.nodes import as_constant
from lanewise.onnx.payloads import Payloads
from lanewise.onnx.types import numpy_type, short, tensor_type, tensors

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | onnx.ModelProto

_LARGE_BYTES = 4096
_GRAPH, _INITIALIZER, _RAW_DATA = 7 << 3 | 2, 5 << 3 | 2, 9 << 3 | 2  # protobuf tags: the field, and "has a length"
_FIXED_SIZES = {1: 8, 5: 4}
_PACKED_BITS = {**dict.fromkeys(tensors("int4 uint4 float4e2m1"), 4), **dict.fromkeys(tensors("int2 uint2"), 2)}
_OWN_FILE = ""


class ModelFile:
    """Holds all that it has read, so it outlives the files, and pickles."""

    def __init__(self, source: Source) -> None:
        self.model = onnx.ModelProto()
        self._folders: tuple[Path, ...] = ()
        self._payloads = Payloads()
        if isinstance(source, onnx.ModelProto):
            source = source.SerializeToString()
        if isinstance(source, bytes | bytearray | memoryview):
            self._parse(io.BytesIO(source), "the model")
        elif isinstance(source, str | os.PathLike):
            # A download cache links both the model and its data into another folder.
            self._folders = Path(source).parent.resolve(), Path(os.path.realpath(source)).parent
            with open(source, "rb") as stream:
                self._parse(stream if stream.seekable() else io.BytesIO(stream.read()), os.fspath(source))
        else:
            raise TypeError(f"the model must be a path, bytes or an onnx.ModelProto, not {type(source).__name__}")

    def _parse(self, stream: BinaryIO, name: str) -> None:
        size, graph = stream.seek(0, os.SEEK_END), self.model.graph
        try:
            for graph_span in _large_fields(stream, (0, size), _GRAPH, self.model):
                for tensor_span in _large_fields(stream, graph_span, _INITIALIZER, graph):
                    tensor = graph.initializer.add()
                    for start, end in list(_large_fields(stream, tensor_span, _RAW_DATA, tensor))[-1:]:
                        self._payloads.read((_OWN_FILE, str(start), ""), stream, start, end - start)
                        del tensor.external_data[:]  # one that once was external may still say where
                        tensor.external_data.add(key="offset", value=str(start))
                        tensor.data_location = tensor.EXTERNAL
        except DecodeError as error:
            raise InvalidModelError(f"{name} is truncated, or not an ONNX file: {error}") from None
        if not (self.model.HasField("graph") and self.model.opset_import):
            lacking = "opset" if self.model.HasField("graph") else "graph"
            raise InvalidModelError(f"{name} is truncated, or not an ONNX file: it has no {lacking}")

    def constant(self, tensor: onnx.TensorProto) -> Any:
        """As nodes take it. One that waits on disk is read when it is packed."""
        dtype = numpy_type(tensor.data_type)
        if tensor.data_location == tensor.EXTERNAL and dtype not in (np.int64, np.bool_):
            if self._payloads.is_shelved(self._external(tensor)):
                return lazy_constant(tensor.dims, dtype, functools.partial(self.array, tensor))
        return as_constant(self.array(tensor))

    def array(self, tensor: onnx.TensorProto) -> Array:
        """Read-only."""
        shape, dtype, kind = tuple(tensor.dims), numpy_type(tensor.data_type), tensor_type(tensor.data_type)
        stored = None
        if tensor.data_location == tensor.EXTERNAL:
            stored = self._payloads[self._external(tensor)]
        elif tensor.HasField("raw_data"):
            stored = np.frombuffer(tensor.raw_data, np.uint8)
        _check_size(tensor, _bytes_needed(tensor) if stored is None else stored.size)
        try:
            if stored is None:
                array = onnx.numpy_helper.to_array(tensor)
            elif kind in _PACKED_BITS:
                packed = onnx.TensorProto(dims=shape, data_type=tensor.data_type, raw_data=stored.tobytes())
                array = onnx.numpy_helper.to_array(packed)
            else:
                array = stored.view(dtype).reshape(shape)
        except (ValueError, TypeError) as error:
            raise InvalidModelError(f"{_described(tensor)} does not match its data: {error}") from None
        array.flags.writeable = False
        return array

    def _external(self, tensor: onnx.TensorProto) -> tuple[str, str, str]:
        """Reads its bytes, and gives their key."""
        entries = {entry.key: entry.value for entry in tensor.external_data}
        key = location, offset, length = (
            entries.get("location", _OWN_FILE),
            entries.get("offset", "0"),
            entries.get("length", ""),
        )
        if not length and location != _OWN_FILE:
            key = location, offset, length = location, offset, str(_bytes_needed(tensor))
        if key not in self._payloads:
            where = f"the data of the tensor {tensor.name!r} is in {location!r}"
            if not all(isinstance(text, str) and text.isdecimal() and len(text) < 20 for text in (offset, length)):
                raise InvalidModelError(f"{where}, with offset {offset!r} and length {length!r}; both must be counts")
            with open(self._data_file(location, where), "rb") as stream:
                if (end := int(offset) + int(length)) > (size := stream.seek(0, os.SEEK_END)):
                    raise InvalidModelError(f"{where} up to byte {end}, but that file is truncated at {size}")
                self._payloads.read(key, stream, int(offset), int(length))
        _check_size(tensor, self._payloads.size(key))
        return key

    def _data_file(self, location: str, where: str) -> Path:
        if not self._folders:
            raise InvalidModelError(f"{where}; load the model by its path, so that this file can be found")
        if not isinstance(location, str) or "\0" in location:
            raise InvalidModelError(f"{where}, which is not a file name")
        path = Path(os.path.realpath(self._folders[0] / location))
        if os.path.isabs(location) or not any(map(path.is_relative_to, self._folders)):
            raise InvalidModelError(f"{where}, which leads outside the model's folder; put it beside the model")
        if not path.is_file():
            raise InvalidModelError(f"{where}, but {self._folders[0]} holds no such file")
        return path


def _described(tensor: onnx.TensorProto) -> str:
    return f"the tensor {tensor.name!r}, {short(tensor_type(tensor.data_type))}{list(tensor.dims)},"


def _bytes_needed(tensor: onnx.TensorProto) -> int:
    if min(tensor.dims, default=0) < 0:
        raise InvalidModelError(f"{_described(tensor)} has a negative size")
    bits = _PACKED_BITS.get(tensor_type(tensor.data_type), 8 * numpy_type(tensor.data_type).itemsize)
    return -(-math.prod(tensor.dims) * bits // 8)


def _check_size(tensor: onnx.TensorProto, size: int) -> None:
    if size != (needed := _bytes_needed(tensor)):
        raise InvalidModelError(f"{_described(tensor)} has {size} bytes of data, but needs {needed}")


def _varint(stream: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := stream.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise DecodeError("it ends within a number")


def _large_fields(stream: BinaryIO, span: tuple[int, int], wanted: int, message: Any) -> Iterator[tuple[int, int]]:
    """The spans of a message's large fields with one tag. All its other fields are merged into `message`."""
    unmerged, end = span

    def merge_until(position: int) -> None:
        stream.seek(unmerged)
        message.MergeFromString(stream.read(position - unmerged))

    field = unmerged
    while field < end:
        stream.seek(field)
        tag = _varint(stream)
        if tag < 8 or tag & 7 not in (0, 2, *_FIXED_SIZES):
            raise DecodeError(f"byte {field} starts no field")
        size = _FIXED_SIZES.get(tag & 7) or _varint(stream)
        start = stream.tell()
        following = start + (size if tag & 7 else 0)
        if following > end:
            raise DecodeError(f"the field at byte {field} needs {following - end} more bytes")
        if tag == wanted and size >= _LARGE_BYTES:
            merge_until(field)
            yield start, following
            unmerged = following
        field = following
    merge_until(end)
