"""Has an engine make the images that a traced batch lacks."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from fastload._cache.read.traced import TracedLookup
from fastload._device.placement import Placement
from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import Engine, FieldSpec, OutputSpec
from fastload._ir import placeholders
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import Size
from fastload._pipeline.pending import Field
from fastload._pipeline.read_ahead import ReadAhead
from fastload._pipeline.traced.batch import TracedBatch
from fastload._pipeline.traced.pending import PendingCollation, PendingSamples, Retry
from fastload._pipeline.traced.requests import request_for
from fastload._runtime.threads import ThreadPools
from fastload._tracing.outputs import Output
from fastload._tracing.profile import TraceProfile
from fastload._tracing.torch.tensor import derived_kind


@dataclasses.dataclass
class _Field:
    number: int  # Of its first placeholder.
    first: Output
    transforms: dict[CompiledTransform, int] = dataclasses.field(default_factory=dict)  # Numbered.
    owners: list[int] = dataclasses.field(default_factory=list)
    outputs: list[Output] = dataclasses.field(default_factory=list)
    sizes: set[Size] = dataclasses.field(default_factory=set)


def output_spec_for(
    placement: Placement, compiled: CompiledTransform, is_collated: bool
) -> OutputSpec:
    """Of a batch's only images. Before a collate_fn they keep the transform's type and layout."""
    dtype = compiled.dtype if is_collated else placement.dtype or compiled.dtype
    is_last = placement.channels_last and not is_collated
    return OutputSpec(dtype, True, is_last, placement.pins, placement.uploader)


@dataclasses.dataclass(frozen=True)
class Delivery:
    """Lets the images be made where, and as, the user wants them."""

    placement: Placement
    has_collate_fn: bool  # Then the images keep the transform's types and layouts.
    profile: TraceProfile
    # Gives the engine. It takes the images of a field that has one size, or none if there is no
    # such field. Without it, the engine is `cpu`.
    engine_for: Callable[[Sequence[Output]], Engine | None] | None = None

    def output_specs(self, fields: Sequence[_Field], batch: TracedBatch) -> list[OutputSpec]:
        place, images, output_specs = self.placement, self._images(fields, batch), []
        is_for_host = self.has_collate_fn and self.profile.collate_needs_pixels
        for field in fields:
            first, is_image, is_even = field.first, field.number in images, len(field.sizes) == 1
            is_sent = (is_image or place.moves_all) and is_even and not is_for_host
            is_sent = is_sent and not (self.has_collate_fn and first.kind is np.ndarray)
            is_final = is_image and not self.has_collate_fn and is_even
            dtype = (is_final and place.dtype) or first.compiled.dtype
            is_last = is_final and place.channels_last and first.axes == "chw" and not first.stack
            uploader = place.uploader if is_sent else None
            output_specs.append(
                OutputSpec(dtype, True, is_last or first.is_packed, place.pins, uploader)
            )
        return output_specs

    def _images(self, fields: Sequence[_Field], batch: TracedBatch) -> set[int]:
        """The numbers of the placeholders that count as the batch's images."""
        firsts, lead = {field.number: field.first for field in fields}, int(not batch.is_collated)

        def axes(value: Any) -> int:
            if type(value) is placeholders.Placeholder and (output := firsts.get(int(value))):
                return lead + len(output.axes) + len(output.stack)
            return lead + value.ndim if isinstance(value, torch.Tensor | np.ndarray) else 0

        found = self.placement.images_in(batch.samples[batch.owners[0]], axes)
        return {int(x) for x in found if type(x) is placeholders.Placeholder}

    def engine(self, fields: Sequence[_Field]) -> Engine | None:
        even = [x.outputs for x in fields if len(x.sizes) == 1]
        images = max(even, key=lambda x: x[0].compiled.channels, default=[])
        return self.engine_for(images) if self.engine_for else None

    def is_placed(self, fields: Sequence[_Field], batch: TracedBatch) -> bool:
        first = fields[0].first
        if len(fields) > 1 or first.axes != "chw" or first.stack or self.has_collate_fn:
            return False
        is_plain = first.kind is np.ndarray or derived_kind(first.kind) is torch.Tensor
        return is_plain and bool(self._images(fields, batch))


