"""DALI as a decoder alone, for the compiled transforms that its own operators cannot follow."""

import numpy as np
import torch
from numpy.typing import NDArray

from fastload._engines.gpu.dali_graph import DecodingGraph
from fastload._engines.gpu.dali_runner import Runner
from fastload._engines.gpu.decoders.jpeg import Decoded, Pairs


class DaliLibrary:
    name = "dali"
    takes_windows = True

    def __init__(self, device: torch.device, threads: int, batch_size: int) -> None:
        self.title = "DALI" if device.type == "cuda" else "DALI on the CPU"
        self._runner = Runner(DecodingGraph(), device, threads, batch_size)

    def decode(self, files: list[NDArray[np.uint8]], corners: Pairs, sizes: Pairs) -> Decoded:
        memory, shapes = self._runner.run(files, {"window_at": corners, "window_size": sizes})
        lengths = shapes.prod(axis=1, dtype=np.int64)
        addresses = memory.data_ptr() + np.cumsum(lengths) - lengths
        strides = np.tile([3, 3, 1], (len(files), 1))
        strides[:, 0] *= shapes[:, 1]
        return Decoded(addresses, strides, corners, shapes[:, :2], memory)
