"""The known targets, each family from narrowest to widest."""

import struct
from dataclasses import replace
from typing import NamedTuple

from lanewise.core.dtypes import BFLOAT16, INT8, INT16, UINT8
from lanewise.targets.facts import Family, FloatMode, Probe, Target, WordProduct

X86 = Family(
    architecture="x86_64",
    cpu="x86-64",
    features=("sse2",),
    float_mode=FloatMode("llvm.x86.sse.stmxcsr", "llvm.x86.sse.ldmxcsr", 0),
    has_streaming_stores=True,
    spin_hint=("llvm.x86.sse2.pause", ()),
)
ARM = Family(
    architecture="aarch64",
    cpu="generic",
    features=("neon",),
    float_mode=FloatMode("llvm.aarch64.get.fpcr", "llvm.aarch64.set.fpcr", 64),
    spin_hint=("llvm.aarch64.hint", (1,)),
)
RISCV = Family(
    architecture="riscv64",
    cpu="generic-rv64",
    features=("m", "a", "f", "d", "c"),
    float_mode=FloatMode("llvm.get.rounding", "llvm.set.rounding", 32),
    abi="lp64d",
    is_alignment_free=False,
)


def _bits(*positions: int) -> int:
    return sum(1 << position for position in positions)


def _cpuid(leaf: int, register: str, *positions: int, subleaf: int = 0) -> Probe:
    load_leaf = struct.pack("<BIBI", 0xB8, leaf, 0xB9, subleaf)
    result = {"eax": "", "ebx": "89d8", "ecx": "89c8"}[register]
    # push rbx; mov eax, leaf; mov ecx, subleaf; cpuid; mov eax, register; pop rbx; ret
    return Probe(b"\x53" + load_leaf + bytes.fromhex(f"0fa2 {result} 5b c3"), _bits(*positions))


def _saved_registers(*positions: int) -> Probe:
    return Probe(bytes.fromhex("31c9 0f01d0 c3"), _bits(*positions))  # xor ecx, ecx; xgetbv; ret


