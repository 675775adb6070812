"""The rows of the GPU report: which loaders it measures, and how each is made."""

import functools
import importlib.util
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data
from torchvision import datasets, io
from torchvision.transforms import v2

from benchmarks.harness import contenders, workloads
from benchmarks.harness.contenders import MEAN, SIZE, STD, Contender, Epoch

ORIGINALS, CACHE, RESIDENT = "originals", "cache", "resident"  # The sources.
CEILING, DALI, NVJPEG = "a batch on the GPU", "tuned DALI", "batched nvJPEG and torchvision"
_ENGINES = ("auto", "gpu", "cpu", "hybrid", "nvjpeg", "dali")


@dataclass(frozen=True)
class Scale:
    batch_size: int
    resident_batch_size: int
    resident_images: int


def scale_for(toy: bool) -> Scale:
    return Scale(2, 2, 4) if toy else Scale(256, 1024, 102_400)


def ours_named(engine: str) -> str:
    return f"fastload, {engine}"


def held_batch(root: str, device: str, batch_size: int) -> Epoch:
    images = torch.randn(batch_size, 3, SIZE, SIZE, device=device)
    return lambda: itertools.repeat(images)


def _joined(samples: list[tuple[torch.Tensor, int]]) -> tuple[torch.Tensor, list[int]]:
    """One tensor crosses from a worker far faster than many."""
    return torch.cat([file for file, _ in samples]), [len(file) for file, _ in samples]


def batched_nvjpeg(root: str, device: str, workers: int, batch_size: int) -> Epoch:
    """The most that torch's own libraries do on a GPU."""
    if importlib.util.find_spec("torchcodec"):
        from torchcodec.decoders import decode_jpeg

        decode = functools.partial(decode_jpeg, mode="RGB", device=device)
    else:
        decode = functools.partial(io.decode_jpeg, mode=io.ImageReadMode.RGB, device=device)
    dataset = datasets.ImageFolder(root, loader=functools.partial(np.fromfile, dtype=np.uint8))
    dataset.transform = torch.from_numpy
    loader = data.DataLoader(
        dataset, batch_size, True, num_workers=workers, collate_fn=_joined, persistent_workers=True
    )
    crop = v2.RandomResizedCrop(SIZE)
    mean, std = (255 * torch.tensor(x, device=device).view(3, 1, 1) for x in (MEAN, STD))

    def epoch() -> Iterator[torch.Tensor]:
        for files, sizes in loader:
            images = torch.stack([crop(image) for image in decode(list(files.split(sizes)))])
            flips = torch.rand(len(images), 1, 1, 1, device=device) < 0.5
            yield (torch.where(flips, images.flip(3), images) - mean).div_(std)

    return epoch


def resident(root: str, device: str, batch_size: int, images: int) -> Epoch:
    from fastload import DataLoader

    dataset = object.__new__(datasets.CIFAR10)  # Its __init__ only downloads.
    dataset.data = np.random.default_rng(0).integers(0, 256, (images, 64, 64, 3), np.uint8)
    dataset.targets, dataset.target_transform = [0] * images, None
    steps = [v2.RandomCrop(64, padding=4), v2.RandomHorizontalFlip(), v2.ToImage()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)]
    dataset.transform = v2.Compose(steps)
    loader = DataLoader(dataset, batch_size, True, device=device, resident=True)
    return contenders.epochs_of(loader, device)


def auto_equals_torch(root: str, device: str, batch_size: int) -> bool:
    """Whether a seed gives the same batches on the device, with pin_memory=True and no more."""
    from fastload import DataLoader

    def batches(kind: Any) -> list[torch.Tensor]:
        torch.manual_seed(0)
        dataset = contenders.folder_dataset(root)
        loader = kind(dataset, batch_size, True, num_workers=2, pin_memory=device != "cpu")
        return [x.to(device) for batch in itertools.islice(loader, 4) for x in batch]

    return all(map(torch.equal, batches(DataLoader), batches(data.DataLoader)))


def prepare_caches(root: str) -> None:
    from fastload import build_cache

    workloads.resized_files(root)
    if importlib.util.find_spec("lmdb"):
        build_cache(root, contenders.beside(root, "cache"), contenders.CACHE_SIZE, progress=False)


def _ours(source: str, device: str, batch_size: int) -> dict[str, Contender]:
    from fastload._engines.gpu import launcher
    from fastload._engines.gpu.decoders import nvjpeg

    def make(root: str, device: str, engine: str) -> Epoch:
        cache = contenders.beside(root, "cache") if source == CACHE else None
        return contenders.ours(root, device, batch_size, engine=engine, cache=cache)

    no_kernels = launcher.obstacle(torch.device(device))
    missing = {
        "hybrid": no_kernels,
        "nvjpeg": no_kernels if nvjpeg.installed() else "TorchCodec is not installed",
        "dali": None if contenders.has_dali() else "DALI is not installed",
    }
    missing["gpu"] = missing["dali"] and missing["nvjpeg"]
    if source == CACHE and not importlib.util.find_spec("lmdb"):
        missing = dict.fromkeys(_ENGINES, "lmdb is not installed")
    return {ours_named(x): Contender(make, [{"engine": x}], missing.get(x)) for x in _ENGINES}


def _peer(source: str, device: str, cores: int, batch_size: int) -> dict[str, Contender]:
    name, function = (DALI, contenders.dali) if contenders.has_dali() else (NVJPEG, batched_nvjpeg)
    settings: list[dict[str, Any]] = [{"workers": x} for x in sorted({2, max(cores // 2, 2)})]
    if name == DALI:
        settings = [{"threads": x, "depth": 3} for x in sorted({max(cores // 2, 1), cores})]
        if device != "cpu":  # The share of each batch that goes to the hardware decoder.
            settings = [{**x, "hw_decoder_load": y} for x in settings for y in (0.65, 0.9)]

    def make(root: str, device: str, **setting: Any) -> Epoch:
        files = workloads.resized_files(root) if source == CACHE else root
        return function(files, device, batch_size=batch_size, **setting)

    return {name: Contender(make, settings)}


def rows(device: str, cores: int, scale: Scale) -> dict[tuple[str, str], Contender]:
    """By source and name. Those that the targets need come first, in case time runs out."""
    size = scale.batch_size
    arrays = {"batch_size": scale.resident_batch_size, "images": scale.resident_images}
    stock = functools.partial(contenders.stock, batch_size=size)
    result = {
        (ORIGINALS, CEILING): Contender(functools.partial(held_batch, batch_size=size), [{}]),
        (RESIDENT, "fastload"): Contender(resident, [arrays]),
    }
    for source in (ORIGINALS, CACHE):
        found = {**_peer(source, device, cores, size), **_ours(source, device, size)}
        result.update(((source, name), contender) for name, contender in found.items())
    result[ORIGINALS, "stock"] = Contender(stock, [{"workers": cores}])
    first = (CEILING, "fastload", DALI, NVJPEG, ours_named("auto"), ours_named("gpu"))
    return dict(sorted(result.items(), key=lambda row: row[0][1] not in first))
