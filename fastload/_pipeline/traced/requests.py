"""Turns the outputs of a trace into requests, and renders single ones for the tracer."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastload import _core
from fastload._cache.read.fetching import start_fetching
from fastload._cache.read.traced import TracedLookup
from fastload._engines.cpu import CpuField
from fastload._engines.engine import FieldSpec, OutputSpec
from fastload._ir import placeholders
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.operations import reads_indices
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._ir.sources import RecordKind, Sources
from fastload._runtime.threads import ThreadPools
from fastload._tracing import virtual_file_hooks
from fastload._tracing.outputs import Output, as_kind, by_value, value_of
from fastload._tracing.source import ImageSource


class _Held(list[bytes]):
    def damage(self, address: int) -> None:
        return None


def _by_source(outputs: Sequence[Output]) -> tuple[list[list[Output]], list[int]]:
    """Those that one decoding serves, and the number of each output's group."""
    numbers: dict[Any, int] = {}
    each = [numbers.setdefault((x.source, reads_indices(x.steps)), len(numbers)) for x in outputs]
    groups: list[list[Output]] = [[] for _ in numbers]
    for row, output in zip(each, outputs, strict=True):
        groups[row].append(output)
    return groups, each


def look_up(outputs: Sequence[Output], cache: TracedLookup) -> None:
    """Only so that the cache is offered what it lacks."""
    for group in _by_source(outputs)[0]:
        cache.row(group[0].source, group)


def request_for(
    outputs: Sequence[Output], cache: TracedLookup | None, pools: ThreadPools | None = None
) -> Request:
    """Each output is still to be given its compiled transform's number."""
    groups, each = _by_source(outputs)
    firsts, rows = [group[0] for group in groups], np.array(each, np.int64)
    records, held, homes = np.zeros(len(firsts), _core.RECORD), _Held(), None
    memories: tuple[Any, ...] = (held,)
    if cache:
        homes = np.array([cache.row(group[0].source, group) for group in groups])
        memories += cache.fill(records, homes)
    for row, (source, *_) in enumerate(firsts):
        if homes is not None and homes[row] >= 0:
            continue
        if source.virtual_file and source.contents is None:
            source.contents = virtual_file_hooks.contents_of(source.virtual_file)
            if cache:
                cache.warning_log.update(source.virtual_file.warning_log(is_read=True))
        held.append(contents := source.pixels or source.contents or source.read())
        records[row] = _record(source, contents)
    files, parts = [x.source.path for x in firsts], np.zeros(len(firsts), np.int32)
    steps = [output.steps for output in outputs]
    request = Request(
        Sources(files, parts, records, memories, homes),
        rows,
        steps=steps if any(steps) else None,
    )
    fetching = start_fetching(request, pools) if cache else None
    return fetching() if fetching else request


def _record(source: ImageSource, contents: bytes) -> tuple[Any, ...]:
    width, height = source.size
    if source.pixels is None:
        kind, strides = RecordKind.ENCODED, (0, 0, 0)
    else:
        channels = len(contents) // (width * height)
        kind, strides = RecordKind.ARRAY, (channels * width, channels, channels // 3)
    size = height, width
    return _core.address_of(contents), len(contents), 0, size, size, strides, kind


@functools.lru_cache(maxsize=64)
def _field(compiled: CompiledTransform, is_packed: bool, approximate_decode: bool) -> CpuField:
    output_spec = OutputSpec(compiled.dtype, stacked=False, channels_last=is_packed)
    return CpuField(FieldSpec((compiled,), output_spec, None), approximate_decode)


def render_alone(
    output: Output, cache: TracedLookup | None, approximate_decode: bool
) -> tuple[Any, Rendered]:
    """Renders a tensor or an array on this thread. For a PIL image, it is an array of its bytes."""
    is_pillows, compiled = issubclass(output.kind, Image.Image), output.compiled
    field = _field(compiled, is_pillows or output.is_packed, approximate_decode)
    request, written = request_for([output], cache), field.written
    if is_pillows or output.kind is np.ndarray:
        dtype = torch.empty(0, dtype=written, device="cpu").numpy().dtype
        array = np.empty(output.shape, dtype)
        return array, field.render_here(request, array)
    pixels = torch.empty(output.shape, dtype=written, device="cpu")
    result = field.render_here(request, pixels.view(-1).view(torch.uint8).numpy())
    return as_kind(pixels.to(compiled.dtype), output.kind), result


def materialize_sample(
    sample: Any,
    outputs: Sequence[Output],
    cache: TracedLookup | None,
    approximate_decode: bool = False,
) -> Any:
    """The sample with its placeholders filled, on this thread."""
    images = []
    for output in outputs:
        image, result = render_alone(
            output._replace(kind=torch.Tensor, axes="chw"), cache, approximate_decode
        )
        if result.failures:
            raise result.failures.pop(0)
        images.append(image)
    return placeholders.fill(sample, [value_of(images[x], outputs[x]) for x in by_value(outputs)])
