"""What a driver is: how to read a problem, and which calls compute it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from lanewise.cli.data import Array, Tensor
from lanewise.core.layout import Layout, channel_order
from lanewise.core.window import Axis

ERROR_BOUND = 1e-5


class Options(NamedTuple):
    """What benchdnn takes as flags, beside the string. A driver ignores those it has no use for."""

    mb: int | None = None
    alg: Any = None  # the driver's first
    stag: str = "abx"
    dtag: str = "axb"
    dtype: str = "f32"
    group_size: int | None = None
    axis: int | None = None  # the driver's usual one
    groups: int = 1
    scale_factor: str | None = None
    p: float = 2.0
    mask: str | None = None
    direction: str = "left2right"
    with_projection: bool = False
    with_peephole: bool = False
    with_int8: bool = False


@dataclass(frozen=True)
class Recipe:
    """`function(*operands, *parameters, **options)` computes a problem, and so does `reference` in float64."""

    function: Callable[..., Any]
    reference: Callable[..., Any]
    operands: tuple[Tensor, ...]  # the first has the source's type, and the others that of the weights
    output: Tensor
    options: dict[str, Any] = field(default_factory=dict)
    parameters: tuple[Tensor, ...] = ()  # such as a bias: they stay float32 beside narrower operands
    layer: Callable[..., Any] | None = None  # takes all of the arguments but the first
    bound: float = ERROR_BOUND
    channel_axis: int | None = None  # of a product's weights: the axis that the result keeps
    taps: int | None = None  # the work, where there is more of it than elements, and no multiply-adds
    needs_dtype: bool = False  # or else its result would not have the source's type
    rounds_often: bool = False  # values on the way to the result may be rounded to a narrow source's type
    gather: Callable[[Any], Array] | None = None  # for a call that takes no out=: makes one array of its results

    @property
    def inputs(self) -> tuple[Tensor, ...]:
        return (*self.operands, *self.parameters)

    @property
    def moved_bytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self.inputs, self.output))


class Driver(NamedTuple):
    read: Callable[[str, Options], Any]
    recipe: Callable[[Any, str], Recipe]  # of a problem and a layout
    flags: tuple[
        str, ...
    ] = ()  # those of the command line that change its problems, beside --alg, --dtype and --layout
    algs: tuple[str, ...] = ()
    unchecked_algs: tuple[str, ...] = ()  # `check` takes these only when it is asked to
    aliases: Mapping[str, str] = {}  # benchdnn's names for some of the algs


def image(shape: Sequence[int], layout: str) -> Tensor:
    return Tensor(tuple(shape), Layout(channel_order(len(shape), layout == "nhwc" and len(shape) > 2)))


def images(problem: Any, channels: tuple[int, int], layout: str) -> tuple[Tensor, Tensor]:
    """The input and the output of a problem with windows."""
    return (
        image((problem.batch, channels[0], *(axis.size for axis in problem.axes)), layout),
        image((problem.batch, channels[1], *(axis.out for axis in problem.axes)), layout),
    )


def window_options(axes: tuple[Axis, ...]) -> dict[str, Any]:
    return {
        "stride": tuple(axis.stride for axis in axes),
        "padding": tuple(map(_padding, axes)),
        "dilation": tuple(axis.dilation for axis in axes),
    }


def _padding(axis: Axis) -> int | tuple[int, int]:
    """One number, as a user would write it, wherever that gives the same windows."""
    is_symmetric = axis.before >= 0 and 0 <= axis.before - axis.after < axis.stride
    return axis.before if is_symmetric else (axis.before, axis.after)
