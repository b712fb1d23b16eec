"""The targets that tests run on, natively or under qemu."""

import ctypes
import itertools
import os
import sys
from contextlib import contextmanager
from unittest import mock

import pytest

import lanewise as lw
from lanewise.runtime import emulator
from lanewise.runtime.memory import ArrayForm
from lanewise.targets import is_emulated, named_target, native_targets

USUAL_TARGETS = list(dict.fromkeys([*(target.name for target in native_targets()), "rvv128", "rvv256", "neon"]))
EVERY_TARGET = list(dict.fromkeys([*USUAL_TARGETS, "rvv512", "rvv1024", "rv64"]))
FAMILY_TARGETS = [name for name in USUAL_TARGETS if name != "rvv256"]
# A plain name uses no extension, so these reach the dot products and the conversion instructions.
EXTENDED_TARGETS = ["avx512+avx512vnni+avx512bf16", "avx2+avxvnni", "neon+dotprod", "rvv128+zba+zbb+zvfh"]
TYPED_TARGETS = [*FAMILY_TARGETS, *EXTENDED_TARGETS]


def pairings(cases, always, in_turn):
    """Pairs each case with all of some targets, and with one of some others."""
    return [(case, name) for case, extra in zip(cases, itertools.cycle(in_turn)) for name in (*always, extra)]


def machine_named(name):
    return named_target(name, "target")


def _copy_with_gaps(destination, source):
    """The guest then reads the NaN between an input's elements, and what it writes between a result's shows."""
    first, end = ArrayForm.of(source).span
    assert ArrayForm.of(destination) == ArrayForm.of(source)
    ctypes.memmove(destination.ctypes.data + first, source.ctypes.data + first, end - first)


@contextmanager
def strictly_on(name):
    """As `lw.target`, but `guarded` arrays catch as much under qemu as they do natively."""
    machine = machine_named(name)
    if is_emulated(machine) and machine.qemu_cpu is None:
        pytest.skip(f"neither this CPU nor qemu can run {name}")
    with lw.target(name), mock.patch.object(emulator, "copy_elements", _copy_with_gaps):
        yield


def hide_qemu(monkeypatch):
    monkeypatch.setenv("PATH", os.devnull)
    monkeypatch.setattr(sys, "executable", os.path.join(os.devnull, "python"))


def hide_zig(monkeypatch):
    monkeypatch.setitem(sys.modules, "ziglang", None)
