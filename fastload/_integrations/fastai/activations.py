"""ActivationStats without the copies to the host."""

import copy
import copyreg
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from fastai.callback import hook as fastai_hooks
from fastcore.foundation import L

_BINS, _TOP, _NEAR_ZERO = 40, 10, 0.05


@dataclass
class _Row:
    """One tensor's numbers, on its device: mean, deviation, the count near zero, the histogram."""

    numbers: torch.Tensor
    size: int

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Only a hook's last result is ever pickled, and nothing reads that.


@dataclass
class _Hooking:
    """The callback's hook(). cloudpickle would save a bound method with the name of its class."""

    callback: Any

    def __call__(self, *arguments: Any) -> Any:
        return self.callback.hook(*arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.callback, "hook")


def _rows(entry: Any) -> list[_Row]:
    if isinstance(entry, list):
        return [row for inner in entry for row in _rows(inner)]
    return [entry] if isinstance(entry, _Row) else []


def _tables(entry: Any) -> Iterator[tuple[list[_Row], torch.Tensor]]:
    by_device: dict[torch.device, list[_Row]] = {}
    for row in _rows(entry):
        by_device.setdefault(row.numbers.device, []).append(row)
    return ((rows, torch.stack([row.numbers for row in rows])) for rows in by_device.values())


class ActivationStats(fastai_hooks.ActivationStats):
    """fastai's callback, computed on the device, with no synchronisation during a step.

    The numbers come to the host in one copy, when `stats` is read or training ends for an epoch.
    `cpu` makes no difference. It is pickled as fastai's own, so an export does not need fastload.
    """

    def __init__(self, with_hist: bool = False, **kwargs: Any) -> None:
        self._pending: list[list[Any]] = []
        super().__init__(with_hist, **kwargs)

    @property
    def stats(self) -> Any:
        """For each training step, for each layer, its `mean`, `std`, `near_zero` and `hist`."""
        if "stats" not in self.__dict__:
            raise AttributeError("stats")
        self._fetch()
        return self.__dict__["stats"]

    @stats.setter
    def stats(self, value: Any) -> None:
        self.__dict__.update(stats=value, _pending=[])

    def _register(self) -> None:
        # hook() detaches the output by itself, and has no use for the input.
        self.hooks = fastai_hooks.Hooks(self.modules, _Hooking(self), self.is_forward, False, False)

    def hook(self, m: Any, i: Any, o: Any) -> Any:
        if isinstance(o, tuple):
            return self.hook_multi_ouput(o)
        if not getattr(getattr(self, "learn", None), "training", False):
            return None  # fastai computes these too, and throws them away.
        with torch._C.DisableTorchFunctionSubclass():
            values = o.detach().float()
        # The counts go as int64 bits beside the floats, since float32 cannot hold them all.
        near_zero = (values <= _NEAR_ZERO).sum().view(1).view(torch.float32)
        parts = [values.mean().view(1), values.std().view(1), near_zero]
        if self.with_hist:
            parts.append(values.histc(_BINS, 0, _TOP))
        return _Row(torch.cat(parts), values.numel())

    def after_batch(self) -> None:
        if self.training and (self.every is None or self.train_iter % self.every == 0):
            self._pending.append(list(self.hooks.stored))
            for rows, table in _tables(self._pending[-1]):  # One allocation is kept for a step.
                for row, numbers in zip(rows, table, strict=True):
                    row.numbers = numbers
        fastai_hooks.HookCallback.after_batch(self)

    def after_train(self) -> None:
        self._fetch()

    def _fetch(self) -> None:
        steps, self.__dict__["_pending"] = self._pending, []
        found = {}
        for rows, on_device in _tables(steps):
            table = on_device.cpu()
            counts = table[:, 2:4].contiguous().view(torch.int64).flatten().tolist()
            for row, numbers, (mean, std), count in zip(
                rows, table, table[:, :2].tolist(), counts, strict=True
            ):
                found[id(row)] = {"mean": mean, "std": std, "near_zero": count / row.size}
                if len(numbers) > 4:
                    found[id(row)]["hist"] = numbers[4:].clone()

        def finished(entry: Any) -> Any:
            if isinstance(entry, list):
                return [finished(inner) for inner in entry]
            return found.get(id(entry), entry)

        for step in steps:
            self.__dict__["stats"].append(L(finished(step)))

    def __deepcopy__(self, memo: dict[int, Any]) -> "ActivationStats":
        self._fetch()
        result = memo[id(self)] = object.__new__(type(self))
        result.__dict__.update(copy.deepcopy(self.__dict__, memo))
        return result

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        if type(self) is not ActivationStats:
            return super().__reduce_ex__(protocol)  # type: ignore[no-any-return]
        self._fetch()
        state = {name: value for name, value in self.__dict__.items() if name != "_pending"}
        stock = fastai_hooks.ActivationStats
        return copyreg._reconstructor, (stock, object, None), state  # type: ignore[attr-defined]
