"""The two kinds of stage: a stretch of nodes that is one native call, and the NumPy steps between two of those."""

import itertools
import operator
import threading
import time
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.api import settings
from lanewise.graph import StepTime, Traced, compile_graph, placeholder
from lanewise.onnx.nodes import Node, Values, evaluate, known
from lanewise.runtime.native import Keeper

MAX_SPECIALISATIONS = 256


class _Computed(NamedTuple):
    nodes: Sequence[Node]

    def run(self, values: Values) -> None:
        evaluate(self.nodes, values)


class _Remembered:
    """Arithmetic on shapes, which is done again only when it is given other arrays. Nothing changes those in place."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes, self._made = nodes, {value for node in nodes for value in node.outputs if value}
        self._inputs = list({value for node in nodes for value in node.inputs} - self._made)
        self._last: tuple[list[Any], Values] = [], {}

    def run(self, values: Values) -> None:
        given, (last_given, results) = [values[each] for each in self._inputs], self._last
        if not results or not all(map(operator.is_, given, last_given)):
            evaluate(self._nodes, values)
            self._last = given, (results := {value: known(values[value]) for value in self._made})
        values.update(results)


class NumPyStage:
    def __init__(self, nodes: Sequence[Node], constants: Values, from_shapes: Container[int]) -> None:
        self.nodes = nodes
        self.constants = {value: known(array) for value, array in constants.items()}
        runs = itertools.groupby(nodes, lambda node: any(value in from_shapes for value in node.outputs))
        self._parts = [(_Remembered if is_fixed else _Computed)(list(run)) for is_fixed, run in runs]

    def run(self, values: Values) -> None:
        values.update(self.constants)
        for part in self._parts:
            part.run(values)

    def explain(self, values: Values) -> str:
        return f"NumPy: {self._operators()}"

    def profile(self, values: Values, repeats: int) -> list[StepTime]:
        seconds = []
        for _ in range(repeats):
            start = time.perf_counter()
            self.run(values)
            seconds.append(time.perf_counter() - start)
        return [StepTime("numpy", "", self._operators(), 0.0, float(np.median(seconds)), 0, "", 0)]

    def _operators(self) -> str:
        return ", ".join(dict.fromkeys(node.operator for node in self.nodes))


class _Specialised(NamedTuple):
    stretch: Any
    computed: list[int]
    fixed: Values
    """The results that follow from the shapes alone."""


class NativeStage:
    """Traced once for each set of the `traced` inputs' forms, and of the `read` inputs' values."""

    def __init__(
        self,
        nodes: Sequence[Node],
        constants: Values,
        traced: Sequence[int],
        read: Sequence[int],
        outputs: Sequence[int],
        returned: frozenset[int],
        keeper: Keeper,
    ) -> None:
        self.nodes, self.constants, self.read = nodes, constants, read
        self._traced, self._outputs, self._returned = traced, outputs, returned
        self._specialised: dict[Any, _Specialised] = {}
        self._keeper, self._lock = keeper, threading.Lock()

    def run(self, values: Values) -> None:
        (stretch, computed, fixed), arrays = self._find(values)
        if stretch:
            values.update(zip(computed, stretch(*arrays), strict=True))
        for value, array in fixed.items():
            values[value] = array.copy() if value in self._returned else array

    def explain(self, values: Values) -> str:
        (stretch, _, _), _ = self._find(values)
        return stretch.explain() if stretch else ""

    def profile(self, values: Values, repeats: int) -> list[StepTime]:
        (stretch, _, _), arrays = self._find(values)
        return stretch.profile(*arrays, repeats=repeats) if stretch else []

    def _find(self, values: Values) -> tuple[_Specialised, list[Any]]:
        arrays = [values[each] for each in self._traced]
        key = (
            settings.current(),
            *[(array.shape, array.strides) for array in arrays],
            *[(values[each].shape, values[each].tobytes()) for each in self.read],
        )
        if (found := self._specialised.get(key)) is None:
            found = self._specialise(arrays, values)
            with self._lock:
                if len(self._specialised) >= MAX_SPECIALISATIONS:
                    del self._specialised[next(iter(self._specialised))]
                self._specialised[key] = found
        return found, arrays

    def _specialise(self, arrays: list[Any], given: Values) -> _Specialised:
        inputs = [placeholder(array) for array in arrays]
        values = self.constants | dict(zip(self._traced, inputs, strict=True))
        values.update((each, given[each].copy()) for each in self.read)
        evaluate(self.nodes, values)
        computed = [each for each in self._outputs if isinstance(values[each], Traced)]
        results = [values[each].copy() if each in self._returned else values[each] for each in computed]
        fixed = {each: values[each] for each in self._outputs if not isinstance(values[each], Traced)}
        return _Specialised(compile_graph(inputs, results, keeper=self._keeper) if results else None, computed, fixed)
