"""oneDNN's recurrent primitives, with their weights packed as they choose."""

import ctypes
from collections.abc import Mapping, Sequence

import numpy as np

from benchmarks.contest import Contestant, UnsupportedError
from benchmarks.onednn.backward import FORWARD_TRAINING, SOURCE_GRADIENT, WORKSPACE, backward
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

_FORWARD_INFERENCE, _BACKWARD = 96, 128
_OVERWRITES = 1  # the gradients of the weights, which it would otherwise add to
_GRADIENT = SOURCE_GRADIENT - SOURCE  # added to a role
_ACTIVATIONS = {"relu": 0x20, "tanh": 0x21}
_DIRECTIONS = {(False,): 1, (True,): 2, (False, True): 3}
_STATE, _CELL, _ATTENTION = range(SOURCE + 1, SOURCE + 4)
_FINAL_STATE, _FINAL_CELL = range(DESTINATION + 1, DESTINATION + 3)
_STATE_WEIGHTS, _PEEPHOLES, _PROJECTION = range(WEIGHTS + 1, WEIGHTS + 4)
_MATRICES = (WEIGHTS, _STATE_WEIGHTS, _PROJECTION)
_LSTM_ROLES = [SOURCE, _STATE, _CELL, WEIGHTS, _STATE_WEIGHTS, _PEEPHOLES, _PROJECTION, BIAS]
_LSTM_ROLES += [DESTINATION, _FINAL_STATE, _FINAL_CELL]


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


def lstm_gradient_contestant(
    network: Network, x: np.ndarray, weights: Sequence[np.ndarray], dy: np.ndarray
) -> Contestant:
    """Of one layer, whose forward pass is not timed. It gives the gradient of x, and then those of the weights."""
    parameters = _parameters(network, dict(zip(network.parameter_names, weights, strict=True)))
    given = {SOURCE: x, **{role: np.ascontiguousarray(array[None]) for role, array in parameters.items()}}
    shape = (1, 1, x.shape[1], network.hidden_size)
    # Without a state, oneDNN's gradient of the recurrent weights comes out wrong.
    given |= {_STATE: np.zeros(shape, x.dtype), _CELL: np.zeros(shape, np.float32)}
    arrays = given | {DESTINATION: np.empty_like(dy)}
    gradients = {role: np.empty(array.shape, np.float32) for role, array in given.items()}
    gradients[DESTINATION] = dy.astype(np.float32)  # oneDNN's are float32 for any type

    def prepared(descriptor: ctypes.c_void_p, operands: Mapping[int, np.ndarray]) -> dict[int, Memory]:
        memories = {role: allocate_argument(descriptor, role) for role in operands}
        for role, operand in operands.items():
            Memory.over(operand).copy_to(memories[role])
        return memories

    forward = _descriptor(network, arrays, FORWARD_TRAINING)
    kept = prepared(forward, arrays) | {WORKSPACE: allocate_argument(forward, WORKSPACE)}
    Primitive(forward, kept).run()
    layouts = (_layout(each, role) for each in (arrays, gradients) for role in _LSTM_ROLES)
    descriptor = backward("lstm_backward", forward, _BACKWARD, _DIRECTIONS[False,], *layouts, _OVERWRITES)
    written = prepared(descriptor, {_GRADIENT + role: array for role, array in gradients.items()})
    primitive = Primitive(descriptor, kept | prepared(descriptor, given) | written)

    def result() -> list[np.ndarray]:
        primitive.run()
        for role in given:
            written[_GRADIENT + role].copy_to(Memory.over(gradients[role]))
        matrices = (gradients[role][0, 0].transpose(1, 2, 0) for role in (WEIGHTS, _STATE_WEIGHTS))
        return [gradients[SOURCE], *matrices, gradients[BIAS], gradients[BIAS]]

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


def _layout(arrays: Mapping[int, np.ndarray], role: int) -> ctypes.c_void_p | None:
    if role not in arrays:
        return None
    array = arrays[role]
    return any_layout(array.shape, dtype_of(array.dtype)) if role in _MATRICES else layout_of(array)


def _descriptor(network: Network, arrays: Mapping[int, np.ndarray], mode: int = _FORWARD_INFERENCE) -> ctypes.c_void_p:
    kind, before, after = network.cell, [], []
    roles = [SOURCE, _STATE, WEIGHTS, _STATE_WEIGHTS, BIAS, DESTINATION, _FINAL_STATE]
    if kind == "lstm":
        roles = _LSTM_ROLES
    elif kind in _ACTIVATIONS:
        kind, before, after = "vanilla_rnn", [_ACTIVATIONS[kind]], [ctypes.c_float(0)] * 2
    elif _ATTENTION in arrays:
        kind, roles = kind.replace("gru", "augru"), [*roles[:2], _ATTENTION, *roles[2:]]
    arguments = (
        *before,
        _DIRECTIONS[network.directions],
        *(_layout(arrays, role) for role in roles),
        0,
        *after,
        attributes(),
    )
    return create(f"{kind}_forward_primitive_desc_create", engine(), mode, *arguments)
