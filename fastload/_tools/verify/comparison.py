"""How far each field of fastload's samples is from the stock loader's."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from fastload._tools.verify.samples import Field, Sample, field_of

Pair = tuple[Sample, Sample]  # The stock loader's, and fastload's.


@dataclass
class FieldDifference:
    path: str
    role: str
    levels: list[float] = field(default_factory=list)  # The mean of each image.
    largest: float = 0
    faults: list[str] = field(default_factory=list)  # One for each sample that has one.

    @property
    def mean(self) -> float:
        return float(np.mean(self.levels)) if self.levels else 0.0

    @property
    def is_identical(self) -> bool:
        return not self.faults and not self.largest

    def __str__(self) -> str:
        name = self.path if self.role == "other" else f"{self.path}, {self.role}s"
        if self.faults:
            return f"{name}: {len(self.faults)} differ. The first {self.faults[0]}."
        if self.is_identical:
            return f"{name}: identical."
        return f"{name}: {distance(self.mean, self.largest)}."


def distance(mean: float, largest: float) -> str:
    return f"{mean:.2g} levels apart on average, and {largest:.3g} at most"


def compare(pairs: Sequence[Pair], dtype: torch.dtype | None) -> list[FieldDifference]:
    """Compares each field. `dtype` is that to which fastload was to cast the images."""
    result = []
    for path in dict.fromkeys(path for pair in pairs for sample in pair for path in sample):
        both = [(stock.get(path), ours.get(path)) for stock, ours in pairs]
        theirs = [x for x, _ in both if x]
        roles = {x.role for x in theirs}
        role = next(x for x in ("image", "mask", "other") if x in roles or x == "other")
        result.append(difference := FieldDifference(path, role))
        level = level_of(theirs) if role == "image" else None
        for stock, ours in both:
            stock = _cast_like(stock, ours, dtype)
            if fault := _fault(stock, ours, is_image=level is not None):
                difference.faults.append(fault)
            elif stock and ours and level and stock.value.size:
                apart = np.abs(stock.value.astype(np.float64) - ours.value) / level
                apart = np.where(np.isnan(stock.value) & np.isnan(ours.value), 0, apart)
                apart = np.nan_to_num(apart, nan=255)
                difference.levels.append(float(apart.mean()))
                difference.largest = max(difference.largest, float(apart.max()))
    return result


def range_of(images: Sequence[Field]) -> tuple[float, float]:
    """The values that stand for black and white."""
    arrays = [x.value for x in images if x.pixels is not None]
    if arrays[0].dtype == np.uint8:
        return 0, 255
    low = min(min(float(np.nanmin(x)) for x in arrays), 0)
    return low, max(max(float(np.nanmax(x)) for x in arrays), low + 1)


def level_of(images: Sequence[Field]) -> float:
    low, high = range_of(images)
    return (high - low) / 255


def _cast_like(stock: Field | None, ours: Field | None, dtype: torch.dtype | None) -> Field | None:
    """Casts the stock loader's array, where fastload has cast its own as it was asked to."""
    if not (stock and ours and stock.dtype and f"torch.{ours.dtype}" == str(dtype)):
        return stock
    return field_of(torch.tensor(stock.value).to(dtype), stock.value)


def _fault(stock: Field | None, ours: Field | None, is_image: bool) -> str:
    """The end of a sentence about a sample."""
    if stock is None or ours is None:
        return "" if stock is ours else f"is only in {'the stock' if stock else 'our'} batch"
    first, second = stock.value, ours.value
    if not (isinstance(first, np.ndarray) and isinstance(second, np.ndarray)):
        if type(first) is not type(second):
            return f"is a {type(second).__name__}, and not a {type(first).__name__}"
        is_plain = isinstance(first, str | bytes | int | float | np.generic)
        is_same = not is_plain or repr(first) == repr(second)
        return "" if is_same else f"is {second!r:.40}, and not {first!r:.40}"
    if first.shape != second.shape or ours.dtype != stock.dtype:
        return f"is {ours.dtype} {second.shape}, and not {stock.dtype} {first.shape}"
    if is_image or np.array_equal(first, second, equal_nan=first.dtype.kind == "f"):
        return ""
    if first.size == 1:
        return f"is {second.item()!r}, and not {first.item()!r}"
    return f"has {np.count_nonzero(first != second):,} other values of {first.size:,}"
