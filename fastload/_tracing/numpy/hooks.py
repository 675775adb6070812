"""The functions that make or take arrays."""

import functools
import importlib
import io
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from fastload._runtime.patching import Function, Hook, Wrap
from fastload._tracing import albumentations, guard, opencv, self_check
from fastload._tracing.guard import Kind
from fastload._tracing.numpy import conversions, readers
from fastload._tracing.numpy.array import LazyArray
from fastload._tracing.pillow.image import LazyImage
from fastload._tracing.rules import Rule, hooks_at
from fastload._tracing.self_check import Check

_JPEG, _PNG = b"\xff\xd8", b"\x89PNG"
_PROXIES = (LazyArray, LazyImage)


def _file_as_array(file_format: str) -> Any:
    return np.frombuffer(self_check.contents(file_format), np.uint8)


def _decoded_by_opencv() -> Any:
    return sys.modules["cv2"].imdecode(_file_as_array("JPEG"), 1)


def _decoder(name: str, file_format: str, *starts: bytes) -> Rule:
    def program() -> Any:
        data = torch.from_numpy(_file_as_array(file_format).copy())
        return getattr(sys.modules["torchvision.io"], name)(data)

    return Rule(readers.torchvision_decoder(*starts), Check(program))


def _read_by_imageio() -> Any:
    file = io.BytesIO(self_check.contents("JPEG"))
    return importlib.import_module("imageio.v3").imread(file, plugin="pillow")


def _through_numpy() -> Any:
    view = np.ascontiguousarray(np.asarray(self_check.image())[3:, ::-1, ::-1])
    return np.array(view).transpose(2, 0, 1).astype(np.float32) / 255


def _through_torch() -> Any:
    array = self_check.array()
    return torch.as_tensor(array) + torch.tensor(array, dtype=torch.int16) - torch.from_numpy(array)


def _numpys(copies: bool, order: str) -> Rule:
    return Rule(functools.partial(conversions.as_array, copies, order), _NUMPY, _PROXIES)


def _torchs(act: Function) -> Rule:
    return Rule(act, _TORCH, (LazyArray,))


_NUMPY, _TORCH, _OPENCV = Check(_through_numpy), Check(_through_torch), Check(_decoded_by_opencv)
# By the module, and the path within it.
_RULES: dict[tuple[str, str], Wrap] = {
    ("numpy", "array"): _numpys(True, "K"),
    ("numpy", "asarray"): _numpys(False, "K"),
    ("numpy", "ascontiguousarray"): _numpys(False, "C"),
    ("PIL.Image", "fromarray"): Rule(
        conversions.from_array, Check(lambda: Image.fromarray(self_check.array())), (LazyArray,)
    ),
    ("torch", "from_numpy"): _torchs(conversions.from_numpy),
    ("torch", "as_tensor"): _torchs(functools.partial(conversions.to_tensor, True)),
    ("torch", "tensor"): _torchs(functools.partial(conversions.to_tensor, False)),
    ("cv2", "imread"): Rule(readers.imread, _OPENCV),
    ("cv2", "imdecode"): Rule(readers.imdecode, _OPENCV),
    ("imageio.plugins.pillow", "PillowPlugin.read"): Rule(
        readers.imageio_read, Check(_read_by_imageio)
    ),
    ("torch", "ops.image.decode_image"): _decoder("decode_image", "JPEG", _JPEG, _PNG),
    ("torch", "ops.image.decode_jpeg"): _decoder("decode_jpeg", "JPEG", _JPEG),
    ("torch", "ops.image.decode_png"): _decoder("decode_png", "PNG", _PNG),
    ("albumentations.core.composition", "Compose.__call__"): albumentations.around_compose,
    (
        "albumentations.core.transforms_interface",
        "BasicTransform.apply_with_params",
    ): albumentations.around_apply,
}


def _for_opencv(original: Function) -> Function:
    """Materializes only this call's arrays, where the guard would materialize all that exist."""
    if type(original) is not types.BuiltinFunctionType:
        return original
    lazily, check = opencv.FUNCTIONS.get(original.__name__, (None, None))

    def function(*arguments: Any, **options: Any) -> Any:
        if lazily and check and opencv.takes_proxy(arguments) and check.passes():
            result = lazily(*arguments, **options)
            if result is not None:
                return result
        guard.materialize((arguments, options), Kind.BUFFERS)
        return original(*arguments, **options)

    return guard.unwatched(function)


def find() -> Iterator[Hook]:
    if "imageio" in sys.modules:  # It would import this within the first sample.
        importlib.import_module("imageio.plugins.pillow")
    yield from hooks_at(_RULES)
    cv2 = sys.modules.get("cv2")
    for name, value in [*vars(cv2).items()] if hasattr(cv2, "imread") else ():
        if type(value) is types.BuiltinFunctionType and ("cv2", name) not in _RULES:
            yield Hook(cv2, name, _for_opencv, passed_by=("albumentations.", "albucore."))
