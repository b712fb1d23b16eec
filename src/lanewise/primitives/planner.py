"""What every primitive uses to put a plan together."""

import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from lanewise.codegen.kernel import Kernel, Runtime, View, carve, scratch_bytes, separate, slots_of
from lanewise.core.dtypes import FLOAT32, FLOAT64, DType
from lanewise.core.layout import Order
from lanewise.core.program import IDENTITY, Instruction, Program, chain, single_step
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.kernels.epilogue import Epilogue
from lanewise.kernels.lookahead import Following
from lanewise.kernels.spread import Spread
from lanewise.kernels.sweep import Sweep
from lanewise.runtime.plan import WORKSPACE_SLOT, Place, Plan, Step
from lanewise.targets import Target

CYCLES_PER_THREAD = 2500
"""Less work than this does not repay waking a thread."""
OWN_BUFFER = -1
"""The slot of a place in a buffer that is not reserved yet."""


class Destination(NamedTuple):
    """Where a result goes, and the program it passes on the way. Operands have the result's shape."""

    tensor: Tensor
    program: Program = IDENTITY
    operands: tuple[Tensor, ...] = ()
    numbers: Tensor | None = None

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return (self.tensor, *self.operands)

    def with_tensors(self, tensors: Sequence[Tensor]) -> Destination:
        return self._replace(tensor=tensors[0], operands=tuple(tensors[1:]))

    def view(self, change: Callable[[Tensor], Tensor]) -> Destination:
        return self.with_tensors([change(tensor) for tensor in self.tensors])

    def first(self, operation: str, *operands: Tensor | int) -> Destination:
        """With one more step, before the program."""
        step, tensors = self._step(operation, operands)
        return self._replace(program=chain(step, self.program), operands=tensors)

    def then(self, operation: str, *operands: Tensor | int) -> Destination:
        """With one more step, after the program."""
        step, tensors = self._step(operation, operands)
        return self._replace(program=chain(self.program, step), operands=tensors)

    def _step(self, operation: str, operands: Sequence[Tensor | int]) -> tuple[Program, tuple[Tensor, ...]]:
        tensors, leaves = list(self.operands), []
        for operand in operands:
            if isinstance(operand, int):
                leaves.append(Instruction("constant", (operand,)))
            else:
                leaves.append(Instruction("operand", (len(tensors),)))
                tensors.append(operand)
        return single_step(operation, *leaves), tuple(tensors)

    def epilogue(self, lane_axis: int) -> Epilogue:
        def operand_view(tensor: Tensor) -> View:
            others = [axis for axis in range(len(tensor.shape)) if axis != lane_axis % len(tensor.shape)]
            is_row = not any(tensor.strides[axis] and tensor.shape[axis] > 1 for axis in others)
            view = view_of(tensor, lane_axis)
            return view._replace(strides=tuple(0 if is_row and not s else s for s in view.strides))

        numbers = None if self.numbers is None else view_of(self.numbers, 0)
        return Epilogue(self.program, view_of(self.tensor, lane_axis), tuple(map(operand_view, self.operands)), numbers)


class Described(Protocol):
    """A problem. `lanewise bench DRIVER STR` replays it."""

    driver: ClassVar[str]


class Outcome(NamedTuple):
    """What an operator makes of its arguments."""

    problem: Described
    shape: tuple[int, ...]
    order: Order
    dtype: DType
    """Unless the caller asks for another."""
    bias_axis: int = -1
    buffer_size: int | None = None
    """A blocked result is a flat buffer of this size, though the operands of `post` have `shape`."""
    only_moves: bool = False
    """Each element of the result is one of the arguments', so without `post` any type will do."""
    values: int | None = None
    """How many of the arguments hold values, if the rest are indices."""


class Operator(Protocol):
    """An operator with its options, as a hashable value."""

    def __hash__(self) -> int: ...

    @property
    def names(self) -> tuple[str, ...]:
        """Of its array arguments, less the bias."""

    def check(self, *tensors: Tensor) -> Outcome: ...

    def plan(self, planner: Planner, problem: Any, destination: Destination, *tensors: Tensor) -> None: ...


class Packing(NamedTuple):
    """A buffer that follows from constants and earlier packings, so that it can be made once.

    It starts as zeros, and `fill(planner, buffer, *arguments)` plans the rest. That runs on this CPU for any target.
    """

    size: int
    dtype: DType
    fill: Callable[..., None]
    arguments: tuple[Any, ...]
    sources: tuple[Tensor, ...]
    """The tensors among the arguments."""


