"""Jobs under torchrun, Ray Train and Slurm, on nodes that are network namespaces."""

import os
import subprocess
import sys
import tempfile

import pytest
import torch

from support import namespaces
from support.common import assert_same
from support.launching import CHECKOUT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not namespaces.are_available(), reason="needs user namespaces, and ip"),
]


def run_job(nodes, folder, out):
    paths = f"{CHECKOUT}:{CHECKOUT / 'tests'}"
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "cable", "PYTHONPATH": paths}
    torchrun = sys.executable, "-m", "torch.distributed.run", "--nnodes=2", "--nproc-per-node=1"
    with open(out / "log", "ab") as log:
        launchers = [
            subprocess.Popen(
                [
                    *(*enter, *torchrun, f"--node-rank={number}"),
                    *(
                        f"--master-addr={namespaces.ADDRESSES[0]}",
                        "-m",
                        "support.node",
                        folder,
                        out,
                    ),
                ],
                env=environment | {"CUDA_VISIBLE_DEVICES": "", "XDG_CACHE_HOME": f"{out}/{number}"},
                stderr=log,
                start_new_session=True,
            )
            for number, enter in enumerate(nodes)
        ]
    try:
        return [launcher.wait(200) for launcher in launchers]
    finally:
        for launcher in launchers:
            launcher.terminate()


def test_two_nodes_get_torchs_batches_build_one_cache_and_resume_after_a_kill(folder, tmp_path):
    for name in ("unbroken", "broken"):
        (tmp_path / name).mkdir()
    with namespaces.two_nodes() as nodes:
        assert all(run_job(nodes, folder, tmp_path)), (tmp_path / "log").read_text()
        assert not [*tmp_path.glob("resumed-*")]
        assert run_job(nodes, folder, tmp_path) == [0, 0], (tmp_path / "log").read_text()
    ranks = [torch.load(tmp_path / f"results-{rank}.pt") for rank in (0, 1)]
    assert ranks[0]["network"] != ranks[1]["network"]
    assert [seen["added"] for seen in ranks] == [12, 12]
    for rank, seen in enumerate(ranks):
        assert_same(*seen["files"])
        assert_same(*seen["cached"])
        assert_same(torch.load(tmp_path / f"resumed-{rank}.pt"), seen["unbroken"])


def test_the_recipe_for_ray_train_is_served(folder, tmp_path):
    """In a namespace of its own, since Ray listens on every interface."""
    pytest.importorskip("ray")
    example = CHECKOUT / "examples" / "ray_train.py"
    (script := tmp_path / "train.py").write_text(
        example.read_text().replace(
            '        print(f"Epoch',
            "        state = getattr(loader, '_dataloader', loader)._fastload\n"
            f"        print(state.stats().images, file=open('{tmp_path}/n', 'a'), flush=True)\n"
            '        print(f"Epoch',
        )
    )
    options = "--size=32", "--batch-size=6", "--epochs=1"
    environment = {
        "HOME": str(tmp_path),
        "RAY_USAGE_STATS_ENABLED": "0",
        "CUDA_VISIBLE_DEVICES": "",
    }
    with namespaces.two_nodes() as (node, _), tempfile.TemporaryDirectory() as short:
        environment |= {"RAY_TMPDIR": short, "GLOO_SOCKET_IFNAME": "lo"}
        command = [*node, sys.executable, script, folder, *options]
        result = subprocess.run(command, env=os.environ | environment, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert (tmp_path / "n").read_text().split() == ["12", "12"]


def test_the_sbatch_example_starts_served_ranks(folder, tmp_path):
    """Slurm's two commands are stood in for, on one node."""
    programs = {"scontrol": "echo 127.0.0.1", "srun": 'shift; exec "$@"'}
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    slurm = {"JOB_NUM_NODES": "1", "GPUS_ON_NODE": "2", "JOB_ID": "7", "CPUS_PER_TASK": "2"}
    environment = os.environ | {f"SLURM_{name}": value for name, value in slurm.items()}
    environment["PATH"] = f"{tmp_path}:{os.path.dirname(sys.executable)}:{os.environ['PATH']}"
    (script := tmp_path / "train.py").write_text(
        "import torch, torchvision as v\n"
        f"photos = v.datasets.ImageFolder({str(folder)!r}, v.transforms.ToTensor())\n"
        "list(torch.utils.data.DataLoader(photos))"
    )
    with namespaces.two_nodes() as (node, _):
        command = [*node, "bash", CHECKOUT / "examples" / "train.sbatch", script]
        result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0 and "Engine: cpu" in result.stderr, result.stderr
