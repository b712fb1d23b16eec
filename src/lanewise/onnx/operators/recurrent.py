"""RNN, GRU and LSTM."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.onnx.operators.table import Ints, Value, operator

LSTM_ACTIVATIONS = ["Sigmoid", "Tanh", "Tanh"]
_SUFFIXES = {"forward": ["_l0"], "reverse": ["_l0_reverse"], "bidirectional": ["_l0", "_l0_reverse"]}


def _reordered(x: Value, gates: Ints) -> Value:
    size = len(x) // len(gates)
    if size * len(gates) != len(x):
        raise ValueError(f"{len(x)} rows are not {len(gates)} gates")
    return np.concatenate([x[gate * size : (gate + 1) * size] for gate in gates])


def _run(
    network: Callable[..., Any],
    gates: Ints,
    x: Value,
    matrices: Sequence[Value],
    lengths: Ints | None,
    states: Sequence[Value],
    *,
    direction: str = "forward",
    layout: int = 0,
    hidden_size: int = 0,
    activations: Sequence[str] = (),
) -> tuple[Value, ...]:
    """`gates` has ONNX's number for each of PyTorch's gates."""
    w, r, bias, peepholes = matrices
    suffixes, hidden = _SUFFIXES[direction], r.shape[-1]
    weights: dict[str, Value] = {}
    if (
        x.ndim != 3
        or hidden_size not in (0, hidden)
        or any(m is not None and len(m) != len(suffixes) for m in matrices)
    ):
        raise ValueError(f"these shapes are not those of a {direction} network of size {hidden_size or hidden}")
    for n, suffix in enumerate(suffixes):
        named = {"weight_ih": w[n], "weight_hh": r[n]}
        if bias is not None:
            named["bias_ih"], named["bias_hh"] = bias[n, : r.shape[1]], bias[n, r.shape[1] :]
        weights |= {name + suffix: _reordered(value, gates) for name, value in named.items()}
        if peepholes is not None:
            weights["weight_peephole" + suffix] = _reordered(peepholes[n], (0, 2, 1)).reshape(3, hidden)

    def by_time(value: Value) -> Value:
        return value.swapaxes(0, 1) if layout else value

    x = by_time(x)
    zeros = np.zeros((len(suffixes), x.shape[1], hidden), x.dtype)
    first = tuple(zeros if state is None else by_time(state) for state in states)
    y, last = network(x, weights, first if len(first) > 1 else first[0], lengths)
    y = y.reshape(*x.shape[:2], len(suffixes), hidden).transpose((1, 0, 2, 3) if layout else (0, 2, 1, 3))
    return y, *map(by_time, last if len(first) > 1 else [last])


def recurrent(name: str, outputs: int, *activations: list[str], **choices: Any) -> Callable[[Any], Any]:
    return operator(
        name,
        static="lengths",
        outputs=outputs,
        passes=_run,
        direction=_SUFFIXES,
        activations=[each * directions for each in activations for directions in (1, 2)],
        **choices,
    )


@recurrent("RNN", 2, ["Tanh"], ["Relu"])
def rnn(
    x: Value, w: Value, r: Value, bias: Value = None, lengths: Ints | None = None, h: Value = None, **attributes: Any
) -> Value:
    nonlinearity = attributes.get("activations", ["Tanh"])[0].lower()
    network = functools.partial(lw.rnn, nonlinearity=nonlinearity)
    return _run(network, (0,), x, (w, r, bias, None), lengths, [h], **attributes)


@recurrent("GRU", 2, ["Sigmoid", "Tanh"])
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value = None,
    lengths: Ints | None = None,
    h: Value = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> Value:
    network = functools.partial(lw.gru, linear_before_reset=bool(linear_before_reset))
    return _run(network, (1, 0, 2), x, (w, r, bias, None), lengths, [h], **attributes)


@recurrent("LSTM", 3, LSTM_ACTIVATIONS)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value = None,
    lengths: Ints | None = None,
    h: Value = None,
    c: Value = None,
    peepholes: Value = None,
    **attributes: Any,
) -> Value:
    return _run(lw.lstm, (0, 2, 3, 1), x, (w, r, bias, peepholes), lengths, [h, c], **attributes)
