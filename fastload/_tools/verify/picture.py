"""Draws samples of both loaders side by side, with their masks, boxes and points."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageOps

from fastload._tools.verify.comparison import Pair, range_of
from fastload._tools.verify.samples import Field, Sample

_SIDE, _GAP, _HEADING = 224, 6, 18
_MOST_ROWS, _MOST_OF_A_SAMPLE = 8, 2
_GAIN = 8
_TITLES = "stock", "fastload", f"difference x {_GAIN}"
_MARK = "lime"
# A bright colour for each label.
_COLOURS = (np.arange(256)[:, None] * [97, 57, 201] + [150, 200, 30]) % 200 + 55


def side_by_side(pairs: Sequence[Pair], paths: Sequence[str]) -> Image.Image:
    """`paths` are those of the images."""
    ranges = {path: range_of([x[path] for x, _ in pairs if path in x]) for path in paths}
    shown = [(pair, x) for pair in pairs for x in paths[:_MOST_OF_A_SAMPLE] if x in pair[0]]
    shown = shown[:_MOST_ROWS]
    step = _SIDE + _GAP
    picture = Image.new("RGB", (3 * step + _GAP, _HEADING + len(shown) * step), "white")
    for column, title in enumerate(_TITLES):
        ImageDraw.Draw(picture).text((_GAP + column * step, 3), title, "black")
    for row, (pair, path) in enumerate(shown):
        tiles = [_drawn(sample, path, ranges[path], paths) for sample in pair]
        if tiles[0].size == tiles[1].size:
            apart = np.abs(np.asarray(tiles[0], int) - np.asarray(tiles[1])) * _GAIN
            tiles.append(Image.fromarray(apart.clip(0, 255).astype(np.uint8)))
        for column, tile in enumerate(tiles):
            corner = _GAP + column * step, _HEADING + row * step
            picture.paste(ImageOps.contain(tile, (_SIDE, _SIDE)), corner)
    return picture


def _drawn(
    sample: Sample, path: str, black_and_white: tuple[float, float], images: Sequence[str]
) -> Image.Image:
    pixels = sample[path].pixels if path in sample else None
    if pixels is None:
        return Image.new("RGB", (_SIDE, _SIDE))
    low, high = black_and_white
    colours = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1].repeat(3, 2)
    levels = np.nan_to_num((colours.astype(np.float64) - low) * 255 / (high - low))
    others = {name: x for name, x in sample.items() if name not in images}
    for labels in _masks(others, pixels.shape[:2]):
        levels = np.where(labels[..., None] != 0, (levels + _COLOURS[labels % 256]) / 2, levels)
    image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    draw, width = ImageDraw.Draw(image), max(max(image.size) // 150, 1)
    for name, field in others.items():
        for left, top, right, bottom in _boxes(name.lower(), field, image.size, 2 * width):
            if left <= right and top <= bottom:
                draw.rectangle((left, top, right, bottom), outline=_MARK, width=width)
    return image


def _masks(fields: Sample, size: tuple[int, ...]) -> Iterator[NDArray[np.intp]]:
    for field in fields.values():
        planes = field.pixels
        if planes is None or planes.shape[:2] != size:
            continue
        if planes.shape[2] > 1:  # One for each object.
            yield np.where(planes.any(2), planes.argmax(2) + 1, 0)
        else:
            yield np.ceil(np.nan_to_num(planes[..., 0].astype(np.float64))).astype(np.intp)


def _boxes(name: str, field: Field, size: tuple[int, int], radius: int) -> list[list[float]]:
    """As corners in pixels. A point becomes a small box. The format of plain boxes is a guess."""
    array, kind = field.value, field.kind.lower()
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "iuf" or not array.size:
        return []
    is_points = "point" in name + kind and array.shape[-1:] in ((2,), (3,))
    if not is_points and not (array.shape[-1:] == (4,) and (array.ndim == 2 or "box" in name)):
        return []
    width = 2 if is_points else 4
    points = (
        array.reshape(-1, array.shape[-1])[:, :width].astype(np.float64).reshape(-1, width // 2, 2)
    )
    if not is_points and "xy" not in kind and (points[:, 1] < points[:, 0]).any():
        kind += " cxcywh" if points.max() <= 1 else " xywh"  # As DETR's and YOLO's, or COCO's.
    if kind.startswith(("tensorbbox", "tensorpoint")):  # fastai's go from -1 to 1.
        points = (points + 1) / 2 * size
    elif points.max() <= 1:
        points = points * size
    first, last = points[:, 0], points[:, -1]
    if is_points:
        first, last = first - radius, last + radius
    elif "cxcywh" in kind:
        first, last = first - last / 2, first + last / 2
    elif "xywh" in kind:
        last = first + last
    return np.hstack([first, last]).tolist()  # type: ignore[no-any-return]
