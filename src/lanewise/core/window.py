"""How a sliding window moves along each spatial axis."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

type Ints = int | Sequence[int]
Padding = int | str | Sequence[int | Sequence[int]]

MAX_WINDOW_VALUE = 2**31 - 1


class Axis(NamedTuple):
    """Output `o` reads inputs `o * stride - before + tap * dilation`, for each tap below `kernel`."""

    size: int
    out: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    after: int = 0
    is_transposed: bool = False
    """Inputs and outputs swap their roles in that formula."""

    @property
    def extent(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def phases(self) -> int:
        """Into how many classes the outputs fall, which have no tap in common."""
        return self.stride // math.gcd(self.stride, self.dilation) if self.is_transposed else 1

    def span(self, outputs: int) -> int:
        """The most input that so many neighbouring outputs reach across."""
        if self.is_transposed:
            return min(self.size, (outputs + self.extent - 2) // self.stride + 1)
        return min(self.size, (outputs - 1) * self.stride + self.extent)

    @property
    def is_pointwise(self) -> bool:
        """Each output reads one input, and no output reads padding."""
        return self.kernel == 1 and not self.is_padded

    @property
    def is_global(self) -> bool:
        """One window covers exactly the input."""
        covers = (self.out, self.kernel, self.extent, self.before) == (1, self.size, self.size, 0)
        return covers and not self.is_transposed

    @property
    def overhang(self) -> tuple[int, int]:
        """How far the first and the last window reach outside the input."""
        return max(self.before, 0), max((self.out - 1) * self.stride + self.extent - self.before - self.size, 0)

    @property
    def is_padded(self) -> bool:
        """Some output lacks some tap."""
        return self.is_transposed or any(self.overhang)


class Window(NamedTuple):
    """A window as the user gave it, checked, before any input size is known."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...] | None  # None is "same"
    ceil_mode: bool = False

    def over(self, sizes: Sequence[int]) -> tuple[Axis, ...]:
        return tuple(self._axis(index, size) for index, size in enumerate(sizes))

    def _axis(self, index: int, size: int) -> Axis:
        kernel, stride, dilation = self.kernel[index], self.stride[index], self.dilation[index]
        extent = (kernel - 1) * dilation + 1
        if self.padding is None:
            total = max(0, (-(-size // stride) - 1) * stride + extent - size)
            before, after = total // 2, total - total // 2
        else:
            before, after = self.padding[index]
        room = size + before + after - extent
        out = (room + (stride - 1 if self.ceil_mode else 0)) // stride + 1
        if self.ceil_mode and out > 1 and room % stride and (out - 1) * stride >= size + before:
            out -= 1  # the added window may not start in the far padding
        if out < 1:
            raise ValueError(
                f"the kernel spans {extent} along spatial axis {index}, but the padded input has only "
                f"{size + before + after}; use a smaller kernel or dilation, or more padding"
            )
        return Axis(size, out, kernel, stride, dilation, before, after)


def make_window(
    kernel: tuple[int, ...], stride: Ints, padding: Padding, dilation: Ints, ceil_mode: bool = False
) -> Window:
    rank = len(kernel)
    strides, dilations = per_axis("stride", stride, rank), per_axis("dilation", dilation, rank)
    return Window(kernel, strides, dilations, _padding_pairs(padding, rank), ceil_mode)


def integer(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or is_sequence(value):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    number = operator.index(value)
    if not least <= number <= MAX_WINDOW_VALUE:
        raise ValueError(f"{name} is {number}; it must be at least {least} and at most {MAX_WINDOW_VALUE}")
    return number


def frozen_option(name: str, value: Any, depth: int = 2) -> Any:
    """An option as nested tuples of plain integers, so that equal options are the same option."""
    if type(value) is int or value is None or type(value) is str:
        return value
    if depth and is_sequence(value):
        return tuple([frozen_option(name, item, depth - 1) for item in value])
    return integer(name, value, least=-MAX_WINDOW_VALUE)


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0


def per_axis(name: str, value: Any, rank: int) -> tuple[int, ...]:
    """One positive integer for each spatial axis."""
    return tuple(integer(name, item) for item in spread(name, value, rank))


def spread(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    items = tuple(value) if is_sequence(value) else (value,)
    if len(items) not in (1, rank):
        raise ValueError(f"{name} is {value!r}, but there are {rank} spatial axes; give one value, or one for each")
    return items * (rank // len(items))


def _padding_pairs(padding: Any, rank: int) -> tuple[tuple[int, int], ...] | None:
    if isinstance(padding, str):
        if padding not in ("same", "valid"):
            raise ValueError(f"padding is {padding!r}; use 'same', 'valid', integers or (before, after) pairs")
        return None if padding == "same" else ((0, 0),) * rank
    if rank == 1 and is_sequence(padding) and len(padding) == 2 and not is_sequence(padding[0]):
        padding = (padding,)
    return tuple(_padding_pair(item) for item in spread("padding", padding, rank))


def _padding_pair(item: Any) -> tuple[int, int]:
    if not is_sequence(item):
        return (integer("padding", item, least=0),) * 2
    if len(item) != 2:
        raise ValueError(f"padding holds {item!r}; a pair must be (before, after)")
    before, after = (integer("padding", side, least=-MAX_WINDOW_VALUE) for side in item)
    return before, after
