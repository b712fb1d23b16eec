"""Plans a recurrent network: for each layer, one product of its inputs at all steps, and then the recurrence."""

from __future__ import annotations

import math
from collections.abc import Mapping

from lanewise.codegen.kernel import Runtime, View
from lanewise.codegen.memory import CACHE_LINE
from lanewise.core.dtypes import INT8, DType
from lanewise.core.problems import LinearProblem
from lanewise.core.recurrence import GATES, RecurrentProblem
from lanewise.core.tensor import Tensor
from lanewise.kernels.quantize_rows import RowQuantization, quantize_rows
from lanewise.kernels.recur import recur
from lanewise.kernels.recurrence import PLANES, Direction, Parameters, Recurrence
from lanewise.primitives.matmul import InnerProduct
from lanewise.primitives.planner import Destination, Planner, even_block, view_of
from lanewise.primitives.recurrent_blocking import choose_sharing
from lanewise.primitives.recurrent_weights import Weights, dense
from lanewise.primitives.reorder import TASK_ELEMENTS, plan_copy, plan_zeros

_CHUNK_BYTES = 2**22  # of the inputs' products at one time, so that they stay in cache
_LEAST_CHUNK_ROWS = 256  # that repay reading the weights again
_MOST_CHUNKS = 64  # each takes time to plan

Arrays = Mapping[str, Tensor]


def plan_network(planner: Planner, problem: RecurrentProblem, arrays: Arrays, results: Arrays) -> None:
    """Sequences are [time, batch, …]."""
    network, layers = problem.network, _Layers(planner, problem, arrays)
    if "h" in arrays:
        for name in network.states:
            plan_copy(planner, arrays[name], Destination(layers.plane(name, arrays[name])))
    else:
        plan_zeros(planner, layers.memory.narrow(0, 0, len(network.states)))
    x, y = arrays["x"], results["y"]
    between = [dense(planner.reserve_workspace(y.size, y.dtype), y.shape) for _ in range(min(2, network.layers - 1))]
    for layer in range(network.layers):
        output = y if layer == network.layers - 1 else between[layer % 2]
        layers.add(layer, x, output)
        x = output
    for name in network.states:
        plane = "odd h" if name == "h" and problem.steps % 2 else name
        plan_copy(planner, layers.plane(plane, results[name]), Destination(results[name]))


def _item(tensor: Tensor, axis: int, index: int) -> Tensor:
    """One index along an axis, which is dropped."""
    return tensor.narrow(axis, index, 1).transpose(*(a for a in range(len(tensor.shape)) if a != axis))


def _leading_view(tensor: Tensor) -> View:
    """With the strides of its first two axes."""
    return view_of(tensor.transpose(0, 1))


