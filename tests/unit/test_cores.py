"""The default number of threads."""

import os

import pytest
import torch

from support.private.runtime import cores


@pytest.mark.parametrize(
    ("variables", "quotas", "expected"),
    [
        ({}, [], 16),
        ({}, [32, 2.5], 3),
        ({"LOCAL_WORLD_SIZE": "4", "WORLD_SIZE": "64"}, [], 4),
        ({"LOCAL_WORLD_SIZE": "4"}, [2], 1),
        ({"WORLD_SIZE": "64"}, [], 2),
        ({"SLURM_NTASKS": "4", "SLURM_CPUS_PER_TASK": "16", "WORLD_SIZE": "4"}, [], 16),
        ({"SLURM_STEP_TASKS_PER_NODE": "2(x2),4", "SLURM_NODEID": "2"}, [], 4),
        ({"OMPI_COMM_WORLD_LOCAL_SIZE": "8"}, [], 2),
    ],
)
def test_default_threads_follow_affinity_quota_and_ranks(monkeypatch, variables, quotas, expected):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 8)
    monkeypatch.setattr(cores, "cgroup_quotas", lambda: quotas)
    assert cores.default_threads() == expected


@pytest.mark.parametrize(("own", "expected"), [(16, 16), (64, 16), (128, 16), (4, 4)])
def test_a_bound_rank_keeps_the_cores_that_are_its_alone(monkeypatch, own, expected):
    monkeypatch.setattr(os, "environ", {"LOCAL_WORLD_SIZE": "8", "LOCAL_RANK": "0"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(128 if pid else own)))
    monkeypatch.setattr(cores, "cgroup_quotas", list)
    assert cores.default_threads() == expected


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/pod/job", {"pod/job/cpu.max": "max 100000", "pod/cpu.max": "250000 100000"}, [2.5]),
        ("0::/", {"cpu.max": "50000 100000\n"}, [0.5]),
        (
            "4:memory:/x\n3:cpu,cpuacct:/docker/hidden",
            {"cpu,cpuacct/cpu.cfs_quota_us": "300000\n", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            [3],
        ),
        ("3:cpuacct,cpu:/", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, [2]),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, []),
    ],
)
def test_quotas_are_read_from_both_cgroup_versions(tmp_path, membership, files, expected):
    for name, text in {"membership": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert list(cores.cgroup_quotas(tmp_path, tmp_path / "membership")) == expected
