"""The operations. csrc/plan/operations.h mirrors them.

A random one is a template. csrc/draw draws its parameters, and csrc/plan applies it with those.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum

from fastload._ir.chance import Amount, Coin, Library, Selection

Size = tuple[int, int]  # Height, width.
Range = tuple[float, float]
Triple = tuple[float, float, float]  # One value for each channel.


class Filter(IntEnum):
    NEAREST_PILLOW = 0
    NEAREST_FLOOR = 1  # torch's "nearest", which is half a pixel off.
    NEAREST_EXACT = 2
    BILINEAR = 3
    BICUBIC = 4
    LANCZOS = 5
    NEAREST_OPENCV = 6
    AREA = 7  # The mean of what each pixel covers. It is only for shrinking.


class Arithmetic(IntEnum):
    BYTES = 0  # Rounded and clipped after each pass.
    ROUNDED_FLOATS = 1  # Rounded and clipped at the end.
    FLOATS = 2  # Neither.
    OPENCV = 3  # For bilinear and bicubic without antialiasing.


class DownFirst(IntEnum):
    """When the vertical pass comes before the horizontal one. Pillow's versions differ."""

    NEVER = 0
    FOR_SLIVERS = 1  # Images over 100 times as tall as they are wide.
    WHEN_HEIGHT_SHRINKS_MOST = 2  # Over twice as many rows go as columns.


@dataclass(frozen=True)
class Resampler:
    """The resize that the user's own pipeline would have run."""

    filter: Filter
    antialias: bool = True
    arithmetic: Arithmetic = Arithmetic.BYTES
    down_first: DownFirst = DownFirst.NEVER
    on_pillow: bool = False  # Its weights for BYTES have 22 bits, and torch's have 15.

    @property
    def nearest(self) -> bool:
        return self.filter < Filter.BILINEAR or self.filter == Filter.NEAREST_OPENCV


class BorderMode(IntEnum):
    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3


@dataclass(frozen=True)
class Border:
    mode: BorderMode = BorderMode.CONSTANT
    fill: Triple = (0.0, 0.0, 0.0)  # In levels, whatever the image's type at that point.
    repeats: bool = True  # NumPy reflects again when it runs out of pixels. torch raises.

    @property
    def floats(self) -> bool:
        return any(level not in range(256) for level in self.fill)


@dataclass(frozen=True)
class Resize:
    """To `size`. Without one, the short side to `short_side` and the long to at most `max_side`."""

    size: Size | None
    resampler: Resampler
    short_side: int = 0
    max_side: int = 0
    enlarges: bool = True
    keeps_a_pixel: bool = False  # Where `max_side` leaves none, torchvision raises.


@dataclass(frozen=True)
class Crop:
    """As Pillow's: what lies outside the image is black."""

    left: int
    top: int
    size: Size


@dataclass(frozen=True)
class CenterCrop:
    size: Size
    border: Border


@dataclass(frozen=True)
class RandomCrop:
    size: Size
    border: Border
    padding: tuple[int, int, int, int]  # Left, top, right, bottom.
    pad_if_needed: bool
    library: Library


@dataclass(frozen=True)
class RandomResizedCrop:
    size: Size
    resampler: Resampler
    scale: Range
    ratio: Range
    log_ratio: Range  # As the library computes it.
    library: Library
    filters: tuple[Filter, ...] = ()  # If there are any, random.choice() picks the resampler's.


@dataclass(frozen=True)
class Flip:
    horizontal: bool
    coin: Coin | None = None


@dataclass(frozen=True)
class Pad:
    padding: tuple[int, int, int, int]  # Left, top, right, bottom.
    border: Border


@dataclass(frozen=True)
class Transpose:
    pass


MIRROR, UPSIDE_DOWN, SWAP = Flip(True), Flip(False), Transpose()
# By the number of a method of Pillow's transpose().
TRANSPOSITIONS: dict[int, tuple[Flip | Transpose, ...]] = {
    0: (MIRROR,),
    1: (UPSIDE_DOWN,),
    2: (SWAP, UPSIDE_DOWN),
    3: (MIRROR, UPSIDE_DOWN),
    4: (SWAP, MIRROR),
    5: (SWAP,),
    6: (SWAP, MIRROR, UPSIDE_DOWN),
}


@dataclass(frozen=True)
class Indices:
    """As the first operation: a palette image is read as its indices, which are a mask's labels."""


INDICES = Indices()


@dataclass(frozen=True)
class Frame:
    """Crops or pads each axis to `size`, as fastai does. Unless `random`, about the centre."""

    size: Size
    border: Border
    random: bool = False


@dataclass(frozen=True)
class Fit:
    """Crops or pads to the shape of `size`, and then resizes to it."""

    size: Size
    resampler: Resampler
    border: Border
    pads: bool
    random: bool


@dataclass(frozen=True)
class KeepRatio:
    """timm's resize: to cover `box` where `longest` is 0, and to fit into it where it is 1."""

    box: Size
    resampler: Resampler
    longest: float
    zoom_probability: float
    zoom: Range
    zooms_area: bool
    stretch_probability: float
    stretch: Range
    filters: tuple[Filter, ...] = ()  # As for a RandomResizedCrop.


class Backend(IntEnum):
    """What the user's own pipeline would have worked on, which decides the rounding."""

    PILLOW = 0
    BYTES = 1
    FLOATS = 2


@dataclass(frozen=True)
class Sampling:
    filter: Filter
    backend: Backend
    fill: Triple
    zero: Triple  # The levels that a tensor's zeros stand for.
    masks: bool  # Whether a tensor's edges fade to the fill, beyond fading to zero.


