"""`nn.RNN`, `nn.LSTM` and `nn.GRU` as one operator and its gradient. Sequences lie along the first axis."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from lanewise.api.grad import recurrent as gradients
from lanewise.api.recurrent import gru, lstm, rnn
from lanewise.torch.rules.table import require_floats, rule
from lanewise.torch.tensors import NUMPY_DTYPES, on_arrays


def run_network(cell: str, expected: Sequence[Tensor], x: Tensor, state: Any, weights: Any, *options: Any) -> Any:
    """Takes the arguments of `torch.lstm` and its like."""
    if not isinstance(weights, list | tuple) or isinstance(weights[0], bool) or len(options) != 6 or x.ndim != 3:
        return NotImplemented  # a packed sequence
    has_biases, layers, dropout, is_training, is_bidirectional, batch_first = options
    directions, states = 1 + is_bidirectional, list(state) if cell == "lstm" else [state]
    if torch.is_autocast_enabled("cpu") and x.dtype != torch.float64:
        narrow = torch.get_autocast_dtype("cpu")
        x, states, weights = x.to(narrow), [each.to(narrow) for each in states], [each.to(narrow) for each in weights]
    if not x.numel() or any(each.dtype != x.dtype for each in (*states, *weights)):
        return NotImplemented
    kinds = ["weight_ih", "weight_hh", *["bias_ih", "bias_hh"] * has_biases, "weight_hr"]
    count, depth = len(weights) // layers, 1 if dropout and is_training else layers  # the layers between dropouts
    sides = ("", "_reverse")[:directions]
    names = [f"{kind}_l{n}{side}" for n in range(depth) for side in sides for kind in kinds[: count // directions]]
    x, finals = x.transpose(0, 1) if batch_first else x, []
    for first in range(0, layers, depth):
        x = functional.dropout(x, dropout) if first else x
        own = [each[first * directions : (first + depth) * directions] for each in states]
        parameters = list(weights[first * count : (first + depth) * count])
        keeps_tape = torch.is_grad_enabled() and any(each.requires_grad for each in (x, *own, *parameters))
        x, *rest = _forward(cell, " ".join(names), x, own, parameters, keeps_tape)
        finals.append(rest[: len(states)])
    results = [x.transpose(0, 1) if batch_first else x, *map(torch.cat, zip(*finals, strict=True))]
    return tuple(each.to(like.dtype) for each, like in zip(results, expected, strict=True))


def _packed(cell: str, parts: Sequence[Any]) -> Any:
    return tuple(parts) if cell == "lstm" else parts[0]


def _forward_on_arrays(cell: str, names: str, x: Any, state: Any, weights: Any, keeps_tape: bool) -> list[Any]:
    require_floats(x)
    arguments, tape = (x, dict(zip(names.split(), weights, strict=True)), _packed(cell, state)), list[Any]()
    if keeps_tape:
        y, final, *tape = gradients.recurrent_forward(cell, *arguments)
    elif cell.startswith("rnn"):
        y, final = rnn(*arguments, nonlinearity=cell.removeprefix("rnn_"))
    else:
        y, final = lstm(*arguments) if cell == "lstm" else gru(*arguments)
    return [y, *(final if cell == "lstm" else [final]), *tape]


def _backward_on_arrays(
    cell: str, names: str, cotangents: Any, tape: Any, x: Any, state: Any, weights: Any, wanted: str
) -> list[Any]:
    (dy, *dstate), named = cotangents, dict(zip(names.split(), weights, strict=True))
    found = gradients.recurrent_backward(
        cell, dy, _packed(cell, dstate), tape, x, named, _packed(cell, state), wanted=wanted.split()
    )
    return [found[name] for name in wanted.split()]


@torch.library.custom_op("lanewise::recurrent", mutates_args=())
def _forward(
    cell: str, names: str, x: Tensor, state: Sequence[Tensor], weights: Sequence[Tensor], keeps_tape: bool
) -> list[Tensor]:
    return on_arrays(_forward_on_arrays, cell, names, x, state, weights, keeps_tape)


@torch.library.custom_op("lanewise::recurrent_backward", mutates_args=())
def _backward(
    cell: str,
    names: str,
    cotangents: Sequence[Tensor],
    tape: Tensor,
    x: Tensor,
    state: Sequence[Tensor],
    weights: Sequence[Tensor],
    wanted: str,
) -> list[Tensor]:
    return on_arrays(_backward_on_arrays, cell, names, cotangents, tape, x, state, weights, wanted)


def _by_name(names: str, x: Any, state: Sequence[Any], weights: Sequence[Any]) -> dict[str, Any]:
    return dict(zip(("x", *"hc"[: len(state)], *names.split()), (x, *state, *weights), strict=True))


@_forward.register_fake
def _(cell: str, names: str, x: Any, state: Any, weights: Any, keeps_tape: bool) -> list[Tensor]:
    shapes = [(*x.shape[:2], state[0].shape[2] * (1 + ("_reverse" in names))), *(each.shape for each in state)]
    if keeps_tape:
        sizes = {name: tuple(map(int, each.shape)) for name, each in zip(names.split(), weights, strict=True)}
        shapes.append((gradients.tape_size(cell, x.shape, sizes, NUMPY_DTYPES[x.dtype]),))
    return list(map(x.new_empty, shapes))


@_backward.register_fake
def _(cell: str, names: str, _: Any, __: Any, x: Any, state: Any, weights: Any, wanted: str) -> list[Tensor]:
    arguments = _by_name(names, x, state, weights)
    return [x.new_empty(arguments[name].shape) for name in wanted.split()]


def _keep(ctx: Any, inputs: Sequence[Any], output: Sequence[Tensor]) -> None:
    ctx.cell, ctx.names, x, state, weights, _ = inputs
    ctx.wanted = [name for name, each in _by_name(ctx.names, x, state, weights).items() if each.requires_grad]
    ctx.save_for_backward(output[-1], x, *state, *weights)
    ctx.states = len(state)


def _pull_back(ctx: Any, cotangents: Sequence[Tensor]) -> Any:
    tape, x, *rest = ctx.saved_tensors
    state, weights = rest[: ctx.states], rest[ctx.states :]
    found = _backward(ctx.cell, ctx.names, cotangents[:-1], tape, x, state, weights, " ".join(ctx.wanted))
    dx, *others = map(dict(zip(ctx.wanted, found, strict=True)).get, _by_name(ctx.names, x, state, weights))
    return None, None, dx, others[: ctx.states], others[ctx.states :], None


_forward.register_autograd(_pull_back, setup_context=_keep)
rule("lanewise::recurrent")(_forward_on_arrays)
rule("lanewise::recurrent_backward")(_backward_on_arrays)
