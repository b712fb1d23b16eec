"""Operators that move values by rules known from the shapes."""

import functools
import itertools
import math

import numpy as np

from lanewise.graph import Traced
from lanewise.onnx.operators.indexing import take
from lanewise.onnx.operators.table import Call, Ints, Value, checked_axis, listed, only, operator


@functools.lru_cache(maxsize=1024)
def _sizes(sizes: int | tuple[int, ...]) -> Value:
    """One array for equal sizes, so that a stage sees at once that nothing has changed."""
    array = np.array(sizes, np.int64)
    array.flags.writeable = False
    return array


@operator("Shape", "shape")
def shape_of(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return _sizes(x.shape[start:end])


@operator("Size", "shape")
def size_of(x: Value) -> Value:
    return _sizes(x.size)


@operator("Identity", "movement")
def identity(x: Value) -> Value:
    return x


def _dropout_types(call: Call) -> list[str]:
    return [call.types[0], "tensor(bool)"]


@operator("Dropout", "movement", static="ratio training_mode", since=10, outputs=2, gives=_dropout_types)
def dropout(x: Value, ratio: float | None = None, training_mode: bool = False, *, seed: int = 0) -> Value:
    if only(training_mode) and only(ratio) != 0:
        raise ValueError("training_mode is set, but lanewise runs models for inference; export the model in eval mode")
    return x, np.broadcast_to(True, x.shape)


@operator("Dropout", "movement", until=9, outputs=2)
def old_dropout(x: Value, *, ratio: float = 0.5) -> Value:
    return x, np.broadcast_to(np.ones((), x.dtype), x.shape)


@operator("Reshape", "movement", static="shape")
def reshape(x: Value, shape: Ints, *, allowzero: int = 0) -> Value:
    if min(shape := listed(shape), default=0) < -1:
        raise ValueError(f"the shape {shape} has a negative size")
    return x.reshape([x.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


@operator("Flatten", "movement")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.ndim else checked_axis(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", "movement", static="axes")
def squeeze(x: Value, axes: Ints | None = None) -> Value:
    return x.squeeze(None if axes is None else tuple(listed(axes)))


@operator("Unsqueeze", "movement", static="axes")
def unsqueeze(x: Value, axes: Ints) -> Value:
    shape, axes = list(x.shape), listed(axes)
    for axis in sorted([checked_axis(axis, x.ndim + len(axes)) for axis in axes]):
        shape.insert(axis, 1)
    return x.reshape(shape)


@operator("Transpose", "movement")
def transpose(x: Value, *, perm: Ints | None = None) -> Value:
    return x.transpose(tuple(range(x.ndim)[::-1] if perm is None else perm))


@operator("Expand", "movement", static="shape")
def expand(x: Value, shape: Ints) -> Value:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(listed(shape))))


@operator("Tile", "movement", static="repeats")
def tile(x: Value, repeats: Ints) -> Value:
    pairs = list(zip(listed(repeats), x.shape, strict=True))
    spread = x.reshape([each for _, size in pairs for each in (1, size)])
    return np.broadcast_to(spread, tuple(itertools.chain(*pairs))).reshape([count * size for count, size in pairs])


@operator("Concat", "movement")
def concat(*values: Value, axis: int) -> Value:
    return np.concatenate(values, axis)


def narrow(x: Value, axis: int, part: slice) -> Value:
    return x[(*[slice(None)] * axis, part)]


@operator("Slice", "movement", static="starts ends axes steps")
def slice_of(x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Value:
    index, count = [slice(None)] * x.ndim, len(listed(starts))
    axes, steps = range(count) if axes is None else listed(axes), [1] * count if steps is None else listed(steps)
    for start, end, axis, step in zip(listed(starts), listed(ends), axes, steps, strict=True):
        size = x.shape[checked_axis(axis, x.ndim)]
        # Backwards from before the start, ONNX begins at the first element, where Python gives nothing.
        index[axis] = slice(max(start, -size), end, max(-size - 1, min(step, size + 1)))
    return x[(*index, ...)]


def parts(x: Value, sizes: Ints, axis: int) -> list[Value]:
    if sum(sizes) != x.shape[axis] or min(sizes, default=0) < 0:
        raise ValueError(f"an axis of {x.shape[axis]} cannot be split into {list(sizes)}")
    return [narrow(x, axis, slice(*ends)) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]


@operator("Split", "movement", static="split")
def split(x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> Value:
    axis = checked_axis(axis, x.ndim)
    if split is None:
        size = -(-x.shape[axis] // outputs)
        split = [size] * (outputs - 1) + [x.shape[axis] - size * (outputs - 1) if num_outputs else size]
    if len(listed(split)) != outputs or num_outputs not in (0, outputs):
        raise ValueError(f"it has {outputs} outputs, but {num_outputs or len(listed(split))} parts")
    return tuple(parts(x, listed(split), axis))


@operator("Pad", "movement", static="pads axes", mode=("constant", "reflect", "edge", "wrap"))
def pad(x: Value, pads: Ints, value: Value = None, axes: Ints | None = None, *, mode: str = "constant") -> Value:
    axes = range(x.ndim) if axes is None else [checked_axis(axis, x.ndim) for axis in listed(axes)]
    if len(pads) != 2 * len(axes):
        raise ValueError(f"pads has {len(pads)} values, but needs two for each of {len(axes)} axes")
    if not isinstance(value, Traced):
        value = np.zeros((), x.dtype) if value is None else np.asarray(value, x.dtype)
    for axis, before, after in zip(axes, pads, pads[len(axes) :], strict=False):
        size = x.shape[axis]
        if size + before + after < 0:
            raise ValueError(f"pads of {before} and {after} take more than all of an axis of {size}")
        if mode == "constant":
            shape = x.shape
            first, last = (
                np.broadcast_to(value.reshape(()), (*shape[:axis], max(count, 0), *shape[axis + 1 :]))
                for count in (before, after)
            )
            x = np.concatenate([first, x, last], axis) if before > 0 or after > 0 else x
        if before < 0 or after < 0:
            x = narrow(x, axis, slice(max(-before, 0), x.shape[axis] + min(after, 0)))
        if mode != "constant" and (before > 0 or after > 0):
            sources = np.pad(np.arange(x.shape[axis]), (max(before, 0), max(after, 0)), mode)  # type: ignore[call-overload]
            x = take(x, sources, axis)
    return x


@operator("Trilu", "arithmetic", static="k")
def triangle(x: Value, k: int = 0, *, upper: int = 1) -> Value:
    rows, columns = x.shape[-2:]
    diagonals = np.arange(columns) - np.arange(rows)[:, None]
    return np.where(diagonals >= only(k) if upper else diagonals <= only(k), x, np.zeros((), x.dtype))


@operator("DepthToSpace", "movement", mode=("DCR", "CRD"))
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    block, kept = (blocksize, blocksize), channels // blocksize**2
    if mode == "DCR":
        x = x.reshape(batch, *block, kept, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        x = x.reshape(batch, kept, *block, height, width).transpose(0, 1, 4, 2, 5, 3)
    return x.reshape(batch, kept, height * blocksize, width * blocksize)


@operator("SpaceToDepth", "movement", mode=("DCR", "CRD"))
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    batch, channels, height, width = x.shape
    x = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    x = x.transpose((0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return x.reshape(batch, channels * blocksize**2, height // blocksize, width // blocksize)
