"""What install() has asked of every loader in this process. It imports no library."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

DEFAULTS: dict[str, Any] = {
    "engine": "auto",
    "cache": None,
    "cache_resolution": None,
    "resident": False,
    "dtype": None,
    "channels_last": False,
    "approximate_decode": False,
    "on_error": "raise",
    "threads": None,
}
ENGINES = "auto", "cpu", "gpu", "hybrid", "nvjpeg", "dali", "stock"


@dataclass
class Installation:
    options: dict[str, Any]  # As plain data, for other processes. A dtype is its name.
    # Set by `fastload run`. Takes a loader that begins an epoch, its meter, and what explains it.
    on_epoch: Callable[[Any, Any, Callable[[], Any]], None] | None = None


current: Installation | None = None
_is_unwatched = contextvars.ContextVar("is_unwatched", default=False)


def with_installed(given: dict[str, Any]) -> dict[str, Any]:
    """A loader's options, with the installed ones wherever it has the default."""
    if not current or given.get("engine") == "stock":
        return given
    import torch

    defaults, result = {"device": "auto", **DEFAULTS}, dict(given)
    for name, value in current.options.items():
        if given.get(name, defaults[name]) == defaults[name]:
            result[name] = getattr(torch, value) if name == "dtype" and value else value
    return result


def option(name: str, value: Any = ...) -> str:
    """Spells a loader's option as this script would give it, which may be as a flag."""
    if current and current.on_epoch:
        word = "FOLDER" if value is ... else str(value).removeprefix("torch.")
        return f"--{name.replace('_', '-')}{'' if value is True else f' {word}'}"
    if current:
        return f"fastload.install({name}={'...' if value is ... else repr(value)})"
    return f"{name}={'' if value is ... else repr(value)}"


def note_epoch(loader: Any, meter: Any, explain: Callable[[], Any]) -> None:
    if current and current.on_epoch and not _is_unwatched.get():
        with unwatched():
            current.on_epoch(loader, meter, explain)


@contextlib.contextmanager
def unwatched() -> Iterator[None]:
    """For passes that fastload makes itself, which are no epochs of the script's."""
    token = _is_unwatched.set(True)
    try:
        yield
    finally:
        _is_unwatched.reset(token)
