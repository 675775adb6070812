"""Recognises known code by what it is, so that a look-alike is never taken for it."""

import inspect
from collections.abc import Container

from fastload._runtime import patches


def full_name(thing: object) -> str:
    return f"{getattr(thing, '__module__', '')}.{getattr(thing, '__qualname__', '')}"


def is_function(function: object, name: str) -> bool:
    """Whether this is the library's own function `name`, and not a patch or a wrapper."""
    return (
        inspect.isfunction(function)
        and full_name(function) == name
        and function.__globals__.get("__name__") == function.__module__
    )


# What the known datasets read for each sample.
_DATASET_ATTRIBUTES = frozenset(
    ("samples", "loader", "data", "targets", "labels", "compat", "transform", "target_transform")
) | {"dataset", "indices", "datasets", "cumulative_sizes", "tensors", "__getattribute__"}


def reads_like(dataset: object, owner: str) -> bool:
    """Whether a dataset's samples come from the methods of the class `owner`, and no other code."""
    kind = type(dataset)
    if not is_function(getattr(kind, "__getitem__", None), f"{owner}.__getitem__"):
        return False
    batched = getattr(dataset, "__getitems__", None)
    if batched and not is_function(getattr(batched, "__func__", None), f"{owner}.__getitems__"):
        return False
    # A property may give something else for each sample.
    return not any(
        name not in vars(dataset) or inspect.isdatadescriptor(vars(base)[name])
        for base in kind.__mro__[:-1]
        for name in _DATASET_ATTRIBUTES.intersection(vars(base))
    )


_HARMLESS = {"__init__", "__repr__", "__str__", "extra_repr", "__annotate_func__"}


def known_class(thing: object, names: Container[str]) -> str | None:
    """The name of the known class that `thing` behaves as.

    A subclass counts if it only sets things up. One that defines a method or a property does not.
    Nor does an instance that has a hook or a method of its own, or a class that is patched.
    """
    kind = type(thing)
    own = getattr(thing, "__dict__", {})
    if own.get("_forward_hooks") or own.get("_forward_pre_hooks"):
        return None
    for name, value in own.items():
        if callable(value) and callable(getattr(kind, name, None)):
            return None
    for base in kind.__mro__:
        if full_name(base) in names:
            parents = (
                x for x in base.__mro__ if not x.__module__.startswith(("torch.", "builtins"))
            )
            return None if any(map(patches.within, parents)) else full_name(base)
        if any(hasattr(v, "__get__") and name not in _HARMLESS for name, v in vars(base).items()):
            return None
    return None
