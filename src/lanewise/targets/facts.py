"""What planners and the code generator may know about a CPU."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from lanewise.core.dtypes import WORD, DType


class FloatMode(NamedTuple):
    """Intrinsics that read and write how floats round."""

    read: str
    write: str
    bits: int
    """Of the value that they pass, or 0 if it goes through a pointer."""


class Family(NamedTuple):
    """What the targets of one architecture share."""

    architecture: str
    """As Linux, qemu and LLVM spell it."""
    cpu: str
    features: tuple[str, ...]
    """What every CPU of the family has."""
    float_mode: FloatMode
    abi: str = ""
    is_alignment_free: bool = True
    """An element may lie at any address, and is read there about as fast."""
    has_streaming_stores: bool = False
    spin_hint: tuple[str, tuple[int, ...]] | None = None
    """The intrinsic, with its arguments, that a spin loop should execute."""

    @property
    def triple(self) -> str:
        return f"{self.architecture}-unknown-linux-gnu"


class Probe(NamedTuple):
    """Machine code for `uint64_t probe(void)`. A CPU passes if it gives all of `bits`, and `least` or more."""

    code: bytes
    bits: int = 0
    least: int = 0


class WordProduct(NamedTuple):
    """An instruction that multiplies the narrow elements of each 32-bit lane in pairs, and sums the products."""

    a: DType
    b: DType
    intrinsic: str | None
    """None if a word is one element, and a widening multiply-add serves."""
    accumulates: bool = True
    operand_bits: int = 0
    """Of the elements that the intrinsic is declared with, if they are not those of `a`."""

    @property
    def group(self) -> int:
        return 32 // self.a.bits if self.intrinsic else 1

    @property
    def word(self) -> DType:
        return WORD if self.intrinsic else self.a.as_bits


@dataclass(frozen=True)
class Target:
    name: str
    family: Family
    features: tuple[str, ...]
    vector_bits: int
    registers: int
    """Vectors of `vector_bits` that can be live at once."""
    address_registers: int
    """Pointers that an inner loop can keep live, beside its counter."""
    tile_vectors: int
    """The widest useful register tile of a product, in vectors."""
    qemu_cpu: str | None
    """The CPU model that emulates this target and nothing newer."""
    capability_bits: int = 0
    """What Linux must report in AT_HWCAP."""
    probes: tuple[Probe, ...] = ()
    """In an order in which each is safe to run once those before it have passed."""
    extensions: tuple[str, ...] = ()
    """Those of its features that its name does not promise."""
    tuning: tuple[str, ...] = ()
    """LLVM features that steer instruction choice, and that a CPU need not report."""
    product_temporaries: int = 1
    """Registers that a multiply-add by a scalar from memory needs beside its vector operands."""
    unroll: int = 1
    """How many steps of a product's inner loop it takes to hide the loop's own instructions."""
    interleaved_vectors: int = 1
    """How many should go through a math function side by side, to hide the latency of its polynomials."""
    cheap_masks: bool = False
    """A load under a run-time mask is one instruction."""
    free_masks: bool = False
    """...and costs no more than a plain one, so edges need no code of their own."""
    vector_length: bool = False
    """Instructions take a lane count, memory accesses take a stride, and reductions are instructions."""
    nan_in_maximum: Literal["wins", "loses", "depends on order"] = "depends on order"
    """What the maximum instruction does with a NaN."""
    converts_half: bool = False
    """Instructions convert between float32 and float16."""
    bfloat16_rounder: str | None = None
    """The intrinsic that converts a vector of float32 to bfloat16. It flushes subnormal numbers."""
    real_bits: int = 32
    """Of the floats that kernels compute in. A planner sets it for each call."""
    lane_bits: int = 32
    """Of the sums that kernels keep in registers, which is likewise set for each call."""
    prefetch: bool = True

    @property
    def full_name(self) -> str:
        return "+".join([self.name, *self.extensions])

    @property
    def llvm_features(self) -> str:
        return ",".join(f"+{name}" for name in (*self.family.features, *self.features, *self.tuning))

    @property
    def lanes(self) -> int:
        return self.vector_bits // self.lane_bits
