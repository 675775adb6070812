"""Tells transforms apart by their settings, and notices when those change."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from fastload._compile.transforms.compose import is_transform
from fastload._compile.transforms.values import is_constant, is_small_array, settings_of

_HOOKS = ("_forward_hooks", "_forward_pre_hooks")


class TransformGuard:
    """As they were when this was made. It holds no reference to the transform itself.

    `key` is equal for transforms that do the same, as far as their steps are known.
    """

    def __init__(self, transform: Any) -> None:
        self._live: list[Any] = []  # Lists and dicts, which one == compares with their copies.
        # Each gives the present value of anything else. ToTensor converts to the default dtype.
        self._readers: list[Callable[[], Any]] = [torch.get_default_dtype]
        self.key = torch.get_default_dtype(), self._read(transform)
        self._saved = [container.copy() for container in self._live]
        self._values = [read() for read in self._readers]

    def still_hold(self) -> bool:
        """It takes a microsecond or two, so it can be asked for each sample."""
        try:
            return self._live == self._saved and self._values == [x() for x in self._readers]
        except (ValueError, RuntimeError):  # An array has been replaced.
            return False

    def _read(self, value: Any) -> Any:
        if is_constant(value):
            return type(value), value
        if is_small_array(value):
            self._readers.append(value.tolist)
            return str(value.dtype), value.shape, repr(value.tolist())
        if isinstance(value, Mapping | Sequence):
            return type(value), *self._read_members(value)
        if is_transform(value) or type(value) is torch.nn.ModuleList:
            own = vars(value)
            self._live += [own, *(own[name] for name in _HOOKS if name in own)]
            return type(value), *((name, self._read(x)) for name, x in settings_of(value).items())
        if isinstance(value, functools.partial):
            return self._read((value.func, value.args, value.keywords))
        # An unknown step, or a setting that makes its step unknown. Such a step runs as it is.
        return type(value), getattr(value, "__code__", None)

    def _read_members(self, container: Mapping[Any, Any] | Sequence[Any]) -> list[Any]:
        is_mapping = isinstance(container, Mapping)
        if isinstance(container, list | dict):
            self._live.append(container)
        elif not isinstance(container, tuple | range):
            self._readers.append(functools.partial(dict if is_mapping else list, container))
        if isinstance(container, Mapping):
            return [(key, self._read(inner)) for key, inner in container.items()]
        return [*map(self._read, container)]
