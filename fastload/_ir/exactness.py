"""The table of classes: what keeps a loader's batches from being torch's, bit for bit.

Exact: `torch.equal`. It is the class of all that is not named here.
Rounded: what the library itself computes differently on different processors. Each such operation
    may be one level off on bytes, and off by float rounding on floats.
Lossy: an option that trades pixels for speed. It has no bound.
"""

import platform
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import PIL

from fastload._ir import operations as ops
from fastload._ir.compiled_transform import every_operation
from fastload._ir.operations import Adjustment, Arithmetic, Backend, Filter, Operation

ON_BYTES, ON_FLOATS = 1.0, 0.02  # The bounds of a rounded operation, in levels out of 255.

_LOSSY_ENGINES = ("gpu", "nvjpeg", "dali")
_EXACT_ON_BYTES = Adjustment.INVERT, Adjustment.POSTERIZE, Adjustment.SOLARIZE, Adjustment.EQUALIZE
_IS_PILLOW_SIMD = ".post" in PIL.__version__  # It rounds its resizes and its grey in its own way.
# Elsewhere, compilers fuse the multiplications and additions of Pillow's warps.
_PILLOW_FUSES = platform.machine() != "x86_64"


class Rounded(NamedTuple):
    name: str
    levels: float  # The most that it moves a value.


@dataclass(frozen=True)
class Exactness:
    """All that may change a loader's pixels. Without any of it, they are exact."""

    rounded: frozenset[Rounded] = frozenset()
    lossy: tuple[str, ...] = ()

    @property
    def levels(self) -> float:
        """The bound of the rounded operations together, unless a later step magnifies it."""
        return sum(x.levels for x in self.rounded)

    @property
    def causes(self) -> str:
        """The lossy options, or else the rounded operations."""
        *others, last = self.lossy or sorted(x.name for x in self.rounded) or [""]
        return f"{', '.join(others)} and {last}" if others else last

    @property
    def name(self) -> str:
        return "lossy" if self.lossy else "rounded" if self.rounded else "exact"

    def __str__(self) -> str:
        if self.lossy:
            return f"lossy, because of {self.causes}"
        return f"rounded, in {self.causes}" if self.rounded else "exact"


def rounded_operations(operations: Sequence[Operation]) -> Iterable[Rounded]:
    """Yields those of the operations that round, on any engine."""
    return filter(None, map(_rounding, every_operation(operations)))


def needs_pillow(operations: Sequence[Operation]) -> bool:
    """Whether one of them is of the exact class, but cannot be computed exactly here."""
    warps = (x.sampling for x in every_operation(operations) if hasattr(x, "sampling"))
    is_smooth = any(x.backend == Backend.PILLOW and x.filter >= Filter.BILINEAR for x in warps)
    return is_smooth and _PILLOW_FUSES


def lossy_options(engine: str, approximate_decode: bool, has_lossy_cache: bool) -> tuple[str, ...]:
    """Names the lossy options that are in effect. `engine` is the one in use."""
    options = {
        f"the {engine} engine": engine in _LOSSY_ENGINES,
        "approximate_decode=True": approximate_decode,
        "the cache's smaller copies": has_lossy_cache,
    }
    return tuple(name for name, is_on in options.items() if is_on)


def _rounding(op: Any) -> Rounded | None:
    if resize := hasattr(op, "resampler") and _resize(op.resampler):
        return resize
    if hasattr(op, "sampling") and op.sampling.backend != Backend.PILLOW:
        kind = "nearest" if op.sampling.filter < Filter.BILINEAR else "bilinear"
        return _of(f"a {kind} warp", op.sampling.backend == Backend.FLOATS)
    if isinstance(op, ops.Adjust):
        return _adjustment(op.adjustment, op.backend)
    if isinstance(op, ops.Blur) and op.kernel:
        return _of("torchvision's Gaussian blur", op.floats)
    if isinstance(op, ops.ShiftHsv):
        return _of("OpenCV's shift of hue, saturation and value", floats=False)
    return None


def _resize(resampler: ops.Resampler) -> Rounded | None:
    if resampler.nearest:
        return None
    if resampler.on_pillow:
        return _of("Pillow-SIMD's resize", floats=False) if _IS_PILLOW_SIMD else None
    if (resampler.arithmetic, resampler.filter) == (Arithmetic.OPENCV, Filter.BILINEAR):
        return None
    name = f"the {resampler.filter.name.lower()} resize"
    return _of(name, resampler.arithmetic == Arithmetic.FLOATS)


def _adjustment(kind: Adjustment, backend: Backend) -> Rounded | None:
    if backend == Backend.PILLOW:
        uses_grey = _IS_PILLOW_SIMD and kind in (Adjustment.SATURATION, Adjustment.CONTRAST)
        return _of("Pillow-SIMD's grey", floats=False) if uses_grey else None
    if backend == Backend.BYTES and kind in _EXACT_ON_BYTES:
        return None
    return _of(f"torchvision's {kind.name.lower()}", backend == Backend.FLOATS)


def _of(name: str, floats: bool) -> Rounded:
    if floats:
        return Rounded(f"{name} on floats", ON_FLOATS)
    return Rounded(f"{name} on bytes", ON_BYTES)
