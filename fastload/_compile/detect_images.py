"""Tells whether a dataset has anything to do with images, without running any of its code.

A loader of text, audio or tables is left exactly as it is. A wrong yes costs only the tracing of
its first samples.
"""

import sys
from types import CodeType
from typing import Any

from fastload._compile.object_graph import IMAGE_LIBRARIES, is_within, name_of, reachable

_LIBRARIES = *IMAGE_LIBRARIES, "kornia", "fastai.vision", "fastload"
# Code for sounds and text borrows these from torchvision.
_FOR_ANYTHING = {
    *("torchvision", "transforms", "v2", "Compose", "Lambda", "Transform"),
    *("RandomApply", "RandomChoice", "RandomOrder", "RandomTransforms"),
}
_READERS = {"imread", "imdecode"}  # OpenCV's functions do not know their module.
_SUFFIXES = ".jpg", ".jpeg", ".png", ".webp"
# Their code knows of images whatever the data is, so only their objects' attributes count.
_GENERAL = sys.stdlib_module_names | {
    *("torch", "numpy", "pandas", "pyarrow", "datasets", "transformers", "webdataset", "timm"),
    *("fastai", "fastcore", "fasttransform", "plum", "accelerate", "lightning", "fsspec"),
    *("pytorch_lightning", "IPython", "matplotlib", "torchvision"),
}


def may_load_images(*roots: Any) -> bool:
    """Whether an image library, or an image's file name, can be reached from these objects."""
    return any(map(_is_clue, reachable(roots, lambda x: x.partition(".")[0] not in _GENERAL)))


def _is_clue(value: Any) -> bool:
    kind = type(value)
    if kind is str:
        return value[-5:].lower().endswith(_SUFFIXES)  # type: ignore[no-any-return]
    if kind is CodeType:
        return any(name in _READERS or is_within(name, _LIBRARIES) for name in value.co_names)
    if kind.__name__ == "TensorDataset":
        return any(x.ndim == 4 and x.shape[1] == 3 for x in getattr(value, "tensors", ()))
    # Such as Hugging Face's Image and ViTImageProcessor.
    is_image_class = issubclass(kind, type) and "Image" in value.__name__
    name = name_of(value)
    is_general = name.startswith("torchvision") and name.rpartition(".")[2] in _FOR_ANYTHING
    return is_image_class or (is_within(name, _LIBRARIES) and not is_general)
