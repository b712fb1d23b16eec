"""Plans a recurrent network: for each layer, one product of its inputs at all steps, and then the recurrence."""

import math

from lanewise.codegen.kernel import Runtime
from lanewise.core.dtypes import INT8
from lanewise.core.problems import LinearProblem
from lanewise.core.recurrence import GATES, RecurrentProblem
from lanewise.core.tensor import Tensor
from lanewise.kernels.quantize_rows import RowQuantization, quantize_rows
from lanewise.kernels.recurrence import Direction, Parameters
from lanewise.primitives.flat_results import dense
from lanewise.primitives.matmul import InnerProduct
from lanewise.primitives.planner import Destination, Planner, even_block, view_of
from lanewise.primitives.recurrent_steps import Arrays, Steps, item, leading_view
from lanewise.primitives.recurrent_tape import Tape
from lanewise.primitives.reorder import TASK_ELEMENTS, plan_copy, plan_zeros

_CHUNK_BYTES = 2**22  # of the inputs' products at one time, so that they stay in cache
_LEAST_CHUNK_ROWS = 256  # that repay reading the weights again
_MOST_CHUNKS = 64  # each takes time to plan


def plan_network(
    planner: Planner, problem: RecurrentProblem, arrays: Arrays, results: Arrays, tape: Tape | None
) -> None:
    """Sequences are [time, batch, …]."""
    network, steps = problem.network, Steps(planner, problem, arrays, tape.gates if tape else None, goes_back=False)
    layers = _Layers(steps)
    if "h" in arrays:
        for name in network.states:
            plan_copy(planner, arrays[name], Destination(steps.plane(name, arrays[name])))
    else:
        plan_zeros(planner, steps.memory.narrow(0, 0, len(network.states)))
    x, y, count = arrays["x"], results["y"], min(2, network.layers - 1)
    between = tape.between if tape else dense(planner.reserve_workspace(count * y.size, y.dtype), (count, *y.shape))
    for layer in range(network.layers):
        output = y if layer == network.layers - 1 else item(between, 0, layer % between.shape[0])
        layers.add(layer, x, output)
        x = output
    for name in network.states:
        plane = "odd h" if name == "h" and problem.steps % 2 else name
        plan_copy(planner, steps.plane(plane, results[name]), Destination(results[name]))


class _Layers:
    def __init__(self, steps: Steps) -> None:
        self.steps, self.planner, self.problem, self.network = steps, steps.planner, steps.problem, steps.network
        planner, problem, network = steps.planner, steps.problem, steps.network
        batch, directions = problem.batch, len(network.directions)
        columns = GATES[network.cell] * network.hidden_size
        rows = max(
            _LEAST_CHUNK_ROWS, _CHUNK_BYTES // (columns * planner.real.itemsize), problem.steps * batch / _MOST_CHUNKS
        )
        self.chunk = even_block(problem.steps, rows / batch, multiple=2)  # so that each starts from the same plane
        self.inputs = steps.rows((directions, self.chunk, batch), columns, planner.real).narrow(3, 0, columns)
        if problem.is_quantized:
            self.quantized_x = steps.rows((self.chunk, batch), max(network.input_size, network.y_size), INT8)
            self.x_scales = dense(planner.reserve_workspace(self.chunk * batch, planner.real), (self.chunk, batch))

    def add(self, layer: int, x: Tensor, y: Tensor) -> None:
        for group in self.steps.groups():
            packed = {number: self.steps.weights.packed((layer, self.network.directions[number])) for number in group}
            for first in range(0, self.problem.steps, self.chunk):
                chunk = range(first, min(first + self.chunk, self.problem.steps))
                self.steps.add([self._prepare(layer, n, packed[n], chunk, x, y) for n in group], len(chunk))

    def _prepare(
        self, layer: int, number: int, parameters: Parameters, chunk: range, x: Tensor, y: Tensor
    ) -> Direction:
        """Multiplies a direction's inputs at these steps."""
        is_reverse = self.network.directions[number]
        earliest = self.problem.steps - chunk.stop if is_reverse else chunk.start
        inputs = item(self.inputs, 0, number).narrow(0, 0, len(chunk))
        self._multiply_inputs((layer, is_reverse), x.narrow(0, earliest, len(chunk)), inputs)
        return self.steps.direction(layer, number, parameters, earliest, inputs, y)

    def _multiply_inputs(self, place: tuple[int, bool], x: Tensor, products: Tensor) -> None:
        destination, (weight, scales) = Destination(products), self.steps.weights.matrix("weight_ih", place)
        if bias := self.steps.weights.given("bias_ih", place):
            destination = destination.first("add", bias.broadcast(products.shape))
        if scales:
            x, x_scales = self._quantize(x)
            for factor in (x_scales.insert(2), scales):
                destination = destination.first("multiply", factor.broadcast(products.shape))
        problem = LinearProblem(x.shape[0] * x.shape[1], x.shape[2], products.shape[2])
        InnerProduct().plan(self.planner, problem, destination, x, weight)

    def _quantize(self, x: Tensor) -> tuple[Tensor, Tensor]:
        (steps, batch, depth), block = x.shape, math.ceil(TASK_ELEMENTS / max(x.shape[2], 1))
        values, scales = self.quantized_x.narrow(0, 0, steps).narrow(2, 0, depth), self.x_scales.narrow(0, 0, steps)
        views = view_of(x, -1), leading_view(values), view_of(scales)
        self.planner.add(
            quantize_rows,
            RowQuantization(Runtime(steps), Runtime(batch), Runtime(block), Runtime(depth), *views),
            tasks=math.ceil(steps * batch / block),
            cycles=steps * batch * (40 + 4 * depth / self.planner.target.lanes),
            description="quantise each row of the input",
        )
        return values, scales
