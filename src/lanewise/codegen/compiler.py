"""From a traced module to an object file, and from an object file to callable addresses."""

import functools
import itertools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import llvmlite.binding as llvm

from lanewise.codegen.function import Module
from lanewise.targets import Target, host_target

LLVM_VERSION = ".".join(map(str, llvm.llvm_version_info))
_LOADS_PER_LINKER = 256

# A fork must not catch another thread inside LLVM, whose locks the child would inherit held.
llvm_lock = threading.RLock()
os.register_at_fork(before=llvm_lock.acquire, after_in_parent=llvm_lock.release, after_in_child=llvm_lock.release)


class _Passes(llvm.ModulePassManager):  # type: ignore[misc]
    # llvmlite's own class inherits a disposer that does nothing, and so leaks.
    _dispose = llvm.newpassmanagers.NewPassManager._dispose


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(target.family.triple).create_target_machine(
        cpu=target.family.cpu,
        features=target.llvm_features,
        reloc="pic",
        codemodel="small",
        abiname=target.family.abi,
    )
    machine.set_asm_verbosity(True)
    return machine


@contextmanager
def _optimised(module: Module) -> Iterator[tuple[Any, Any]]:
    text = str(module)
    with llvm_lock, llvm.create_context() as context, llvm.parse_assembly(text, context) as parsed:
        machine = _machine(module.target)
        parsed.triple, parsed.data_layout = machine.triple, str(machine.target_data)
        parsed.verify()
        # Generators unroll and tile for themselves, so further passes would only cost time.
        with _Passes() as passes, llvm.PipelineTuningOptions(0) as options:
            passes.add_sroa_pass()
            passes.add_dead_code_elimination_pass()
            with llvm.PassBuilder(machine, options) as builder:
                passes.run(parsed, builder)
        yield machine, parsed


def compile_object(module: Module) -> bytes:
    with _optimised(module) as (machine, parsed):
        return bytes(machine.emit_object(parsed))


def compile_assembly(module: Module) -> str:
    with _optimised(module) as (machine, parsed):
        return str(machine.emit_assembly(parsed))


_load_numbers = itertools.count()
_unused: list[tuple[Any, Any]] = []


@functools.lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """A linker keeps a little of all that it ever loaded, so each is replaced in time."""
    return llvm.create_lljit_compiler(_machine(host_target()), use_jit_link=True, suppress_errors=True)


class Library:
    """Loaded code. Its addresses are valid while this object lives."""

    def __init__(self, image: bytes, exports: Sequence[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        self._unload: Any = None
        with llvm_lock:
            while _unused:
                _unused[-1][0].close()
                _unused.pop()
            number = next(_load_numbers)
            linker = _linker(number // _LOADS_PER_LINKER)
            tracker = builder.link(linker, f"library{number}")
        self.addresses: dict[str, int] = {name: tracker[name] for name in exports}
        self._unload = functools.partial(_unused.append, (tracker, linker))

    def __del__(self) -> None:
        # A finaliser may run in any thread at any time, so the next load does the work, under the lock.
        if self._unload:
            self._unload()
