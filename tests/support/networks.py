"""Recurrent networks with random parameters, and how they compare with the reference."""

from typing import Any, NamedTuple

import numpy as np

import lanewise as lw
from lanewise.api.grad.recurrent import CELLS, recurrent_backward, recurrent_forward
from lanewise.core.recurrence import MATRICES, Network
from lanewise.reference.recurrent import recurrent
from support.arrays import dense, guarded

FORWARD, REVERSE, BOTH = (False,), (True,), (False, True)
PLAIN = ("weight_ih", "weight_hh")
BIASED = (*PLAIN, "bias_ih", "bias_hh")
_BOUNDS = {"float64": 1e-13, "float32": 1e-5, "float16": 2e-3, "bfloat16": 2e-2}
_INT8_BOUND = 4e-2


class Case(NamedTuple):
    cell: str
    hidden: int = 19
    features: int = 7
    steps: int = 3
    batch: int = 2
    layers: int = 1
    directions: tuple[bool, ...] = FORWARD
    roles: tuple[str, ...] = BIASED
    projection: int = 0
    given: tuple[str, ...] = ()
    """Any of state, lengths and attention."""
    dtype: Any = np.float32
    is_quantized: bool = False

    @property
    def network(self):
        size, roles = self.projection or self.hidden, self.roles + ("weight_hr",) * bool(self.projection)
        return Network(self.cell, self.features, self.hidden, size, size, self.layers, self.directions, roles)

    def weights(self):
        rng, weights = np.random.default_rng(0), {}
        for name, shape in self.network.parameter_shapes().items():
            values = rng.uniform(-1, 1, shape) / max(self.hidden, 4) ** 0.5
            weights[name] = guarded(dense(*shape, dtype=self.dtype), values)
            if self.is_quantized and name.startswith(MATRICES):
                scale = np.abs(values).max(axis=1, initial=1e-9) / 127
                weights[name] = lw.Quantized(np.rint(values / scale[:, None]).astype(np.int8), scale, axis=0)
        return weights

    def inputs(self):
        rng = np.random.default_rng(1)

        def draw(*shape):
            return guarded(dense(*shape, dtype=self.dtype), rng.uniform(-1, 1, shape))

        state = tuple(draw(*shape) for shape in self.network.state_shapes((self.batch,), is_initial=True).values())
        inputs = {
            "x": draw(self.steps, self.batch, self.features),
            "state": state if self.cell == "lstm" else state[0],
            "lengths": (self.steps - np.arange(self.batch)) % (self.steps + 1),
            "attention": abs(draw(self.steps, self.batch)),
        }
        return {name: inputs[name] for name in ("x", *self.given)}

    @property
    def _options(self):
        if self.cell in ("tanh", "relu"):
            return "rnn", {"nonlinearity": self.cell}
        return ("lstm", {}) if self.cell == "lstm" else ("gru", {"linear_before_reset": self.cell == "lbr_gru"})

    def layer(self, weights=None, **options):
        name, own = self._options
        return getattr(lw, name.upper())(weights or self.weights(), **own, **options)

    def function(self, weights, **inputs):
        name, own = self._options
        return getattr(lw, name)(weights=weights, **inputs, **own)

    def cotangents(self):
        """Of y, and of each part of the final state."""
        states = self.network.state_shapes((self.batch,), is_initial=False).values()
        rng, shapes = np.random.default_rng(2), [(self.steps, self.batch, self.network.y_size), *states]
        return [guarded(dense(*shape, dtype=self.dtype), rng.uniform(-1, 1, shape)) for shape in shapes]

    def gradients(self, weights=None, inputs=None, cotangents=None, **options):
        (cell,) = [name for name, cell in CELLS.items() if cell == self.cell]
        arguments, (dy, *dstate) = (
            {"weights": weights or self.weights(), **(inputs or self.inputs())},
            cotangents or self.cotangents(),
        )
        tape = recurrent_forward(cell, **arguments)[2]
        tape = guarded(dense(*tape.shape, dtype=tape.dtype), tape)
        return recurrent_backward(cell, dy, dstate if cell == "lstm" else dstate[0], tape, **arguments, **options)

    def assert_right(self, results, weights, inputs):
        state = inputs.get("state")
        state = [state] if isinstance(state, np.ndarray) else state
        real = {name: _real(value) for name, value in weights.items()}
        expected = recurrent(self.network, weights=real, **{**inputs, "state": state})
        bound = _INT8_BOUND if self.is_quantized else _BOUNDS[np.dtype(self.dtype).name]
        for result, wanted in zip(arrays_of(results), expected, strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, self.dtype)
            largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0.1)
            np.testing.assert_allclose(result.astype(np.float64), wanted, rtol=0, atol=bound * largest)

    def check(self, as_layer=True):
        weights, inputs = self.weights(), self.inputs()
        self.assert_right(
            self.layer(weights)(**inputs) if as_layer else self.function(weights, **inputs), weights, inputs
        )


def _real(value):
    return value.values * value.scale.reshape(-1, 1) if isinstance(value, lw.Quantized) else value


def arrays_of(results):
    y, state = results
    return [y, *(state if isinstance(state, tuple) else [state])]
