"""Recurrent networks. Parameters have PyTorch's names, and depth, directions and projection follow from them."""

from __future__ import annotations

import functools
import math
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lanewise.api import settings
from lanewise.api.arrays import Array, as_array, private_copy
from lanewise.api.dispatch import call_function, decline, run
from lanewise.api.explanation import explanation
from lanewise.api.operators import flag
from lanewise.api.packing import with_packings
from lanewise.api.preparation import Prepared, Recipe, make_callable, prepare, tensor_of
from lanewise.api.quantized import Quantized
from lanewise.api.settings import Settings, current_scope
from lanewise.core.program import IDENTITY
from lanewise.core.recurrence import MATRICES, Cell, Shape, network_of
from lanewise.core.window import integer
from lanewise.primitives.recurrent import Recurrent
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.native import NativeCall

__all__ = ["GRU", "LSTM", "RNN", "gru", "lstm", "rnn"]

Weights = Mapping[str, Any]
_PLANS_PER_LAYER = 64
_UNUSED = np.empty(0, np.uint8)
_MOST_GIVEN = 3


def _plain_cell(nonlinearity: Any) -> Cell:
    if not isinstance(nonlinearity, str) or nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity is {nonlinearity!r}; it must be 'tanh' or 'relu'")
    return "tanh" if nonlinearity == "tanh" else "relu"


def _gru_cell(linear_before_reset: Any) -> Cell:
    return "lbr_gru" if flag("linear_before_reset", linear_before_reset) else "gru"


def _sums_as_integers(matrix: Any) -> bool:
    is_symmetric_int8 = isinstance(matrix, Quantized) and matrix.dtype == np.int8 and len(matrix.scales.arrays) == 1
    return is_symmetric_int8 and matrix.axis in (None, 0, -2) and matrix.group_size is None


def _read_weights(cell: Cell, weights: Weights, batch_first: Any, state_size: Any) -> tuple[Recurrent, list[Array]]:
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


def _read_inputs(operator: Recurrent, x: Any, state: Any, lengths: Any, attention: Any) -> dict[str, Array]:
    inputs = {"x": as_array("x", x)}
    if state is not None and operator.network.cell == "lstm":
        if not isinstance(state, tuple | list) or len(state) != 2:
            raise TypeError(f"state is {type(state).__name__}; for an LSTM it must be the pair (h, c)")
        inputs["h"], inputs["c"] = as_array("state h", state[0]), as_array("state c", state[1])
    elif state is not None:
        inputs["h"] = as_array("state", state)
    if lengths is not None:
        inputs["lengths"] = _read_lengths(lengths, operator.steps_and_batch(inputs["x"].shape)[0])
    if attention is not None:
        inputs["attention"] = as_array("attention", attention)
    return inputs


def _read_lengths(lengths: Any, steps: int) -> Array:
    array = as_array("lengths", lengths)
    is_valid = (array >= 0) & (array <= steps) & (array == np.rint(array))
    if not is_valid.all():
        raise ValueError(f"lengths holds {array[~is_valid].flat[0]:g}; each must be a whole number from 0 to {steps}")
    return array.astype(np.int64)


@functools.lru_cache(maxsize=1024)
def _parts(operator: Recurrent, x: Shape) -> list[tuple[slice, Shape]]:
    parts, start = [], 0
    for shape in operator.result_shapes(x).values():
        parts.append((slice(start, start := start + math.prod(shape)), shape))
    return parts


def _split(operator: Recurrent, x: Array, flat: Array) -> tuple[Array, Any]:
    y, *state = [flat[part].reshape(shape) for part, shape in _parts(operator, x.shape)]
    return y, tuple(state) if len(state) > 1 else state[0]


def _call(operator: Recurrent, parameters: Sequence[Array], *arguments: Any) -> tuple[Array, Any]:
    inputs = _read_inputs(operator, *arguments)
    flat = call_function(operator.taking(inputs), (*inputs.values(), *parameters), None, None, None, None)
    return _split(operator, inputs["x"], flat)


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
    return _call(*_read_weights(_plain_cell(nonlinearity), weights, batch_first, None), x, state, lengths, None)


def lstm(
    x: ArrayLike,
    weights: Weights,
    state: tuple[ArrayLike, ArrayLike] | None = None,
    lengths: ArrayLike | None = None,
    *,
    batch_first: bool = False,
) -> tuple[Array, tuple[Array, Array]]:
    """`y, (h, c)` of an LSTM, for `x[time, batch, features]`."""
    return _call(*_read_weights("lstm", weights, batch_first, None), x, state, lengths, None)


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
        *_read_weights(_gru_cell(linear_before_reset), weights, batch_first, None), x, state, lengths, attention
    )


