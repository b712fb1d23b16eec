"""`vjp`, and the rules that it differentiates a graph with. Importing a family's module registers its rules."""

from lanewise.graph.gradients import (
    moving,  # noqa: F401
    normalization,  # noqa: F401
    products,  # noqa: F401
    reductions,  # noqa: F401
    sequences,  # noqa: F401
    windows,  # noqa: F401
)
from lanewise.graph.gradients.pullbacks import vjp

__all__ = ["vjp"]
