"""Puts hooks on other libraries' functions, such that no code can get hold of one.

A hooked attribute is a descriptor, on its class or on a subclass that its module is given. It gives
the hook only on a thread where that is active, and only to code that calls it on the spot. So other
threads, `from x import y`, pickle, and tables such as TorchScript's all get the original.
"""

import contextlib
import functools
import inspect
import os
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from types import FrameType, MethodType, ModuleType
from typing import Any, NamedTuple

from fastload._runtime.bytecode import calls_attribute

Function = Callable[..., Any]
Wrap = Callable[[Function], Function]  # Takes the original, and gives what is called in its place.


class Hook(NamedTuple):
    owner: Any  # A module, a class, or a dict whose values are (function, ...) tuples.
    name: str
    wrap: Wrap
    # Whether it also serves code that has the function as a global name. Then the module's
    # dictionary holds a function that hands each call on.
    is_global: bool = False
    # Packages whose functions hand it on, to be called within the same call, and never keep it.
    passed_by: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class HookSet:
    find: Callable[[], Iterable[Hook]]  # Among the modules that have been imported.
    is_active: Callable[[], Any]  # On this thread, at this moment.
    order: int = 0  # A higher set's hooks wrap a lower one's.


def owner_at(module: str, path: str) -> tuple[Any, str]:
    """What holds the last name of a dotted path, and that name. None if it is not imported."""
    *inner, name = path.split(".")
    owner = sys.modules.get(module)
    for part in inner:
        owner = getattr(owner, part, None)
    return owner if hasattr(owner, name) else None, name


class _Attribute:
    """The hooks of one attribute."""

    def __init__(self, owner: Any, name: str) -> None:
        self.owner, self.name = owner, name
        self.layers: list[tuple[Callable[[], Any], Wrap]] = []
        self.is_global = False
        self.passed_by: tuple[str, ...] = ()
        self.original: Any = None  # While the owner's dictionary holds `self.entry` in its place.
        self.entry: Any = self

    def hooked(self, function: Function) -> Function:
        for is_active, wrap in self.layers:
            if is_active() and type(function).__hash__ is not None:
                function = _wrapped(wrap, function)
        return function

    def install(self) -> None:
        raise NotImplementedError

    def remove(self) -> None:
        """What the script has patched in the meantime stays patched."""
        raise NotImplementedError


@functools.lru_cache(maxsize=4096)
def _wrapped(wrap: Wrap, function: Function) -> Function:
    return wrap(function)


class _OfModule(_Attribute):
    def __get__(self, module: ModuleType, kind: Any = None) -> Any:
        try:
            value = module.__dict__[self.name]
        except KeyError:
            raise AttributeError(self.name) from None
        value = self.original if value is self.entry else value
        if (hook := self.hooked(value)) is value:
            return value
        frame = sys._getframe(1)
        return hook if calls_attribute(frame, self.name) or self._is_passed_on(frame) else value

    def _is_passed_on(self, frame: FrameType) -> bool:
        is_function = frame.f_code.co_flags & inspect.CO_OPTIMIZED
        return bool(is_function and frame.f_globals.get("__name__", "").startswith(self.passed_by))

    def __set__(self, module: ModuleType, value: Any) -> None:
        vars(module)[self.name] = value

    def __delete__(self, module: ModuleType) -> None:
        del vars(module)[self.name]

    def install(self) -> None:
        original = self.original = vars(self.owner)[self.name]

        @functools.wraps(original)
        def entry(*arguments: Any, **options: Any) -> Any:
            return self.hooked(original)(*arguments, **options)

        self.entry = vars(self.owner)[self.name] = entry

    def remove(self) -> None:
        if vars(self.owner).get(self.name) is self.entry:
            vars(self.owner)[self.name] = self.original


class _OfClass(_Attribute):
    def __get__(self, instance: Any, kind: Any = None) -> Any:
        if instance is None or (hook := self.hooked(self.original)) is self.original:
            return self.original.__get__(instance, kind)
        return MethodType(hook, instance)

    def install(self) -> None:
        found = vars(self.owner)[self.name]
        self.original = found.original if isinstance(found, _OfClass) else found
        setattr(self.owner, self.name, self)

    def remove(self) -> None:
        if vars(self.owner).get(self.name) is self:
            setattr(self.owner, self.name, self.original)


