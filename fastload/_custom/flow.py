"""Follows a transform's result through a function, to show that it goes straight to the return."""

import ast
from collections.abc import Callable, Iterable
from typing import Any

# Where in a value the result may be: each place is a path of keys, and () is the value itself.
Places = frozenset[tuple[Any, ...]]
NOWHERE: Places = frozenset()
ITSELF: Places = frozenset({()})
_ANY_KEY = ...


def _under(key: Any, places: Places) -> Places:
    return frozenset((key, *place) for place in places)


def _at(key: Any, places: Places) -> Places:
    return frozenset(x[1:] for x in places if x and (key is _ANY_KEY or x[0] in (key, _ANY_KEY)))


def _key(node: ast.expr | None) -> Any:
    return node.value if isinstance(node, ast.Constant) else _ANY_KEY


def _joined(all_places: Iterable[Places]) -> Places:
    return NOWHERE.union(*all_places)


def swallows_errors(node: ast.AST) -> bool:
    if isinstance(node, ast.With):
        return any("suppress" in ast.dump(item) for item in node.items)
    return bool(getattr(node, "handlers", None))


class Flow:
    """`origin` gives the places in what a call or a subscript returns, or None if it is plain."""

    def __init__(self, origin: Callable[[ast.expr], Places | None]) -> None:
        self._origin = origin
        self._names: dict[str, Places] = {}
        self._own: set[str] = set()  # Containers that this very call made.
        self._guarded = False
        self.returned = NOWHERE
        self.misuse: tuple[int, str] | None = None  # The first one's line, and what it does.

    def run(self, statements: Iterable[ast.stmt]) -> None:
        for statement in statements:
            self._statement(statement)

    def _refuse(self, node: Any, what: str = "uses the transform's result") -> Places:
        self.misuse = self.misuse or (node.lineno, what)
        return NOWHERE

    def _statement(self, node: ast.stmt) -> None:
        if isinstance(node, ast.Return) and node.value:
            self.returned |= self._value(node.value)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            places = self._value(node.value)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                self._assign(target, places, node.value)
        elif isinstance(node, ast.If):
            self._plain(node.test)
            self._either(node.body, node.orelse)
        elif isinstance(node, ast.For | ast.While):
            self._plain(node.iter if isinstance(node, ast.For) else node.test)
            for body in (node.body, node.body, node.orelse):
                self._either(body, [])
        elif isinstance(node, ast.With | ast.Try):
            self._block(node)
        else:
            self._plain(node)

    def _block(self, node: ast.With | ast.Try) -> None:
        was_guarded, self._guarded = self._guarded, self._guarded or swallows_errors(node)
        if isinstance(node, ast.With):
            for item in node.items:
                self._plain(item.context_expr)
            self.run(node.body)
            self._guarded = was_guarded
            return
        self._either(node.body, [])
        self._guarded = was_guarded
        for body in [*(handler.body for handler in node.handlers), node.orelse, node.finalbody]:
            self._either(body, [])

    def _either(self, first: list[ast.stmt], second: list[ast.stmt]) -> None:
        before = dict(self._names), set(self._own)
        self.run(first)
        (names, own), (self._names, self._own) = (self._names, self._own), before
        self.run(second)
        self._own &= own
        for name, places in names.items():
            self._names[name] = self._names.get(name, NOWHERE) | places

    def _assign(self, target: ast.expr, places: Places, value: ast.expr | None) -> None:
        if isinstance(target, ast.Name):
            self._names[target.id] = places
            is_call = isinstance(value, ast.Call) and (places or ast.unparse(value.func) == "dict")
            if isinstance(value, ast.Name):  # Through a second name, a change would go unseen.
                self._own.discard(value.id)
            is_own = is_call or isinstance(value, ast.Dict | ast.List)
            self._own = self._own | {target.id} if is_own else self._own - {target.id}
        elif isinstance(target, ast.Tuple | ast.List) and () not in places:
            key: Any = 0
            for element in target.elts:
                if isinstance(element, ast.Starred):
                    later = frozenset(x for x in places if x[0] not in range(key))
                    key, places = _ANY_KEY, later
                    self._assign(element.value, _under(key, _at(key, later)), None)
                else:
                    self._assign(element, _at(key, places), None)
                    key = key if key is _ANY_KEY else key + 1
        elif isinstance(target, ast.Subscript) and getattr(target.value, "id", "") in self._own:
            self._plain(target.slice)
            self._names[ast.unparse(target.value)] |= _under(_key(target.slice), places)
        elif places:
            self._refuse(target, "keeps or unpacks the transform's result")
        else:
            self._plain(target)

    def _plain(self, node: ast.AST) -> None:
        """Requires that the result is nowhere in this code."""
        if isinstance(node, ast.expr):
            if self._value(node):
                self._refuse(node)
            return
        for child in ast.iter_child_nodes(node):
            self._plain(child)

    def _value(self, node: ast.expr) -> Places:
        places = self._follow(node)
        if places and self._guarded:
            return self._refuse(node, "has the transform inside a try")
        return places

    def _container(self, node: ast.expr) -> Places:
        places = self._value(node)
        return self._refuse(node) if () in places else places

    def _follow(self, node: ast.expr) -> Places:
        if isinstance(node, ast.Name):
            return self._names.get(node.id, NOWHERE)
        if isinstance(node, ast.Tuple | ast.List):
            return self._sequence(node.elts)
        if isinstance(node, ast.Dict):
            return self._mapping(zip(node.keys, node.values, strict=True))
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "dict" and not node.args:
            return self._mapping(
                (ast.Constant(x.arg) if x.arg else None, x.value) for x in node.keywords
            )
        if isinstance(node, ast.IfExp):
            self._plain(node.test)
            return self._value(node.body) | self._value(node.orelse)
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
            left, right = self._container(node.left), self._container(node.right)
            return left | _under(_ANY_KEY, _at(_ANY_KEY, right))
        places = self._origin(node)
        if places is None and isinstance(node, ast.Subscript):
            self._plain(node.slice)
            found = _at(_key(node.slice), self._container(node.value))
            return _under(_ANY_KEY, found) if isinstance(node.slice, ast.Slice) else found
        for child in ast.iter_child_nodes(node):
            self._plain(child)
        return places or NOWHERE

    def _sequence(self, elements: list[ast.expr]) -> Places:
        found, is_counted = [], True
        for number, element in enumerate(elements):
            if isinstance(element, ast.Starred):
                inner, is_counted = self._container(element.value), False
                found.append(inner if number == 0 else _under(_ANY_KEY, _at(_ANY_KEY, inner)))
            else:
                found.append(_under(number if is_counted else _ANY_KEY, self._value(element)))
        return _joined(found)

    def _mapping(self, items: Iterable[tuple[ast.expr | None, ast.expr]]) -> Places:
        found = []
        for key, value in items:
            if key:
                self._plain(key)
            found.append(_under(_key(key), self._value(value)) if key else self._container(value))
        return _joined(found)
