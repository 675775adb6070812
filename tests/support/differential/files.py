"""Image files of every kind, and the ways to read one."""

import collections
import contextlib
import io
import random
from pathlib import Path

import cv2
import numpy as np
import torchvision
from PIL import Image, ImageFilter, PngImagePlugin
from torchvision.io import ImageReadMode


def photo(seed):
    """Smooth colours with edges and grain, large enough to be deferred as an array."""
    rng = np.random.default_rng(seed)
    size = tuple(rng.integers(100, 150, 2).tolist())
    smooth = Image.fromarray(rng.integers(0, 256, (5, 6, 3), np.uint8)).resize(size, Image.BICUBIC)
    pixels = np.array(smooth) + rng.integers(-12, 12, (size[1], size[0], 3))
    pixels[20:45, 30:70], pixels[60:80, 10:40] = 255, 0
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def turned(orientation):
    exif = Image.Exif()
    exif[0x112] = orientation
    return exif


def write_kinds(folder, count=3):
    """The paths of JPEGs and PNGs, by their kind."""
    for number in range(count):
        colour = photo(number)
        grey, clear = colour.convert("L"), colour.copy()
        clear.putalpha(grey.rotate(90))
        labels = np.array(grey.filter(ImageFilter.BoxBlur(3))) // 24
        labels = Image.fromarray(np.where(labels == 7, 255, labels).astype(np.uint8))
        palette = labels.copy()
        palette.putpalette(random.Random(number).randbytes(768))
        keyed = grey if number % 2 else colour
        kinds = {
            "RGB.jpg": (colour, {"subsampling": number % 3, "progressive": number == 2}),
            "RGBpng.png": (colour, {}),
            "L.jpg": (grey, {}),
            "Lpng.png": (grey, {}),
            "Lmask.png": (labels, {}),
            "Pmask.png": (palette, {}),
            "RGBmask.png": (palette.convert("RGB"), {}),
            "Pclear.png": (colour.quantize([200, 13, 4][number % 3]), {"transparency": 3}),
            "RGBA.png": (clear, {}),
            "LA.png": (clear.convert("LA"), {}),
            "I16.png": (Image.fromarray(np.array(grey, np.uint16) * (number * 100 + 1)), {}),
            "CMYK.jpg": (colour.convert("CMYK"), {}),
            "bit.png": (grey.point(lambda x: 255 * (x > 110)).convert("1"), {}),
            f"exif.{'png' if number == 2 else 'jpg'}": (colour, {"exif": turned(3 * number + 2)}),
            "keyed.png": (keyed, {"transparency": keyed.getpixel((5, 5))}),
        }
        for name, (image, options) in kinds.items():
            image.save(folder / name.replace(".", f"-{number}."), **options)
        cv2.imwrite(str(folder / f"RGB16-{number}.png"), np.array(colour, np.uint16) * 251)
    files = collections.defaultdict(list)
    for path in sorted(folder.iterdir()):
        files[path.name.partition("-")[0]].append(str(path))
    return files


def write_formats(folder):
    """A file in each format that Pillow both writes and reads, and some with notes and frames."""
    Image.init()
    image, other = photo(0).resize((48, 32)), photo(1).resize((48, 32))
    for name in sorted(Image.SAVE.keys() & Image.OPEN.keys()):
        for mode in ("RGB", "P", "1", "F"):
            stream = io.BytesIO()
            with contextlib.suppress(OSError, ValueError, KeyError):
                image.convert(mode).save(stream, name)
                Image.open(stream).load()
                (folder / f"plain.{name}").write_bytes(stream.getvalue())
                break
    for name in ("JPEG", "PNG", "TIFF", "WEBP"):
        image.save(folder / f"turned.{name}", name, exif=turned(6), dpi=(300, 200))
    for name in ("PNG", "TIFF", "WEBP", "GIF", "MPO"):
        image.save(folder / f"frames.{name}", name, save_all=True, append_images=[other])
    for mode in ("L", "P", "RGBA", "LA", "1"):
        image.convert(mode).save(folder / f"{mode}.PNG")
    image.convert("P").save(folder / "clear.PNG", transparency=3)
    for mode in ("L", "CMYK"):
        image.convert(mode).save(folder / f"{mode}.JPEG")
    image.save(folder / "progressive.JPEG", progressive=True, comment="a note")
    chunk, plain = io.BytesIO(), (folder / "plain.PNG").read_bytes()
    PngImagePlugin.putchunk(chunk, b"tEXt", b"late\0note")
    (folder / "noted.PNG").write_bytes(plain[:-12] + chunk.getvalue() + plain[-12:])
    for name in ("JPEG", "PNG", "BMP", "TIFF"):
        whole = (folder / f"plain.{name}").read_bytes()
        (folder / f"cut.{name}").write_bytes(whole[: len(whole) * 4 // 5])
    return sorted(map(str, folder.iterdir()))


def rgb(file):
    return Image.open(file).convert("RGB")


READERS = {
    "open": lambda path: Image.open(io.BytesIO(Path(path).read_bytes())),
    "open RGB": rgb,
    "open L": lambda path: Image.open(path).convert("L"),
    **{f"imread {x}": lambda path, x=x: cv2.imread(path, x) for x in (1, 0, -1, 3, 6)},
    "imdecode": lambda path: cv2.imdecode(np.fromfile(path, np.uint8), 1),
    "read_image": lambda path: torchvision.io.read_image(path),
    "read_image RGB": lambda path: torchvision.io.read_image(path, ImageReadMode.RGB),
    "read_image upright": lambda path: torchvision.io.read_image(path, ImageReadMode.RGB, True),
}
