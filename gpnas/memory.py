"""How much memory this process may use, which in a container or a batch job is less than the machine has."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUPS, MEMBERSHIP = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def total() -> int:
    return min([psutil.virtual_memory().total, *_limits()])


def available() -> int:
    return min(psutil.virtual_memory().available, total())


def _limits() -> Iterator[int]:
    """Of its control group and those above it, in version 2 or 1. A container sees its own at the root."""
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            root, name = (CGROUPS / "memory", "memory.limit_in_bytes") if controllers else (CGROUPS, "memory.max")
            for group in (own := Path(path.lstrip("/")), *own.parents):
                with suppress(OSError, ValueError):  # it has no such file, or says "max"
                    yield int((root / group / name).read_text())
