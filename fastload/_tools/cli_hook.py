"""What `fastload run` adds to install(). It imports no library until a loader begins an epoch."""

from collections.abc import Callable, Mapping
from typing import Any

from fastload._runtime import installation


def watch_epochs(settings: Mapping[str, Any]) -> None:
    def on_epoch(loader: Any, meter: Any, explain: Callable[[], Any]) -> None:
        from fastload._tools import summary

        summary.note_epoch(settings, loader, meter, explain)

    assert installation.current
    installation.current.on_epoch = on_epoch
