"""How much of the host's memory this process has used, and how much it may use."""

import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_MEMBERSHIPS, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def peak_bytes() -> int:
    """This process's peak resident memory."""
    if sys.platform == "win32":
        import psutil

        return int(psutil.Process().memory_info().peak_wset)
    import resource  # psutil knows the peak only on Windows, which lacks this module

    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def available_bytes() -> int:
    """The machine's available memory or, if that is less, the limit set by a container or Slurm."""
    import psutil  # `--help` starts faster without it

    return min([int(psutil.virtual_memory().available), *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    """The limits of this process's control group and of those above it, under cgroup v1 or v2."""
    for line in _MEMBERSHIPS.read_text().splitlines() if _MEMBERSHIPS.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        file_name = "memory.limit_in_bytes" if controllers else "memory.max"  # v2 names no controllers
        group = PurePosixPath(name.lstrip("/"))
        for folder in (group, *group.parents):
            file = _CGROUPS / controllers / folder / file_name
            if file.exists() and (limit := file.read_text().strip()).isdecimal():
                yield int(limit)
