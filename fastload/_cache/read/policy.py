"""Which cache suits a compiled transform."""

import dataclasses
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from fastload._cache.format.location import Location
from fastload._cache.format.manifest import Listing, Shard
from fastload._cache.format.settings import LARGEST_SIZE, Settings
from fastload._ir import operations as ops
from fastload._ir.compiled_transform import every_operation

_LARGEST_RAW_AREA = 128 * 128  # Past this, raw records outweigh most originals.
USUAL_SIZE = 256
_QUALITY = 90
_UNCHANGED = bytes(range(256)) * 3
_AT_ANY_SCALE = (
    *(ops.Flip, ops.Transpose, ops.Affine, ops.Perspective),
    *(ops.LookUp, ops.ShiftHsv, ops.Params),
)
_OVERSHOOTING = ops.Filter.BICUBIC, ops.Filter.LANCZOS
_NAMES: dict[type, str] = {
    ops.Frame: "a crop",
    ops.Adjust: "sharpening",
    ops.Erase: "erasing",
    ops.Choice: "a step that is chosen at random",
}


class Unsuitable(Exception):
    """A smaller image would change what the compiled transform means. The message says why."""


@dataclass(frozen=True)
class RequiredSize:
    side: int  # The short side below which the transform's first resize would have to enlarge.
    wanted: Settings  # What a loader builds for it.
    resize: ops.Resize | None  # Set where `wanted` holds exactly this resize's result.
    only_raw: bool = False
    is_nearest: bool = False  # Whether that resize is one for masks.

    def raw(self) -> "RequiredSize":
        """Raw pixels are large, so they get the least size that leaves a crop some room."""
        size = min(with_room_to_crop(self.side), self.wanted.size[0])
        wanted = self.wanted if self.resize else Settings.chosen(size, "raw", _QUALITY)
        return dataclasses.replace(self, wanted=wanted, only_raw=True)


def required_size_of(operations: Sequence[ops.Operation]) -> RequiredSize:
    """Raises Unsuitable."""
    before = list(itertools.takewhile(ignores_scale, operations))
    if len(before) == len(operations):
        raise Unsuitable("the transform does not resize, so it needs every pixel")
    first = operations[len(before)]
    if isinstance(first, ops.Choice) and all(len(branch) == 1 for branch in first.branches):
        required_sizes = [_required_size(branch[0], [*before, first]) for branch in first.branches]
        return max(required_sizes, key=lambda required: required.wanted.size)
    is_nearest = hasattr(first, "resampler") and first.resampler.nearest
    return dataclasses.replace(_required_size(first, before), is_nearest=is_nearest)


def ignores_scale(op: ops.Operation) -> bool:
    """Warps count, since they are drawn for the original and then scaled."""
    if isinstance(op, ops.Choice):
        return all(map(ignores_scale, every_operation([op])))
    if isinstance(op, ops.Adjust):
        return op.adjustment != ops.Adjustment.SHARPNESS
    return isinstance(op, _AT_ANY_SCALE)


def only_reorders(op: ops.Operation) -> bool:
    """Whether it at most moves whole channels, which is the same before a resize and after it."""
    return type(op) is ops.Params or (type(op) is ops.LookUp and op.table == _UNCHANGED)


def with_room_to_crop(side: int) -> int:
    return -(-side * 8 // 7)  # 224 from 256, as is usual.


def fits_in_bytes(resize: ops.Resize) -> bool:
    """Bicubic's overshoot does not."""
    resampler = resize.resampler
    return resampler.arithmetic != ops.Arithmetic.FLOATS or resampler.filter not in _OVERSHOOTING


def can_hold(resize: ops.Resize, before: Sequence[ops.Operation]) -> bool:
    """Whether a record can be its result. Nearest picks other pixels from a mirror image."""
    flips = not resize.resampler.nearest
    is_first = all(only_reorders(op) or (flips and isinstance(op, ops.Flip)) for op in before)
    return is_first and fits_in_bytes(resize) and bool(resize.size or resize.short_side)


def _required_size(first: ops.Operation, before: list[ops.Operation]) -> RequiredSize:
    if isinstance(first, ops.RandomResizedCrop):
        side = max(first.size)
        return RequiredSize(side, jpeg(with_room_to_crop(side)), None)
    if isinstance(first, ops.Fit | ops.KeepRatio):
        side = max(first.size if isinstance(first, ops.Fit) else first.box)
        return RequiredSize(side, jpeg(side), None)
    if not isinstance(first, ops.Resize):
        name = _NAMES.get(type(first), type(first).__name__)
        raise Unsuitable(
            f"{name} comes before any resize and counts the original's pixels, so it would do "
            "something else to a smaller image. Resize first, if that is what you mean"
        )
    side = max(first.size) if first.size else first.short_side or first.max_side
    area = first.size[0] * first.size[1] if first.size else first.short_side**2
    if area <= _LARGEST_RAW_AREA and can_hold(first, before):
        return RequiredSize(side, Settings.holding(first), first)
    return RequiredSize(side, jpeg(side), None)


def jpeg(size: int) -> Settings:
    return Settings.chosen(min(max(size, USUAL_SIZE), LARGEST_SIZE), "jpeg", _QUALITY)


def choose(required: RequiredSize, listings: Sequence[Listing | Shard]) -> Settings:
    """`listings` are the cache's finished builds of this dataset's folder."""
    listings = [x for x in listings if x.settings.codec == "raw" or not required.only_raw]
    if required.resize and any(listing.settings == required.wanted for listing in listings):
        return required.wanted
    # What a person built is what they meant to be used, even if it is small.
    candidates = [listing.settings for listing in listings if not listing.automatic]
    if not candidates and not required.resize:
        jpegs = [x.settings for x in listings if x.settings.codec == "jpeg"]
        candidates = [x for x in jpegs if x.size >= required.wanted.size]
    large_enough = [settings for settings in candidates if settings.size[0] >= required.side]
    if large_enough:
        return min(
            large_enough, key=lambda x: (x.size < required.wanted.size, x.size, -(x.quality or 101))
        )
    return max(candidates, key=lambda x: x.size, default=required.wanted)


def enlarged_warning(path: Location, settings: Settings, required: RequiredSize) -> str:
    return (
        f"The cache {path} holds images of {settings.size[0]} pixels and the transform makes "
        f"{required.side}, so they are enlarged and lose detail. Build it with --size "
        f"{required.wanted.size[0]}."
    )
