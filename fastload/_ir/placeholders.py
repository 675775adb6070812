"""Marks where a sample's images belong, and finds those places again in a sample or a batch."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any


class Placeholder(str):
    """Its text is the image's number within its sample.

    As a string, it comes through pickling and default_collate.
    """

    __slots__ = ()


FIRST = Placeholder(0)
_NUMBERS = (int, float)
_MAPPINGS = (dict, OrderedDict)


def replace(value: Any, kind: Any, new: Callable[[Any], Any]) -> Any:
    """`value`, with `new(x)` for each x of this kind. A container is copied if it has one."""
    own = type(value)
    if issubclass(own, kind):
        return new(value)
    is_mapping = own is dict or own is OrderedDict
    if not (is_mapping or own is list or issubclass(own, tuple)):
        return value
    items, changed = [*value.values()] if is_mapping else value, None
    for place, item in enumerate(items):
        if not issubclass(type(item), _NUMBERS) and (it := replace(item, kind, new)) is not item:
            changed = changed or [*items]
            changed[place] = it
    if changed is None:
        return value
    if own is tuple:
        return tuple(changed)
    return own(zip(value, changed, strict=True)) if is_mapping else _like(value, changed)


def fill(sample: Any, images: Any) -> Any:
    """`images` are by their number."""
    return replace(sample, Placeholder, lambda placeholder: images[int(placeholder)])


def with_placeholders_for_columns(batch: Any, count: int) -> Any | None:
    """A batch from default_collate, with one placeholder in place of each list of them.

    None unless all `count` placeholders of a sample were gathered so. Samples may differ in form.
    """
    unused = set(range(count))
    batch = _merge_columns(batch, unused)
    return None if unused else batch


def _merge_columns(value: Any, unused: set[int]) -> Any:
    own = type(value)
    if own in _MAPPINGS:
        return own((key, _merge_columns(item, unused)) for key, item in value.items())
    if not _is_sequence(value) or not value or type(value[0]) is str:
        return value
    if type(value[0]) is Placeholder and value.count(value[0]) == len(value):
        unused.discard(int(value[0]))
        return value[0]
    return _like(value, [_merge_columns(item, unused) for item in value])


def _is_sequence(value: Any) -> bool:
    return type(value) is list or isinstance(value, tuple)


def _like(value: Any, items: list[Any]) -> Any:
    """Past a subclass's own constructor, whose arguments may be anything."""
    if type(value) is list:
        return items
    try:
        result = tuple.__new__(type(value), items)
    except TypeError:  # One of torch's, such as the result of max().
        return type(value)(items)
    if hasattr(value, "__dict__"):
        vars(result).update(vars(value))
    return result
