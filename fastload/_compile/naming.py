"""Names a piece of code in a warning, so that its user can find it."""

import functools
import inspect
import os
from typing import Any

from fastload._runtime.warning_log import is_library


def described(thing: Any) -> str:
    """Of a function, a class or an instance: "Blur (train.py:12)", or "timm's ToNumpy"."""
    thing = vars(thing).get("lambd", thing) if type(thing).__name__ == "Lambda" else thing
    while isinstance(thing, functools.partial):
        thing = thing.func
    if not (inspect.isroutine(thing) or isinstance(thing, type)):
        thing = type(thing)
    name = getattr(thing, "__name__", "").replace("<lambda>", "the lambda")
    library = str(getattr(thing, "__module__", None)).partition(".")[0]
    members = vars(thing) if isinstance(thing, type) else {"__call__": thing}
    methods = (members.get(x) for x in ("__getitem__", "__iter__", "__call__", "forward", *members))
    code = next((x.__code__ for x in methods if inspect.isfunction(x) or inspect.ismethod(x)), None)
    if code and not is_library(code.co_filename):
        return f"{name} ({os.path.basename(code.co_filename)}:{code.co_firstlineno})"
    return name if library in ("builtins", "None", "__main__") else f"{library}'s {name}"