class _Layers:
    def __init__(self, planner: Planner, problem: RecurrentProblem, arrays: Arrays) -> None:
        self.planner, self.problem, self.arrays, self.network = planner, problem, arrays, problem.network
        network, batch, directions = problem.network, problem.batch, len(problem.network.directions)
        self.weights = Weights(planner, network, arrays)
        self.sharing, self.step_cycles = choose_sharing(
            self.weights.products, self.weights.itemsize, directions, batch, planner.threads, planner.target
        )
        widest = max(network.state_size, network.hidden_size, network.output_size)
        self.memory = self._rows((len(PLANES), network.cells, batch), widest, planner.real)
        columns = GATES[network.cell] * network.hidden_size
        rows = max(
            _LEAST_CHUNK_ROWS, _CHUNK_BYTES // (columns * planner.real.itemsize), problem.steps * batch / _MOST_CHUNKS
        )
        self.chunk = even_block(problem.steps, rows / batch, multiple=2)  # so that each starts from the same plane
        self.inputs = self._rows((directions, self.chunk, batch), columns, planner.real).narrow(3, 0, columns)
        if problem.is_quantized:
            self.quantized_x = self._rows((self.chunk, batch), max(network.input_size, network.y_size), INT8)
            self.x_scales = dense(planner.reserve_workspace(self.chunk * batch, planner.real), (self.chunk, batch))

    def plane(self, name: str, like: Tensor) -> Tensor:
        return _item(self.memory, 0, PLANES.index(name)).narrow(2, 0, like.shape[2])

    def add(self, layer: int, x: Tensor, y: Tensor) -> None:
        numbers, together = range(len(self.network.directions)), self.sharing.directions
        for group in (numbers[first : first + together] for first in numbers[::together]):
            packed = {number: self.weights.packed((layer, self.network.directions[number])) for number in group}
            for first in range(0, self.problem.steps, self.chunk):
                steps = range(first, min(first + self.chunk, self.problem.steps))
                self._add_recurrence([self._prepare(layer, n, packed[n], steps, x, y) for n in group], len(steps))

    def _rows(self, outer: tuple[int, ...], size: int, dtype: DType) -> Tensor:
        """Rows start cache lines, fall in different sets of a cache, and have room for a last whole vector."""
        unit = max(self.planner.target.lanes, CACHE_LINE // dtype.itemsize)
        shape = (*outer, (math.ceil(size / unit) + 1 | 1) * unit)
        return dense(self.planner.reserve_workspace(math.prod(shape), dtype), shape)

    def _prepare(
        self, layer: int, number: int, parameters: Parameters, steps: range, x: Tensor, y: Tensor
    ) -> Direction:
        """Multiplies a direction's inputs at these steps, and says where its recurrence finds everything."""
        network, is_reverse, count = self.network, self.network.directions[number], len(steps)
        earliest = self.problem.steps - steps.stop if is_reverse else steps.start
        inputs = _item(self.inputs, 0, number).narrow(0, 0, count)
        self._multiply_inputs((layer, is_reverse), x.narrow(0, earliest, count), inputs)
        start, time_step = (count - 1, -1) if is_reverse else (0, 1)

        def in_turn(sequence: Tensor, offset: int = earliest) -> View:
            return _leading_view(sequence.narrow(0, offset + start, count, time_step))

        return Direction(
            parameters,
            memory=_leading_view(_item(self.memory, 1, layer * len(network.directions) + number)),
            inputs=in_turn(inputs, 0),
            y=in_turn(y.narrow(2, number * network.output_size, network.output_size)),
            attention=in_turn(self.arrays["attention"]) if "attention" in self.arrays else None,
            first_time=Runtime(earliest + start),
            time_step=Runtime(time_step),
        )

    def _multiply_inputs(self, place: tuple[int, bool], x: Tensor, products: Tensor) -> None:
        destination, (weight, scales) = Destination(products), self.weights.matrix("weight_ih", place)
        if bias := self.weights.given("bias_ih", place):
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
        views = view_of(x, -1), _leading_view(values), view_of(scales)
        self.planner.add(
            quantize_rows,
            RowQuantization(Runtime(steps), Runtime(batch), Runtime(block), Runtime(depth), *views),
            tasks=math.ceil(steps * batch / block),
            cycles=steps * batch * (40 + 4 * depth / self.planner.target.lanes),
            description="quantise each row of the input",
        )
        return values, scales

    def _add_recurrence(self, directions: list[Direction], steps: int) -> None:
        sharing, moments = self.sharing, steps * len(self.weights.products)
        rounds = moments if sharing.slices > 1 else 1
        spec = Recurrence(
            products=self.weights.products,
            directions=(directions[0], directions[-1]),
            direction_count=Runtime(len(directions)),
            lengths=view_of(self.arrays["lengths"].insert(0)) if "lengths" in self.arrays else None,
            batch=Runtime(self.problem.batch),
            row_blocks=Runtime(sharing.row_blocks),
            slices=Runtime(sharing.slices),
            rounds=Runtime(rounds),
            products_per_round=Runtime(moments // rounds),
            pitch=Runtime(self.memory.shape[-1]),
        )
        self.planner.add(
            recur,
            spec,
            tasks=sharing.tasks,
            rounds=rounds,
            cycles=self.step_cycles * steps * len(directions),
            scratch=spec.scratch_sizes(self.planner.target),
            description=self._describe(steps),
        )

    def _describe(self, steps: int) -> str:
        directions, row_blocks, slices = self.sharing
        parts = [
            f"recurrence over {steps} steps",
            *(
                f"tile {p.tile.rows}×{p.tile.width * self.planner.target.lanes}, with the epilogue {p.stage.formula!r}"
                + (f", {p.group} {p.words.b.name} products a lane" if p.words else "")
                for p in self.weights.products
            ),
            *["both directions at once"] * (directions > 1),
            *[f"the batch in {row_blocks} independent blocks"] * (row_blocks > 1),
            *[f"the weights in {slices} slices, each kept by one thread"] * (slices > 1),
        ]
        return "; ".join(parts)
