"""Typed loads and stores. They own tails and strides, and never touch an element that they were not asked for."""

import functools
import operator
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.function import Function
from lanewise.codegen.shuffles import pick
from lanewise.codegen.types import ADDRESS, BOOL, I32, I64, Type
from lanewise.codegen.values import Index, Value, clamp, is_static, select

CACHE_LINE = 64
_MAX_CHAINED_STEPS = 32
MAX_SHUFFLED_STRIDE = 4
"""Up to this stride, whole vectors and shuffles beat a gather."""


class Bounds(NamedTuple):
    """A range of offsets from a pointer, in 32 bits so that whole vectors of offsets can be tested."""

    low: Value
    length: Value
    certain: range = range(0)
    """Offsets that are known to lie in it."""

    @classmethod
    def between(cls, k: Function, low: Index, high: Index, reach: int, certain: range = range(0)) -> Bounds:
        """Only offsets from 0 to `reach` will be tested."""
        first, stop = (k.coerce(clamp(bound, 0, reach), I64).to(I32) for bound in (low, high))
        return cls(first, stop - first, certain)

    def seen_from(self, offset: Index) -> Bounds:
        if isinstance(offset, Value):
            return Bounds(self.low - offset.to(I32), self.length)
        return Bounds(self.low - offset, self.length, range(self.certain.start - offset, self.certain.stop - offset))

    def mask(self, start: int, stride: int) -> Value | None:
        """Which of the offsets `start`, `start + stride` and so on lie in the range. None is all."""
        k, lanes = self.low.k, self.low.k.target.lanes
        if start in self.certain and start + (lanes - 1) * stride in self.certain:
            return None
        from_low = k.lane_constants(range(0, lanes * stride, stride)) - (self.low - start)
        mask = k.pure(BOOL.vector(lanes), f"icmp ult {from_low.typed}, {self.length.splat(lanes).use()}")
        # Where masks have their own registers, LLVM should keep one rather than make it again at each use.
        return k.pure(mask.type, f"freeze {mask.typed}") if k.target.vector_length else mask


