"""The parts that problem strings are made of: keys with integers, windows and shapes."""

import math
import re
from collections.abc import Callable, Collection

from lanewise.cli.drivers.driver import Options
from lanewise.core.window import MAX_WINDOW_VALUE, Axis, integer, make_window

_DEFAULT_BATCH = 2
WINDOW_KEYS = tuple(role + axis for role in "iokspd" for axis in "dhw")
_LEAST_VALUES = {
    **dict.fromkeys(("g", "od", "oh", "ow", "kd", "kh", "kw", "sd", "sh", "sw"), 1),
    **dict.fromkeys(("pd", "ph", "pw"), -MAX_WINDOW_VALUE),
}


class Fields(dict[str, int]):
    """A string's key-and-integer pairs. As in benchdnn, the last of a repeated key counts."""

    def __init__(self, text: str, keys: Collection[str]) -> None:
        while text:
            match = re.match(r"([a-z]+)(-?[0-9]+)_*", text)
            if not match:
                raise ValueError(f"expected a key and an integer, such as ic64, at {text!r}")
            key, text = match[1], text[match.end() :]
            if key not in keys:
                raise ValueError(f"unknown key {key!r}; the keys are {' '.join(keys)}")
            self[key] = integer(key, int(match[2]), _LEAST_VALUES.get(key, 0))

    def __missing__(self, key: str) -> int:
        raise ValueError(f"{key} is missing")

    def batch(self, options: Options) -> int:
        return options.mb or self.get("mb", _DEFAULT_BATCH)

    def spatial_sources(self) -> dict[str, str]:
        """For each spatial axis, the axis whose keys describe it."""
        given = "".join(axis for axis in "dhw" if f"i{axis}" in self)
        if given in ("dh", "dw"):
            raise ValueError("a 3-D problem needs id alone, for a cube, or all of id, ih and iw")
        names = "dhw"["dhw".index(given[0]) :] if given else ""
        return {axis: axis if axis in given else given[0] for axis in names}


def read_axis(fields: Fields, name: str) -> Axis:
    size, kernel = fields[f"i{name}"], fields[f"k{name}"]
    stride, dilation = fields.get(f"s{name}", 1), fields.get(f"d{name}", 0) + 1
    before, out = fields.get(f"p{name}"), fields.get(f"o{name}")
    if out is None:
        before = before or 0
        out = make_window((kernel,), stride, [(before, before)], dilation).over([size])[0].out
    axis = Axis(size, out, kernel, stride, dilation)
    return _padded(axis, before, (out - 1) * stride + axis.extent - size)


def read_transposed_axis(fields: Fields, name: str) -> Axis:
    size, before, out = integer(f"i{name}", fields[f"i{name}"]), fields.get(f"p{name}"), fields.get(f"o{name}")
    axis = Axis(size, 0, fields[f"k{name}"], fields.get(f"s{name}", 1), fields.get(f"d{name}", 0) + 1)
    whole = (size - 1) * axis.stride + axis.extent
    out = integer(f"o{name}", whole - 2 * (before or 0) if out is None else out)
    return _padded(axis._replace(out=out, is_transposed=True), before, whole - out)


def _padded(axis: Axis, before: int | None, total: int) -> Axis:
    before = math.trunc(total / 2) if before is None else before
    return axis._replace(before=before, after=total - before)


def read_axes(fields: Fields, read: Callable[[Fields, str], Axis] = read_axis) -> tuple[Axis, ...]:
    sources = fields.spatial_sources()
    if not sources:
        raise ValueError("the input size is missing; give iw for 1-D, ih for 2-D or id for 3-D")
    axes = {name: read(fields, source) for name, source in sources.items()}
    for name in "dhw":
        if f"i{name}" not in fields:
            _refuse_contradictions(fields, name, axes.get(name, Axis(1, 1)))
    return tuple(axes.values())


def _refuse_contradictions(fields: Fields, name: str, axis: Axis) -> None:
    """An axis with no input size is copied or absent, so a key that says otherwise would be lost."""
    implied = {"o": axis.out, "k": axis.kernel, "s": axis.stride, "p": axis.before, "d": axis.dilation - 1}
    for role, value in implied.items():
        if fields.get(role + name, value) != value:
            raise ValueError(f"{role}{name} is given, but i{name} is missing")


def read_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]+(x[0-9]+)*", text):
        raise ValueError(f"expected sizes joined by x, such as 8x64x32, not {text!r}")
    return tuple(map(int, text.split("x")))


def read_shape_pair(text: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """A shape, and one that broadcasts to it."""
    if text.count(":") != 1:
        raise ValueError("expected two shapes, such as 8x64x32:8x1x32")
    whole, part = map(read_shape, text.split(":"))
    if len(whole) != len(part) or any(size not in (1, full) for full, size in zip(whole, part, strict=True)):
        raise ValueError("the second shape must have the first's sizes, or 1 in place of some")
    return whole, part


def chosen_axis(options: Options, shape: tuple[int, ...], default: int) -> int:
    axis = default if options.axis is None else options.axis
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis is {axis}; with {len(shape)} axes it must be from {-len(shape)} to {len(shape) - 1}")
    return axis % len(shape)


def require_groups(key: str, channels: int, groups: int) -> None:
    if channels % groups:
        raise ValueError(f"{key}{channels} does not divide into {groups} groups")
