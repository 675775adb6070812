"""aug_transforms on the kernels. fastai builds the transforms, and a class goes in front."""

import contextlib
import copy
import copyreg
import functools
import inspect
import types
from typing import Any, NamedTuple

import numpy as np
import torch
from fastai.torch_core import TensorImage, TensorMask
from fastai.vision import augment
from fasttransform import retain_type
from torch.nn import functional

from fastload._engines.gpu import batches
from fastload._engines.gpu.batches import Floats
from fastload._integrations.fastai.augment.batch_draws import CORNERS, Draws, Unknown
from fastload._ir.operations import BorderMode, Filter, Size

_FILTERS = {"bilinear": Filter.BILINEAR, "nearest": Filter.NEAREST_EXACT}
_BORDERS = {"zeros": BorderMode.CONSTANT, "border": BorderMode.EDGE}


def aug_transforms(*args: Any, **kwargs: Any) -> list[Any]:
    """fastai's aug_transforms, with one kernel launch for each transform and no synchronisation.

    A batch with points or boxes, and one that is not on a GPU, goes through fastai's code.
    The transforms are pickled as fastai's own, so an export does not need fastload.
    """
    return [_on_kernels(transform) for transform in augment.aug_transforms(*args, **kwargs)]


aug_transforms.__signature__ = inspect.signature(augment.aug_transforms)  # type: ignore[attr-defined]


def _on_kernels(transform: Any) -> Any:
    stock: Any = type(transform)
    rule = next((rule for base, rule in _RULES.items() if isinstance(transform, base)), None)
    if rule is None or stock.__module__ != augment.__name__:
        return transform
    result: Any = object.__new__(_fast_class(stock, rule))  # One of xtra_tfms is the caller's own.
    vars(result).update(vars(transform))
    return result


@functools.cache
def _fast_class(stock: type, rule: Any) -> type:
    own = {"_stock": stock, "_rule": staticmethod(rule), "__module__": __name__}
    return types.new_class(stock.__name__, (_OnKernels, stock), None, lambda x: x.update(own))


class _Layer(NamedTuple):
    """A batch of images or of masks. All layers of a batch are moved alike."""

    pixels: torch.Tensor
    is_mask: bool

    def suits_kernels(self) -> bool:
        if not self.is_mask:
            return batches.can_take(self.pixels)
        return self.pixels.ndim in (3, 4) and batches.can_take(
            self._as_images(self.pixels[:1, ..., :1])
        )

    @staticmethod
    def _as_images(masks: torch.Tensor) -> torch.Tensor:
        return (masks[:, None] if masks.ndim == 3 else masks).float()

    def resampled(self, transform: Any, matrices: Floats, size: Size, *border: Any) -> torch.Tensor:
        if not self.is_mask:
            return _resampled(self.pixels, matrices, size, transform.mode, *border)
        masks = _resampled(
            self._as_images(self.pixels), matrices, size, transform.mode_mask, *border
        )
        return (masks[:, 0] if self.pixels.ndim == 3 else masks).long()


def _retyped(new: torch.Tensor, old: Any) -> Any:
    return retain_type((TensorMask if isinstance(old, TensorMask) else TensorImage)(new), old)


