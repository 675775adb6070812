"""The images behind the `folder` and `tree` fixtures."""

import functools
import io

from fastload._tools.cli.photos import photo_like

SIZES = [(160, 120), (97, 131), (200, 75), (64, 64), (129, 128), (320, 241)]
STYLES = [{"subsampling": 0}, {"subsampling": 2}, {"subsampling": 1}, {"progressive": True}]


def write_folder(root, colour=1):
    """24 ordinary JPEGs of several sizes and kinds, each in a class of its own."""
    for number in range(24):
        image = photo_like(number, SIZES[number % len(SIZES)], colour=colour)
        if number % 11 == 10:
            image = image.convert("L")
        (root / f"{number:02}").mkdir()
        image.save(root / f"{number:02}" / "image.jpg", quality=90, **STYLES[number % len(STYLES)])
    return root


@functools.cache
def _tree_photo(number, colour):
    sizes, file = [(400, 300), (281, 390), (130, 97), (512, 257)], io.BytesIO()
    photo_like(number, sizes[number % 4], colour=colour).save(file, "JPEG", quality=92)
    return file.getvalue()


def write_tree(root, colour=1):
    """12 JPEGs in three classes, some larger and some smaller than a cache's usual size."""
    for number in range(12):
        path = root / "abc"[number % 3] / f"{number:02}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(_tree_photo(number, colour))
    return root
