"""torch's and torchvision's operations."""

import torch
from torch.nn import functional as nn
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import functional as tf
from torchvision.transforms import v2

from support.differential.table import add, box, fill, in_place, kind_of, size

BORDERS = ["constant", "edge", "reflect", "symmetric"]


def is_float(x):
    return kind_of(x) == "T" and x.is_floating_point()


def add_transforms(m):
    def of(makers, kinds="PT", **options):
        applied = {name: lambda r, x, f=f: f(r, x)(x) for name, f in makers.items()}
        add(kinds, "v2" if m is v2 else "v1", applied, **options)

    def resize(mode):
        return lambda r, x: m.Resize(
            r.choice([size(r), r.randint(24, 150)]), mode, antialias=r.random() < 0.7
        )

    def warps(mode):
        return {
            f"rotation {mode.name}": lambda r, x: m.RandomRotation(
                40, mode, r.random() < 0.3, fill=r.choice([0, 1])
            ),
            f"affine {mode.name}": lambda r, x: m.RandomAffine(
                r.choice([0, 20]),
                (0.1, 0.1),
                r.choice([None, (0.7, 1.3)]),
                r.choice([None, 10]),
                mode,
            ),
        }

    of({f"Resize {x.name}": resize(x) for x in (Mode.NEAREST, Mode.NEAREST_EXACT)})
    of({f"Resize {x.name}": resize(x) for x in (Mode.BILINEAR, Mode.BICUBIC)}, rounds_on="T")
    of(warps(Mode.NEAREST))
    of(
        {
            "CenterCrop": lambda r, x: m.CenterCrop(size(r)),
            "RandomCrop": lambda r, x: m.RandomCrop(
                r.randint(20, 130),
                r.choice([None, 4]),
                True,
                r.choice([0, 255 * (not is_float(x))]),
                r.choice(BORDERS),
            ),
            "flip": lambda r, x: r.choice([m.RandomHorizontalFlip, m.RandomVerticalFlip])(1),
            "FiveCrop": lambda r, x: lambda x: m.FiveCrop(20)(x)[r.randrange(5)],
            "invert": lambda r, x: m.RandomInvert(1),
        },
        is_gentle=True,
    )
    of(
        {
            "Pad": lambda r, x: m.Pad(
                r.choice([3, [1, 5], [1, 2, 3, 4]]), r.choice([0, 1, fill(r, x)]), r.choice(BORDERS)
            ),
            "posterize": lambda r, x: m.RandomPosterize(r.randint(1, 7), 1),
            "equalize": lambda r, x: m.RandomEqualize(1),
            "solarize": lambda r, x: m.RandomSolarize(
                r.choice([0.5, 0.2, 0.6, r.random()]) if is_float(x) else r.randint(0, 255), 1
            ),
        }
    )
    of(
        {
            **warps(Mode.BILINEAR),
            **{
                name: lambda r, x, name=name: m.ColorJitter(**{name: 0.4})
                for name in ("brightness", "contrast", "saturation", "hue")
            },
            "RandomResizedCrop": lambda r, x: m.RandomResizedCrop(size(r)),
            "RandomPerspective": lambda r, x: m.RandomPerspective(p=1),
            "Grayscale": lambda r, x: m.Grayscale(r.choice([1, 3])),
            "RandomGrayscale": lambda r, x: m.RandomGrayscale(1),
            "autocontrast": lambda r, x: m.RandomAutocontrast(1),
            "sharpness": lambda r, x: m.RandomAdjustSharpness(r.uniform(0, 2), 1),
            "TrivialAugmentWide": lambda r, x: m.TrivialAugmentWide(interpolation=Mode.BILINEAR),
        },
        rounds_on="T",
    )
    of({"RandAugment": lambda r, x: m.RandAugment(), "AugMix": lambda r, x: m.AugMix()}, "P")
    of({"GaussianBlur": lambda r, x: m.GaussianBlur(r.choice([3, 5, 9]))}, rounds_on="PT")
    of({"ToTensor": lambda r, x: m.ToTensor()}, "PN", is_gentle=True)
    of({"ToPILImage": lambda r, x: m.ToPILImage()}, "TN")
    of(
        {
            "Normalize": lambda r, x: m.Normalize(
                [0.485, 0.456, 0.406][: len(x)], [0.229, 0.224, 0.225][: len(x)], r.random() < 0.5
            ),
            "ConvertImageDtype": lambda r, x: m.ConvertImageDtype(
                r.choice([torch.float32, torch.uint8, torch.float16])
            ),
            "RandomErasing": lambda r, x: m.RandomErasing(1, value=r.choice([0, "random"])),
        },
        "T",
    )
    of(
        {
            "PILToTensor": lambda r, x: m.PILToTensor(),
            "validation": lambda r, x: m.Compose(
                [
                    m.Resize(r.randint(40, 130)),
                    m.CenterCrop(40),
                    m.ToTensor(),
                    m.Normalize([0.5], [0.25]),
                ]
            ),
            "padded grey": lambda r, x: m.Compose(
                [m.Pad(3, 255), m.Grayscale(r.choice([1, 3])), m.ToTensor()]
            ),
        },
        "P",
    )
    smooth = [Mode.BILINEAR, Mode.BICUBIC]
    resized = {"late": lambda r, x: m.Compose([m.ToTensor(), m.Resize(size(r), r.choice(smooth))])}
    of(resized, "P", rounds_on="P")


