"""Keeps a forked child from freeing events, or memory that two streams have used.

Freeing either calls CUDA, which a child cannot do, and so aborts the process. A worker
does that when it collects garbage that it has inherited, or replaces what holds a batch.
"""

import ctypes
import os
import threading
import weakref
from collections import deque

import torch
from torch.multiprocessing.reductions import StorageWeakRef

_storages: deque[StorageWeakRef] = deque()
_holders: "weakref.WeakSet[object]" = weakref.WeakSet()
_lock = threading.Lock()


def keep_events_in_children(holder: object) -> None:
    _holders.add(holder)


def keep_in_children(tensor: torch.Tensor) -> None:
    reference = StorageWeakRef(tensor.untyped_storage())
    with _lock:
        _storages.append(reference)
        # Looking at more than are added keeps the queue near the number that are alive.
        for _ in range(2):
            if _storages[0].expired():
                _storages.popleft()
            else:
                _storages.rotate(-1)


def _keep_for_ever() -> None:
    alive = [torch.UntypedStorage._new_with_weak_ptr(x.cdata) for x in _storages]
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([alive, *_holders]))


os.register_at_fork(after_in_child=_keep_for_ever)
