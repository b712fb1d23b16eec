"""Plain memory layouts. An order lists the logical axes from outermost in memory to innermost."""

from __future__ import annotations

import string
from collections.abc import Sequence

Order = tuple[int, ...]

# oneDNN's named tags spell the logical axes with these letters.
_LOGICAL_SPELLINGS = (
    *("x", "nc", "ncw", "nchw", "ncdhw"),
    *("oi", "oiw", "oihw", "oidhw", "goiw", "goihw", "goidhw"),
    *("tn", "tnc", "ldnc", "ldio", "ldgo", "ldigo"),
)


def parse_tag(tag: str, rank: int) -> Order:
    """The order that a format tag such as "nhwc" or "acdb" names."""
    for spelling in (string.ascii_lowercase[: len(tag)], *_LOGICAL_SPELLINGS):
        if sorted(spelling) == sorted(tag):
            if len(tag) != rank:
                raise ValueError(f"layout {tag!r} has {len(tag)} axes, but the array has {rank}")
            return tuple(spelling.index(letter) for letter in tag)
    raise ValueError(f"layout is {tag!r}; use a plain format tag, such as 'nchw', 'nhwc' or 'acdb'")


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