class _OnKernels:
    _stock: Any
    _rule: Any

    def __call__(self, batch: Any, split_idx: int | None = None, **kwargs: Any) -> Any:
        fields = batch if type(batch) is tuple and batch else (batch,)
        moved: list[Any] = [x for x in fields if isinstance(x, (*augment.TensorTypes, tuple))]
        is_known = all(isinstance(x, TensorImage | TensorMask) for x in moved)
        if isinstance(fields[0], TensorImage) and is_known and "before_call" not in vars(self):
            with torch._C.DisableTorchFunctionSubclass():
                layers = [
                    _Layer(x.as_subclass(torch.Tensor), isinstance(x, TensorMask)) for x in moved
                ]
            with contextlib.suppress(Unknown):
                if all(layer.suits_kernels() for layer in layers):
                    made = zip(moved, self._rule(self, layers, split_idx), strict=True)
                    results = {id(old): _retyped(new, old) for old, new in made}
                    fields = tuple(results.get(id(x), x) for x in fields)
                    return fields if type(batch) is tuple else fields[0]
        return self._stock.__call__(self, batch, split_idx=split_idx, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return copyreg._reconstructor, (self._stock, object, None), vars(self)  # type: ignore[attr-defined]

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        result = memo[id(self)] = object.__new__(type(self))
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result


def _warped(transform: Any, layers: list[_Layer], split_idx: int | None) -> list[torch.Tensor]:
    count, _, height, width = layers[0].pixels.shape
    draws = Draws(count)
    matrices = draws.identity() if split_idx else draws.matrices(transform, height, width)
    size = (transform.size,) * 2 if isinstance(transform.size, int) else transform.size
    sizes: list[Any] = [tuple(size or x.pixels.shape[-2:]) for x in layers]
    border = transform.pad_mode, bool(transform.align_corners)
    return [
        x.resampled(transform, matrices, y, *border) for x, y in zip(layers, sizes, strict=True)
    ]


def _cropped(transform: Any, layers: list[_Layer], split_idx: int | None) -> list[torch.Tensor]:
    if transform.size is None:
        raise Unknown
    transform.before_call(layers[0].pixels, split_idx)  # It draws one box, on the host.
    (top, left), (height, width) = transform.tl, transform.cp_size
    boxes = [_Layer(x[..., top : top + height, left : left + width], y) for x, y in layers]
    matrices = np.tile(np.eye(3), (len(layers[0].pixels), 1, 1))
    return [
        x.resampled(transform, matrices, tuple(transform.size), "reflection", True) for x in boxes
    ]


def _relit(transform: Any, layers: list[_Layer], split_idx: int | None) -> list[torch.Tensor]:
    if transform.split_idx not in (None, split_idx):
        return [layer.pixels for layer in layers]
    lighting = Draws(len(layers[0].pixels)).lighting(transform)
    return [x if is_mask else batches.relight(x, *lighting) for x, is_mask in layers]


_RULES = {
    augment.AffineCoordTfm: _warped,
    augment.RandomResizedCropGPU: _cropped,
    augment.LightingTfm: _relit,
}


def _resampled(
    images: torch.Tensor, matrices: Floats, size: Size, mode: str, padding: str, aligned: bool
) -> torch.Tensor:
    reflection = BorderMode.REFLECT if aligned else BorderMode.SYMMETRIC
    border = reflection if padding == "reflection" else _BORDERS.get(padding)
    if mode not in _FILTERS or border is None or min(*size, *images.shape[2:]) < 2:
        raise Unknown
    # For a large reduction fastai averages first. It asks the GPU how far the grid reaches, and
    # the grid's corners tell that too.
    reduction = min(images.shape[2] / size[0], images.shape[3] / size[1]) / 2
    if mode == "bilinear" and reduction > 1:
        reach = np.ones(2) if aligned else 1 - 1 / np.array(size[::-1])
        corners = matrices @ np.append(CORNERS * reach, np.ones((4, 1)), axis=1).T
        if reduction > 2 / np.ptp(corners[:, :2] / corners[:, 2:]):
            images = functional.interpolate(
                images, scale_factor=1 / reduction, mode="area", recompute_scale_factor=True
            )
    to_input = _to_pixels(images.shape[2], images.shape[3], aligned)
    matrices = to_input @ matrices @ np.linalg.inv(_to_pixels(*size, aligned))
    return batches.warp(images, matrices, size, _FILTERS[mode], border)


def _to_pixels(height: int, width: int, aligned: bool) -> Floats:
    """From -1 and 1, which are the centres of the outermost pixels if `aligned`."""
    x, y = (width - aligned) / 2, (height - aligned) / 2
    return np.array([[x, 0, width / 2], [0, y, height / 2], [0, 0, 1]])
