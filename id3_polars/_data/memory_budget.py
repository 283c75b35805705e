"""Dividing `memory_limit` between the stored blocks, the current block and the count tables."""

import re
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Self

lazy import psutil

from id3_polars._core.errors import OptionError
from id3_polars._core.tuning import TUNING

_SIZE_PATTERN = re.compile(
    r"\s*(?P<number>\d+(?:\.\d+)?)\s*(?:(?P<prefix>[kmgt])(?P<binary>i)?)?b?\s*", re.IGNORECASE
)
_PROCESS_CGROUP_FILE = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")
#: The names of the files that hold a limit and the usage.
_CGROUP_MEMORY_FILES = [
    ("memory.max", "memory.current"),  # cgroup v2
    ("memory.high", "memory.current"),  # cgroup v2
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),  # cgroup v1
]


@dataclass(frozen=True)
class MemoryBudget:
    resident_bytes: int  #: blocks beyond this total are spilled to disk
    block_bytes: int  #: processing a block takes several times its size
    max_count_table_rows: (
        int  #: rows of one count table; scoring takes a few hundred bytes for each
    )

    @classmethod
    def from_limit(cls, memory_limit: int | str | None) -> Self:
        """Divide `memory_limit`, which defaults to half of the available memory."""
        limit = _get_available_bytes() // 2 if memory_limit is None else _parse_size(memory_limit)
        return cls(
            resident_bytes=limit // 5,
            block_bytes=_clamp_value(limit // 16, *TUNING.block_bytes_range),
            max_count_table_rows=_clamp_value(limit // 1500, *TUNING.count_rows_range),
        )


def _clamp_value(value: int, minimum: int, maximum: int) -> int:
    return min(max(value, minimum), maximum)


def _parse_size(memory_limit: int | str) -> int:
    match = _SIZE_PATTERN.fullmatch(str(memory_limit))
    if not match or not float(match["number"]):
        raise OptionError(
            'memory_limit must be a positive number of bytes or a size such as "2GB", '
            f"not {memory_limit!r}"
        )
    base = 1024 if match["binary"] else 1000
    exponent = " kmgt".index((match["prefix"] or " ").lower())
    return int(float(match["number"]) * base**exponent)


def _get_available_bytes() -> int:
    available_bytes = psutil.virtual_memory().available
    for directory, file_names in product(_list_cgroup_directories(), _CGROUP_MEMORY_FILES):
        try:
            limit, usage = (int((directory / name).read_text()) for name in file_names)
        except OSError, ValueError:  # the cgroup does not exist, or has no limit
            continue
        # The usage includes page cache, which the kernel reclaims, so count on a quarter at least.
        available_bytes = min(available_bytes, max(limit - usage, limit // 4))
    return available_bytes


def _list_cgroup_directories() -> list[Path]:
    """List this process's memory cgroup and its ancestors, which Slurm and systemd may limit."""
    try:
        lines = _PROCESS_CGROUP_FILE.read_text().splitlines()
    except OSError:  # not Linux
        return []
    directories = []
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            cgroup = Path(name.lstrip("/"))
            directories += [_CGROUP_ROOT / controllers / path for path in (cgroup, *cgroup.parents)]
    return directories
