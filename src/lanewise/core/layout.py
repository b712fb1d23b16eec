"""Memory layouts and their format tags. An order lists the logical axes from outermost in memory to innermost."""

import functools
import math
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

Order = tuple[int, ...]

# oneDNN's named tags spell the logical axes with these letters.
_LOGICAL_SPELLINGS = (
    *("x", "nc", "ncw", "nchw", "ncdhw"),
    *("oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw"),
    *("tn", "tnc", "ldnc", "ldio", "ldgo", "ldigo"),
)
_TAG = re.compile(r"([a-zA-Z]*)((?:[1-9][0-9]{0,8}[a-z])*)")
MAX_BLOCKS = 6
"""oneDNN's tags have up to four. Each can double the steps of a copy."""


class Block(NamedTuple):
    axis: int
    size: int


class Digit(NamedTuple):
    """An index along an axis is a sum of digits. One unit of this one is `place` indices and `stride` elements."""

    place: int
    stride: int


Digits = tuple[Digit, ...]
"""Of one axis, by rising place. The first place is 1, and each divides the next."""


class Layout(NamedTuple):
    """The normal form of a tag: the order of the axes, and inside them all, the blocks from outermost to innermost."""

    order: Order
    blocks: tuple[Block, ...] = ()

    @property
    def tag(self) -> str:
        blocked = {block.axis for block in self.blocks}
        letters = [tag_of((axis,)).upper() if axis in blocked else tag_of((axis,)) for axis in self.order]
        return "".join([*letters, *(f"{size}{tag_of((axis,))}" for axis, size in self.blocks)])

    def block_size(self, axis: int) -> int:
        return math.prod(block.size for block in self.blocks if block.axis == axis)

    def padded_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        return tuple(size + -size % self.block_size(axis) for axis, size in enumerate(shape))

    def buffer_size(self, shape: Sequence[int]) -> int:
        return math.prod(self.padded_shape(shape))

    def digits(self, shape: Sequence[int], stride: int = 1) -> tuple[Digits, ...]:
        """For each axis, in a buffer whose elements lie `stride` apart."""
        padded, places = self.padded_shape(shape), [1] * len(shape)
        outer = [Block(axis, padded[axis] // self.block_size(axis)) for axis in self.order]
        strides: list[dict[int, int]] = [{} for _ in shape]
        for axis, size in reversed([*outer, *self.blocks]):
            strides[axis][places[axis]] = stride  # this replaces the digit of a block of one
            places[axis] *= size
            stride *= size
        return tuple(tuple(Digit(*item) for item in by_place.items()) for by_place in strides)


@functools.lru_cache(maxsize=256)
def parse_layout(tag: str, rank: int) -> Layout:
    """The layout that a format tag such as "nhwc", "acdb" or "OIhw4i16o4i" names."""
    match = _TAG.fullmatch(tag)
    letters = match[1].lower() if match else ""
    spellings = (string.ascii_lowercase[: len(letters)], *_LOGICAL_SPELLINGS)
    spelling = next((known for known in spellings if sorted(known) == sorted(letters)), None)
    if match is None or spelling is None:
        raise ValueError(f"layout is {tag!r}; use a format tag, such as 'nhwc', 'acdb', 'nChw16c' or 'OIhw4i16o4i'")
    if len(letters) != rank:
        raise ValueError(f"layout {tag!r} has {len(letters)} axes, but the array has {rank}")
    blocks = re.findall(r"([0-9]+)([a-z])", match[2])
    # A few of oneDNN's tags, such as OhwI24o, have a capital to spare.
    blocked, capitals = {letter.upper() for _, letter in blocks}, set(filter(str.isupper, match[1]))
    if not blocked <= capitals or (capitals and not blocked):
        raise ValueError(f"layout is {tag!r}; a blocked axis has a capital and a block, as C and 16c in 'nChw16c'")
    if len(blocks) > MAX_BLOCKS:
        raise ValueError(f"layout {tag!r} has {len(blocks)} blocks; the limit is {MAX_BLOCKS}")
    return Layout(
        tuple(map(spelling.index, letters)), tuple(Block(spelling.index(letter), int(size)) for size, letter in blocks)
    )


def tag_of(order: Order) -> str:
    return "".join(chr(ord("a") + axis) for axis in order)


def channel_order(rank: int, channels_last: bool) -> Order:
    return (0, *range(2, rank), 1) if channels_last else tuple(range(rank))


def dense_strides(shape: Sequence[int], order: Order) -> tuple[int, ...]:
    strides, step = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = step
        step *= max(shape[axis], 1)
    return tuple(strides)


def order_of(shape: Sequence[int], strides: Sequence[int]) -> Order:
    """The dense order nearest to a view's. Broadcast axes keep their logical place."""
    stored = [axis for axis, stride in enumerate(strides) if stride]
    by_stride = iter(sorted(stored, key=lambda axis: (-abs(strides[axis]), shape[axis] == 1)))
    return tuple(next(by_stride) if stride else axis for axis, stride in enumerate(strides))


def is_channels_last(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the channels of an `N, C, spatial…` view lie closer together than its pixels."""
    steps = [abs(stride) for size, stride in zip(shape[2:], strides[2:], strict=True) if size > 1 and stride]
    pixel_step, channel_step = min(steps, default=abs(strides[-1])), abs(strides[1])
    if shape[1] == 1:
        return bool(steps) and channel_step == pixel_step
    return 0 < channel_step < pixel_step or (channel_step == 1 and pixel_step == 0)
