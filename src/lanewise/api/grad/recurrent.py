"""Recurrent networks through time: a forward call that keeps a tape, and the backward call that reads it."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from lanewise.api.arrays import Array, as_array, dtype_of
from lanewise.api.dispatch import call_function
from lanewise.api.grad.parts import gradients_in
from lanewise.api.operators import flag
from lanewise.api.recurrent_arguments import Weights, read_inputs, read_state, read_weights, result_parts, split
from lanewise.core.recurrence import Cell, Shape, network_of
from lanewise.primitives.flat_results import flat_size
from lanewise.primitives.recurrent import Recurrent
from lanewise.primitives.recurrent_gradient import RecurrentGradient

CELLS: dict[str, Cell] = {
    "lstm": "lstm",
    "gru": "lbr_gru",
    "gru_reset_first": "gru",
    "rnn_tanh": "tanh",
    "rnn_relu": "relu",
}


def _cell_named(cell: Any) -> Cell:
    if not isinstance(cell, str) or cell not in CELLS:
        raise ValueError(f"cell is {cell!r}; it must be one of {', '.join(CELLS)}")
    return CELLS[cell]


def _read(cell: str, weights: Weights, batch_first: bool, *arguments: Any) -> tuple[Recurrent, dict[str, Array]]:
    operator, parameters = read_weights(_cell_named(cell), weights, batch_first, None)
    inputs = read_inputs(operator, *arguments)
    operator = operator.taking(inputs)._replace(keeps_tape=True)
    if "attention" in inputs and "gru" not in cell:
        raise TypeError(f"attention is given, but cell is {cell!r}; only a GRU takes it")
    return operator, dict(zip(operator.names, (*inputs.values(), *parameters), strict=True))


def recurrent_forward(
    cell: str,
    x: ArrayLike,
    weights: Weights,
    state: Any = None,
    lengths: ArrayLike | None = None,
    *,
    attention: ArrayLike | None = None,
    batch_first: bool = False,
) -> tuple[Array, Any, Array]:
    """`y` and the final state, as `lstm`, `gru` or `rnn` gives them, and the tape for `recurrent_backward`."""
    operator, arrays = _read(cell, weights, batch_first, x, state, lengths, attention)
    tape = call_function(operator, tuple(arrays.values()), None, None, None, None)
    return *split(tape, result_parts(operator, arrays["x"].shape)), tape


def tape_size(cell: str, x: Shape, weights: Mapping[str, Shape], dtype: DTypeLike, batch_first: bool = False) -> int:
    """The length of the tape for arguments of these shapes, when `y` has this type."""
    network = network_of(_cell_named(cell), {name: tuple(shape) for name, shape in weights.items()})
    operator = Recurrent(network, False, flag("batch_first", batch_first), keeps_tape=True)
    return flat_size(operator.flat_shapes(tuple(x), dtype_of(np.dtype(dtype))))


def recurrent_backward(
    cell: str,
    dy: ArrayLike | None,
    dstate: Any,
    tape: ArrayLike,
    x: ArrayLike,
    weights: Weights,
    state: Any = None,
    lengths: ArrayLike | None = None,
    *,
    attention: ArrayLike | None = None,
    batch_first: bool = False,
    wanted: Collection[str] | None = None,
) -> dict[str, Array]:
    """The gradients of "x", of any "h", "c" and "attention", and of each weight by its name, or else those `wanted`.

    `dy` and `dstate` are the gradients of the results. None, for either or for a part of a state, stands for zeros.
    """
    operator, arrays = _read(cell, weights, batch_first, x, state, lengths, attention)
    known = [name for name in arrays if name != "lengths"]
    if unknown := [name for name in wanted or () if name not in known]:
        raise ValueError(f"wanted holds {unknown[0]!r}; each must be one of {', '.join(known)}")
    given = {"y": dy, **read_state(operator, "dstate", dstate)}
    cotangents = {name: as_array(f"d{name}", value) for name, value in given.items() if value is not None}
    chosen = [name for name in known if wanted is None or name in wanted]
    return network_gradients(operator, cotangents, as_array("tape", tape), arrays, chosen)


def network_gradients(
    operator: Recurrent, cotangents: dict[str, Array], tape: Array, arrays: dict[str, Array], wanted: list[str]
) -> dict[str, Array]:
    """The cotangents have the names of the operator's results, and the arrays those of its arguments."""
    if "y" not in cotangents:
        shape = operator.result_shapes(arrays["x"].shape)["y"]
        cotangents = {"y": np.broadcast_to(np.zeros((), tape.dtype), shape), **cotangents}
    backward = RecurrentGradient(operator, tuple(f"d{name}" for name in cotangents), tuple(wanted))
    flat = call_function(backward, (*cotangents.values(), tape, *arrays.values()), None, None, None, None)
    return gradients_in(flat, {name: arrays[name] for name in wanted})
