"""fastai's own DataLoaders beside fastload's. Run by itself, it times Learner.predict."""

import argparse
import functools
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import contenders as loaders
from benchmarks.harness import photos
from benchmarks.harness.contenders import BATCH_SIZE, MEAN, SIZE, STD, Contender, Epoch

DESCRIPTIONS = {
    "fastai": f"fastai's RandomResizedCrop({SIZE}), up to the uint8 batch",
    "fastai-normalize": f"fastai's RandomResizedCrop({SIZE}), IntToFloatTensor and Normalize",
    "fastai-460": "fastai's Resize(460), up to the uint8 batch",
    "fastai-textbook": f"fastai's Resize(460), aug_transforms(size={SIZE}) and Normalize",
}


def _dls(name: str, root: str, device: str, workers: int) -> Any:
    from fastai.vision import all as v

    item, batch = v.RandomResizedCrop(SIZE), [v.Normalize.from_stats(MEAN, STD)]
    if name in ("fastai-460", "fastai-textbook"):
        item, batch = v.Resize(460), [*v.aug_transforms(size=SIZE, min_scale=0.75), *batch]
    files = v.get_image_files(root)
    block = v.DataBlock(
        (v.ImageBlock, v.CategoryBlock),
        get_y=v.parent_label,
        splitter=lambda items: (list(range(len(items))), [0, 1]),
        item_tfms=item,
        batch_tfms=batch,
    )
    dls = block.dataloaders(files, bs=BATCH_SIZE, num_workers=workers, device=device)
    if name in ("fastai", "fastai-460"):
        dls.train.after_batch = v.Pipeline()
    return dls


def _stock(name: str, root: str, device: str, workers: int) -> Epoch:
    return loaders.epochs_of(_dls(name, root, device, workers).train, device)


def _ours(name: str, cached: bool, root: str, device: str) -> Epoch:
    from fastload.fastai import wrap_dls

    options = loaders.lossy_cache(root) if cached else {}
    return loaders.epochs_of(wrap_dls(_dls(name, root, device, 0), **options).train, device)


def contenders(name: str, device: str) -> dict[str, Contender]:
    return {
        "stock": Contender(functools.partial(_stock, name), loaders.worker_settings()),
        "fastload": Contender(functools.partial(_ours, name, False), [{}]),
        "fastload, lossy cache": Contender(functools.partial(_ours, name, True), [{}]),
    }


def main() -> None:
    from fastai.vision import all as v

    from fastload.fastai import wrap_dls

    parser = argparse.ArgumentParser(description=__doc__)
    photos.add_arguments(parser, images=200)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root, origin = photos.prepare(arguments.folder, Path(scratch), arguments.images)
        dls = _dls("fastai-normalize", str(root), "cpu", loaders.cores())
        model = v.resnet18(num_classes=dls.c)
        learners = [v.Learner(x, model, path=scratch) for x in (dls, wrap_dls(dls))]
        times: list[list[float]] = [[], []]
        for number, file in enumerate(dls.items):
            for which in (number % 2, 1 - number % 2):  # The second finds the file in the caches.
                with learners[which].no_bar():
                    start = time.perf_counter()
                    learners[which].predict(file)
                    times[which].append(time.perf_counter() - start)
    theirs, ours = (statistics.median(x) * 1e3 for x in times)
    print(f"predict with ResNet-18, over {origin}: fastai {theirs:.1f} ms, fastload {ours:.1f} ms.")


if __name__ == "__main__":
    main()
