"""A PIL image that records what is done to it, and becomes real when its pixels are needed."""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeGuard

from PIL import Image, ImageFilter

from fastload._ir import operations as ops
from fastload._ir.compiled_transform import CompiledTransform
from fastload._runtime.bytecode import discards_result
from fastload._tracing import self_check
from fastload._tracing.guard import Kind, call_watched, unwatched
from fastload._tracing.outputs import Output
from fastload._tracing.pillow import steps as pillow_steps
from fastload._tracing.pillow.steps import Steps
from fastload._tracing.proxy_meta import proxy_class, real_class
from fastload._tracing.self_check import Check
from fastload._tracing.source import ImageSource
from fastload._tracing.trace import active, fail, register, render_now, suspended

MODES = ("RGB", "L")  # Those that the engines make.
LAZY_MODES = (*MODES, "P")  # A palette image is made as a grey one, of its indices.
_AS_THEY_ARE = {mode: CompiledTransform((), None, len(mode)) for mode in LAZY_MODES}
_SAME_GREY_BY_WAY_OF_RGB = ("RGB", "RGBA", "P", "LA")
_OF_EVERY_IMAGE = ("info", "palette", "readonly", "pyaccess")
_JPEG_HEADER = {
    *("_getexif", "_getmp", "app", "applist", "bits", "layer", "layers", "quantization"),
    *("get_format_mimetype", "custom_mimetype"),
}
_set_class = vars(object)["__class__"].__set__


# Pillow's own code for these does nothing but call the methods that a lazy image has.
_BUILT_ON_OTHERS = ("rotate", "getbands")
# A file does these in its own way as long as it has not been decoded.
_BEFORE_DECODING = (
    *("draft", "thumbnail", "verify", "seek", "tell", "get_child_images", "putpalette", "getxmp"),
    "getexif",
)


class Lender(Protocol):
    """An array whose memory the image would share."""

    def shared_array(self) -> Any | None: ...


def _resized_in_turn(image: Image.Image) -> Image.Image:
    for size, resample in ((70, 110), 1), ((90, 60), 3), ((41, 75), 2), ((50, 33), 0):
        image = image.resize(size, resample)
    return image


def _warped_in_turn(image: Image.Image) -> Image.Image:
    for resample in 0, 2, 3:
        matrix = 0.9, 0.2, -3.3, -0.1, 1.1, 4.6
        image = image.transform(
            (90, 80), Image.Transform.AFFINE, matrix, resample, fillcolor=(9, 90, 200)
        )
    return image


def _looked_up_in_turn(image: Image.Image) -> Image.Image:
    table = [level * level % 251 for level in range(768)]
    return image.point(table).convert("L").point(table[:256])


_CONVERSIONS = Check(lambda: self_check.image().copy().convert("L").convert("RGB").crop())
_CHECKS = {
    "crop": Check(lambda: self_check.image().crop((-3, 7.5, 60, 101))),
    "resize": Check(lambda: _resized_in_turn(self_check.image())),
    "transpose": Check(lambda: functools.reduce(_transposed, range(7), self_check.image())),
    "transform": Check(lambda: _warped_in_turn(self_check.image())),
    "filter": Check(lambda: self_check.image().filter(ImageFilter.GaussianBlur(1.7))),
    "point": Check(lambda: _looked_up_in_turn(self_check.image())),
}


def _transposed(image: Image.Image, method: Any) -> Image.Image:
    return image.transpose(method).crop((1, 2, *image.size))


def _lazily(name: str) -> Callable[..., Any]:
    describe, check = getattr(pillow_steps, name), _CHECKS[name]

    @functools.wraps(getattr(Image.Image, name))
    def method(self: "LazyImage", *arguments: Any, **options: Any) -> Any:
        is_header = name == "transform" and is_lazy(self) and self._lazy.is_only_a_header
        done = after(self, describe, *arguments, **options) if check.passes() else None
        if done and is_header and "info" not in vars(done):  # Pillow copies it before it decodes.
            done.info = self._lazy.source.opened().info
        return done or call_watched(getattr(materialized(self), name), *arguments, **options)

    return unwatched(method)