class _RecurrentLayer:
    def __init__(self, cell: Cell, weights: Weights, batch_first: Any, state_size: Any = None) -> None:
        operator, parameters = _read_weights(cell, weights, batch_first, state_size)
        operator.check_parameters([tensor_of(0, ArrayForm.of(array)) for array in parameters])
        self.__setstate__((operator, parameters))

    def __getstate__(self) -> tuple[Recurrent, list[Array]]:
        return self._operator, self._constants

    def __setstate__(self, state: tuple[Recurrent, list[Array]]) -> None:
        self._operator, self._constants = state[0], [private_copy(array) for array in state[1]]
        self._recent: dict[tuple[str, ...], NativeCall] = {}
        self._plans: dict[Any, tuple[Prepared, NativeCall]] = {}
        self._packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self._operator.network._asdict().items() if name != "roles"]
        return f"{type(self).__name__}({', '.join(options)})"

    def _run(self, *arguments: Any) -> tuple[Array, Any]:
        inputs = _read_inputs(self._operator, *arguments)
        names = tuple(inputs)
        flat = self._recent.get(names, decline)(current_scope().settings, None, *inputs.values())
        if flat is None:
            flat, self._recent[names] = run(functools.partial(self._find, names), list(inputs.values()), None)
        return _split(self._operator, inputs["x"], flat)

    def explain(self, x: ArrayLike, state: Any = None, lengths: Any = None, *, attention: Any = None) -> str:
        """The algorithms, tiles and threads that this call would use."""
        inputs, chosen = _read_inputs(self._operator, x, state, lengths, attention), settings.current()
        return explanation(self._plan(tuple(inputs), chosen, tuple(map(ArrayForm.of, inputs.values())))[0], chosen)

    def _plan(self, names: Sequence[str], chosen: Settings, forms: Sequence[ArrayForm]) -> tuple[Prepared, list[Array]]:
        """The constants keep their slots whichever inputs are given, so that all plans share their packings."""
        constants = [*[_UNUSED] * (1 + _MOST_GIVEN - len(names)), *self._constants]
        places = range(len(forms) + len(constants))
        arguments = (*places[: len(forms)], *places[-len(self._constants) :])
        recipe = Recipe(self._operator.taking(names), IDENTITY, arguments, None, (), None)
        return prepare(recipe, chosen, None, [*forms, *map(ArrayForm.of, constants)], len(constants)), constants

    def _find(
        self, names: tuple[str, ...], chosen: Settings, _: ArrayForm | None, forms: tuple[ArrayForm, ...]
    ) -> tuple[Prepared, NativeCall]:
        found = self._plans.get((names, chosen, forms))
        if found is None:
            prepared, constants = self._plan(names, chosen, forms)
            constants = with_packings(prepared, chosen.threads, len(forms), constants, self._packed)
            found = prepared, make_callable(prepared, chosen, False, forms, constants)
            # Other threads may be reading the dictionary, so it is replaced and never changed.
            self._plans = dict([*self._plans.items(), ((names, chosen, forms), found)][-_PLANS_PER_LAYER:])
        return found


class RNN(_RecurrentLayer):
    """`rnn` with its weights packed once. It serves any length and batch."""

    def __init__(
        self, weights: Weights, *, nonlinearity: str = "tanh", batch_first: bool = False, state_size: int | None = None
    ) -> None:
        super().__init__(_plain_cell(nonlinearity), weights, batch_first, state_size)

    def __call__(
        self, x: ArrayLike, state: ArrayLike | None = None, lengths: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        return self._run(x, state, lengths, None)


class LSTM(_RecurrentLayer):
    """`lstm` with its weights packed once. It serves any length and batch."""

    def __init__(self, weights: Weights, *, batch_first: bool = False, state_size: int | None = None) -> None:
        super().__init__("lstm", weights, batch_first, state_size)

    def __call__(
        self, x: ArrayLike, state: tuple[ArrayLike, ArrayLike] | None = None, lengths: ArrayLike | None = None
    ) -> tuple[Array, tuple[Array, Array]]:
        return self._run(x, state, lengths, None)


class GRU(_RecurrentLayer):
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
