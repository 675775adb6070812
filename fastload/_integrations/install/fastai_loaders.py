"""Serves a loader of fastai's own class, in position."""

import weakref
from typing import Any

from fastload._integrations.fastai.data.loader import accelerate, stock_state
from fastload._integrations.fastai.data.loader_state import FastaiLoaderState
from fastload._integrations.install import switch

_patched = weakref.WeakSet[Any]()


class _PatchedLoaderState(FastaiLoaderState):
    is_patched = True

    def take(self, dl: Any) -> None:
        _patched.add(dl)


def patch_loader(dl: Any) -> None:
    accelerate(dl, _PatchedLoaderState({}))


def _give_back() -> None:
    for dl in _patched:
        dl.__dict__, dl.__class__ = stock_state(dl), dl._stock
    _patched.clear()


switch.on_turning_off.append(_give_back)
