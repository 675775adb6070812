"""Notices where a script has replaced a part of Pillow, torchvision, timm or fastai."""

import functools
import inspect
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from PIL import Image

_LIBRARIES = {
    *("PIL", "torch", "torchvision", "numpy", "timm", "typing_extensions", "fastload"),
    *("fastai", "fastcore", "fasttransform", "plum"),
    *(sys.stdlib_module_names - {"unittest"}),
}
# What a compiled transform replaces. Libraries add other methods to images, which does no harm.
_IMAGE_METHODS = (
    *("convert", "copy", "crop", "filter", "load", "paste", "point", "resize", "rotate"),
    *("transform", "transpose", "tobytes", "__array_interface__"),
)
_V1, _V2 = "torchvision.transforms", "torchvision.transforms.v2.functional"
_FUNCTIONS = (
    *("PIL.ImageOps", "PIL.ImageEnhance", "timm.data.auto_augment", "timm.data.transforms"),
    *(f"{_V1}.functional", f"{_V1}._functional_pil", f"{_V1}._functional_tensor", _V2),
    *(f"{_V2}._{x}" for x in ("geometry", "color", "misc", "augment", "type_conversion")),
)
_IRRELEVANT = ("__", "_log_api_usage_once", "decode_jpeg", "encode_jpeg")

_searched: dict[Any, tuple[dict[str, Any], str | None]] = {}


def is_foreign(value: Any) -> bool:
    """Whether this is code from outside the libraries. functools.wraps does not hide that."""
    while isinstance(value, staticmethod | classmethod | property) or inspect.ismethod(value):
        value = value.fget if isinstance(value, property) else value.__func__
    if inspect.isfunction(value):
        module = value.__globals__.get("__name__")
    elif callable(value) and not isinstance(value, functools.partial):
        module = (value if isinstance(value, type) else type(value)).__module__
    else:
        return callable(value)
    return str(module).partition(".")[0] not in _LIBRARIES


def among(owner: Any, names: Iterable[str]) -> str | None:
    """The name of the first of these attributes that has been replaced."""
    for name in names:
        # fastcore's @patch hides a class method in a descriptor of its own.
        if any(is_foreign(get(owner, name, None)) for get in (inspect.getattr_static, getattr)):
            return f"{getattr(owner, '__name__', type(owner).__name__)}.{name}"
    return None


def within(owner: Any) -> str | None:
    """The name of a replaced member of a library's own class or module."""
    members: Mapping[str, Any] = vars(owner)
    last = _searched.get(owner)
    if last is None or not _are_equal(members, last[0]):
        members = dict(members)
        foreign = (x for x in members if not x.startswith(_IRRELEVANT) and is_foreign(members[x]))
        name = next(foreign, "__call__" if is_foreign(members.get("__call__")) else None)
        last = _searched[owner] = members, name and f"{owner.__name__}.{name}"
    return last[1]


def _are_equal(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    try:
        return first == second
    except (ValueError, RuntimeError):  # An array has been replaced.
        return False


def in_images() -> str | None:
    """A replaced method of Pillow's images, which rules out putting anything off."""
    members = vars(Image.Image)
    replaced = (
        (x for x in _IMAGE_METHODS if is_foreign(members.get(x))) if within(Image.Image) else ()
    )
    return next((f"PIL.Image.Image.{name}" for name in replaced), None)


def in_opening() -> str | None:
    """A replaced way of opening files, which only the tracer follows."""
    for kind, (factory, _) in [*Image.OPEN.items()]:
        if kind in ("JPEG", "PNG") and is_foreign(factory):
            return f"Pillow's reader of {kind}"
    return among(Image, ["open"]) or in_images()


def in_functions() -> str | None:
    """A replaced function that transforms call, so that they must run step by step."""
    modules = filter(None, map(sys.modules.get, _FUNCTIONS))
    return next(filter(None, map(within, modules)), None)