class Renderer:
    """Sorts outputs into fields, each of which becomes one tensor, and finds them an engine."""

    def __init__(
        self, cache: TracedLookup | None, approximate_decode: bool, delivery: Delivery | None = None
    ) -> None:
        """Without `delivery`, the images are made on the host."""
        self.cache, self.delivery = cache, delivery
        self._approximate_decode = approximate_decode
        self._read_ahead = ReadAhead() if cache else None
        self._cpu = CpuEngine(approximate_decode)

    def __reduce__(self) -> tuple[Any, ...]:
        return Renderer, (self.cache, self._approximate_decode)

    def for_workers(self) -> "Renderer":
        return Renderer(self.cache, self._approximate_decode)

    def submit(
        self, batch: TracedBatch, retry: Retry, pools: ThreadPools | None, is_awaited: bool = False
    ) -> PendingSamples:
        """A batch that lacks no image needs no `pools`. `is_awaited` is as for an engine."""
        cache, delivery = self.cache, self.delivery
        pending = (PendingCollation if batch.is_collated else PendingSamples)(batch, retry, cache)
        if not batch.outputs or pools is None:
            if delivery and delivery.engine_for and not batch.failures:
                delivery.engine_for(())
            return pending
        fields, columns = _sorted_into_fields(batch)
        pending.firsts = [field.first for field in fields]
        pending.fields = [
            Field(
                np.array(x.owners),
                x.number,
                math.prod(x.first.stack),
                [output.source.path for output in x.outputs],
            )
            for x in fields
        ]
        if delivery:
            output_specs, pending.is_placed = (
                delivery.output_specs(fields, batch),
                delivery.is_placed(fields, batch),
            )
        else:
            output_specs = [OutputSpec(x.compiled.dtype, True, x.is_packed) for x in pending.firsts]
        pixel_bytes = [
            x.compiled.channels * y.dtype.itemsize
            for x, y in zip(pending.firsts, output_specs, strict=True)
        ]
        sizes = columns[2:].T.astype(np.int64)
        pending.nbytes = int(sizes.prod(axis=1) @ np.take(pixel_bytes, columns[0]))
        request = request_for(batch.outputs, cache, pools)
        if cache:
            cache.send_offers()
            batch.stats.report.warning_log.update(cache.all_warnings())
        if self._read_ahead:
            self._read_ahead.request(request.sources, request.rows, pools)
        request = dataclasses.replace(request, fields=columns[0], parts=columns[1], sizes=sizes)
        specs = [
            FieldSpec(
                (*field.transforms,),
                output_spec,
                field.first.size if len(field.sizes) == 1 else None,
            )
            for field, output_spec in zip(fields, output_specs, strict=True)
        ]
        engine = (delivery and delivery.engine(fields)) or self._cpu
        pending.result = engine.submit(request, specs, pools, is_awaited)
        return pending


def _sorted_into_fields(batch: TracedBatch) -> tuple[list[_Field], Any]:
    """With rows of each output's field, its transform's number in that, and its two sides."""
    fields: list[_Field] = []
    found: dict[Any, int] = {}
    columns, number, last, left = [], 0, -1, 0
    for output, owner in zip(batch.outputs, batch.owners, strict=True):
        if not left:
            number, last, left = number + 1 if owner == last else 0, owner, math.prod(output.stack)
        compiled, left = output.compiled, left - 1
        # What a collate_fn has not stacked shares a field, as it would have in the samples.
        group = -1 if batch.is_collated and not output.stack else number
        key = group, compiled.dtype, compiled.channels, output.axes, output.stack
        if (which := found.setdefault(key, len(fields))) == len(fields):
            fields.append(_Field(number, output))
        field = fields[which]
        field.owners.append(number if batch.is_collated else owner)
        field.outputs.append(output)
        field.sizes.add(output.size)
        columns.append(
            (which, field.transforms.setdefault(compiled, len(field.transforms)), *output.size)
        )
    return fields, np.array(columns, np.int32).T.copy()
