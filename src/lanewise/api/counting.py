"""Exact instruction counts, which stand in for times on an emulated target."""

from collections.abc import Callable

from lanewise.api import settings
from lanewise.runtime import counting


def count_instructions(call: Callable[[], object]) -> int:
    """The instructions that the lanewise calls of `call` execute under qemu, each planned for one thread."""
    with settings.threads(1), counting.counted() as counts:
        call()
    if not counts:
        raise ValueError("no call ran under qemu, so there is nothing to count; use a target that is emulated here")
    return sum(counts)
