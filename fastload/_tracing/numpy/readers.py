"""Other libraries' ways to read an image. What they would decode differently is left to them."""

import io
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from fastload import _core
from fastload._ir.operations import MIRROR, SWAP, UPSIDE_DOWN, Operation
from fastload._runtime import pillow
from fastload._tracing.numpy.array import lazy_array
from fastload._tracing.numpy.conversions import array_of
from fastload._tracing.numpy.expression import BGR, GREY, RGB, ArrayExpression
from fastload._tracing.numpy.views import View
from fastload._tracing.pillow.image import is_lazy
from fastload._tracing.profile import LEAST_ARRAY_AREA
from fastload._tracing.source import ImageSource, path_of
from fastload._tracing.torch.pixels import lazy_tensor
from fastload._tracing.trace import Trace
from fastload._tracing.virtual_file_hooks import VirtualFileReader

_UPRIGHT: dict[int, tuple[Operation, ...]] = {
    2: (MIRROR,),
    3: (MIRROR, UPSIDE_DOWN),
    4: (UPSIDE_DOWN,),
    5: (SWAP,),
    6: (SWAP, MIRROR),
    7: (SWAP, MIRROR, UPSIDE_DOWN),
    8: (SWAP, UPSIDE_DOWN),
}
# torchvision's modes: unchanged, grey and RGB.
_BY_READ_MODE: dict[int, Any] = {
    0: {"L": GREY, "RGB": RGB},
    1: {"L": GREY},
    3: {"L": RGB, "RGB": RGB},
}
# OpenCV's flags.
_UNCHANGED, _COLOUR, _ANY_DEPTH, _ANY_COLOUR, _AS_STORED, _COLOUR_RGB = -1, 1, 2, 4, 128, 256


def _source(stream: Any, trace: Trace) -> ImageSource | None:
    """A complete JPEG or a sound PNG. A PNG that is not plain grey or RGB has the mode ""."""
    known = getattr(getattr(stream, "raw", None), "known", None)
    start = b"\xff\xd8" if known and known.jpeg else stream.read(2)
    stream.seek(0)
    reader = {b"\xff\xd8": JpegImageFile, b"\x89P": PngImageFile}.get(start)
    if reader is JpegImageFile and not pillow.HAS_LIBJPEG_TURBO:
        return None  # Pillow would decode it, and the other library may have another libjpeg.
    source = reader and trace.source_of(stream, reader)
    if source and not source.is_jpeg:
        contents = source.read() if reader is PngImageFile else b""
        width, height, source.mode = _core.peek_png(contents, pillow.max_pixels()) or (0, 0, "")
        source.size, source.orientation = (width, height), 0
    return source if source and LEAST_ARRAY_AREA <= source.area <= pillow.max_pixels() else None


def _expression(
    source: ImageSource | None, lanes: dict[str, tuple[int, ...]], turns: bool, trace: Trace
) -> ArrayExpression | None:
    """`lanes` are by the file's mode. `turns` is whether its EXIF orientation is obeyed."""
    if source is None or source.mode not in lanes or (turns and source.orientation < 0):
        return None
    trace.opened(source, is_for_pillow=False)
    trace.stats.add_array()
    steps = _UPRIGHT.get(source.orientation, ()) if turns else ()
    return ArrayExpression(
        source, steps, source.size if SWAP in steps else source.size[::-1], lanes[source.mode]
    )


def _as_opencv(stream: Any, flags: Any, trace: Trace) -> Any:
    if type(flags) is not int:
        return NotImplemented
    wanted = flags & ~(_AS_STORED | _ANY_DEPTH)
    if flags == _UNCHANGED:
        lanes = {"L": GREY, "RGB": BGR}
    elif wanted in (_COLOUR, _COLOUR_RGB):
        lanes = dict.fromkeys(("L", "RGB", ""), BGR if wanted == _COLOUR else RGB)
    elif wanted in (0, _ANY_COLOUR):  # Each format has its own way to make colours grey.
        lanes = {"L": GREY, "RGB": BGR} if wanted else {"L": GREY}
    else:
        return NotImplemented
    expression = _expression(_source(stream, trace), lanes, not flags & _AS_STORED, trace)
    return lazy_array(View.of(expression)) if expression else NotImplemented


def imread(trace: Trace, filename: Any, flags: Any = _COLOUR) -> Any:
    """OpenCV's. It reads any doubtful file itself, and so returns its None at once."""
    if not isinstance(filename, str | os.PathLike) or not os.path.isfile(filename):
        return NotImplemented
    try:
        with open(filename, "rb") as stream:
            is_file = path_of(stream) or isinstance(stream, VirtualFileReader)
            return _as_opencv(stream, flags, trace) if is_file else NotImplemented
    except OSError:
        return NotImplemented


def imdecode(trace: Trace, buf: Any, flags: Any) -> Any:
    """OpenCV's."""
    if type(buf) is not np.ndarray or buf.dtype != np.uint8 or buf.ndim != 1:
        return NotImplemented
    base: Any = buf.base
    is_all = type(base) is bytes and len(base) == len(buf) and buf.flags.c_contiguous
    return _as_opencv(io.BytesIO(base if is_all else buf.tobytes()), flags, trace)


def imageio_read(trace: Trace, plugin: Any, **options: Any) -> Any:
    """The method of imageio's Pillow plugin, which scikit-image reads with too."""
    image, mode = getattr(plugin, "_image", None), options.pop("mode", None)
    if options.pop("writeable_output", True) is not True:
        return NotImplemented
    if not is_lazy(image) or options.pop("index", None) not in (None, 0) or any(options.values()):
        return NotImplemented
    assert image
    if image.format not in ("JPEG", "PNG") or (mode or image.mode) not in ("L", "RGB"):
        return NotImplemented
    array = array_of(image.convert(mode) if mode else image, trace)
    return NotImplemented if array is None else array


def torchvision_decoder(*starts: bytes) -> Callable[..., Any]:
    """For the operators behind decode_image() and its like. `starts` tell the formats apart."""

    def decode(trace: Trace, data: Any, mode: Any, turns: Any = False) -> Any:
        is_file = type(data) is torch.Tensor and data.dtype == torch.uint8 and data.ndim == 1
        if not (is_file and data.is_cpu and mode in _BY_READ_MODE):
            return NotImplemented
        contents = data.numpy().tobytes()
        source = _source(io.BytesIO(contents), trace) if contents.startswith(starts) else None
        expression = _expression(source, _BY_READ_MODE[mode], bool(turns), trace)
        return (
            lazy_tensor(expression.output(torch.Tensor, "chw"), None, True)
            if expression
            else NotImplemented
        )

    return decode
