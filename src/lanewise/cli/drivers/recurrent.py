"""The driver of recurrent networks."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.cli.data import Array, Tensor
from lanewise.cli.drivers.driver import ERROR_BOUND, Driver, Options, Recipe
from lanewise.cli.drivers.notation import Fields
from lanewise.core.recurrence import GATES, MATRICES, Cell, Network, RecurrentProblem
from lanewise.core.window import integer
from lanewise.reference.recurrent import recurrent

DIRECTIONS = {"left2right": (False,), "right2left": (True,), "concat": (False, True)}
_ALIASES = {"vanilla_lstm": "lstm", "vanilla_gru": "gru", "vanilla_rnn": "tanh"}
_CELLS: dict[str, Cell] = {"lstm": "lstm", **{cell: cell for cell in GATES}, "augru": "gru", "lbr_augru": "lbr_gru"}
_INT8_BOUND = 2**-4  # every step rounds its input and its state to 8 bits


def _read(text: str, options: Options) -> RecurrentProblem:
    fields, cell = Fields(text, ("l", "t", "mb", "sic", "slc", "dhc", "dic")), _CELLS[options.alg]
    state_size, steps = integer("sic", fields["sic"]), fields.get("t", 1)
    hidden_size = integer("dhc", fields.get("dhc", state_size))
    output_size = integer("dic", fields.get("dic", hidden_size))
    extras = {
        "weight_hr": options.with_projection or output_size != hidden_size,
        "weight_peephole": options.with_peephole,
    }
    if cell != "lstm" and any(extras.values()):
        raise ValueError(f"only an lstm has peepholes, a projection, or a dic other than its dhc; alg is {options.alg}")
    if state_size != output_size and (steps != 1 or "gru" in cell):
        raise ValueError(f"sic is {state_size} and dic is {output_size}; they may differ only with t1, and in no gru")
    network = Network(
        cell,
        fields.get("slc", state_size),
        hidden_size,
        output_size,
        state_size,
        integer("l", fields.get("l", 1)),
        DIRECTIONS[options.direction],
    )
    network = network._replace(roles=(*network.roles, *(role for role, is_used in extras.items() if is_used)))
    return RecurrentProblem(network, steps, fields.batch(options), "augru" in options.alg, options.with_int8)


class Arguments(NamedTuple):
    x: Array
    weights: dict[str, Any]
    state: Sequence[Array]
    attention: Array | None

    @classmethod
    def of(cls, problem: RecurrentProblem, x: Any, *others: Array) -> Arguments:
        """From the recipe's arrays."""
        rest, network = iter(others), problem.network
        state = [next(rest) for _ in network.states]
        attention = next(rest) if problem.has_attention else None
        weights = dict(zip(network.parameter_names, rest, strict=True))
        if problem.is_quantized:
            weights |= {n: lw.quantize(w, np.int8, axis=0) for n, w in weights.items() if n.startswith(MATRICES)}
        return cls(x, weights, state, attention)


class _Call:
    """A network with all of its arguments but `x`."""

    def __init__(self, problem: RecurrentProblem, *others: Array) -> None:
        network, (_, self.weights, state, attention) = problem.network, Arguments.of(problem, None, *others)
        self.inputs: dict[str, Any] = {"state": tuple(state) if network.cell == "lstm" else state[0]}
        self.options: dict[str, Any] = {}
        self.function: Callable[..., Any]
        self._make: Callable[..., Any]
        if network.cell == "lstm":
            self.function, self._make = lw.lstm, partial(lw.LSTM, state_size=network.state_size)
        elif "gru" in network.cell:
            self.options["linear_before_reset"], self.inputs["attention"] = network.cell == "lbr_gru", attention
            self.function, self._make = lw.gru, lw.GRU
        else:
            self.options["nonlinearity"] = network.cell
            self.function, self._make = lw.rnn, partial(lw.RNN, state_size=network.state_size)

    @cached_property
    def layer(self) -> Any:
        return self._make(self.weights, **self.options)

    def __call__(self, x: Array) -> Any:
        return self.layer(x, **self.inputs)

    def explain(self, x: Array) -> Any:
        return self.layer.explain(x, **self.inputs)


def _function(problem: RecurrentProblem, x: Array, *others: Array) -> Any:
    call = _Call(problem, *others)
    if problem.network.state_size != problem.network.output_size:  # which only a layer takes
        return call(x)
    return call.function(x, call.weights, **call.inputs, **call.options)


def _reference(problem: RecurrentProblem, *arrays: Array) -> Array:
    x, weights, state, attention = Arguments.of(problem, *arrays)
    real = {n: w.values * w.scale[:, None] if isinstance(w, lw.Quantized) else w for n, w in weights.items()}
    return _joined(recurrent(problem.network, x, real, state, None, attention))


def _joined(results: Any) -> Array:
    """y, and then each part of the final state, in one row."""
    return results.ravel() if isinstance(results, np.ndarray) else np.concatenate([*map(_joined, results)])


def _recipe(problem: RecurrentProblem, layout: str) -> Recipe:
    network, sequences = problem.network, (problem.steps, problem.batch)
    states = network.state_shapes((problem.batch,), is_initial=True).values()
    inputs = [Tensor((*sequences, network.input_size)), *(Tensor(shape, spread=0.5) for shape in states)]
    # Larger weights would make the network chaotic, and then no two orders of summation would agree.
    weights = [Tensor(shape, spread=0.6 / math.sqrt(shape[-1] or 1)) for shape in network.parameter_shapes().values()]
    results = (*sequences, network.y_size), *network.state_shapes((problem.batch,), is_initial=False).values()
    return Recipe(
        partial(_function, problem),
        partial(_reference, problem),
        (*inputs, *[Tensor(sequences, change=lambda values: values % 1)] * problem.has_attention, *weights),
        Tensor((sum(map(math.prod, results)),)),
        layer=partial(_Call, problem),
        bound=_INT8_BOUND if problem.is_quantized else ERROR_BOUND,
        rounds_often=True,
        gather=_joined,
    )


_FLAGS = ("direction", "with_projection", "with_peephole", "with_int8")
DRIVERS = {"rnn": Driver(_read, _recipe, _FLAGS, tuple(_CELLS), unchecked_algs=tuple(_CELLS)[1:], aliases=_ALIASES)}
