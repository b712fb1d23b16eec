"""A loop of nothing but multiply-adds, to measure what the CPU can do."""

from typing import NamedTuple

from lanewise.codegen.kernel import Kernel, View
from lanewise.kernels.fold import Accumulator, Fold
from lanewise.targets import WordProduct


class Peak(NamedTuple):
    chains: int
    steps: int
    words: WordProduct | None
    source: View
    """Holds a vector for each chain, and one more."""
    destination: View
    """Takes as much for each task."""


def multiply_add_chains(k: Kernel, spec: Peak) -> None:
    source, totals = k.array(spec.source), [Accumulator(k, Fold("dot", words=spec.words)) for _ in range(spec.chains)]
    factor = (source + spec.chains * k.lanes).load()
    for index, total in enumerate(totals):
        total.add((source + index * k.lanes).load())
    for _ in k.range(spec.steps):
        for total in totals:
            total.add(total.total, factor)
    for index, total in enumerate(totals):
        (k.array(spec.destination) + (k.task * spec.chains + index) * k.lanes).store(total.total)
