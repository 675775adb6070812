"""A loader's place from epoch to epoch, and its saved form."""

import copy
import dataclasses
import math
from collections.abc import Mapping, Sized
from typing import Any

from fastload._pipeline.generators import HERE
from fastload._pipeline.state import snapshot
from fastload._pipeline.state.cursor import EpochState, Visit
from fastload._runtime import seeds
from fastload._runtime.cores import rank_and_world
from fastload._runtime.warning_log import Notices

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
        self._visits = [Visit(EpochState(finished=True), is_open=False)]  # The newest is last.
        self._loaded: EpochState | None = None
        self._forgives_a_peek = False
        self._engine: str | None = None  # Of the latest epoch.
        self.pinned_engine: str | None = None  # Of a loaded state, since engines round differently.
        # Lightning opens a resumed loader before it sets the sampler's epoch.
        self.awaits_set_epoch = False

    def begin(self, loader: Any, engine: str, keeps_seed: bool) -> Visit:
        """A new iterator's visit, at the place where it starts."""
        self._engine, newest = engine, self._visits[-1]
        # A loaded state holds until it is used, since frameworks open spare iterators.
        taken = newest.place.delivered - newest.first
        if self._loaded and newest.place is not self._loaded and (taken or newest.place.finished):
            is_peek = self._forgives_a_peek and taken == 1 and not newest.place.finished
            self._forgives_a_peek = False
            if not (is_peek and (not newest.is_open or loader.persistent_workers)):
                self._loaded, self.awaits_set_epoch = None, False
        last = self._loaded or newest.place
        if self._loaded and not last.finished:
            place = dataclasses.replace(last, generators=dict(last.generators))
        elif last.seed is not None and (loader.persistent_workers if self._loaded else keeps_seed):
            place = EpochState(last.seed, generators=dict(last.generators))
        else:
            place = EpochState()
        if self._loaded and last.finished and last.opened:
            snapshot.restore_samplers(last.opened, loader._index_sampler, overrides_epoch=False)
            snapshot.restore_generators(last.opened, loader._index_sampler, loader.generator)
        unfinished = (x for x in self._visits if x.is_open and not x.place.finished)
        self._visits = [*unfinished, Visit(place, place.delivered)]
        return self._visits[-1]

    def _current(self) -> EpochState:
        """That of the iterator which was used last, unless it was only a peek beside another."""
        *others, last = sorted(self._visits, key=lambda visit: visit.last_used)
        for other in reversed(others) if not last.is_open and not last.place.finished else ():
            if other.is_open and other.place.delivered >= last.place.delivered:
                return other.place
        return last.place

    def save(self, loader: Any, stops_after: float | None) -> dict[str, Any]:
        """`stops_after` is for a caller that counts an epoch's batches, and asks for no more."""
        place = self._current()
        if (
            place.finished or _has_reached(place, loader, stops_after)
        ) and place is not self._loaded:
            now = snapshot.take(loader._index_sampler, loader.generator)
            kept = {name: x for name, x in place.generators.items() if name != HERE}
            place = EpochState(place.seed, finished=True, opened=now, generators=kept)
        about = {"version": VERSION, "rank": rank_and_world()[0], "lengths": _shape(loader)}
        state = {
            **about,
            "engine": self._engine,
            **copy.deepcopy({**vars(place), "generators": None}),
        }
        state |= {name: list(getattr(place, name)) for name in _UNORDERED}
        now_here = seeds.get_states()
        state["generators"] = {
            name: snapshot.plain_states(x or now_here) for name, x in place.generators.items()
        }
        return state

    def load(self, loader: Any, state: Any, notices: Notices, stops_after: float | None) -> None:
        """Makes the next visit start there. Raises ValueError."""
        place = _parse(state)
        if list(state["lengths"]) != _shape(loader):
            notices.once(
                "The saved state is of a loader with {} samples in {} batches, and this has {} in "
                "{}. It starts a new epoch.".format(*state["lengths"], *_shape(loader))
            )
            return
        if state["rank"] != rank_and_world()[0]:  # Lightning gives every rank the first one's.
            place.checksum, place.generators = None, {}
        if not place.finished and _has_reached(place, loader, stops_after):
            place = EpochState(place.seed, finished=True, generators=place.generators)
        self._visits, self._loaded = [Visit(place, place.delivered, is_open=False)], place
        self._engine = self.pinned_engine = state.get("engine")
        self._forgives_a_peek = stops_after is None and not place.finished
        self.awaits_set_epoch = stops_after is not None and place.finished


def _has_reached(place: EpochState, loader: Any, limit: float | None) -> bool:
    return limit is not None and 0 < min(limit, _length(loader) or math.inf) <= place.delivered


def _parse(state: Any) -> EpochState:
    version = state.get("version") if isinstance(state, Mapping) else None
    if type(version) is int and version > VERSION:
        raise ValueError(f"The state has version {version}, from a newer fastload. Upgrade.")
    names = {field.name for field in dataclasses.fields(EpochState)} - {"generators", *_UNORDERED}
    is_whole = version in (1, VERSION) and state.keys() >= {*names, "rank", "lengths"}
    if not is_whole or type(state["batches"]) is not int or state["batches"] < 0:
        raise ValueError("This is not a loader's state. Give what state_dict() returned.")
    place = EpochState(**{name: copy.deepcopy(state[name]) for name in names})
    saved = state.get("generators", {})  # Version 1 has none, so its transforms are drawn anew.
    place.generators = {name: snapshot.states_from(x) for name, x in saved.items()}
    place.early, place.by_worker = (tuple(state.get(name, ())) for name in _UNORDERED)
    return place
