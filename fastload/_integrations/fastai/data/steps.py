"""Recognises the steps of fastai's pipelines, and those that always give the same answer."""

import builtins
import contextlib
import dis
import functools
import inspect
import math
import os
import pathlib
import re
from collections.abc import Container, Iterator
from types import CodeType, FunctionType
from typing import Any

from fastai.data import transforms
from fastcore.basics import noop
from fasttransform import Transform

from fastload._compile.identity import is_function
from fastload._runtime import patches

_PURE_MODULES = (os, os.path, pathlib, re, math)
_CONSTANTS = (str, bytes, int, float, type(None), re.Pattern, pathlib.PurePath)
_PURE_BUILTINS = {
    *("abs", "all", "any", "bool", "dict", "divmod", "enumerate", "float", "int", "isinstance"),
    *("len", "list", "map", "max", "min", "range", "round", "sorted", "str", "sum", "tuple", "zip"),
}
_LEXICAL = ("basename", "dirname", "join", "normpath", "split", "splitext")
_PURE_CALLABLES = (
    *(vars(builtins)[name] for name in _PURE_BUILTINS),
    *(vars(os.path)[name] for name in _LEXICAL),
    *(os.fspath, pathlib.Path, pathlib.PurePath, noop),
)
# Of strings, paths, patterns, rows and those modules: what neither changes nor reads anything else.
_PURE_ATTRIBUTES = {
    *(name for kind in (str, pathlib.PurePath, re.Match, math) for name in dir(kind)),
    *("findall", "fullmatch", "search", "sub", "get", "items", "keys", "values", "iloc", "tolist"),
    *("path", "sep", "fspath", "Path", *_LEXICAL),
}
_PURE_ATTRIBUTES -= {name for name in _PURE_ATTRIBUTES if name.startswith("_")}
_PURE_GETTERS = (transforms.ColReader, transforms.ItemGetter, transforms.RegexLabeller)
_STEP_METHODS = ("__call__", "_call", "_do_call", "_do_one", "before_call", "encodes")


def names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in(constant)


def referenced(function: FunctionType) -> dict[str, Any]:
    """The globals and the closure's variables that a function may use."""
    scope = function.__globals__
    found = {name: scope[name] for name in names_in(function.__code__) if name in scope}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # It has not been assigned yet.
            found[name] = cell.cell_contents
    return found


def function_of(step: Any) -> Any:
    """The function that a Pipeline has wrapped in a Transform, or else the step itself."""
    methods = step.encodes.methods if type(step) is Transform and hasattr(step, "encodes") else ()
    functions = {method.implementation for method in methods}
    if len(functions) != 1:
        return step
    (function,) = functions
    if getattr(getattr(function, "__code__", None), "co_name", "") == "wrapped_enc":
        return referenced(function).get("f", function)  # Around a callable that has no name.
    return function


def name_of(step: Any) -> str:
    thing = function_of(step)
    return str(getattr(thing, "__qualname__", type(thing).__name__))


def steps_of(pipeline: Any, split_idx: int | None) -> list[Any]:
    """Those that do anything in this mode."""
    return [
        x for x in pipeline.fs if x.split_idx in (None, split_idx) and function_of(x) is not noop
    ]


def is_unchanged(step: Any) -> bool:
    """Whether a transform of fastai's has no method of the user's, and none for another type."""
    if vars(step).keys() & {"encodes", "before_call"}:
        return False
    if patches.among(type(step), _STEP_METHODS):
        return False
    methods = inspect.getattr_static(step, "encodes").methods
    return all(x.implementation.__module__.startswith("fastai.") for x in methods)


def is_pure(thing: Any, fields: Container[Any] = (), depth: int = 4) -> bool:
    """Whether it has no effect, and always gives the same for the same plain item. In doubt, not.

    `fields` are the names of the items' columns.
    """
    if type(thing) in _PURE_GETTERS:
        return not patches.among(type(thing), _STEP_METHODS)
    if isinstance(thing, _CONSTANTS) or any(thing is x for x in (*_PURE_CALLABLES, *_PURE_MODULES)):
        return True
    if isinstance(thing, tuple | frozenset):
        return all(is_pure(x, fields, depth) for x in thing)
    if type(thing) is functools.partial:
        if is_function(thing.func, "fastcore.basics._using_attr") and len(thing.args) == 2:
            function, name = thing.args
            return (name in _PURE_ATTRIBUTES or name in fields) and is_pure(function, fields, depth)
        return is_pure((thing.func, *thing.args, *thing.keywords.values()), fields, depth)
    if not inspect.isfunction(thing) or not depth or vars(thing):
        return False
    outer = referenced(thing)
    if not _only_computes(thing.__code__, outer, fields, {*thing.__code__.co_freevars}):
        return False
    defaults = *(thing.__defaults__ or ()), *(thing.__kwdefaults__ or {}).values()
    return is_pure((*outer.values(), *defaults), fields, depth - 1)


def _only_computes(
    code: CodeType, outer: Container[str], fields: Container[Any], closure: Container[str]
) -> bool:
    """Whether it assigns only its own variables, and uses only `outer` and the pure names."""
    for instruction in dis.get_instructions(code):
        action, name = instruction.opname, instruction.argval
        if action in ("LOAD_ATTR", "LOAD_METHOD"):
            is_allowed = name in _PURE_ATTRIBUTES or name in fields
        elif action == "LOAD_GLOBAL":
            is_allowed = name in outer or name in _PURE_BUILTINS
        elif action.startswith(("STORE_", "DELETE_", "IMPORT_")):
            is_allowed = "_FAST" in action or (action == "STORE_DEREF" and name not in closure)
        else:
            continue
        if not is_allowed:
            return False
    inner = (x for x in code.co_consts if isinstance(x, CodeType))
    return all(_only_computes(x, outer, fields, closure) for x in inner)


def constants_of(thing: Any, depth: int = 4) -> Any:
    """All that a pure step's result depends on beside the item. A global may be assigned anew."""
    if type(thing) in _PURE_GETTERS:
        return thing, repr([x for name, x in vars(thing).items() if not name.startswith("_")])
    if type(thing) is functools.partial:
        return [constants_of(x, depth) for x in (thing.func, *thing.args, *thing.keywords.values())]
    if inspect.isfunction(thing) and depth:
        return thing, [constants_of(x, depth - 1) for x in referenced(thing).values()]
    return thing
