"""This process's place among the ranks, and its share of the machine."""

import contextlib
import math
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

_LOCAL_SIZE_VARIABLES = (
    *("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"),
    *("MV2_COMM_WORLD_LOCAL_SIZE", "PALS_LOCAL_SIZE", "PMI_LOCAL_SIZE"),
)
_RANK_VARIABLES = ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID")


def usable_cores() -> int:
    """As many as CPU affinity and the cgroup quota allow."""
    return min([len(_affinity(0)), *(math.ceil(quota) for quota in cgroup_quotas())])


def _affinity(process: int) -> set[int]:
    has_affinity = hasattr(os, "sched_getaffinity")
    return os.sched_getaffinity(process) if has_affinity else {*range(os.cpu_count() or 1)}


def rank_and_world() -> tuple[int, int]:
    group = sys.modules.get("torch.distributed")  # `fastload cache` does without torch.
    if group and group.is_available() and group.is_initialized():
        return group.get_rank(), group.get_world_size()
    return _number("RANK") or 0, _number("WORLD_SIZE") or 1


def default_threads() -> int:
    """This rank's share of the usable cores."""
    cores = usable_cores()
    per_task = _number("SLURM_CPUS_PER_TASK")
    if per_task and (_number("SLURM_NTASKS") or 1) > 1 and not _number("LOCAL_WORLD_SIZE"):
        return min(cores, per_task)  # Each rank is a task, which has been given its share already.
    if (ranks := local_ranks()) == 1:
        return cores
    # A rank that is bound to some of its launcher's cores has its share already.
    shared = min([len(_cores_of_all_ranks()), *(math.ceil(quota) for quota in cgroup_quotas())])
    return max(min(cores, shared // ranks), 1)


def _cores_of_all_ranks() -> set[int]:
    """The launcher's. It is the first ancestor that was not started as this rank."""
    cores, process = _affinity(0), os.getppid()
    marks = [f"\0{x}={os.environ[x]}\0" for x in _RANK_VARIABLES if x in os.environ][:1]
    with contextlib.suppress(OSError, IndexError, ValueError):
        while process > 0:
            cores = cores | _affinity(process)
            if not any(x in "\0" + _read(Path(f"/proc/{process}/environ")) for x in marks):
                break
            process = int(_read(Path(f"/proc/{process}/stat")).rpartition(")")[2].split()[1])
    return cores


def cgroup_quotas(
    mount: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")
) -> Iterator[float]:
    """The CPU limits, in cores, of this process's control group and those above it."""
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        path = Path(group.lstrip("/"))
        # The folder may list the controllers in another order. "cpu" is then a link to it.
        root = mount / (controllers if (mount / controllers).is_dir() else "cpu")
        for folder in (root / ancestor for ancestor in (path, *path.parents)):
            version_1 = (
                _read(folder / "cpu.cfs_quota_us") + " " + _read(folder / "cpu.cfs_period_us")
            )
            words = (_read(folder / "cpu.max") or version_1).split()
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                yield int(words[0]) / int(words[1])


def local_rank() -> int:
    given = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(x) for x in given if x.isdecimal()), rank_and_world()[0])


def local_ranks() -> int:
    """The ranks that share this machine."""
    for name in _LOCAL_SIZE_VARIABLES:
        if ranks := _number(name):
            return ranks
    if tasks := re.findall(
        r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")
    ):
        by_node = [int(count) for count, nodes in tasks for _ in range(int(nodes or 1))]
        if (ranks := by_node[(_number("SLURM_NODEID") or 0) % len(by_node)]) > 1:
            return ranks
    # mp.spawn and Lightning do not say. A machine rarely runs more ranks than it has GPUs.
    _, world = rank_and_world()
    if world == 1:
        return 1
    import torch

    return min(world, torch.cuda.device_count() or world)


def _number(variable: str) -> int | None:
    text = os.environ.get(variable, "")
    return int(text) if text.isdigit() else None


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
