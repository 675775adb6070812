"""Keeps proxies from code that could tell them from real values.

While a proxy exists, the core reports each call of a native function that watched code is about to
make. Unless that function is known not to look, the proxies are first materialized in place, so it
gets real values. Python functions need no verdict, since their own calls are watched in turn.
"""

import contextlib
import enum
import functools
import inspect
import itertools
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np
import torch

from fastload import _core

F = TypeVar("F", bound=Callable[..., Any])


class Kind(enum.Flag):
    """Kinds of proxy. A proxy's class has its own as `_proxy_kind`, and a `_materialize` method."""

    IMAGE = enum.auto()
    TENSOR = enum.auto()
    ARRAY = enum.auto()
    # Native code reads the memory of these. It can reach an image's only through an attribute.
    BUFFERS = TENSOR | ARRAY
    ALL = IMAGE | BUFFERS


class Watch(enum.IntEnum):
    """Which of a code object's calls are reported. csrc/python/calls.cpp mirrors it."""

    NOTHING = 0
    NATIVE_CALLS = 1
    EVERY_CALL = 2


# These take a proxy only through the protocols that it implements.
_UNWATCHED = {"fastload", "numpy", "PIL", "pandas", "pyarrow"}
_UNWATCHED_IN_TORCH = (
    *("_tensor.py", "_ops.py", "_jit_internal.py", "functional.py", "overrides.py", "random.py"),
    *("__init__.py", "nn/functional.py", "nn/modules/", "jit/", "fx/", "autograd/grad_mode.py"),
    *("utils/_pytree.py", "utils/_device.py", "utils/data/_utils/", "utils/data/dataset.py"),
)
# These call type() to look a class up, which a proxy's class answers as the real one would.
_LOOK_TYPES_UP = {"torchvision", "fastai", "fastcore", "fasttransform", "plum"}
# Their native code takes text, tables, bytes or classes.
_TAKE_NO_IMAGES = {
    *(sys.stdlib_module_names - {"ctypes", "_ctypes"}),
    *("PIL", "pandas", "pyarrow", "polars", "lmdb", "h5py", "xxhash", "plum", "fastload"),
    *("tokenizers", "sentencepiece", "regex", "_regex", "yaml", "orjson", "ujson", "msgpack"),
}
_OF_THREADS = ("threading.py", "concurrent/", "multiprocessing/")
# After these, code that is not watched may get any proxy.
_ESCAPES = {
    *(("_thread", x) for x in ("start_new_thread", "start_new", "start_joinable_thread")),
    *(("_queue", x) for x in ("put", "put_nowait")),
    *(("sys", x) for x in ("settrace", "_settraceallthreads", "breakpointhook")),
    ("builtins", "breakpoint"),
}
_CALL_THEIR_FIRST = {*map(id, (map, filter, itertools.starmap, functools.reduce))}
_CALLS_ON_PROTOCOLS = (np.ufunc, type(np.concatenate))
_SHUFFLES = ("shuffle", "permutation", "permuted")
_NAMESPACES = (ModuleType, type, type(None))  # What a function, unlike a method, is bound to.
_CONTAINERS = (list, tuple, dict)
_monitoring: Any = getattr(sys, "monitoring", None)  # From Python 3.12 on.


def unwatched(function: F) -> F:
    """Marks the tracer's own work, which being watched would slow down."""
    return _core.unwatched(function)  # type: ignore[no-any-return]


