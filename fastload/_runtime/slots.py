"""Shared memory in which workers leave the large buffers of what they send.

A pipe would copy a file's bytes four times, and fresh shared memory would fault in each page. So
the main process gives each task a slot, and reuses it once nothing refers to the result's buffers.
"""

import mmap
import os
import pickle
import weakref
from collections import deque
from collections.abc import Callable
from multiprocessing.reduction import DupFd
from typing import Any, NamedTuple

import numpy as np

from fastload import _core

_SPACING = 1 << 38  # Of the slots, in a file that has pages only where it was written.
_LEAST_BYTES = 1 << 12  # A smaller buffer goes with the message.
_ALIGNMENT = 64


class Message(NamedTuple):
    slot: int
    pickled: bytes
    buffers: list[tuple[int, int, bool]]  # The start and the end of each, and if it is read-only.


class Lease:
    """The use of one slot, for as long as this object lives."""

    def __init__(self, number: int, give_back: Callable[[int], None]) -> None:
        self.number = number
        weakref.finalize(self, give_back, number).atexit = False


class Slots:
    def __init__(self, descriptor: int | None = None) -> None:
        self._descriptor = _core.memory_file() if descriptor is None else descriptor
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._free = deque[int]()
        self._count = 0
        self._maps: dict[int, mmap.mmap] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """For a worker that is being spawned."""
        return _inherited, (DupFd(self._descriptor),)

    def lease(self) -> Lease:
        if not self._free:
            self._free.append(self._count)
            self._count += 1
        return Lease(self._free.pop(), self._free.append)

    def send(self, number: int, dump: Callable[[Callable[[Any], bool]], bytes]) -> Message:
        """`dump` pickles a value with this `buffer_callback`."""
        buffers: list[tuple[int, int, bool]] = []

        def write(buffer: pickle.PickleBuffer) -> bool:
            view = buffer.raw()
            if len(view) < _LEAST_BYTES:
                return True
            start = -(-buffers[-1][1] // _ALIGNMENT) * _ALIGNMENT if buffers else 0
            if os.pwrite(self._descriptor, view, number * _SPACING + start) < len(view):
                return True
            buffers.append((start, start + len(view), view.readonly))
            return False

        return Message(number, dump(write), buffers)

    def receive(self, message: Message, lease: Lease | None, copied: Callable[[Any], Any]) -> Any:
        """Users may keep writeable buffers, so those are `copied`, as all are without a `lease`."""
        if not message.buffers:
            return pickle.loads(message.pickled)
        number, size = message.slot, message.buffers[-1][1]
        if len(self._maps.get(number, b"")) < size:
            self._maps[number] = mmap.mmap(self._descriptor, size, offset=number * _SPACING)
        loan = np.frombuffer(self._maps[number], np.uint8, size)
        weakref.finalize(loan, id, lease).atexit = False
        whole = loan.data.toreadonly()
        parts = [
            whole[i:j] if is_read_only and lease else copied(whole[i:j])
            for i, j, is_read_only in message.buffers
        ]
        return pickle.loads(message.pickled, buffers=parts)


def _inherited(descriptor: Any) -> Slots:
    return Slots(descriptor.detach())
