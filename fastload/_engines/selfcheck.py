"""Compares a GPU engine with the cpu engine on the user's own machine and files."""

import io

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from fastload._engines.cpu import CpuEngine
from fastload._engines.engine import FieldSpec
from fastload._engines.gpu.passes import Pixels
from fastload._engines.gpu.renderer import GpuRenderer
from fastload._ir import draws, exactness
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import every_operation
from fastload._ir.lookup_table import LookupTable
from fastload._ir.rendered import Rendered
from fastload._ir.request import Request
from fastload._runtime.threads import ThreadPools

SAMPLES = 16
_DRAWS = 1024  # Among these, an operation that one image in a hundred gets is all but sure to be.
# Mean differences in levels: the promise, and a bound for one image, which varies more.
_MOST_FOR_ALL = 1.0
_MOST_FOR_ONE = 4.0
# Contrast, equalize and their kin multiply a decoder's rounding. Their kernels are checked apart.
_COLOUR_GAIN = 4
_RECOLOURING = ops.Adjust, ops.LookUp, ops.ShiftHsv


class Mismatch(RuntimeError):
    """An engine gave other pixels than the cpu engine."""


def compare(
    images: torch.Tensor,
    expected: torch.Tensor,
    levels: LookupTable | None,
    request: Request,
    gain: int = 1,
) -> float:
    """The mean difference in levels. Raises Mismatch."""
    if images.shape != expected.shape or images.dtype != expected.dtype:
        raise Mismatch(f"the self-check found {images.dtype} {tuple(images.shape)}")
    by_channel = (images.float() - expected.float()).abs().mean(dim=(2, 3)).cpu().numpy()
    by_image = (by_channel / np.abs(levels.scale if levels else 1)).mean(axis=1)
    mean, worst = float(by_image.mean()), int(by_image.argmax())
    if not (mean <= _MOST_FOR_ALL * gain and by_image[worst] <= _MOST_FOR_ONE * gain):
        raise Mismatch(
            f"the self-check found pixels {mean:.1f} levels from the cpu engine's on "
            f"average, and {by_image[worst]:.1f} for {request.file(worst) or 'one image'}"
        )
    return mean


def with_finding(description: str, difference: float | None) -> str:
    """For explain(). `difference` is None until the engine has been checked."""
    if difference is None:
        return description
    return f"{description} Self-check: {difference:.2f} levels from the cpu engine on average."


class Reference:
    def __init__(self, spec: FieldSpec, approximate_decode: bool) -> None:
        """`spec` has the checked engine's type, stacked and on the host."""
        self._cpu, self._spec = CpuEngine(approximate_decode), spec
        self._levels = spec.transforms[0].levels
        self._operations = [x.operations for x in spec.transforms]

    def check(
        self,
        result: Rendered,
        request: Request,
        pools: ThreadPools,
        decoded: NDArray[np.bool_] | None,
    ) -> float | None:
        """Of the samples that a GPU has `decoded`, if given. None if there is none to compare."""
        (expected,) = self._cpu.submit(request, [self._spec], pools, is_awaited=True).result()
        good = np.delete(np.arange(len(request.rows)), [*result.failures])
        places = np.arange(len(good)) if decoded is None else np.flatnonzero(decoded[good])
        if expected.failures.keys() != result.failures.keys() or not len(places):
            return None
        assert isinstance(result.images, torch.Tensor) and isinstance(expected.images, torch.Tensor)
        images = result.images.cpu()[places], expected.images[places]
        chains = *self._operations, *(request.steps or ())
        is_exact = decoded is None and not any(any(exactness.rounded_operations(x)) for x in chains)
        if is_exact and not torch.equal(*images):
            raise Mismatch("the self-check found other pixels than the cpu engine's")
        each = (op for x in chains for op in every_operation(x))
        has_gain = decoded is not None and any(isinstance(op, _RECOLOURING) for op in each)
        gain = _COLOUR_GAIN if has_gain else 1
        return compare(*images, self._levels, request.select(good[places]), gain)


def covering(renderer: GpuRenderer, request: Request, pixels: Pixels) -> Request:
    """`request`, and then its samples under draws that use every kernel in every possible way.

    So a random policy's rare operations are checked before the first batch.
    """
    if request.params is None:  # Nothing is left to chance, or the steps are a traced batch's.
        return request
    samples = np.resize(np.arange(len(request.rows)), _DRAWS)
    pixels = pixels[samples]
    many = draws.with_examples(request.select(samples), renderer.programs, pixels["original_size"])
    pixels["steps_done"] = 0
    schedule = renderer.schedule(many, pixels)
    drawn = np.setdiff1d(np.flatnonzero(pixels["size"][:, 0]), schedule.unfit)
    first: dict[int, int] = {}
    for launch in schedule.launches:
        places = schedule.passes(launch)["sample"].tolist()
        for place, way in zip(places, schedule.ways(launch).tolist(), strict=True):
            first[way] = min(first.get(way, _DRAWS), int(drawn[place]))
    return many.select(np.union1d(np.arange(len(request.rows)), [*first.values()]).astype(np.intp))


def sound_file(side: int) -> NDArray[np.uint8]:
    """A JPEG that any decoder can read. It tells a bad file from a bad engine."""
    stream = io.BytesIO()
    Image.new("RGB", (side, side), "teal").save(stream, "JPEG")
    return np.frombuffer(stream.getbuffer(), np.uint8)
