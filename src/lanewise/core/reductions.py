"""The problems of reductions, softmax and the norms. `str(problem)` is its benchdnn problem string."""

from dataclasses import dataclass
from typing import ClassVar

from lanewise.core.problems import shape_text

REDUCTIONS = ("sum", "mean", "prod", "min", "max", "norm", "var")


def _image_text(shape: tuple[int, ...]) -> str:
    """Spatial axes before the last three count as depth."""
    batch, channels, *spatial = shape
    while len(spatial) > 3:
        spatial[:2] = [spatial[0] * spatial[1]]
    sizes = zip("dhw"[3 - len(spatial) :], spatial, strict=True)
    return f"mb{batch}ic{channels}" + "".join(f"i{name}{size}" for name, size in sizes)


@dataclass(frozen=True)
class ReductionProblem:
    driver: ClassVar[str] = "reduction"
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    operation: str = "sum"
    p: float = 2.0

    @property
    def kept_shape(self) -> tuple[int, ...]:
        return tuple(1 if axis in self.axes else size for axis, size in enumerate(self.shape))

    @property
    def flags(self) -> dict[str, str]:
        return {"alg": self.operation, **({"p": f"{self.p:g}"} if self.operation == "norm" else {})}

    def __str__(self) -> str:
        return f"{shape_text(self.shape or (1,))}:{shape_text(self.kept_shape or (1,))}"


@dataclass(frozen=True)
class SoftmaxProblem:
    driver: ClassVar[str] = "softmax"
    shape: tuple[int, ...]
    axis: int
    is_log: bool = False

    @property
    def flags(self) -> dict[str, str]:
        return {"alg": "logsoftmax" if self.is_log else "softmax", "axis": str(self.axis)}

    def __str__(self) -> str:
        return shape_text(self.shape or (1,))


@dataclass(frozen=True)
class LayerNormProblem:
    """The axes from `axis` on are normalised."""

    driver: ClassVar[str] = "lnorm"
    shape: tuple[int, ...]
    axis: int
    is_rms: bool = False

    @property
    def flags(self) -> dict[str, str]:
        return {"alg": "rms" if self.is_rms else "layer", "axis": str(self.axis)}

    def __str__(self) -> str:
        return shape_text(self.shape)


@dataclass(frozen=True)
class GroupNormProblem:
    driver: ClassVar[str] = "gnorm"
    shape: tuple[int, ...]
    groups: int

    @property
    def flags(self) -> dict[str, str]:
        return {}

    def __str__(self) -> str:
        return f"g{self.groups}{_image_text(self.shape)}"


@dataclass(frozen=True)
class BatchNormProblem:
    driver: ClassVar[str] = "bnorm"
    shape: tuple[int, ...]
    training: bool = False

    @property
    def flags(self) -> dict[str, str]:
        return {"alg": "training" if self.training else "inference"}

    def __str__(self) -> str:
        return _image_text(self.shape)


@dataclass(frozen=True)
class LocalResponseProblem:
    driver: ClassVar[str] = "lrn"
    shape: tuple[int, ...]
    size: int

    @property
    def flags(self) -> dict[str, str]:
        return {}

    def __str__(self) -> str:
        return f"{_image_text(self.shape)}ls{self.size}"
