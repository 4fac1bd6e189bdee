"""How much memory this process may use, without the slow import of `distributed`."""

import contextlib
import functools
from collections.abc import Iterator
from pathlib import Path

import psutil

LIMIT_FILES = "memory.max", "memory.high", "memory.limit_in_bytes"  # The last is cgroup v1's.


@functools.cache
def machine_memory(process: Path = Path("/proc/self")) -> int:
    """The machine's memory, or the lowest limit of the cgroups that hold the process."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroups(process):
        for name in LIMIT_FILES:
            with contextlib.suppress(OSError, ValueError):  # It is absent, or says "max".
                limits.append(int((folder / name).read_text()))
    return int(min(limits))


def _cgroups(process: Path) -> Iterator[Path]:
    """The process's memory cgroup and those above it: Slurm limits the job, not the task."""
    try:
        groups, mounts = (
            (process / name).read_text(errors="surrogateescape").splitlines()
            for name in ("cgroup", "mountinfo")
        )
    except OSError:  # Only Linux has them.
        return
    for _, controllers, group in (line.split(":", 2) for line in groups):
        if controllers and "memory" not in controllers.split(","):
            continue
        kind = "cgroup" if controllers else "cgroup2"
        for root, mounted_at in (line.split()[3:5] for line in mounts if f" - {kind} " in line):
            for path in (Path(group), *Path(group).parents):
                if path.is_relative_to(root):  # A container may see only its own subtree.
                    yield mounted_at / path.relative_to(root)