def _really(name: str) -> Callable[..., Any]:
    @functools.wraps(getattr(Image.Image, name))
    def method(self: "LazyImage", *arguments: Any, **options: Any) -> Any:
        real = materialized(self, loads=name not in _BEFORE_DECODING)
        return getattr(real, name)(*arguments, **options)

    return method


class _State:
    __slots__ = ("conversions", "is_loaded", "lender", "opened_as", "source", "steps")

    def __init__(
        self,
        source: ImageSource,
        steps: tuple[ops.Operation, ...],
        conversions: tuple[str, ...] | None,
        opened_as: type[Any] | None,
    ) -> None:
        self.source = source
        self.steps = steps
        # The modes that it has been through, for Pillow to repeat. None if more was done to it.
        self.conversions = conversions
        self.opened_as = opened_as  # The class of the file, unless it is derived from one.
        self.is_loaded = False  # Whether Pillow would have decoded it by now.
        self.lender: Lender | None = None

    @property
    def is_only_a_header(self) -> bool:
        """Whether decoding may add to its `info`."""
        return bool(self.opened_as) and not (self.is_loaded or self.source.is_jpeg)


class LazyImage(Image.Image):
    """It knows its size and its mode. Any use that it cannot record materializes it.

    An image of one channel may be a mask, so only what the engine does exactly is recorded for it.
    """

    _proxy_kind = Kind.IMAGE
    _lazy: _State
    _kind: type[Any]  # The class that the real image has.

    @classmethod
    def of_file(cls, source: ImageSource, kind: type[Any], filename: Any) -> "LazyImage":
        image = _new(_State(source, (), (), kind), source.size, source.mode)
        own = vars(image)
        own["filename"], own["format"] = filename, kind.format
        own["format_description"] = kind.format_description
        return image

    @classmethod
    def of_output(cls, output: Output, info: Any = ()) -> "LazyImage":
        """Of bytes."""
        state = _State(output.source, output.then((), output.size).steps, None, None)
        image = _new(state, output.size[::-1], "RGB" if output.compiled.channels == 3 else "L")
        image.info = dict(info)
        return image

    @property
    def __class__(self) -> type[Any]:
        """What isinstance() goes by."""
        return self._kind

    @__class__.setter
    def __class__(self, kind: Any) -> None:
        kind = real_class(kind)
        if not self._lazy.opened_as and _only_names_it(kind):
            _set_class(self, proxy_class(LazyImage, kind, True))
        else:
            _set_class(materialized(self), kind)

    @property
    def readonly(self) -> Any:
        return materialized(self, loads=False).readonly

    @readonly.setter
    def readonly(self, value: Any) -> None:
        materialized(self, loads=False).readonly = value

    @property
    def im(self) -> Any:
        return materialized(self).im

    @im.setter
    def im(self, core: Any) -> None:
        materialized(self).im = core

    def __getattr__(self, name: str) -> Any:
        if (state := vars(self).get("_lazy")) is None:  # A real image was given a lazy one's class.
            _set_class(self, self._kind)
            return getattr(self, name)
        if name.startswith("__") or (name == "tag_v2" and state.source.is_jpeg):  # For getexif().
            raise AttributeError(name)
        if state.source.is_jpeg and (name == "info" or (state.opened_as and name in _JPEG_HEADER)):
            return vars(self).setdefault(name, getattr(state.source.opened(), name))
        if not (state.opened_as or name.startswith("_") or name in _OF_EVERY_IMAGE):
            raise AttributeError(f"{self._kind.__name__!r} object has no attribute {name!r}")
        return getattr(materialized(self, loads=name == "_im"), name)

    crop, resize, transpose = _lazily("crop"), _lazily("resize"), _lazily("transpose")
    transform, filter, point = _lazily("transform"), _lazily("filter"), _lazily("point")

    @unwatched
    def convert(self, mode: str | None = None, *arguments: Any, **options: Any) -> Image.Image:
        own = self.mode
        is_known = mode == "RGB" or (mode == "L" and own in (*_SAME_GREY_BY_WAY_OF_RGB, "L"))
        is_known = is_known and is_lazy(self) and not (arguments or options)
        # A palette image's steps have been recorded on its indices.
        if not (mode and is_known and _CONVERSIONS.passes()) or (own == "P" and self._lazy.steps):
            return materialized(self).convert(mode, *arguments, **options)
        steps = self._lazy.steps
        steps = (*steps, ops.TO_GREY) if mode == "L" != own else steps
        return _derived(self, steps, self.size, mode, only_converts=True)

    @unwatched
    def copy(self) -> Image.Image:
        if self.mode in LAZY_MODES and is_lazy(self) and _CONVERSIONS.passes():
            return _derived(self, self._lazy.steps, self.size, self.mode, only_converts=True)
        return materialized(self).copy()

    def load(self) -> Any:
        """Code that ignores the result wants only to know that the file decodes."""
        if is_lazy(self) and self._lazy.source.is_sure and discards_result(sys._getframe(1)):
            self._lazy.is_loaded = True
            return None
        return materialized(self).load()

    def getexif(self) -> Image.Exif:
        own = vars(self)
        source = self._lazy.source if is_lazy(self) else None
        # Hugging Face's datasets ask every image, and for that Pillow would decode a PNG.
        if source and "info" not in own and source.lacks_exif():
            own["_exif"] = Image.Exif() if own["_exif"] is None else own["_exif"]
            return own["_exif"]  # type: ignore[no-any-return]
        if source and source.is_jpeg:
            return Image.Image.getexif(self)
        return materialized(self, loads=False).getexif()

    def close(self) -> None:
        if not is_lazy(self):
            return self.close()
        own, closed = vars(self), Image.Image()
        closed.close()
        own.update({**vars(closed), **own})
        _set_class(self, Image.Image if own.pop("_lazy").opened_as else self._kind)

    def __exit__(self, *exception: object) -> None:
        """`with` looks this up at its start, so the image may be real by now."""
        if is_lazy(self) and (self._lazy.is_loaded or not vars(self).get("filename")):
            return
        materialized(self, loads=False).__exit__(*exception)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return materialized(self).__reduce_ex__(protocol)

    def _materialize(self) -> None:
        materialized(self, loads=False)


