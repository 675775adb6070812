"""The one batch that the step is timed on."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from fastload._tools.diagnose.measurements import Batch


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(inner)


def _version(tensor: torch.Tensor) -> int:
    return 0 if tensor.is_inference() else tensor._version


class HeldBatch:
    """A step may pop a field or scale the images in place. Repeated, that would ruin its model."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch
        self.tensors = [x for x in _tensors(batch) if x.layout == torch.strided]
        self._originals = [x.detach().clone() for x in self.tensors]
        self._versions = [*map(_version, self.tensors)]

    def get(self) -> Any:
        """The batch as it came: the same tensors, in new containers."""
        for i, tensor in enumerate(self.tensors):
            if _version(tensor) != self._versions[i]:
                tensor.data = self._originals[i].clone()
                self._versions[i] = _version(tensor)
        try:
            return copy.deepcopy(self._batch, {id(x): x for x in _tensors(self._batch)})
        except (TypeError, RuntimeError):  # It holds something that cannot be copied.
            return self._batch

    def describe(self) -> Batch:
        largest = max(self.tensors, key=torch.numel, default=None)
        if largest is None:
            return Batch()
        # Images of several sizes come as a list of tensors, whose first dimension is no count.
        lengths = {len(x) if x.ndim else None for x in self.tensors}
        return Batch(
            lengths.pop() if len(lengths) == 1 else None,
            sum(x.nbytes for x in self.tensors),
            largest.is_cuda,
            not largest.is_cuda and largest.is_pinned(),
        )