class _Entry(tuple[Any, ...]):
    """It equals the original, and has the hook only when it is unpacked."""

    attribute: _Attribute

    def __iter__(self) -> Iterator[Any]:
        return iter((self.attribute.hooked(self[0]), *self[1:]))


class _OfTable(_Attribute):
    def install(self) -> None:
        self.original = self.owner[self.name]
        self.entry = self.owner[self.name] = _Entry(self.original[:])
        self.entry.attribute = self

    def remove(self) -> None:
        if self.owner.get(self.name) is self.entry:
            self.owner[self.name] = self.original


_OF_MODULE_CLASSES: dict[str, Any] = {"__slots__": ()}
if sys.version_info >= (3, 14):
    # It reads a module's dictionary directly, unless the module's class has a lookup of its own.
    _OF_MODULE_CLASSES["__getattr__"] = ModuleType.__getattribute__


class _Plan:
    """All that some sets of hooks change."""

    def __init__(self, sets: Iterable[HookSet]) -> None:
        found: dict[tuple[int, str], _Attribute] = {}
        for each in sorted(sets, key=lambda x: x.order):
            for owner, name, wrap, is_global, passed_by in each.find():
                kind = _OfModule if isinstance(owner, ModuleType) else _OfClass
                new = _OfTable(owner, name) if isinstance(owner, dict) else kind(owner, name)
                attribute = found.setdefault((id(owner), name), new)
                attribute.layers.append((each.is_active, wrap))
                attribute.is_global |= is_global
                attribute.passed_by += passed_by
        by_module: dict[ModuleType, dict[str, Any]] = {}
        for attribute in found.values():
            if type(attribute) is _OfModule:
                by_module.setdefault(attribute.owner, {})[attribute.name] = attribute
        self._classes = [
            (x, type(x), type(type(x).__name__, (type(x),), members | _OF_MODULE_CLASSES))
            for x, members in by_module.items()
        ]
        self._entries = [x for x in found.values() if x.is_global or type(x) is not _OfModule]
        self.modules = len(sys.modules)

    def install(self) -> None:
        for module, own, hooked in self._classes:
            if type(module) is own:
                module.__class__ = hooked
        for attribute in self._entries:
            with contextlib.suppress(KeyError):  # The script has deleted it.
                attribute.install()

    def remove(self) -> None:
        for attribute in self._entries:
            attribute.remove()
        for module, own, hooked in self._classes:
            if type(module) is hooked:
                module.__class__ = own


class _Patcher:
    """Counts the users of each set, since the libraries belong to the whole process."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._users = Counter[tuple[int, HookSet]]()  # By thread.
        self._plans: dict[frozenset[HookSet], _Plan] = {}
        self._current: _Plan | None = None
        self._sets = frozenset[HookSet]()

    def count(self, sets: Iterable[HookSet], change: int) -> None:
        with self._lock:
            self._users.update({(threading.get_ident(), x): change for x in sets})
            self._update()

    def forget_other_threads(self) -> None:
        self._lock, thread = threading.RLock(), threading.get_ident()
        self._users = Counter({x: count for x, count in self._users.items() if x[0] == thread})
        self._update()

    def _update(self) -> None:
        self._users = +self._users
        if (sets := frozenset(x for _, x in self._users)) == self._sets:
            return
        if self._current:
            self._current.remove()
        self._sets, self._current = sets, None
        if sets:
            if sets not in self._plans or self._plans[sets].modules != len(sys.modules):
                self._plans[sets] = _Plan(sets)
            self._current = self._plans[sets]
            self._current.install()


_patcher = _Patcher()
os.register_at_fork(after_in_child=_patcher.forget_other_threads)


@contextlib.contextmanager
def installed(*sets: HookSet) -> Iterator[None]:
    _patcher.count(sets, 1)
    try:
        yield
    finally:
        _patcher.count(sets, -1)
