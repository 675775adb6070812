"""What real batches have shown of a traced dataset, and whether tracing it pays.

The account is an estimate in microseconds of CPU time, and not a stopwatch, so that a dataset takes
the same path on every run. Its rates are from timing pipelines both ways at 32 to 500 pixels.
"""

import functools
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform
from fastload._ir.exactness import Rounded, rounded_operations
from fastload._ir.rendered import Rendered
from fastload._tracing.opening import Reads
from fastload._tracing.outputs import Output

# In pixels. OpenCV and NumPy handle a smaller array in less time than it takes to record a step.
LEAST_ARRAY_AREA = 96 * 96

_COST_OF_A_BATCH, _COST_OF_A_SAMPLE, _COST_OF_AN_ARRAY, _COST_OF_EARLY_PIXELS = 450, 60, 130, 120
_OPENING_IN_PILLOW, _CONVERSION_IN_TORCHVISION = 100, 80
_DECODING_A_PIXEL = {"JPEG": 0.003, "PNG": 0.015}
_RESAMPLING_A_PIXEL, _WRITING_A_FLOAT = 0.005, 0.002
_A_STEP_IN_PYTHON = 40  # Of a compiled transform.
_RESAMPLING = (
    ops.Resize,
    ops.RandomResizedCrop,
    ops.Warp,
    ops.Affine,
    ops.Blur,
    ops.Adjust,
    ops.Choice,
)

SAMPLES_FOR_A_VERDICT = 16
_AREAS_KEPT = 1024
_FIRST_PAUSE = 64  # In batches.


@dataclass
class TraceStats:
    """What happened in one batch besides its samples. It may come from a worker."""

    samples: int = 0  # Those that were traced.
    saved: float = 0
    early: Counter[str] = field(default_factory=Counter)  # Images materialized early, by cause.
    areas: list[int] = field(default_factory=list)  # Of the images that were opened or copied.
    formats: set[str] = field(default_factory=set)
    operations: tuple[ops.Operation, ...] = ()  # Of its first image.
    rounded: set[Rounded] = field(default_factory=set)  # Of all its images.
    collate_needs_pixels: bool = False
    reads: Reads = field(default_factory=Reads)
    report: Rendered = field(default_factory=lambda: Rendered([]))  # Of those materialized early.

    def add_file(self, file_format: str, area: int, is_for_pillow: bool) -> None:
        self.formats.add(file_format)
        self.areas.append(area)
        decoding = _DECODING_A_PIXEL.get(file_format, 0) * area
        self.saved += 1.5 * decoding + _OPENING_IN_PILLOW if is_for_pillow else decoding

    def add_array(self) -> None:
        self.saved -= _COST_OF_AN_ARRAY

    def add_early(self, cause: str, output: Output) -> None:
        self.early[cause] += 1
        self._add_rounding([output])
        self.saved += _saving_on(output) - _COST_OF_EARLY_PIXELS

    def add_batch(self, samples: int, outputs: Sequence[Output]) -> None:
        self.samples += samples
        self.saved -= _COST_OF_A_SAMPLE * samples + _COST_OF_A_BATCH
        self.add_outputs(outputs)

    def add_outputs(self, outputs: Sequence[Output]) -> None:
        self._add_rounding(outputs)
        self.saved += sum(map(_saving_on, outputs))
        if outputs:
            self.operations = outputs[0].steps + outputs[0].compiled.operations
        self.areas += [x.source.area for x in outputs if x.source.reader is None]

    def _add_rounding(self, outputs: Sequence[Output]) -> None:
        for compiled in {output.compiled for output in outputs}:
            self.rounded |= _rounding_in(compiled)
        self.rounded.update(rounded_operations([x for output in outputs for x in output.steps]))


@functools.lru_cache(maxsize=64)
def _rounding_in(compiled: CompiledTransform) -> frozenset[Rounded]:
    return frozenset(rounded_operations(compiled.operations))


def _saving_on(output: Output) -> float:
    compiled, area = output.compiled, output.size[0] * output.size[1]
    steps = sum(isinstance(x, _RESAMPLING) for x in (*output.steps, *compiled.operations))
    saving = _RESAMPLING_A_PIXEL * area * steps + _A_STEP_IN_PYTHON * len(compiled.operations)
    if compiled.dtype.is_floating_point:
        saving += _WRITING_A_FLOAT * area * compiled.channels
        saving += _CONVERSION_IN_TORCHVISION * (output.kind.__module__ != "numpy")
    return saving


class TraceProfile:
    """Adds batches up. Where tracing does not pay, it is tried again after ever longer pauses."""

    def __init__(self) -> None:
        self.samples = 0
        self.early = Counter[str]()
        self.formats: set[str] = set()
        self.operations: tuple[ops.Operation, ...] = ()
        self.rounded: set[Rounded] = set()
        self.pays: bool | None = None  # By the latest samples. None before there are enough.
        # Whether the collate_fn has needed pixels, so that they are best rendered before it runs.
        self.collate_needs_pixels = False
        self._areas: list[int] = []  # Of the first images.
        self._recent = TraceStats()
        self._pause, self._batches_to_wait = _FIRST_PAUSE, 0

    @property
    def area(self) -> float:
        """The median of the images, in pixels. 0 if there were none."""
        return statistics.median(self._areas or [0])

    @property
    def is_paused(self) -> bool:
        return self._batches_to_wait > 0

    def add(self, stats: TraceStats) -> None:
        self.collate_needs_pixels |= stats.collate_needs_pixels
        self.rounded |= stats.rounded
        if not stats.samples:
            self._batches_to_wait -= 1
            return
        self.samples += stats.samples
        self.early.update(stats.early)
        self.formats |= stats.formats
        self.operations = stats.operations or self.operations
        self._areas += stats.areas[: _AREAS_KEPT - len(self._areas)]
        self._recent.samples += stats.samples
        self._recent.saved += stats.saved
        if self._recent.samples >= SAMPLES_FOR_A_VERDICT:
            self.pays, self._recent = self._recent.saved > 0, TraceStats()
            self._batches_to_wait = 0 if self.pays else self._pause
            self._pause = _FIRST_PAUSE if self.pays else 2 * self._pause
