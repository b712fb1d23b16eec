"""Kernels that do one known thing, to test what runs them."""

import struct
from typing import NamedTuple

import numpy as np

from lanewise.api.settings import current
from lanewise.codegen.kernel import Runtime, View
from lanewise.primitives.planner import Planner
from lanewise.runtime import emulator
from lanewise.runtime.memory import ArrayForm
from lanewise.runtime.plan import FIRST_INPUT_SLOT, RESULT_SLOT


class Move(NamedTuple):
    source: View
    destination: View


def _move(k, spec):
    k.array(spec.destination)[0] = k.array(spec.source)[0]


def _execute(k, code):
    k.call(k.constant_bytes(code, is_code=True), None)


def _run(generator, spec, x, out, tasks=1):
    target = current().target
    planner = Planner(target, threads=1)
    planner.add(generator, spec, tasks=tasks, cycles=1, description="probe")
    return emulator.bind(planner.finish(), target, ArrayForm.of(out), [])(None, out, x)


def move(x, out, read=0, write=0, into=RESULT_SLOT):
    """Copies one float under qemu, between offsets that nothing checks."""
    return _run(_move, Move(View(FIRST_INPUT_SLOT, Runtime(read), ()), View(into, Runtime(write), ())), x, out)


def execute(instructions, times=1):
    """Runs machine code under qemu, and then a return."""
    leave = {"riscv64": 0x00008067, "aarch64": 0xD65F03C0}[current().target.family.architecture]
    unused = np.zeros(1, np.float32)
    _run(_execute, instructions + words(leave), unused, unused, times)


def words(*instructions):
    return struct.pack(f"<{len(instructions)}I", *instructions)


def spin_for_ever():
    execute(words(0x0000006F))  # RISC-V's jump to itself
