"""The gradients of a recurrent network as an operator. Its result is flat: each wanted gradient in turn."""

from typing import NamedTuple

from lanewise.core.dtypes import ARITHMETIC, promote, require
from lanewise.core.recurrence import RecurrentProblem
from lanewise.core.tensor import Tensor
from lanewise.primitives.flat_results import flat_parts, flat_size
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.recurrent import Recurrent
from lanewise.primitives.recurrent_gradient_plan import plan_gradients
from lanewise.primitives.recurrent_tape import Tape
from lanewise.primitives.staging import in_order


class RecurrentGradient(NamedTuple):
    forward: Recurrent
    """It keeps a tape, and its whole result is the argument of that name."""
    cotangents: tuple[str, ...]
    """Those that are not zero: dy, and any of dh and dc."""
    wanted: tuple[str, ...]
    """Of the forward operator's names."""

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.cotangents, "tape", *self.forward.names)

    def check(self, *tensors: Tensor) -> Outcome:
        arrays, forward, network = dict(zip(self.names, tensors, strict=True)), self.forward, self.forward.network
        if forward.is_quantized:
            raise TypeError("weights holds int8 matrices, which have no gradients; dequantise them first")
        if network.state_size != network.output_size:
            raise ValueError(f"state_size is {network.state_size}; for gradients it must be {network.output_size}")
        outcome, tape = forward.check(*(arrays[name] for name in forward.names)), arrays["tape"]
        require("tape", tape.dtype, [outcome.dtype], "as the forward call gave it")
        if tape.shape != outcome.shape:
            raise ValueError(f"tape has shape {tape.shape}; a forward call with these arguments gives {outcome.shape}")
        results = forward.result_shapes(arrays["x"].shape)
        for name in self.cotangents:
            require(name, arrays[name].dtype, ARITHMETIC)
            if arrays[name].shape != results[name[1:]]:
                raise ValueError(f"{name} has shape {arrays[name].shape}; it must be {results[name[1:]]}")
        size = flat_size({name: arrays[name].shape for name in self.wanted})
        return Outcome(outcome.problem, (size,), (0,), promote(arrays[name].dtype for name in self.wanted))

    def plan(self, planner: Planner, problem: RecurrentProblem, destination: Destination, *tensors: Tensor) -> None:
        arrays, forward = dict(zip(self.names, tensors, strict=True)), self.forward
        x, tape = arrays["x"].shape, Tape.within(in_order(planner, arrays["tape"], (0,), expand=[0]), problem)
        with flat_parts(planner, destination, {name: arrays[name].shape for name in self.wanted}) as results:
            plan_gradients(planner, problem, forward.time_major(x, arrays), forward.time_major(x, results), tape)
        forward.check_slots(planner, tensors)