def _tensors_in(values: tuple[Any, ...]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            if value.slot != OWN_BUFFER:
                yield value
            if value.scaling:
                yield from _tensors_in(value.scaling)
        elif isinstance(value, tuple):
            yield from _tensors_in(value)


Weights = tuple[Place, Place]
"""Where the first two threads of a step start to read its constant factor."""


class Planner:
    def __init__(
        self,
        target: Target,
        threads: int,
        constant_slots: range = range(0),
        runs_once: bool = False,
        precision: str = "default",
        in_graph: bool = False,
    ) -> None:
        """In a graph, the last two constant slots are for `Following`."""
        self.in_graph = in_graph
        self.weights: list[Weights | None] = []
        """Of each step."""
        self.allows_bfloat16, self.allows_transforms = precision == "bf16", precision != "strict"
        self.runs_once = runs_once
        """Then the time to compile counts for more than the time to run."""
        self.target, self.threads, self._constant_slots = target, threads, constant_slots
        self.packings: list[Packing] = []
        self._steps: list[Step] = []
        self._workspace: list[int] = []

    def is_constant(self, tensor: Tensor) -> bool:
        return tensor.slot in range(self._constant_slots.start, self._constant_slots.stop + len(self.packings))

    def threads_for(self, cycles: float) -> int:
        return max(1, min(self.threads, int(cycles // CYCLES_PER_THREAD)))

    def add(
        self,
        generator: Callable[[Kernel, Any], None],
        spec: Any,
        *,
        tasks: int,
        cycles: float,
        description: str,
        scratch: Sequence[int] = (),
        target: Target | None = None,
        rounds: int = 1,
        order: Hashable = (),
    ) -> None:
        source, parameters = separate(generator, spec, target or self.target)
        threads = min(tasks, self.threads_for(cycles))
        slots, size = frozenset(slots_of(spec)), scratch_bytes(scratch)
        self._steps.append(
            Step(source, tuple(parameters), slots, tasks, threads, size, cycles, description, rounds, order=order)
        )
        self.weights.append(None)

    def following(self, tasks: int, cycles: float) -> Following | None:
        """For a step that can fetch the weights of a later one."""
        threads = min(tasks, self.threads_for(cycles))
        return Following(*map(Runtime, (self._constant_slots.stop - 2, tasks, threads))) if self.in_graph else None

    def note_weights(self, start: Tensor, panel_size: int, panels: int) -> None:
        """Those of the last step. Its threads share so many panels out among themselves."""
        offsets = start.offset, start.offset + panels // self._steps[-1].threads * panel_size
        first, second = (Place(start.slot, offset * start.dtype.itemsize) for offset in offsets)
        if self.is_constant(start):
            self.weights[-1] = first, second

    @property
    def real(self) -> DType:
        """The type that kernels compute in."""
        return FLOAT64 if self.target.real_bits == 64 else FLOAT32

    def reserve_workspace(self, size: int, dtype: DType) -> Tensor:
        offset = carve(self._workspace)[-1] // dtype.itemsize
        self._workspace.append(size * dtype.itemsize)
        return Tensor(WORKSPACE_SLOT, (size,), (1,), offset, dtype)

    def derive(self, size: int, dtype: DType, fill: Callable[..., None], *arguments: Any) -> Tensor:
        """A buffer that `fill` makes from its arguments: once if they are all constant, else on each call."""
        packing = Packing(size, dtype, fill, arguments, tuple(dict.fromkeys(_tensors_in(arguments))))
        if not all(map(self.is_constant, packing.sources)):
            buffer = self.reserve_workspace(size, dtype)
            fill(self, buffer, *arguments)
            return buffer
        if packing not in self.packings:
            self.packings.append(packing)
        return Tensor(self._constant_slots.stop + self.packings.index(packing), (size,), (1,), 0, dtype)

    def finish(self) -> Plan:
        return Plan(tuple(self._steps), carve(self._workspace)[-1])


def view_of(tensor: Tensor, *lane_axes: int) -> View:
    """Along the given axes, strides of 0 and 1 are compiled in. All else is read at run time."""
    strides: list[int] = [Runtime(stride) for stride in tensor.strides]
    for axis in lane_axes:
        stride = int(tensor.strides[axis])
        if stride in (0, 1) or tensor.shape[axis] == 1:
            strides[axis] = 1 if tensor.shape[axis] == 1 else stride
    return View(Runtime(tensor.slot), Runtime(tensor.offset), tuple(strides), tensor.dtype)


def zero_point_view(tensor: Tensor) -> View | None:
    return view_of(tensor.scaling.zero_point) if tensor.scaling and tensor.scaling.zero_point else None


def sweep_of(axis: Axis, block: int) -> Sweep:
    """The window's shape is compiled in, and the sizes around it are not."""
    return (Spread if axis.is_transposed else Sweep)(
        size=Runtime(axis.size),
        out=Runtime(axis.out),
        block=Runtime(block),
        kernel=axis.kernel,
        stride=axis.stride,
        dilation=axis.dilation,
        before=Runtime(axis.before),
        after=Runtime(axis.after),
        is_padded=axis.is_padded,
        is_transposed=axis.is_transposed,
    )


def even_block(size: int, wanted: float, multiple: int = 1) -> int:
    """A block near the wanted one that divides a size into nearly equal parts."""
    parts = max(1, round(size / max(wanted, 1)))
    return max(1, min(size, math.ceil(size / parts / multiple) * multiple))


def box_blocks(sizes: Sequence[int], wanted: float, multiple: int = 1) -> list[int]:
    """A box of about `wanted` items, contiguous in row-major order. `multiple` is for the last axis."""
    blocks: list[int] = []
    for size in reversed(sizes):
        is_open = blocks == list(reversed(sizes))[: len(blocks)]
        blocks.append(even_block(size, wanted, 1 if blocks else multiple) if is_open else 1)
        wanted /= size
    return blocks[::-1]


def count_blocks(sizes: Sequence[int], blocks: Sequence[int]) -> int:
    return math.prod(-(-size // block) for size, block in zip(sizes, blocks, strict=True))
