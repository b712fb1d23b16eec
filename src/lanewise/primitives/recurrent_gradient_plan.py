"""Plans the gradients of a recurrent network, from its last layer to its first.

The recurrence runs back through time, and leaves a row of gradients for each step of each sequence. Every other
gradient is then one product or sum over all of those rows, so time and batch make one depth.
"""

import math

from lanewise.codegen.kernel import Runtime
from lanewise.core.dtypes import BFLOAT16, DType
from lanewise.core.problems import MatmulProblem
from lanewise.core.recurrence import GATES, MATRICES, RecurrentProblem, parameter_name
from lanewise.core.tensor import Tensor
from lanewise.kernels.cell_gradients import gradient_row
from lanewise.kernels.cells import stages_of, tape_row
from lanewise.kernels.live_rows import LiveRows, copy_live_rows
from lanewise.primitives.flat_results import dense
from lanewise.primitives.folding import Measure, plan_reduction
from lanewise.primitives.matmul import MatrixProduct
from lanewise.primitives.planner import Destination, Planner, view_of
from lanewise.primitives.recurrent_steps import Arrays, Steps, item, places_in
from lanewise.primitives.recurrent_tape import Tape
from lanewise.primitives.reorder import plan_copy, plan_zeros
from lanewise.primitives.staging import in_order, with_dense_rows
from lanewise.targets import word_products


def plan_gradients(planner: Planner, problem: RecurrentProblem, arrays: Arrays, results: Arrays, tape: Tape) -> None:
    """Sequences are [time, batch, …]. `results` has a place for each wanted gradient, under its argument's name."""
    if not problem.steps * problem.batch:
        return _plan_without_steps(planner, arrays, results)
    network, steps = problem.network, Steps(planner, problem, arrays, tape.gates, goes_back=True)
    plan_zeros(planner, steps.memory.narrow(0, 0, len(network.states)))
    for name in network.states:
        if final := arrays.get(f"d{name}"):
            plan_copy(planner, final, Destination(steps.plane(name, final)))
    layers, dy = _Layers(steps, results), with_dense_rows(planner, arrays["dy"])
    between = layers.reserve(*dy.shape) if network.layers > 1 else None
    for layer in reversed(range(network.layers)):
        x = item(tape.between, 0, layer - 1) if layer else arrays["x"]
        layers.add(layer, x, dy, between if layer else results.get("x"))
        dy = between or dy
    for name in network.states:
        if name in results:
            plan_copy(planner, steps.plane(name, results[name]), Destination(results[name]))
    if layers.attended:
        _plan_sum(planner, layers.attended, [0], results["attention"].insert(0))


def _plan_without_steps(planner: Planner, arrays: Arrays, results: Arrays) -> None:
    for name, result in results.items():
        if f"d{name}" in arrays:
            plan_copy(planner, arrays[f"d{name}"], Destination(result))
        elif result.size:
            plan_zeros(planner, result)


def _plan_sum(planner: Planner, x: Tensor, axes: list[int], result: Tensor) -> None:
    plan_reduction(planner, Measure("sum"), x, axes, Destination(result))


def _plan_product(planner: Planner, a: Tensor, b: Tensor, destination: Destination) -> None:
    """`a` is [row…, depth] and `b` is [depth, column]."""
    if destination.tensor.size:
        MatrixProduct().plan(planner, MatmulProblem((math.prod(a.shape[:-1]), b.shape[0]), b.shape), destination, a, b)


def _factor_dtype(planner: Planner, arrays: Arrays) -> DType:
    """Of the rows of gradients. Only dot-product instructions are a reason to round them."""
    is_narrow = all(tensor.dtype == BFLOAT16 for name, tensor in arrays.items() if name.startswith(("x", *MATRICES)))
    has_pairs = planner.real.bits == 32 and any(each.a == BFLOAT16 for each in word_products(planner.target))
    return BFLOAT16 if is_narrow and has_pairs else planner.real


