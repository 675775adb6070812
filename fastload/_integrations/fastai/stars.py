"""Keeps `from fastai.vision.all import *` from undoing an earlier import of fastload's names."""

import functools
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

import wrapt

_GATHERERS = (
    *("fastai.basics", "fastai.data.all", "fastai.callback.all", "fastbook"),
    *("fastai.vision.all", "fastai.text.all", "fastai.tabular.all"),
)


def keep(ours: Mapping[str, Any]) -> None:
    for name in _GATHERERS:
        wrapt.register_post_import_hook(functools.partial(_spare, ours), name)


def _spare(ours: Mapping[str, Any], module: ModuleType) -> None:
    """These modules have no __all__, so a star import asks their __getattr__ for it."""

    def __getattr__(name: str) -> list[str]:
        if name != "__all__":
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        importer = sys._getframe(1).f_globals
        kept = {x for x, value in ours.items() if importer.get(x) is value}
        return [x for x in vars(module) if not x.startswith("_") and x not in kept]

    vars(module).setdefault("__getattr__", __getattr__)
