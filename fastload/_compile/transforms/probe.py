"""Follows an image's type and values through a transform."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image

from fastload._ir.errors import Unsupported
from fastload._ir.lookup_table import LookupTable
from fastload._ir.operations import Backend, Border, Triple


class Probe:
    """An image with every level in it, which is put through the user's own conversions.

    So the table of values is torchvision's to the last bit, and a pipeline that torchvision would
    reject, such as Normalize on a PIL image, is left for it to reject.
    """

    def __init__(self, channels: int) -> None:
        self.image: Any = Image.frombytes("L", (256, 1), bytes(range(256)))
        if channels == 3:
            self.image = self.image.convert("RGB")
        self.mean: Triple = (0.0, 0.0, 0.0)
        self.deviation: Triple = (1.0, 1.0, 1.0)
        self.is_v2 = False  # Whether the step that is being read is of torchvision's v2.
        self.has_final_values = False  # Whether some pixels have values that no level stands for.

    @property
    def is_pillow(self) -> bool:
        return isinstance(self.image, Image.Image)

    @property
    def channels(self) -> int:
        return len(self.image.getbands() if self.is_pillow else self.image)

    @property
    def is_float(self) -> bool:
        return not self.is_pillow and bool(self.image.is_floating_point())

    @property
    def is_half(self) -> bool:
        return self.is_float and bool(self.image.element_size() < 4)

    @property
    def backend(self) -> Backend:
        if self.is_half:
            raise Unsupported(f"works in {self.image.dtype}")
        return Backend.PILLOW if self.is_pillow else Backend(1 + self.is_float)

    def colour_backend(self) -> Backend:
        """For a step that takes floats to run from black at 0 to white at 1."""
        levels = self.levels()
        if levels and any(
            abs(scale * 255 - 1) + abs(bias) > 1e-5
            for scale, bias in zip(levels.scale, levels.bias, strict=True)
        ):
            raise Unsupported("changes colours that are no longer between 0 and 1")
        return self.backend

    def set_channels(self, channels: int) -> None:
        """For an image whose channels are equal."""
        if self.is_pillow:
            self.image = self.image.convert("L" if channels == 1 else "RGB")
        else:
            grey = self.image.as_subclass(torch.Tensor)[:1].repeat(channels, 1, 1)
            self.image = grey.as_subclass(type(self.image))

    def state(self) -> tuple[Any, ...]:
        return type(self.image), self.channels, self.levels()

    def convert(self, step: Callable[[Any], Any]) -> None:
        was_float, was_half = self.is_float, self.is_half
        final = self.levels() if self.has_final_values else None
        try:
            self.image = step(self.image)
        except Exception as error:
            raise Unsupported(f"fails on such an image ({error})") from None
        if not (self.is_pillow or self.is_float) and (was_float or self.image.dtype != torch.uint8):
            raise Unsupported(f"converts to {self.image.dtype}")
        if final and final != self.levels():
            raise Unsupported("changes the values of a border or an erased box")
        if was_half and not self.is_half:  # Later steps would take the levels for unrounded.
            raise Unsupported(f"converts back to {self.image.dtype}")

    def levels(self) -> LookupTable | None:
        if not self.is_float:
            return None
        values = self.image.as_subclass(torch.Tensor).detach().reshape(-1, 256).expand(3, 256)
        if not values.isfinite().all():
            raise Unsupported("gives values that are not finite")
        return LookupTable.of(values, self.mean, self.deviation)

    def fill_levels(self, values: Triple) -> Triple:
        """Returns the levels that stand for these values. A whole level has exactly its value."""
        levels = self.levels()
        if levels is None:
            if not all(0 <= value <= 255 for value in values):
                raise Unsupported("has a fill outside 0 to 255")
            red, green, blue = (float(int(value)) for value in values)
            return red, green, blue
        red, green, blue = map(_level_of, values, levels.values(), levels.scale, levels.bias)
        return red, green, blue

    def border(self, values: Triple) -> Border:
        """Returns a constant border. Of the values between two levels, only zero is exact."""
        border = Border(fill=self.fill_levels(values))
        if border.floats and (any(values) or self.image.dtype != torch.float32):
            raise Unsupported("pads with a value that lies between two levels")
        self.has_final_values |= border.floats
        return border


def _level_of(value: float, row: torch.Tensor, scale: float, bias: float) -> float:
    is_found, whole = (row == row.new_tensor(value)).max(dim=0)
    if is_found:
        return float(whole)
    level = (value - bias) / scale
    return level + 2e-4 if 0 <= level <= 255 and abs(level - round(level)) < 1e-4 else level
