"""A fastai Datasets over the images of a cache."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastai.data.core import Datasets
from fastai.data.transforms import Categorize, GrandparentSplitter, RandomSplitter
from fasttransform import Transform

from fastload._cache.format.location import Location
from fastload._cache.read.reader import Reader
from fastload._integrations.fastai.data.columns import FromCache


class _Read(FromCache, Transform):
    """Gives the image for a path that the cache has, and passes any other path on."""

    def __init__(self, reader: Reader, mode: str) -> None:
        self.reader, self._mode = reader, mode

    def encodes(self, path: Path) -> Any:
        is_cached = str(path) in self.reader
        return self.reader.image(str(path)).convert(self._mode) if is_cached else path


class _Datasets(Datasets):
    def new_empty(self) -> Any:
        """For an export, which must not need the cache or fastload."""
        empty = Datasets(tls=[tl.new_empty() for tl in self.tls], n_inp=self.n_inp)
        images = empty.tls[0]
        images.tfms = type(images.tfms)(list(images.tfms.fs[1:]), images.tfms.split_idx)
        images.types = images.types[1:]
        return empty


def datasets_of(
    path: Location,
    folders: tuple[str, str],
    valid_pct: float | None,
    seed: int | None,
    label_func: Callable[[Path], Any],
    vocab: Any,
    img_cls: Any,
) -> Any:
    """`folders` name the training and the validation images. Raises CacheError or ValueError."""
    reader = Reader.of_everything(path)
    files = [Path(file) for file in reader.paths]
    present = {file.parent.parent.name for file in files}
    if valid_pct is None and present >= set(folders):
        files = [file for file in files if file.parent.parent.name in folders]
        splits = GrandparentSplitter(*folders)(files)
    elif valid_pct is None and len(present) > 1:
        raise ValueError(
            f"The cache {path} holds the folders {', '.join(sorted(present)[:10])}. Name two with "
            "train= and valid=, or split them all at random with valid_pct=."
        )
    else:
        splits = RandomSplitter(0.2 if valid_pct is None else valid_pct, seed)(files)
    if not files:
        raise ValueError(f"The cache {path} is empty. Fill it: fastload cache build SRC {path}")
    images = [_Read(reader, img_cls._open_args["mode"]), img_cls.create]
    return _Datasets(files, [images, [label_func, Categorize(vocab)]], splits=splits)
