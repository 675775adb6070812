"""Keeps a loader fastload's, with its options, when Accelerate builds another in its place."""

import functools
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from fastload._runtime.warning_log import warn

MODULE = "accelerate.data_loader"
_BUILDERS = "prepare_data_loader", "skip_first_batches"


def keep_ours(rebuild: Callable[[Any, Any], Any]) -> None:
    """Call it while Accelerate reads a loader of ours, as it does just before it builds its own.

    `rebuild` takes that loader and Accelerate's, and gives the one to use.
    """
    module, given = sys.modules[MODULE], _being_rebuilt()
    if not hasattr(module, "DataLoaderAdapter"):  # Before 0.34 it builds a loader of torch's.
        return
    if given is not None and not isinstance(given[1], module.DataLoaderAdapter):
        if given[0] == "skip_first_batches":
            warn(
                "Accelerate's skip_first_batches has made a loader of torch's, without fastload's "
                "options. Give it the loader that accelerator.prepare() returns."
            )
        _patch(module.DataLoaderAdapter, rebuild)


@functools.cache
def _patch(adapter: Any, rebuild: Callable[[Any, Any], Any]) -> None:
    original = adapter.__init__

    @functools.wraps(original)
    def __init__(self: Any, *arguments: Any, **keywords: Any) -> None:
        original(self, *arguments, **keywords)
        given = _being_rebuilt()
        source = given and vars(given[1]).get("base_dataloader", given[1])
        if source is None or "_fastload" not in vars(source):
            return
        # Accelerate corrects the state of such a loader by fields that only torchdata's has.
        if self.use_stateful_dataloader and type(self).__name__ == "DataLoaderDispatcher":
            warn(
                "Accelerate has made a loader of torchdata's, without fastload's options. "
                "Pass dispatch_batches=False to its DataLoaderConfiguration."
            )
            return
        self.base_dataloader = rebuild(source, self.base_dataloader)
        if hasattr(self.base_dataloader, "state_dict"):
            self.dl_state_dict = self.base_dataloader.state_dict()

    adapter.__init__ = __init__


def _being_rebuilt() -> tuple[str, Any] | None:
    """The function of Accelerate's that is running, and the loader that it was given."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if frame.f_code.co_name in _BUILDERS and frame.f_globals.get("__name__") == MODULE:
            return frame.f_code.co_name, frame.f_locals["dataloader"]
        frame = frame.f_back
    return None
