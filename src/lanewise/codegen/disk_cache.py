"""Object files on disk. The cache is disposable: any entry may be missing or damaged, and any write may fail."""

import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from lanewise.codegen.compiler import LLVM_VERSION

LIMIT_BYTES = 64 * 2**20
_SUFFIX = ".lwkernel"
_DIGEST_BYTES = 32
_WRITES_PER_TRIM = 64


def directory() -> Path:
    try:
        return Path(os.environ.get("LANEWISE_CACHE_DIR") or platformdirs.user_cache_dir("lanewise")).expanduser()
    except RuntimeError:  # the user has no home, as in many containers
        return Path(os.devnull)


@functools.cache
def _generator_digest() -> bytes:
    """Changes with every file that can change generated code."""
    digest, package = hashlib.sha256(LLVM_VERSION.encode()), Path(__file__).parent.parent
    for layer in ("core", "targets", "codegen", "runtime", "kernels"):
        for path in sorted((package / layer).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.digest()


def fetch(description: str, build: Callable[[], bytes]) -> bytes:
    """The object file that `description` identifies, from the disk or else from `build`."""
    key = hashlib.sha256(_generator_digest() + description.encode()).digest()
    path = directory() / (key.hex() + _SUFFIX)
    with suppress(OSError), path.open("rb") as file:
        checksum, image = file.read(_DIGEST_BYTES), file.read()
        # The entry will be executed, so it must be this user's own.
        if os.fstat(file.fileno()).st_uid == os.geteuid() and checksum == hashlib.sha256(key + image).digest():
            with suppress(OSError):
                os.utime(path)
            return image
    image = build()
    with suppress(OSError):
        _write(path, hashlib.sha256(key + image).digest() + image)
        if key[0] % _WRITES_PER_TRIM == 0:  # listing the folder is slow, and no process sees every write
            trim(LIMIT_BYTES * 3 // 4)
    return image


def _write(path: Path, content: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # With the suffix, what a killed process leaves behind is trimmed like any entry.
    descriptor, partial = tempfile.mkstemp(_SUFFIX, "partial-", path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def entries() -> dict[Path, os.stat_result]:
    found = {}
    for path in directory().glob("*" + _SUFFIX):
        with suppress(OSError):  # another process may be trimming
            found[path] = path.stat()
    return found


def trim(keep_bytes: int) -> int:
    """Removes the entries that were used longest ago, and says how many."""
    removed = 0
    for path, status in sorted(entries().items(), key=lambda entry: -entry[1].st_mtime):
        keep_bytes -= max(status.st_size, 1)
        if keep_bytes < 0:
            path.unlink(missing_ok=True)
            removed += 1
    return removed
