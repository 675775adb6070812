"""All of the tracer's hooks. They are in place only while a batch is being traced."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import torch

from fastload._runtime import patching
from fastload._runtime.patching import Function, Hook, HookSet
from fastload._tracing import guard
from fastload._tracing.numpy import hooks as array_hooks
from fastload._tracing.pillow import hooks
from fastload._tracing.torch import hooks as torchvision_hooks
from fastload._tracing.trace import deferring


def _for_worker_info(original: Function) -> Function:
    """In a worker, default_collate stacks into shared memory, which would need the pixels."""

    def get_worker_info() -> Any:
        caller = sys._getframe(1)
        if caller.f_globals.get("__name__") == "torch.utils.data._utils.collate":
            samples: Any = caller.f_locals.get("batch")
            if type(samples) in (list, tuple) and all(map(guard.kind_of, samples)):
                return None
        return original()

    return get_worker_info


def _find() -> Iterator[Hook]:
    yield from hooks.find()
    yield from torchvision_hooks.find()
    yield from array_hooks.find()
    yield Hook(torch.utils.data, "get_worker_info", _for_worker_info)


_HOOKS = HookSet(_find, deferring)


def installed() -> contextlib.AbstractContextManager[None]:
    return patching.installed(_HOOKS)


def prepare() -> None:
    """Ahead of a fork. Or each child spends 0.1 s on importing plugins and making the tables."""
    with installed():
        pass
