"""Brings a worker's results to the main process, without fresh memory on either side.

torch gives each tensor a new file in shared memory. Faulting its pages in takes several times as
long as two copies between pages that are in use already.
"""

import collections
import contextlib
import functools
import io
import pickle
import secrets
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.multiprocessing import reductions

from fastload._device.buffers import BufferPool
from fastload._runtime.slots import Message, Slots

_LEAST_POOLED = 1 << 18  # In bytes.
_MOST_POOLS = 16
_open: weakref.WeakValueDictionary[str, "Transport"] = weakref.WeakValueDictionary()


class Transport:
    """A worker's copy sends, and the main process's receives."""

    def __init__(self) -> None:
        self.slots, self.name = Slots(), secrets.token_hex(8)
        self._pools = collections.defaultdict[int, BufferPool](BufferPool)  # By the buffer's place.
        _open[self.name] = self

    def __getstate__(self) -> dict[str, Any]:
        return {"slots": self.slots, "name": self.name}

    def send_finished(self, slot: int, batch: Any) -> Any:
        """Returns a Message, or else the batch itself, for torch to send."""
        with contextlib.suppress(Exception):
            return self.slots.send(slot, functools.partial(_pickled, batch))
        return batch

    def receive(self, message: Message, lease: Any) -> Any:
        places = iter(range(_MOST_POOLS))

        def copied(contents: memoryview) -> Any:
            place = next(places, None) if len(contents) >= _LEAST_POOLED else None
            if place is None:
                return bytearray(contents)
            memory = self._pools[place].lend(len(contents))
            np.copyto(memory, np.frombuffer(contents, np.uint8))
            return memory

        return self.slots.receive(message, lease, copied)


def named(name: str) -> Transport:
    """For torch's pinning thread, which is given only the result."""
    return _open[name]


def _pickled(batch: Any, buffer_callback: Callable[[Any], bool]) -> bytes:
    stream = io.BytesIO()
    _StoragePickler(stream, protocol=5, buffer_callback=buffer_callback).dump(batch)
    return stream.getvalue()


class _StoragePickler(pickle.Pickler):
    """Sends whole storages, so that tensors keep their strides and the memory that they share."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is torch.storage.TypedStorage:
            return _typed, (value._untyped_storage, value.dtype)
        if type(value) is torch.UntypedStorage:
            if value.is_shared():
                return reductions.reduce_storage(value)
            contents = torch.empty(0, dtype=torch.uint8, device="cpu").set_(value).numpy()
            return _untyped, (contents,)
        if isinstance(value, torch.Tensor) and (value.requires_grad or not value.is_cpu):
            raise pickle.PicklingError("torch has rules of its own for it")
        return NotImplemented


def _typed(storage: torch.UntypedStorage, dtype: torch.dtype) -> Any:
    return torch.storage.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _untyped(contents: Any) -> torch.UntypedStorage:
    return torch.from_numpy(contents).untyped_storage()
