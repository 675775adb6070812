"""Spots user code that needs real worker processes."""

import builtins
import dis
import functools
import inspect
import random
import re
import sys
from collections import ChainMap
from collections.abc import Callable, Iterator
from numbers import Number
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from fastload._compile import object_graph
from fastload._compile.identity import is_function
from fastload._runtime import patches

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
    "time": ("time", "time_ns"),
    "numpy": ("uint32",),
    "numpy.random": ("seed", "get_state", "SeedSequence"),
    "torch": ("manual_seed", "seed", "initial_seed", "set_num_threads"),
    "torch.cuda": ("manual_seed", "manual_seed_all"),
    "torch.distributed": ("get_rank", "get_world_size", "is_available", "is_initialized"),
    "torch.utils.data": ("get_worker_info",),
    "cv2": ("setRNGSeed", "setNumThreads"),
}
# What they set lasts as long as the process. By module and name.
LASTING_CALLS = (
    *((f"torch.{x}", "manual_seed") for x in ("cuda", "mps", "xpu", "mtia")),
    *((f"torch.{x}", "manual_seed_all") for x in ("cuda", "xpu", "mtia")),
    ("torch.random", "_seed_custom_device"),
    ("torch", "set_num_threads"),
    *(("cv2", x) for x in ("setRNGSeed", "setNumThreads")),
)
# Of what those calls return.
_FIELDS = {"id", "seed", "num_workers", "generate_state"}
_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_COMPUTED, _UNKNOWN = object(), object()
_DEEPEST_CALL = 3

_ARRANGING_NAMES = {
    *("torch", "utils", "data", "default_collate", "stack", "tensor", "as_tensor", "LongTensor"),
    *("long", "int64", "zip", "tuple", "list", "dict", "len", "range", "enumerate", "append"),
}
_WORKER_QUERIES = {"get_worker_info", "_worker_info", "current_process", "parent_process", "getpid"}
_DRAWING_NAMES = re.compile("rand|sample|shuffle|choice|uniform|normal_|bernoulli|nomial|dropout")
_GENERAL_LIBRARIES = {
    *("torch", "torchvision", "numpy", "pandas", "PIL", "fastai", "fastcore", "fasttransform"),
    *("plum", *sys.stdlib_module_names),
}


def sets_up_workers(worker_init_fn: Any) -> bool:
    """Whether it may do more than seed random numbers."""
    if worker_init_fn is None:
        return False
    return _is_lasting(worker_init_fn) or not _only_seeds(worker_init_fn, _DEEPEST_CALL)


def only_arranges(function: Any) -> bool:
    """Whether a collate_fn only groups and stacks its samples, which takes next to no time."""
    if type(function) is not FunctionType or function.__closure__:
        return function is list or function is tuple
    codes = [function.__code__]
    for code in codes:
        codes += [x for x in code.co_consts if type(x) is CodeType]
    return all(_ARRANGING_NAMES.issuperset(code.co_names) for code in codes)


def may_draw(function: Any) -> bool:
    """Whether it, or any code that it refers to, may draw from a global generator."""
    return _reaches(function, _is_a_draw)


def asks_for_worker(function: Any) -> bool:
    """Whether it, or any code that it refers to, may ask which process it runs in."""
    return _reaches(function, _is_worker_query)


def _reaches(function: Any, is_wanted: Callable[[Any], bool]) -> bool:
    found = [
        *object_graph.reachable([function], lambda x: x.partition(".")[0] not in _GENERAL_LIBRARIES)
    ]
    return len(found) >= object_graph.MOST_OBJECTS or any(map(is_wanted, found))


def _is_a_draw(value: Any) -> bool:
    if type(value) is CodeType:
        return any(_DRAWING_NAMES.search(name) for name in value.co_names)
    return type(value) in (random.Random, np.random.RandomState)  # A bound method leads to one.


def _is_lasting(value: Any) -> bool:
    """Such a call is left out only where it is made as an attribute of its module."""
    value = value.func if type(value) is functools.partial else value
    modules = ((sys.modules.get(module), name) for module, name in LASTING_CALLS)
    return any(module and vars(module).get(name, _UNKNOWN) is value for module, name in modules)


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
    is_attribute = False
    for instruction in dis.get_instructions(function):
        action, name = instruction.opname, instruction.argval
        if action in _ATTRIBUTE_LOADS:
            value, is_attribute = _attribute(value, name), True
            continue
        is_import = action == "STORE_FAST" and isinstance(value, ModuleType)
        if not (is_import and local.setdefault(name, value) is value):
            is_called = is_attribute and not action.startswith("STORE_")
            yield value if is_called or not _is_lasting(value) else _UNKNOWN
        is_attribute = False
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