class Pointer:
    """An address with an element type. Offsets and strides count elements."""

    __slots__ = ("address", "element", "k")

    def __init__(self, address: Value, element: Type) -> None:
        self.address, self.element, self.k = address, element, address.k

    def __add__(self, offset: Index) -> Pointer:
        if is_static(offset, 0):
            return self
        step = self.k.coerce(offset, I64)
        moved = self.k.pure(ADDRESS, f"getelementptr {self.element}, {self.address.typed}, {step.typed}")
        return self.at(moved)

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset)._plain_load(self.element)

    def __setitem__(self, offset: Index, value: Index) -> None:
        (self + offset)._plain_store(self.k.coerce(value, self.element))

    def stepped(self, count: Index, step: Index) -> Pointer:
        """`self + count * step`. A few static steps are taken one by one, so that no multiple holds a register."""
        if isinstance(count, Value) or count > _MAX_CHAINED_STEPS:
            return self + count * step
        return functools.reduce(operator.add, [step] * count, self)

    @property
    def loaded(self) -> Type:
        """The type of the lanes that loads give and stores take."""
        return self.element

    @property
    def name(self) -> str:
        """Of the elements' type."""
        return self.element.suffix

    def at(self, address: Value) -> Pointer:
        """A pointer of the same kind."""
        return Pointer(address, self.element)

    def of(self, element: Type) -> Pointer:
        return Pointer(self.address, element)

    @property
    def vector(self) -> Type:
        return self.element.vector(self.k.target.lanes)

    def load(self, count: Index | None = None, *, stride: Index = 1, fill: float | None = None) -> Value:
        """The first `count` lanes, which is from 0 to all. The others hold `fill`, or anything without it."""
        count = self._partial(count)
        if is_static(stride, 0) and (count is None or fill is None):
            return self[0].splat(self.vector.lanes)
        if count is None:
            return self._plain_load(self.vector) if is_static(stride, 1) else self._load(None, stride, None)
        if self.k.target.vector_length and fill is None:
            return self._counted_load(None, count, stride)
        return self._load(self.first_lanes(count), stride, fill or 0)

    def store(self, value: Value, count: Index | None = None, *, stride: Index = 1) -> None:
        k, vector, count = self.k, self.vector, self._partial(count)
        value, unit = k.coerce(value, vector), is_static(stride, 1)
        if count is None and unit:
            self._plain_store(value)
        elif k.target.vector_length:
            name = "vp.store.{}.p0" if unit else "experimental.vp.strided.store.{}.p0.i64"
            operands = self._counted_operands(None, count, stride)
            k.call("llvm." + name.format(vector.suffix), None, value, *operands, align=self.element.bytes)
        else:
            if k.target.free_masks and self.element.kind == "int":
                k.keep(value)  # LLVM 22 would fold a truncation in, and then store a lone lane at its former width
            where = self.address if unit else self._lane_addresses(stride)
            mask = self._all_lanes() if count is None else self.first_lanes(count)
            name = f"llvm.masked.{'store' if unit else 'scatter'}.{vector.suffix}.{where.type.suffix}"
            k.call(name, None, value, where, k.constant(self.element.bytes, I32), mask)

    def stream(self, value: Value) -> None:
        """Stores a whole vector past the caches. The address is a multiple of the vector's size."""
        size = value.type.lanes * value.type.bytes
        self.k.emit(f"store {value.typed}, {self.address.typed}, align {size}, !nontemporal !{{i32 1}}")

    def lanes_to_alignment(self) -> Value:
        """How many elements lie before the next address that is a multiple of a vector's size."""
        return -(self.address.to(I64) // self.element.bytes) & self.vector.lanes - 1

    def load_phases(self, stride: int, phases: int, valid: Bounds | None = None, fill: float = 0) -> list[Value]:
        """Vector `p` holds elements `p`, `p + stride` and so on. Those outside the `valid` range hold `fill`.

        Without a range, `stride` whole vectors must be readable.
        """
        lanes = self.vector.lanes
        if self.k.target.vector_length or stride > MAX_SHUFFLED_STRIDE:
            masks = [valid and valid.mask(phase, stride) for phase in range(phases)]
            return [(self + phase)._load(mask, stride, fill) for phase, mask in enumerate(masks)]
        parts = [
            (self + start)._load(valid and valid.mask(start, 1), 1, fill) for start in range(0, stride * lanes, lanes)
        ]
        if stride == 1:
            return parts
        return [pick(parts, range(phase, stride * lanes, stride)) for phase in range(phases)]

    def store_phases(self, vectors: Sequence[Value], count: Index | None = None) -> None:
        """Interleaves the first `count` lanes of the vectors."""
        lanes, phases = self.vector.lanes, len(vectors)
        for part, vector in enumerate(vectors):
            if self.k.target.vector_length:
                (self + part).store(vector, count, stride=phases)
                continue
            places = range(part * lanes, (part + 1) * lanes)
            mixed = pick(vectors, [place % phases * lanes + place // phases for place in places])
            (self + places[0]).store(mixed, None if count is None else clamp(count * phases - places[0], 0, lanes))

    def prefetch(self, elements: int = 1, *, write: bool = False, level: int = 1) -> None:
        """A hint, which may point anywhere."""
        flags = [self.k.constant(flag, I32) for flag in (write, 4 - level, 1)]
        for offset in range(0, elements * self.k.target.prefetch, CACHE_LINE // self.element.bytes):
            self.k.call("llvm.prefetch.p0", None, (self + offset).address, *flags)

    def first_lanes(self, count: Index) -> Value:
        lanes = range(self.vector.lanes)
        if isinstance(count, int):
            return self.k.lane_constants((int(lane < count) for lane in lanes), BOOL)
        return self.k.lane_constants(lanes) < count.to(I32)

    def atomic_load(self) -> Value:
        return self.k.compute(self.element, f"load atomic {self.element}, {self.address.typed} seq_cst, align 8")

    def atomic(self, operation: str, value: Index) -> Value:
        """Applies "add", "and" or "xchg", and gives the value that was there before."""
        operand = self.k.coerce(value, self.element).typed
        return self.k.compute(self.element, f"atomicrmw {operation} {self.address.typed}, {operand} seq_cst")

    def _partial(self, count: Index | None) -> Index | None:
        return None if is_static(count, self.vector.lanes) else count

    def _all_lanes(self) -> Value:
        return self.k.constant(1, BOOL.vector(self.vector.lanes))

    def _plain_load(self, type: Type) -> Value:
        return self.k.compute(type, f"load {type}, {self.address.typed}, align {type.bytes}")

    def _plain_store(self, value: Value) -> None:
        self.k.emit(f"store {value.typed}, {self.address.typed}, align {value.type.bytes}")

    def _load(self, mask: Value | None, stride: Index, fill: float | None) -> Value:
        k, vector, unit = self.k, self.vector, is_static(stride, 1)
        if mask is None and unit:
            return self._plain_load(vector)
        if k.target.vector_length:
            loaded = self._counted_load(mask, None, stride)
            if mask is not None:
                loaded = select(mask, loaded, fill)
            return loaded
        where = self.address if unit else self._lane_addresses(stride)
        name = f"llvm.masked.{'load' if unit else 'gather'}.{vector.suffix}.{where.type.suffix}"
        mask = self._all_lanes() if mask is None else mask
        gathered: Value = k.call(
            name, vector, where, k.constant(self.element.bytes, I32), mask, k.constant(fill or 0, vector)
        )
        return gathered

    def _counted_load(self, mask: Value | None, count: Index | None, stride: Index) -> Value:
        name = "vp.load.{}.p0" if is_static(stride, 1) else "experimental.vp.strided.load.{}.p0.i64"
        operands = self._counted_operands(mask, count, stride)
        symbol = "llvm." + name.format(self.vector.suffix)
        loaded: Value = self.k.call(symbol, self.vector, *operands, align=self.element.bytes)
        return self.k.compute(self.vector, f"freeze {loaded.typed}")

    def _counted_operands(self, mask: Value | None, count: Index | None, stride: Index) -> list[Value]:
        k = self.k
        byte_stride = [] if is_static(stride, 1) else [k.coerce(stride * self.element.bytes, I64)]
        length = k.coerce(self.vector.lanes if count is None else count, I64).to(I32)
        return [self.address, *byte_stride, self._all_lanes() if mask is None else mask, length]

    def _lane_addresses(self, stride: Index) -> Value:
        lanes = self.vector.lanes
        offsets = self.k.lane_constants(range(lanes), I64) * stride
        return self.k.pure(
            ADDRESS.vector(lanes), f"getelementptr {self.element}, {self.address.typed}, {offsets.typed}"
        )
