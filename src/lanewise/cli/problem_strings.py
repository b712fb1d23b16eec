"""Reads problems in the notation of benchdnn, oneDNN's test and benchmark program."""

from __future__ import annotations

import math
import os
import re
import shlex
import string
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from lanewise.core.layout import parse_layout
from lanewise.core.problems import (
    ALL_FLOAT32,
    ConvProblem,
    LinearProblem,
    MatmulProblem,
    PoolKind,
    PoolProblem,
    Problem,
    ReorderProblem,
    Types,
    has_weights,
)
from lanewise.core.window import MAX_WINDOW_VALUE, Axis, integer, make_window

_DEFAULT_BATCH = 2
_WINDOW_KEYS = tuple(role + axis for role in "iokspd" for axis in "dhw")
_LEAST_VALUES = {
    **dict.fromkeys(("g", "od", "oh", "ow", "kd", "kh", "kw", "sd", "sh", "sw"), 1),
    **dict.fromkeys(("pd", "ph", "pw"), -MAX_WINDOW_VALUE),
}


@dataclass(frozen=True)
class Entry:
    problem: Problem
    name: str = ""
    repeats: int = 1  # how often the layer occurs in its network
    types: Types = ALL_FLOAT32


class Options(NamedTuple):
    """What benchdnn takes as flags, beside the string. A driver ignores those it has no use for."""

    mb: int | None = None
    alg: PoolKind = "max"
    stag: str = "abx"
    dtag: str = "axb"
    dtype: str = "f32"
    group_size: int | None = None


_NO_OPTIONS = Options()


def parse(driver: str, text: str, options: Options = _NO_OPTIONS) -> Entry:
    if driver not in DRIVERS:
        raise ValueError(f"driver is {driver!r}; use one of {', '.join(DRIVERS)}")
    try:
        if text.startswith("--"):
            raise ValueError("this is an option, not a problem; give options on the command line")
        unquoted, repeats = _split_repeats(text.strip().replace('"', ""))
        sizes, _, name = unquoted.partition("n")
        problem = DRIVERS[driver].read(sizes.strip("_"), options)
    except ValueError as error:
        raise ValueError(f"{driver} problem {text!r}: {error}") from None
    return Entry(problem, name, repeats, Types.read(options.dtype, has_weights(problem), options.group_size))


def read_batch(driver: str, path: str | os.PathLike[str], options: Options = _NO_OPTIONS) -> list[Entry]:
    """The problems in a file, where white space separates them and `#` starts a comment."""
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    entries = []
    for number, line in enumerate(lines, start=1):
        try:
            entries += [parse(driver, word, options) for word in shlex.split(line, comments=True)]
        except ValueError as error:
            raise ValueError(f"{path}, line {number}: {error}") from None
    return entries


def abbreviate(problem: Problem) -> str:
    """`str(problem)` less its defaults and the axes that are copies."""
    channels, *windows = str(problem).split("_")
    if isinstance(problem, ConvProblem | PoolProblem) and len(set(problem.axes)) == 1:
        del windows[1:]
    return re.sub(r"(^g1|s[dhw]1|d[dhw]0)(?![0-9])", "", "_".join((channels, *windows)))


def _split_repeats(text: str) -> tuple[str, int]:
    match = re.fullmatch(r"(.*)\*([0-9]+)", text)
    return (match[1], integer("the count after *", int(match[2]))) if match else (text, 1)


class _Fields(dict[str, int]):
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


def _read_axis(fields: _Fields, name: str) -> Axis:
    size, kernel = fields[f"i{name}"], fields[f"k{name}"]
    stride, dilation = fields.get(f"s{name}", 1), fields.get(f"d{name}", 0) + 1
    before, out = fields.get(f"p{name}"), fields.get(f"o{name}")
    if out is None:
        before = before or 0
        out = make_window((kernel,), stride, [(before, before)], dilation).over([size])[0].out
    axis = Axis(size, out, kernel, stride, dilation)
    total = (out - 1) * stride + axis.extent - size
    if before is None:
        before = math.trunc(total / 2)
    return axis._replace(before=before, after=total - before)


def _read_adaptive_axis(fields: _Fields, name: str) -> Axis:
    has_window = f"k{name}" in fields
    return Axis(fields[f"i{name}"], _read_axis(fields, name).out if has_window else fields[f"o{name}"])


