"""The gradients of convolutions, pools and interpolation."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lanewise.core.window import Axis
from lanewise.reference.overlap import by_output, by_tap
from lanewise.reference.pooling import tap_counts
from lanewise.reference.resampling import interpolate


@np.errstate(all="ignore")
def conv_weight(x: ArrayLike, dy: ArrayLike, axes: Sequence[Axis], groups: int) -> NDArray[np.float64]:
    def by_group(array: ArrayLike) -> NDArray[np.float64]:
        values = np.moveaxis(np.asarray(array, np.float64), 1, 0)
        return values.reshape(groups, len(values) // groups, *values.shape[1:])

    def as_matrices(values: NDArray[np.float64]) -> NDArray[np.float64]:
        return values.reshape(*values.shape[:2], -1)

    inputs, outputs = by_group(x), by_group(dy)
    result = np.zeros((groups, outputs.shape[1], inputs.shape[1], *(axis.kernel for axis in axes)))
    for overlaps in itertools.product(*map(by_tap, axes)):
        tap, written, read = zip(*overlaps, strict=True)
        result[..., *tap] = as_matrices(outputs[..., *written]) @ as_matrices(inputs[..., *read]).swapaxes(1, 2)
    return result.reshape(-1, *result.shape[2:])


@np.errstate(all="ignore")
def max_pool_input(x: ArrayLike, dy: ArrayLike, axes: Sequence[Axis]) -> NDArray[np.float64]:
    x, dy = np.asarray(x, np.float64), np.asarray(dy, np.float64)
    taps = [list(zip(*overlaps, strict=True))[1:] for overlaps in itertools.product(*map(by_tap, axes))]
    largest, winners, dx = np.full(dy.shape, -np.inf), np.full(dy.shape, -1), np.zeros(x.shape)
    for number, (outputs, inputs) in enumerate(taps):
        values, best, winner = x[..., *inputs], largest[..., *outputs], winners[..., *outputs]
        wins = (values > best) | np.isnan(values) | (winner < 0)
        best[wins], winner[wins] = values[wins], number
    for number, (outputs, inputs) in enumerate(taps):
        dx[..., *inputs] += np.where(winners[..., *outputs] == number, dy[..., *outputs], 0)
    return dx


@np.errstate(all="ignore")
def avg_pool_input(dy: ArrayLike, axes: Sequence[Axis], kind: str) -> NDArray[np.float64]:
    result = np.asarray(dy, np.float64)
    for index, axis in enumerate(axes, start=2):
        rows = np.moveaxis(result, index, 0)
        spread = np.zeros((axis.size, *rows.shape[1:]))
        if kind == "adaptive":
            for output, row in enumerate(rows):
                window = spread[output * axis.size // axis.out : -(-(output + 1) * axis.size // axis.out)]
                window += row / len(window)
        else:
            counts = tap_counts(axis, kind == "avg_p")
            for output, _, inputs in by_output(axis):
                spread[inputs] += rows[output] / counts[output]
        result = np.moveaxis(spread, 0, index)
    return result


@np.errstate(all="ignore")
def interpolate_input(
    sizes: Sequence[int], dy: ArrayLike, scale_factor: Any = None, **options: Any
) -> NDArray[np.float64]:
    result = np.asarray(dy, np.float64)
    for index, size in enumerate(sizes, start=2):
        rows = np.moveaxis(result, index, -1)
        target = {"scale_factor": scale_factor[index - 2]} if scale_factor else {"size": rows.shape[-1]}
        positions = interpolate(np.arange(size)[None, None], **target, **options)[0, 0]
        spread, share = np.zeros((*rows.shape[:-1], size)), positions % 1
        np.add.at(spread, (..., np.floor(positions).astype(int)), rows * (1 - share))
        np.add.at(spread, (..., np.ceil(positions).astype(int)), rows * share)
        result = np.moveaxis(spread, -1, index)
    return result
