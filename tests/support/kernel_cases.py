"""The transforms that the GPU's kernels are compared on: all rows of the two tables."""

import re

import torch
from torchvision import transforms as v1

from support import augmentations
from support.common import MEAN, STD
from support.pipelines import PIPELINES


def _augmentations():
    for kind, (t, _, _) in augmentations.TYPES.items():
        for name, step in {**augmentations.fixed(kind), **augmentations.random(kind)}.items():
            # The last crop makes a step compute only a part of its result.
            steps = t.CenterCrop((50, 61)), step, t.CenterCrop((48, 57))
            steps = steps[:2] if "with noise" in name else steps  # Those values must be final.
            yield f"{kind} {name}", augmentations.composed(kind, *steps)


def _timm():
    try:
        from timm.data import create_transform
    except ImportError:
        return
    options = {"is_training": True, "re_prob": 1, "re_count": 2}
    yield "timm", create_transform(40, auto_augment="rand-m9-n3-inc1", re_mode="pixel", **options)
    yield "timm blur", create_transform(40, gaussian_blur_prob=1, re_mode="rand", **options)
    yield "timm 3a", create_transform(40, auto_augment="3a", **options)


_GREY_NOISE = [
    v1.Grayscale(),
    v1.CenterCrop(40),
    v1.ToTensor(),
    v1.RandomErasing(1, value="random"),
]
_ZEROS = [v1.CenterCrop(40), v1.ToTensor(), v1.Normalize(MEAN, STD), v1.RandomErasing(1)]
CASES = {
    **PIPELINES,
    **dict(_augmentations()),
    **dict(_timm()),
    "grey noise": v1.Compose(_GREY_NOISE),
    "erasing to zero": v1.Compose(_ZEROS),
    "float64": v1.Compose(
        [v1.CenterCrop(9), v1.PILToTensor(), v1.ConvertImageDtype(torch.float64)]
    ),
}

# The interpreter is slow, so this leaves out rows that differ from others only in their capture or
# their numbers. tests/gpu runs them all.
_ALIKE = re.compile(
    r"^v1 (?!on PIL)|^v2 on PIL|^v2 (?!on|aliased|.*(PIL$|squash|train|colour))|weights|wide blur"
    r"|Grayscale\(|RandomGray| (0|0.37|-0.5)$|^v2 on .*(turn|expanding|zoom|Random[ACGOR]|Aug)"
)
DISTINCT = [name for name in CASES if not _ALIKE.search(name)]
OPERATIONS = [name for name in DISTINCT if re.search(r"^v1 on PIL (?!bi|Random[CO])|^timm$", name)]
