"""Batched nvJPEG, through TorchCodec or a torchvision that has not yet deprecated its own."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from fastload._engines.gpu.decoders.jpeg import Decoded
from fastload._runtime.versions import installed_version, release


def installed() -> str | None:
    """The library that would decode."""
    if release(installed_version("torchcodec")) >= (0, 16):
        return "TorchCodec"
    return "torchvision" if (0, 20) <= release(installed_version("torchvision")) < (0, 29) else None


def _decode_function(library: str, device: torch.device) -> Callable[..., list[torch.Tensor]]:
    if library == "TorchCodec":
        from torchcodec.decoders import decode_jpeg

        return lambda files: decode_jpeg(files, mode="RGB", device=device)
    from torchvision import io

    return lambda files: io.decode_jpeg(files, io.ImageReadMode.RGB, device)


class NvjpegLibrary:
    name = "nvjpeg"
    ignores_streams = True

    def __init__(self, device: torch.device) -> None:
        library = installed()
        assert library
        self.title = f"nvJPEG ({library})" if device.type == "cuda" else f"{library} on the CPU"
        self._decode = _decode_function(library, device)

    def decode(self, files: list[NDArray[np.uint8]]) -> Decoded:
        images = self._decode([torch.from_numpy(file) for file in files])
        shapes = np.array([image.shape for image in images], np.int32)
        if shapes.shape != (len(files), 3) or (shapes[:, 0] != 3).any():
            raise RuntimeError("the decoder did not give an RGB image for each file")
        addresses = np.array([image.data_ptr() for image in images], np.int64)
        strides = np.array([image.stride() for image in images])[:, [1, 2, 0]]
        return Decoded(addresses, strides, shapes[:, 1:], images)
