"""The cores and memory that this process may use.

Batch systems and systemd set their limits on a cgroup above the process's own, where Dask does not look.
"""

import math
from collections.abc import Iterator
from pathlib import Path

import psutil

THIS_PROCESS = Path("/proc/self")
MEMORY_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")  # of cgroups v2, v2 and v1


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").split()
    except OSError:
        return []


def _cgroups(process: Path, controller: str) -> Iterator[Path]:
    """The folder of each cgroup that holds the process, from its own up to the top, in either version."""
    try:
        memberships, mounts = ((process / name).read_text(errors="surrogateescape") for name in ("cgroup", "mountinfo"))
    except OSError:
        return
    groups = {}
    for line in memberships.splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = Path(path)
    for line in mounts.splitlines():
        fields = line.split(" ")
        root, top, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1].split(",")
        if kind == "cgroup2" or controller in options:
            group = groups.get(kind)
            if group is not None and group.is_relative_to(root):  # a container mounts only its own part
                own = group.relative_to(root)
                yield from (top / folder for folder in (own, *own.parents))


def usable_memory(process: Path = THIS_PROCESS) -> int:
    """In bytes."""
    limits = [word for group in _cgroups(process, "memory") for name in MEMORY_FILES for word in _words(group / name)]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


def usable_cores(process: Path = THIS_PROCESS) -> int:
    from dask.system import CPU_COUNT  # which heeds the affinity mask

    cores = CPU_COUNT
    for group in _cgroups(process, "cpu"):
        share = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(share) == 2 and share[0].isdigit():  # no limit is "max" or -1
            cores = min(cores, math.ceil(int(share[0]) / int(share[1])))
    return cores