class _Layers:
    def __init__(self, steps: Steps, results: Arrays) -> None:
        self.steps, self.results, self.planner, self.network = steps, results, steps.planner, steps.network
        problem, network = steps.problem, steps.network
        row, self.sequences = gradient_row(network, problem.has_attention), (problem.steps, problem.batch)
        self.places, self.dtype = dict(places_in(row)), _factor_dtype(self.planner, steps.arrays)
        self.gradients = steps.rows((len(network.directions), *self.sequences), sum(row.values()), self.dtype)
        self.attended = self.reserve(network.cells, *self.sequences) if "attention" in results else None

    def reserve(self, *shape: int, dtype: DType | None = None) -> Tensor:
        return dense(self.planner.reserve_workspace(math.prod(shape), dtype or self.planner.real), shape)

    def add(self, layer: int, x: Tensor, dy: Tensor, dx: Tensor | None) -> None:
        """`dx` may be `dy`, which is read first."""
        steps, directions = self.steps, self.network.directions
        for group in steps.groups():
            packed = {number: steps.weights.packed((layer, directions[number])) for number in group}
            ways = [steps.direction(layer, n, packed[n], 0, item(self.gradients, 0, n), dy) for n in group]
            steps.add(ways, self.sequences[0])
        if dx:
            self._add_input_gradient(layer, dx)
        if any(parameter_name("weight_ih", layer, is_reverse) in self.results for is_reverse in directions):
            x = self._as_rows(x if layer else self._without_padding(x))
        for number in range(len(directions)):
            self._add_parameter_gradients(layer, number, x)

    def _part(self, number: int, name: str, size: int) -> Tensor:
        """Of a direction's rows of gradients."""
        return item(self.gradients, 0, number).narrow(2, self.places[name], size)

    def _gates(self, number: int) -> Tensor:
        return item(self.gradients, 0, number).narrow(2, 0, GATES[self.network.cell] * self.network.hidden_size)

    def _add_input_gradient(self, layer: int, dx: Tensor) -> None:
        *others, last = self.network.directions
        destination, weights = Destination(dx), self.steps.weights
        for is_reverse in others:
            first = self.reserve(*dx.shape)
            weight, _ = weights.matrix("weight_ih", (layer, is_reverse))
            _plan_product(self.planner, self._gates(0), weight, Destination(first))
            destination = destination.first("add", first)
        _plan_product(
            self.planner, self._gates(len(others)), weights.matrix("weight_ih", (layer, last))[0], destination
        )

    def _without_padding(self, x: Tensor) -> Tensor:
        if "lengths" not in self.steps.arrays or not x.size:
            return x
        (steps, batch, features), copy = x.shape, self.reserve(*x.shape, dtype=x.dtype)
        views = view_of(self.steps.arrays["lengths"]), view_of(x, -1), view_of(copy)
        spec, cycles = LiveRows(Runtime(batch), Runtime(features), *views), 2 * x.size / self.planner.target.lanes
        self.planner.add(copy_live_rows, spec, tasks=steps, cycles=cycles, description="clear what follows each end")
        return copy

    def _as_rows(self, sequence: Tensor) -> Tensor:
        """[time and batch, feature], as a factor that the gradients can meet."""
        if not sequence.can_merge(0, 2) or self.dtype == BFLOAT16 != sequence.dtype:
            dtype = BFLOAT16 if self.dtype == BFLOAT16 else None
            sequence = in_order(self.planner, sequence, (0, 1, 2), range(3), dtype)
        return sequence.merge(0, 2)

    def _add_parameter_gradients(self, layer: int, number: int, x: Tensor) -> None:
        planner, network, hidden = self.planner, self.network, self.network.hidden_size
        cell, names = layer * len(network.directions) + number, network.roles
        wanted = {role: self.results.get(parameter_name(role, layer, network.directions[number])) for role in names}

        def add_weight(gradients: Tensor, factor: Tensor, result: Tensor) -> None:
            _plan_product(planner, gradients.merge(0, 2).transpose(1, 0), factor, Destination(result))

        def add_sum(gradients: Tensor, result: Tensor | None) -> None:
            if result:
                _plan_sum(planner, gradients.merge(0, 2), [0], result.merge(0, len(result.shape)).insert(0))

        if result := wanted["weight_ih"]:
            add_weight(self._gates(number), x, result)
        for stage, product in zip(stages_of(network), self.steps.weights.products, strict=True):
            if result := wanted[stage.matrix]:
                factor = self._taped(cell, "old h" if stage.factor == "h" else stage.factor)
                gradients = self._part(number, product.stage.factor, product.depth)
                add_weight(gradients, self._as_rows(factor), result.narrow(0, stage.first_gate * hidden, product.depth))
        add_sum(self._gates(number), wanted.get("bias_ih"))
        if network.cell == "lbr_gru":
            add_sum(self._part(number, "hr", 3 * hidden), wanted.get("bias_hh"))
        elif (first := wanted.get("bias_ih")) and (second := wanted.get("bias_hh")):
            plan_copy(planner, first, Destination(second))
        else:
            add_sum(self._gates(number), wanted.get("bias_hh"))
        if "weight_peephole" in names:
            add_sum(self._part(number, "peephole i", 3 * hidden), wanted["weight_peephole"])
        if self.attended:
            _plan_sum(planner, self._part(number, "attention", hidden), [2], item(self.attended, 0, cell).insert(2))

    def _taped(self, cell: int, name: str) -> Tensor:
        assert self.steps.gates
        row = tape_row(self.network)
        return item(self.steps.gates, 0, cell).narrow(2, dict(places_in(row))[name], row[name])
