"""Resize. `lw.interpolate` serves where it samples the same places; otherwise each axis is a sum of gathers."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.api.arrays import Array
from lanewise.onnx import types
from lanewise.onnx.operators.indexing import take
from lanewise.onnx.operators.table import Floats, Ints, Value, checked_axis, operator


class _Axis(NamedTuple):
    size: int
    resized: int
    scale: float
    start: float = 0.0
    end: float = 1.0

    @property
    def steps(self) -> Array:
        return np.arange(self.resized, dtype=np.float64)


def _half_pixel(axis: _Axis) -> Array:
    return np.asarray((axis.steps + 0.5) / axis.scale - 0.5)


def _in_region(axis: _Axis) -> Array:
    share = axis.steps / (axis.resized - 1) if axis.resized > 1 else axis.steps + 0.5
    return np.asarray((axis.start + share * (axis.end - axis.start)) * (axis.size - 1))


_POSITIONS: dict[str, Callable[[_Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": lambda axis: _half_pixel(axis) + (axis.size - axis.resized / axis.scale) / 2,
    "pytorch_half_pixel": lambda axis: _half_pixel(axis) if axis.resized > 1 else axis.steps,
    "align_corners": lambda axis: axis.steps * (axis.size - 1) / max(axis.resized - 1, 1),
    "asymmetric": lambda axis: axis.steps / axis.scale,
    "tf_half_pixel_for_nn": lambda axis: _half_pixel(axis) + 0.5,
    "tf_crop_and_resize": _in_region,
}
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_POLICIES = {"stretch": None, "not_larger": min, "not_smaller": max}
_INTERPOLATIONS: dict[str, list[tuple[dict[str, Any], str]]] = {  # lanewise's keywords, and the places that they sample
    "nearest": [({"mode": "nearest"}, "asymmetric"), ({"mode": "nearest-exact"}, "tf_half_pixel_for_nn")],
    "linear": [({"mode": "linear"}, "half_pixel"), ({"mode": "linear", "align_corners": True}, "align_corners")],
}
_POSITION_DECIMALS = 9  # so that a position which is a whole or a half in exact arithmetic rounds as one


def _axes(x: Value, roi: Floats, scales: Floats, sizes: Ints, chosen: Ints, policy: str) -> list[_Axis]:
    if bool(scales) == bool(sizes) or len(scales or sizes) != len(chosen):
        raise ValueError(f"it needs either scales or sizes, with {len(chosen)} values")
    if not all(0 < each < math.inf for each in scales or sizes):
        raise ValueError(f"the scales or sizes are {list(scales or sizes)}, but must be positive")
    own = [x.shape[axis] for axis in chosen]
    if not sizes:
        sizes = [int(np.float32(size) * np.float32(scale)) for size, scale in zip(own, scales, strict=True)]
    else:
        scales = [resized / size if size else 1.0 for size, resized in zip(own, sizes, strict=True)]
        if pick := _POLICIES[policy]:
            scales = [pick(scales)] * len(own)
            sizes = [int(size * scales[0] + 0.5) for size in own]
    axes = [_Axis(size, size, 1.0) for size in x.shape]
    for n, axis in enumerate(chosen):
        axes[axis] = _Axis(own[n], sizes[n], scales[n], *roi[n :: len(chosen)][:2])
    return axes


def _cubic(distance: Array, a: float) -> Array:
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, (((distance - 5) * distance + 8) * distance - 4) * a
    return np.asarray(np.where(distance <= 1, near, np.where(distance < 2, far, 0)))


def _blended(x: Value, axis: int, places: Array, a: float | None, squeeze: float, exclude_outside: bool) -> Value:
    """`a` is the cubic's coefficient. Antialiasing squeezes distances, which widens the filter."""
    reach = math.ceil((1 if a is None else 2) / squeeze)
    taps = np.floor(places).astype(np.int64) + np.arange(1 - reach, reach + 1)[:, None]
    distances = np.abs(taps - places) * squeeze
    weights = np.maximum(1 - distances, 0) if a is None else _cubic(distances, a)
    inside = np.clip(taps, 0, x.shape[axis] - 1)
    weights = np.where(inside == taps, weights, 0) if exclude_outside else weights
    # A tap without weight reads the nearest value instead, so that a NaN there does not spread.
    inside = np.where(weights == 0, inside[distances.argmin(0), np.arange(len(places))], inside)
    weights = (weights / weights.sum(0)).astype(x.dtype).reshape(*taps.shape, *[1] * (x.ndim - axis - 1))
    return lw.reduce(take(x, inside, axis) * weights, "sum", axis)


