"""Views, copies, joins and lookups."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from lanewise.api.elementwise import where
from lanewise.api.resampling import channel_shuffle, concat
from lanewise.api.taking import take
from lanewise.graph import Traced
from lanewise.torch.rules.elementwise import DType, converted, filled
from lanewise.torch.rules.table import rule

rule("detach alias", view=True)(lambda x: x)
rule("view _unsafe_view", view=True)(lambda x, shape: x.reshape(shape))
rule("permute", view=True)(lambda x, axes: x.transpose(axes))
rule("t", view=True)(lambda x: x.T)
rule("transpose.int", view=True)(lambda x, first, second: x.swapaxes(first, second) if x.ndim else x)
rule("unsqueeze", view=True)(np.expand_dims)
rule("select.int", view=True)(lambda x, axis, index: _along(x, axis, index))
rule("unbind.int", view=True)(lambda x, axis: [_along(x, axis, index) for index in range(x.shape[axis])])
rule("clone lift_fresh_copy")(lambda x, *_: x)
rule("copy", typed=True)(lambda dtype, x, source, _: converted(dtype, source).broadcast_to(x.shape))
rule("flip")(lambda x, axes: np.flip(x, axes))
rule("channel_shuffle")(channel_shuffle)


def _along(x: Traced, axis: int, index: Any) -> Any:
    return x[(*[slice(None)] * range(x.ndim)[axis], index)]


@rule("slice.Tensor", view=True)
def _slice(x: Traced, axis: int, start: int | None, end: int | None, step: int) -> Any:
    return _along(x, axis, slice(start, end, step))


@rule("squeeze squeeze.dim squeeze.dims", view=True)
def _squeeze(x: Traced, axes: Any = None) -> Traced:
    if axes is None or not x.ndim:
        return x.squeeze()
    return x.squeeze([axis for axis in ([axes] if isinstance(axes, int) else axes) if x.shape[axis] == 1])


@rule("expand", view=True)
def _expand(x: Traced, shape: Sequence[int], _: bool) -> Traced:
    return x.broadcast_to([x.shape[axis] if size == -1 else size for axis, size in enumerate(shape, -len(shape))])


@rule("split_with_sizes unsafe_split_with_sizes", view=True)
def _split_with_sizes(x: Traced, sizes: Sequence[int], axis: int) -> list[Traced]:
    return [_along(x, axis, slice(*ends)) for ends in itertools.pairwise(itertools.accumulate(sizes, initial=0))]


@rule("split.Tensor unsafe_split.Tensor", view=True)
def _split(x: Traced, size: int, axis: int) -> list[Traced]:
    return [_along(x, axis, slice(start, start + size)) for start in range(0, x.shape[axis], size)]


@rule("cat", typed=True)
def _cat(dtype: DType, arrays: Sequence[Traced], axis: int) -> Any:
    parts = [converted(dtype, each) for each in arrays if each.size]
    return parts[0] if len(parts) == 1 else concat(parts, axis)


@rule("repeat")
def _repeat(x: Traced, counts: Sequence[int]) -> Traced:
    pairs = list(zip(counts, (1,) * (len(counts) - x.ndim) + x.shape, strict=True))
    spread = x.reshape([each for _, size in pairs for each in (1, size)]).broadcast_to(sum(pairs, ()))
    return spread.reshape([count * size for count, size in pairs])


@rule("roll")
def _roll(x: Traced, shifts: Sequence[int], axes: Sequence[int]) -> Any:
    for shift, axis in zip(shifts, axes, strict=True):
        cut = -shift % max(x.shape[axis], 1)
        x = _cat(x.dtype, [_along(x, axis, slice(cut, None)), _along(x, axis, slice(cut))], axis)
    return x


def _padded(x: Traced, axis: int, before: int, after: int, value: float = 0) -> Any:
    """A negative width crops."""
    x, axis = _along(x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0))), axis % x.ndim
    first, last = (filled(x.dtype, (*x.shape[:axis], max(n, 0), *x.shape[axis + 1 :]), value) for n in (before, after))
    return _cat(x.dtype, [first, x, last], axis)


@rule("constant_pad_nd")
def _pad(x: Traced, widths: Sequence[int], value: float) -> Any:
    for axis, before, after in _margins(widths):
        x = _padded(x, axis, before, after, value)
    return x


@rule("reflection_pad1d reflection_pad2d reflection_pad3d")
def _reflect(x: Any, widths: Sequence[int]) -> Any:
    _require_no_crop(widths)
    for axis, before, after in _margins(widths):
        first, last = _along(x, axis, slice(1, before + 1)), _along(x, axis, slice(-after - 1, -1))
        x = _cat(x.dtype, [np.flip(first, axis), x, np.flip(last, axis)], axis)
    return x


@rule("replication_pad1d replication_pad2d replication_pad3d")
def _replicate(x: Any, widths: Sequence[int]) -> Any:
    _require_no_crop(widths)
    for axis, before, after in _margins(widths):
        first, last = (
            _along(x, axis, edge).broadcast_to((*x.shape[:axis], width, *x.shape[axis:][1:]))
            for edge, width in ((slice(1), before), (slice(-1, None), after))
        )
        x = _cat(x.dtype, [first, x, last], axis)
    return x


def _require_no_crop(widths: Sequence[int]) -> None:
    if min(widths) < 0:
        raise ValueError("it crops")


def _margins(widths: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Each axis from the last, with the widths before and after it."""
    return zip(itertools.count(-1, -1), widths[::2], widths[1::2])


@rule("slice_scatter")
def _slice_scatter(x: Traced, part: Traced, axis: int, start: int | None, end: int | None, step: int) -> Any:
    filling = range(x.shape[axis])[start:end]
    if step != 1 or not filling:
        raise ValueError("the slice has a step, or is empty")
    return _cat(
        x.dtype, [_along(x, axis, slice(filling.start)), part, _along(x, axis, slice(filling.stop, None))], axis
    )


@rule("select_scatter")
def _select_scatter(x: Traced, part: Any, axis: int, index: int) -> Any:
    start = range(x.shape[axis])[index]
    widened: Any = np.expand_dims(part, axis)
    return _slice_scatter(x, widened, axis, start, start + 1, 1)


@rule("slice_backward")
def _slice_backward(dy: Traced, shape: Sequence[int], *where: Any) -> Any:
    return _slice_scatter(filled(dy.dtype, shape, 0), dy, *where)


@rule("select_backward")
def _select_backward(dy: Traced, shape: Sequence[int], axis: int, index: int) -> Any:
    return _select_scatter(filled(dy.dtype, shape, 0), dy, axis, index)


def _take_from_start(x: Any, indices: Traced, axis: int) -> Any:
    """A negative index is an error here, so it is moved out of range."""
    position = indices.astype(np.float64)
    return take(x, where(position < 0, x.shape[axis], position, dtype=np.int32), axis)


rule("embedding")(lambda table, indices, *_: _take_from_start(table, indices, 0))
rule("index_select")(lambda x, axis, indices: _take_from_start(x, indices.reshape(-1), axis))


@rule("index.Tensor _unsafe_index.Tensor")
def _index(x: Any, indices: Sequence[Any]) -> Any:
    (axis, chosen), *others = [(axis, each) for axis, each in enumerate(indices) if each is not None]
    if others or chosen.dtype.kind != "i":
        raise ValueError("it has a mask, or several arrays of indices")
    return take(x, chosen, axis)
