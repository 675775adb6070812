"""DALI as a decoder alone, for the compiled transforms that its own operators cannot follow."""

import numpy as np
import torch
from numpy.typing import NDArray

from fastload._engines.gpu.dali_graph import DecodingGraph
from fastload._engines.gpu.dali_runner import Runner, where_it_decodes
from fastload._engines.gpu.decoders.jpeg import Decoded


class DaliLibrary:
    name = "dali"
    ignores_streams = False

    def __init__(self, device: torch.device, threads: int, batch_size: int) -> None:
        self._device = device
        self._runner = Runner(DecodingGraph(), device, threads, batch_size)

    @property
    def title(self) -> str:
        return where_it_decodes(self._device)

    def decode(self, files: list[NDArray[np.uint8]]) -> Decoded:
        memory, shapes = self._runner.run(files, {})
        lengths = shapes.prod(axis=1, dtype=np.int64)
        addresses = memory.data_ptr() + np.cumsum(lengths) - lengths
        strides = np.tile([3, 3, 1], (len(files), 1))
        strides[:, 0] *= shapes[:, 1]
        return Decoded(addresses, strides, shapes[:, :2], memory)
