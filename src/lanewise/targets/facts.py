"""What planners and the code generator may know about a CPU."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Target:
    name: str
    triple: str
    cpu: str
    features: tuple[str, ...]
    vector_bits: int
    registers: int
    """Vectors of `vector_bits` that can be live at once."""
    address_registers: int
    """Pointers that an inner loop can keep live, beside its counter."""
    tile_vectors: int
    """The widest useful register tile of a product, in vectors."""
    abi: str = ""
    tuning: tuple[str, ...] = ()
    """LLVM features that steer instruction choice, and that a CPU need not report."""
    product_temporaries: int = 1
    """Registers that a multiply-add by a scalar from memory needs beside its vector operands."""
    unroll: int = 1
    """How many steps of a product's inner loop it takes to hide the loop's own instructions."""
    cheap_masks: bool = False
    """A load under a run-time mask is one instruction."""
    free_masks: bool = False
    """...and costs no more than a plain one, so edges need no code of their own."""
    vector_length: bool = False
    """Instructions take a lane count, memory accesses take a stride, and reductions are instructions."""
    native_maximum: bool = False
    """The vector maximum instruction propagates NaN."""
    prefetch: bool = True
    spin_hint: tuple[str, tuple[int, ...]] | None = None
    """The intrinsic, with its arguments, that a spin loop should execute."""
    float_mode: tuple[str, str] | None = None
    """Intrinsics that save and restore the floating-point mode through a pointer."""

    @property
    def lanes(self) -> int:
        """32-bit elements in a vector."""
        return self.vector_bits // 32
