"""Spots user code that needs real worker processes."""

import builtins
import dis
import functools
import inspect
import sys
from collections import ChainMap
from collections.abc import Iterator
from numbers import Number
from types import CodeType, FunctionType, ModuleType
from typing import Any

from fastload._capture import patches, reach
from fastload._capture.identity import is_function

# What Lightning, timm and Transformers seed their workers with.
_KNOWN_SEEDERS = (
    "lightning.fabric.utilities.seed.pl_worker_init_function",
    "lightning_fabric.utilities.seed.pl_worker_init_function",
    "timm.data.loader._worker_init",
    "transformers.trainer_utils.seed_worker",
    "transformers.trainer_utils.set_seed",
)
# All that a function which only seeds has need of, by module.
_SEEDING_CALLS = {
    "builtins": ("int", "abs"),
    "random": ("seed",),
    "os": ("getpid",),
    "time": ("time", "time_ns"),
    "numpy": ("uint32",),
    "numpy.random": ("seed", "get_state", "SeedSequence"),
    "torch": ("manual_seed", "seed", "initial_seed", "set_num_threads"),
    "torch.cuda": ("manual_seed", "manual_seed_all"),
    "torch.distributed": ("get_rank", "get_world_size", "is_available", "is_initialized"),
    "torch.utils.data": ("get_worker_info",),
    "cv2": ("setRNGSeed", "setNumThreads"),
}
# Of what those calls return.
_FIELDS = {"id", "seed", "num_workers", "generate_state"}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_COMPUTED, _UNKNOWN = object(), object()
_DEEPEST_CALL = 3

_WORKER_QUERIES = {"get_worker_info", "_worker_info", "current_process", "parent_process", "getpid"}
_GENERAL_LIBRARIES = {"torch", "torchvision", "numpy", "pandas", "PIL", *sys.stdlib_module_names}


def sets_up_workers(worker_init_fn: Any) -> bool:
    """Whether it may do more than seed random numbers."""
    return worker_init_fn is not None and not _only_seeds(worker_init_fn, _DEEPEST_CALL)


def asks_for_worker(function: Any) -> bool:
    """Whether it, or any code that it refers to, may ask which process it runs in."""
    found = [*reach.reachable([function], lambda x: x.partition(".")[0] not in _GENERAL_LIBRARIES)]
    return len(found) >= reach.MOST_OBJECTS or any(map(_is_worker_query, found))


def _is_worker_query(value: Any) -> bool:
    if type(value) is CodeType:
        return not _WORKER_QUERIES.isdisjoint(value.co_names)
    return type(value) in (FunctionType, type(len)) and value.__name__ in _WORKER_QUERIES


def _is_seeding_call(value: Any) -> bool:
    if any(is_function(value, name) for name in _KNOWN_SEEDERS):
        return True
    is_patch = inspect.isfunction(value) and patches.is_foreign(value)
    return not is_patch and any(
        vars(module).get(name, _UNKNOWN) is value
        for path, names in _SEEDING_CALLS.items()
        if (module := sys.modules.get(path))
        for name in names
    )


def _is_harmless(value: Any, depth: int) -> bool:
    """Whether code that holds this value can do no more with it than seed."""
    if value is _COMPUTED or isinstance(value, Number | str | None):
        return True
    return callable(value) and depth > 0 and _only_seeds(value, depth - 1)


def _only_seeds(function: Any, depth: int) -> bool:
    arguments: tuple[Any, ...] = ()
    keywords: dict[str, Any] = {}
    if type(function) is functools.partial:
        function, arguments, keywords = function.func, function.args, function.keywords
    if _is_seeding_call(function):
        return all(_is_harmless(x, depth) for x in (*arguments, *keywords.values()))
    if inspect.ismethod(function):
        function, arguments = function.__func__, (function.__self__, *arguments)
    elif not inspect.isfunction(function):
        function, arguments = type(function).__call__, (function, *arguments)
    if not inspect.isfunction(function):
        return False
    try:
        signature = inspect.signature(function, follow_wrapped=False)
        bound = signature.bind_partial(*arguments, **keywords)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
    except (TypeError, ValueError):
        return False
    bound.apply_defaults()
    local = {**bound.arguments, **dict(zip(function.__code__.co_freevars, cells, strict=True))}
    return all(_is_harmless(value, depth) for value in _values_used(function, local))


def _values_used(function: FunctionType, local: dict[str, Any]) -> Iterator[Any]:
    """What each dotted name in its code stands for, and _UNKNOWN for what cannot be followed."""
    outer = ChainMap(function.__globals__, vars(builtins))
    value: Any = _COMPUTED
    for instruction in dis.get_instructions(function):
        action, name = instruction.opname, instruction.argval
        if action in _ATTRIBUTE_LOADS:
            value = _attribute(value, name)
            continue
        is_import = action == "STORE_FAST" and isinstance(value, ModuleType)
        if not (is_import and local.setdefault(name, value) is value):
            yield value
        value = _COMPUTED
        if action == "LOAD_GLOBAL":
            value = outer.get(name, _UNKNOWN)
        elif action == "IMPORT_NAME":
            value = _UNKNOWN if "." in name else sys.modules.get(name, _UNKNOWN)
        elif "LOAD_FAST" in action or action == "LOAD_DEREF":
            *others, last = name if isinstance(name, tuple) else [name]  # Some load two.
            yield from (local.get(x, _COMPUTED) for x in others)
            value = local.get(last, _COMPUTED)
        elif action.startswith(("STORE_", "DELETE_", "IMPORT_", "RAISE_", "MAKE_FUNCTION")):
            value = _COMPUTED if "_FAST" in action else _UNKNOWN


def _attribute(owner: Any, name: str) -> Any:
    if owner is _COMPUTED:
        return _COMPUTED if name in _FIELDS else _UNKNOWN
    # A class may give a property or a method, which is code that has not been looked at.
    own = getattr(owner, "__dict__", {}) if not hasattr(type(owner), name) else {}
    return own.get(name, _UNKNOWN)