def part(r, x):
    left, top, right, bottom = box(r, x)
    return x[..., top:bottom, left:right]


def padded(r, x):
    border = [("constant", 0), ("constant", 1), ("constant", 0.3), ("reflect",), ("replicate",)]
    return nn.pad(x, (1, 2, 3, 4), *r.choice(border))


def interpolating(mode):
    return lambda r, x: nn.interpolate(x[None], size(r), mode=mode)[0]


add_transforms(v1)
add_transforms(v2)
add("PNT", "v2", {"ToImage": lambda r, x: v2.ToImage()(x)})
add(
    "PT",
    "v2",
    {
        "Mask": lambda r, x: tv_tensors.Mask(x),
        "RGB": lambda r, x: v2.RGB()(x),
        "channel permutation": lambda r, x: v2.RandomChannelPermutation()(x),
        "zoom out": lambda r, x: v2.RandomZoomOut(p=1, side_range=(1, 1.5))(x),
        "JPEG": lambda r, x: v2.JPEG(60)(x),
        "noise": lambda r, x: v2.GaussianNoise()(x),
        "crop outside": lambda r, x: r.choice([tf, v2.functional]).crop(x, -5, 7, *size(r)),
        "gamma": lambda r, x: tf.adjust_gamma(x, r.uniform(0.5, 2)),
    },
)
add("P", "v2", {"photometric": lambda r, x: v2.RandomPhotometricDistort()(x)})
add("T", "interpolate", {x: interpolating(x) for x in ("nearest", "nearest-exact", "area")})
add("T", "interpolate", {x: interpolating(x) for x in ("bilinear", "bicubic")}, rounds_on="T")
add(
    "T",
    "torch",
    {
        "scale": lambda r, x: x.float() / 255,
        "clamp": lambda r, x: x.clamp(0, 1) if x.is_floating_point() else x.clamp(20, 200),
        "clamp in place": lambda r, x: x.clamp_(min=0),
        "abs": lambda r, x: x.abs(),
        "slice": part,
        "every other": lambda r, x: x[:, ::2, ::2],
        "flip": lambda r, x: x.flip(r.choice([0, 1, 2, -1])),
        "rot90": lambda r, x: torch.rot90(x, r.randint(-1, 4), [1, 2]),
        "transpose": lambda r, x: x.transpose(1, 2),
        "BGR": lambda r, x: x[[2, 1, 0]],
        "cutout": in_place(lambda r, x: x[:, 5:15, 5:15].zero_()),
        "stack": lambda r, x: (torch.stack([x, x.flip(-1)]) * 1)[1],
        "restack": lambda r, x: torch.stack([torch.stack([x, x.flip(-1)])[-1].float()])[0],
        "edit a row": lambda r, x: (both := torch.stack([x, x]), both[0].zero_())[0].sum(0),
        "Variable": lambda r, x: torch.autograd.Variable(x),
        "repeat": lambda r, x: x[:1].repeat(3, 1, 1),
        "numpy": lambda r, x: x.permute(1, 2, 0).numpy(),
    },
    is_gentle=True,
)
add(
    "T",
    "torch",
    {
        "ToDtype": lambda r, x: v2.ToDtype(torch.float32, scale=r.random() < 0.8)(x),
        "line": lambda r, x: x * 2 - 1,
        "line in place": lambda r, x: x.mul_(2).add_(1),
        "power": lambda r, x: x.float().abs() ** r.uniform(0.5, 2),
        "threshold": lambda r, x: (x > (0.5 if x.is_floating_point() else 127)).float(),
        "long": lambda r, x: (x * 255 if x.is_floating_point() else x).long(),
        "relabel": in_place(lambda r, x: x.__setitem__(x == 255, 0)),
        "pad": padded,
        "noise": lambda r, x: x + 0.05 * torch.randn_like(x),
        "stretch": lambda r, x: (x - x.min()) / (x.max() - x.min() + 1e-3),
    },
)
