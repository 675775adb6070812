"""The source of a function, and copies of it that open images lazily."""

import ast
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import PIL
from PIL import Image

from fastload._capture.identity import Unsupported
from fastload._custom import lazy

Definition = ast.FunctionDef | ast.Lambda


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


@functools.lru_cache(maxsize=256)
def definition_of(function: FunctionType) -> Definition:
    """Raises Unsupported."""
    code = function.__code__
    linecache.checkcache(code.co_filename)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    if not text and code.co_filename == "<string>" and "-c" in sys.orig_argv[:-1]:
        text = sys.orig_argv[sys.orig_argv.index("-c") + 1]
    found = [node for node in _definitions(text) if _describes(node, code)]
    if len(found) != 1:
        raise Unsupported(
            f"the source of {function.__qualname__} cannot be found, or has changed. Define it in "
            "a file or a notebook, with def."
        )
    return found[0]


def _definitions(text: str) -> list[Definition]:
    try:
        return [node for node in ast.walk(ast.parse(text)) if isinstance(node, Definition)]
    except (SyntaxError, ValueError):
        return []


def _describes(node: Definition, code: CodeType) -> bool:
    first = min(x.lineno for x in [node, *getattr(node, "decorator_list", [])])
    if (getattr(node, "name", "<lambda>"), first) != (code.co_name, code.co_firstlineno):
        return False
    names, text = set(names_in(code)), ast.dump(node)
    is_rewritten = any(name.startswith("@") for name in names)  # By pytest.
    return is_rewritten or all(
        name.rpartition("__")[2] in text for name in names - {"AssertionError"}
    )


def referenced(function: FunctionType) -> dict[str, Any]:
    """The globals and the closure's variables that a function may use."""
    scope = function.__globals__
    found = {name: scope[name] for name in names_in(function.__code__) if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # It has not been assigned yet.
            continue
    return found


def opens_images(function: Any, depth: int = 3) -> bool:
    if not inspect.isfunction(function) or function is Image.open or function is lazy.open_image:
        return False
    names, values = set(names_in(function.__code__)), referenced(function).values()
    if "open_image" in names or any(x is Image.open or x is lazy.open_image for x in values):
        return True
    if "open" in names and any(value is Image or value is PIL for value in values):
        return True
    return depth > 0 and any(helpers(function, depth - 1))


def helpers(function: FunctionType, depth: int = 3) -> Iterator[tuple[str, str | None, Any]]:
    """The functions that it may open images with: each one's name, or its module's and its own."""
    names = set(names_in(function.__code__))
    for name, value in referenced(function).items():
        if isinstance(value, ModuleType) and value is not Image:
            for attribute in names & vars(value).keys():
                if opens_images(vars(value)[attribute], depth):
                    yield name, attribute, vars(value)[attribute]
        elif opens_images(value, depth):
            yield name, None, value


class _Module:
    """A module with one attribute replaced."""

    def __init__(self, module: ModuleType, **replaced: Any) -> None:
        vars(self).update(replaced, _module=module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._module, name, value)


_IMAGE = _Module(Image, open=lazy.open_lazily)
_PIL = _Module(PIL, Image=_IMAGE)


def opening_lazily(function: FunctionType, depth: int = 4) -> FunctionType:
    """The same code over a copy of its globals, so that no other code sees a changed PIL."""
    changes: dict[str, Any] = {}
    for name, value in referenced(function).items():
        if value is Image or value is PIL or value is Image.open:
            changes[name] = _IMAGE if value is Image else _PIL if value is PIL else lazy.open_lazily
    for name, attribute, helper in helpers(function) if depth else ():
        lazily = opening_lazily(helper, depth - 1)
        module = changes.get(name, referenced(function)[name])
        changes[name] = _Module(module, **{attribute: lazily}) if attribute else lazily
    if not changes:
        return function
    code, cells = function.__code__, function.__closure__ or ()
    closure = tuple(
        type(cell)(changes.pop(name)) if name in changes else cell
        for name, cell in zip(code.co_freevars, cells, strict=True)
    )
    scope = {**function.__globals__, **changes}
    copy = FunctionType(code, scope, function.__name__, function.__defaults__, closure)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy
