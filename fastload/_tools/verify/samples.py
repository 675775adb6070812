"""Takes any batch apart into samples, and those into images, masks and other fields."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch.utils._pytree import tree_leaves

_LEAST_SIDE, _LEAST_FLATTENED_SIDE = 8, 28
_MOST_LABELS = 32  # A plane of bytes or floats with no more values than this is taken for a mask.


@dataclass(frozen=True)
class Field:
    """One value of one sample."""

    value: Any  # An array, if it was a tensor, an array or a PIL image.
    dtype: str = ""
    kind: str = ""  # Its class, and for boxes their format.

    @property
    def pixels(self) -> NDArray[Any] | None:
        """As height, width and channels. None for what is neither an image nor a mask."""
        array = self.value
        if not isinstance(array, np.ndarray) or array.dtype.kind not in "biuf":
            return None
        while array.ndim > 3 and len(array):  # The first of a stack of views or frames.
            array = array[0]
        side = math.isqrt(array.size)
        if array.ndim == 1 and array.dtype.kind == "f" and side >= _LEAST_FLATTENED_SIDE:
            array = array[: side * side].reshape(side, side)
        if array.ndim == 2:
            array = array[None]
        if array.ndim != 3:
            return None
        if array.shape[2] > 4:
            array = array.transpose(1, 2, 0)
        return array if min(array.shape[:2]) >= _LEAST_SIDE and array.size else None

    @property
    def role(self) -> Literal["image", "mask", "other"]:
        if (pixels := self.pixels) is None:
            return "other"
        if "Mask" in self.kind or not (pixels.dtype.kind == "f" or pixels.dtype == np.uint8):
            return "mask"
        return "image" if pixels.shape[2] == 3 or len(np.unique(pixels)) > _MOST_LABELS else "mask"


Sample = dict[str, Field]  # By the path to each, such as "batch[0]" or "batch['image']".


def samples_of(batch: Any, count: int | None) -> list[Sample]:
    """`count` is that of the samples which went into it. None if it is not a batch."""
    samples: list[Sample] = [{} for _ in range(count or 1)]
    for place, path, value in _leaves(batch, "batch", count, None):
        if place is None and count and _length(value) == count:
            for sample, row in zip(samples, value, strict=True):
                sample[path] = field_of(row, value)
        else:
            samples[place or 0][path] = field_of(value, value)
    return samples


def _leaves(
    value: Any, path: str, count: int | None, place: int | None
) -> Iterator[tuple[int | None, str, Any]]:
    """Each with the sample that it belongs to, or with None if it is all of theirs."""
    if _holds_arrays(value):
        for name, member in vars(value).items():
            yield from _leaves(member, f"{path}.{name}", count, place)
    elif isinstance(value, Mapping):
        for key, member in value.items():
            yield from _leaves(member, f"{path}[{key!r}]", count, place)
    elif isinstance(value, list | tuple):
        is_by_sample = place is None and len(value) == count and not _are_stacks(value, count)
        for i, member in enumerate(value):
            step = "i" if is_by_sample else i
            yield from _leaves(member, f"{path}[{step}]", count, i if is_by_sample else place)
    else:
        yield place, path, value


def _holds_arrays(value: Any) -> bool:
    """Of a batch or a target that is of the user's own class."""
    if isinstance(value, torch.Tensor | np.ndarray | Image.Image | Mapping | list | tuple):
        return False
    members = getattr(value, "__dict__", {}).values()
    return any(isinstance(x, torch.Tensor | np.ndarray) for x in tree_leaves([*members]))


def _length(value: Any) -> int | None:
    return len(value) if isinstance(value, torch.Tensor | np.ndarray) and value.ndim else None


def _are_stacks(members: Any, count: int | None) -> bool:
    return any(_length(x) == count and x.ndim == 4 for x in members)


def field_of(value: Any, whole: Any) -> Field:
    """`whole` is what the value is a row of, or else the value itself."""
    kind = f"{type(whole).__name__} {getattr(getattr(whole, 'format', ''), 'name', '')}"
    if isinstance(value, torch.Tensor):
        tensor = value.detach().cpu().as_subclass(torch.Tensor)
        array = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
        return Field(array, str(tensor.dtype).removeprefix("torch."), kind)
    if isinstance(value, np.ndarray | Image.Image):
        array = np.asarray(value)
        return Field(array, str(array.dtype), kind)
    return Field(value)
