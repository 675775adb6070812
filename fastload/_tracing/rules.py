"""How a library's function is hooked, so that it gives a lazy result where it can."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fastload._runtime import patches
from fastload._runtime.patching import Function, Hook, Wrap, owner_at
from fastload._tracing import guard
from fastload._tracing.self_check import Check
from fastload._tracing.trace import deferring


@dataclass(frozen=True, eq=False)
class Rule:
    # Takes the trace and the function's arguments. NotImplemented leaves the call to the library,
    # as do arguments that it does not take.
    act: Callable[..., Any]
    check: Check
    first: tuple[type[Any], ...] = (object,)  # The classes of first argument that it is for.
    # Whether the function calls others that a script may have patched, which must then run.
    calls_others: bool = False

    def __call__(self, original: Function) -> Function:
        if not is_librarys(original):
            return original

        def function(*arguments: Any, **options: Any) -> Any:
            result = self.attempt(*arguments, **options)
            if result is NotImplemented:
                return guard.call_watched(original, *arguments, **options)
            return result

        return guard.unwatched(function)

    def attempt(self, /, *arguments: Any, **options: Any) -> Any:
        if not (arguments and issubclass(type(arguments[0]), self.first)):
            return NotImplemented
        trace = deferring()
        if not trace or (self.calls_others and trace.patch) or not self.check.passes():
            return NotImplemented
        try:
            return self.act(trace, *arguments, **options)
        except TypeError:  # The library has its own words for the wrong arguments.
            return NotImplemented


def is_librarys(function: Function) -> bool:
    """False for a function that the script has put in the library's place."""
    module = getattr(function, "__globals__", {}).get("__name__", "")
    return module.startswith(("albumentations.", "imageio.")) or not patches.is_foreign(function)


def hooks_at(rules: Mapping[tuple[str, str], Wrap], is_global: bool = False) -> Iterator[Hook]:
    """`rules` are by module, and the path within it. A module that is not imported is not used."""
    for (module, path), wrap in rules.items():
        owner, name = owner_at(module, path)
        if owner is not None and name in vars(owner):
            yield Hook(owner, name, wrap, is_global)
