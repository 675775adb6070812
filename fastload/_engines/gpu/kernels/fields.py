"""The words of a pass, and the values that they are compared with, as Triton's constants."""

import triton.language as tl

from fastload import _core
from fastload._engines.gpu.passes import PASS_WORDS, Conversion
from fastload._ir.operations import Adjustment, Arithmetic, Backend, BorderMode, Filter


def _word(name: str) -> tl.constexpr:
    assert _core.PASS.fields
    return tl.constexpr(_core.PASS.fields[name][1] // 4)


def _constants(*values: int) -> list[tl.constexpr]:
    return [tl.constexpr(int(value)) for value in values]


WORDS = tl.constexpr(PASS_WORDS)
SOURCE, SOURCE_STRIDES, SOURCE_SIZE = map(_word, ("source", "source_strides", "source_size"))
TARGET, TARGET_STRIDES, TARGET_SIZE = map(_word, ("target", "target_strides", "target_size"))
LINE, FLOATS, ORIGIN, BOX = map(_word, ("line", "floats", "origin", "box"))
MODE, BACKEND, BORDER, OPTION = map(_word, ("mode", "backend", "border", "option"))
EXTRAS, MATRIX, AMOUNT = map(_word, ("extras", "matrix", "amount"))
FILL, ZERO, CONVERSION = map(_word, ("fill", "zero", "conversion"))

BY_LINE, BY_TABLE, UNCONVERTED = _constants(*Conversion)
BILINEAR, BICUBIC = _constants(Filter.BILINEAR, Filter.BICUBIC)
IN_BYTES, ROUNDED_FLOATS, UNROUNDED, AS_OPENCV = _constants(*Arithmetic)
CONSTANT, EDGE, REFLECT, SYMMETRIC = _constants(*BorderMode)
ON_PILLOW, ON_BYTES, ON_FLOATS = _constants(*Backend)
(
    BRIGHTNESS, CONTRAST, SATURATION, HUE, SHARPNESS, INVERT, POSTERIZE, SOLARIZE, LIFT_SHADOWS,
    AUTOCONTRAST, EQUALIZE, LOOK_UP, SHIFT_HSV,
) = _constants(*Adjustment)  # fmt: skip
