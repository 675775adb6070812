"""The operations. csrc/plan/operations.h mirrors them, and csrc/plan/draw*.cpp draw them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum

Size = tuple[int, int]  # Height, width.
Range = tuple[float, float]
Triple = tuple[float, float, float]  # One value for each channel.


class Filter(IntEnum):
    NEAREST_PILLOW = 0
    NEAREST_FLOOR = 1  # torch's "nearest", which is half a pixel off.
    NEAREST_EXACT = 2
    BILINEAR = 3
    BICUBIC = 4
    LANCZOS = 5  # It has no kernel on the GPU, so only the tracer's steps use it.
    NEAREST_OPENCV = 6
    AREA = 7  # The mean of what each pixel covers. It is only for shrinking.


class Arithmetic(IntEnum):
    BYTES = 0  # Rounded and clipped after each pass.
    ROUNDED_FLOATS = 1  # Rounded and clipped at the end.
    FLOATS = 2  # Neither.
    EXACT_BYTES = 3  # Pillow's BYTES on every engine. The GPU's kernels round, so the CPU does it.
    OPENCV = 4  # For bilinear and bicubic without antialiasing.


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
    pads_twice: bool  # A reflection of a reflection differs from one wide reflection.


@dataclass(frozen=True)
class RandomResizedCrop:
    size: Size
    resampler: Resampler
    scale: Range
    ratio: Range
    truncates: bool = False  # The sides of the fallback box, as fastai does.


@dataclass(frozen=True)
class RandomFlip:
    horizontal: bool
    probability: float


@dataclass(frozen=True)
class Pad:
    padding: tuple[int, int, int, int]  # Left, top, right, bottom.
    border: Border


@dataclass(frozen=True)
class Transpose:
    pass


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


@dataclass(frozen=True)
class Amount:
    """A random number: one of `values`, or if `continuous`, with those as its quantiles."""

    values: tuple[float, ...] = (0.0,)
    continuous: bool = False

    @classmethod
    def between(cls, low: float, high: float) -> "Amount":
        return cls((float(low), float(high)), continuous=True)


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
    exact: bool = False  # On every engine. See exactly().


class Rounding(IntEnum):
    NONE = 0
    NEAREST = 1
    TOWARD_ZERO = 2


class MatrixFormula(IntEnum):
    """How parameters become a matrix. Its last bit can change a pixel of Pillow's warps."""

    TORCHVISION_V1 = 0
    TORCHVISION_V2 = 1
    SLOPES = 2  # The shears are terms of the matrix, as timm's are. There is no angle or scale.


@dataclass(frozen=True)
class Affine:
    """As torchvision's affine(). Angles are in degrees, and clockwise.

    With nothing but an angle, and no `rounding`, it is Pillow's rotate(), whatever the `formula`.
    """

    sampling: Sampling
    angle: Amount = Amount()
    scale: Amount = Amount((1.0,))
    shear_x: Amount = Amount()
    shear_y: Amount = Amount()
    shift_x: Amount = Amount()
    shift_y: Amount = Amount()
    relative: bool = False  # Whether the shifts are shares of the image's sides.
    rounding: Rounding = Rounding.NONE  # Of the shifts.
    centre: tuple[float, float] | None = None  # x, y.
    expands: bool = False
    turns_exactly: bool = False  # Whether an expanded quarter turn just swaps the sides.
    formula: MatrixFormula = MatrixFormula.TORCHVISION_V1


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
    amount: Amount = Amount()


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
    exact: bool = False  # On every engine. See exactly().


class Noise(IntEnum):
    NONE = 0
    FOR_EACH_BOX = 1
    FOR_EACH_PIXEL = 2


@dataclass(frozen=True)
class Paint:
    """`fill` plus `deviation` times a normal deviate, in levels."""

    fill: Triple
    deviation: Triple = (0.0, 0.0, 0.0)
    noise: Noise = Noise.NONE
    grey: bool = False  # One deviate serves all channels.

    @property
    def floats(self) -> bool:
        return self.noise != Noise.NONE or Border(fill=self.fill).floats


@dataclass(frozen=True)
class Erase:
    scale: Range
    ratio: Range
    paint: Paint
    count: tuple[int, int] = (1, 1)  # Of boxes, which share the area.


@dataclass(frozen=True)
class Fill:
    boxes: tuple[tuple[int, ...], ...]  # Left, top, right, bottom.
    paint: Paint


@dataclass(frozen=True)
class Choice:
    """Runs `count` of the branches, drawn by their weights."""

    branches: "tuple[tuple[Operation, ...], ...]"
    weights: tuple[float, ...]
    count: int = 1
    repeats: bool = True


Operation = (
    Resize | CenterCrop | RandomCrop | RandomResizedCrop | RandomFlip | Pad | Transpose | Frame
    | Fit | KeepRatio | Affine | Perspective | Adjust | Blur | Erase | Choice | Crop | Warp
    | LookUp | ShiftHsv | Fill | Indices
)  # fmt: skip


def reads_indices(operations: Sequence[Operation]) -> bool:
    return bool(operations) and type(operations[0]) is Indices


def exactly(operations: Sequence[Operation]) -> tuple[Operation, ...]:
    """Marks Pillow's operations to be exact on every engine, for images that may hold labels.

    The cpu engine is exact anyway. A GPU engine leaves the marked operations to the CPU.
    """
    return tuple(map(_marked_exact, operations))


def _marked_exact(op: Operation) -> Operation:
    if isinstance(op, Resize) and op.resampler.on_pillow and not op.resampler.nearest:
        return replace(op, resampler=replace(op.resampler, arithmetic=Arithmetic.EXACT_BYTES))
    if isinstance(op, Warp) and op.sampling.backend == Backend.PILLOW and _rounds_on_gpu(op):
        return replace(op, sampling=replace(op.sampling, exact=True))
    return replace(op, exact=True) if isinstance(op, Blur) and not op.kernel else op


def _rounds_on_gpu(warp: Warp) -> bool:
    """The GPU's kernel has Pillow's fixed point, and otherwise finds positions in floats."""
    if warp.sampling.filter != Filter.NEAREST_PILLOW or len(warp.matrix) != 6:
        return True
    a, b, c, d, e, f = warp.matrix
    height, width = warp.size
    reach = max(abs(x) * width + abs(y) * height + abs(z) for x, y, z in ((a, b, c), (d, e, f)))
    is_shift = a == e == 1 and not (4 * c % 1 or 4 * f % 1)
    # Pillow counts in fixed point unless the axes stay as they are; see csrc/plan/homography.cpp.
    return reach >= 32000 or not (b or d or is_shift)


def any_of(
    branches: Sequence[Sequence[Operation]],
    weights: Sequence[float] | None = None,
    count: int = 1,
    repeats: bool = True,
) -> list[Operation]:
    if len(branches) == count == 1:
        return list(branches[0])
    chances = (1.0,) * len(branches) if weights is None else tuple(map(float, weights))
    if len(chances) != len(branches) or not all(0 <= x < float("inf") for x in chances):
        raise ValueError(f"the weights {weights!r}")
    if sum(map(bool, chances)) < (min(count, 1) if repeats else count):
        raise ValueError("too few choices")
    return [Choice(tuple(map(tuple, branches)), chances, count, repeats)] if any(branches) else []


def sometimes(probability: float, operations: Sequence[Operation]) -> list[Operation]:
    if not 0 < probability < 1:
        return list(operations) if probability >= 1 else []
    return any_of([operations, []], [probability, 1 - probability])
