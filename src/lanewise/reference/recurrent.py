"""Recurrent networks, one time step after another."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from lanewise.core.recurrence import Cell, Network, parameter_name

Array = NDArray[np.float64]


def _sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


def _step(cell: Cell, p: Mapping[str, Array], inputs: Array, state: list[Array], attention: Array) -> list[Array]:
    h = state[0]
    recurrent = h @ p["weight_hh"].T + p["bias_hh"]
    if cell in ("tanh", "relu"):
        return [np.tanh(inputs + recurrent) if cell == "tanh" else np.maximum(inputs + recurrent, 0)]
    if cell == "lstm":
        (i, f, g, o), c = np.split(inputs + recurrent, 4, axis=1), state[1]
        if (peepholes := p.get("weight_peephole")) is not None:
            i, f = i + peepholes[0] * c, f + peepholes[1] * c
        c = _sigmoid(f) * c + _sigmoid(i) * np.tanh(g)
        h = _sigmoid(o if peepholes is None else o + peepholes[2] * c) * np.tanh(c)
        return [h @ p["weight_hr"].T if "weight_hr" in p else h, c]
    last = 2 * h.shape[1]
    r, z = np.split(_sigmoid(inputs[:, :last] + recurrent[:, :last]), 2, axis=1)
    reset = r * recurrent[:, last:] if cell == "lbr_gru" else (r * h) @ p["weight_hh"][last:].T + p["bias_hh"][last:]
    z = z * (1 - attention)
    return [z * h + (1 - z) * np.tanh(inputs[:, last:] + reset)]


@np.errstate(all="ignore")
def recurrent(
    network: Network,
    x: ArrayLike,
    weights: Mapping[str, ArrayLike],
    state: Sequence[ArrayLike] | None = None,
    lengths: ArrayLike | None = None,
    attention: ArrayLike | None = None,
) -> list[Array]:
    """`x` is [time, batch, features], and `state` is `(h,)` or `(h, c)`. Gives y, and then the final state."""
    y = np.asarray(x, np.float64)
    steps, batch, _ = y.shape
    zeros = [np.zeros(shape) for shape in network.state_shapes((batch,), is_initial=True).values()]
    initial = zeros if state is None else [np.asarray(part, np.float64) for part in state]
    ends = np.full(batch, steps) if lengths is None else np.asarray(lengths)
    attended = np.zeros((steps, batch)) if attention is None else np.asarray(attention, np.float64)
    finals: list[list[Array]] = []
    for layer in range(network.layers):
        outputs = np.zeros((len(network.directions), steps, batch, network.output_size))
        for output, is_reverse in zip(outputs, network.directions, strict=True):
            p = dict.fromkeys(("bias_ih", "bias_hh"), np.zeros(network.shape_of("bias_ih", layer)))
            p |= {r: np.asarray(weights[parameter_name(r, layer, is_reverse)], np.float64) for r in network.roles}
            inputs, current = y @ p["weight_ih"].T + p["bias_ih"], [part[len(finals)] for part in initial]
            for time in reversed(range(steps)) if is_reverse else range(steps):
                new = _step(network.cell, p, inputs[time], current, attended[time, :, None])
                is_live = (time < ends)[:, None]
                output[time] = np.where(is_live, new[0], 0)
                current = (
                    new if is_live.all() else [np.where(is_live, *pair) for pair in zip(new, current, strict=True)]
                )
            finals.append(current)
        y = np.concatenate(list(outputs), axis=-1)
    return [y, *map(np.stack, zip(*finals, strict=True))]
