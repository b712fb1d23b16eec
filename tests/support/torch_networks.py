"""The gradients of a recurrent network, as PyTorch's autograd finds them in float64."""

import numpy as np

from lanewise.core.recurrence import parameter_name
from support.gradients import torch


def _step(cell, p, x, state, attention):
    h, inputs = state[0], x @ p["weight_ih"].T + p["bias_ih"]
    recurrent = h @ p["weight_hh"].T + p["bias_hh"]
    if cell in ("tanh", "relu"):
        return [getattr(torch, cell)(inputs + recurrent)]
    if cell == "lstm":
        (i, f, g, o), c, seeing = (inputs + recurrent).chunk(4, 1), state[1], p.get("weight_peephole", (0, 0, 0))
        c = (f + seeing[1] * c).sigmoid() * c + (i + seeing[0] * c).sigmoid() * g.tanh()
        h = (o + seeing[2] * c).sigmoid() * c.tanh()
        return [h @ p["weight_hr"].T if "weight_hr" in p else h, c]
    last = 2 * h.shape[1]
    r, z = (inputs + recurrent)[:, :last].sigmoid().chunk(2, 1)
    reset = r * recurrent[:, last:] if cell == "lbr_gru" else (r * h) @ p["weight_hh"][last:].T + p["bias_hh"][last:]
    return [torch.lerp((inputs[:, last:] + reset).tanh(), h, z * (1 - attention))]


def _run(network, tensors, lengths):
    """Spelled out, since PyTorch's modules have no peepholes, attention, or reset before the product."""
    y, finals = tensors["x"], []
    steps, batch, _ = y.shape
    shapes = network.state_shapes((batch,), is_initial=True)
    initial = [tensors.get(name, y.new_zeros(shape)) for name, shape in shapes.items()]
    attention = tensors.get("attention", y.new_zeros(steps, batch))
    for layer in range(network.layers):
        outputs = y.new_zeros(len(network.directions), steps, batch, network.output_size)
        for number, is_reverse in enumerate(network.directions):
            p = dict.fromkeys(("bias_ih", "bias_hh"), y.new_zeros(network.shape_of("bias_ih", layer)))
            p |= {role: tensors[parameter_name(role, layer, is_reverse)] for role in network.roles}
            state = [part[len(finals)] for part in initial]
            for time in reversed(range(steps)) if is_reverse else range(steps):
                is_live = torch.tensor(time < lengths)[:, None]
                new = _step(network.cell, p, y[time], state, attention[time, :, None])
                outputs[number, time] = torch.where(is_live, new[0], 0)
                state = [torch.where(is_live, *pair) for pair in zip(new, state, strict=True)]
            finals.append(state)
        y = torch.cat(list(outputs), -1)
    return [y, *map(torch.stack, zip(*finals, strict=True))]


def named_arguments(weights, inputs):
    state = inputs.get("state", ())
    states = dict(zip("hc", state if isinstance(state, tuple) else [state], strict=False))
    return {**{name: inputs[name] for name in ("x", "attention") if name in inputs}, **states, **weights}


def expected_gradients(network, weights, inputs, cotangents):
    arrays = named_arguments(weights, inputs)
    tensors = {name: torch.tensor(array.astype(np.float64), requires_grad=True) for name, array in arrays.items()}
    steps, batch, _ = inputs["x"].shape
    results = _run(network, tensors, inputs.get("lengths", np.full(batch, steps)))
    pairs = zip(results, cotangents, strict=True)
    loss = sum((result * torch.tensor(cotangent.astype(np.float64))).sum() for result, cotangent in pairs)
    (loss + 0 * sum(tensor.sum() for tensor in tensors.values())).backward()
    return {name: tensor.grad.numpy() for name, tensor in tensors.items()}
