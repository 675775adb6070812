"""The comparisons, by name. Those from a cache are defined here."""

import dataclasses
import functools
import io
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks.harness import contenders as loaders
from benchmarks.harness import fastai_loaders, formats, photos, threaded_loaders, training_scripts
from benchmarks.harness.contenders import BATCH_SIZE, CACHE_SIZE, MEAN, SIZE, STD, Contender, Epoch

QUALITY = 90
SMALL_SIZE, SMALL_BATCH, FACE_SIZE = 64, 128, (178, 218)
STOCK_SMALL_EPOCH = 50 * SMALL_BATCH  # A full epoch would take it minutes, at the same rate.


@dataclass(frozen=True)
class Workload:
    description: str
    images: int
    prepare: Callable[[Path | None, Path, int], tuple[Path, str]]
    contenders: Callable[[str], dict[str, Contender]]


def _shrunk(image: Image.Image) -> Image.Image:
    from torchvision.transforms import functional

    larger = min(image.size) > CACHE_SIZE
    return functional.resize(image, [CACHE_SIZE]) if larger else image


class _Resized:
    """(pixels, label) pairs for a peer's own format. The files are copies of a few."""

    def __init__(self, root: str, resize: Callable[[Image.Image], Image.Image]) -> None:
        from torchvision import datasets

        self.samples = datasets.ImageFolder(root).samples
        self._load = functools.cache(
            lambda file: np.asarray(resize(Image.open(io.BytesIO(file)).convert("RGB")))
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        file, label = self.samples[index]
        return self._load(photos.unstamped(Path(file))), label


def resized_files(root: str) -> str:
    """A tree like `root`, of the JPEGs that a cache would hold. It is written once."""

    @functools.cache
    def encoded(file: bytes) -> bytes:
        stream = io.BytesIO()
        _shrunk(Image.open(io.BytesIO(file)).convert("RGB")).save(stream, "JPEG", quality=QUALITY)
        return stream.getvalue()

    resized = Path(loaders.beside(root, "resized"))
    if not resized.exists():
        for index, file in enumerate(photos.find(Path(root))):
            (resized / file.parent.name).mkdir(parents=True, exist_ok=True)
            (resized / file.parent.name / f"{index}.jpg").write_bytes(
                encoded(photos.unstamped(file))
            )
    return str(resized)


def dali_on_resized(root: str, device: str, **setting: Any) -> Epoch:
    return loaders.dali(resized_files(root), device, **setting)


def ffcv(root: str, device: str, workers: int, small: bool = False) -> Epoch:
    import torch
    from ffcv import fields, transforms
    from ffcv.fields import decoders
    from ffcv.loader import Loader, OrderOption
    from ffcv.writer import DatasetWriter

    path = loaders.beside(root, "data.beton")
    if not Path(path).exists():
        field = fields.RGBImageField(write_mode="raw" if small else "jpg", jpeg_quality=QUALITY)
        writer = DatasetWriter(path, {"image": field, "label": fields.IntField()}, num_workers=2)
        writer.from_indexed_dataset(_Resized(root, small_transform(False) if small else _shrunk))
    mean, std = (np.array([0.5] * 3),) * 2 if small else (np.array(MEAN), np.array(STD))
    steps = [decoders.SimpleRGBImageDecoder()]
    if not small:
        steps = [
            decoders.RandomResizedCropRGBImageDecoder((SIZE, SIZE)),
            transforms.RandomHorizontalFlip(),
        ]
    normalise = [transforms.NormalizeImage(255 * mean, 255 * std, np.float32)]
    deliver = [transforms.ToTensor(), transforms.ToTorchImage()]
    if device == "cpu":
        steps += normalise + deliver
    else:
        steps += [
            deliver[0],
            transforms.ToDevice(torch.device(device), True),
            deliver[1],
            *normalise,
        ]
    pipelines = {"image": steps, "label": [decoders.IntDecoder(), transforms.ToTensor()]}
    batch_size = SMALL_BATCH if small else BATCH_SIZE
    options = {"order": OrderOption.RANDOM, "os_cache": True, "drop_last": False}
    return loaders.epochs_of(
        Loader(path, batch_size, workers, pipelines=pipelines, **options), device
    )


def ours_from_cache(root: str, device: str, engine: str) -> Epoch:
    return loaders.ours(root, device, engine=engine, **loaders.lossy_cache(root))


def ours_from_default_cache(root: str, device: str, engine: str) -> Epoch:
    return loaders.ours(root, device, engine=engine, cache=loaders.beside(root, "default-cache"))


def _ffcv(**options: Any) -> Contender:
    settings = [
        {"workers": count} for count in sorted({max(loaders.cores() // 2, 1), loaders.cores()})
    ]
    return loaders.apart("ffcv", "ffcv", functools.partial(ffcv, **options), settings)


def on_jpeg_cache(device: str) -> dict[str, Contender]:
    usual = loaders.on_originals(device)
    del usual[loaders.FIRST_EPOCH]
    ours = {name: x for name, x in usual.items() if name.startswith("fastload")}
    return {
        "stock": usual["stock"],
        "DALI on resized files": dataclasses.replace(usual["DALI"], make=dali_on_resized),
        "FFCV, JPEG": _ffcv(),
        "fastload, default cache": Contender(ours_from_default_cache, [{"engine": "cpu"}]),
        **{name: dataclasses.replace(x, make=ours_from_cache) for name, x in ours.items()},
    }


def on_format(device: str) -> dict[str, Contender]:
    usual = loaders.on_originals(device)
    return {name: usual[name] for name in ("stock", "DALI", loaders.FIRST_EPOCH, "fastload")}


def on_versions(cached: bool, device: str) -> dict[str, Contender]:
    """fastload's last release, and each version of today's kernels that this processor runs."""
    make = ours_from_cache if cached else loaders.ours
    settings = [{"engine": "cpu"}]
    result = {"released": loaders.released(make, settings)}
    if not cached:
        result["released, first epoch"] = loaders.on_unseen_files(result["released"])
    flags = Path("/proc/cpuinfo").read_text().split() if sys.platform == "linux" else []
    for simd, flag in {"avx2": "avx2", "avx512": "avx512bw"}.items():
        missing = None if flag in flags else "not on this processor"
        contender = Contender(make, settings, missing, {"FASTLOAD_SIMD": simd})
        if not cached:
            result[f"{simd}, first epoch"] = loaders.on_unseen_files(contender)
        result[simd] = contender
    return result


def small_transform(to_tensor: bool = True) -> Any:
    from torchvision import transforms as t

    tail = [t.ToTensor(), t.Normalize([0.5] * 3, [0.5] * 3)] if to_tensor else []
    return t.Compose([t.Resize(SMALL_SIZE), t.CenterCrop(SMALL_SIZE), *tail])


def _small_dataset(root: str) -> Any:
    from torchvision import datasets

    return datasets.ImageFolder(root, small_transform())


def stock_small(root: str, device: str, workers: int) -> Epoch:
    dataset = _small_dataset(root)
    del dataset.samples[STOCK_SMALL_EPOCH:]
    return loaders.with_workers(dataset, device, workers, SMALL_BATCH)


def ours_small(root: str, device: str) -> Epoch:
    from fastload import DataLoader

    cache = loaders.beside(root, "cache")
    loader = DataLoader(_small_dataset(root), SMALL_BATCH, True, device=device, cache=cache)
    return loaders.epochs_of(loader, device)


def on_small_images(device: str) -> dict[str, Contender]:
    return {
        "stock": dataclasses.replace(loaders.on_originals(device)["stock"], make=stock_small),
        "FFCV, raw": _ffcv(small=True),
        "fastload": Contender(ours_small, [{}]),
    }


def stock_tiny(root: str, device: str, workers: int) -> Epoch:
    dataset = loaders.folder_dataset(root, formats.TINY_SIZE)
    del dataset.samples[STOCK_SMALL_EPOCH:]
    return loaders.with_workers(dataset, device, workers, SMALL_BATCH)


def ours_tiny(root: str, device: str) -> Epoch:
    from fastload import DataLoader

    dataset = loaders.folder_dataset(root, formats.TINY_SIZE)
    return loaders.epochs_of(DataLoader(dataset, SMALL_BATCH, True, device=device), device)


def on_tiny_files(device: str) -> dict[str, Contender]:
    return {
        "stock": Contender(stock_tiny, loaders.worker_settings()),
        "released": loaders.released(ours_tiny, [{}]),
        "fastload": Contender(ours_tiny, [{}]),
    }


def prepare_small(folder: Path | None, scratch: Path, count: int) -> tuple[Path, str]:
    """JPEGs of the size of CelebA's."""
    files = photos.find(folder or photos.generate(scratch / "generated", min(count, 120)))
    (scratch / "small").mkdir(parents=True)
    for number, file in enumerate(files[:count]):
        with Image.open(file) as image:
            ImageOps.fit(image.convert("RGB"), FACE_SIZE).save(scratch / "small" / f"{number}.jpg")
    root = photos.copy(photos.find(scratch / "small"), scratch / "copies", count)
    width, height = FACE_SIZE
    return root, f"{count} distinct copies of {len(files[:count])} photos cut to {width}x{height}"


_TRAINING = f"RandomResizedCrop({SIZE}), flip and normalise to float32, in batches of {BATCH_SIZE}"
WORKLOADS = {
    "originals": Workload(_TRAINING, 3008, photos.prepare_copies, threaded_loaders.on_originals),
    **{
        name: Workload(
            f"{_TRAINING}; {form.description}",
            form.images,
            functools.partial(photos.prepare_copies, convert=form.convert),
            on_format,
        )
        for name, form in formats.FORMATS.items()
    },
    **{
        f"tiny-{suffix}": Workload(
            f"RandomResizedCrop({formats.TINY_SIZE}), flip and normalise; files of 32 to 96 pixels",
            16_000,
            functools.partial(
                photos.prepare_copies, convert=functools.partial(formats.tiny, suffix=f".{suffix}")
            ),
            on_tiny_files,
        )
        for suffix in ("jpg", "png")
    },
    "versions": Workload(
        _TRAINING, 3008, photos.prepare_copies, functools.partial(on_versions, False)
    ),
    "versions-cache": Workload(
        f"{_TRAINING}, from a cache",
        12_032,
        photos.prepare_copies,
        functools.partial(on_versions, True),
    ),
    "cache": Workload(
        f"{_TRAINING}; all but stock and the default cache read JPEGs resized to {CACHE_SIZE}",
        3008,
        photos.prepare_copies,
        on_jpeg_cache,
    ),
    "small": Workload(
        f"Resize({SMALL_SIZE}), CenterCrop and normalise to float32, in batches of {SMALL_BATCH}",
        450_000,
        prepare_small,
        on_small_images,
    ),
    **{
        name: Workload(
            text, 1536, photos.prepare_copies, functools.partial(module.contenders, name)
        )
        for module in (training_scripts, fastai_loaders)
        for name, text in module.DESCRIPTIONS.items()
    },
}
