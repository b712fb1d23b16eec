"""The gradient of a convolution's weights. That of its input is a transposed convolution."""

from typing import NamedTuple

from lanewise.core.dtypes import ARITHMETIC, promote, require
from lanewise.core.gradient_problems import ConvWeightProblem
from lanewise.core.tensor import Tensor
from lanewise.core.window import Axis
from lanewise.primitives.conv import Convolution
from lanewise.primitives.correlation import plan_correlation
from lanewise.primitives.correlation_sums import Factors
from lanewise.primitives.planner import Destination, Outcome, Planner
from lanewise.primitives.staging import usable


def check_gradient(dy: Tensor, shape: tuple[int, ...]) -> None:
    require("dy", dy.dtype, ARITHMETIC)
    if dy.shape != shape:
        raise ValueError(f"dy has shape {dy.shape}; it must have that of the forward result, {shape}")


def stand_in(shape: tuple[int, ...]) -> Tensor:
    """For an array of the forward pass, of which only the shape is known."""
    return Tensor(0, shape, (0,) * len(shape))


class ConvolutionWeightGradient(NamedTuple):
    forward: Convolution
    weight_shape: tuple[int, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "dy")

    def check(self, *tensors: Tensor) -> Outcome:
        x, dy = tensors
        require("x", x.dtype, ARITHMETIC)
        outcome = self.forward.check(x, stand_in(self.weight_shape))
        check_gradient(dy, outcome.shape)
        problem, order = ConvWeightProblem(**vars(outcome.problem)), tuple(range(len(x.shape)))
        return Outcome(problem, self.weight_shape, order, promote([x.dtype, dy.dtype]))

    def plan(self, planner: Planner, problem: ConvWeightProblem, destination: Destination, *tensors: Tensor) -> None:
        groups, rank = problem.groups, len(self.weight_shape)
        x, dy = (t.split(1, groups, t.shape[1] // groups).transpose(1, 0, *range(3, rank + 1), 2) for t in tensors)
        with usable(planner, destination, tuple(range(rank)), range(2, rank), None) as flat:
            written = flat.view(lambda t: t.split(0, groups, t.shape[0] // groups).transpose(0, 1, 3, 2))
            plan_correlation(planner, _simplest(Factors(x, problem.axes, dy, written)), "weight gradient")


def _simplest(factors: Factors) -> Factors:
    """Leaves out the pixels that no tap reads, and merges the axes that no window moves along."""
    (a, _, b, destination), axes = factors, [Axis(factors.a.shape[1], factors.a.shape[1]), *factors.axes]
    for index, axis in enumerate(axes):
        if axis.is_pointwise:
            a, axes[index] = a.narrow(1 + index, -axis.before, axis.out, axis.stride), Axis(axis.out, axis.out)
    for index in reversed(range(len(axes) - 1)):
        pair, size = axes[index : index + 2], axes[index].out * axes[index + 1].out
        if all(axis.is_pointwise for axis in pair) and all(t.can_merge(1 + index, 3 + index) for t in (a, b)):
            a, b = (tensor.merge(1 + index, 3 + index) for tensor in (a, b))
            axes[index : index + 2] = [Axis(size, size)]
    if len(axes) == 1:
        return Factors(a.insert(1), tuple(axes), b.insert(1), destination)
    return Factors(a, tuple(axes[1:]), b, destination)
