"""Pointers to elements of any type, which load and store the type that the kernel computes in."""

from lanewise.codegen.conversions import decode, encode, storage_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import Type
from lanewise.codegen.values import Index, Value, select
from lanewise.core.dtypes import DType


def typed_pointer(address: Value, dtype: DType) -> Pointer:
    storage = storage_of(dtype)
    is_direct = dtype.kind == "opaque" or storage == address.k.real
    return Pointer(address, storage) if is_direct else _Converting(address, dtype)


class _Converting(Pointer):
    __slots__ = ("dtype",)

    def __init__(self, address: Value, dtype: DType) -> None:
        super().__init__(address, storage_of(dtype))
        self.dtype = dtype

    @property
    def loaded(self) -> Type:
        return self.k.real

    @property
    def name(self) -> str:
        return self.dtype.name

    def at(self, address: Value) -> Pointer:
        return _Converting(address, self.dtype)

    def store(self, value: Value, count: Index | None = None, *, stride: Index = 1) -> None:
        self.of(self.element).store(encode(value, self.dtype), count, stride=stride)

    def stream(self, value: Value) -> None:
        super().stream(encode(value, self.dtype))

    def _plain_load(self, type: Type) -> Value:
        return decode(self.of(self.element)._plain_load(type), self.dtype, self.loaded)

    def _counted_load(self, mask: Value | None, count: Index | None, stride: Index) -> Value:
        return decode(self.of(self.element)._counted_load(mask, count, stride), self.dtype, self.loaded)

    def _load(self, mask: Value | None, stride: Index, fill: float | None) -> Value:
        loaded = decode(self.of(self.element)._load(mask, stride, 0), self.dtype, self.loaded)
        if fill and mask is not None:  # zero bits are zero in every type
            loaded = select(mask, loaded, fill)
        return loaded
