"""A traced batch whose images an engine is rendering."""

import copy
import functools
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch.utils.data import default_collate

from fastload._cache.read.traced import TracedLookup
from fastload._ir import placeholders
from fastload._ir.errors import CacheError
from fastload._ir.sources import Rows
from fastload._pipeline.pending import BatchIndices, Failure, PendingBatch
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.requests import materialize_sample
from fastload._tracing.outputs import Output, as_kind, by_value, shaped, value_of
from fastload._tracing.torch.tensor import derived_kind


class Retry(Protocol):
    """Runs the user's code again, eagerly, after a late failure to decode."""

    def sample(self, batch_indices: BatchIndices, offset: int) -> Any: ...

    def batch(self, batch_indices: BatchIndices) -> Any:
        """For a batch whose collate_fn has run already. Returns a Collated."""


class PendingSamples(PendingBatch):
    is_placed = False

    def __init__(self, batch: TracedBatch, retry: Retry, cache: TracedLookup | None) -> None:
        super().__init__(batch.batch_indices)
        self.count, self.failures, self.nbytes = len(batch.samples), batch.failures, 0
        self.report, self.traced = batch.stats.report, batch
        self.firsts: list[Output] = []  # Of each field.
        self._retry = retry
        self._cache = cache
        self._retried: set[int] = set()

    @functools.cached_property
    def _outputs(self) -> dict[int, list[Output]]:
        outputs: dict[int, list[Output]] = {}
        for owner, output in zip(self.traced.owners, self.traced.outputs, strict=True):
            outputs.setdefault(owner, []).append(output)
        return outputs

    def fail(self, offset: int, error: Exception, file: Any = None) -> None:
        """The dataset's own code gives the error, or recovers from it."""
        if offset in self._retried:
            return
        self._retried.add(offset)
        del self._outputs[offset]
        index = self.batch_indices.indices[offset]
        try:
            self.traced.samples[offset] = self._retry.sample(self.batch_indices, offset)
        except CacheError:
            raise
        except Exception as own:
            self.failures[offset] = Failure.of(index, file, own)

    def columns(self, offsets: Rows) -> Any | None:
        if not self.fields or self._retried - self.failures.keys():
            return None
        try:
            batch = default_collate([self.traced.samples[offset] for offset in offsets.tolist()])
            return placeholders.with_placeholders_for_columns(batch, len(self.fields))
        except (TypeError, ValueError, RuntimeError):
            return None  # Placeholders may not line up. Materialized samples have the true error.

    def column(self, field: int, images: torch.Tensor) -> torch.Tensor:
        first = self.firsts[field]
        images = shaped(images, first, (len(images) // self.fields[field].each, *first.stack))
        is_array = not issubclass(first.kind, torch.Tensor)
        return images if is_array else as_kind(images, derived_kind(first.kind))

    def sample(self, offset: int, images: dict[int, list[torch.Tensor]]) -> Any:
        """Each is given once, so that what it holds dies with the collate_fn's use of it."""
        sample, self.traced.samples[offset] = self.traced.samples[offset], None
        if not (outputs := self._outputs.get(offset)):
            return sample
        values = [value_of(images[i], outputs[x]) for i, x in enumerate(by_value(outputs))]
        return placeholders.fill(sample, values)

    def spare(self, offset: int) -> Callable[[], Any]:
        sample = copy.deepcopy(self.traced.samples[offset])  # The batch may be, or may change, it.
        return functools.partial(
            _materialize_copy, sample, self._outputs.get(offset, []), self._cache
        )


class PendingCollation(PendingSamples):
    """Its collate_fn has run on the proxies. A field's `owners` number its placeholders."""

    def filled(self, images: list[Any]) -> tuple[Any, set[int]]:
        """The batch, from each field's images, and the ids of the tensors that it took."""
        outputs, values = self.traced.outputs, dict[int, Any]()
        each = [outputs[x] for x in by_value(outputs)]
        for field, first, made in zip(self.fields, self.firsts, images, strict=True):
            placeholders_of_field = field.owners.tolist()
            if first.stack:
                values[placeholders_of_field[0]] = as_kind(
                    shaped(made, first, first.stack), first.kind
                )
            else:
                for placeholder, image in zip(placeholders_of_field, made, strict=True):
                    values[placeholder] = value_of([image], each[placeholder])
        return placeholders.fill(self.traced.samples[0], values), {*map(id, values.values())}

    def retried(self) -> Any:
        return self._retry.batch(self.batch_indices)

    def spare(self, offset: int) -> Callable[[], Any]:
        spare = self.traced.spare
        assert spare
        return functools.partial(_materialize_copy, spare.samples[0], spare.outputs, self._cache)


def _materialize_copy(sample: Any, outputs: list[Output], cache: TracedLookup | None) -> Any:
    return materialize_sample(copy.deepcopy(sample), outputs, cache)
