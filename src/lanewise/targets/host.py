"""Which targets this machine can run."""

import ctypes
import functools
import mmap
import platform

import llvmlite.binding as llvm

from lanewise.targets.catalog import TARGETS, extended, extensions_of
from lanewise.targets.facts import Probe, Target

AT_HWCAP = 16


def host_cpu() -> str:
    return str(llvm.get_host_cpu_name())


def _can_run(target: Target) -> bool:
    libc = ctypes.CDLL(None)
    libc.getauxval.restype = ctypes.c_ulong
    has_capabilities = libc.getauxval(AT_HWCAP) & target.capability_bits == target.capability_bits
    return bool(has_capabilities) and all(map(_passes, target.probes))


@functools.cache
def _passes(probe: Probe) -> bool:
    with mmap.mmap(-1, mmap.PAGESIZE, mmap.MAP_PRIVATE) as page:
        page.write(probe.code)
        address = ctypes.addressof(ctypes.c_char.from_buffer(page))
        if ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), mmap.PAGESIZE, mmap.PROT_READ | mmap.PROT_EXEC):
            raise RuntimeError("this process may not execute code that it generates")
        found: int = ctypes.CFUNCTYPE(ctypes.c_uint64)(address)()
    return found & probe.bits == probe.bits and found >= probe.least


@functools.cache
def native_targets() -> tuple[Target, ...]:
    """From slowest to fastest."""
    if platform.system() != "Linux":
        return ()
    return tuple(t for t in TARGETS.values() if t.family.architecture == platform.machine() and _can_run(t))


@functools.cache
def host_target() -> Target:
    if not native_targets():
        raise RuntimeError(
            "lanewise runs on Linux, on x86-64 with SSE4.2, AArch64 or RISC-V 64; "
            f"this is {platform.system()} on {platform.machine()}"
        )
    best = native_targets()[-1]
    return functools.reduce(extended, [name for name in extensions_of(best) if _can_run(extended(best, name))], best)


def is_emulated(target: Target) -> bool:
    is_known = target.name in [native.name for native in native_targets()]
    return not is_known or not (target.extensions == () or _can_run(target))


def named_target(name: str, argument: str) -> Target:
    if not isinstance(name, str):
        raise TypeError(f"{argument} must be a name such as 'rvv256', not {name!r}")
    base, *added = name.split("+")
    if base not in TARGETS:
        raise ValueError(f"{argument} is {name!r}, but there is no such target; use one of {', '.join(TARGETS)}")
    offered = extensions_of(TARGETS[base])
    if not set(added) <= set(offered):
        raise ValueError(f"{argument} is {name!r}, but the extensions of {base} are: {', '.join(offered) or 'none'}")
    return functools.reduce(extended, [each for each in offered if each in added], TARGETS[base])
