"""Threads, target and precision: from the environment, unless the program says otherwise."""

import functools
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from lanewise.core.window import integer
from lanewise.runtime.cores import MAX_THREADS, usable_cores
from lanewise.targets import Target, host_target, named_target

__all__ = ["get_num_threads", "precision", "set_num_threads", "target"]

PRECISIONS = ("default", "strict", "bf16")


class Settings(NamedTuple):
    target: Target
    precision: str
    threads: int
    verbose: bool


_interned = functools.cache(Settings)  # compiled calls recognise their settings by identity


class _Choices(NamedTuple):
    """What the enclosing `with` blocks chose."""

    target: Target | None = None
    precision: str | None = None
    threads: int | None = None


class Scope:
    """`settings` is None until a call needs it."""

    def __init__(self, choices: _Choices) -> None:
        self.choices = choices
        self.settings: Settings | None = None


_scopes = {_Choices(): Scope(_Choices())}
_scope = ContextVar("lanewise", default=_scopes[_Choices()])
current_scope = _scope.get
_chosen_threads: int | None = None


def current() -> Settings:
    scope = current_scope()
    settings = scope.settings
    if settings is None:
        name = os.environ.get("LANEWISE_TARGET", "").strip()
        settings = scope.settings = _interned(
            scope.choices.target or (named_target(name, "LANEWISE_TARGET") if name else host_target()),
            scope.choices.precision
            or _precision(os.environ.get("LANEWISE_PRECISION") or "default", "LANEWISE_PRECISION"),
            scope.choices.threads or _chosen_threads or _default_threads(),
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
        return thread_count("LANEWISE_NUM_THREADS", int(own))
    shared = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(MAX_THREADS, int(shared) if shared.isdecimal() and int(shared) else usable_cores())


def thread_count(name: str, value: int) -> int:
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
    _chosen_threads = thread_count("the number of threads", count)
    _forget_settings()


def get_num_threads() -> int:
    return current().threads


@contextmanager
def _within(**chosen: Any) -> Iterator[None]:
    choices = current_scope().choices._replace(**chosen)
    token = _scope.set(_scopes.setdefault(choices, Scope(choices)))
    try:
        yield
    finally:
        _scope.reset(token)


def target(name: str) -> AbstractContextManager[None]:
    """Within the `with` block, this thread's calls run code for another instruction set, under qemu if need be."""
    return _within(target=named_target(name, "target"))


def precision(name: str) -> AbstractContextManager[None]:
    """Within the `with` block, says which shortcuts this thread's calls may take."""
    return _within(precision=_precision(name, "precision"))


def threads(count: int) -> AbstractContextManager[None]:
    return _within(threads=count)
