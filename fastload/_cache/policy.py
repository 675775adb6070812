"""Which cache suits a recipe."""

from collections.abc import Sequence
from dataclasses import dataclass

from fastload._cache.manifest import Listing
from fastload._cache.settings import LARGEST_SIZE, Settings
from fastload._capture.transforms import CapturedTransform
from fastload._recipe import operations as ops

_LARGEST_RAW_AREA = 128 * 128  # Past this, raw records outweigh most originals.
_USUAL_SIZE = 256
_QUALITY = 90


class Unsuitable(Exception):
    """A smaller image would change what the recipe means. The message says why."""


@dataclass(frozen=True)
class Need:
    side: int  # The short side below which the recipe's first resize would have to enlarge.
    wanted: Settings  # What a loader builds for it.
    resize: ops.Resize | None  # Set where `wanted` holds exactly this resize's result.


def need_of(transform: CapturedTransform) -> Need:
    """Raises Unsuitable."""
    operations = transform.recipe.operations
    first = next((op for op in operations if not isinstance(op, ops.RandomFlip)), None)
    if first is None:
        raise Unsuitable("the transform does not resize, so it needs every pixel")
    if not isinstance(first, ops.Resize | ops.RandomResizedCrop):
        raise Unsuitable(
            f"{type(first).__name__} comes before any resize and counts the original's pixels, so "
            "it would cut another part from a smaller image. Resize first, if that is what you mean"
        )
    if isinstance(first, ops.RandomResizedCrop):
        side = max(first.size)
        return Need(side, _jpeg(-(-side * 8 // 7)), None)  # 224 from 256, as is usual.
    side = max(first.size) if first.size else first.short_side or first.max_side
    area = first.size[0] * first.size[1] if first.size else first.short_side**2
    resampler = first.resampler
    # Bytes cannot hold bicubic's overshoot, and nearest picks other pixels from a mirror image.
    overshoots = (resampler.filter, resampler.arithmetic) == (
        ops.Filter.BICUBIC,
        ops.Arithmetic.FLOATS,
    )
    mirrored = resampler.nearest and first is not operations[0]
    if 0 < area <= _LARGEST_RAW_AREA and not overshoots and not mirrored:
        return Need(side, Settings.holding(first), first)
    return Need(side, _jpeg(side), None)


def _jpeg(size: int) -> Settings:
    return Settings.chosen(min(max(size, _USUAL_SIZE), LARGEST_SIZE), "jpeg", _QUALITY)


def choose(need: Need, listings: Sequence[Listing]) -> Settings:
    """`listings` are the cache's finished builds of this dataset's folder."""
    if need.resize and any(listing.settings == need.wanted for listing in listings):
        return need.wanted
    # What a person built is what they meant to be used, even if it is small.
    candidates = [listing.settings for listing in listings if not listing.automatic]
    if not candidates and not need.resize:
        jpegs = [x.settings for x in listings if x.settings.codec == "jpeg"]
        candidates = [x for x in jpegs if x.size >= need.wanted.size]
    large_enough = [settings for settings in candidates if settings.size[0] >= need.side]
    if large_enough:
        return min(
            large_enough, key=lambda x: (x.size < need.wanted.size, x.size, -(x.quality or 101))
        )
    return max(candidates, key=lambda x: x.size, default=need.wanted)
