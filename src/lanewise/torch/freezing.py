"""Decides which of a region's parameters and buffers are constants, and notices when that must be done again."""

import weakref
from collections.abc import Collection, Hashable, Sequence
from typing import Any

import torch

from lanewise.torch import watching
from lanewise.torch.tensors import address_of
from lanewise.torch.watching import Contents, contents_of, is_marked

_WORTH_FREEZING_CALLS = 8
_LOSSES_BORNE = 2
_FIRST_RETRY_CALLS = 32
_MOST_SETS = 256


class Frozen:
    """One module's weights as they were. Those with no contents are `live`: inputs like any other."""

    def __init__(self, contents: list[Contents | None], markings: int) -> None:
        self.contents, self.markings, self.calls = contents, markings, 0
        self.live = [place for place, each in enumerate(contents) if each is None]
        self.fixed = [place for place, each in enumerate(contents) if each is not None]
        self.compiled: dict[Hashable, Any] = {}
        self.obituaries: list[weakref.ref[torch.UntypedStorage]] = []


class Freezer:
    """Modules of one class share a graph, so there may be many sets of weights. Each is known by its addresses.

    Packing costs as much as several calls. Weights that keep changing sooner than that stay live for a while.
    """

    def __init__(self, count: int) -> None:
        self._sets: dict[tuple[int, ...], Frozen] = {}
        self._steady: Sequence[int] = range(count)
        self._losses, self._patience = 0, _FIRST_RETRY_CALLS

    def __call__(self, weights: Sequence[torch.Tensor]) -> Frozen:
        frozen = self._sets.get(self._key(weights))
        if frozen is None or not self._holds(frozen, weights):
            with watching.lock:
                frozen = self._refreshed(weights)
        frozen.calls += 1
        return frozen

    def _key(self, weights: Sequence[torch.Tensor]) -> tuple[int, ...]:
        return tuple(map(address_of, _chosen(weights, self._steady)))

    def _holds(self, frozen: Frozen, weights: Sequence[torch.Tensor]) -> bool:
        if frozen.live and frozen.calls >= self._patience:
            return False
        return all(map(is_marked, _chosen(weights, frozen.fixed))) and frozen.markings == watching.markings

    def _refreshed(self, weights: Sequence[torch.Tensor]) -> Frozen:
        old = self._sets.pop(self._key(weights), None)
        if old and old.live and old.calls >= self._patience:
            self._steady, self._patience = range(len(weights)), 2 * self._patience
        contents = self._contents(weights)
        if old and (changed := {place for place in old.fixed if contents[place] is not old.contents[place]}):
            self._count_loss(old, changed)
            contents = self._contents(weights)
        frozen = old if old and old.contents == contents else self._freeze(weights, contents)
        frozen.markings = watching.markings
        self._sets = dict([*self._sets.items(), (self._key(weights), frozen)][-_MOST_SETS:])
        return frozen

    def _contents(self, weights: Sequence[torch.Tensor]) -> list[Contents | None]:
        steady = self._steady
        found = dict(zip(steady, contents_of(_chosen(weights, steady)), strict=True))
        return list(map(found.get, range(len(weights))))

    def _freeze(self, weights: Sequence[torch.Tensor], contents: list[Contents | None]) -> Frozen:
        frozen = Frozen(contents, watching.markings)
        alive = weakref.ref(frozen)

        def forget(place: int) -> None:
            if dead := alive():
                self._sets = {key: each for key, each in self._sets.copy().items() if each is not dead}
                self._count_loss(dead, {place})
                dead.obituaries.clear()

        for place in frozen.fixed:
            storage = weights[place].untyped_storage()
            frozen.obituaries.append(weakref.ref(storage, lambda _, place=place: forget(place)))  # type: ignore[misc]
        return frozen

    def _count_loss(self, frozen: Frozen, changed: Collection[int]) -> None:
        self._losses = self._losses + 1 if frozen.calls < _WORTH_FREEZING_CALLS else 0
        if self._losses > _LOSSES_BORNE:
            self._steady, self._sets = [place for place in self._steady if place not in changed], {}


def _chosen(weights: Sequence[torch.Tensor], places: Sequence[int]) -> Sequence[torch.Tensor]:
    return weights if len(places) == len(weights) else [weights[place] for place in places]