def call_watched(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """Calls code that may be the user's, from the tracer's own."""
    if type(function) is not FunctionType and _core.is_watching():
        _screen(call_watched.__code__, function, arguments[0] if arguments else None)
    return _core.watched(function)(*arguments, **options)


def kind_of(value: Any) -> Kind | None:
    return getattr(type(value), "_proxy_kind", None)


def materialize(value: Any, kinds: Kind = Kind.ALL) -> Any:
    """Materializes a proxy in place, or those within lists, tuples and dicts. Returns `value`."""
    if (kind := kind_of(value)) is not None:
        if kind & kinds:
            value._materialize()
    elif issubclass(type(value), _CONTAINERS):
        for inner in value.values() if isinstance(value, dict) else value:
            if type(inner) not in (int, float, str):
                materialize(inner, kinds)
    return value


@functools.lru_cache(maxsize=4096)
def _place_of(file: str) -> tuple[str, str]:
    """An installed file's package, or "." for the standard library, and its path in that."""
    own = os.path.dirname(os.path.dirname(__file__)) + os.sep
    if file.startswith(own):
        return "fastload", file[len(own) :]
    _, found, inner = file.rpartition(f"-packages{os.sep}")
    if found:
        package, _, path = inner.partition(os.sep)
        return package, path
    standard = sysconfig.get_path("stdlib") + os.sep
    return "." if file.startswith((standard, "<frozen")) else "", file.removeprefix(standard)


def _watch_of(code: CodeType) -> Watch:
    package, path = _place_of(code.co_filename)
    if (package, path) == (".", "queue.py") and code.co_name == "put":
        return Watch.EVERY_CALL
    if package == "torch" and path.startswith("_dynamo") and code.co_name != "<module>":
        # torch.compile specialises on its arguments' classes. `_fn` only turns it off.
        return Watch.EVERY_CALL if code.co_name == "compile_wrapper" else Watch.NOTHING
    if package == ".":
        is_watched = path.startswith(_OF_THREADS)
    elif package == "torchvision":
        is_watched = "functional" not in path and not path.startswith("tv_tensors")
    elif package == "torch":
        is_watched = not path.startswith(_UNWATCHED_IN_TORCH)
    else:
        is_watched = package not in _UNWATCHED
    return Watch.NATIVE_CALLS if is_watched else Watch.NOTHING


def _origin_of(function: Any) -> tuple[str, str]:
    """The module and the name of a callable's native code. Both are empty if it is Python's."""
    name, owner = getattr(function, "__name__", ""), type(function)
    if isinstance(function, type):
        if inspect.isfunction(function.__new__) or inspect.isfunction(type(function).__call__):
            return "", ""
        owner = getattr(function.__new__, "__self__", function)
    elif type(function) is FunctionType or inspect.isfunction(owner.__call__):
        return "", ""
    elif type(function) is BuiltinFunctionType:
        bound = function.__self__
        if function.__module__ or bound is None or isinstance(bound, ModuleType):
            return function.__module__ or getattr(bound, "__name__", "?"), name
        classes = (bound if isinstance(bound, type) else type(bound)).__mro__
        owner = next((x for x in classes if name in vars(x)), classes[0])
        return "?" if owner.__name__ == "PyCapsule" else owner.__module__, name
    elif hasattr(function, "__objclass__"):
        owner = function.__objclass__
    elif "cython_function" in owner.__name__:
        return str(function.__module__), name
    return owner.__module__, name


def _exposed_by(function: Any) -> tuple[Kind, Kind]:
    """What a native function could tell: of its first argument, and of any other."""
    nothing = Kind(0)
    if isinstance(function, _CALLS_ON_PROTOCOLS):
        return nothing, nothing
    module, name = _origin_of(function)
    package = module.partition(".")[0]
    if (module, name) in _ESCAPES:
        return Kind.ALL, Kind.ALL
    if not module or package in _TAKE_NO_IMAGES:
        return nothing, nothing
    if package == "numpy":
        if module.startswith("numpy.random") or hasattr(function, "__objclass__"):
            return nothing, Kind.ARRAY if name in _SHUFFLES else nothing
        return Kind.ARRAY, nothing
    if package == "torch":
        if getattr(torch.Tensor, name, None) is function:
            return nothing, Kind.ARRAY if name.startswith("new") else nothing
        dispatches = type(function) is BuiltinFunctionType and module != "torch._C"
        return Kind.ARRAY if dispatches else Kind.BUFFERS, nothing
    return nothing, Kind.BUFFERS


_remembered = functools.lru_cache(maxsize=4096)(_exposed_by)


def _told_by_type(code: CodeType) -> Kind:
    return Kind.ARRAY if _place_of(code.co_filename)[0] in _LOOK_TYPES_UP else Kind.ALL


def _screen(code: CodeType, function: Any, first: Any) -> bool:
    """Materializes what a call could tell. Returns whether its function never needs that."""
    if code.co_name in ("put", "compile_wrapper") and _watch_of(code) is Watch.EVERY_CALL:
        _materialize_live(Kind.ALL)
    elif function is type or function is vars or function is dir:
        if kind_of(first):
            materialize(first, _told_by_type(code) if function is type else Kind.ALL)
    elif type(function) is MethodType:
        _screen(code, function.__func__, function.__self__)
    elif isinstance(function, functools.partial):
        _screen(code, function.func, [*function.args, first][0])
    elif id(function) in _CALL_THEIR_FIRST:
        while isinstance(first, functools.partial):
            first = first.func
        if first is type or (callable(first) and any(_exposed_by(first))):
            _materialize_live(_told_by_type(code) if first is type else Kind.BUFFERS)
    else:
        is_lasting = type(function) is type or (
            type(function) is BuiltinFunctionType and isinstance(function.__self__, _NAMESPACES)
        )
        of_first, of_any = (_remembered if is_lasting else _exposed_by)(function)
        if of_any:
            _materialize_live(of_any)
        if of_first:
            materialize(first, of_first)
        # Cython's functions all have one class, which is what the core would remember.
        return not (of_first or of_any or "cython" in type(function).__name__)
    return False


_materialize_live: Callable[[Kind], None]


def configure(materialize_live: Callable[[Kind], None]) -> None:
    """Takes the function that materializes all of this thread's proxies of some kinds."""
    global _materialize_live
    _materialize_live = materialize_live
    _core.set_call_rules(_watch_of, _screen)


class _Monitor:
    """Has sys.monitoring report calls while any thread traces."""

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0
        self.tool: int | None = None

    def count(self, change: int) -> None:
        with self._lock:
            self._users += change
            if self._users and self.tool is None:
                # The lower numbers are set aside for debuggers and profilers.
                self.tool = next((x for x in (4, 3) if _monitoring.get_tool(x) is None), None)
                if self.tool is not None:
                    _monitoring.use_tool_id(self.tool, "fastload")
                    self._report(_core.on_call, _monitoring.events.CALL)
            elif not self._users and self.tool is not None:
                self._report(None, 0)
                _monitoring.free_tool_id(self.tool)
                self.tool = None

    def renew_lock(self) -> None:
        self._lock = threading.Lock()

    def _report(self, callback: Any, events: int) -> None:
        _monitoring.register_callback(self.tool, _monitoring.events.CALL, callback)
        _monitoring.set_events(self.tool, events)


_monitor = _Monitor()
os.register_at_fork(after_in_child=_monitor.renew_lock)


@contextlib.contextmanager
def prepared() -> Iterator[None]:
    """Within this, a thread can start watching."""
    if _monitoring:
        _monitor.count(1)
    try:
        yield
    finally:
        if _monitoring:
            _monitor.count(-1)


def can_watch() -> bool:
    """False under a debugger or a coverage tool that has taken the only place for a watcher."""
    return _monitor.tool is not None if _monitoring else sys.gettrace() is None