class MatrixFormula(IntEnum):
    """How parameters become a matrix. Its last bit can change a pixel of Pillow's warps."""

    ROTATION = 0  # Pillow's rotate(), which turns anticlockwise, and has only an angle.
    TORCHVISION_V1 = 1  # These two are affine(), which turns clockwise.
    TORCHVISION_V2 = 2
    TERMS = 3  # The shears and the shifts are terms of Pillow's matrix, as timm's are.


@dataclass(frozen=True)
class Affine:
    """Angles are in degrees. The amounts are drawn in their order, and the filter last."""

    sampling: Sampling
    formula: MatrixFormula
    angle: Amount = 0.0
    shift_x: Amount = 0.0
    shift_y: Amount = 0.0
    scale: Amount = 1.0
    shear_x: Amount = 0.0
    shear_y: Amount = 0.0
    centre: tuple[float, float] | None = None  # x, y.
    expands: bool = False
    turns_exactly: bool = False  # Whether an expanded quarter turn just swaps the sides.
    filters: tuple[Filter, ...] = ()  # As for a RandomResizedCrop.


@dataclass(frozen=True)
class Warp:
    """The matrix takes the result's (x, y) to the image's, as for Pillow's transform()."""

    matrix: tuple[float, ...]  # Two rows of three. A perspective has two more terms.
    size: Size
    sampling: Sampling


@dataclass(frozen=True)
class Perspective:
    sampling: Sampling
    distortion: float


class Adjustment(IntEnum):
    BRIGHTNESS = 0
    CONTRAST = 1
    SATURATION = 2
    HUE = 3
    SHARPNESS = 4
    INVERT = 5
    POSTERIZE = 6
    SOLARIZE = 7  # Its amount is the threshold, as a level.
    LIFT_SHADOWS = 8  # timm's SolarizeAdd.
    AUTOCONTRAST = 9
    EQUALIZE = 10
    LOOK_UP = 11  # These two are only the steps that LookUp and ShiftHsv become.
    SHIFT_HSV = 12


@dataclass(frozen=True)
class Adjust:
    adjustment: Adjustment
    backend: Backend
    amount: Amount = 0.0
    is_idle: bool = False  # It only draws its amount, as a change of hue does for a grey image.
    is_v2: bool = False  # torchvision's two versions round in their own ways on bytes.


TO_GREY = Adjust(Adjustment.SATURATION, Backend.PILLOW)  # Pillow's convert("L").


@dataclass(frozen=True)
class LookUp:
    """Each channel of the result is one of the image's `channels`, put through its own table."""

    channels: tuple[int, ...]
    table: bytes = field(repr=False)  # 3 x 256 levels.


@dataclass(frozen=True)
class ShiftHsv:
    """Albumentations' HueSaturationValue, in OpenCV's bytes."""

    shifts: tuple[int, int, int]  # That of the hue is from 0 to 179.


@dataclass(frozen=True)
class Blur:
    kernel: Size | None  # None for Pillow's GaussianBlur, which is three box blurs.
    sigma: Amount
    floats: bool = False


class Noise(IntEnum):
    NONE = 0
    FOR_EACH_BOX = 1
    FOR_EACH_PIXEL = 2


@dataclass(frozen=True)
class Paint:
    """A colour, or torch's normal noise."""

    fill: Triple  # In levels.
    noise: Noise = Noise.NONE
    grey: bool = False  # The noise has one channel.
    # For a tensor of floats: the colour in its own values, and its line from levels to those.
    values: Triple = (0.0, 0.0, 0.0)
    scale: Triple = (0.0, 0.0, 0.0)
    bias: Triple = (0.0, 0.0, 0.0)

    @property
    def floats(self) -> bool:
        return self.noise != Noise.NONE or Border(fill=self.fill).floats


@dataclass(frozen=True)
class Erase:
    scale: Range
    log_ratio: Range
    paint: Paint
    library: Library
    count: tuple[int, int] = (1, 1)  # Of boxes, which share the area.


@dataclass(frozen=True)
class Fill:
    boxes: tuple[tuple[int, ...], ...]  # Left, top, right, bottom.
    paint: Paint


@dataclass(frozen=True)
class Choice:
    """Runs some of the branches."""

    branches: "tuple[tuple[Operation, ...], ...]"
    selection: Selection
    count: int = 1  # Of the branches that it runs, at most.
    weights: tuple[float, ...] = ()
    coin: Coin | None = None


@dataclass(frozen=True)
class Params:
    """Among an image's steps: what was drawn for the random operations that follow."""

    values: bytes = field(repr=False)  # See csrc/plan/params.h.


Operation = (
    Resize | CenterCrop | RandomCrop | RandomResizedCrop | Flip | Pad | Transpose | Frame
    | Fit | KeepRatio | Affine | Perspective | Adjust | Blur | Erase | Choice | Crop | Warp
    | LookUp | ShiftHsv | Fill | Indices | Params
)  # fmt: skip


def reads_indices(operations: Sequence[Operation]) -> bool:
    return bool(operations) and type(operations[0]) is Indices


def any_of(
    selection: Selection,
    branches: Sequence[Sequence[Operation]],
    count: int = 1,
    weights: Sequence[float] | None = None,
) -> Choice:
    """Raises ValueError where the library would raise."""
    chances = () if weights is None else tuple(map(float, weights))
    if not branches or not all(0 <= x < float("inf") for x in chances):
        raise ValueError(f"no choices, or the weights {weights!r}")
    if weights is not None and (len(chances) != len(branches) or sum(map(bool, chances)) < count):
        raise ValueError(f"the weights {weights!r}")
    return Choice(tuple(map(tuple, branches)), selection, count, chances)


def either(coin: Coin, first: Sequence[Operation], second: Sequence[Operation] = ()) -> Choice:
    return Choice((tuple(first), tuple(second)), Selection.COIN, coin=coin)
