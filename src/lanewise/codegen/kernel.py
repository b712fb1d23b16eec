"""A kernel is a generator function and a spec: nested tuples that say what to generate.

Integers of a spec that are wrapped in `Runtime` reach the generator as traced values, so one compiled kernel
serves all their values. Everything else is a compile-time constant.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import FunctionType
from typing import Any, NamedTuple

from lanewise.codegen.function import Function, Module
from lanewise.codegen.memory import CACHE_LINE, Pointer
from lanewise.codegen.typed import typed_pointer
from lanewise.codegen.types import ADDRESS, I8, I64
from lanewise.codegen.values import Index, ceil_div, minimum
from lanewise.core.dtypes import FLOAT32, DType
from lanewise.targets import Target

ENTRY = "step"
NO_KEY = -1


Span = tuple[Index, Index | None]
"""A position, and the count of lanes or items from it, where None is all."""


class Runtime(int):
    """An integer that the compiled code reads when it runs."""


class View(NamedTuple):
    """An array of the call, with one stride for each of the kernel's axes."""

    slot: int
    offset: int
    strides: tuple[int, ...]
    dtype: DType = FLOAT32


class Kernel(Function):
    """`step(arguments, parameters, task, scratch)` computes one task. Tasks are independent."""

    def __init__(self, module: Module, target: Target, name: str) -> None:
        super().__init__(module, target, name, (ADDRESS, ADDRESS, I64, ADDRESS), None)
        self.task, self.lanes = self.parameters[2], target.lanes

    def array(self, view: View) -> Pointer:
        return typed_pointer(Pointer(self.parameters[0], ADDRESS)[view.slot], view.dtype) + view.offset

    def scratch(self, sizes: Sequence[Index]) -> list[Pointer]:
        """Divides the thread's scratch memory into blocks of these numbers of bytes."""
        return [Pointer(self.parameters[3], I8) + offset for offset in carve([CACHE_LINE, *sizes])[1:-1]]

    @contextmanager
    def unless_prepared(self, key: Index) -> Iterator[None]:
        """Skips the body if this thread's last task in this step had the same key, and so left the same scratch."""
        last = Pointer(self.parameters[3], I64)
        with self.when(last[0] != key):
            last[0] = key
            yield

    def block(self, number: Index, size: Index, total: Index) -> tuple[Index, Index]:
        """The range of the `number`th block of `size` items, out of `total`."""
        return number * size, minimum(number * size + size, total)

    def chunks(self, start: Index, stop: Index, width: int) -> Iterator[Span]:
        """Whole chunks as `(position, None)`, and then what is left as `(position, count)`."""
        whole_stop = stop - (stop - start) % width
        for position in self.range(start, whole_stop, width):
            yield position, None
        for is_left in self.cases(whole_stop < stop):
            if is_left:
                yield whole_stop, stop - whole_stop

    def unrolled(self, length: Index, factor: int) -> Iterator[tuple[Index, int]]:
        """Covers a range with `(position, steps)`: `factor` steps at a time, and then one."""
        whole_stop = length - length % factor
        yield from ((position, factor) for position in self.range(0, whole_stop, factor))
        if factor > 1:
            yield from ((position, 1) for position in self.range(whole_stop, length))

    def vector_spans(self, start: Index, stop: Index, vectors: int) -> Iterator[list[Span]]:
        """Covers a range with groups of whole vectors, then single ones, each as `(position, count)`."""
        lanes = self.lanes
        if vectors > 1 or not self.target.free_masks:
            groups_stop = stop - (stop - start) % (vectors * lanes)
            for first in self.range(start, groups_stop, vectors * lanes):
                yield [(first + index * lanes, None) for index in range(vectors)]
            start = groups_stop
        if vectors > 1 and not self.target.free_masks:
            yield from ([span] for span in self.chunks(start, stop, lanes))
        else:
            yield from ([(first, minimum(stop - first, lanes))] for first in self.range(start, stop, lanes))


def carve(sizes: Sequence[Index]) -> list[Any]:
    """Where blocks of these sizes start when each begins a cache line, and last, the total."""
    return list(itertools.accumulate((ceil_div(size, CACHE_LINE) * CACHE_LINE for size in sizes), initial=0))


def scratch_bytes(sizes: Sequence[int]) -> int:
    """The first word is the key of `unless_prepared`, which the runtime sets to NO_KEY before each step."""
    return int(carve([CACHE_LINE, *sizes])[-1])


def offset_of(position: Sequence[Index], strides: Sequence[Index]) -> Index:
    return sum(index * stride for index, stride in zip(position, strides, strict=True))


def _replace_leaves(spec: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    items = [
        replace(item)
        if type(item) is kind
        else _replace_leaves(item, kind, replace)
        if isinstance(item, tuple)
        else item
        for item in spec
    ]
    return tuple.__new__(type(spec), items)


class Source(NamedTuple):
    """All that determines a kernel's code. In its spec, `...` stands for each run-time integer."""

    generator: Callable[[Kernel, Any], None]
    spec: Any
    target: Target

    def __str__(self) -> str:
        """Differs wherever the code does. The disk cache knows the text of lanewise's own generators, and no others."""
        if not (isinstance(self.generator, FunctionType) and self.generator.__module__.startswith("lanewise.kernels.")):
            return f"{self.trace()} {self.target!r}"
        return f"{self.generator.__module__}.{self.generator.__qualname__} {self.spec!r} {self.target!r}"

    def trace(self) -> Module:
        module = Module(self.target, [ENTRY])
        self.define(module, ENTRY)
        return module

    def define(self, module: Module, name: str) -> None:
        k = Kernel(module, self.target, name)
        parameters, numbers = Pointer(k.parameters[1], I64), itertools.count()
        self.generator(k, *_replace_leaves((self.spec,), type(...), lambda _: parameters[next(numbers)]))


def slots_of(spec: Any) -> set[int]:
    """The arrays that a kernel uses."""
    if isinstance(spec, View):
        return {int(spec.slot)}
    parts = spec if isinstance(spec, tuple) else ()
    return {slot for item in parts if isinstance(item, tuple) for slot in slots_of(item)}


def separate(generator: Callable[[Kernel, Any], None], spec: Any, target: Target) -> tuple[Source, list[int]]:
    """Parts a spec into what is compiled and the parameters that are read at run time."""
    parameters: list[int] = []

    def take(leaf: Runtime) -> Any:
        parameters.append(int(leaf))
        return ...

    return Source(generator, _replace_leaves((spec,), Runtime, take)[0], target), parameters
