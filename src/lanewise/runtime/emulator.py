"""Runs plans for a foreign target in a qemu process, which stays for the next call."""

import atexit
import ctypes
import fcntl
import mmap
import os
import signal
import struct
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen import disk_cache
from lanewise.codegen.compiler import compile_object
from lanewise.codegen.kernel import Source
from lanewise.codegen.loading import KERNELS_IN_MEMORY
from lanewise.runtime import guest, toolchain
from lanewise.runtime.memory import ArrayForm, aligned_zeros
from lanewise.runtime.native import NativeCall
from lanewise.runtime.plan import FIRST_INPUT_SLOT, RESULT_SLOT, Plan
from lanewise.runtime.pool import plan_words
from lanewise.targets import Target, baseline_of

_PAGE = mmap.PAGESIZE
_MAP_FIXED = 0x10


def _pages(size: int) -> int:
    return max(1, -(-size // _PAGE)) * _PAGE


def _kernel_code(source: Source) -> bytes:
    return disk_cache.fetch(f"flat {source}", lambda: toolchain.link_flat(compile_object(source.trace())))


def _guest_executable(target: Target) -> bytes:
    baseline = baseline_of(target)
    return disk_cache.fetch(
        f"guest {baseline}",
        lambda: toolchain.link_program(compile_object(guest.guest_program(baseline)), target.family),
    )


def _memory_file() -> int:
    """Portable builds of Python, such as uv's, lack `os.memfd_create`."""
    close_on_exec = 1
    file: int = ctypes.CDLL(None, use_errno=True).memfd_create(b"lanewise", close_on_exec)
    if file < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return file


def _kill_when_closed(pipe: int, pid: int) -> None:
    """Linux then ends the reader with the last writer, so a busy qemu does not outlive a Python that is killed."""
    fcntl.fcntl(pipe, fcntl.F_SETOWN, pid)
    fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


def copy_elements(destination: NDArray[Any], source: NDArray[Any]) -> None:
    """To or from the guest. What lies between the elements may belong to another thread, and stays behind."""
    np.copyto(destination, source)


class Emulator:
    """Code and arrays reach the guest through files in memory, which both processes map."""

    def __init__(self, target: Target, qemu_options: Sequence[str] = (), shared_files: Sequence[int] = ()) -> None:
        command, executable = toolchain.qemu_command(target), _guest_executable(target)
        self._name = target.name
        # Unlike a CPU, qemu reads the lanes that an x86 masked load leaves out, so there only writes can be guarded.
        self._guard_protection = mmap.PROT_READ if target.cheap_masks and not target.vector_length else 0
        self.kernels: dict[Source, int] = {}
        with ExitStack() as resources:
            program, self._code, self._data = files = [_memory_file() for _ in range(3)]
            lifeline, held_end = os.pipe()
            for file in (*files, lifeline, held_end):
                resources.callback(os.close, file)
            os.write(program, executable)
            self._process = subprocess.Popen(
                [*command, *qemu_options, f"/proc/self/fd/{program}"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                bufsize=0,
                pass_fds=[*files, lifeline, *shared_files],
                start_new_session=True,  # Ctrl-C is for Python to handle
            )
            resources.enter_context(self._process)
            _kill_when_closed(lifeline, self._process.pid)
            self._resources = resources.pop_all()

    def close(self) -> None:
        self._process.kill()
        self._resources.close()

    def run(self, plan: Plan, arrays: Mapping[int, NDArray[Any]]) -> None:
        """Arrays are given by slot. Each keeps its place within a page, and lies between guard pages."""
        functions = [self._load(step.source) for step in plan.steps]
        starts, regions, size = {}, {}, _PAGE
        for slot, array in arrays.items():
            first, end = ArrayForm.of(array).span
            within_page = (array.ctypes.data + first) % _PAGE if array.flags.aligned else 0
            starts[slot], regions[slot] = size + within_page, (size, _pages(within_page + end - first))
            size += regions[slot][1] + _PAGE
        slots = max(arrays) + 1
        stored = sum(len(step.parameters) + 2 * len(step.places) for step in plan.steps)
        table_bytes = _pages(8 * (slots + len(plan_words(plan, functions, len)) + stored))
        written = {RESULT_SLOT, *plan.further_results} & set(arrays)

        with self._shared_memory(size + table_bytes) as (memory, base):
            copies = {slot: _native(array).over(memory, starts[slot]) for slot, array in arrays.items()}
            for slot, copy in copies.items():
                copy_elements(copy, arrays[slot])
                self._map(base, *regions[slot], writable=slot in written)
            table = [0] * slots
            for slot, array in arrays.items():
                table[slot] = base + starts[slot] - ArrayForm.of(array).span[0]

            def place(words: Sequence[int]) -> int:
                table.extend(words)
                return base + size + 8 * (len(table) - len(words))

            plan_address = place(plan_words(plan, functions, place))
            struct.pack_into(f"{len(table)}q", memory, size, *table)
            self._map(base, size, table_bytes, writable=True)
            if self._request(guest.RUN, plan_address, base + size):
                raise MemoryError("the emulated process has too little memory")
            for slot in written:
                copy_elements(arrays[slot], copies[slot])

    @contextmanager
    def _shared_memory(self, size: int) -> Iterator[tuple[mmap.mmap, int]]:
        """Memory here, and the address of as much guarded space in the guest."""
        os.ftruncate(self._data, size)
        base = self._mmap(0, size, self._guard_protection, guest.PRIVATE_ZEROS, -1, 0)
        yield mmap.mmap(self._data, size), base
        self._request(guest.UNMAP, base, size)
        os.ftruncate(self._data, 0)

    def _map(self, base: int, offset: int, size: int, writable: bool) -> None:
        protection = mmap.PROT_READ | mmap.PROT_WRITE * writable
        self._mmap(base + offset, size, protection, mmap.MAP_SHARED | _MAP_FIXED, self._data, offset)

    def _load(self, source: Source) -> int:
        if source not in self.kernels:
            code, offset = _kernel_code(source), _pages(os.fstat(self._code).st_size)
            os.pwrite(self._code, code, offset)
            protection = mmap.PROT_READ | mmap.PROT_EXEC
            self.kernels[source] = self._mmap(0, len(code), protection, mmap.MAP_PRIVATE, self._code, offset)
        return self.kernels[source]

    def _mmap(self, *arguments: int) -> int:
        address = self._request(guest.MAP, *arguments)
        if address == -1:
            raise MemoryError("the emulated process has too little memory")
        return address

    def _request(self, *words: int) -> int:
        assert self._process.stdin and self._process.stdout
        answer = b""
        with suppress(BrokenPipeError):
            self._process.stdin.write(
                struct.pack(f"{guest.REQUEST_WORDS}q", *words, *[0] * (guest.REQUEST_WORDS - len(words)))
            )
            answer = self._process.stdout.read(8)
        if not answer:
            status = self._process.wait()
            cause = signal.strsignal(-status) if status < 0 else f"exit status {status}; it must be 7.2 or later"
            raise RuntimeError(f"qemu stopped while emulating {self._name}: {cause}")
        return int.from_bytes(answer, "little", signed=True)


def _native(array: NDArray[Any]) -> ArrayForm:
    return ArrayForm.of(array)._replace(dtype=array.dtype.newbyteorder("="))


_emulators: dict[str | None, Emulator] = {}
"""By CPU model, since targets of one name may differ in their optional features."""
_lock = threading.Lock()


def _close_all() -> None:
    while _emulators:
        _emulators.popitem()[1].close()


def _disown_all() -> None:
    """A forked child starts its own. Closing them here kills nothing, as they are not its children."""
    global _lock
    _lock = threading.Lock()
    _close_all()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_disown_all)


def _run(target: Target, plan: Plan, arrays: Mapping[int, NDArray[Any]]) -> None:
    with _lock, ExitStack() as on_failure:
        # An emulator that was interrupted is in an unknown state, so it is kept only after a whole run.
        emulator = _emulators.pop(target.qemu_cpu) if target.qemu_cpu in _emulators else Emulator(target)
        on_failure.callback(emulator.close)
        emulator.run(plan, arrays)
        if len(emulator.kernels) < KERNELS_IN_MEMORY:
            _emulators[target.qemu_cpu] = emulator
            on_failure.pop_all()


runner: ContextVar[Callable[[Target, Plan, Mapping[int, NDArray[Any]]], None]] = ContextVar("runner", default=_run)
"""What runs an emulated call in this context."""


def bind(plan: Plan, target: Target, result: ArrayForm, constants: Sequence[NDArray[Any]]) -> NativeCall:
    """Unlike a native call, this one trusts that its arguments are those that the plan is for."""
    slots = plan.slots

    def call(_: object, out: NDArray[Any] | None, *inputs: NDArray[Any]) -> NDArray[Any]:
        used = {slot: a for slot, a in enumerate([*inputs, *constants], FIRST_INPUT_SLOT) if slot in slots}
        written = result.over(aligned_zeros(result.span[1]), 0) if out is None else out
        runner.get()(target, plan, {RESULT_SLOT: written, **used})
        return written

    return call
