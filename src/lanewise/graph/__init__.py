"""Whole functions: traced into a graph, rewritten by passes, and run in one native call."""

from lanewise.graph.compiled import Compiled, StepTime
from lanewise.graph.jit import Jitted, compile_graph, jit
from lanewise.graph.traced import Traced, constant, lazy_constant, placeholder

__all__ = [
    "Compiled",
    "Jitted",
    "StepTime",
    "Traced",
    "compile_graph",
    "constant",
    "jit",
    "lazy_constant",
    "placeholder",
]
