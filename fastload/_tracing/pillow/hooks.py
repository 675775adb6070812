"""The functions of Pillow and fastai that a lazy image cannot serve by its own methods."""

import functools
import io
import sys
from collections.abc import Callable, Iterator
from typing import Any

from PIL import Image, ImageEnhance, ImageOps, PngImagePlugin
from PIL.JpegImagePlugin import JpegImageFile

from fastload._ir.operations import Adjust, Adjustment
from fastload._runtime.patching import Function, Hook, Wrap
from fastload._tracing import guard, self_check
from fastload._tracing.pillow import steps
from fastload._tracing.pillow.image import LazyImage, after, is_lazy, origin_of
from fastload._tracing.rules import Rule, hooks_at, is_librarys
from fastload._tracing.self_check import Check
from fastload._tracing.source import Reader
from fastload._tracing.torch import transforms
from fastload._tracing.trace import Trace, deferring

_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "PPM", "TIFF", "GIF")
_DECODING = Check(self_check.image), Check(lambda: self_check.image("PNG").crop())


def _for_reader(reader: Reader) -> Function:
    def read(stream: Any, filename: Any = "") -> Any:
        trace = deferring()
        if trace and _DECODING[reader is PngImagePlugin.PngImageFile].passes():
            if image := _open(reader, trace, stream, filename):
                return image
            stream.seek(0)
        opened = reader(stream, filename)
        if trace:
            trace.stats.formats.add("JPEG" if opened.format == "MPO" else opened.format)
        return opened

    return guard.unwatched(read) if is_librarys(reader) else reader


def _open(reader: Reader, trace: Trace, stream: Any, filename: Any) -> LazyImage | None:
    is_native = getattr(reader, "format", "JPEG") in ("JPEG", "PNG")
    source = trace.source_of(stream, reader) if is_native or trace.cache else None
    if source is None:
        return None
    kind: type[Any] = JpegImageFile
    if not source.is_jpeg:
        stream.seek(0)
        header = reader(stream, filename)
        # convert() changes a transparent colour, and warns of some.
        if "transparency" in header.info or getattr(header, "is_animated", False):
            return None
        source.size, source.mode, kind = header.size, header.mode, type(header)
        source.is_jpeg = isinstance(header, JpegImageFile) and header.mode in ("RGB", "L")
    trace.opened(source, is_for_pillow=True)
    if filename:  # Then Image.open has opened the file, and leaves it to the image.
        stream.close()
    return LazyImage.of_file(source, kind, filename)


def step(describe: Callable[..., steps.Steps | None], keeps_info: bool = True) -> Function:
    """What a Rule does for a function that takes an image first."""

    def act(trace: Trace, image: Any, /, *arguments: Any, **options: Any) -> Any:
        result = after(image, describe, *arguments, **options)
        if result and not keeps_info:
            result.info = {}
        return result or NotImplemented

    return act


def _for_enhancer(kind: Adjustment, keeps_info: bool, name: str) -> Rule:
    """An enhancer blends its image with what a factor of 0 would give, which is recorded first."""
    at_zero = step(lambda image: steps.adjust(image, kind), keeps_info)

    def act(trace: Trace, image: Any) -> Any:
        if (degenerate := at_zero(trace, image)) is NotImplemented:
            return NotImplemented
        enhancer = object.__new__(vars(ImageEnhance)[name])
        enhancer.image, enhancer.degenerate = image, degenerate
        return enhancer

    return Rule(act, _ENHANCING, (LazyImage,), calls_others=True)


def _blend(trace: Trace, degenerate: Any, image: Any, factor: Any) -> Any:
    if not is_lazy(image):
        return NotImplemented
    (source, done), (other, at_zero) = origin_of(image), origin_of(degenerate)
    last = at_zero[-1] if source is other and at_zero[:-1] == done != at_zero else None
    if not isinstance(last, Adjust) or last.amount != 0 or image.mode != degenerate.mode:
        return NotImplemented
    if last.adjustment not in _BLENDED:
        return NotImplemented
    result = after(image, steps.adjust, last.adjustment, factor)
    if result and "info" in vars(degenerate):
        result.info = degenerate.info.copy()
    return result or NotImplemented


def _enhanced_in_turn() -> Image.Image:
    image = ImageEnhance.Sharpness(self_check.image()).enhance(1.7)
    image = ImageEnhance.Contrast(ImageEnhance.Color(image).enhance(0.6)).enhance(1.3)
    return ImageEnhance.Brightness(image).enhance(0.8)


def _of_image(describe: Callable[..., Any], call: Callable[[Any], Any], info: bool = True) -> Rule:
    return Rule(step(describe, info), Check(lambda: call(self_check.image())), (LazyImage,))


