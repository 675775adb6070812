"""The memory that a lazy array would share with its views, and with tensors and images."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastload import _core
from fastload._tracing.guard import kind_of, materialize
from fastload._tracing.numpy.views import View
from fastload._tracing.trace import forget_materialized

Replay = tuple[Callable[[Any], Any], ...]  # What leads from an array to one of its views.


class Memory:
    """All who share it are materialized together, so that each sees the others' writes."""

    __slots__ = ("comparisons", "is_writeable", "loans", "members", "real", "view")

    def __init__(self, view: View, is_writeable: bool = True) -> None:
        self.view = view
        self.is_writeable = is_writeable
        self.comparisons = 0
        self.members: list[weakref.ref[Any]] = []  # The lazy arrays.
        self.loans: list[weakref.ref[Loan]] = []
        self.real: NDArray[Any] | None = None

    def users(self) -> int:
        return sum(x() is not None for x in (*self.members, *self.loans))

    def materialize(self) -> NDArray[Any]:
        if self.real is not None:
            return self.real
        members: list[Any] = [x for reference in self.members if kind_of(x := reference())]
        root = next((x for x in members if not x._state.replay), None)
        if root is None:
            real = self._rendered()
        else:
            _core.turn_into(root, self._rendered)
            real = root
        self.real = real
        for member in filter(kind_of, members):
            _core.turn_into(member, lambda: _replayed(real, member._state.replay))  # noqa: B023
        self.members.clear()  # ndarray.resize() refuses an array that has weak references.
        forget_materialized()
        for reference in self.loans:
            if (loan := reference()) and loan.image:
                materialize(loan.image())
        return real

    def _rendered(self) -> NDArray[Any]:
        view = self.view
        real = view.expression.rendered(view.axes)
        if not view.is_contiguous:  # The layout decides whether reshape() copies, for one.
            spans = [(side - 1) * x for side, x in zip(view.shape, view.strides, strict=True)]
            memory, size = np.empty(sum(map(abs, spans)) + 1, real.dtype), real.itemsize
            start, strides = -sum(x for x in spans if x < 0), [size * x for x in view.strides]
            spread: NDArray[Any] = np.ndarray(view.shape, real.dtype, memory, size * start, strides)
            spread[...], real = real, spread
        real.flags.writeable = self.is_writeable
        return real


def _replayed(array: NDArray[Any], replay: Replay) -> NDArray[Any]:
    for step in replay:
        array = step(array)
    return array


class Loan:
    """The share of a lazy tensor or image in an array's memory."""

    __slots__ = ("__weakref__", "_memory", "_replay", "image")

    def __init__(self, memory: Memory, replay: Replay) -> None:
        self._memory, self._replay = memory, replay
        self.image: weakref.ref[Any] | None = None  # A tensor asks for itself, at each use.
        memory.loans.append(weakref.ref(self))

    @property
    def is_real(self) -> bool:
        return self._memory.real is not None

    @property
    def is_shared(self) -> bool:
        return self.is_real or self._memory.users() > 1

    def shared_array(self) -> NDArray[Any] | None:
        """The real array. None if nothing else can see its memory."""
        return _replayed(self._memory.materialize(), self._replay) if self.is_shared else None
