"""Which record of an image to store, and which records can serve a use of it.

The conditions use only operators that also work on arrays, so they judge one image or a million.
"""

import dataclasses
import functools
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastload._cache.format.settings import FILES, LONGEST_RATIO, PIXELS, Settings
from fastload._cache.format.shards import Codec
from fastload._cache.read.uses import Use
from fastload._ir import operations as ops

# Uncompressed pixels are stored if they take no more than this many bytes, or this many files.
_SMALL_BYTES, _RAW_TO_FILE = 3 * 128 * 128, 2
_SMALL_GREY_BYTES = 640 * 640  # A mask at the size that it is trained at.
_USUAL_RATIO = 4 / 3
_ROUNDING = 0.99  # Of a copy's area.

_holding = functools.lru_cache(maxsize=1024)(Settings.holding)


class Image(NamedTuple):
    """What is known of an original. Each field is a number, or an array of them."""

    height: Any
    width: Any
    channels: Any
    length: Any  # Of its file.
    may_lose: Any  # Whether its place in its sample allows a lossy copy.
    has_plain_pixels: Any  # Whether it is read as grey or RGB, with no palette and no alpha.


class Stored(NamedTuple):
    """What is known of a record, in the same way."""

    original_height: Any
    original_width: Any
    height: Any
    width: Any
    channels: Any
    length: Any
    codec: Any
    may_be_mask: Any
    exif: Any


@dataclass(frozen=True)
class StoragePolicy:
    """By default a record loses nothing, unless a photo is far larger than any crop can use.

    Attributes:
        lossy: The smaller copies that the user has asked for.
        spares_fixed: Whether a use that draws nothing stays exact all the same.
        only_raw: For resident=True.
        stands_alone: Whether training must work once the originals are gone.
    """

    lossy: Settings | None = None
    spares_fixed: bool = False
    only_raw: bool = False
    stands_alone: bool = False

    def allows_loss(self, use: Use) -> bool:
        return bool(use.side) and (use.draws or not self.spares_fixed)

    def wanted(self, use: Use, image: Image) -> Iterator[tuple[Settings, Any]]:
        """The first of these whose condition holds is the one to store."""
        height, width, channels = image.height, image.width, image.channels
        area, difference = height * width, abs(height - width)
        short, long = (height + width - difference) / 2, (height + width + difference) / 2
        is_ordinary, room = long < LONGEST_RATIO * short, _RAW_TO_FILE * image.length
        if resize := use.resize:
            bounded = resize.short_side**2 * long / (short + (short == 0))
            resized = math.prod(resize.size) if resize.size else bounded
            fits = (resized <= area) & (is_ordinary | bool(resize.size))
            yield _holding(resize), fits & (resized * channels <= _SMALL_BYTES)
        if self.lossy and self.allows_loss(use):
            is_enough = self.lossy.size[0] >= use.least_scale * short
            yield self.lossy, image.may_lose & is_enough & (3 * area > _SMALL_BYTES)
        if resize:
            is_mask = (channels == 1) & (resized <= _SMALL_GREY_BYTES)
            yield _holding(resize), fits & (is_mask | (resized * channels <= room) | self.only_raw)
        if use.area and not self.only_raw:
            is_large = image.may_lose & is_ordinary & (area >= 4 * use.area)
            yield (
                _photo(use.area / _USUAL_RATIO),
                is_large & (long >= _ROUNDING * _USUAL_RATIO * short),
            )
            yield _photo(use.area), is_large
        is_small = (area * channels <= _SMALL_BYTES) | (area * channels <= room) | self.only_raw
        yield PIXELS, image.has_plain_pixels & is_small
        yield FILES, True

    def ranked(
        self, use: Use, kinds: Collection[Settings], by_hand: Collection[Settings]
    ) -> list[tuple[Settings, bool]]:
        """The kinds that may serve, with the best first. Each says whether that use is lossy."""
        method = use.resize and _holding(use.resize).method
        exact = [x for x in kinds if x.codec == "raw" and x.size and x.method == method]
        lossy = {x for x in kinds if x.size and (x in by_hand or self.is_asked_for(x))}
        order = sorted(
            lossy if self.allows_loss(use) else (), key=functools.partial(self._misfit, use)
        )
        photos = sorted((x for x in kinds if x.codec == "photo" and use.area), key=lambda x: x.size)
        found = [
            *((x, False) for x in exact),
            *((x, True) for x in order),
            (PIXELS, False),
            *((x, True) for x in photos),
            (FILES, False),
            *((x, False) for x in kinds if x.codec == "jpeg"),  # Those keep the files of masks.
        ]
        return [x for x in found if x[0] in kinds and (x[0].codec == "raw" or not self.only_raw)]

    def is_asked_for(self, kind: Settings) -> bool:
        asked = self.lossy
        return bool(asked and kind.size >= asked.size) and (kind == asked or kind.codec == "jpeg")

    def _misfit(self, use: Use, kind: Settings) -> tuple[Any, ...]:
        side, size = self.lossy.size[0] if self.lossy else use.side, kind.size[0]
        return size < side, abs(size - side), -(kind.quality or 101), repr(kind)


def _photo(area: float) -> Settings:
    return Settings.of_photos(math.ceil(math.sqrt(area)))


def serves(kind: Settings, is_lossy: bool, use: Use, record: Stored, image: Image) -> Any:
    """Whether a record of one of the ranked kinds can stand in for the image."""
    is_file = (record.codec == Codec.FILE) | (kind == FILES)
    if is_lossy:
        is_enough = record.height >= use.least_scale * record.original_height
        if kind.codec == "photo":
            is_enough = record.height * record.width >= _ROUNDING**2 * use.area
        return is_file | (is_enough & image.may_lose & (record.may_be_mask == 0))
    if kind.codec != "raw":
        return is_file
    if not kind.size:
        return image.has_plain_pixels
    assert use.resize
    return _is_result_of(use.resize, kind, record)


def _is_result_of(resize: ops.Resize, kind: Settings, record: Stored) -> Any:
    if resize.size:
        return (record.height == resize.size[0]) & (record.width == resize.size[1])
    is_unbounded = (record.height != kind.max_side) & (record.width != kind.max_side)
    return (kind == _holding(resize)) & (is_unbounded | (kind.max_side == resize.max_side))


def of_options(resolution: int | None, spares_fixed: bool, resident: bool) -> StoragePolicy:
    policy = StoragePolicy(None, spares_fixed, resident)
    if resolution is None:
        return policy
    return dataclasses.replace(
        policy, lossy=Settings.chosen(resolution, "raw" if resident else "jpeg")
    )