def _interpolated(x: Value, axes: list[_Axis], places: list[Array], mode: str) -> Value:
    """None unless `lw.interpolate` gives the same."""
    is_plain = all(np.array_equal(places[n], np.arange(axis.size)) for n, axis in enumerate(axes[:2]))
    if not (3 <= x.ndim <= 5 and is_plain and types.array_type(x.dtype) in types.FLOATS):
        return None
    for options, name in _INTERPOLATIONS.get(mode, ()):
        for axis, own in zip(axes[2:], places[2:], strict=True):
            theirs = _POSITIONS[name](axis._replace(scale=axis.resized / axis.size)).round(_POSITION_DECIMALS)
            theirs = np.floor(theirs) if mode == "nearest" else theirs
            if np.abs(own.clip(0, axis.size - 1) - theirs.clip(0, axis.size - 1)).max() > 1e-6:
                break
        else:
            return lw.interpolate(x, [axis.resized for axis in axes[2:]], **options)
    return None


_resize = functools.partial(
    operator,
    "Resize",
    static="roi scales sizes",
    since=11,
    coordinate_transformation_mode=_POSITIONS,
    nearest_mode=_ROUNDINGS,
    keep_aspect_ratio_policy=_POLICIES,
)


@_resize(mode=("nearest", "linear", "cubic"))
@_resize(of=types.FLOATS | types.BYTES | types.tensors("int32 int64 bool"), mode=("nearest",))
def resize(
    x: Value,
    roi: Floats | None = None,
    scales: Floats | None = None,
    sizes: Ints | None = None,
    *,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    antialias: int = 0,
    axes: Ints | None = None,
    keep_aspect_ratio_policy: str = "stretch",
) -> Value:
    is_cropping = coordinate_transformation_mode == "tf_crop_and_resize"
    chosen = [checked_axis(axis, x.ndim) for axis in axes or range(x.ndim)]
    resized = _axes(x, roi if roi and is_cropping else (), scales or (), sizes or (), chosen, keep_aspect_ratio_policy)
    if not x.size or not all(axis.resized for axis in resized):
        return np.zeros([axis.resized for axis in resized], x.dtype)
    exact = [
        axis.steps if axis == (axis.size, axis.size, 1, 0, 1) else _POSITIONS[coordinate_transformation_mode](axis)
        for axis in resized
    ]
    places = exact = [each.round(_POSITION_DECIMALS) for each in exact]
    if mode == "nearest":
        places = [_ROUNDINGS[nearest_mode](each) for each in exact]
    squeezes = [min(axis.scale, 1.0) if antialias else 1.0 for axis in resized]
    if not is_cropping and min(squeezes, default=1) == 1 and (y := _interpolated(x, resized, places, mode)) is not None:
        return y
    for n, axis in enumerate(resized):
        if np.array_equal(places[n], np.arange(axis.size)):
            continue
        if mode == "nearest":
            x = take(x, np.clip(places[n], 0, axis.size - 1).astype(np.int64), n)
        else:
            x = _blended(
                x, n, places[n], cubic_coeff_a if mode == "cubic" else None, squeezes[n], bool(exclude_outside)
            )
    for n, axis in enumerate(resized):
        if is_cropping and (is_outside := (exact[n] < 0) | (exact[n] > axis.size - 1)).any():
            x = np.where(is_outside.reshape(-1, *[1] * (x.ndim - n - 1)), np.array(extrapolation_value, x.dtype), x)
    return x


@operator("Upsample", static="scales", mode=("nearest", "linear"))
@operator("Resize", static="scales", until=10, mode=("nearest", "linear"))
def upsample(x: Value, scales: Floats, *, mode: str = "nearest") -> Value:
    rounding = "floor" if min(scales) >= 1 else "ceil"
    return resize(x, None, scales, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding)
