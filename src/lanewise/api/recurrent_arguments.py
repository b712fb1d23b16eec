"""Reads the arguments of a recurrent network, and splits its flat result."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from lanewise.api.arrays import Array, Symbolic, as_array
from lanewise.api.elementwise import where
from lanewise.api.operators import flag
from lanewise.api.quantized import Quantized
from lanewise.api.taking import take
from lanewise.core.recurrence import MATRICES, Cell, Shape, network_of
from lanewise.core.window import integer
from lanewise.primitives.flat_results import flat_size, flat_slices
from lanewise.primitives.recurrent import Recurrent

Weights = Mapping[str, Any]
Parts = tuple[tuple[slice, Shape], ...]


def _sums_as_integers(matrix: Any) -> bool:
    is_symmetric_int8 = isinstance(matrix, Quantized) and matrix.dtype == np.int8 and len(matrix.scales.arrays) == 1
    return is_symmetric_int8 and matrix.axis in (None, 0, -2) and matrix.group_size is None


def read_weights(cell: Cell, weights: Weights, batch_first: Any, state_size: Any) -> tuple[Recurrent, list[Array]]:
    """The operator, and the parameters in its order."""
    if not isinstance(weights, Mapping):
        raise TypeError(f"weights is {type(weights).__name__}; it must map names such as 'weight_ih_l0' to arrays")
    matrices = {name: value for name, value in weights.items() if str(name).startswith(MATRICES)}
    quantized = matrices if all(map(_sums_as_integers, matrices.values())) else {}
    arrays = {name: as_array(name, value.values if name in quantized else value) for name, value in weights.items()}
    operator = _operator(
        cell,
        tuple((name, array.shape) for name, array in arrays.items()),
        bool(quantized),
        flag("batch_first", batch_first),
        None if state_size is None else integer("state_size", state_size),
    )
    names = operator.network.parameter_names
    return operator, [*(arrays[name] for name in names), *(quantized[n].scale for n in names if n in quantized)]


@functools.lru_cache(maxsize=256)
def _operator(
    cell: Cell, shapes: tuple[tuple[str, Shape], ...], is_quantized: bool, batch_first: bool, state_size: int | None
) -> Recurrent:
    return Recurrent(network_of(cell, dict(shapes), state_size), is_quantized, batch_first)


def read_state(operator: Recurrent, name: str, state: Any) -> dict[str, Any]:
    """Its parts by name, if it is given."""
    if state is None:
        return {}
    if operator.network.cell != "lstm":
        return {"h": state}
    if not isinstance(state, tuple | list) or len(state) != 2:
        raise TypeError(f"{name} is {type(state).__name__}; for an LSTM it must be the pair (h, c)")
    return {"h": state[0], "c": state[1]}


def read_inputs(operator: Recurrent, x: Any, state: Any, lengths: Any, attention: Any) -> dict[str, Array]:
    inputs = {"x": as_array("x", x)}
    for name, part in read_state(operator, "state", state).items():
        inputs[name] = as_array(f"state {name}" if operator.network.cell == "lstm" else "state", part)
    if lengths is not None:
        inputs["lengths"] = _read_lengths(lengths, operator.steps_and_batch(inputs["x"].shape)[0])
    if attention is not None:
        inputs["attention"] = as_array("attention", attention)
    return inputs


def _read_lengths(lengths: Any, steps: int) -> Array:
    array = as_array("lengths", lengths)
    if isinstance(array, Symbolic):  # a lookup is checked when the call runs
        real = array.astype(np.float64)
        indices = where((real >= 0) & (real == real.round()), real, steps + 1).astype(np.int32)
        return take(np.arange(steps + 1, dtype=np.int64), indices)  # type: ignore[no-any-return]
    is_valid = (array >= 0) & (array <= steps) & (array == np.rint(array))
    if not is_valid.all():
        raise ValueError(f"lengths holds {array[~is_valid].flat[0]:g}; each must be a whole number from 0 to {steps}")
    return array.astype(np.int64)


@functools.lru_cache(maxsize=1024)
def result_parts(operator: Recurrent, x: Shape) -> Parts:
    """Counted from the end, since a tape may come before them."""
    shapes = operator.result_shapes(x)
    return tuple(flat_slices(shapes, -flat_size(shapes)).values())


def split(flat: Array, parts: Parts) -> tuple[Array, Any]:
    y, h = flat[parts[0][0]].reshape(parts[0][1]), flat[parts[1][0]].reshape(parts[1][1])
    return y, h if len(parts) == 2 else (h, flat[parts[2][0]].reshape(parts[2][1]))