_SSE4 = Target(
    name="sse4",
    family=X86,
    features=("sse4.2", "popcnt"),
    vector_bits=128,
    registers=16,
    address_registers=12,
    tile_vectors=2,
    qemu_cpu="Nehalem",
    probes=(_cpuid(1, "ecx", 19, 20, 23),),
    product_temporaries=2,  # no fused multiply-add
)
_AVX2 = replace(
    _SSE4,
    name="avx2",
    features=(*_SSE4.features, "avx2", "fma", "f16c", "bmi", "bmi2"),
    tuning=("fast-variable-crosslane-shuffle", "fast-variable-perlane-shuffle"),
    vector_bits=256,
    qemu_cpu="Haswell,check=off",
    probes=(*_SSE4.probes, _cpuid(1, "ecx", 12, 27, 28, 29), _saved_registers(1, 2), _cpuid(7, "ebx", 3, 5, 8)),
    product_temporaries=1,
    interleaved_vectors=6,
    cheap_masks=True,
    converts_half=True,
)
_AVX512 = replace(
    _AVX2,
    name="avx512",
    features=(*_AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl"),
    vector_bits=512,
    registers=32,
    tile_vectors=4,
    qemu_cpu=None,
    probes=(*_AVX2.probes, _saved_registers(5, 6, 7), _cpuid(7, "ebx", 16, 17, 30, 31)),
    interleaved_vectors=1,
    free_masks=True,
)
_NEON = Target(
    name="neon",
    family=ARM,
    features=(),
    vector_bits=128,
    registers=32,
    address_registers=24,
    tile_vectors=4,
    qemu_cpu="cortex-a53",
    product_temporaries=2,
    nan_in_maximum="wins",
    converts_half=True,
)
_RV64 = Target(
    name="rv64",  # no vector unit: LLVM makes four scalars of each vector
    family=RISCV,
    features=(),
    vector_bits=128,
    registers=7,
    address_registers=24,
    tile_vectors=1,
    qemu_cpu="rv64,v=false",
    product_temporaries=0,
    nan_in_maximum="loses",
    prefetch=False,
)


def _rvv(vlen: int) -> Target:
    """One vector is a group of four registers. The group that holds the mask register is left out."""
    return replace(
        _RV64,
        name=f"rvv{vlen}",
        features=("v", f"zvl{vlen}b"),
        vector_bits=4 * vlen,
        # Lanes that an instruction leaves unspecified are filled with ones, as real hardware may fill them.
        qemu_cpu=f"rv64,v=true,vlen={vlen},elen=64,vext_spec=v1.0,rvv_ta_all_1s=true,rvv_ma_all_1s=true",
        capability_bits=_bits(ord("v") - ord("a")),
        # vsetvli a0, zero, e8, m1, ta, ma; ret. It gives VLEN in bytes, or 0 on the drafts, which lack ta and ma.
        probes=(Probe(struct.pack("<2I", 0x0C007557, 0x00008067), least=vlen // 8),),
        unroll=8,
        cheap_masks=True,
        vector_length=True,
    )


TARGETS = {target.name: target for target in (_SSE4, _AVX2, _AVX512, _NEON, _RV64, *map(_rvv, (128, 256, 512, 1024)))}


class _Extension(NamedTuple):
    targets: tuple[str, ...]
    qemu_cpu: str | None
    """A format, which is given the target's own."""
    probe: Probe | None = None
    capability_bits: int = 0


def _hwprobe(position: int) -> Probe:
    """Linux's riscv_hwprobe, for key 4. A kernel without it leaves the value 0."""
    # sp -= 16; sp[0], sp[1] = 4, 0; a0..a4 = sp, 1, 0, 0, 0; a7 = 258; ecall; a0 = sp[1]; sp += 16; ret
    words = "ff010113 00400293 00513023 00013423 00010513 00100593 00000613 00000693 00000713 10200893 00000073"
    words += " 00813503 01010113 00008067"
    return Probe(b"".join(bytes.fromhex(word)[::-1] for word in words.split()), _bits(position))


_RVV = tuple(name for name in TARGETS if name.startswith("rvv"))
_EXTENSIONS = {
    "avxvnni": _Extension(("avx2",), None, _cpuid(7, "eax", 4, subleaf=1)),
    "avx512vnni": _Extension(("avx512",), None, _cpuid(7, "ecx", 11)),
    "avx512bf16": _Extension(("avx512",), None, _cpuid(7, "eax", 5, subleaf=1)),
    "dotprod": _Extension(("neon",), "cortex-a76", capability_bits=_bits(20)),
    "zba": _Extension(("rv64", *_RVV), "{},zba=true", _hwprobe(3)),
    "zbb": _Extension(("rv64", *_RVV), "{},zbb=true", _hwprobe(4)),
    "zvfh": _Extension(_RVV, "{},zfh=true,zvfh=true", _hwprobe(30)),
}


def extensions_of(target: Target) -> list[str]:
    """What a name may add after a plus sign. Code for this very CPU uses all that it has."""
    return [name for name, extension in _EXTENSIONS.items() if target.name in extension.targets]


def extended(target: Target, name: str) -> Target:
    _, qemu_cpu, probe, capability_bits = _EXTENSIONS[name]
    return replace(
        target,
        features=(*target.features, name),
        extensions=(*target.extensions, name),
        qemu_cpu=qemu_cpu and qemu_cpu.format(target.qemu_cpu),
        capability_bits=target.capability_bits | capability_bits,
        probes=(*target.probes, *filter(None, [probe])),
        converts_half=target.converts_half or name == "zvfh",
        bfloat16_rounder="llvm.x86.avx512bf16.cvtneps2bf16.512" if name == "avx512bf16" else target.bfloat16_rounder,
    )


def as_qemu_7_spells(cpu: str) -> str:
    return cpu.replace("zfh=true,zvfh=true", "Zfh=true")


def word_products(target: Target) -> list[WordProduct]:
    """From fastest to slowest."""
    bits, features = target.vector_bits, target.features
    products = []
    if "avx512bf16" in features:
        products.append(WordProduct(BFLOAT16, BFLOAT16, f"llvm.x86.avx512bf16.dpbf16ps.{bits}"))
    if "avx512vnni" in features or "avxvnni" in features:
        products.append(WordProduct(UINT8, INT8, f"llvm.x86.avx512.vpdpbusd.{bits}", operand_bits=32))
        products.append(WordProduct(INT16, INT16, f"llvm.x86.avx512.vpdpwssd.{bits}", operand_bits=32))
    if "dotprod" in features:
        products.append(WordProduct(INT8, INT8, "llvm.aarch64.neon.sdot.v4i32.v16i8"))
    if target.family == X86:  # the byte form of this instruction saturates
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        products.append(WordProduct(INT16, INT16, f"llvm.x86.{name}", accumulates=False))
    return [*products, WordProduct(INT16, INT16, None)]


def baseline_of(target: Target) -> Target:
    """What every CPU of the family can run, for the code around the kernels."""
    first = next(each for each in TARGETS.values() if each.family == target.family)
    return replace(first, name=target.family.architecture, features=())
