"""Makes the buffers that a plan derives from a layer's constants."""

import dataclasses
from collections.abc import Callable, Hashable, MutableMapping, Sequence
from typing import NamedTuple

import numpy as np

from lanewise.api.arrays import Array, numpy_dtype
from lanewise.api.preparation import Prepared, tensor_of
from lanewise.core.dtypes import FLOAT64, INT32
from lanewise.primitives.planner import Packing, Planner
from lanewise.runtime.memory import ArrayForm, aligned_zeros
from lanewise.runtime.native import bind
from lanewise.runtime.plan import FIRST_INPUT_SLOT, RESULT_SLOT
from lanewise.targets import host_target

_UNUSED = np.empty(0, np.uint8)


def with_packings(
    prepared: Prepared, threads: int, inputs: int, constants: Sequence[Array], packed: MutableMapping[Hashable, Array]
) -> list[Array]:
    """The constants, and then the plan's packings of them. `packed` holds those that earlier plans made."""
    first = FIRST_INPUT_SLOT + inputs
    used = used_constants(prepared, threads, first, range(len(constants)), constants.__getitem__, packed)
    first_packing = first + len(constants)
    return [*constants, *(used.get(first_packing + index, _UNUSED) for index in range(len(prepared.packings)))]


def used_constants(
    prepared: Prepared,
    threads: int,
    first_slot: int,
    keys: Sequence[Hashable],
    load: Callable[[int], Array],
    packed: MutableMapping[Hashable, Array],
) -> dict[int, Array]:
    """The constants and packings that the steps read, by slot. Each constant has a key, and is loaded if need be."""
    slots = _Slots(first_slot, keys, load, dict(enumerate(prepared.packings, first_slot + len(keys))), packed, threads)
    return {slot: slots.array(slot) for slot in prepared.plan.slots if slot >= first_slot}


class _Slots(NamedTuple):
    """Closures that called themselves would form a cycle, and hold the weights until the next collection."""

    first: int
    keys: Sequence[Hashable]
    load: Callable[[int], Array]
    packings: dict[int, Packing]
    packed: MutableMapping[Hashable, Array]
    threads: int

    def key(self, slot: int) -> Hashable:
        if slot not in self.packings:
            return self.keys[slot - self.first]
        return self.packings[slot], tuple(self.key(source.slot) for source in self.packings[slot].sources)

    def array(self, slot: int) -> Array:
        if slot not in self.packings:
            return self.load(slot - self.first)
        buffer = self.packed.get(key := self.key(slot))
        if buffer is None:
            sources = {slot: self.array(slot) for slot in {source.slot for source in self.packings[slot].sources}}
            buffer = self.packed[key] = _make(self.packings[slot], sources, self.threads)
        return buffer


def _make(packing: Packing, sources: dict[int, Array], threads: int) -> Array:
    buffer = aligned_zeros(packing.size * packing.dtype.itemsize).view(numpy_dtype(packing.dtype))
    is_wide = packing.dtype == FLOAT64 or any(source.dtype in (FLOAT64, INT32) for source in packing.sources)
    bits, form = 64 if is_wide else 32, ArrayForm.of(buffer)
    planner = Planner(dataclasses.replace(host_target(), real_bits=bits, lane_bits=bits), threads, runs_once=True)
    packing.fill(planner, tensor_of(RESULT_SLOT, form)._replace(dtype=packing.dtype), *packing.arguments)
    arrays = [sources.get(slot, _UNUSED) for slot in range(FIRST_INPUT_SLOT, max(sources) + 1)]
    bind(planner.finish(), form, [], arrays, takes_out=True, settings=None)(None, buffer)
    return buffer
