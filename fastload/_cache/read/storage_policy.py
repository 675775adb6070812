"""Decides, from a few traced samples, what to store of each image of a sample."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from fastload._cache.build import masks
from fastload._cache.format.settings import FILES, PIXELS, Settings
from fastload._cache.read import policy
from fastload._cache.read.required_copies import RequiredCopy
from fastload._ir import operations as ops
from fastload._ir.operations import Size

# Pixels without loss are stored if they take no more than this many bytes, or this many files.
_ANY_RAW_BYTES, _RAW_TO_FILE = 3 * 128 * 128, 3
_ANY_RESIZED_BYTES = 640 * 640  # A mask at the size that it is trained at.


class Role(NamedTuple):
    """What can be told of an image, before its sample is known, about whether it is a mask."""

    is_jpeg: bool
    mode: str


PHOTO = Role(True, "RGB")
UNTRACED = -1  # The number in its sample of an image that a library has read by itself.


@dataclass(frozen=True)
class ImageUse:
    """One image of one sample."""

    role: Role
    size: Size
    length: int  # Of its file.
    digest: bytes
    file: str | None  # If it is read from one.
    is_gone: bool
    required_copies: tuple[
        RequiredCopy | None, ...
    ]  # One for each use. Empty if Pillow decoded it itself.
    may_be_mask: bool | None = True  # By its pixels, if they have been looked at.


@dataclass(frozen=True)
class Slot:
    """What is stored of the first image of each sample, or of the second, and so on."""

    copies: tuple[Settings, ...]
    are_photos: bool  # Then the copies may be lossy.
    roles: frozenset[Role]


_NOTHING = Slot((), False, frozenset())


@dataclass(frozen=True)
class StoragePolicy:
    slots: tuple[Slot, ...]  # The last also serves any further images.
    count: int | None  # Of the images in a sample, if all have as many.
    lossy: frozenset[Settings]
    lacks_originals: bool = False
    untraced: Slot = _NOTHING
    # Without a scan, as of an iterable dataset, each record says whether its original is a photo.
    goes_by_records: bool = False

    def slot(self, number: int) -> Slot:
        return self.untraced if number == UNTRACED else self.slots[min(number, len(self.slots) - 1)]

    def copies(self) -> list[Settings]:
        return [*dict.fromkeys(settings for slot in self.slots for settings in slot.copies)]

    def allows_loss(self, role: Role) -> bool:
        if any(role in slot.roles for slot in self.slots if not slot.are_photos):
            return role == PHOTO  # Each use and each record is checked as well.
        has_others = len(self.slots) > 1 or self.count is None
        return role.is_jpeg or not has_others or any(role in slot.roles for slot in self.slots)

    def standing_alone(self) -> "StoragePolicy":
        """With the files themselves, where training without them could need more than a copy."""
        slots = [
            x if x.are_photos else dataclasses.replace(x, copies=(*x.copies, FILES))
            for x in self.slots
        ]
        untraced = Slot((FILES,), False, frozenset())
        return dataclasses.replace(self, slots=tuple(slots), untraced=untraced)

    @classmethod
    def of_all(cls, kinds: Iterable[Settings]) -> "StoragePolicy":
        """Reads whatever a cache holds."""
        copies = tuple(sorted({*kinds} - {FILES}, key=repr))
        lossy = frozenset(settings for settings in copies if settings.size)
        return cls((Slot(copies, True, frozenset([PHOTO])),), 1, lossy, goes_by_records=True)


# Takes what a slot needs, and the digests of some of its images.
Chooser = Callable[[policy.RequiredSize, list[bytes]], Settings]


def plan_for(samples: Sequence[Sequence[ImageUse]], choose: Chooser, raw: bool) -> StoragePolicy:
    """`raw` asks for uncompressed copies."""
    counts = {len(sample) for sample in samples}
    columns = [[x[i] for x in samples if len(x) > i] for i in range(max(counts))]
    return plan_for_columns(columns, counts.pop() if len(counts) == 1 else None, choose, raw)


def plan_for_columns(
    columns: Sequence[Sequence[ImageUse]], count: int | None, choose: Chooser, raw: bool
) -> StoragePolicy:
    """Each column has the images of one slot."""
    slots, lossy = [], set()
    for number, column in enumerate(columns):
        others = {x.role for i, other in enumerate(columns) if i != number for x in other}
        roles, required_copies = (
            frozenset(x.role for x in column),
            [y for x in column for y in x.required_copies],
        )
        is_smooth = all(x.required_copies for x in column) and all(
            x and not x.is_nearest for x in required_copies
        )
        are_photos = is_smooth and all(_is_photo(role, number, others) for role in roles)
        are_photos = are_photos and not masks.may_be_masks(x.may_be_mask for x in column)
        if are_photos and max(math.prod(x.size) for x in column) * 3 > _ANY_RAW_BYTES:
            required_sizes = {required.raw() if raw else required for required in _needs(column)}
            chosen = {
                required: choose(required, [x.digest for x in column])
                for required in required_sizes
            }
            lossy |= {
                x
                for required, x in chosen.items()
                if not (required.resize and x == required.wanted)
            }
            copies = sorted({*chosen.values()}, key=repr)
        else:
            copies = _without_loss(column)
        slots.append(Slot(tuple(copies), are_photos, roles))
    return StoragePolicy(tuple(slots), count, frozenset(lossy))


def _is_photo(role: Role, number: int, others: set[Role]) -> bool:
    """Beside other images, a file without loss or in grey may be a mask or a target."""
    if role == PHOTO or not others:
        return True
    return number == 0 and role not in others


def _needs(column: Sequence[ImageUse]) -> list[policy.RequiredSize]:
    """Each transform has its own. Where the uses share an image, or vary, one copy serves all."""
    uses = [
        (x, required_copy) for x in column for required_copy in x.required_copies if required_copy
    ]
    if all(len(x.required_copies) == 1 for x in column) and all(
        required_copy.required
        and not required_copy.is_cropped
        and (required_copy.resize or not required_copy.required.resize)
        for _, required_copy in uses
    ):
        return [required_copy.required for _, required_copy in uses if required_copy.required]
    resize = _common_resize(column)
    if resize and (required := policy.required_size_of([resize])).resize:
        return [required]
    sides, cropped = [1], []
    for image_use, required_copy in uses:
        # A side that was rounded asks for a little more than its scale had.
        exact = math.ceil((min(image_use.size) * required_copy.scale - 1) / 8) * 8
        if required_copy.is_cropped:
            sides.append(policy.with_room_to_crop(required_copy.side))
            cropped.append(min(exact, min(image_use.size)))
        else:
            sides.append(required_copy.required.wanted.size[0] if required_copy.required else exact)
    if cropped and (usual := statistics.median(cropped)) > 1.5 * max(*sides, policy.USUAL_SIZE):
        sides.append(math.ceil(usual / 64) * 64)  # Small parts of large images.
    least = max(round(min(x.size) * y.scale) if not y.is_cropped else y.side for x, y in uses)
    return [policy.RequiredSize(min(least, max(sides)), policy.jpeg(max(sides)), None)]


def _common_resize(column: Sequence[ImageUse]) -> ops.Resize | None:
    """The one that every use begins with."""
    resizes = {
        required_copy and required_copy.resize
        for x in column
        for required_copy in x.required_copies or [None]
    }
    found = [resize for resize in resizes if resize]
    if len(found) < len(resizes) or len({resize.resampler for resize in found}) != 1:
        return None
    if len(found) == 1:
        return found[0]
    sides = {resize.size and min(resize.size) for resize in found}
    side = sides.pop()
    return ops.Resize(None, found[0].resampler, side) if side and not sides else None


def _without_loss(column: Sequence[ImageUse]) -> list[Settings]:
    """Nothing where it would be much larger than the files, or the engines do not read them."""
    if not all(x.required_copies and x.role.mode in ("RGB", "L") for x in column):
        return []
    channels = max(len(x.role.mode) for x in column)
    area = statistics.fmean(math.prod(x.size) for x in column)
    room = _RAW_TO_FILE * statistics.fmean(x.length for x in column)
    if resize := _common_resize(column):
        resized = math.prod(resize.size) if resize.size else 1.5 * resize.short_side**2
        if resized < area and resized * channels <= max(room, _ANY_RESIZED_BYTES):
            return [Settings.holding(resize)]
    return [PIXELS] if area * channels <= max(room, _ANY_RAW_BYTES) else []
