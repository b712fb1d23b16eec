"""What the body of a `lanewise.kernel` computes with. Each function works on all the lanes of a vector."""

from lanewise.codegen import shuffles
from lanewise.codegen.function import Variable
from lanewise.codegen.kernel import Kernel
from lanewise.codegen.values import TraceError, Value, maximum, minimum, multiply_add, select
from lanewise.kernels.vector_math import erf, exp, expm1, log, log1p, sigmoid, sqrt, tanh

__all__ = [
    "TraceError", "accumulator", "erf", "exp", "expm1", "largest", "log", "log1p", "maximum", "minimum", "multiply_add",
    "select", "sigmoid", "sqrt", "tanh", "total",
]  # fmt: skip


def accumulator(k: Kernel, start: float = 0.0) -> Variable:
    """A vector whose `value` lives through loops and branches."""
    return k.var(k.constant(start, k.real.vector(k.lanes)))


def total(vector: Value) -> Value:
    """The sum of the lanes, in every lane."""
    return shuffles.total_of_lanes(vector).splat(vector.type.lanes)


def largest(vector: Value) -> Value:
    """The largest lane, in every lane."""
    return shuffles.pick([shuffles.reduce_each([vector], "max")], [0] * vector.type.lanes)
