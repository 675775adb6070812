"""A traced batch: its samples, with a placeholder for each image that is still to be rendered."""

import contextlib
import io
import pickle
import weakref
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from fastload._ir import placeholders
from fastload._pipeline.pending import BatchIndices, Failure
from fastload._tracing import guard
from fastload._tracing.numpy.array import LazyArray
from fastload._tracing.outputs import Output, as_kind
from fastload._tracing.profile import TraceStats
from fastload._tracing.torch.tensor import LazyTensor

_NAMING = ("torchvision.tv_tensors.", "fastai.")  # Their tensors are plain ones with attributes.
# Sources that exceed their images by this much, for each image, are not worth sending.
_SLACK_BYTES = 1 << 18


@dataclass
class TracedBatch:
    batch_indices: BatchIndices
    samples: list[Any] = field(default_factory=list)  # By offset. None for one that failed.
    outputs: list[Output] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)  # The offset of each output.
    failures: dict[int, Failure] = field(default_factory=dict)  # With on_error="skip".
    stats: TraceStats = field(default_factory=TraceStats)
    # Whether the collate_fn has run already. Then its result is the only sample.
    is_collated: bool = False
    spare: "TracedBatch | None" = None  # Of a collated one that skips errors: one good sample.
    images: list[weakref.ref[Any]] = field(default_factory=list)  # Lazy PIL images in the samples.

    @property
    def is_bulky(self) -> bool:
        """Whether sending its sources would cost more than sending its images."""
        sources = sum(x.nbytes for x in {output.source for output in self.outputs})
        return sources > sum(x.nbytes + _SLACK_BYTES for x in self.outputs)

    @guard.unwatched
    def add(self, sample: Any) -> None:
        """Appends a sample, with a placeholder for each of its lazy tensors and arrays."""
        taken: dict[int, placeholders.Placeholder] = {}

        def take(lazy: Any) -> Any:
            if id(lazy) not in taken:
                if not (outputs := lazy._outputs()):
                    return guard.materialize(lazy)
                self.outputs += outputs
                self.owners += [len(self.samples)] * len(outputs)
                taken[id(lazy)] = placeholders.Placeholder(len(taken))
            return taken[id(lazy)]

        self.samples.append(placeholders.replace(sample, (LazyTensor, LazyArray), take))

    def truncate(self, count: int) -> None:
        """Keeps only the first samples."""
        kept = sum(owner < count for owner in self.owners)
        del self.samples[count:], self.outputs[kept:], self.owners[kept:]

    def pickled(self, buffer_callback: Callable[[Any], bool] | None = None) -> bytes:
        """For the way from a worker. torch would give each label tensor a file of its own."""
        stream = io.BytesIO()
        _Pickler(stream, protocol=5, buffer_callback=buffer_callback).dump(self)
        return stream.getvalue()


def _tensor(array: Any, order: Any, kind: type[Any], attributes: dict[str, Any]) -> torch.Tensor:
    array = array.transpose(np.argsort(order)) if order else array
    tensor: torch.Tensor = as_kind(torch.from_numpy(array), kind)
    vars(tensor).update(attributes)
    return tensor


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is torch.Tensor or (
            issubclass(kind, torch.Tensor) and kind.__module__.startswith(_NAMING)
        ):
            with (
                contextlib.suppress(TypeError, RuntimeError),  # NumPy cannot hold every tensor.
                torch._C.DisableTorchFunctionSubclass(),
            ):
                # In the order of its memory, NumPy sends it out of band, and it keeps its strides.
                order = None if value.is_contiguous() else value.dim_order()
                array = value.numpy().transpose(order) if order else value.numpy()
                return _tensor, (array, order, kind, vars(value))
        return NotImplemented
