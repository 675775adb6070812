"""How much memory a loader may use, and the error for what cannot fit into it."""

import contextlib
import resource
from collections.abc import Iterator
from pathlib import Path

# The file with a control group's limit, and the lines of memory.stat that cannot be reclaimed.
_CGROUP_VERSIONS = {
    "memory.max": ("anon", "shmem"),
    "memory.limit_in_bytes": ("total_rss", "total_shmem"),
}
_OF_A_THREAD = 72 << 20  # The addresses of its stack, and of the heap that glibc gives it.


class DoesNotFitInMemory(MemoryError):
    """It is never a bad sample, so on_error="skip" does not hide it."""

    @classmethod
    def of(cls, what: str, size: int, memory_budget: int, fix: str) -> "DoesNotFitInMemory":
        return cls(
            f"{what} needs {size / 1e6:,.0f} MB of memory, and this process has room for "
            f"{memory_budget / 1e6:,.0f} MB. {fix}, or give the job more memory."
        )


def free_bytes() -> int:
    """What this process could still take, by the machine, its control groups and its limits."""
    import psutil

    budgets = [psutil.virtual_memory().available, *cgroup_budgets()]
    if (addresses := _free_addresses()) is not None:
        budgets.append(addresses)
    return max(min(budgets), 1)


def affordable_threads(wanted: int) -> int:
    """Under `ulimit -v` a thread that finds no addresses left aborts the process, so keep some."""
    addresses = _free_addresses()
    return wanted if addresses is None else max(min(wanted, addresses // 6 // _OF_A_THREAD), 1)


def _free_addresses() -> int | None:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    if limit == resource.RLIM_INFINITY:
        return None
    import psutil

    return int(limit - psutil.Process().memory_info().vms)


def cgroup_budgets(
    mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> Iterator[int]:
    """What is left under the limit of this process's control group, and of each above it."""
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        path = Path(group.lstrip("/"))
        for folder in (mount / controllers / ancestor for ancestor in (path, *path.parents)):
            for name, held in _CGROUP_VERSIONS.items():
                with contextlib.suppress(OSError, ValueError):  # "max" stands for no limit.
                    limit = int((folder / name).read_text())
                    lines = map(str.split, (folder / "memory.stat").read_text().splitlines())
                    yield limit - sum(int(size) for kind, size in lines if kind in held)
