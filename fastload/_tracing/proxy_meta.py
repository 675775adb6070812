"""Classes of lazy values that pass for the class of the real value."""

import functools
from typing import Any


class ProxyMeta(type):
    """Libraries look `type(x)` up in tables, as torchvision does to find a mask's fill."""

    _kind: Any

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls._kind

    def __ne__(cls, other: object) -> bool:
        return not cls == other

    def __hash__(cls) -> int:
        return hash(cls._kind)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, cls._kind)

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        return cls._kind(*arguments, **options)


@functools.cache
def proxy_class(base: Any, kind: Any, inherits: bool) -> Any:
    """A subclass of `base` that only `is` tells from `kind`. Calling it makes a real `kind`."""
    bases = (base, kind) if inherits and not issubclass(base, kind) else (base,)
    metaclass = type("Disguise", (ProxyMeta, *{type(x) for x in bases[-1:]} - {type}), {})
    return metaclass(kind.__name__, bases, {"_kind": kind, "__module__": kind.__module__})


def real_class(kind: type[Any]) -> type[Any]:
    return kind._kind if isinstance(kind, ProxyMeta) else kind
