"""oneDNN's recurrent primitives, with their weights packed as they choose."""

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.contest import Contestant, UnsupportedError
from benchmarks.onednn.library import create
from benchmarks.onednn.objects import (
    BIAS,
    DESTINATION,
    SOURCE,
    WEIGHTS,
    Memory,
    Primitive,
    allocate_argument,
    any_layout,
    attributes,
    engine,
    layout_of,
)
from lanewise.api.arrays import dtype_of
from lanewise.core.recurrence import GATES, Network, RecurrentProblem, parameter_name

_FORWARD_INFERENCE = 96
_ACTIVATIONS = {"relu": 0x20, "tanh": 0x21}
_DIRECTIONS = {(False,): 1, (True,): 2, (False, True): 3}
_STATE, _CELL, _ATTENTION = range(SOURCE + 1, SOURCE + 4)
_FINAL_STATE, _FINAL_CELL = range(DESTINATION + 1, DESTINATION + 3)
_STATE_WEIGHTS, _PEEPHOLES, _PROJECTION = range(WEIGHTS + 1, WEIGHTS + 4)
_MATRICES = (WEIGHTS, _STATE_WEIGHTS, _PROJECTION)


def recurrent_contestant(
    problem: RecurrentProblem,
    x: np.ndarray,
    weights: Mapping[str, np.ndarray],
    state: Sequence[np.ndarray] = (),
    attention: np.ndarray | None = None,
) -> Contestant:
    """It takes the arrays of `reference.recurrent`, writes the final state too, and gives y."""
    network = problem.network
    if network.layers > 1 and (len(network.directions) > 1 or network.input_size != network.output_size):
        raise UnsupportedError("oneDNN stacks only layers of one width, and keeps their directions apart")

    def by_layer(array: np.ndarray) -> np.ndarray:
        return array.reshape(network.layers, len(network.directions), *array.shape[1:])

    if not state and x.itemsize == 2:  # without one, oneDNN refuses a 16-bit LSTM
        state = [np.zeros(shape, x.dtype) for shape in network.state_shapes(x.shape[1:2], True).values()]
    finals = [by_layer(np.empty(shape, x.dtype)) for shape in network.state_shapes(x.shape[1:2], False).values()]
    y = np.empty((*x.shape[:2], network.y_size), x.dtype)
    given = {SOURCE: x, **dict(zip((_STATE, _CELL), map(by_layer, state), strict=False))}
    given |= {role: by_layer(array) for role, array in _parameters(network, weights).items()}
    if attention is not None:
        given[_ATTENTION] = attention[..., None]
    written = {DESTINATION: y, **dict(zip((_FINAL_STATE, _FINAL_CELL), finals, strict=False))}

    arrays = {role: np.ascontiguousarray(array) for role, array in given.items()} | written
    descriptor = _descriptor(network, arrays)
    memories = {role: allocate_argument(descriptor, role) for role in arrays}
    for role in given:
        Memory.over(arrays[role]).copy_to(memories[role])
    primitive = Primitive(descriptor, memories)

    def result() -> np.ndarray:
        primitive.run()
        memories[DESTINATION].copy_to(Memory.over(y))
        return y

    return Contestant(primitive.implementation, primitive.run, result)


def _parameters(network: Network, weights: Mapping[str, np.ndarray]) -> dict[int, np.ndarray]:
    """In oneDNN's order of axes and gates, after one axis for the layers and directions."""
    places = [(layer, is_reverse) for layer in range(network.layers) for is_reverse in network.directions]
    stacked = {role: np.stack([weights[parameter_name(role, *place)] for place in places]) for role in network.roles}
    order = [1, 0, 2] if GATES[network.cell] == 3 else list(range(GATES[network.cell]))

    def by_gate(array: np.ndarray) -> np.ndarray:
        return array.reshape(len(places), len(order), network.hidden_size, *array.shape[2:])[:, order]

    zeros = np.zeros(stacked["weight_ih"].shape[:2])
    first, second = (by_gate(stacked.get(role, zeros).astype(np.float32)) for role in ("bias_ih", "bias_hh"))
    bias = first + second
    if network.cell == "lbr_gru":
        bias = np.concatenate([bias[:, :2], first[:, 2:], second[:, 2:]], axis=1)
    layer, state = (by_gate(stacked[role]).transpose(0, 3, 1, 2) for role in ("weight_ih", "weight_hh"))
    parameters = {WEIGHTS: layer, _STATE_WEIGHTS: state, BIAS: bias}
    if "weight_peephole" in stacked:
        parameters[_PEEPHOLES] = stacked["weight_peephole"].astype(np.float32)
    if "weight_hr" in stacked:
        parameters[_PROJECTION] = stacked["weight_hr"].transpose(0, 2, 1)
    return parameters


def _descriptor(network: Network, arrays: Mapping[int, np.ndarray]) -> ctypes.c_void_p:
    def layout(role: int) -> ctypes.c_void_p | None:
        if role not in arrays:
            return None
        array = arrays[role]
        return any_layout(array.shape, dtype_of(array.dtype)) if role in _MATRICES else layout_of(array)

    kind, before, after = network.cell, [], []
    roles = [SOURCE, _STATE, WEIGHTS, _STATE_WEIGHTS, BIAS, DESTINATION, _FINAL_STATE]
    if kind == "lstm":
        roles = [*roles[:2], _CELL, *roles[2:4], _PEEPHOLES, _PROJECTION, *roles[4:], _FINAL_CELL]
    elif kind in _ACTIVATIONS:
        kind, before, after = "vanilla_rnn", [_ACTIVATIONS[kind]], [ctypes.c_float(0)] * 2
    elif _ATTENTION in arrays:
        kind, roles = kind.replace("gru", "augru"), [*roles[:2], _ATTENTION, *roles[2:]]
    arguments = *before, _DIRECTIONS[network.directions], *map(layout, roles), 0, *after, attributes()
    return create(f"{kind}_forward_primitive_desc_create", engine(), _FORWARD_INFERENCE, *arguments)
