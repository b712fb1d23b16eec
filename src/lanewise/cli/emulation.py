"""What this machine can emulate, and whether it has the tools for that."""

from typing import Any

from lanewise.runtime import toolchain
from lanewise.targets import TARGETS, is_emulated


def describe() -> dict[str, Any]:
    """A tool's path is None where it is missing."""
    targets = [target for target in TARGETS.values() if is_emulated(target) and target.qemu_cpu]
    emulators = {toolchain.qemu_name(target.family): toolchain.find_qemu(target.family) for target in targets}
    return {
        "emulated_targets": [target.name for target in targets],
        "tools": {**emulators, "linker": toolchain.find_zig()},
    }


def require_tools(target: str) -> None:
    """Raises once, where otherwise every problem would be a miss."""
    if is_emulated(TARGETS[target]):
        toolchain.qemu_command(TARGETS[target])
        toolchain.zig_command()
