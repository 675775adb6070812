"""Puts a batch together from the engine's images and the samples' other fields."""

import dataclasses
import functools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils import collate as stock
from torch.utils.data._utils.pin_memory import pin_memory

from fastload._device.placement import Placement
from fastload._ir import placeholders
from fastload._ir.rendered import Rendered
from fastload._ir.sources import Rows
from fastload._pipeline.pending import Field, PendingBatch
from fastload._pipeline.traced.pending import PendingCollation, PendingSamples
from fastload._tracing import guard
from fastload._tracing.profile import TraceProfile, TraceStats
from fastload._tracing.torch import lazy_collate
from fastload._tracing.trace import Trace


@dataclass
class Collated:
    """A batch without its bad samples, and how it went."""

    batch: Any = None
    # Gives one of its good samples anew. None if it had none, or bad ones are not skipped.
    spare: Callable[[], Any] | None = None
    skipped: dict[str, str] = dataclasses.field(default_factory=dict)
    report: Rendered = dataclasses.field(default_factory=lambda: Rendered([]))
    stats: TraceStats | None = None

    def pin_memory(self) -> "Collated":
        return dataclasses.replace(self, batch=pin_memory(self.batch))


@dataclass(frozen=True)
class Collator:
    collate_fn: Callable[[Any], Any]
    batched: bool
    stacks: bool  # Whether it is as good as default_collate, so that the engine's stacks will do.
    skips_errors: bool
    placement: Placement | None  # None leaves the batch on the host, for another process.
    # With one, collate_fn gets proxies for the engine's images, until it is seen to need pixels.
    profile: TraceProfile | None = None

    def for_workers(self) -> "Collator":
        """Its batches stay on the host, in memory that is not shared."""
        collate_fn = _collate_privately if self.collate_fn is default_collate else self.collate_fn
        return dataclasses.replace(self, collate_fn=collate_fn, placement=None, profile=None)

    def collate(self, pending: PendingBatch) -> Collated:
        """Raises the error of the first bad sample, unless those are skipped."""
        with pending.turn():
            return self._collate(pending)

    def _collate(self, pending: PendingBatch) -> Collated:
        pending.prepare()
        fields = pending.rendered()
        result = Collated(
            None, None, {}, _report([*fields, pending.report] if pending.report else fields)
        )
        if isinstance(pending, PendingCollation):
            return self._filled(pending, fields, result)
        owners = [*map(self._survivors, [pending] * len(fields), pending.fields, fields)]
        offsets = np.arange(pending.count)
        if pending.failures:
            if not self.skips_errors:
                # Taken out, since a cycle through the traceback would keep the epoch's threads.
                raise pending.failures.pop(min(pending.failures)).error  # type: ignore[misc]
            result.skipped = {x.name: x.text for _, x in sorted(pending.failures.items())}
            offsets = np.delete(offsets, [*pending.failures])
        if self.skips_errors:
            if not len(offsets):
                return result
            result.spare = pending.spare(int(offsets[0]))

        start = time.perf_counter()
        result.batch = self._stacked(pending, fields, owners, offsets)
        if result.batch is None:
            samples = functools.partial(self._samples, pending, fields, owners, offsets)
            result.batch = self._by_collate_fn(pending, samples, bool(fields))
        result.report.seconds["collate"] = time.perf_counter() - start
        return result

    def of_samples(self, samples: list[Any]) -> Any:
        return self._placed(self._call(samples), set())

    def _by_collate_fn(
        self, pending: PendingBatch, samples: Callable[[bool], list[Any]], has_fields: bool
    ) -> Any:
        """`samples` gives them, with proxies for the engine's images if it is told to."""
        images = pending.traced.images if isinstance(pending, PendingSamples) else []
        is_lazy = bool(has_fields and self.profile and not self.profile.collate_needs_pixels)
        if not (is_lazy or images):
            return self.of_samples(samples(False))
        trace = Trace(defers=False)
        trace.can_retry = False
        with trace.running():
            for image in images:
                trace.register(image())
            if not guard.can_watch():
                is_lazy = False
                trace.materialize_live()
            try:
                batch, received = lazy_collate.resolved(self._call(samples(is_lazy)))
            finally:
                trace.materialize_kept()
        if self.profile:
            self.profile.collate_needs_pixels |= trace.stats.collate_needs_pixels
        return self._placed(batch, received)

    def _call(self, samples: list[Any]) -> Any:
        return guard.call_watched(self.collate_fn, samples if self.batched else samples[0])

    def _placed(self, batch: Any, received: set[int]) -> Any:
        return self.placement.place(batch, received) if self.placement else batch

    def _filled(
        self, pending: PendingCollation, fields: list[Rendered], result: Collated
    ) -> Collated:
        if any(part.failures for part in fields):
            result = pending.retried()
            batch, received = result.batch, set[int]()
        else:
            batch, received = pending.filled([*map(self._received, fields)])
            result.skipped = {x.name: x.text for _, x in sorted(pending.failures.items())}
            result.spare = pending.spare(0) if self.skips_errors else None
        result.batch = self._placed(batch, received)
        return result

    def _survivors(self, pending: PendingBatch, field: Field, part: Rendered) -> Rows:
        """The offsets of the images that a field holds."""
        if not part.failures:
            return field.owners
        failed = [*part.failures]
        while part.failures:
            image, error = part.failures.popitem()
            pending.fail(
                int(field.owners[image]), error, field.files[image] if field.files else None
            )
        return np.delete(field.owners, failed)

    def _stacked(
        self, pending: PendingBatch, fields: list[Rendered], owners: list[Rows], offsets: Rows
    ) -> Any | None:
        """The batch around the engine's own tensors. None unless each has just these samples."""
        if not self.stacks or not len(offsets):
            return None
        for field, part, own in zip(pending.fields, fields, owners, strict=False):
            if not isinstance(part.images, torch.Tensor) or len(own) != len(offsets) * field.each:
                return None
            if pending.failures and (own[:: field.each] != offsets).any():
                return None
        batch = None if pending.fields and not fields else pending.columns(offsets)
        if batch is None:
            return None
        placement, stacks = self.placement, dict[int, Any]()
        if placement and pending.is_placed:
            stacks[0], batch = placement.assemble(fields[0].images, batch)  # type: ignore[arg-type]
            is_first = type(batch) is list and batch[0] is placeholders.FIRST
            return [stacks[0], *batch[1:]] if is_first else placeholders.fill(batch, stacks)
        for i, (field, part) in enumerate(zip(pending.fields, fields, strict=True)):
            stacks[field.number] = pending.column(i, self._received(part))
        batch = placeholders.fill(batch, stacks)
        return placement.place(batch, {*map(id, stacks.values())}) if placement else batch

    def _received(self, part: Rendered) -> Any:
        if self.placement and isinstance(part.images, torch.Tensor):
            return self.placement.receive(part.images)
        return part.images

    def _samples(
        self,
        pending: PendingBatch,
        fields: list[Rendered],
        owners: list[Rows],
        offsets: Rows,
        is_lazy: bool,
    ) -> list[Any]:
        images: list[dict[int, list[torch.Tensor]]] = [{} for _ in range(pending.count)]
        for field, part, own in zip(pending.fields, fields, owners, strict=False):
            made = self._received(part)
            if isinstance(made, torch.Tensor):
                is_large = made.is_cuda or made.shape[-2:].numel() >= lazy_collate.LEAST_AREA
                made = lazy_collate.rows_of(made) if is_lazy and is_large else made.cpu()
            for offset, image in zip(own.tolist(), made, strict=True):
                images[offset].setdefault(field.number, []).append(image)
        return [pending.sample(offset, images[offset]) for offset in offsets.tolist()]


def _collate_privately(samples: list[Any]) -> Any:
    """As default_collate in a worker, which would stack into fresh shared memory."""

    def stack(tensors: Any, *, collate_fn_map: Any) -> Any:
        first = tensors[0]
        if type(first) is not torch.Tensor or first.layout != torch.strided or first.is_nested:
            return stock.collate_tensor_fn(tensors)
        return torch.stack(tensors, out=first.new_empty(len(tensors), *first.shape))

    functions = stock.default_collate_fn_map
    if functions[torch.Tensor] is stock.collate_tensor_fn:
        functions = {**functions, torch.Tensor: stack}
    return stock.collate(samples, collate_fn_map=functions)


def _report(parts: list[Rendered]) -> Rendered:
    """How it went with them all, without their images and failures."""
    first = parts[0] if parts else Rendered([])
    report = Rendered([], {}, first.warning_log, first.seconds, first.cache_hits)
    for part in parts[1:]:
        report.include(dataclasses.replace(part, failures={}), np.arange(0))
        report.cache_hits += part.cache_hits
    return report
