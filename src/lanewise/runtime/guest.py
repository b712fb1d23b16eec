"""Generates the program that runs under qemu. It maps memory and runs plans, as its standard input asks."""

import mmap

from lanewise.codegen.function import Module
from lanewise.codegen.memory import Pointer
from lanewise.codegen.types import ADDRESS, I32, I64
from lanewise.runtime.pool import define_pool, pool_bytes
from lanewise.targets import Target

MAP, UNMAP, RUN = range(3)
"""Each request is one of these and six more words. The arguments are those of mmap, munmap or (plan, arguments)."""

REQUEST_WORDS = 7
PRIVATE_ZEROS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS


def guest_program(target: Target) -> Module:
    module = Module(target, ["main"])
    define_pool(module)
    k = module.function("main", [], I32)
    request, answer = Pointer(k.stack(I64, REQUEST_WORDS), I64), Pointer(k.stack(I64), I64)
    # Unlike calloc, this leaves no loop of zeroing for each count's log to list.
    private = (k.constant(word, I32) for word in (mmap.PROT_READ | mmap.PROT_WRITE, PRIVATE_ZEROS, -1))
    pool = k.call("mmap", I64, k.constant(0, ADDRESS), k.constant(pool_bytes(), I64), *private, k.constant(0, I64))
    scratch = k.stack(I64)
    Pointer(scratch, I64)[0] = 0
    standard_input, standard_output, size = k.constant(0, I32), k.constant(1, I32), k.constant(8 * REQUEST_WORDS, I64)
    for _ in k.repeat(lambda: k.call("read", I64, standard_input, request.address, size) == size):
        address = request[1].to(ADDRESS)
        for kind in k.switch(request[0], (MAP, UNMAP, RUN)):
            if kind == MAP:
                options = (request[index].to(I32) for index in (3, 4, 5))
                answer[0] = k.call("mmap", I64, address, request[2], *options, request[6])
            elif kind == UNMAP:
                answer[0] = k.call("munmap", I32, address, request[2]).to(I64)
            else:
                answer[0] = k.call("run_plan", I64, pool.to(ADDRESS), address, request[2].to(ADDRESS), scratch)
        k.call("write", I64, standard_output, answer.address, k.constant(8, I64))
    k.leave(0)
    return module
