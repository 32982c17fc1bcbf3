"""What this process has to work with: free memory, and perhaps a cluster."""

import sys
from collections.abc import Iterator
from pathlib import Path

_CGROUP_FILES = {
    "cgroup2": (("memory.max", "memory.high"), "anon"),
    "cgroup": (("memory.limit_in_bytes",), "total_rss"),
}
"""For each version: the files that hold limits, and the line of `memory.stat` for memory that cannot be reclaimed.

`memory.low` and the soft limit of version 1 protect memory from reclaim, and limit nothing.
"""


def free_memory() -> int:
    """The least that the machine, this process's cgroups and its resource limit leave."""
    import psutil

    used = psutil.Process().memory_info().rss
    rooms = [psutil.virtual_memory().available, *cgroup_rooms(used)]
    if sys.platform != "win32":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_RSS)[1]) > 0:  # Some batch systems state their limit so.
            rooms.append(limit - used)
    return max(0, int(min(rooms)))


def cgroup_rooms(used: int, proc: Path = Path("/proc/self")) -> Iterator[int]:
    """The bytes left under each limit, from this process's cgroup up to the root. The process has `used` some."""
    # A line is `number:controllers:path`. Version 2 names no controllers.
    entries = [line.split(":", 2) for line in _lines(proc / "cgroup")]
    groups = {name: Path(path) for _, names, path in entries for name in names.split(",")}
    for line in _lines(proc / "mountinfo"):
        mount, _, details = line.partition(" - ")
        kind, options = details.split()[0], details.split()[-1].split(",")
        group = groups.get("" if kind == "cgroup2" else "memory")
        if group is None or not (kind == "cgroup2" or (kind == "cgroup" and "memory" in options)):
            continue
        # A container may have only its own part of the tree mounted.
        root, top = mount.split()[3:5]
        inner = group.relative_to(root) if group.is_relative_to(root) else Path()
        limit_files, usage_name = _CGROUP_FILES[kind]
        for folder in (Path(top, part) for part in (inner, *inner.parents)):
            for limit in (text for name in limit_files for text in _lines(folder / name) if text.isdigit()):
                usage = dict(map(str.split, _lines(folder / "memory.stat")))
                yield int(limit) - int(usage.get(usage_name, used))


def _lines(path: Path) -> list[str]:
    try:
        return path.read_text(errors="surrogateescape").splitlines()
    except OSError:
        return []


def has_cluster() -> bool:
    import dask

    return bool(dask.config.get("scheduler", None) == "dask.distributed")


def spare_memory() -> int:
    """What an input may take when there is no budget. The fit needs the rest, and a cluster reads for itself."""
    return 0 if has_cluster() else free_memory() // 4
