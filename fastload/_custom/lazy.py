"""A PIL image that stands for a file until something needs its pixels."""

import contextlib
import io
import os
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from PIL import Image

_opened: ContextVar[list[Any] | None] = ContextVar("opened", default=None)
_WITHOUT_PIXELS = {"__class__", "convert", "size", "width", "height", "mode", "close"}


def open_image(path: str | os.PathLike[str]) -> Image.Image:
    """`PIL.Image.open`, for a dataset's own `__getitem__`.

    Under fastload's loader the file is not decoded, unless your code touches its pixels before
    the transform. Anywhere else this is `Image.open(path)`.
    """
    return open_lazily(path)


def open_lazily(source: Any, *arguments: Any, **options: Any) -> Image.Image:
    """Takes the place of Image.open."""
    opened, file = _opened.get(), source
    if isinstance(source, io.BufferedReader) and source.seekable() and source.tell() == 0:
        file = source.name
    if opened is not None:
        opened.append(file)
    if opened is None or arguments or options or not isinstance(file, str | os.PathLike):
        return Image.open(source, *arguments, **options)
    return LazyImage(os.fspath(file))


@contextlib.contextmanager
def deferring() -> Iterator[list[Any]]:
    """Makes open_lazily lazy on this thread alone. Gives the list of what it opens."""
    opened: list[Any] = []
    token = _opened.set(opened)
    try:
        yield opened
    finally:
        _opened.reset(token)


def decoded(file: Any, mode: str | None) -> Image.Image:
    if mode is None:
        return Image.open(file)
    with Image.open(file) as image:
        return image.convert(mode)


def file_of(image: "LazyImage") -> Any:
    return _state(image)["file"]


def _state(image: "LazyImage") -> dict[str, Any]:
    return object.__getattribute__(image, "__dict__")  # type: ignore[no-any-return]


def _header(image: "LazyImage") -> tuple[tuple[int, int], str]:
    state = _state(image)
    if "header" not in state:
        with Image.open(state["file"]) as real:
            state["header"] = real.size, real.mode
    return state["header"]  # type: ignore[no-any-return]


def _become_real(image: "LazyImage") -> Image.Image:
    state = _state(image)
    real = decoded(state["file"], state["mode"])
    state.clear()
    state.update(vars(real))
    object.__setattr__(image, "__class__", type(real))
    return image


class LazyImage(Image.Image):
    """Knows its size and mode, and remembers a conversion. Any other use makes it the image."""

    def __init__(self, file: Any, mode: str | None = None) -> None:
        _state(self).update(file=file, mode=mode)

    def __getattribute__(self, name: str) -> Any:
        if name in _WITHOUT_PIXELS:
            return object.__getattribute__(self, name)
        return getattr(_become_real(self), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(_become_real(self), name, value)

    @property
    def size(self) -> tuple[int, int]:
        return _header(self)[0]

    @property
    def mode(self) -> str:
        return _state(self)["mode"] or _header(self)[1]

    def convert(self, mode: str | None = None, *arguments: Any, **options: Any) -> Image.Image:
        is_one_step = mode == "L" or (mode == "RGB" and _state(self)["mode"] != "L")
        if is_one_step and not arguments and not options:
            return LazyImage(file_of(self), mode)
        return _become_real(self).convert(mode, *arguments, **options)

    def close(self) -> None:
        pass

    def __enter__(self) -> "LazyImage":
        return self

    def __exit__(self, *exception: object) -> None:
        pass
