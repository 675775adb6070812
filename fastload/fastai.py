"""fastai's DataLoaders on fastload's engines, and callbacks that do not stall the GPU."""

import importlib.util
import typing

if importlib.util.find_spec("fastai") is None:
    raise ModuleNotFoundError("fastload.fastai needs fastai: pip install fastai", name="fastai")
if importlib.util.find_spec("fasttransform") is None:
    raise ImportError("fastload.fastai needs fastai 2.8 or later: pip install -U fastai")

from fastload._integrations.fastai import stars as _stars
from fastload._integrations.fastai.activations import ActivationStats
from fastload._tools.diagnose.fastai.stalls import StallReport

if typing.TYPE_CHECKING or importlib.util.find_spec("fastload._core"):
    from fastload._integrations.fastai.augment.augmentation import aug_transforms
    from fastload._integrations.fastai.data.factories import (
        DataBlock,
        ImageDataLoaders,
        SegmentationDataLoaders,
        wrap_dls,
    )
else:
    from fastload._fallback.fastai import *  # noqa: F403

__all__ = [
    "ActivationStats",
    "DataBlock",
    "ImageDataLoaders",
    "SegmentationDataLoaders",
    "StallReport",
    "aug_transforms",
    "wrap_dls",
]

_stars.keep({name: globals()[name] for name in __all__})
