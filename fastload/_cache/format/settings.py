"""How the images of a shard were resized and stored."""

import dataclasses
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from fastload._ir.operations import Arithmetic, Filter, Resampler, Resize
from fastload._runtime import pillow_resize

LARGEST_SIZE = 8000  # Times the longest ratio, that is still a side that JPEG can hold.
LONGEST_RATIO = 8
QUALITY = 90
_PHOTO_QUALITY = 95

# The name in the manifest for each way of rounding. "pillow" gives Pillow's exact bits.
_ROUNDINGS = {
    "bytes": Arithmetic.BYTES,
    "pillow": Arithmetic.BYTES,
    "floats": Arithmetic.ROUNDED_FLOATS,
    "opencv": Arithmetic.OPENCV,
}


@dataclass(frozen=True)
class Settings:
    codec: str  # "jpeg", "raw", "photo" for a large copy, or "file" for the original's own bytes.
    size: tuple[int, ...]  # The short side, or the height and the width. Empty for the full size.
    max_side: int  # 0 with a height and a width.
    quality: int = 0  # Of JPEG.
    filter: str = "bilinear"
    antialias: bool = True
    rounding: str = "pillow"

    @classmethod
    def chosen(cls, size: Any, codec: Any, quality: Any = QUALITY) -> "Settings":
        """From build_cache's arguments. Raises ValueError."""
        if codec not in ("jpeg", "raw"):
            raise ValueError(f"codec={codec!r} is not valid. Use 'jpeg' or 'raw'.")
        for name, value, most in (("size", size, LARGEST_SIZE), ("quality", quality, 100)):
            if (
                isinstance(value, bool)
                or not isinstance(value, Integral)
                or not 0 < int(value) <= most
            ):
                raise ValueError(f"{name}={value!r} is not valid. Use a number from 1 to {most}.")
        if codec == "raw":
            return cls(codec, (int(size),), LONGEST_RATIO * int(size))
        return cls(codec, (int(size),), LONGEST_RATIO * int(size), int(quality), rounding="bytes")

    @classmethod
    def of_photos(cls, side: int) -> "Settings":
        """Copies in which no loss should show. Their chroma has the full resolution."""
        return cls("photo", (side,), LONGEST_RATIO * side, _PHOTO_QUALITY, "lanczos", True, "bytes")

    @classmethod
    def holding(cls, resize: Resize) -> "Settings":
        """Raw records of what a compiled transform's own resize gives."""
        resampler = resize.resampler
        rounding = next(
            (x for x, kind in _ROUNDINGS.items() if kind == resampler.arithmetic), "floats"
        )
        bound = LONGEST_RATIO * resize.short_side
        return cls(
            "raw",
            resize.size or (resize.short_side,),
            min(resize.max_side or bound, bound),
            filter=resampler.filter.name.lower(),
            antialias=resampler.antialias,
            rounding="pillow" if resampler.on_pillow else rounding,
        )

    @property
    def method(self) -> tuple[str, bool, str]:
        """Of resizing."""
        return self.filter, self.antialias, self.rounding

    def faithfulness(self) -> tuple[Any, ...]:
        return self == FILES, self == PIXELS, min(self.size, default=0), repr(self)

    def is_valid(self) -> bool:
        return (
            self.codec in (("jpeg", "raw", "photo") if self.size else ("raw", "file"))
            and len(self.size) <= 2
            and all(0 < side <= LONGEST_RATIO * LARGEST_SIZE for side in self.size)
            and self.max_side <= LONGEST_RATIO * LARGEST_SIZE
            and bool(self.quality) == (self.codec in ("jpeg", "photo"))
            and self.quality <= 100
            and self.filter.upper() in Filter.__members__
            and self.rounding in _ROUNDINGS
        )

    def resize(self) -> Resize:
        resampler = Resampler(
            Filter[self.filter.upper()], self.antialias, _ROUNDINGS[self.rounding]
        )
        if self.rounding == "pillow":
            resampler = dataclasses.replace(
                resampler, down_first=pillow_resize.down_first(), on_pillow=True
            )
        if len(self.size) == 2:
            return Resize((self.size[0], self.size[1]), resampler)
        return Resize(None, resampler, self.size[0], self.max_side, self.codec == "raw", True)

    def __str__(self) -> str:
        if not self.size:
            return "raw, full size" if self.codec == "raw" else "original files"
        size = (
            f"short side {self.size[0]}" if len(self.size) == 1 else "x".join(map(str, self.size))
        )
        detail = f"quality {self.quality}" if self.quality else self.filter
        return f"{self.codec}, {size}, {detail}"


# Both are without loss. The first needs no decoding, and the second serves any use at all.
PIXELS, FILES = Settings("raw", (), 0), Settings("file", (), 0)
