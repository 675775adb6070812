"""Spots code whose effects would be lost, or wrong, if it ran on a copy of its dataset."""

import ast
import inspect
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from fastload._custom import functions

_MUTATORS = {
    *("append", "appendleft", "extend", "insert", "add", "update", "setdefault", "put", "set"),
    *("pop", "popleft", "popitem", "remove", "discard", "clear", "__setitem__", "__setattr__"),
}
_STATE_SETTERS = {"set_rng_state", "set_state", "setstate", "fork_rng"}


def _root(node: ast.expr) -> str | None:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def _is_seeding(name: str) -> bool:
    return name in _STATE_SETTERS or ("seed" in name.lower() and name != "initial_seed")


def _seeds(function: Any) -> bool:
    names = functions.names_in(function.__code__) if inspect.isfunction(function) else ()
    return any(name in _STATE_SETTERS or name in ("seed", "manual_seed") for name in names)


def hazards(function: FunctionType, self_name: str | None) -> Iterator[tuple[int, str]]:
    """The line of each, and what it does. Raises Unsupported."""
    scope, nodes = functions.referenced(function), [*ast.walk(functions.definition_of(function))]
    shared = {name for name, value in scope.items() if not isinstance(value, ModuleType)}
    shared = shared - set(function.__code__.co_varnames) | {self_name or ""}
    for node in nodes:  # A second name for something of the dataset's, as in `cache = self.cache`.
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Attribute):
            is_own = self_name and ast.unparse(node.value.value) == self_name
            shared |= {x.id for x in node.targets if is_own and isinstance(x, ast.Name)}
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield node.lineno, f"changes the variable {node.names[0]}"
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            if _root(node) in shared:
                yield node.lineno, f"stores into {ast.unparse(node.value)}"
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name | ast.Attribute):
            name = node.func.id if isinstance(node.func, ast.Name) else node.func.attr
            if _is_seeding(name) or _seeds(scope.get(name)):
                yield node.lineno, "seeds a random generator"
            elif name in _MUTATORS and _root(node.func) in shared - {name}:
                yield node.lineno, f"calls {ast.unparse(node.func)}"
            elif name == "next" and node.args and _root(node.args[0]) in shared:
                yield node.lineno, f"advances {ast.unparse(node.args[0])}"
