"""Views of the arrays of a call, as planners see them: shapes and strides, but no data."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.core.dtypes import FLOAT32, DType


class Scaling(NamedTuple):
    """What the elements of a quantised tensor stand for: `(element - zero_point) * scale`, shaped as in ONNX."""

    scale: Tensor
    zero_point: Tensor | None
    axis: int | None
    group_size: int | None


class Tensor(NamedTuple):
    """`slot` says which array of the call. Strides and offset count elements."""

    slot: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    dtype: DType = FLOAT32
    scaling: Scaling | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def restride(self, shape: Sequence[int], strides: Sequence[int]) -> Tensor:
        return Tensor(self.slot, tuple(shape), tuple(strides), self.offset, self.dtype, self.scaling)

    def transpose(self, *order: int) -> Tensor:
        return self.restride([self.shape[axis] for axis in order], [self.strides[axis] for axis in order])

    def broadcast(self, shape: Sequence[int]) -> Tensor:
        """The caller has checked that the shapes fit."""
        strides = [0 if size == 1 else stride for size, stride in zip(self.shape, self.strides, strict=True)]
        return self.restride(shape, [0] * (len(shape) - len(strides)) + strides)

    def along(self, axis: int | None, shape: Sequence[int]) -> Tensor:
        """A vector laid along one axis of a shape, or with no axis a scalar, and broadcast."""
        return self.restride(shape, [self.strides[0] if each == axis else 0 for each in range(len(shape))])

    def narrow(self, axis: int, start: int, size: int, step: int = 1) -> Tensor:
        shape, strides = list(self.shape), list(self.strides)
        shape[axis], strides[axis] = size, strides[axis] * step
        return self.restride(shape, strides)._replace(offset=self.offset + start * self.strides[axis])

    def split(self, axis: int, outer: int, inner: int) -> Tensor:
        stride = self.strides[axis]
        return self.restride(
            (*self.shape[:axis], outer, inner, *self.shape[axis + 1 :]),
            (*self.strides[:axis], inner * stride, stride, *self.strides[axis + 1 :]),
        )

    def insert(self, axis: int) -> Tensor:
        """Adds an axis of size 1."""
        return self.restride(
            (*self.shape[:axis], 1, *self.shape[axis:]), (*self.strides[:axis], 0, *self.strides[axis:])
        )

    def grouped(self, count: int, dtype: DType) -> Tensor | None:
        """With so many neighbours along the last axis as one element, if they all lie so."""
        if self.strides[-1] != 1 or any(n % count for n in (self.shape[-1], self.offset, *self.strides[:-1])):
            return None
        strides = (*(stride // count for stride in self.strides[:-1]), 1)
        groups = self.restride((*self.shape[:-1], self.shape[-1] // count), strides)
        return groups._replace(offset=self.offset // count, dtype=dtype)

    def can_merge(self, start: int, stop: int) -> bool:
        """Whether one stride walks these axes in row-major order."""
        moving = [axis for axis in range(start, stop) if self.shape[axis] != 1]
        return all(
            self.strides[outer] == self.strides[inner] * self.shape[inner]
            for outer, inner in itertools.pairwise(moving)
        )

    def merge(self, start: int, stop: int) -> Tensor:
        """Makes one axis of those that `can_merge`."""
        stride = next((self.strides[a] for a in reversed(range(start, stop)) if self.shape[a] != 1), 0)
        return self.restride(
            (*self.shape[:start], math.prod(self.shape[start:stop]), *self.shape[stop:]),
            (*self.strides[:start], stride, *self.strides[stop:]),
        )


def merge_axes(tensors: Sequence[Tensor], start: int, stop: int) -> list[Tensor]:
    """Merges neighbouring axes within a range wherever every tensor allows it."""
    merged = list(tensors)
    for axis in reversed(range(start, stop - 1)):
        if all(tensor.can_merge(axis, axis + 2) for tensor in merged):
            merged = [tensor.merge(axis, axis + 2) for tensor in merged]
    return merged