def _read_axes(fields: _Fields, read_axis: Callable[[_Fields, str], Axis] = _read_axis) -> tuple[Axis, ...]:
    sources = fields.spatial_sources()
    if not sources:
        raise ValueError("the input size is missing; give iw for 1-D, ih for 2-D or id for 3-D")
    axes = {name: read_axis(fields, source) for name, source in sources.items()}
    for name in "dhw":
        if f"i{name}" not in fields:
            _refuse_contradictions(fields, name, axes.get(name, Axis(1, 1)))
    return tuple(axes.values())


def _refuse_contradictions(fields: _Fields, name: str, axis: Axis) -> None:
    """An axis with no input size is copied or absent, so a key that says otherwise would be lost."""
    implied = {"o": axis.out, "k": axis.kernel, "s": axis.stride, "p": axis.before, "d": axis.dilation - 1}
    for role, value in implied.items():
        if fields.get(role + name, value) != value:
            raise ValueError(f"{role}{name} is given, but i{name} is missing")


def _read_shape(text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"[0-9]+(x[0-9]+)*", text):
        raise ValueError(f"expected sizes joined by x, such as 8x64x32, not {text!r}")
    return tuple(map(int, text.split("x")))


def _read_conv(text: str, options: Options) -> ConvProblem:
    fields = _Fields(text, ("g", "mb", "ic", "oc", *_WINDOW_KEYS))
    groups = fields.get("g", 1)
    for key in ("ic", "oc"):
        if fields[key] % groups:
            raise ValueError(f"{key}{fields[key]} does not divide into {groups} groups")
    return ConvProblem(fields.batch(options), fields["ic"], fields["oc"], groups, _read_axes(fields))


def _read_ip(text: str, options: Options) -> LinearProblem:
    fields = _Fields(text, ("mb", "ic", "oc", "id", "ih", "iw"))
    pixels = math.prod(fields[f"i{source}"] for source in fields.spatial_sources().values())
    return LinearProblem(fields.batch(options), fields["ic"] * pixels, fields["oc"])


def _read_matmul(text: str, options: Options) -> MatmulProblem:
    if text.count(":") != 1:
        raise ValueError("expected two shapes, as in MxK:KxN or BxMxK:BxKxN")
    a, b = (_read_shape(shape.strip("_")) for shape in text.split(":"))
    if len(a) != len(b) or len(a) < 2:
        raise ValueError(f"the shapes have {len(a)} and {len(b)} axes; they need the same number, at least 2")
    if a[-1] != b[-2]:
        raise ValueError(f"K is {a[-1]} in the first shape and {b[-2]} in the second; they must be equal")
    for left, right in zip(a[:-2], b[:-2], strict=True):
        if left != right and 1 not in (left, right):
            raise ValueError(f"batch sizes {left} and {right} do not broadcast; make them equal, or one 1")
    return MatmulProblem(a, b)


def _read_pool(text: str, options: Options) -> PoolProblem:
    fields = _Fields(text, ("mb", "ic", *_WINDOW_KEYS))
    axes = _read_axes(fields, _read_adaptive_axis if options.alg == "adaptive" else _read_axis)
    return PoolProblem(fields.batch(options), fields["ic"], axes, options.alg)


def _read_reorder(text: str, options: Options) -> ReorderProblem:
    shape = _read_shape(text)
    return ReorderProblem(shape, _normal_tag(options.stag, len(shape)), _normal_tag(options.dtag, len(shape)))


def _normal_tag(tag: str, rank: int) -> str:
    """In benchdnn's tags for any rank, such as abx, axb and aBx16b, x stands for the axes that are not named."""
    letters = string.ascii_lowercase[:rank]
    if tag in ("abx", "axb") and rank < 2:
        tag = letters
    others = "".join(letter for letter in letters if letter not in tag.lower())
    return parse_layout(tag.replace("x", others, 1), rank).tag


class Driver(NamedTuple):
    read: Callable[[str, Options], Problem]
    flags: tuple[str, ...] = ()  # those of the command line that change its problems


DRIVERS = {
    "conv": Driver(_read_conv, ("mb", "layout", "group_size")),
    "ip": Driver(_read_ip, ("mb", "group_size")),
    "matmul": Driver(_read_matmul, ("group_size",)),
    "pool": Driver(_read_pool, ("mb", "layout", "alg")),
    "reorder": Driver(_read_reorder, ("stag", "dtag")),
}
