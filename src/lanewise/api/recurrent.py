"""Recurrent networks. Parameters have PyTorch's names, and depth, directions and projection follow from them."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from lanewise.api.arrays import Array
from lanewise.api.dispatch import call_function
from lanewise.api.operators import flag
from lanewise.api.recurrent_arguments import Weights, read_inputs, read_weights, result_parts, split
from lanewise.api.recurrent_layer import RecurrentLayer
from lanewise.core.recurrence import Cell
from lanewise.primitives.recurrent import Recurrent

__all__ = ["GRU", "LSTM", "RNN", "gru", "lstm", "rnn"]


def _plain_cell(nonlinearity: Any) -> Cell:
    if not isinstance(nonlinearity, str) or nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity is {nonlinearity!r}; it must be 'tanh' or 'relu'")
    return "tanh" if nonlinearity == "tanh" else "relu"


def _gru_cell(linear_before_reset: Any) -> Cell:
    return "lbr_gru" if flag("linear_before_reset", linear_before_reset) else "gru"


def _call(operator: Recurrent, parameters: Sequence[Array], *arguments: Any) -> tuple[Array, Any]:
    inputs = read_inputs(operator, *arguments)
    flat = call_function(operator.taking(inputs), (*inputs.values(), *parameters), None, None, None, None)
    return split(flat, result_parts(operator, inputs["x"].shape))


def rnn(
    x: ArrayLike,
    weights: Weights,
    state: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    *,
    nonlinearity: str = "tanh",
    batch_first: bool = False,
) -> tuple[Array, Array]:
    """`y, h` of an Elman network, for `x[time, batch, features]`."""
    return _call(*read_weights(_plain_cell(nonlinearity), weights, batch_first, None), x, state, lengths, None)


def lstm(
    x: ArrayLike,
    weights: Weights,
    state: tuple[ArrayLike, ArrayLike] | None = None,
    lengths: ArrayLike | None = None,
    *,
    batch_first: bool = False,
) -> tuple[Array, tuple[Array, Array]]:
    """`y, (h, c)` of an LSTM, for `x[time, batch, features]`."""
    return _call(*read_weights("lstm", weights, batch_first, None), x, state, lengths, None)


def gru(
    x: ArrayLike,
    weights: Weights,
    state: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    *,
    attention: ArrayLike | None = None,
    linear_before_reset: bool = True,
    batch_first: bool = False,
) -> tuple[Array, Array]:
    """`y, h` of a GRU, for `x[time, batch, features]`. The update gate is scaled by `1 - attention[time, batch]`."""
    return _call(
        *read_weights(_gru_cell(linear_before_reset), weights, batch_first, None), x, state, lengths, attention
    )


class RNN(RecurrentLayer):
    """`rnn` with its weights packed once. It serves any length and batch."""

    def __init__(
        self, weights: Weights, *, nonlinearity: str = "tanh", batch_first: bool = False, state_size: int | None = None
    ) -> None:
        super().__init__(_plain_cell(nonlinearity), weights, batch_first, state_size)

    def __call__(
        self, x: ArrayLike, state: ArrayLike | None = None, lengths: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        return self._run(x, state, lengths, None)


class LSTM(RecurrentLayer):
    """`lstm` with its weights packed once. It serves any length and batch."""

    def __init__(self, weights: Weights, *, batch_first: bool = False, state_size: int | None = None) -> None:
        super().__init__("lstm", weights, batch_first, state_size)

    def __call__(
        self, x: ArrayLike, state: tuple[ArrayLike, ArrayLike] | None = None, lengths: ArrayLike | None = None
    ) -> tuple[Array, tuple[Array, Array]]:
        return self._run(x, state, lengths, None)


class GRU(RecurrentLayer):
    """`gru` with its weights packed once. It serves any length and batch."""

    def __init__(self, weights: Weights, *, linear_before_reset: bool = True, batch_first: bool = False) -> None:
        super().__init__(_gru_cell(linear_before_reset), weights, batch_first)

    def __call__(
        self,
        x: ArrayLike,
        state: ArrayLike | None = None,
        lengths: ArrayLike | None = None,
        *,
        attention: ArrayLike | None = None,
    ) -> tuple[Array, Array]:
        return self._run(x, state, lengths, attention)
