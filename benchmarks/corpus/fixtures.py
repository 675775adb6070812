"""What a case returns, and the inputs that cases read, made once from a folder of photos."""

import itertools
import json
import os
import shutil
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter, ImageOps

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLASSES = ("amber", "birch", "cedar", "delta")
_COPIES = itertools.count()


@dataclass
class Case:
    """A dataset with its loader's arguments, or a function that makes fastai's loaders.

    That takes the module with fastai's names, and the loaders' options.
    """

    dataset: Any = None
    arguments: dict[str, Any] = field(default_factory=dict)
    fastai: Callable[[Any, Any], Any] | None = None


def _once(path: Path, write: Callable[[Path], Any]) -> Path:
    """Has `write` fill the folder `path`, unless an earlier run did."""
    if not path.exists():
        draft = path.with_name(path.name + ".draft")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        write(draft)
        draft.rename(path)
    return path


def _bright(path: Path) -> Any:
    """The brighter half of an image. Targets derive from it, so that misalignment shows."""
    grey = Image.open(path).convert("L")
    level = np.asarray(grey.filter(ImageFilter.BoxBlur(min(grey.size) // 64)))
    return level > np.median(level)


def _is_in_colour(path: Path) -> bool:
    with Image.open(path) as image:
        return image.mode == "RGB"


class Data:
    """Makes sets of images under `root` from the colour JPEGs under `photos`."""

    def __init__(self, photos: Path, root: Path) -> None:
        found = sorted(p for p in photos.rglob("*") if p.suffix.lower() in (".jpg", ".jpeg"))
        self.photos = [path for path in found if _is_in_colour(path)]
        self.root = root
        if len(self.photos) < 32:
            raise ValueError(f"{photos} holds {len(self.photos)} colour JPEGs, and 32 are needed")

    def images(
        self, size: Any = None, suffix: str = "jpg", mode: str = "RGB", count: int = 0
    ) -> "Images":
        """The photos as they are, or at `size` (width, height). The larger, the fewer."""
        pixels = size[0] * size[1] if size else 200_000
        count = count or (1024 if pixels < 10_000 else 128 if pixels < 350_000 else 32)

        def write(folder: Path) -> None:
            files = [folder / f"{index:04}.{suffix}" for index in range(count)]
            for photo, file in zip(self.photos, files, strict=False):
                if (size, suffix, mode) == (None, "jpg", "RGB"):
                    shutil.copyfile(photo, file)
                else:
                    _fitted(photo, size, mode).save(file, quality=92, compress_level=3)
            for earlier, file in zip(files, files[len(self.photos) :], strict=False):
                os.link(earlier, file)

        shape = "{}x{}".format(*size) if size else "whole"
        home = self.root / f"{shape}-{mode}-{suffix}-{count}"
        return Images(home, _once(home / "images", write))


def _fitted(photo: Path, size: Any, mode: str) -> Image.Image:
    image = Image.open(photo).convert(mode)
    if size is None:
        return image
    fitted = ImageOps.fit(image, size)
    if size[0] <= 1.5 * image.width:
        return fitted
    # An enlargement is smoother than a camera's picture, and would decode too quickly.
    pixels = np.asarray(fitted)
    grain = np.random.default_rng(0).integers(-4, 5, pixels.shape, dtype=np.int16)
    return Image.fromarray((pixels + grain).clip(0, 255).astype(np.uint8))


class Images:
    """One folder of images, and the other forms that training code reads them in."""

    def __init__(self, home: Path, folder: Path) -> None:
        self.home, self.folder = home, folder
        self.paths = sorted(folder.iterdir())
        self.labels = [index % len(CLASSES) for index in range(len(self.paths))]
        self.records = list(zip(map(str, self.paths), self.labels, strict=True))
        self.captions = [f"photo {path.stem} of some {CLASSES[y]}" for path, y in self._labelled()]

    def _labelled(self) -> Iterable[tuple[Path, int]]:
        return zip(self.paths, self.labels, strict=True)

    def array(self) -> Any:
        return np.stack([np.asarray(Image.open(path)) for path in self.paths])

    def csv(self) -> Path:
        """Columns: file, label, id, path, kind (the label's name) and flag0 to flag11."""

        def write(folder: Path) -> None:
            rows = [
                {"file": path.name, "label": y, "id": path.stem, "path": path, "kind": CLASSES[y]}
                | {f"flag{bit}": int(path.stem) * 37 >> bit & 1 for bit in range(12)}
                for path, y in self._labelled()
            ]
            pd.DataFrame(rows).to_csv(folder / "table.csv", index=False)

        return _once(self.home / "csv", write) / "table.csv"

    def table(self) -> Any:
        return pd.read_csv(self.csv(), dtype={"id": str})

    def by_class(self) -> Path:
        """A folder for each class, of files named `CLASS_NUMBER`."""

        def write(folder: Path) -> None:
            for path, y in self._labelled():
                (folder / CLASSES[y]).mkdir(exist_ok=True)
                os.link(path, folder / CLASSES[y] / f"{CLASSES[y]}_{path.name}")

        return _once(self.home / "classes", write)

    def masks(self) -> list[Path]:
        """For each image, a file that holds 255 where it is bright and 0 elsewhere."""

        def write(folder: Path) -> None:
            for path in self.paths:
                Image.fromarray(_bright(path).astype(np.uint8) * 255).save(
                    folder / f"{path.stem}.png"
                )

        return sorted(_once(self.home / "masks", write).iterdir())

    @cached_property
    def boxes(self) -> list[list[list[int]]]:
        """For each image, the brightest few cells of a 4 by 4 grid, as x, y, width and height."""
        result = []
        for index, path in enumerate(self.paths):
            grey = Image.open(path).convert("L")
            w, h = grey.width // 4, grey.height // 4
            order = np.argsort(np.asarray(grey.resize((4, 4), Image.Resampling.BOX)), axis=None)[
                ::-1
            ]
            result.append([[i % 4 * w, i // 4 * h, w, h] for i in order[: 2 + index % 4].tolist()])
        return result

    def coco(self) -> Path:
        def write(folder: Path) -> None:
            notes = [
                {"image_id": index, "bbox": box, "area": box[2] * box[3], "category_id": y + 1}
                for index, (boxes, y) in enumerate(zip(self.boxes, self.labels, strict=True))
                for box in boxes
            ]
            content = {
                "images": [{"id": i, "file_name": path.name} for i, path in enumerate(self.paths)],
                "annotations": [note | {"id": i, "iscrowd": 0} for i, note in enumerate(notes)],
                "categories": [{"id": i + 1, "name": name} for i, name in enumerate(CLASSES)],
            }
            (folder / "boxes.json").write_text(json.dumps(content))

        return _once(self.home / "coco", write) / "boxes.json"

    def zip(self) -> Path:
        def write(folder: Path) -> None:
            with zipfile.ZipFile(folder / "images.zip", "w") as archive:
                for path in self.paths:
                    archive.write(path, path.name)

        return _once(self.home / "zip", write) / "images.zip"

    def lmdb(self) -> Path:
        """The files' bytes, keyed by their stems. A new copy: a process opens a store only once."""
        import lmdb

        def write(folder: Path) -> None:
            with lmdb.open(str(folder), map_size=1 << 30) as store, store.begin(write=True) as put:
                for path in self.paths:
                    put.put(path.stem.encode(), path.read_bytes())

        copy = self.home / f"lmdb-copy-{next(_COPIES)}"
        return shutil.copytree(_once(self.home / "lmdb", write), copy, dirs_exist_ok=True)

    def hugging_face(self) -> Any:
        """A memory-mapped `datasets.Dataset`, with the columns image, label and text."""
        import datasets

        def write(folder: Path) -> None:
            files = [{"bytes": path.read_bytes(), "path": None} for path in self.paths]
            columns = {"image": files, "label": self.labels, "text": self.captions}
            table = datasets.Dataset.from_dict(columns).cast_column("image", datasets.Image())
            table.save_to_disk(str(folder))

        datasets.disable_progress_bars()
        return datasets.load_from_disk(str(_once(self.home / "arrow", write)))
