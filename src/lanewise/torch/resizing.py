"""Interpolation as an operator of our own, since AOTAutograd would spell PyTorch's in gathers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from lanewise.api import resampling
from lanewise.api.grad.pooling import interpolate_input
from lanewise.torch.rules.table import require_floats, rule

_LINEAR_MODES = ("linear", "bilinear", "trilinear")


def resize(
    expected: Tensor,
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    """Takes the arguments of `functional.interpolate`."""
    rank = input.ndim - 2
    if antialias or mode not in ("nearest", "nearest-exact", *_LINEAR_MODES) or input.dtype != expected.dtype:
        return NotImplemented
    given = scale_factor if size is None else size
    each = list(given) if isinstance(given, list | tuple) else [given] * rank
    if not all(isinstance(one, (int, float) if size is None else (int, torch.SymInt)) for one in each):
        return NotImplemented
    scales = [] if size is not None or recompute_scale_factor else list(map(float, each))
    if size is None:
        pairs = zip(input.shape[2:], each, strict=True)
        each = [own * int(factor) if factor == int(factor) else math.floor(own * factor) for own, factor in pairs]
    return interpolate(input, each, mode, bool(align_corners), scales)


def _resized_like(x: Tensor, size: Sequence[int], *_: Any) -> Tensor:
    layout = torch._prims_common.suggest_memory_format(x)
    return torch.empty((*x.shape[:2], *size), dtype=x.dtype, device=x.device, memory_format=layout)


@torch.library.custom_op("lanewise::interpolate", mutates_args=())
def interpolate(x: Tensor, size: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float]) -> Tensor:
    """`scales` is empty, or has the factor that was asked for along each axis."""
    options = {"scale_factor": tuple(scales)} if scales else {"size": tuple(size)}
    y = functional.interpolate(x, mode=mode, align_corners=align_corners or None, **options)
    return y.contiguous(memory_format=torch._prims_common.suggest_memory_format(x))


@torch.library.custom_op("lanewise::interpolate_backward", mutates_args=())
def _backward(dy: Tensor, size: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float]) -> Tensor:
    """`size` is the input's. PyTorch's own operators for this cannot be traced with symbolic sizes."""
    x = _resized_like(dy, size)
    name = f"_upsample_nearest_exact{len(size)}d" if mode == "nearest-exact" else f"upsample_{mode}{len(size)}d"
    options = scales if mode.startswith("nearest") else [align_corners, *scales]
    return x.copy_(getattr(torch.ops.aten, f"{name}_backward")(dy, dy.shape[2:], x.shape, *options))


def _keep(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.arguments = inputs[0].shape[2:], *inputs[2:]


def _pull_back(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    return _backward(dy, *ctx.arguments), None, None, None, None


interpolate.register_fake(_resized_like)
_backward.register_fake(_resized_like)
interpolate.register_autograd(_pull_back, setup_context=_keep)


def _require_same_positions(
    mode: str, align_corners: bool, before: Sequence[int], after: Sequence[int], scales: Sequence[float | None]
) -> None:
    """Our positions are exact fractions. PyTorch's are floats, which at a few sizes pick the neighbouring pixel."""
    for size, resized, scale in zip(before, after, scales or [None] * len(after), strict=True):
        if scale and not align_corners and size * scale != resized:
            raise ValueError("the scale factor does not give a whole size")
        if mode.startswith("nearest"):
            halves = 2 * np.arange(resized) + (mode == "nearest-exact")
            steps = [real(1 / scale) if scale else real(size) / real(resized) for real in (np.float32, np.float64)]
            for positions in (step * (halves / 2).astype(real) for step in steps for real in (step.dtype, np.float64)):
                if (positions.astype(np.float32).astype(int) != halves * size // (2 * resized)).any():
                    raise ValueError("PyTorch rounds positions at these sizes")


@rule("lanewise::interpolate")
def _interpolate(x: Any, size: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float]) -> Any:
    require_floats(x)
    _require_same_positions(mode, align_corners, x.shape[2:], size, scales)
    return resampling.interpolate(x, tuple(size), mode=mode, align_corners=align_corners)


@rule("lanewise::interpolate_backward")
def _gradient(dy: Any, size: Sequence[int], mode: str, align_corners: bool, scales: Sequence[float]) -> Any:
    require_floats(dy)
    _require_same_positions(mode, align_corners, size, dy.shape[2:], scales)
    return interpolate_input((*dy.shape[:2], *size), dy, mode=mode, align_corners=align_corners)
