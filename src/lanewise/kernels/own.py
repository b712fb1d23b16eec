"""Runs a user's kernel once for each place along the leading axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.codegen.kernel import Kernel, View, offset_of
from lanewise.codegen.memory import Pointer
from lanewise.codegen.values import Index, TraceError, Value
from lanewise.kernels.epilogue import Epilogue, Site


class Own(NamedTuple):
    """Every view has the leading axes, and then its own: at least one, so that lanes have somewhere to lie."""

    leading: tuple[int, ...]
    block: int
    places: int
    arguments: tuple[View, ...]
    shapes: tuple[tuple[int, ...], ...]
    """Of each argument's own axes, and last the result's."""
    epilogue: Epilogue


def _checked(position: Sequence[Index], shape: Sequence[Index]) -> Sequence[Index]:
    if len(position) != len(shape):
        raise TraceError(f"this array takes {len(shape)} indices, as the signature says, not {len(position)}")
    return position or [0]


class Argument:
    def __init__(self, start: Pointer, shape: tuple[Index, ...], strides: Sequence[Index]) -> None:
        self.shape, self._start, self._strides = shape, start, strides

    def load(self, *position: Index, count: Index | None = None, fill: float | None = None) -> Value:
        """A vector along the last axis. Only the first `count` lanes are read, and the others hold `fill`."""
        start = self._start + offset_of(_checked(position, self.shape), self._strides)
        return start.load(count, stride=self._strides[-1] if self.shape else 0, fill=fill)

    def __getitem__(self, position: Index | tuple[Index, ...]) -> Value:
        """One element, in every lane."""
        indices = _checked(position if isinstance(position, tuple) else [position], self.shape)
        return (self._start + offset_of(indices, self._strides)).load(stride=0)


class Result:
    def __init__(self, site: Site, shape: tuple[Index, ...]) -> None:
        self.shape, self._site = shape, site

    def store(self, value: Value, *position: Index, count: Index | None = None) -> None:
        """The first `count` lanes, along the last axis. A result without axes takes the first lane."""
        site, indices = self._site, _checked(position, self.shape)
        for axis, index in enumerate(indices, -len(indices)):
            site = site.moved(axis, index)
        site.write(value, -1, count if self.shape else 1)


@dataclass(frozen=True)
class EachPlace:
    """A generator."""

    body: Callable[..., Any]

    def __call__(self, k: Kernel, spec: Own) -> None:
        rank, origin = len(spec.leading), Site.origin(k, spec.epilogue)
        for place in k.range(*k.block(k.task, spec.block, spec.places)):
            position = k.unravel(place, spec.leading)
            arguments = (
                Argument(k.array(view) + offset_of(position, view.strides[:rank]), shape, view.strides[rank:])
                for view, shape in zip(spec.arguments, spec.shapes, strict=False)
            )
            self.body(k, *arguments, Result(origin.at(*position), spec.shapes[-1]))
