"""Cross-compiles C with zig, and runs it natively or under qemu."""

import subprocess

from lanewise.runtime import toolchain
from lanewise.targets import is_emulated
from support.targets import machine_named

_TIMEOUT_SECONDS = 300  # the first link for an architecture builds its C library


def _output_of(command, folder):
    done = subprocess.run([*map(str, command)], cwd=folder, capture_output=True, text=True, timeout=_TIMEOUT_SECONDS)
    assert done.returncode == 0, done.stderr
    return done.stdout


def compile_c(folder, target, *arguments):
    """Any warning is an error."""
    triple = f"{machine_named(target).family.architecture}-linux-musl"
    options = ["-target", triple, "-O2", "-Wall", "-Wextra", "-Werror"]
    _output_of([*toolchain.zig_command(), "cc", *options, "-I.", *arguments], folder)


def build_program(folder, target, source, *objects):
    (folder / "main.c").write_text(source)
    compile_c(folder, target, "main.c", *objects, "-pthread", "-o", "main")
    return folder / "main"


def run_program(program, cpu, *arguments, emulate=False):
    """Gives what it prints, on the CPU that a target's name stands for."""
    machine = machine_named(cpu)
    emulator = toolchain.qemu_command(machine) if emulate or is_emulated(machine) else []
    return _output_of([*emulator, program, *arguments], program.parent)