def _adjusting(kind: Adjustment) -> Callable[..., Any]:
    return lambda image: steps.adjust(image, kind)


def _solarize(image: Any, threshold: Any = 128) -> steps.Steps | None:
    return steps.adjust(image, Adjustment.SOLARIZE, threshold)


def _posterize(image: Any, bits: Any) -> steps.Steps | None:
    return steps.adjust(image, Adjustment.POSTERIZE, bits, 1, 8) if type(bits) is int else None


def _load_image(trace: Trace, fn: Any, mode: Any = None) -> Any:
    """fastai's own goes by way of Pillow's core, to leave the file behind."""
    image = guard.call_watched(Image.open, fn)
    return image.convert(mode) if mode else image.copy()


def _crop_pad(
    trace: Trace,
    image: Any,
    sz: Any,
    tl: Any,
    orig_sz: Any,
    pad_mode: str = "zeros",
    *,
    resize_mode: Any,
    resize_to: Any,
) -> Any:
    """fastai's, whose arithmetic on tuples takes longer than the engine does for the pixels."""
    sides = *tl, *sz, *orig_sz
    if {*map(type, sides)} != {int} or len(sides) != 6:
        return NotImplemented
    left, top, width, height, most_x, most_y = sides
    right, bottom = left + width, top + height
    image = image.crop((max(left, 0), max(top, 0), min(right, most_x), min(bottom, most_y)))
    if any(border := [max(x, 0) for x in (-left, -top, right - most_x, bottom - most_y)]):
        augment = sys.modules["fastai.vision.augment"]
        pad = sys.modules["torchvision.transforms.functional"]
        if augment.tvpad is not pad.pad:
            return NotImplemented
        image = pad.pad(image, border, padding_mode=augment._pad_modes[pad_mode])
    return image if resize_to is None else image.resize(tuple(resize_to), resize_mode)


def _fastai() -> Any:
    return sys.modules["fastai.vision.core"]


_BLENDED = {
    Adjustment.BRIGHTNESS: ("Brightness", False),
    Adjustment.CONTRAST: ("Contrast", False),
    Adjustment.SATURATION: ("Color", True),
    Adjustment.SHARPNESS: ("Sharpness", True),
}
_ENHANCING = Check(_enhanced_in_turn)
_OPS = "PIL.ImageOps"
_RULES: dict[tuple[str, str], Wrap] = {
    **{
        ("PIL.ImageEnhance", name): _for_enhancer(kind, keeps_info, name)
        for kind, (name, keeps_info) in _BLENDED.items()
    },
    ("PIL.Image", "blend"): Rule(_blend, _ENHANCING, (LazyImage,)),
    (_OPS, "expand"): _of_image(
        steps.expand, lambda x: ImageOps.expand(x, (1, 2), (3, 4, 5)), False
    ),
    (_OPS, "invert"): _of_image(_adjusting(Adjustment.INVERT), lambda x: ImageOps.invert(x)),
    (_OPS, "equalize"): _of_image(_adjusting(Adjustment.EQUALIZE), lambda x: ImageOps.equalize(x)),
    (_OPS, "autocontrast"): _of_image(
        _adjusting(Adjustment.AUTOCONTRAST), lambda x: ImageOps.autocontrast(x)
    ),
    (_OPS, "solarize"): _of_image(_solarize, lambda x: ImageOps.solarize(x, 100)),
    (_OPS, "posterize"): _of_image(_posterize, lambda x: ImageOps.posterize(x, 3)),
    ("PIL.Image", "Image._do_crop_pad"): Rule(
        _crop_pad,
        Check(lambda: self_check.image().crop_pad((90, 120), (4, -9), pad_mode="reflection")),
        (LazyImage,),
    ),
}
# fastai calls these from within their own module.
_OF_FASTAI: dict[tuple[str, str], Wrap] = {
    ("fastai.vision.core", "load_image"): Rule(
        _load_image, Check(lambda: _fastai().load_image(io.BytesIO(self_check.contents("JPEG"))))
    ),
    ("fastai.vision.core", "image2tensor"): Rule(
        functools.partial(transforms.to_tensor, False),
        Check(lambda: _fastai().image2tensor(self_check.image())),
        (LazyImage,),
    ),
}


def find() -> Iterator[Hook]:
    Image.init()
    yield from (Hook(Image.OPEN, x, _for_reader) for x in _FORMATS if x in Image.OPEN)
    yield from hooks_at(_RULES)
    yield from hooks_at(_OF_FASTAI, is_global=True)
