"""Builds operators from options as users spell them. Functions and layers share these."""

from typing import Any

from lanewise.core.problems import PoolKind
from lanewise.core.window import frozen_option
from lanewise.primitives.conv import Convolution
from lanewise.primitives.pool import Pooling


def flag(name: str, value: Any) -> bool:
    if getattr(value, "ndim", 0) or value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def convolution(stride: Any, padding: Any, dilation: Any, groups: Any) -> Convolution:
    return Convolution(
        frozen_option("stride", stride),
        frozen_option("padding", padding),
        frozen_option("dilation", dilation),
        frozen_option("groups", groups),
    )


def pooling(kind: PoolKind, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any) -> Pooling:
    return Pooling(
        kind,
        frozen_option("kernel_size", kernel_size),
        frozen_option("stride", stride),
        frozen_option("padding", padding),
        frozen_option("dilation", dilation),
        flag("ceil_mode", ceil_mode),
    )


def average_kind(count_include_pad: Any) -> PoolKind:
    return "avg_p" if flag("count_include_pad", count_include_pad) else "avg_np"
