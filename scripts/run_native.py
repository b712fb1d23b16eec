"""Runs lanewise as a board would: in Debian sid's riscv64 or arm64 Python, which itself runs under qemu.

usage: python scripts/run_native.py [BOARD]...

Each board leaves .sid/boards/BOARD/python, which takes Python's usual arguments.
"""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from lanewise.runtime.toolchain import zig_command
from lanewise.targets import TARGETS

PROJECT = Path(__file__).resolve().parent.parent
SID = PROJECT / ".sid"
QEMU_PROGRAMS = SID / "qemu/usr/bin"
LIBRARIES = "click hypothesis llvmlite ml-dtypes numpy platformdirs pytest rich threadpoolctl".split()
# The other files import libraries that the boards lack.
QUICK_FILES = [f"tests/{path.name}" for path in PROJECT.glob("tests/test_*.py") if "mark.quick" in path.read_text()]
DEBIAN_ARCHITECTURES = {"riscv64": "riscv64", "aarch64": "arm64"}


class Board(NamedTuple):
    target: str
    """What lanewise must detect."""
    present: tuple[str, ...] = ()
    """Optional extensions that the CPU has."""
    absent: tuple[str, ...] = ()

    @property
    def qemu_cpu(self) -> str:
        switches = [*(f"{name}=true" for name in self.present), *(f"{name}=false" for name in self.absent)]
        return ",".join([str(TARGETS[self.target].qemu_cpu), *switches])


BOARDS = {
    board.target: board
    for board in (
        Board("rvv128", present=("zba", "zbb")),
        Board("rvv256", present=("zba", "zbb")),
        Board("rv64", absent=("zba", "zbb")),
        Board("neon"),
    )
}


def fetched(name: str, architecture: str, *packages: str) -> Path:
    folder = SID / name
    if not folder.exists():
        print(f"Fetching Debian sid's {name} packages into {folder}", flush=True)
        if subprocess.call([PROJECT / "scripts/fetch-sid", folder, architecture, *packages]):
            sys.exit(f"could not fetch {name}")
    return folder


def write_python(board: Board) -> Path:
    """A script that stands for the board's interpreter, even as `sys.executable`, so that tests can start it."""
    architecture = TARGETS[board.target].family.architecture
    root = fetched(architecture, DEBIAN_ARCHITECTURES[architecture], *(f"python3-{name}" for name in LIBRARIES))
    folder = SID / "boards" / board.target
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)

    # The board emulates the targets that it cannot run, for which it borrows this machine's qemu and linker.
    for borrowed in (Path(zig_command()[0]).parent, *QEMU_PROGRAMS.iterdir()):
        (folder / borrowed.name).symlink_to(borrowed)

    libraries = root / f"usr/lib/{architecture}-linux-gnu"
    command = [
        *(str(QEMU_PROGRAMS / f"qemu-{architecture}"), "-cpu", board.qemu_cpu, "-L", str(root)),
        *("-E", f"PYTHONHOME={root}/usr", "-E", f"LD_LIBRARY_PATH={libraries}/blas:{libraries}/lapack"),
        *("-0", str(folder / "python"), str(root / "usr/bin/python3")),
    ]
    python = folder / "python"
    python.write_text(
        "#!/bin/sh\n"
        f"export PYTHONPATH={shlex.quote(f'{PROJECT}/src:{folder}')}${{PYTHONPATH:+:$PYTHONPATH}}\n"
        f'exec {shlex.join(command)} "$@"\n'
    )
    python.chmod(0o755)
    return python


def passes(title: str, python: Path | str, *arguments: str, **environment: str) -> bool:
    print(f"\n== {title}: python {shlex.join(arguments)}", flush=True)
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("LANEWISE_")}
    environment = {**inherited, "LANEWISE_CACHE_DIR": str(SID / "cache"), **environment}
    return subprocess.call([python, *arguments], cwd=PROJECT, env=environment) == 0


def board_passes(board: Board) -> bool:
    python, pytest = write_python(board), ("-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider")
    expected = {"EXPECTED_TARGET": board.target, "EXPECTED_EXTENSIONS": " ".join(board.present)}
    commands = (
        ("-m", "lanewise", "info"),
        (*pytest, "scripts/board_checks.py"),
        (*pytest, "-m", "quick", *QUICK_FILES),
    )
    outcomes = [passes(board.target, python, *command, **expected) for command in commands]
    return all(outcomes)


def main(names: list[str]) -> int:
    if not set(names) <= set(BOARDS):
        sys.exit(f"{__doc__}\nThe boards are {', '.join(BOARDS)}.")
    if not shutil.which("dpkg"):
        sys.exit("This needs a Debian system, or a Debian container")
    fetched("qemu", subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(), "qemu-user")
    outcomes = {name: board_passes(BOARDS[name]) for name in names or BOARDS}
    print("", *(f"{name}: {'passed' if passed else 'FAILED'}" for name, passed in outcomes.items()), sep="\n")
    return int(not all(outcomes.values()))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
