"""Pillow's and timm's operations."""

from PIL import Image, ImageChops, ImageDraw, ImageEnhance, ImageFilter, ImageOps
from timm.data import auto_augment

from support.differential.table import add, box, fill, in_place, size


def warps(kind):
    def angle(r):
        return r.choice([r.uniform(-45, 45), r.randint(-90, 90), 90])

    def zoom(r, x):
        scale = r.choice([r.uniform(0.5, 2), 0.8, 1.2, 2 / 3])
        return x.transform(size(r), 0, (scale, 0, r.randint(-9, 9), 0, scale, 0), kind)

    return {
        "rotate": lambda r, x: x.rotate(
            angle(r), kind, r.random() < 0.3, fillcolor=r.choice([None, fill(r, x)])
        ),
        "shear": lambda r, x: x.transform(
            x.size, 0, (1, r.uniform(-0.3, 0.3), 0, 0, 1, 0), kind, fillcolor=fill(r, x)
        ),
        "shift": lambda r, x: x.transform(
            x.size, 0, (1, 0, r.choice([r.uniform(-20, 20), 7, 3.5]), 0, 1, r.randint(-9, 9)), kind
        ),
        "zoom": zoom,
    }


def enhancing(name):
    return lambda r, x: getattr(ImageEnhance, name)(x).enhance(
        round(r.uniform(0, 2), r.randint(1, 9))
    )


def table(r, x):
    return [r.randrange(256) for _ in range(256 * len(x.getbands()))]


def odd_table(r, x):
    """Of the wrong length, or with values that Pillow rounds or clips."""
    levels = table(r, x)
    return r.choice(
        [levels[:256], levels[1:], [2 * n - 99 for n in levels], [n / 2 for n in levels]]
    )


def timms(name):
    def operation(r, x):
        mean = (124, 116, 104) if x.mode == "RGB" else 9
        settings = {"magnitude_std": 0.5, "img_mean": mean, "translate_const": 20}
        return auto_augment.AugmentOp(name, 1, 9, settings)(x)

    return operation


for kind in Image.Resampling:
    add("P", "resize", {kind.name: lambda r, x, kind=kind: x.resize(size(r), kind)})
for kind in Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC:
    add("P", kind.name, warps(kind))
for mode in "RGB", "L", "RGBA", "P", "HSV", "F", "1":
    add("P", "convert", {mode: lambda r, x, mode=mode: x.convert(mode)})
for name in "invert", "equalize", "autocontrast", "mirror", "flip", "exif_transpose", "grayscale":
    add("P", "ImageOps", {name: lambda r, x, name=name: getattr(ImageOps, name)(x)})
add("P", "enhance", {x: enhancing(x) for x in ("Brightness", "Contrast", "Color", "Sharpness")})
add("P", "timm", {x: timms(x) for x in auto_augment._RAND_INCREASING_TRANSFORMS})
add(
    "P",
    "Pillow",
    {
        "crop": lambda r, x: x.crop(box(r, x, r.choice([0, 15]))),
        "transpose": lambda r, x: x.transpose(r.randrange(7)),
        "copy": lambda r, x: x.copy(),
    },
    is_gentle=True,
)
add(
    "P",
    "Pillow",
    {
        "crop by floats": lambda r, x: x.crop([side + r.choice([0.5, 0.3]) for side in box(r, x)]),
        "resize a box": lambda r, x: x.resize(size(r), box=box(r, x)),
        "GaussianBlur": lambda r, x: x.filter(ImageFilter.GaussianBlur(r.uniform(0.1, 3))),
        "SMOOTH": lambda r, x: x.filter(ImageFilter.SMOOTH),
        "solarize": lambda r, x: ImageOps.solarize(
            x, round(r.uniform(0, 256), r.choice([None, 3]))
        ),
        "posterize": lambda r, x: ImageOps.posterize(x, r.randint(1, 8)),
        "expand": lambda r, x: ImageOps.expand(x, r.choice([5, (1, 2, 3, 4), (3, 0)]), fill(r, x)),
        "fit": lambda r, x: ImageOps.fit(x, size(r)),
        "pad": lambda r, x: ImageOps.pad(x, size(r), 0),
        "point": lambda r, x: x.point(lambda level: 255 * (level > 100)),
        "point by a table": lambda r, x: x.point(table(r, x)),
        "point by an odd table": lambda r, x: x.point(odd_table(r, x), r.choice([None, "L", "1"])),
        "blend": lambda r, x: Image.blend(ImageOps.invert(x), x, r.random()),
        "blend with grey": lambda r, x: Image.blend(x.convert("L").convert(x.mode), x, r.random()),
        "difference": lambda r, x: ImageChops.difference(x, ImageOps.mirror(x)),
        "thumbnail": in_place(lambda r, x: x.thumbnail((48, 48))),
        "draw": in_place(lambda r, x: ImageDraw.Draw(x).rectangle(box(r, x), 1)),
        "paste": in_place(lambda r, x: x.paste(x.crop(box(r, x)), (3, 3))),
        "upright in place": in_place(lambda r, x: ImageOps.exif_transpose(x, in_place=True)),
    },
)
