"""Lets a dataset's own code open images through its cache, even if the originals are gone."""

import contextlib
import io
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fastload import _core
from fastload._cache.virtual_files import Fingerprint, KnownFile, VirtualFile, VirtualFiles
from fastload._runtime import patching
from fastload._runtime.patching import Hook, HookSet, Wrap
from fastload._tracing import guard
from fastload._tracing.cached_file import open_cached


@dataclass
class VirtualFileScope:
    """Of one batch."""

    virtual_files: VirtualFiles
    look_up: Callable[[str], KnownFile | None]  # None for a file that is not there.
    warning_log: dict[str, str] = field(default_factory=dict)
    opened: dict[str, KnownFile] = field(default_factory=dict)  # By path.

    def known(self, file: Any) -> KnownFile | None:
        if not isinstance(file, str | bytes | os.PathLike):
            return None
        token = _active.set(None)
        try:
            known = self.look_up(os.path.abspath(os.fsdecode(file)))
        finally:
            _active.reset(token)
        if known:
            self.opened[known.path] = known
        return known

    def find(self, file: Any) -> VirtualFile | None:
        if not isinstance(file, str | bytes | os.PathLike):
            return None
        with serving(None):
            found = self.virtual_files.find(os.fsdecode(file))
        if found and not self.warning_log:
            self.warning_log.update(found.warning_log(is_read=False))
        return found


_active: ContextVar[VirtualFileScope | None] = ContextVar("virtual_files", default=None)


def virtual_file_for(file: Any) -> VirtualFile | None:
    """For a path that leads nowhere."""
    file_scope = _active.get()
    return file_scope.find(file) if file_scope else None


def known_file(path: str) -> KnownFile | None:
    """For a file that this batch has opened."""
    file_scope = _active.get()
    return file_scope.opened.get(os.path.normpath(path)) if file_scope else None


def contents_of(virtual_file: VirtualFile) -> bytes:
    if file_scope := _active.get():
        file_scope.warning_log.update(
            virtual_file.warning_log(is_read=True) | file_scope.warning_log
        )
    with serving(None):
        return virtual_file.contents()


class VirtualFileReader(io.BufferedIOBase):
    """It makes its contents only if more than their header is read."""

    mode = "rb"

    def __init__(self, virtual_file: VirtualFile) -> None:
        self.virtual_file, self.name = virtual_file, virtual_file.name
        self._known = len(header := virtual_file.header())
        self._stream = io.BytesIO(header)
        self._is_whole = False

    def _reaching(self, end: int | None) -> io.BytesIO:
        if not self._is_whole and (end is None or end > self._known):
            position = self._stream.tell()
            self._stream, self._is_whole = io.BytesIO(contents_of(self.virtual_file)), True
            self._stream.seek(position)
        return self._stream

    def read(self, size: int | None = -1) -> bytes:
        return self._reaching(None if size is None or size < 0 else self.tell() + size).read(size)

    read1 = read

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._reaching(None if whence == os.SEEK_END else 0).seek(offset, whence)

    def tell(self) -> int:
        return self._stream.tell()

    def readable(self) -> bool:
        return True

    seekable = readable


# Each takes the original function and its arguments.


@guard.unwatched
def _open(original: Any, file: Any, mode: Any = "r", *arguments: Any, **options: Any) -> Any:
    file_scope, is_for_bytes = _active.get(), mode in ("rb", "br")
    known = file_scope.known(file) if file_scope and is_for_bytes else None
    is_plain = arguments in ((), (-1, None, None, None)) and not options  # As pathlib has it.
    if known and is_plain and (known.contents or known.jpeg):
        return open_cached(known, file)
    try:
        stream = guard.call_watched(original, file, mode, *arguments, **options)
    except FileNotFoundError:
        if not is_for_bytes or (found := virtual_file_for(file)) is None:
            raise
        return VirtualFileReader(found)
    if known and not known.fingerprint:
        known.fingerprint = Fingerprint._make(_core.fingerprint(known.path, stream.fileno()))
    return stream


def _exists(original: Any, path: Any, **options: Any) -> bool:
    return bool(original(path, **options) or virtual_file_for(path))


def _bytes_of(file: Any) -> Any:
    """An array of a file's bytes, if the cache has them or the file is gone. Otherwise None."""
    file_scope = _active.get()
    if file_scope and (known := file_scope.known(file)) and known.contents:
        return np.frombuffer(bytearray(known.contents()), np.uint8)
    found = None if _is_there(file) else virtual_file_for(file)
    return found and np.frombuffer(bytearray(contents_of(found)), np.uint8)


def _imread(original: Any, filename: Any, *arguments: Any, **options: Any) -> Any:
    """Under the tracer, `original` is its hook, which opens a virtual file as it would any file."""
    image = original(filename, *arguments, **options)
    if image is not None or _is_there(filename) or (contents := _bytes_of(filename)) is None:
        return image
    flags = [*arguments, *options.values(), sys.modules["cv2"].IMREAD_COLOR][0]
    return sys.modules["cv2"].imdecode(contents, flags)


def _fromfile(original: Any, file: Any, *arguments: Any, **options: Any) -> Any:
    dtype = [*arguments, options.get("dtype")][0]
    is_whole = len(arguments) + len(options) == 1 and dtype in (np.uint8, "uint8")
    if (is_whole or not _is_there(file)) and (contents := _bytes_of(file)) is not None:
        return np.frombuffer(contents, *arguments, **options)
    return original(file, *arguments, **options)


def _is_there(file: Any) -> bool:
    return not isinstance(file, str | bytes | os.PathLike) or os.access(file, os.F_OK)


def _read_file(original: Any, path: Any) -> Any:
    contents = _bytes_of(path)
    return original(path) if contents is None else sys.modules["torch"].from_numpy(contents)


def _around(hook: Callable[..., Any]) -> Wrap:
    return lambda original: lambda *arguments, **options: hook(original, *arguments, **options)


_OPENING, _TESTING, _READING = _around(_open), _around(_exists), _around(_read_file)
# By the module, and the path within it.
_HOOKS: dict[tuple[str, str], Wrap] = {
    ("builtins", "open"): _OPENING,
    ("io", "open"): _OPENING,
    # Before Python 3.11, pathlib keeps a reference of its own to io.open.
    **({("pathlib", "Path.open"): _OPENING} if sys.version_info < (3, 11) else {}),
    **dict.fromkeys([("os.path", "exists"), ("os.path", "isfile")], _TESTING),
    **dict.fromkeys([("pathlib", "Path.exists"), ("pathlib", "Path.is_file")], _TESTING),
    ("numpy", "fromfile"): _around(_fromfile),
    ("cv2", "imread"): _around(_imread),
    ("torchvision.io", "read_file"): _READING,
    ("torchvision.io.image", "read_file"): _READING,
}


def _find() -> Iterator[Hook]:
    for (module, path), wrap in _HOOKS.items():
        owner, name = patching.owner_at(module, path)
        if isinstance(owner, type):
            owner = next(x for x in owner.__mro__ if name in vars(x))
        if owner is not None:
            yield Hook(owner, name, wrap, is_global=module in ("builtins", "torchvision.io.image"))


_HOOK_SET = HookSet(_find, _active.get, order=1)


@contextlib.contextmanager
def serving(file_scope: VirtualFileScope | None) -> Iterator[None]:
    """None turns it off, for the cache's own files."""
    token = _active.set(file_scope)
    try:
        with patching.installed(_HOOK_SET) if file_scope else contextlib.nullcontext():
            yield
    finally:
        _active.reset(token)
