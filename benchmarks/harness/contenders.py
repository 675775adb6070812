"""The loaders that are compared, each set up as its own documentation advises.

All do RandomResizedCrop(224), a horizontal flip and normalisation, and deliver float32 batches.
"""

import functools
import importlib.util
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.harness import photos

BATCH_SIZE = 64
SIZE, CACHE_SIZE = 224, 256
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
PEERS = Path(os.environ.get("FASTLOAD_PEERS", Path(sys.prefix, "peers")))
FIRST_EPOCH = "fastload, first epoch"

# One call is one epoch, and yields the images of each batch on the device.
Epoch = Callable[[], Iterable[Any]]


@dataclass(frozen=True)
class Contender:
    make: Callable[..., Epoch]  # Takes the folder, the device, and one of the settings.
    settings: list[dict[str, Any]]  # Each is tried, and the fastest is the one that is measured.
    missing: str | None = None  # Why it cannot run here.
    environment: dict[str, str] = field(default_factory=dict)
    before_epoch: Callable[[str], object] | None = None  # Takes the folder, and is not timed.


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def worker_settings() -> list[dict[str, Any]]:
    n = cores()
    return [{"workers": x} for x in sorted({n, n * 3 // 2, n * 2} if n <= 4 else {n // 2, n})]


def beside(root: str, name: str) -> str:
    return str(Path(root).with_name(name))


def folder_dataset(root: str, size: int = SIZE) -> Any:
    from torchvision import datasets
    from torchvision import transforms as t

    steps = [t.RandomResizedCrop(size), t.RandomHorizontalFlip(), t.ToTensor()]
    return datasets.ImageFolder(root, t.Compose([*steps, t.Normalize(MEAN, STD)]))


def epochs_of(loader: Any, device: str) -> Epoch:
    def epoch() -> Iterator[Any]:
        for batch in loader:
            yield batch["image" if isinstance(batch, dict) else 0].to(device, non_blocking=True)

    return epoch


def with_workers(dataset: Any, device: str, workers: int, batch_size: int = BATCH_SIZE) -> Epoch:
    from torch.utils.data import DataLoader

    options: dict[str, Any] = {
        "num_workers": workers,
        "persistent_workers": True,
        "pin_memory": device != "cpu",
    }
    return epochs_of(DataLoader(dataset, batch_size, shuffle=True, **options), device)


def stock(root: str, device: str, workers: int, batch_size: int = BATCH_SIZE) -> Epoch:
    return with_workers(folder_dataset(root), device, workers, batch_size)


def pillow_simd(root: str, device: str, workers: int) -> Epoch:
    import PIL

    if ".post" not in PIL.__version__:
        raise RuntimeError(f"{PIL.__file__} is not Pillow-SIMD")
    return stock(root, device, workers)


def _read_tensor(path: str) -> Any:
    from torchvision import io

    return io.decode_image(io.read_file(path), io.ImageReadMode.RGB)


def v2_tensors(root: str, device: str, workers: int) -> Epoch:
    import torch
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = [v2.RandomResizedCrop(SIZE), v2.RandomHorizontalFlip()]
    steps += [v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD, inplace=True)]
    dataset = datasets.ImageFolder(root, v2.Compose(steps), loader=_read_tensor)
    return with_workers(dataset, device, workers)


def has_dali() -> bool:
    return bool(importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.dali"))


def dali(
    root: str, device: str, threads: int, depth: int, batch_size: int = BATCH_SIZE, **decoder: Any
) -> Epoch:
    from nvidia.dali import Pipeline, fn, types
    from torch.utils.dlpack import from_dlpack

    gpu = device != "cpu"
    pipeline = Pipeline(batch_size, threads, 0 if gpu else None, prefetch_queue_depth=depth)
    with pipeline:
        files, labels = fn.readers.file(file_root=root, shuffle_after_epoch=True, name="files")
        images = fn.decoders.image_random_crop(
            files,
            device="mixed" if gpu else "cpu",
            random_area=[0.08, 1.0],
            random_aspect_ratio=[3 / 4, 4 / 3],
            adjust_orientation=False,
            **decoder,
        )
        images = fn.crop_mirror_normalize(
            fn.resize(images, size=[SIZE, SIZE]),
            mirror=fn.random.coin_flip(),
            mean=[255 * x for x in MEAN],
            std=[255 * x for x in STD],
            dtype=types.FLOAT,
        )
        pipeline.set_outputs(images, labels)
    pipeline.build()

    def epoch() -> Iterator[Any]:
        for _ in range(max(pipeline.epoch_size("files") // batch_size, 1)):
            yield from_dlpack(pipeline.run()[0].as_tensor())

    return epoch


def ours(root: str, device: str, batch_size: int = BATCH_SIZE, **options: Any) -> Epoch:
    from fastload import DataLoader

    return epochs_of(
        DataLoader(folder_dataset(root), batch_size, True, device=device, **options), device
    )


def _unseen_copy(root: str) -> str:
    """Rewrites a copy of the files, so that fastload's index knows none of them."""
    files, place = photos.find(Path(root)), beside(root, f"unseen-{os.getpid()}")
    photos.copy(files, Path(place), len(files))
    os.sync()
    return place


def on_unseen_files(contender: Contender) -> Contender:
    """The same, with every epoch a first one."""

    def make(root: str, device: str, **setting: Any) -> Epoch:
        return contender.make(_unseen_copy(root), device, **setting)

    return replace(contender, make=make, before_epoch=_unseen_copy)


def apart(
    peer: str, package: str, make: Callable[..., Epoch], settings: list[dict[str, Any]]
) -> Contender:
    """A peer that is installed in a folder of its own, because it would disturb the others."""
    paths = os.pathsep.join(filter(None, [str(PEERS / peer), os.environ.get("PYTHONPATH")]))
    missing = None if (PEERS / peer / package).is_dir() else "not installed"
    return Contender(make, settings, missing, {"PYTHONPATH": paths})


def released(make: Callable[..., Epoch], settings: list[dict[str, Any]]) -> Contender:
    """The same loader from fastload's last release."""
    return apart("released", "fastload", functools.partial(_released, make), settings)


def _released(make: Callable[..., Epoch], root: str, device: str, **setting: Any) -> Epoch:
    sys.path.insert(0, str(PEERS / "released"))  # Ahead of the working directory.
    import fastload

    if not Path(fastload.__file__).is_relative_to(sys.path[0]):
        raise RuntimeError(f"{fastload.__file__} is not the released fastload")
    return make(root, device, **setting)


def lossy_cache(root: str) -> dict[str, Any]:
    """A loader's arguments. The last release has only that kind, and cannot read today's format."""
    import fastload

    if Path(fastload.__file__).is_relative_to(PEERS):
        return {"cache": beside(root, "released-cache")}
    return {"cache": beside(root, "cache"), "cache_resolution": CACHE_SIZE}


def on_originals(device: str) -> dict[str, Contender]:
    """The first is the baseline. fastload runs with its defaults, and is not tuned."""
    workers = worker_settings()
    no_dali = None if has_dali() else "not installed"
    pipelines = [{"threads": x["workers"], "depth": depth} for x in workers for depth in (2, 4)]
    fastload = Contender(ours, [{"engine": "cpu"}])
    result = {
        "stock": Contender(stock, workers),
        "torchvision v2 tensors": Contender(v2_tensors, workers),
        "Pillow-SIMD": apart("pillow-simd", "PIL", pillow_simd, workers),
        "DALI": Contender(dali, pipelines, no_dali),
        FIRST_EPOCH: on_unseen_files(fastload),
        "fastload": fastload,
    }
    if device != "cpu":
        result["fastload, dali engine"] = Contender(ours, [{"engine": "dali"}], no_dali)
    return result
