"""oneDNN's memories and primitives, on the CPU. The numbers are from dnnl_types.h."""

import ctypes
import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

import lanewise as lw
from benchmarks.contest import Contestant, UnsupportedError
from benchmarks.onednn.library import call, create, load
from lanewise.api.arrays import dtype_of
from lanewise.cli.data import Stored, Tensor, memory_of
from lanewise.core.dtypes import FLOAT32, DType
from lanewise.core.problems import TYPE_NAMES

Handle = ctypes.c_void_p

SOURCE, DESTINATION, WEIGHTS, BIAS, _SCRATCHPAD = 1, 17, 33, 41, 80
_CPU = _IN_ORDER = _ANY_FORMAT = _USER_SCRATCHPAD = 1
_FORWARD_INFERENCE = 96
_FIRST_TAG = 2
SCALES = 4096  # added to the role of the argument that they scale
_TYPE_CODES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6, "f8_e5m2": 9, "f8_e4m3": 10}
_RELU = 0x20
_QUERY_IMPLEMENTATION, _QUERY_ARGUMENT = 8, 255
_MAX_RANK = 12


@functools.cache
def engine() -> Handle:
    return create("engine_create", _CPU, ctypes.c_size_t(0))


@functools.cache
def _stream() -> Handle:
    return create("stream_create", engine(), _IN_ORDER)


def dims(values: Iterable[int]) -> ctypes.Array:
    return (ctypes.c_int64 * _MAX_RANK)(*values)


def _type_code(dtype: DType) -> int:
    if TYPE_NAMES[dtype] not in _TYPE_CODES:
        raise UnsupportedError(f"oneDNN takes no array of {dtype.name}")
    return _TYPE_CODES[TYPE_NAMES[dtype]]


def any_layout(shape: Sequence[int], dtype: DType = FLOAT32) -> Handle:
    """Leaves the layout to the primitive."""
    return create("memory_desc_create_with_tag", len(shape), dims(shape), _type_code(dtype), _ANY_FORMAT)


@functools.cache
def tag_codes() -> dict[str, int]:
    """Every format tag of the library, spelled with a, b, c and so on."""
    names = (load().dnnl_fmt_tag2str(code).decode() for code in itertools.count(_FIRST_TAG))
    tags = itertools.takewhile(lambda name: "last" not in name, names)
    return {tag: code for code, tag in enumerate(tags, _FIRST_TAG)}


def tagged_layout(shape: Sequence[int], tag: str, dtype: DType = FLOAT32) -> Handle:
    if tag not in tag_codes():
        raise UnsupportedError(f"oneDNN has no tag {tag}")
    return create("memory_desc_create_with_tag", len(shape), dims(shape), _type_code(dtype), tag_codes()[tag])


def layout_of(array: Stored) -> Handle:
    dtype = dtype_of(memory_of(array).dtype)
    if isinstance(array, lw.Blocked):
        return tagged_layout(array.shape, array.layout, dtype)
    strides = dims(stride // array.itemsize for stride in array.strides)
    return create("memory_desc_create_with_strides", array.ndim, dims(array.shape), _type_code(dtype), strides)


def attributes(relu: bool = False, scale_masks: Iterable[tuple[int, int]] = ()) -> Handle:
    """Each scaled argument's role comes with a bit for each axis along which its scales vary."""
    handle = create("primitive_attr_create")
    call("primitive_attr_set_scratchpad_mode", handle, _USER_SCRATCHPAD)  # so that no call allocates
    for role, mask in scale_masks:
        call("primitive_attr_set_scales_mask", handle, role, mask)
    if relu:
        post_ops = create("post_ops_create")
        call("post_ops_append_eltwise", post_ops, _RELU, ctypes.c_float(0), ctypes.c_float(0))
        call("primitive_attr_set_post_ops", handle, post_ops)
    return handle


def reorder_descriptor(source: Handle, destination: Handle) -> Handle:
    return create("reorder_primitive_desc_create", source, engine(), destination, engine(), attributes())


class Memory(NamedTuple):
    layout: Handle
    buffer: np.ndarray

    @classmethod
    def over(cls, array: Stored) -> Memory:
        return cls(layout_of(array), memory_of(array))

    @classmethod
    def allocate(cls, layout: Handle) -> Memory:
        """From the allocator that serves lanewise's arrays, so that alignment and page sizes match."""
        return cls(layout, Tensor((-(-load().dnnl_memory_desc_get_size(layout) // 4),)).empty())

    def copy_to(self, destination: Memory) -> None:
        descriptor = reorder_descriptor(self.layout, destination.layout)
        Primitive(descriptor, {SOURCE: self, DESTINATION: destination}).run()


class _Argument(ctypes.Structure):
    _fields_ = (("role", ctypes.c_int), ("memory", Handle))


def allocate_argument(descriptor: Handle, role: int) -> Memory:
    """Memory in the layout that the primitive chose."""
    return Memory.allocate(Handle(load().dnnl_primitive_desc_query_md(descriptor, _QUERY_ARGUMENT, role)))


class Primitive:
    """A primitive bound to its memories: `run()` is one foreign call with nothing left to convert."""

    def __init__(self, descriptor: Handle, memories: dict[int, Memory]) -> None:
        memories = {**memories, _SCRATCHPAD: allocate_argument(descriptor, _SCRATCHPAD)}
        arguments = (_Argument * len(memories))()
        for index, (role, (layout, buffer)) in enumerate(memories.items()):
            arguments[index] = role, create("memory_create", layout, engine(), Handle(buffer.ctypes.data))
        arguments.owners = memories  # oneDNN holds only addresses, so `run` must keep the buffers alive
        primitive = create("primitive_create", descriptor)
        # With OpenMP a call returns when the work is done, so there is no stream to wait for.
        execute = load().dnnl_primitive_execute
        self.run = functools.partial(execute, primitive, _stream(), len(arguments), arguments)

        name = ctypes.c_char_p()
        call("primitive_desc_query", descriptor, _QUERY_IMPLEMENTATION, 0, ctypes.byref(name))
        self.implementation = name.value.decode()


def inference(kind: str, *arguments: object) -> Handle:
    return create(f"{kind}_forward_primitive_desc_create", engine(), _FORWARD_INFERENCE, *arguments)


def contestant(
    descriptor: Handle, y: np.ndarray, *operands: np.ndarray, others: dict[int, np.ndarray] | None = None
) -> Contestant:
    """The operands are copied into the layouts that the primitive chose. `others` are used as they are, by role."""
    memories = {role: Memory.over(values) for role, values in (others or {}).items()}
    memories[DESTINATION] = allocate_argument(descriptor, DESTINATION)
    for role, operand in zip((SOURCE, WEIGHTS, BIAS), operands, strict=False):
        memories[role] = allocate_argument(descriptor, role)
        Memory.over(operand).copy_to(memories[role])
    return contestant_over(descriptor, memories, y)


def contestant_over(
    descriptor: Handle, memories: dict[int, Memory], y: np.ndarray, role: int = DESTINATION
) -> Contestant:
    """Its result is the argument with that role, copied into `y`."""
    primitive = Primitive(descriptor, memories)

    def result() -> np.ndarray:
        primitive.run()
        memories[role].copy_to(Memory.over(y))
        return y

    return Contestant(primitive.implementation, primitive.run, result)
