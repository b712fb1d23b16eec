"""The known targets, each family from narrowest to widest."""

from __future__ import annotations

from dataclasses import replace

from lanewise.targets.facts import Target

_SSE4 = Target(
    name="sse4",
    triple="x86_64-unknown-linux-gnu",
    cpu="x86-64",
    features=("sse4.2", "popcnt"),
    vector_bits=128,
    registers=16,
    address_registers=12,
    tile_vectors=2,
    product_temporaries=2,  # no fused multiply-add
    spin_hint=("llvm.x86.sse2.pause", ()),
    float_mode=("llvm.x86.sse.stmxcsr", "llvm.x86.sse.ldmxcsr"),
)
_AVX2 = replace(
    _SSE4,
    name="avx2",
    features=(*_SSE4.features, "avx2", "fma", "f16c", "bmi", "bmi2"),
    tuning=("fast-variable-crosslane-shuffle", "fast-variable-perlane-shuffle"),
    vector_bits=256,
    product_temporaries=1,
    cheap_masks=True,
)
_AVX512 = replace(
    _AVX2,
    name="avx512",
    features=(*_AVX2.features, "avx512f", "avx512bw", "avx512dq", "avx512vl", "prfchw"),
    vector_bits=512,
    registers=32,
    tile_vectors=4,
    free_masks=True,
)
_NEON = Target(
    name="neon",
    triple="aarch64-unknown-linux-gnu",
    cpu="generic",
    features=("neon",),
    vector_bits=128,
    registers=32,
    address_registers=24,
    tile_vectors=4,
    product_temporaries=2,
    native_maximum=True,
)


def _rvv(vlen: int) -> Target:
    """One vector is a group of four registers. The group that holds the mask register is left out."""
    return Target(
        name=f"rvv{vlen}",
        triple="riscv64-unknown-linux-gnu",
        cpu="generic-rv64",
        features=("m", "a", "f", "d", "c", "v", f"zvl{vlen}b"),
        abi="lp64d",
        vector_bits=4 * vlen,
        registers=7,
        address_registers=24,
        tile_vectors=1,
        product_temporaries=0,
        unroll=4,
        cheap_masks=True,
        vector_length=True,
        prefetch=False,
    )


TARGETS = {target.name: target for target in (_SSE4, _AVX2, _AVX512, _NEON, _rvv(128))}
