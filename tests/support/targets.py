"""The targets that tests run on, natively or under qemu."""

import ctypes
import os
import sys
from contextlib import contextmanager
from unittest import mock

import lanewise as lw
from lanewise.runtime import emulator
from lanewise.runtime.memory import ArrayForm
from lanewise.targets import native_targets

USUAL_TARGETS = list(dict.fromkeys([*(target.name for target in native_targets()), "rvv128", "rvv256", "neon"]))
EVERY_TARGET = list(dict.fromkeys([*USUAL_TARGETS, "rvv512", "rvv1024", "rv64"]))


def _copy_with_gaps(destination, source):
    """The guest then reads the NaN between an input's elements, and what it writes between a result's shows."""
    first, end = ArrayForm.of(source).span
    assert ArrayForm.of(destination) == ArrayForm.of(source)
    ctypes.memmove(destination.ctypes.data + first, source.ctypes.data + first, end - first)


@contextmanager
def strictly_on(name):
    """As `lw.target`, but `guarded` arrays catch as much under qemu as they do natively."""
    with lw.target(name), mock.patch.object(emulator, "copy_elements", _copy_with_gaps):
        yield


def hide_qemu(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setattr(sys, "executable", os.path.join(os.devnull, "python"))


def hide_zig(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
