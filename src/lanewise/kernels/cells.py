"""The formulas of recurrent cells. A time step is one or two stages, each a product and then a formula.

A stage reads and writes named vectors. "h" is the output and "c" the LSTM's cell. A first stage hands its second
the factor "inner", and a GRU's also hands it the update gate, in the place of "c". The other names are
what the gradients need, and go to the tape if there is one.
"""

from collections.abc import Callable
from typing import NamedTuple

from lanewise.codegen.values import Value, maximum, multiply_add
from lanewise.core.recurrence import Network
from lanewise.kernels.vector_math import sigmoid, tanh


class Terms(NamedTuple):
    """What a formula is given for one vector of units. Each list has an item for each gate of the stage."""

    inputs: list[Value]
    """The products of x, with their bias."""
    products: list[Value]
    """The stage's own, with their bias."""
    read: Callable[[str], Value]
    peepholes: list[Value]
    attention: Value | None

    @property
    def sums(self) -> list[Value]:
        return [a + b for a, b in zip(self.inputs, self.products, strict=True)]


def _lstm(terms: Terms) -> dict[str, Value]:
    def gate(total: Value, peephole: int, c: Value) -> Value:
        return sigmoid(multiply_add(terms.peepholes[peephole], c, total) if terms.peepholes else total)

    (i, f, g, o), c = terms.sums, terms.read("c")
    i, f, g = gate(i, 0, c), gate(f, 1, c), tanh(g)
    new = multiply_add(f, c, i * g)
    o = gate(o, 2, new)
    return {"c": new, "h": o * tanh(new), "i": i, "f": f, "g": g, "o": o, "old c": c}


def _lstm_before_projection(terms: Terms) -> dict[str, Value]:
    written = _lstm(terms)
    written["inner"] = written.pop("h")
    return written


def _blend(terms: Terms, update: Value, candidate: Value) -> dict[str, Value]:
    if terms.attention is not None:
        update = update * (1 - terms.attention)
    candidate = tanh(candidate)
    return {"h": multiply_add(update, terms.read("h"), (1 - update) * candidate), "n": candidate}


def _gru(terms: Terms) -> dict[str, Value]:
    reset, update = map(sigmoid, terms.sums[:2])
    candidate = multiply_add(reset, terms.products[2], terms.inputs[2])
    return {**_blend(terms, update, candidate), "r": reset, "z": update, "hn": terms.products[2]}


def _gru_gates(terms: Terms) -> dict[str, Value]:
    reset, update = map(sigmoid, terms.sums)
    return {"inner": reset * terms.read("h"), "c": update, "r": reset, "z": update}


FORMULAS: dict[str, Callable[[Terms], dict[str, Value]]] = {
    "tanh": lambda terms: {"h": tanh(terms.sums[0])},
    "relu": lambda terms: {"h": maximum(terms.sums[0], 0)},
    "lstm": _lstm,
    "lstm before projection": _lstm_before_projection,
    "projection": lambda terms: {"h": terms.products[0]},
    "gru": _gru,
    "gru gates": _gru_gates,
    "gru candidate": lambda terms: _blend(terms, terms.read("c"), terms.sums[0]),
}


class Stage(NamedTuple):
    formula: str
    gates: int
    factor: str
    """What its weights multiply."""
    kept: tuple[str, ...]
    """What it writes to the tape, where "old h" is the state that the step found, or to the row of gradients."""
    first_gate: int = 0
    matrix: str = "weight_hh"


def stages_of(network: Network) -> tuple[Stage, ...]:
    if network.cell == "gru":
        return Stage("gru gates", 2, "h", ("r", "z", "inner")), Stage("gru candidate", 1, "inner", ("n", "old h"), 2)
    if network.cell == "lbr_gru":
        return (Stage("gru", 3, "h", ("r", "z", "n", "hn", "old h")),)
    if "weight_hr" in network.roles:
        gates = Stage("lstm before projection", 4, "h", (*"ifgo", "old c", "inner"))
        return gates, Stage("projection", 1, "inner", ("old h",), matrix="weight_hr")
    if network.cell == "lstm":
        return (Stage("lstm", 4, "h", (*"ifgo", "old c", "old h")),)
    return (Stage(network.cell, 1, "h", ("h", "old h")),)


def tape_row(network: Network) -> dict[str, int]:
    """What one step of one sequence leaves for its gradients: names and sizes, in order."""
    names = (name for stage in stages_of(network) for name in stage.kept)
    return {name: network.output_size if name == "old h" else network.hidden_size for name in names}
