"""CPU facts as data. The only home of instruction-set names."""

from lanewise.targets.catalog import TARGETS, as_qemu_7_spells, baseline_of, word_products
from lanewise.targets.facts import Family, Target, WordProduct
from lanewise.targets.host import AT_HWCAP, host_cpu, host_target, is_emulated, named_target, native_targets

__all__ = [
    "AT_HWCAP",
    "TARGETS",
    "Family",
    "Target",
    "WordProduct",
    "as_qemu_7_spells",
    "baseline_of",
    "host_cpu",
    "host_target",
    "is_emulated",
    "named_target",
    "native_targets",
    "word_products",
]
