"""Asks llvm-mca how many cycles an RVV loop takes on a model of a core. The models have no caches."""

import functools
import json
import os
import shutil
import subprocess

from lanewise.targets import Target

CORES = {"sifive-p670": 128, "spacemit-x60": 256}
"""Each with its VLEN."""

HOW_TO_GET = (
    "Modelled cycles need llvm-mca 22 or later. Install Debian's llvm-22, or conda-forge's llvm-tools with\n"
    "`micromamba create --prefix .peers/llvm --channel conda-forge llvm-tools=22`, or name the program in LLVM_MCA."
)
_CANDIDATES = (".peers/llvm/bin/llvm-mca", "llvm-mca-22", "llvm-mca")
_ITERATIONS = 1000  # so that filling the pipeline does not count


@functools.cache
def find_mca() -> tuple[str, str] | None:
    """The program and its version. The models change with the version, and the figures in the docs are from 22."""
    for name in [os.environ["LLVM_MCA"]] if "LLVM_MCA" in os.environ else _CANDIDATES:
        if program := shutil.which(name):
            version = subprocess.check_output([program, "--version"], text=True).partition("LLVM version")[2].split()
            if version and int(version[0].partition(".")[0]) >= 22:
                return program, version[0]
    return None


def cycles_per_iteration(program: str, core: str, target: Target, loop: list[str]) -> float:
    # The vsetvli that governs a loop lies before it, so comments tell the model what it set.
    lmul = target.vector_bits // CORES[core]
    source = "\n".join([f"# LLVM-MCA-RISCV-LMUL M{lmul}", "# LLVM-MCA-RISCV-SEW E32", *loop, ""])
    options = [f"-mtriple={target.family.triple}", f"-mcpu={core}", f"-iterations={_ITERATIONS}", "-json"]
    report = json.loads(subprocess.check_output([program, *options], input=source, text=True))
    return float(report["CodeRegions"][0]["SummaryView"]["TotalCycles"]) / _ITERATIONS
