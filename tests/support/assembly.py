"""Reads LLVM's commented assembly. Each pattern has a line for x86, for AArch64 and for RISC-V."""

import re
from collections import defaultdict


def _any_of(*patterns):
    return re.compile("|".join(patterns))


CALL_OR_SYMBOL = _any_of(
    r"^callq?\s|@PLT|@GOT",
    r"^blr?\s|^b\s+[^.\s]|:got:",
    r"^(call|tail|jalr?)\s|%got_pcrel_hi",
)
VECTOR_INSTRUCTION = _any_of(
    r"^\w+(?<!s[sd])\s.*%[xyz]mm",
    r"\bv\d+\.\d+[bhsd]\b|\bq\d+,",
    r"^v\w+\.v",
)
VECTOR_MULTIPLY = _any_of(
    r"^((vfmadd\d+|v?mul)p[sd]|v?pmaddwd|vdpbf16ps|(\{vex\}\s+)?vpdp\w+)\s",
    r"^(f?m(la|ul)|[su]mlal2?|[su]dot)\s+v",
    r"^vf?w?m(acc|add|ul)\w*\.",
)
VECTOR_ARITHMETIC = _any_of(
    VECTOR_MULTIPLY.pattern,
    r"^v?(add|max|cmp\w*)p[sd]\s",
    r"^f(add|max)\s+v",
    r"^(vfw?add|vfmax|vmf[lg]t)\.",
)
VECTOR_SPILL = _any_of(
    r"%[xyz]mm.*\b(16|32|64)-byte (Folded )?(Spill|Reload)",
    r"\bq\d+,.*(Spill|Reload)",
    r"^v[ls]\d+r.*(Spill|Reload)",
)

_LABEL = re.compile(r"^[\w.]+:")
_BLOCK = re.compile(r"^(?:\.L(BB\d+_\d+):|(?:#|//) %bb\.\d+:)")
_MEMBER = re.compile(r"in Loop: Header=(BB\d+_\d+)")


def matching(pattern, lines):
    return [line for line in lines if pattern.search(line)]


def lines_of(assembly):
    return [line.strip() for line in assembly.splitlines()]


def outside_references(lines):
    """Calls and addresses of anything that the assembly does not itself define."""
    defined = {line.partition(":")[0] for line in matching(_LABEL, lines)}
    return [line for line in matching(CALL_OR_SYMBOL, lines) if line.split()[1] not in defined]


def innermost_loops(lines):
    """The lines of each loop that holds no other."""
    owned, innermost, owner = defaultdict(list), [], None
    for line in lines:
        if block := _BLOCK.match(line):
            owner = block[1]
        if member := _MEMBER.search(line):
            owner = member[1]
        if "Inner Loop Header" in line:
            innermost.append(owner)
        owned[owner].append(line)
    return [owned[header] for header in innermost]
