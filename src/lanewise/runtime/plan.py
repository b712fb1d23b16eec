"""A plan is a list of steps that runs in one native call.

Its arrays are numbered by slot: the workspace, the result, the inputs, and then the constants.
"""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

from lanewise.codegen.kernel import Source

WORKSPACE_SLOT = 0
RESULT_SLOT = 1
FIRST_INPUT_SLOT = 2
MAX_SLOTS = 1024
SCRATCH_SLOT = -2
"""Only for the places of a step in a band: the memory of the thread that runs it."""


class Place(NamedTuple):
    """So many bytes into one of the plan's arrays."""

    slot: int
    offset: int = 0


class Bands(NamedTuple):
    """From this step on, the plan has a `number` of runs of `length` steps. Each run is one task."""

    number: int
    length: int
    threads: int


@dataclass(frozen=True)
class Step:
    source: Source
    parameters: tuple[int, ...]
    slots: frozenset[int]
    tasks: int
    threads: int
    scratch_bytes: int
    """What each thread needs for itself."""
    cycles: float
    """A rough estimate, on one thread."""
    description: str
    rounds: int = 1
    """The tasks run so many times, each round after the whole of the last. Task numbers count on through rounds."""
    places: tuple[Place, ...] = ()
    """A step that was planned for a call of its own finds that call's arrays here."""
    order: Hashable = ()
    """What fixes the order of its sums, beside its generator. None if that depends on where an output lies."""
    bands: Bands | None = None


@dataclass(frozen=True)
class Plan:
    steps: tuple[Step, ...]
    workspace_bytes: int = 0
    """Memory for what steps hand to each other. It lives for one call."""
    further_results: frozenset[int] = frozenset()
    """The slots of inputs that steps write to."""

    @property
    def slots(self) -> set[int]:
        return {slot for step in self.steps for slot in step.slots}

    @property
    def scratch_bytes(self) -> int:
        return max((step.scratch_bytes for step in self.steps), default=0)

    @property
    def threads(self) -> int:
        return max(((step.bands or step).threads for step in self.steps), default=1)
