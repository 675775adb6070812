"""Measures what a cache costs the pixels, and a pretrained model, crop by crop.

Each crop is made twice: from the original, and from the cache with the same random choices. So
chance cancels out, and a difference of a point shows. Needs timm.
"""

import argparse
import math
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import timm
import torch

import fastload
from benchmarks.harness import formats, photos
from benchmarks.harness.contenders import CACHE_SIZE, STD, folder_dataset

MODEL = "hf-hub:timm/resnet18.a1_in1k"
CACHES: dict[str, dict[str, Any]] = {
    "Default": {},
    f"`cache_resolution={CACHE_SIZE}`": {"cache_resolution": CACHE_SIZE},
}


class Crops(NamedTuple):
    levels: torch.Tensor  # Each channel has an offset of its own, which cancels out.
    chances: torch.Tensor  # Of each class.


def crops_of(model: Any, dataset: Any, count: int, **options: Any) -> Crops:
    order = [*range(len(dataset))] * count
    if options:
        list(fastload.DataLoader(dataset, 32, device="cpu", **options))  # It fills the cache.
    torch.manual_seed(0)
    loader = fastload.DataLoader(dataset, 32, sampler=order, device="cpu", **options)
    images = torch.cat([batch for batch, _ in loader])
    with torch.inference_mode():
        scores = [model(x.contiguous(memory_format=torch.channels_last)) for x in images.split(32)]
    return Crops(images * 255 * torch.tensor(STD).view(3, 1, 1), torch.cat(scores).softmax(-1))


def fine_detail(levels: torch.Tensor) -> torch.Tensor:
    """The variance of each crop's Laplacian."""
    x = levels.mean(1)
    around = x[:, 2:, 1:-1] + x[:, :-2, 1:-1] + x[:, 1:-1, 2:] + x[:, 1:-1, :-2]
    return (around - 4 * x[:, 1:-1, 1:-1]).var((1, 2))


def row(ours: Crops, exact: Crops, photo_count: int) -> str:
    """The interval of 95% counts a photo's crops as one observation."""
    predicted = exact.chances.argmax(-1, keepdim=True)
    changes = 100 * (ours.chances - exact.chances).gather(1, predicted).view(-1, photo_count).mean(
        0
    )
    margin = 1.96 * changes.std() / math.sqrt(photo_count)
    kept = (fine_detail(ours.levels) / fine_detail(exact.levels)).nanmedian()
    same = (ours.chances.argmax(-1, keepdim=True) == predicted).float().mean()
    apart = (ours.levels - exact.levels).abs().mean()
    return f"{kept:.1%} | {apart:.2f} | {same:.1%} | {changes.mean():+.2f} ± {margin:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="ImageNet photos")
    parser.add_argument("--crops", type=photos.positive, default=572, help="in all, for each row")
    arguments = parser.parse_args()
    model = timm.create_model(MODEL, pretrained=True).eval().to(memory_format=torch.channels_last)
    print("| Photos | Cache | Fine detail | Levels off | Same prediction | Its probability |")
    print("|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        files = photos.find(arguments.folder)
        large = formats.mosaics(files, Path(scratch, "mosaics"), count=16)
        for name, chosen in {"ImageNet": files, "12 megapixels": large}.items():
            dataset = folder_dataset(str(photos.link(chosen, Path(scratch, name), len(chosen))))
            count = math.ceil(arguments.crops / len(chosen))
            exact = crops_of(model, dataset, count)
            for kind, options in CACHES.items():
                with tempfile.TemporaryDirectory() as cache:
                    ours = crops_of(model, dataset, count, cache=cache, **options)
                print(f"| {name} | {kind} | {row(ours, exact, len(chosen))} |", flush=True)


if __name__ == "__main__":
    main()
