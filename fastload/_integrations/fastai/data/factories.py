"""The ways to get fastai DataLoaders that fastload serves."""

import copy
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fastai.data import block, core, transforms
from fastai.vision import data
from fastai.vision.core import PILImage

from fastload._cache.format.location import location_of
from fastload._integrations.fastai.data.cached import datasets_of
from fastload._integrations.fastai.data.loader import accelerated, take_options
from fastload._pipeline.config import Options
from fastload._runtime.installation import DEFAULTS


def wrap_dls(dls: Any, **options: Any) -> Any:
    """A copy of fastai's `dls` whose batches come from fastload. `dls` itself is not changed.

    The options are `engine`, `cache`, `cache_resolution`, `resident`, `dtype`, `channels_last`,
    `approximate_decode`, `on_error` and `threads`, as for fastload.DataLoader. Batches arrive on
    `dls.device`.
    """
    if not isinstance(dls, core.DataLoaders):
        raise TypeError(f"wrap_dls needs fastai's DataLoaders, not a {type(dls).__name__}.")
    for name in options.keys() - DEFAULTS.keys():
        raise TypeError(f"wrap_dls has no option {name!r}. It has {', '.join(DEFAULTS)}.")
    result = copy.copy(dls)
    for ours in ImageDataLoaders, SegmentationDataLoaders:
        if isinstance(result, ours):  # An export names its class.
            result.__class__ = ours.__base__
    result.loaders = [accelerated(dl, options) for dl in dls.loaders]
    return result


def _checked_options(keywords: dict[str, Any]) -> dict[str, Any]:
    """A wrong one should not have to wait for a long scan."""
    options = take_options(keywords)
    Options.of(options)
    return options


class DataBlock(block.DataBlock):
    """fastai's DataBlock. It and its `dataloaders()` also take the options of wrap_dls."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._options = _checked_options(kwargs)
        super().__init__(*args, **kwargs)

    def dataloaders(self, *args: Any, **kwargs: Any) -> Any:
        options = {**self._options, **_checked_options(kwargs)}
        return wrap_dls(super().dataloaders(*args, **kwargs), **options)

    def weighted_dataloaders(self, *args: Any, **kwargs: Any) -> Any:
        options = {**self._options, **_checked_options(kwargs)}
        return wrap_dls(super().weighted_dataloaders(*args, **kwargs), **options)


def _unbound(name: str) -> Any:
    """fastai stores some factories bound to its own class, which a subclass would not get past."""
    return classmethod(getattr(data.ImageDataLoaders, name).__func__)


class SegmentationDataLoaders(data.SegmentationDataLoaders):
    """fastai's SegmentationDataLoaders. `from_label_func` also takes the options of wrap_dls."""

    from_label_func: Any = classmethod(data.SegmentationDataLoaders.from_label_func.__func__)

    @classmethod
    def from_dblock(cls, *args: Any, **kwargs: Any) -> Any:
        options = _checked_options(kwargs)
        return wrap_dls(super().from_dblock(*args, **kwargs), **options)


class ImageDataLoaders(data.ImageDataLoaders):
    """fastai's ImageDataLoaders. Each `from_` method also takes the options of wrap_dls."""

    from_csv = _unbound("from_csv")
    from_name_func = _unbound("from_name_func")
    from_name_re = _unbound("from_name_re")
    from_path_re = _unbound("from_path_re")

    @classmethod
    def from_dblock(cls, *args: Any, **kwargs: Any) -> Any:
        options = _checked_options(kwargs)
        return wrap_dls(super().from_dblock(*args, **kwargs), **options)

    @classmethod
    def from_dsets(cls, *args: Any, **kwargs: Any) -> Any:
        options = _checked_options(kwargs)
        return wrap_dls(super().from_dsets(*args, **kwargs), **options)

    @classmethod
    def from_cache(
        cls,
        path: str | os.PathLike[str],
        train: str = "train",
        valid: str = "valid",
        valid_pct: float | None = None,
        seed: int | None = None,
        vocab: Any = None,
        item_tfms: Any = None,
        batch_tfms: Any = None,
        img_cls: Any = PILImage,
        label_func: Callable[[Path], Any] = transforms.parent_label,
        **kwargs: Any,
    ) -> Any:
        """As `from_folder`, over the images of a cache. The originals are not needed.

        A cache of a single folder of classes is split at random, by default with a fifth for
        validation. `label_func` gets the path that an image had.
        """
        options = _checked_options(kwargs)
        datasets = datasets_of(
            location_of(path), (train, valid), valid_pct, seed, label_func, vocab, img_cls
        )
        tfms = block.DataBlock(
            [data.ImageBlock(img_cls)], item_tfms=item_tfms, batch_tfms=batch_tfms
        )
        dls = datasets.dataloaders(after_item=tfms.item_tfms, after_batch=tfms.batch_tfms, **kwargs)
        return wrap_dls(dls, **options)
