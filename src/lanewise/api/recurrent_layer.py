"""What RNN, LSTM and GRU share."""

import functools
import weakref
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lanewise.api import settings
from lanewise.api.arrays import Array, find_symbolic, private_copy
from lanewise.api.dispatch import decline, run
from lanewise.api.explanation import explanation
from lanewise.api.packing import with_packings
from lanewise.api.preparation import Prepared, Recipe, make_callable, prepare, tensor_of
from lanewise.api.recurrent_arguments import Parts, Weights, read_inputs, read_weights, result_parts, split
from lanewise.api.settings import Settings, current_scope
from lanewise.core.program import IDENTITY
from lanewise.core.recurrence import Cell
from lanewise.primitives.recurrent import Recurrent
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.native import NativeCall

_PLANS_PER_LAYER = 64
_MOST_INPUTS = 4
_UNUSED = np.empty(0, np.uint8)


class RecurrentLayer:
    def __init__(self, cell: Cell, weights: Weights, batch_first: Any, state_size: Any = None) -> None:
        operator, parameters = read_weights(cell, weights, batch_first, state_size)
        operator.check_parameters([tensor_of(0, ArrayForm.of(array)) for array in parameters])
        self.__setstate__((operator, parameters))

    def __getstate__(self) -> tuple[Recurrent, list[Array]]:
        return self._operator, self._constants

    def __setstate__(self, state: tuple[Recurrent, list[Array]]) -> None:
        self._operator, self._constants = state[0], [private_copy(array) for array in state[1]]
        self._recent: tuple[NativeCall, Parts] = decline, ()
        self._plans: dict[Any, tuple[Prepared, NativeCall]] = {}
        self._packed: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()

    def __repr__(self) -> str:
        options = [f"{name}={value!r}" for name, value in self._operator.network._asdict().items() if name != "roles"]
        return f"{type(self).__name__}({', '.join(options)})"

    def _run(self, x: Any, state: Any, lengths: Any, attention: Any) -> tuple[Array, Any]:
        if lengths is None and attention is None:  # as when a stream is fed step by step, where each microsecond shows
            (call, parts), is_pair = self._recent, type(state) is tuple and len(state) == 2
            flat = call(current_scope().settings, None, x, *(state if is_pair else () if state is None else (state,)))
            if flat is not None:
                return split(flat, parts)
        inputs = self.inputs(x, state, lengths, attention)
        arrays, parts = list(inputs.values()), result_parts(self._operator, inputs["x"].shape)
        if (symbolic := find_symbolic([*arrays, *self._constants])) is not None:
            arguments = tuple(range(len(arrays) + len(self._constants)))
            recipe = Recipe(self._operator.taking(inputs), IDENTITY, arguments, None, (), None)
            return split(symbolic.record(recipe, arrays, self, self._constants), parts)
        flat, call = run(functools.partial(self._find, tuple(inputs)), arrays, None)
        if lengths is None and attention is None:
            self._recent = call, parts
        return split(flat, parts)

    def explain(self, x: ArrayLike, state: Any = None, lengths: Any = None, *, attention: Any = None) -> str:
        """The algorithms, tiles and threads that this call would use."""
        inputs, chosen = self.inputs(x, state, lengths, attention), settings.current()
        return explanation(self._plan(chosen, {name: ArrayForm.of(each) for name, each in inputs.items()})[0], chosen)

    def inputs(self, x: Any, state: Any = None, lengths: Any = None, attention: Any = None) -> dict[str, Array]:
        """The arguments of a call, checked, as arrays that native code can read."""
        return read_inputs(self._operator, x, state, lengths, attention)

    def prepare(self, chosen: Settings, forms: Mapping[str, ArrayForm]) -> tuple[Prepared, list[Array]]:
        """A plan, and the constants that fill its slots after the inputs."""
        prepared, constants = self._plan(chosen, forms)
        return prepared, with_packings(prepared, chosen.threads, len(forms), constants, self._packed)

    def _plan(self, chosen: Settings, forms: Mapping[str, ArrayForm]) -> tuple[Prepared, list[Array]]:
        """The constants keep their slots whichever inputs are given, so that all plans share their packings."""
        constants = [*[_UNUSED] * (_MOST_INPUTS - len(forms)), *self._constants]
        arguments = (*range(len(forms)), *range(_MOST_INPUTS, _MOST_INPUTS + len(self._constants)))
        recipe = Recipe(self._operator.taking(forms), IDENTITY, arguments, None, (), None)
        every_form = [*forms.values(), *map(ArrayForm.of, constants)]
        return prepare(recipe, chosen, None, every_form, len(constants)), constants

    def _find(
        self, names: tuple[str, ...], chosen: Settings, _: ArrayForm | None, forms: tuple[ArrayForm, ...]
    ) -> tuple[Prepared, NativeCall]:
        found = self._plans.get((names, chosen, forms))
        if found is None:
            prepared, constants = self.prepare(chosen, dict(zip(names, forms, strict=True)))
            found = prepared, make_callable(prepared, chosen, False, forms, constants)
            # Other threads may be reading the dictionary, so it is replaced and never changed.
            self._plans = dict([*self._plans.items(), ((names, chosen, forms), found)][-_PLANS_PER_LAYER:])
        return found
