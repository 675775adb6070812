"""Where the C++ core is not built, a script for the cluster still runs, on torch's loader."""

import shutil

import pytest

from support.launching import CHECKOUT, run

SCRIPT = """
import importlib.util, itertools, sys, warnings
import torch
from torchvision import datasets, transforms as T
if importlib.util.find_spec("fastai"):
    from fastai.vision.all import Resize
said = warnings.catch_warnings(record=True).__enter__()
warnings.simplefilter("always")
sys.modules.update(fcntl=None, resource=None, lmdb=None)
import fastload

dataset = datasets.ImageFolder(sys.argv[1], T.Compose([T.RandomResizedCrop(16), T.ToTensor()]))
fastload.install(cache="cache")
fastload.build_cache(sys.argv[1], "cache")
assert fastload.wrap_dataset(dataset) is dataset
assert len(fastload.BlockShuffleSampler(dataset)) == 12

def epochs(kind, **options):
    torch.manual_seed(0)
    loader = kind(dataset, 4, shuffle=True, **options)
    return torch.cat([x for _ in range(2) for x, _ in loader]), torch.rand(1)

for workers in ({}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}):
    expected = epochs(torch.utils.data.DataLoader, **workers)
    found = epochs(fastload.DataLoader, cache="cache", engine="gpu", threads=2, **workers)
    assert all(map(torch.equal, found, expected)), workers

loader = fastload.DataLoader(dataset, 4, True, dtype=torch.half, channels_last=True, device="cpu")
batches = iter(loader)
images, _ = next(batches)
assert images.dtype == torch.half and images.is_contiguous(memory_format=torch.channels_last)
assert (loader.explain().engine, loader.stats().images) == ("stock", 4)
state, rest = loader.state_dict(), [y.tolist() for _, y in batches]

if "fastai" in sys.modules:
    from fastload.fastai import ImageDataLoaders, wrap_dls
    options = {"valid_pct": 0.25, "bs": 3, "item_tfms": Resize(8), "num_workers": 0}
    dls = ImageDataLoaders.from_folder(sys.argv[1], cache="cache", **options)
    assert wrap_dls(dls, cache="cache").one_batch()[0].shape == (3, 3, 8, 8)
(only,) = [str(x.message) for x in said if "fastload" in str(x.message)]
print(only)

resumed = fastload.DataLoader(dataset, 4, True)
resumed.load_state_dict(state)
assert [y.tolist() for _, y in resumed] == rest
dataset.samples[5] = "gone.jpg", 0
skipping = fastload.DataLoader(dataset, 4, on_error="skip")
assert [len(x) for x, _ in skipping] == [4, 3, 4] and len(skipping.stats().skipped) == 1
try:
    fastload.CachedDataset("cache")
except RuntimeError as error:
    print(error)
"""


@pytest.fixture
def without_core(tmp_path):
    ignored = shutil.ignore_patterns("*.so")
    shutil.copytree(CHECKOUT / "fastload", tmp_path / "copy" / "fastload", ignore=ignored)
    return lambda *arguments: run(*arguments, cwd=tmp_path / "copy")


@pytest.mark.slow
def test_the_loaders_are_torchs_with_one_warning(without_core, tree, tmp_path):
    result = without_core("-c", SCRIPT, tree)
    assert result.returncode == 0, result.stderr
    warning, error = result.stdout.splitlines()
    assert "The C++ core is not built" in warning
    assert error.startswith("CachedDataset cannot run")
    assert not (tmp_path / "copy" / "cache").exists()


def test_run_runs_the_command_as_it_is(without_core):
    result = without_core("-m", "fastload", "run", "--cache", "x", "sh", "-c", "exit 3")
    assert result.returncode == 3 and result.stderr.count("The C++ core is not built") == 1
    result = without_core("-m", "fastload", "doctor")
    assert result.returncode == 1 and result.stderr.startswith("doctor cannot run")
