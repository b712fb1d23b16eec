"""The kernel cache on disk."""

from typing import Any

from lanewise.codegen import disk_cache


def cache_info() -> dict[str, Any]:
    entries = disk_cache.entries()
    return {
        "directory": str(disk_cache.directory()),
        "entries": len(entries),
        "bytes": sum(status.st_size for status in entries.values()),
        "limit": disk_cache.LIMIT_BYTES,
    }


def clear_cache() -> int:
    """Removes every kernel, and nothing else in the folder. Says how many there were."""
    return disk_cache.trim(0)
