"""Serves a DataLoader of torch's own class, which gains no attribute but a private one."""

import weakref
from typing import Any

from fastload._compile.naming import described
from fastload._integrations.install import switch
from fastload._pipeline.config import Options
from fastload._pipeline.iteration.iterator import LoaderIterator
from fastload._pipeline.loader_state import LoaderState
from fastload._pipeline.wrapping import wrap_dataset
from fastload._runtime.installation import DEFAULTS

_patched = weakref.WeakValueDictionary[int, Any]()


class PatchedLoaderState(LoaderState):
    is_patched = True
    _wrapped: tuple[Options, Any] | None = None

    def _take(self, loader: Any, options: dict[str, Any]) -> dict[str, Any]:
        return options

    def wrapped_dataset(self, loader: Any) -> Any:
        """For a subclass with an iterator of its own, which only a dataset can speed up."""
        dataset, options = loader.dataset, self.options(loader)
        if options.engine == "stock" or hasattr(dataset, "state_dict"):  # A wrapper would hide it.
            return dataset
        if not (self._wrapped and self._wrapped[0] == options):
            kept = {
                x: getattr(options, x)
                for x in ("cache", "cache_resolution", "approximate_decode", "threads")
            }
            if options != Options.of({**kept, "spares_fixed": options.spares_fixed}):
                self.builder.warning_log.once(
                    f"{described(loader)} has an iterator of its own, so of the options only the "
                    "cache, approximate decoding and the threads apply to it."
                )
            self._wrapped = options, wrap_dataset(dataset, **kept)
        return self._wrapped[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled loader needs no fastload."""
        return type(None), ()


def patch_loader(loader: Any) -> None:
    if _patched.get(id(loader)) is not loader:  # A copy would share the original's state.
        vars(loader)["_fastload"] = PatchedLoaderState(loader, {"device": "auto", **DEFAULTS})
        _patched[id(loader)] = loader


def _give_back() -> None:
    for loader in _patched.values():
        del vars(loader)["_fastload"]
        if isinstance(loader._iterator, LoaderIterator):  # Of persistent workers.
            loader._iterator = None
    _patched.clear()


switch.on_turning_off.append(_give_back)
