"""Plans the steps through time, forward or back: their memory, and how threads share them."""

import itertools
import math
from collections.abc import Iterator, Mapping

from lanewise.codegen.kernel import Runtime, View
from lanewise.codegen.memory import CACHE_LINE
from lanewise.core.dtypes import DType
from lanewise.core.recurrence import RecurrentProblem
from lanewise.core.tensor import Tensor
from lanewise.kernels.cell_gradients import gradient_row
from lanewise.kernels.cells import tape_row
from lanewise.kernels.recur import recur
from lanewise.kernels.recur_back import recur_back
from lanewise.kernels.recurrence import PLANES, Direction, Parameters, Places, Recurrence
from lanewise.primitives.flat_results import dense
from lanewise.primitives.planner import Planner, view_of
from lanewise.primitives.recurrent_blocking import choose_sharing
from lanewise.primitives.recurrent_weights import Weights

Arrays = Mapping[str, Tensor]


def item(tensor: Tensor, axis: int, index: int) -> Tensor:
    """One index along an axis, which is dropped."""
    return tensor.narrow(axis, index, 1).transpose(*(a for a in range(len(tensor.shape)) if a != axis))


def leading_view(tensor: Tensor) -> View:
    """With the strides of its first two axes."""
    return view_of(tensor.transpose(0, 1))


def places_in(row: Mapping[str, int]) -> Places:
    return tuple(zip(row, map(Runtime, itertools.accumulate(row.values(), initial=0)), strict=False))


class Steps:
    """Sequences are [time, batch, …]. `gates` is the tape's part [layer and direction, time, batch, row]."""

    def __init__(
        self, planner: Planner, problem: RecurrentProblem, arrays: Arrays, gates: Tensor | None, goes_back: bool
    ) -> None:
        self.planner, self.problem, self.arrays, self.network = planner, problem, arrays, problem.network
        self.gates, self._goes_back = gates, goes_back
        network, batch, directions = problem.network, problem.batch, len(problem.network.directions)
        self.weights = Weights(planner, network, arrays, goes_back)
        self._sharing, self._step_cycles = choose_sharing(
            self.weights.products, self.weights.itemsize, directions, batch, planner.threads, planner.target
        )
        widest = max(network.state_size, network.hidden_size, network.output_size)
        self.memory = self.rows((len(PLANES), network.cells, batch), widest, planner.real)

    def plane(self, name: str, like: Tensor) -> Tensor:
        return item(self.memory, 0, PLANES.index(name)).narrow(2, 0, like.shape[2])

    def rows(self, outer: tuple[int, ...], size: int, dtype: DType) -> Tensor:
        """Rows start cache lines, fall in different sets of a cache, and have room for a last whole vector."""
        shape = (*outer, self._pitch(size, dtype))
        return dense(self.planner.reserve_workspace(math.prod(shape), dtype), shape)

    def _pitch(self, size: int, dtype: DType) -> int:
        unit = max(self.planner.target.lanes, CACHE_LINE // dtype.itemsize)
        return (math.ceil(size / unit) + 1 | 1) * unit

    def groups(self) -> Iterator[range]:
        """The numbers of the directions that run at once."""
        numbers, together = range(len(self.network.directions)), self._sharing.directions
        return (numbers[first : first + together] for first in numbers[::together])

    def direction(
        self, layer: int, number: int, parameters: Parameters, earliest: int, inputs: Tensor, y: Tensor
    ) -> Direction:
        """Says where a recurrence finds everything. `inputs` holds only its steps, from the earliest time on."""
        network, count, cell = self.network, inputs.shape[0], layer * len(self.network.directions) + number
        start, time_step = (count - 1, -1) if network.directions[number] != self._goes_back else (0, 1)

        def in_turn(sequence: Tensor, offset: int = earliest) -> View:
            return leading_view(sequence.narrow(0, offset + start, count, time_step))

        return Direction(
            parameters,
            memory=leading_view(item(self.memory, 1, cell)),
            inputs=in_turn(inputs, 0),
            y=in_turn(y.narrow(2, number * network.output_size, network.output_size)),
            tape=self.gates and in_turn(item(self.gates, 0, cell)),
            attention=in_turn(self.arrays["attention"]) if "attention" in self.arrays else None,
            first_time=Runtime(earliest + start),
            time_step=Runtime(time_step),
        )

    def add(self, directions: list[Direction], steps: int) -> None:
        """Going back, one more product gives the gradient of the initial state."""
        sharing, products, has_attention = self._sharing, self.weights.products, self.problem.has_attention
        moments = steps * len(products) + self._goes_back
        rounds = moments if sharing.slices > 1 else 1
        spec = Recurrence(
            products=products,
            directions=(directions[0], directions[-1]),
            direction_count=Runtime(len(directions)),
            lengths=view_of(self.arrays["lengths"].insert(0)) if "lengths" in self.arrays else None,
            tape_places=places_in(tape_row(self.network)) if self.gates else (),
            gradient_places=places_in(gradient_row(self.network, has_attention)) if self._goes_back else (),
            steps=Runtime(steps),
            batch=Runtime(self.problem.batch),
            row_blocks=Runtime(sharing.row_blocks),
            slices=Runtime(sharing.slices),
            rounds=Runtime(rounds),
            moments=Runtime(moments),
            pitch=Runtime(self._pitch(max(product.depth for product in products), self.planner.real)),
        )
        self.planner.add(
            recur_back if self._goes_back else recur,
            spec,
            tasks=sharing.tasks,
            rounds=rounds,
            cycles=self._step_cycles * steps * len(directions),
            scratch=spec.scratch_sizes(self.planner.target),
            description=self._describe(steps),
        )

    def _describe(self, steps: int) -> str:
        directions, row_blocks, slices = self._sharing
        parts = [
            f"recurrence {'back ' * self._goes_back}over {steps} steps",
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