for _name, _member in [*vars(Image.Image).items()]:
    is_pillows = inspect.isfunction(_member) and _member.__module__ == Image.__name__
    if is_pillows and _name[0] != "_" and _name not in (*vars(LazyImage), *_BUILT_ON_OTHERS):
        setattr(LazyImage, _name, _really(_name))


def is_lazy(value: Any) -> TypeGuard[LazyImage]:
    return issubclass(type(value), LazyImage)


def _new(state: _State, size: tuple[int, int], mode: str) -> LazyImage:
    kind: Any = state.opened_as or Image.Image
    image: LazyImage = object.__new__(proxy_class(LazyImage, kind, False))
    # Pillow before 10.1 keeps the mode under its public name.
    vars(image).update(_lazy=state, _size=size, _mode=mode, mode=mode, _exif=None)
    register(image)
    return image


@functools.cache
def _only_names_it(kind: Any) -> bool:
    """Whether a subclass of images, such as fastai's, leaves all that Pillow does as it is."""
    own = {name for x in kind.__mro__ if x not in Image.Image.__mro__ for name in vars(x)}
    harmless = {"__module__", "__doc__", "__repr__", "__firstlineno__", "__static_attributes__"}
    return issubclass(kind, Image.Image) and not (own - harmless) & {*dir(Image.Image)} - {"show"}


def origin_of(image: Image.Image) -> tuple[ImageSource, tuple[ops.Operation, ...]]:
    """What an engine needs to make a grey or RGB image, be it lazy or real, or a lazy palette."""
    if not is_lazy(image):
        return ImageSource.of_image(image), ()
    state = image._lazy
    return state.source, state.steps or ((ops.INDICES,) if image.mode == "P" else ())


