"""The stock path: torch's own iterator, plus the device and dtype that were asked for."""

from typing import Any

from torch.utils import data

from fastload._device.placement import Placement
from fastload._pipeline.iteration.arrivals import Arrivals
from fastload._pipeline.state.cursor import DRAWN_ANEW, Cursor, EpochState
from fastload._runtime.warning_log import WarningLog


class StockBatches:
    def __init__(
        self,
        loader: data.DataLoader[Any],
        placement: Placement,
        epoch_state: EpochState,
        warning_log: WarningLog,
        kept: Any,
    ) -> None:
        """`kept` is torch's iterator of the epoch before, if its workers persist."""
        self.inner = kept
        self._loader = loader
        self._placement = placement
        self._epoch_state = epoch_state
        self._warning_log = warning_log
        self._has_started = False
        self._arrivals: Arrivals | None = None
        self._repeats: list[int] = []  # By worker, of a resumed iterable dataset.

    def start(self) -> None:
        if self._has_started:
            return
        self._has_started, loader, epoch_state = True, self._loader, self._epoch_state
        is_iterable, workers = isinstance(loader.dataset, data.IterableDataset), loader.num_workers
        # Without a count for each worker, only the usual order tells which batches were delivered.
        is_counted = is_iterable and 0 < len(epoch_state.by_worker) == workers
        is_unordered = workers > 0 and not getattr(loader, "in_order", True)
        is_unordered &= is_counted or not (is_iterable and epoch_state.batches)
        loader.in_order = not is_unordered
        if self.inner is None:
            with self._placement.on_own_device():
                self.inner = loader._get_iterator()
        else:
            self.inner._index_sampler, self.inner._in_order = loader._index_sampler, loader.in_order
            self.inner._reset(loader)
        if epoch_state.seed is None:
            epoch_state.seed = int(self.inner._base_seed)
        if epoch_state.delivered:
            self._warning_log.once(DRAWN_ANEW)
        if is_unordered or is_counted:
            self._arrivals = Arrivals.of(self.inner)
        if not is_counted:
            epoch_state.by_worker = (0,) * workers if is_iterable and is_unordered else ()
            for _ in range(epoch_state.batches if is_iterable else 0):
                next(self.inner, None)
        self._repeats = list(epoch_state.by_worker)

    def next(self) -> Any:
        batch = self._take()
        return batch if self._placement.is_stock else self._placement.place(batch)

    def _take(self) -> Any:
        """What torch's iterator gives next, unless it was delivered before a state was saved."""
        self.start()
        if self._arrivals is None:
            return next(self.inner)
        while True:
            try:
                batch = next(self.inner)
            except Exception:
                if self._note_arrival():
                    raise
            else:
                if self._note_arrival():
                    return batch

    def _note_arrival(self) -> bool:
        """Tells the position which batch has just come, or raised. False if that is a repeat."""
        assert self._arrivals is not None
        if (arrival := self._arrivals.take()) is None:
            return True
        (task, worker), epoch_state, cursor = (
            arrival,
            self._epoch_state,
            self._loader._index_sampler,
        )
        if isinstance(cursor, Cursor):
            cursor.note_arrival(task)
        elif self._repeats[worker]:
            self._repeats[worker] -= 1
            return False
        else:
            epoch_state.by_worker = tuple(
                x + (i == worker) for i, x in enumerate(epoch_state.by_worker)
            )
        return True

    def close(self) -> None:
        pass
