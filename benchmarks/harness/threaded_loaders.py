"""TurboLoader and SPDL, which load in threads. Neither gives torch's pixels or random choices."""

import importlib
import random
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

from benchmarks.harness import contenders, photos
from benchmarks.harness.contenders import BATCH_SIZE, MEAN, SIZE, STD, Contender, Epoch


def turboloader(root: str, device: str, workers: int) -> Epoch:
    """It reads a tar file, which is written once."""
    import torch

    library = importlib.import_module("turboloader")
    if not (path := Path(contenders.beside(root, "photos.tar"))).exists():
        with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT, dereference=True) as archive:
            for number, file in enumerate(photos.find(Path(root))):
                archive.add(file, f"{number}.jpg")
    options = {"output_format": "pytorch", "image_size": SIZE, "train_aug": True, "antialias": True}
    normalise = library.ImageNetNormalize()
    loader = library.DataLoader(str(path), BATCH_SIZE, workers, True, normalise, **options)
    return lambda: (torch.from_numpy(images).to(device) for images, _ in loader)


def spdl(root: str, device: str, workers: int) -> Epoch:
    """FFmpeg decodes, crops and resizes, as in SPDL's own ImageNet example."""
    import torch
    from torchvision.transforms import RandomResizedCrop

    io, pipeline = map(importlib.import_module, ("spdl.io", "spdl.pipeline"))
    files, crop = [*map(str, photos.find(Path(root)))], RandomResizedCrop(SIZE)
    mean, std = (255 * torch.tensor(x, device=device).view(3, 1, 1) for x in (MEAN, STD))

    def decode(file: str) -> Any:
        with Image.open(file) as header:
            top, left, height, width = crop.get_params(header, crop.scale, crop.ratio)
        steps = [f"crop={width}:{height}:{left}:{top}", f"scale={SIZE}:{SIZE}:flags=bilinear"]
        steps += ["hflip"] * random.randrange(2) + ["format=pix_fmts=rgb24"]
        return io.decode_packets(io.demux_image(file), filter_desc=",".join(steps))

    def collate(frames: list[Any]) -> Any:
        pixels = io.to_torch(io.convert_frames(frames)).to(device).permute(0, 3, 1, 2)
        return pixels.float().sub_(mean).div_(std)

    def epoch() -> Iterator[Any]:
        source = pipeline.PipelineBuilder().add_source(random.sample(files, len(files)))
        batches = source.pipe(decode, concurrency=workers).aggregate(BATCH_SIZE).pipe(collate)
        built = batches.add_sink(3).build(num_threads=workers + 1)
        with built.auto_stop():
            yield from built

    return epoch


def on_originals(device: str) -> dict[str, Contender]:
    """All the loaders that read original files."""
    usual, settings = contenders.on_originals(device), contenders.worker_settings()
    peers = {name: x for name, x in usual.items() if not name.startswith("fastload")}
    return {
        **peers,
        "SPDL": contenders.apart("spdl", "spdl", spdl, settings),
        "TurboLoader": contenders.apart("turboloader", "turboloader", turboloader, settings),
        **usual,
    }
