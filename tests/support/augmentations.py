"""The augmentations that are compared with their originals. A new one gets a row here."""

import torch
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode as Mode
from torchvision.transforms import v2

TYPES = {
    "v1 on PIL": (v1, [], [v1.PILToTensor()]),
    "v1 on uint8": (v1, [v1.PILToTensor()], []),
    "v1 on floats": (v1, [v1.ToTensor()], []),
    "v2 on PIL": (v2, [], [v2.ToImage()]),
    "v2 on uint8": (v2, [v2.ToImage()], []),
    "v2 on floats": (v2, [v2.ToImage(), v2.ToDtype(torch.float32, scale=True)], []),
}


def composed(kind, *steps):
    t, before, after = TYPES[kind]
    return t.Compose([*before, *steps, *after])


def _exactly(value):
    """A range of one float32, which torchvision's draw leaves as it is."""
    return (torch.tensor(float(value)).item(),) * 2


def fixed(kind):
    """Each with its parameters pinned."""
    t, unit = TYPES[kind][0], 1 / 255 if "floats" in kind else 1
    colour = [200 * unit, 10 * unit, 90 * unit]
    rows = {
        "Grayscale": t.Grayscale(),
        "Grayscale(3)": t.Grayscale(3),
        "RandomGrayscale": t.RandomGrayscale(1),
        "invert": t.RandomInvert(1),
        "solarize": t.RandomSolarize(99.5 * unit, 1),
        "autocontrast": t.RandomAutocontrast(1),
        "blur": t.GaussianBlur((3, 9), 1.7),
        "wide blur": t.GaussianBlur(23, 0.1),
        "Pad": t.Pad((3, 0, 1, 7), 255 * unit),
    }
    if kind != "v1 on floats":
        rows["posterize"] = t.RandomPosterize(3, 1)
        rows["equalize"] = t.RandomEqualize(1)
    for factor in (0, 0.37, 1.83):
        rows[f"sharpness {factor}"] = t.RandomAdjustSharpness(factor, 1)
        for name in ("brightness", "contrast", "saturation"):
            rows[f"{name} {factor}"] = t.ColorJitter(**{name: _exactly(factor)})
    for turns in (-0.5, -0.07, 0.31):
        rows[f"hue {turns}"] = t.ColorJitter(hue=_exactly(turns))
    for mode in [Mode.BILINEAR, *[Mode.NEAREST, Mode.BICUBIC] * ("PIL" in kind)]:
        warps = {
            "rotation": t.RandomRotation(_exactly(17), mode),
            "rotation about a point": t.RandomRotation(
                _exactly(-130), mode, center=(20, 41), fill=colour
            ),
            "expanding rotation": t.RandomRotation(_exactly(33), mode, expand=True),
            "quarter turn": t.RandomRotation(_exactly(90), mode, expand=True),
            "zoom": t.RandomAffine(0, scale=_exactly(0.731), interpolation=mode, fill=77 * unit),
            "affine": t.RandomAffine(_exactly(21), None, _exactly(1.3), (9, 9, -14, -14), mode),
        }
        rows.update({f"{mode.value} {name}": step for name, step in warps.items()})
    return rows


def random(kind):
    """Each with parameters that are drawn."""
    t, on_pillow = TYPES[kind][0], "PIL" in kind
    mode = Mode.NEAREST if on_pillow else Mode.BILINEAR
    parts = [t.RandomInvert(1), t.ColorJitter((0.4, 0.5)), t.RandomRotation((20, 20), mode)]
    rows = {
        "RandomRotation": t.RandomRotation((-10, 60), mode),
        "RandomAffine": t.RandomAffine(15, (0.1, 0.3), (0.6, 1.1), (-5, 25, 0, 10), mode),
        "RandomAffine with one shear": t.RandomAffine(0, shear=9, interpolation=mode),
        "ColorJitter of two": t.ColorJitter(contrast=0.3, hue=0.1),
        "even RandomChoice": t.RandomChoice(parts),
        "coins in a coin": t.RandomApply([t.RandomAutocontrast(), t.RandomAdjustSharpness(2)]),
        "RandomPerspective": t.RandomPerspective(0.6, 0.7),
        "ColorJitter": t.ColorJitter(0.6, (0.2, 1.1), 0.9, (-0.1, 0.3)),
        "RandomGrayscale": t.RandomGrayscale(0.3),
        "GaussianBlur": t.GaussianBlur(7, (0.2, 1.5)),
        "RandomApply": t.RandomApply(parts, 0.3),
        "RandomChoice": t.RandomChoice(parts, [1, 5, 2]),
        "RandomOrder": t.RandomOrder(parts),
    }
    if not on_pillow:
        rows["RandomErasing"] = t.RandomErasing(0.7, (0.1, 0.6), (0.2, 2), value=(0, 1, 0))
    if "floats" in kind:
        rows["RandomErasing with noise"] = t.RandomErasing(value="random")
    if kind != "v1 on floats":
        rows["RandAugment"] = t.RandAugment(2, 20, interpolation=mode)
        rows["TrivialAugmentWide"] = t.TrivialAugmentWide(interpolation=Mode.BILINEAR)
        rows["AutoAugment"] = t.AutoAugment(t.AutoAugmentPolicy.SVHN, mode, fill=1)
    return rows
