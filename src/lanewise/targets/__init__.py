"""CPU facts as data. The only home of instruction-set names."""

from lanewise.targets.catalog import TARGETS
from lanewise.targets.facts import Target
from lanewise.targets.host import find_target, host_cpu, host_target, runnable_targets

__all__ = ["TARGETS", "Target", "find_target", "host_cpu", "host_target", "runnable_targets"]
