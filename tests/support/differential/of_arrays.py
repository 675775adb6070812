"""NumPy's, OpenCV's and Albumentations' operations."""

import albumentations as A
import cv2
import numpy as np
import torch
from albumentations.pytorch import ToTensorV2
from PIL import Image

from support.differential.table import add, box, in_place, size

MEAN, STD = np.float32([0.4, 0.5, 0.6]), np.float32([0.2, 0.3, 0.25])
FILTERS = {"nearest": 0, "linear": 1, "cubic": 2, "area": 3, "lanczos": 4}
FLIPS = np.fliplr, np.flipud, lambda x: x[..., ::-1], lambda x: x[::-1, ::-1]


def part(r, x):
    left, top, right, bottom = box(r, x)
    return x[top:bottom, left:right]


def resizing(kind):
    def operation(r, x):
        half = max(x.shape[1] // 2, 1), max(x.shape[0] // 2, 1)
        return cv2.resize(x, r.choice([size(r), size(r), half, (48, 48)]), interpolation=kind)

    return operation


def warping(kind):
    def operation(r, x):
        matrix = cv2.getRotationMatrix2D((50, 50), r.uniform(-40, 40), r.uniform(0.7, 1.3))
        border = {"borderMode": r.choice([0, 1, 2, 4]), "borderValue": r.choice([0, (114,) * 3])}
        return cv2.warpAffine(x, matrix, size(r), flags=kind, **border)

    return operation


def composed(makers):
    def of(make):
        return lambda r, x: A.Compose([make(r)], seed=r.randrange(999))(image=x)["image"]

    return {name: of(make) for name, make in makers.items()}


def always(*names):
    return {name: lambda r, name=name: getattr(A, name)(p=1) for name in names}


def mask_of_a_pair(r, x):
    steps = [A.RandomResizedCrop(size(r)), A.D4(), A.Rotate(), A.PadIfNeeded(99, 99, fill_mask=255)]
    image = np.zeros((*x.shape[:2], 3), np.uint8)
    return A.Compose(steps, seed=r.randrange(999))(image=image, mask=x)["mask"]


add(
    "P",
    "NumPy",
    {
        "array": lambda r, x: np.array(x),
        "asarray": lambda r, x: np.asarray(x),
        "floats": lambda r, x: np.asarray(x, np.float32),
    },
)
add(
    "N",
    "NumPy",
    {
        "slice": part,
        "flip": lambda r, x: r.choice(FLIPS)(x),
        "rot90": lambda r, x: np.rot90(x, r.randint(-1, 4)),
        "channel": lambda r, x: x[:, :, r.randrange(3)],
        "channels": lambda r, x: np.stack([x] * 3, -1) if x.ndim == 2 else x[..., [1, 2, 0]],
        "clip": lambda r, x: x.clip(0, 1) if x.dtype.kind == "f" else x.clip(20, 200),
        "cutout": in_place(lambda r, x: x[4:20].__setitem__(slice(2, 9), 0)),
        "pad": lambda r, x: np.pad(x, [(2, 3), (4, 1), (0, 0)][: x.ndim], "reflect"),
        "from_numpy": lambda r, x: torch.from_numpy(np.atleast_3d(x)).permute(2, 0, 1),
        "tensor": lambda r, x: torch.tensor(np.atleast_3d(x).transpose(2, 0, 1).copy()).float(),
        "scale": lambda r, x: x.astype(np.float32) / 255,
    },
    is_gentle=True,
)
add(
    "N",
    "NumPy",
    {
        "fromarray": lambda r, x: Image.fromarray(x),
        "doubles": lambda r, x: x / 255.0,
        "standardise": lambda r, x: (x - MEAN) / STD,
        "wrap around": lambda r, x: x + 100,
        "gain": lambda r, x: np.clip(x * r.uniform(0.5, 1.5), 0, 255).astype(np.uint8),
        "gamma": lambda r, x: np.abs(x.astype(np.float32)) ** r.uniform(0.7, 1.3),
        "where": lambda r, x: np.where(x > 127, 1, 0).astype(np.uint8),
        "relabel": in_place(lambda r, x: x.__setitem__(x == 255, 0)),
        "double in place": lambda r, x: x.__imul__(2),
        "bytes": lambda r, x: (x * 255 if x.dtype.kind == "f" else x).astype(np.uint8),
        "shuffle": in_place(lambda r, x: np.random.default_rng(r.randrange(99)).shuffle(x)),
        "write to a reshape": in_place(lambda r, x: x.reshape(-1).fill(7)),
        "write to a tensor": in_place(lambda r, x: torch.from_numpy(x).add_(1)),
    },
)
add("N", "cv2.resize", {"nearest": resizing(0)})
add("N", "cv2.resize", {x: resizing(kind) for x, kind in FILTERS.items() if kind}, rounds_on="N")
add("N", "cv2.warpAffine", {"nearest": warping(0), "cubic": warping(2)})
add("N", "cv2.warpAffine", {"linear": warping(1)}, rounds_on="N")
add(
    "N",
    "cv2",
    {"by factors": lambda r, x: cv2.resize(x, None, fx=(f := r.choice([0.5, 2, 1.37])), fy=f)},
    rounds_on="N",
)
for name in "BGR2GRAY", "BGR2HSV", "GRAY2RGB":
    add("N", "cv2", {name: lambda r, x, name=name: cv2.cvtColor(x, getattr(cv2, f"COLOR_{name}"))})
add(
    "N",
    "cv2",
    {
        "BGR2RGB": lambda r, x: cv2.cvtColor(x, cv2.COLOR_BGR2RGB),
        "flip": lambda r, x: cv2.flip(x, r.randint(-1, 1)),
        "rotate": lambda r, x: cv2.rotate(x, r.randrange(3)),
        "transpose": lambda r, x: cv2.transpose(x),
        "split and merge": lambda r, x: cv2.merge(cv2.split(x)[::-1]),
    },
    is_gentle=True,
)
add(
    "N",
    "cv2",
    {
        "border": lambda r, x: cv2.copyMakeBorder(
            x,
            1,
            9,
            3,
            r.choice([0, 150]),
            r.choice([0, 0, 1, 2, 4]),
            value=r.choice([0, 114, (1, 2, 3)]),
        ),
        "LUT": lambda r, x: cv2.LUT(x, (np.arange(256) * r.uniform(0.5, 1)).astype(np.uint8)),
        "blur": lambda r, x: cv2.GaussianBlur(x, (5, 5), 0),
        "draw": in_place(lambda r, x: cv2.line(x, (1, 2), (50, 40), 1)),
    },
)
add(
    "N",
    "A",
    composed(
        {
            **always("D4", "HorizontalFlip", "ChannelShuffle", "GridDropout"),
            "RandomCrop": lambda r: A.RandomCrop(*size(r), pad_if_needed=True),
            "Normalize": lambda r: A.Normalize(),
            "ToFloat": lambda r: A.ToFloat(),
            "ToTensorV2": lambda r: ToTensorV2(),
            "CoarseDropout": lambda r: A.CoarseDropout(fill=r.choice([0, 1]), p=1),
            "XYMasking": lambda r: A.XYMasking(1, 1, 5, 5, p=1),
        }
    ),
    is_gentle=True,
)
add(
    "N",
    "A",
    composed(
        {
            **always("CLAHE", "GaussNoise", "ToGray", "Perspective", "ColorJitter"),
            **always("RandomBrightnessContrast", "RandomGamma", "RandomToneCurve", "RGBShift"),
            **always("Solarize", "Posterize", "InvertImg", "MultiplicativeNoise"),
            "by the mean": lambda r: A.RandomBrightnessContrast(brightness_by_max=False, p=1),
            "by the image": lambda r: A.Normalize(normalization="image"),
            "FromFloat": lambda r: A.FromFloat("uint8"),
            "PadIfNeeded": lambda r: A.PadIfNeeded(
                *size(r), border_mode=r.choice([0, 4]), fill=r.choice([0, 114])
            ),
        }
    )
    | {"mask of a pair": mask_of_a_pair},
)
add(
    "N",
    "A",
    composed(
        {
            **always("HueSaturationValue", "SafeRotate", "RandomScale", "ShiftScaleRotate"),
            "Resize": lambda r: A.Resize(*size(r), interpolation=r.choice([1, 2])),
            "Resize by area": lambda r: A.Resize(48, 40, interpolation=3),
            "RandomResizedCrop": lambda r: A.RandomResizedCrop(size(r)),
            "LongestMaxSize": lambda r: A.LongestMaxSize(r.randint(40, 200)),
            "CropAndPad": lambda r: A.CropAndPad(percent=(-0.2, 0.2)),
            "Rotate": lambda r: A.Rotate(p=1, border_mode=r.choice([0, 4])),
            "Affine": lambda r: A.Affine((0.8, 1.2), 0.1, rotate=(-20, 20), shear=5, p=1),
        }
    ),
    rounds_on="N",
)
