"""Threads, target and precision: from the environment, unless the program says otherwise."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from lanewise.core.window import integer
from lanewise.runtime.cores import usable_cores
from lanewise.runtime.pool import MAX_THREADS
from lanewise.targets import Target, find_target, host_target

PRECISIONS = ("default", "strict", "bf16")


class Settings(NamedTuple):
    target: Target
    precision: str
    threads: int
    verbose: bool


_interned = functools.cache(Settings)  # compiled calls recognise their settings by identity


class Scope:
    """What the enclosing `with` blocks chose. `settings` is None until a call needs it."""

    def __init__(self, target: Target | None, precision: str | None) -> None:
        self.target, self.precision = target, precision
        self.settings: Settings | None = None


_scopes: dict[tuple[Target | None, str | None], Scope] = {(None, None): Scope(None, None)}
_scope = ContextVar("lanewise", default=_scopes[None, None])
current_scope = _scope.get
_chosen_threads: int | None = None


def current() -> Settings:
    scope = current_scope()
    settings = scope.settings
    if settings is None:
        name = os.environ.get("LANEWISE_TARGET", "").strip()
        settings = scope.settings = _interned(
            scope.target or (find_target(name, "LANEWISE_TARGET") if name else host_target()),
            scope.precision or _precision(os.environ.get("LANEWISE_PRECISION") or "default", "LANEWISE_PRECISION"),
            _chosen_threads or _default_threads(),
            os.environ.get("LANEWISE_VERBOSE", "").strip().lower() not in ("", "0", "false", "no", "off"),
        )
    return settings


def _forget_settings() -> None:
    for scope in list(_scopes.values()):
        scope.settings = None


os.register_at_fork(after_in_child=_forget_settings)  # the child may be given other cores


def _default_threads() -> int:
    if own := os.environ.get("LANEWISE_NUM_THREADS", "").strip():
        if not own.isdecimal():
            raise ValueError(f"LANEWISE_NUM_THREADS is {own!r}; it must be a whole number from 1 to {MAX_THREADS}")
        return _thread_count("LANEWISE_NUM_THREADS", int(own))
    shared = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(MAX_THREADS, int(shared) if shared.isdecimal() and int(shared) else usable_cores())


def _thread_count(name: str, value: int) -> int:
    count = integer(name, value)
    if count > MAX_THREADS:
        raise ValueError(f"{name} is {count}; it must be from 1 to {MAX_THREADS}")
    return count


def _precision(name: str, argument: str) -> str:
    if name not in PRECISIONS:
        error = ValueError if isinstance(name, str) else TypeError
        raise error(f"{argument} is {name!r}; use one of {', '.join(map(repr, PRECISIONS))}")
    return name


def set_num_threads(count: int) -> None:
    """Sets how many threads a call may use, for the whole process. Results do not depend on it."""
    global _chosen_threads
    _chosen_threads = _thread_count("the number of threads", count)
    _forget_settings()


def get_num_threads() -> int:
    return current().threads


@contextmanager
def _within(target: Target | None = None, precision: str | None = None) -> Iterator[None]:
    key = (target or current_scope().target, precision or current_scope().precision)
    token = _scope.set(_scopes.setdefault(key, Scope(*key)))
    try:
        yield
    finally:
        _scope.reset(token)


def target(name: str) -> AbstractContextManager[None]:
    """Within the `with` block, this thread's calls run code for another instruction set."""
    return _within(target=find_target(name, "target"))


def precision(name: str) -> AbstractContextManager[None]:
    """Within the `with` block, says which shortcuts this thread's calls may take."""
    return _within(precision=_precision(name, "precision"))
