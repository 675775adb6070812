"""Serves a loader of fastai's own class, in place."""

import weakref
from typing import Any

from fastload._integrations.fastai.data.loader import accelerate, stock_state
from fastload._integrations.fastai.data.loader_state import Service
from fastload._integrations.install import switch

_adopted = weakref.WeakSet[Any]()


class _AdoptedService(Service):
    is_adopted = True

    def take(self, dl: Any) -> None:
        _adopted.add(dl)


def adopt(dl: Any) -> None:
    accelerate(dl, _AdoptedService({}))


def _give_back() -> None:
    for dl in _adopted:
        dl.__dict__, dl.__class__ = stock_state(dl), dl._stock
    _adopted.clear()


switch.on_turning_off.append(_give_back)