def after(
    image: Any, describe: Callable[..., Steps | None], *arguments: Any, **options: Any
) -> LazyImage | None:
    """The lazy result of a step, or None if it cannot be recorded."""
    if not is_lazy(image) or (mode := image.mode) not in LAZY_MODES:
        return None
    try:
        done = describe(image, *arguments, **options)
    except TypeError:  # Pillow has its own words for the wrong arguments.
        return None
    if not done:
        return None
    (steps, size), (source, before) = done, origin_of(image)
    if mode == "P" and any(isinstance(op, ops.Adjust) for op in steps):
        return None
    may_be_mask = mode != "RGB" and not source.is_jpeg
    if may_be_mask and any(isinstance(op, ops.Blur) and op.kernel for op in steps):
        return None  # torchvision's blur rounds.
    return _derived(image, before + steps, size, mode)


def greyed(image: Any, channels: Any) -> LazyImage | None:
    """As torchvision's to_grayscale, which goes by way of NumPy for three channels."""
    if not is_lazy(image) or image.mode != "RGB" or channels != 3:
        return None
    result = _derived(image, (*image._lazy.steps, ops.TO_GREY), image.size, "RGB")
    result.info = {}
    return result


def _derived(
    image: LazyImage,
    steps: tuple[ops.Operation, ...],
    size: tuple[int, int],
    mode: str,
    only_converts: bool = False,
) -> LazyImage:
    """`steps` are all of them, from the source on."""
    state = image._lazy
    state.is_loaded = True
    is_known = only_converts and state.conversions is not None
    conversions = (*(state.conversions or ()), mode) if is_known else None
    result = _new(_State(state.source, steps, conversions, None), size, mode)
    if (info := vars(image).get("info")) is not None:
        result.info = info.copy()
    return result


def _rendered(output: Output) -> Image.Image:
    mode = "RGB" if output.compiled.channels == 3 else "L"
    return Image.frombytes(mode, output.size[::-1], render_now(output).tobytes())


def info_of(image: Image.Image) -> Any:
    """As it will be once the image is decoded, without decoding it."""
    if not is_lazy(image) or image._lazy.source.is_jpeg or "info" in vars(image):
        return image.info
    return image._lazy.source.info()


@unwatched
def materialized(image: Image.Image, loads: bool = True) -> Image.Image:
    """Makes it real in place, so that all who hold it have the same image."""
    if not is_lazy(image):
        return image
    state, own = image._lazy, vars(image)
    loads = loads or state.is_loaded or not state.opened_as
    if state.lender and (array := state.lender.shared_array()) is not None:
        if not is_lazy(image):  # The array has materialized it.
            return image
        with suspended():
            real = Image.fromarray(array)
    elif loads and (state.source.is_jpeg or state.conversions is None):
        real = _natively(image)
    else:
        real = _by_pillow(state, loads)
    for name in ("_lazy", "_size", "_mode", "mode", "_exclusive_fp"):
        own.pop(name, None)
    if own.get("_exif", 0) is None:
        del own["_exif"]
    for name in ("format", "format_description") if state.opened_as else ():
        if own[name] == getattr(real, name):  # The real one has it from its class.
            del own[name]
    own.update({**vars(real), **own})
    _set_class(image, type(real) if state.opened_as else image._kind)
    return image


def _natively(image: LazyImage) -> Image.Image:
    state = image._lazy
    source = state.source
    source.uses += 1
    # More may follow, as with several crops. A cache has a smaller copy for each.
    is_cached = getattr(active.get(), "cache", None)
    if source.uses == 2 and source.pixels is None and source.mode != "P" and not is_cached:
        whole = Output(source, (), _AS_THEY_ARE["RGB"], source.size[::-1], Image.Image)
        source.pixels = render_now(whole).tobytes()
    compiled = _AS_THEY_ARE[image.mode]
    real = _rendered(Output(source, state.steps, compiled, image.size[::-1], Image.Image))
    if state.opened_as:
        file = source.opened()
        file.im, file.tile, file.readonly, file.fp = real.im, [], 0, None
        return file  # type: ignore[no-any-return]
    real.info = dict(info_of(image))
    if image.mode == "P":
        real.putpalette(*source.opened().palette.getdata()[::-1])
    return real


def _by_pillow(state: _State, loads: bool) -> Image.Image:
    try:
        with suspended():
            real = state.source.opened()
            if loads:
                real.load()
            for mode in state.conversions or ():
                real = real.convert(mode)
    except Exception as error:
        fail(error)
    return real  # type: ignore[no-any-return]
