"""The outside programs that running foreign code takes: qemu, and a linker with a C library."""

import importlib.util
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path

from lanewise.targets import Family, Target, as_qemu_7_spells

INSTALL_QEMU = "`sudo apt-get install qemu-user`, or without root `make qemu` in lanewise's source folder"
INSTALL_LINKER = "`pip install '.[cross]'` in lanewise's source folder, or `pip install ziglang`"

# One block that runs at any page boundary, with the kernel's entry first.
_FLAT_LAYOUT = "SECTIONS { .all 0 : { *(.text .text.*) *(.rodata* .srodata* .sdata*) } /DISCARD/ : { *(.eh_frame) } }"


class MissingToolError(RuntimeError):
    """Its message says how to install the tool."""


def qemu_name(family: Family) -> str:
    return f"qemu-{family.architecture}"


def find_qemu(family: Family) -> str | None:
    name, folders = qemu_name(family), os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    return shutil.which(name, path=folders) or shutil.which(f"{name}-static", path=folders)


def find_zig() -> str | None:
    package = importlib.util.find_spec("ziglang")
    return None if package is None or package.origin is None else str(Path(package.origin).with_name("zig"))


def qemu_command(target: Target) -> list[str]:
    if target.qemu_cpu is None:
        raise ValueError(f"target is {target.full_name!r}, which this CPU cannot run and qemu cannot emulate")
    program = find_qemu(target.family)
    if program is None:
        raise MissingToolError(
            f"target {target.name!r} runs under {qemu_name(target.family)} (7.2 or later), which is not installed. "
            f"Install it with {INSTALL_QEMU}"
        )
    older = as_qemu_7_spells(target.qemu_cpu)
    if (
        older != target.qemu_cpu
        and b" version 7." in subprocess.run([program, "--version"], capture_output=True).stdout
    ):
        return [program, "-cpu", older]
    return [program, "-cpu", target.qemu_cpu]


def zig_command() -> list[str]:
    program = find_zig()
    if program is None:
        raise MissingToolError(
            "running code for another CPU needs the linker in the extra lanewise[cross]. "
            f"Install it with {INSTALL_LINKER}"
        )
    return [program]


def _link(arguments: Sequence[str], inputs: dict[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="lanewise-") as folder:
        for name, content in inputs.items():
            Path(folder, name).write_bytes(content)
        done = subprocess.run([*zig_command(), *arguments, "-o", "linked"], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"the linker failed: {done.stderr.strip()}")
        return Path(folder, "linked").read_bytes()


def link_program(image: bytes, family: Family) -> bytes:
    """A static executable."""
    notice = f"lanewise: building a C library for {family.architecture}, once; this takes up to a minute"
    timer = threading.Timer(3, print, [notice], {"file": sys.stderr})
    timer.start()
    try:
        return _link(["cc", "-target", f"{family.architecture}-linux-musl", "-O2", "main.o"], {"main.o": image})
    finally:
        timer.cancel()


def link_flat(image: bytes) -> bytes:
    """A kernel's code and constants, ready to be mapped. A symbol that it does not define is an error."""
    arguments = ["ld.lld", "--oformat=binary", "--entry=0", "--no-relax", "--script=layout", "kernel.o"]
    return _link(arguments, {"kernel.o": image, "layout": _FLAT_LAYOUT.encode()})
