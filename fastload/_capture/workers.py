"""Spots user code that needs real worker processes."""

import dis
import functools
import inspect
from types import CodeType, ModuleType
from typing import Any

from fastload._capture.identity import full_name

# What Lightning, timm and Transformers install to seed their workers.
_KNOWN_SEEDERS = {
    "lightning.fabric.utilities.seed.pl_worker_init_function",
    "lightning_fabric.utilities.seed.pl_worker_init_function",
    "timm.data.loader._worker_init",
    "transformers.trainer_utils.seed_worker",
}
# Beside names with "seed" or "rank" in them, all that a function which only seeds has need of.
_SEEDING_NAMES = {
    *("torch", "numpy", "random", "cuda", "utils", "data", "distributed", "os", "time"),
    *("get_worker_info", "id", "num_workers", "get_state", "generate_state", "getpid", "int"),
    *("set_num_threads", "setNumThreads"),
}


def sets_up_workers(worker_init_fn: Any) -> bool:
    """Whether it may do more than seed random numbers."""
    return worker_init_fn is not None and not _only_seeds(worker_init_fn)


def asks_for_worker(function: Any) -> bool:
    code = None if function is None else _code(function)
    return code is not None and "get_worker_info" in code.co_names


def _unwrap(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return function if inspect.isroutine(function) else type(function).__call__


def _code(function: Any) -> CodeType | None:
    function = _unwrap(function)
    function = getattr(function, "__func__", function)
    return function.__code__ if inspect.isfunction(function) else None


def _is_seeding(name: str) -> bool:
    return name in _SEEDING_NAMES or "seed" in name.lower() or "rank" in name.lower()


def _only_seeds(function: Any) -> bool:
    function, code = _unwrap(function), _code(function)
    if full_name(function) in _KNOWN_SEEDERS:
        return True
    if code is None:
        return _is_seeding(getattr(function, "__name__", ""))
    if any(isinstance(constant, CodeType) for constant in code.co_consts):
        return False
    scope = inspect.getclosurevars(function)
    outer = {**scope.builtins, **scope.globals, **scope.nonlocals}
    for instruction in dis.get_instructions(code):
        action, name = instruction.opname, instruction.argval
        if action.startswith(("STORE_", "DELETE_")) and "_FAST" not in action:
            return False
        if action in ("LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM") and not _is_seeding(name):
            return False
        if action in ("LOAD_GLOBAL", "LOAD_DEREF"):
            value = outer.get(name)
            if callable(value) and not isinstance(value, ModuleType) and not _is_seeding(name):
                return False
    return True
