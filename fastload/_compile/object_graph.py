"""Lists what a dataset refers to, through its attributes and its code, and runs none of it."""

import gc
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

IMAGE_LIBRARIES = "PIL", "cv2", "torchvision", "albumentations", "imageio", "skimage", "timm.data"
MOST_OBJECTS = 20_000
_MOST_MEMBERS = 64


def reachable(roots: Iterable[Any], reads: Callable[[str], bool]) -> Iterator[Any]:
    """The nearest first. `reads` says, of a module's name, whether its code is followed too."""
    queue, seen = deque(roots), dict[int, Any]()
    while queue and len(seen) < MOST_OBJECTS:
        value = queue.popleft()
        if id(value) not in seen:
            seen[id(value)] = value
            yield value
            queue.extend(_parts(value, reads))


def name_of(value: Any) -> str:
    """The full name of a module, a class or a function. Empty for anything else."""
    kind = type(value)  # isinstance would ask the object for its class.
    if issubclass(kind, ModuleType):
        return str(vars(value).get("__name__"))
    is_named = kind is FunctionType or issubclass(kind, type)
    return f"{value.__module__}.{value.__name__}" if is_named else ""


def is_within(name: str, packages: tuple[str, ...]) -> bool:
    return name.startswith(packages) and f"{name}.".startswith(tuple(f"{x}." for x in packages))


def _parts(value: Any, reads: Callable[[str], bool]) -> Iterable[Any]:
    kind = type(value)
    if kind is FunctionType:
        own = value.__closure__, value.__defaults__, value.__kwdefaults__
        return (*own, *_used_by(value)) if reads(str(value.__module__)) else own
    if kind in (str, bytes, int, float) or issubclass(kind, ModuleType | CodeType):
        return ()
    if issubclass(kind, type):
        members = vars(value).values() if reads(str(value.__module__)) else ()
        return *members, *value.__bases__
    if kind in (list, tuple, set, dict, deque):
        return [*itertools.islice(value.values() if kind is dict else value, _MOST_MEMBERS)]
    return kind, *gc.get_referents(value)[:_MOST_MEMBERS]


def _used_by(function: FunctionType) -> Iterator[Any]:
    codes = [function.__code__]
    for code in codes:
        codes += [x for x in code.co_consts if type(x) is CodeType]
    yield from codes
    names = dict.fromkeys(name for code in codes for name in code.co_names)
    yield from map(sys.modules.get, names)  # It may import them itself.
    scopes, seen = [function.__globals__], {id(function.__globals__)}
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            yield value
            is_module = issubclass(type(value), ModuleType)
            if is_module and id(inner := vars(value)) not in seen:  # As in `helpers.load(path)`.
                seen.add(id(inner))
                scopes.append(inner)
