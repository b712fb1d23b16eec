"""Which targets this machine can run."""

from __future__ import annotations

import functools
import platform

import llvmlite.binding as llvm

from lanewise.targets.catalog import TARGETS
from lanewise.targets.facts import Target


def host_cpu() -> str:
    return str(llvm.get_host_cpu_name())


@functools.cache
def runnable_targets() -> tuple[Target, ...]:
    """From slowest to fastest."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return ()
    present = llvm.get_host_cpu_features()
    return tuple(
        target
        for target in TARGETS.values()
        if target.triple.startswith("x86_64") and all(present.get(name) for name in target.features)
    )


def host_target() -> Target:
    if not runnable_targets():
        raise RuntimeError(
            f"lanewise runs on Linux on x86-64 with SSE4.2; this is {platform.system()} on {platform.machine()}"
        )
    return runnable_targets()[-1]


def find_target(name: str, argument: str) -> Target:
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be a name such as {host_target().name!r}, not {name!r}")
    runnable = {target.name: target for target in runnable_targets()}
    if name not in runnable:
        reason = "this CPU cannot run it" if name in TARGETS else "there is no such target"
        raise ValueError(f"{argument} is {name!r}, but {reason}; use one of {', '.join(runnable)}")
    return runnable[name]
