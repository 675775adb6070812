"""What a stand-in's transform returns, and finding it again in a sample."""

from collections.abc import Callable
from typing import Any, NoReturn


class Token:
    """Notes any use in a flag, because the user's code may swallow the exception."""

    def __init__(self, source: Any, transform: int, mode: str) -> None:
        self.source = source  # A path, or a PIL image.
        self.transform = transform
        self.image_mode = mode
        self.was_used = False

    def _use(self, *arguments: Any, **options: Any) -> NoReturn:
        self.was_used = True
        raise TypeError("the image has not been made yet")

    __getattr__ = __getitem__ = __iter__ = __len__ = __bool__ = __array__ = __neg__ = _use
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __lt__ = _use


class Hole(str):
    """The place of an image. As a string, it comes through pickling and default_collate."""


HOLE = Hole("<image>")


def is_hole(value: Any) -> bool:
    return type(value) is Hole


def replace(value: Any, is_target: Callable[[Any], bool], new: Any) -> tuple[Any, int]:
    """A sample or a batch with `new` in place of each target, and the number of those."""
    if is_target(value):
        return new, 1
    kind, count, items = type(value), 0, []
    for item in value.values() if kind is dict else value if kind in (tuple, list) else ():
        item, found = replace(item, is_target, new)
        items.append(item)
        count += found
    if not count:
        return value, 0
    return dict(zip(value, items, strict=True)) if kind is dict else kind(items), count
