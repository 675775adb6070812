"""A loader's position from epoch to epoch, and its saved form."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sized
from typing import Any

from fastload._ir.generator_states import HERE
from fastload._pipeline.state import resharding, snapshot
from fastload._pipeline.state.cursor import EpochState, IteratorState
from fastload._runtime import seeds
from fastload._runtime.cores import rank_and_world
from fastload._runtime.warning_log import WarningLog

VERSION = 2
_UNORDERED = ("early", "by_worker")


def _length(thing: Any) -> int | None:
    try:
        return len(thing) if isinstance(thing, Sized) else None
    except Exception:
        return None


def _shape(loader: Any) -> list[int | None]:
    return [_length(loader.dataset), _length(loader)]


class Progress:
    def __init__(self) -> None:
        self._iterator_states = [
            IteratorState(EpochState(finished=True), is_open=False)
        ]  # The newest is last.
        self._loaded: EpochState | None = None
        self._forgives_a_peek = False
        # Lightning opens a resumed loader before it sets the sampler's epoch.
        self.awaits_set_epoch = False

    def begin(self, loader: Any, keeps_seed: bool) -> IteratorState:
        """A new iterator's state, at the position where it starts."""
        newest = self._iterator_states[-1]
        # A loaded state holds until it is used, since frameworks open spare iterators.
        taken = newest.epoch_state.delivered - newest.first
        if (
            self._loaded
            and newest.epoch_state is not self._loaded
            and (taken or newest.epoch_state.finished)
        ):
            is_peek = self._forgives_a_peek and taken == 1 and not newest.epoch_state.finished
            self._forgives_a_peek = False
            if not (is_peek and (not newest.is_open or loader.persistent_workers)):
                self._loaded, self.awaits_set_epoch = None, False
        last = self._loaded or newest.epoch_state
        if self._loaded and not last.finished:
            epoch_state = dataclasses.replace(last, generators=dict(last.generators))
        elif last.seed is not None and (loader.persistent_workers if self._loaded else keeps_seed):
            epoch_state = EpochState(last.seed, generators=dict(last.generators))
        else:
            epoch_state = EpochState()
        if self._loaded and last.finished and last.opened:
            snapshot.restore_samplers(last.opened, loader._index_sampler, overrides_epoch=False)
            snapshot.restore_generators(last.opened, loader._index_sampler, loader.generator)
        unfinished = (x for x in self._iterator_states if x.is_open and not x.epoch_state.finished)
        self._iterator_states = [*unfinished, IteratorState(epoch_state, epoch_state.delivered)]
        return self._iterator_states[-1]

    def _current(self) -> EpochState:
        """That of the iterator which was used last, unless it was only a peek beside another."""
        *others, last = sorted(
            self._iterator_states, key=lambda iterator_state: iterator_state.last_used
        )
        for other in reversed(others) if not last.is_open and not last.epoch_state.finished else ():
            if other.is_open and other.epoch_state.delivered >= last.epoch_state.delivered:
                return other.epoch_state
        return last.epoch_state

    def save(self, loader: Any, stops_after: float | None) -> dict[str, Any]:
        """`stops_after` is for a caller that counts an epoch's batches, and asks for no more."""
        epoch_state = self._current()
        if (
            epoch_state.finished or _has_reached(epoch_state, loader, stops_after)
        ) and epoch_state is not self._loaded:
            now = snapshot.take(loader._index_sampler, loader.generator)
            kept = epoch_state.generators
            epoch_state = EpochState(epoch_state.seed, finished=True, opened=now, generators=kept)
        about: dict[str, Any] = {
            "version": VERSION,
            "rank": rank_and_world()[0],
            "lengths": _shape(loader),
        }
        about["sharding"] = resharding.sharding_of(loader._index_sampler)
        state = {
            **about,
            **copy.deepcopy({**vars(epoch_state), "generators": None}),
        }
        state |= {name: list(getattr(epoch_state, name)) for name in _UNORDERED}
        now_here = seeds.get_states()
        state["generators"] = {
            name: snapshot.plain_states(x or now_here) for name, x in epoch_state.generators.items()
        }
        return state

    def load(
        self, loader: Any, state: Any, warning_log: WarningLog, stops_after: float | None
    ) -> None:
        """Makes the next iterator start there. Raises ValueError."""
        epoch_state = _parse(state)
        old, new = state.get("sharding"), resharding.sharding_of(loader._index_sampler)
        if old and new and list(old) != new and state["lengths"][0] == _shape(loader)[0]:
            done = resharding.samples_done(
                epoch_state.resharded, epoch_state.batches, old, state["lengths"][0]
            )
            epoch_state = dataclasses.replace(
                epoch_state, batches=0, checksum=0, early=(), generators={}, resharded=done
            )
        elif list(state["lengths"]) != _shape(loader):
            warning_log.once(
                "The saved state is of a loader with {} samples in {} batches, and this has {} in "
                "{}. It starts a new epoch.".format(*state["lengths"], *_shape(loader))
            )
            return
        if state["rank"] != rank_and_world()[0]:  # Lightning gives every rank the first one's.
            epoch_state.checksum, epoch_state.generators = None, {}
        if not epoch_state.finished and _has_reached(epoch_state, loader, stops_after):
            epoch_state = EpochState(
                epoch_state.seed, finished=True, generators=epoch_state.generators
            )
        own = epoch_state.generators.pop(HERE, None) if epoch_state.finished else None
        # Between epochs the global generators are the script's to restore, but Lightning does not.
        if own and stops_after is not None and not seeds.are_shared():
            seeds.set_states(own)
        self._iterator_states, self._loaded = (
            [IteratorState(epoch_state, epoch_state.delivered, is_open=False)],
            epoch_state,
        )
        self._forgives_a_peek = stops_after is None and not epoch_state.finished
        self.awaits_set_epoch = stops_after is not None and epoch_state.finished


def _has_reached(epoch_state: EpochState, loader: Any, limit: float | None) -> bool:
    return (
        limit is not None and 0 < min(limit, _length(loader) or math.inf) <= epoch_state.delivered
    )


def _parse(state: Any) -> EpochState:
    version = state.get("version") if isinstance(state, Mapping) else None
    if type(version) is int and version > VERSION:
        raise ValueError(f"The state has version {version}, from a newer fastload. Upgrade.")
    names = {field.name for field in dataclasses.fields(EpochState)} - {
        "generators",
        "resharded",
        *_UNORDERED,
    }
    is_whole = version in (1, VERSION) and state.keys() >= {*names, "rank", "lengths"}
    if not is_whole or type(state["batches"]) is not int or state["batches"] < 0:
        raise ValueError("This is not a loader's state. Give what state_dict() returned.")
    epoch_state = EpochState(**{name: copy.deepcopy(state[name]) for name in names})
    saved = state.get("generators", {})  # Version 1 has none, so its transforms are drawn anew.
    epoch_state.generators = {name: snapshot.states_from(x) for name, x in saved.items()}
    epoch_state.resharded = state.get("resharded", 0)
    epoch_state.early, epoch_state.by_worker = (tuple(state.get(name, ())) for name in _UNORDERED)
    return epoch_state
