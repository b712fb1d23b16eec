"""The formulas of `cells.py`, run backwards. Each stage multiplies by the transpose of its forward stage's weights.

"h" and "c" carry the state's gradients to the step before, less the part that comes through the first product. Any
other name is a part of the step's row of gradients. A gate's is taken before its activation.
"""

from collections.abc import Callable
from typing import NamedTuple

from lanewise.codegen.values import Value, multiply_add
from lanewise.core.recurrence import Network
from lanewise.kernels.cells import Stage, stages_of
from lanewise.kernels.floats import choose
from lanewise.kernels.vector_math import tanh


class Flow(NamedTuple):
    """What a formula is given for one vector of units."""

    arriving: Value
    """The gradient of h in a first stage, and of "inner" in a second."""
    carried: Callable[[str], Value]
    taped: Callable[[str], Value]
    peepholes: list[Value]
    attention: Value | None

    @property
    def zero(self) -> Value:
        return self.arriving.k.constant(0, self.arriving.type)


def _through_sigmoid(gradient: Value, y: Value) -> Value:
    return gradient * (y * (1 - y))


def _through_tanh(gradient: Value, y: Value) -> Value:
    return gradient * multiply_add(-y, y, y.k.constant(1, y.type))


def _lstm_gates(flow: Flow) -> dict[str, Value]:
    def with_peephole(total: Value, peephole: int, gate: Value) -> Value:
        return multiply_add(flow.peepholes[peephole], gate, total) if flow.peepholes else total

    i, f, g, o, old = map(flow.taped, (*"ifgo", "old c"))
    new = multiply_add(f, old, i * g)
    squashed = tanh(new)
    do = _through_sigmoid(flow.arriving * squashed, o)
    dc = with_peephole(flow.carried("c") + _through_tanh(flow.arriving * o, squashed), 2, do)
    di, df = _through_sigmoid(dc * g, i), _through_sigmoid(dc * old, f)
    gates = {"i": di, "f": df, "g": _through_tanh(dc * i, g), "o": do}
    peepholes = {"peephole i": di * old, "peephole f": df * old, "peephole o": do * new}
    return {"c": with_peephole(with_peephole(dc * f, 0, di), 1, df), **gates, **peepholes}


def _blend(flow: Flow) -> dict[str, Value]:
    dh, (z, n, old) = flow.arriving, map(flow.taped, ("z", "n", "old h"))
    update, dz = z, dh * (old - n)
    attended = -dz * z
    if flow.attention is not None:
        update, dz = z * (1 - flow.attention), dz * (1 - flow.attention)
    return {
        "h": dh * update,
        "z": _through_sigmoid(dz, z),
        "n": _through_tanh(dh * (1 - update), n),
        "attention": attended,
    }


def _gru(flow: Flow) -> dict[str, Value]:
    found, r = _blend(flow), flow.taped("r")
    dr = _through_sigmoid(found["n"] * flow.taped("hn"), r)
    return {**found, "r": dr, "hr": dr, "hz": found["z"], "hn": found["n"] * r}


def _reset(flow: Flow) -> dict[str, Value]:
    r = flow.taped("r")
    dr = _through_sigmoid(flow.arriving * flow.taped("old h"), r)
    return {"h": multiply_add(flow.arriving, r, flow.carried("h")), "r": dr}


FORMULAS: dict[str, Callable[[Flow], dict[str, Value]]] = {
    "tanh": lambda flow: {"h": flow.zero, "sum": _through_tanh(flow.arriving, flow.taped("h"))},
    "relu": lambda flow: {"h": flow.zero, "sum": choose(flow.taped("h") <= 0, 0, flow.arriving)},
    "lstm": lambda flow: {"h": flow.zero, **_lstm_gates(flow)},
    "projection": lambda flow: {"h": flow.zero, "projected": flow.arriving},
    "lstm before projection": _lstm_gates,
    "gru": _gru,
    "gru candidate": _blend,
    "gru gates": _reset,
}
_WRITTEN = {"projection": ("projected",), "gru gates": ("r",)}


def gradient_row(network: Network, has_attention: bool) -> dict[str, int]:
    """Names and sizes, in order. It starts with the gradient of the product of x."""
    names = {"lstm": [*"ifgo"], "gru": [*"rzn"], "lbr_gru": [*"rzn", "hr", "hz", "hn"]}.get(network.cell, ["sum"])
    names += [f"peephole {gate}" for gate in "ifo" if "weight_peephole" in network.roles]
    sizes = dict.fromkeys([*names, *["attention"] * has_attention], network.hidden_size)
    return sizes | ({"projected": network.output_size} if "weight_hr" in network.roles else {})


def backward_stages_of(network: Network, has_attention: bool) -> tuple[Stage, ...]:
    """The formulas come in reverse. A factor is the first of the gradients of the forward stage's product."""
    forward, row = stages_of(network), list(gradient_row(network, has_attention))
    factors = ["hr" if network.cell == "lbr_gru" else row[0], "n" if network.cell == "gru" else "projected"]
    others = [name for name in row if not any(name in _WRITTEN.get(stage.formula, ()) for stage in forward)]
    return tuple(
        Stage(stage.formula, 1, factor, tuple(_WRITTEN.get(stage.formula, others)))
        for stage, factor in zip(reversed(forward), factors, strict=False)
    )
