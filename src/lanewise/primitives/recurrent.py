"""Recurrent networks as an operator. Its result is flat: any tape, y, the final h, and the final c."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lanewise.core.dtypes import ARITHMETIC, BFLOAT16, FLOAT16, FLOAT32, DType, promote, require
from lanewise.core.recurrence import MATRICES, Network, RecurrentProblem, Shape, scale_name
from lanewise.core.tensor import Tensor
from lanewise.primitives.flat_results import flat_parts, flat_size
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.recurrent_plan import plan_network
from lanewise.primitives.recurrent_tape import Tape, tape_size
from lanewise.primitives.words import product_dtype
from lanewise.runtime.plan import MAX_SLOTS

_SEQUENCES = ("x", "y", "dy", "attention")
_STATES = ("h", "c", "dh", "dc")


class Recurrent(NamedTuple):
    network: Network
    is_quantized: bool
    """Its matrices are int8, and their scales follow the parameters."""
    batch_first: bool
    given: tuple[str, ...] = ()
    """The arrays between x and the parameters: any of h, c, lengths and attention."""
    keeps_tape: bool = False

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", *self.given, *self._parameter_names)

    @property
    def _parameter_names(self) -> tuple[str, ...]:
        names = self.network.parameter_names
        return (*names, *(scale_name(name) for name in names if self.is_quantized and name.startswith(MATRICES)))

    def taking(self, inputs: Iterable[str]) -> Recurrent:
        """For a call with these arrays, of which x is the first."""
        return self._replace(given=tuple(inputs)[1:])

    def check_parameters(self, tensors: Sequence[Tensor]) -> None:
        for name, tensor in zip(self._parameter_names, tensors, strict=True):
            if self.is_quantized and name.startswith(MATRICES):
                product_dtype(("its input", name), tensor, tensor, tensor.shape[1])
            else:
                self._require_real(name, tensor)

    def _require_real(self, name: str, tensor: Tensor) -> None:
        if self.is_quantized:
            require(name, tensor.dtype, (FLOAT32, BFLOAT16, FLOAT16), "since the weights are int8")
        require(name, tensor.dtype, ARITHMETIC)

    def steps_and_batch(self, x: Shape) -> tuple[int, Shape]:
        """A sequence on its own has no axis of batch."""
        if len(x) not in (2, 3) or x[-1] != self.network.input_size:
            axes = "batch, time" if self.batch_first else "time, batch"
            size = self.network.input_size
            raise ValueError(f"x has shape {x}; it must be [{axes}, {size}] or [time, {size}], as the weights ask")
        return (x[1], x[:1]) if self.batch_first and len(x) == 3 else (x[0], x[1:-1])

    def result_shapes(self, x: Shape) -> dict[str, Shape]:
        states = self.network.state_shapes(self.steps_and_batch(x)[1], is_initial=False)
        return {"y": (*x[:-1], self.network.y_size), **states}

    def flat_shapes(self, x: Shape, dtype: DType) -> dict[str, Shape]:
        steps, batch = self.steps_and_batch(x)
        tape = {"tape": (tape_size(self.network, steps * math.prod(batch), dtype),)} if self.keeps_tape else {}
        return tape | self.result_shapes(x)

    def check(self, *tensors: Tensor) -> Outcome:
        arrays, network = dict(zip(self.names, tensors, strict=True)), self.network
        x = arrays["x"]
        steps, batch = self.steps_and_batch(x.shape)
        wanted = {**network.state_shapes(batch, is_initial=True), "lengths": batch, "attention": x.shape[:-1]}
        for name in self.given:
            if arrays[name].shape != wanted[name]:
                raise ValueError(f"{name} has shape {arrays[name].shape}; for x {x.shape} it must be {wanted[name]}")
        if network.state_size != network.output_size and (steps != 1 or "lengths" in arrays):
            raise ValueError(
                f"state_size is {network.state_size} and each step gives {network.output_size} outputs, "
                f"so x {x.shape} must have one time step, and no lengths"
            )
        self.check_parameters(tensors[1 + len(self.given) :])
        for name in ("x", *self.given):
            if name != "lengths":
                self._require_real(name, arrays[name])
        factors = [tensor.dtype for name, tensor in arrays.items() if name.startswith(("x", *MATRICES))]
        problem = RecurrentProblem(network, steps, math.prod(batch), "attention" in arrays, self.is_quantized)
        dtype = x.dtype if self.is_quantized else promote(factors)
        return Outcome(problem, (flat_size(self.flat_shapes(x.shape, dtype)),), (0,), dtype)

    def time_major(self, x: Shape, arrays: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Sequences become [time, batch, …], and states get their axis of batch. Other arrays stay as they are."""

        def turned(name: str, tensor: Tensor) -> Tensor:
            if len(x) == 2 and name in ("lengths", *_SEQUENCES, *_STATES):
                return tensor.insert(0 if name == "lengths" else 1)
            is_turned = self.batch_first and name in _SEQUENCES
            return tensor.transpose(1, 0, *range(2, len(tensor.shape))) if is_turned else tensor

        return {name: turned(name, tensor) for name, tensor in arrays.items()}

    def plan(self, planner: Planner, problem: RecurrentProblem, destination: Destination, *tensors: Tensor) -> None:
        x, arrays = tensors[0].shape, dict(zip(self.names, tensors, strict=True))
        with flat_parts(planner, destination, self.flat_shapes(x, destination.tensor.dtype)) as results:
            tape = Tape.within(results["tape"], problem) if self.keeps_tape else None
            plan_network(planner, problem, self.time_major(x, arrays), self.time_major(x, results), tape)
        self.check_slots(planner, tensors)

    def check_slots(self, planner: Planner, tensors: Sequence[Tensor]) -> None:
        if (needed := max(tensor.slot for tensor in tensors) + 1 + len(planner.packings)) > MAX_SLOTS:
            raise ValueError(
                f"weights has {self.network.layers} layers, which need {needed} arrays in one call; "
                f"the limit is {MAX_SLOTS}, so run the layers in several calls"
            )
