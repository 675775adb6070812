"""The kernels on a batch of float32 images that is on the GPU already. Each call is one launch."""

import contextlib
import functools

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from fastload import _core
from fastload._engines.gpu import launcher
from fastload._engines.gpu.passes import Launch, PassKind
from fastload._ir.operations import Backend, BorderMode, Filter, Size
from fastload._runtime.warning_log import warn

Floats = NDArray[np.float64]

_UNCHANGED = np.array([1, 1, 1, 0, 0, 0], np.float32)  # Scales and biases.


def can_take(images: torch.Tensor) -> bool:
    is_plain = images.dtype == torch.float32 and not images.requires_grad and images.numel() > 0
    return is_plain and images.ndim == 4 and images.shape[1] in (1, 3) and _works(images.device)


def warp(
    images: torch.Tensor, matrices: Floats, size: Size, filter: Filter, border: BorderMode
) -> torch.Tensor:
    """As grid_sample(). Each matrix leads from the output to the input, in pixels from a corner."""
    passes = _passes(images, size)
    passes["matrix"] = matrices.reshape(-1, 9)
    passes["mode"], passes["border"] = filter, border
    return _run(PassKind.WARP, passes, images, size)


def relight(images: torch.Tensor, factors: Floats, shifts: Floats) -> torch.Tensor:
    """sigmoid(logit(images) * factor + shift)."""
    size = images.shape[2], images.shape[3]
    passes = _passes(images, size)
    passes["amount"], passes["fill"][:, 0] = factors, shifts
    return _run(PassKind.RELIGHT, passes, images, size)


def _passes(images: torch.Tensor, size: Size) -> NDArray[np.void]:
    count, channels, *source_size = images.shape
    image, channel, vertical, horizontal = images.stride()
    passes = np.zeros(count, _core.PASS)
    passes["source"], passes["source_size"] = np.arange(count) * image, source_size
    passes["source_strides"] = vertical, horizontal, channel if channels == 3 else 0
    passes["target"], passes["target_size"] = np.arange(count) * channels * size[0] * size[1], size
    passes["target_strides"] = size[1], 1, size[0] * size[1]
    passes["floats"], passes["backend"], passes["extras"] = True, Backend.FLOATS, -1
    return passes


def _run(
    kind: PassKind, passes: NDArray[np.void], images: torch.Tensor, size: Size
) -> torch.Tensor:
    table = torch.from_numpy(np.concatenate([_UNCHANGED.view(np.int32), passes.view(np.int32)]))
    with torch.cuda.device(images.device) if images.is_cuda else contextlib.nullcontext():
        if images.is_cuda:
            table = table.pin_memory().to(images.device, non_blocking=True)
        out = images.new_empty((*images.shape[:2], *size))
        launch = Launch(kind, len(_UNCHANGED), len(passes), size[0] * size[1], False)
        launcher.launch([launch], launcher.KernelMemory(table, images, out, out))
    return out


@functools.cache
def _works(device: torch.device) -> bool:
    """The self-check, which is the only time that the host waits."""
    try:
        if launcher.obstacle(device):
            return False
        images = (
            torch.linspace(0, 99, 2 * 3 * 20 * 30, device=device).sin().abs().view(2, 3, 20, 30)
        )
        halving = np.tile(np.diag([2.0, 2.0, 1.0]), (2, 1, 1))
        halved = warp(images, halving, (10, 15), Filter.BILINEAR, BorderMode.SYMMETRIC)
        result = relight(halved, np.full(2, 1.5), np.full(2, 0.3))
        expected = (functional.avg_pool2d(images, 2).logit() * 1.5 + 0.3).sigmoid()
        torch.testing.assert_close(result, expected, rtol=0, atol=1e-3)
    except Exception as error:
        cause = " ".join(str(error).split())[:300]
        warn(f"Using fastai's own aug_transforms: the kernels failed their self-check. {cause}")
        return False
    return True
