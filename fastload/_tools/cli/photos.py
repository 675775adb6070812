"""Generated photos, for measuring where no real ones are given."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

_SIZES = [(500, 375), (500, 333), (375, 500), (500, 400), (400, 300), (640, 480)]
# At full colour there is far more colour detail than in a photo. nvJPEG, which upsamples it
# differently, would then be two levels from libjpeg, and fail the self-check.
NATURAL_COLOUR = 0.25
_TINTS = [(40, -20, -20), (-20, 40, -20), (-20, -20, 40), (25, 25, -40)]


def photo_like(seed: int, size: tuple[int, int], tint: int = 0, colour: float = 1) -> Image.Image:
    """Texture at every scale, hard edges and grain, so that it compresses as a photo does."""
    random = np.random.default_rng(seed)
    width, height = size
    levels = np.full((height, width, 3), 128.0, dtype=np.float32) + _TINTS[tint % len(_TINTS)]
    for cells, strength in [(3, 0.5), (12, 0.3), (48, 0.2)]:
        coarse = Image.fromarray(random.integers(0, 256, (cells, cells, 3), dtype=np.uint8))
        levels += (np.asarray(coarse.resize(size, Image.Resampling.BICUBIC)) - 128.0) * strength
    image = Image.fromarray(levels.clip(0, 255).astype(np.uint8))
    pen = ImageDraw.Draw(image)
    for _ in range(12):
        x, y, horizontal, vertical = random.random(4) * (width, height, width / 4, height / 4)
        pen.ellipse(
            (x, y, x + horizontal, y + vertical), fill=tuple(random.integers(0, 256, 3).tolist())
        )
    image = ImageEnhance.Color(image).enhance(colour)
    grain = random.normal(0, 5, (height, width, 1))
    soft = np.asarray(image.filter(ImageFilter.GaussianBlur(0.6)))
    return Image.fromarray((soft + grain).clip(0, 255).astype(np.uint8))


def generate(root: Path, count: int) -> Path:
    """JPEGs of ImageNet's usual sizes, in classes that differ by their tint."""
    for number in range(count):
        label = number % len(_TINTS)
        path = root / f"class{label}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        image = photo_like(number, _SIZES[number % len(_SIZES)], label, NATURAL_COLOUR)
        image.save(path, quality=95, subsampling=2 if number % 5 == 0 else 0)
    return root
