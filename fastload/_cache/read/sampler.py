"""BlockShuffleSampler."""

from collections.abc import Iterator, Sized
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch.utils.data import DistributedSampler


class BlockShuffleSampler(DistributedSampler[int]):
    """A shuffle for a cache larger than memory, which lets it be read in long runs.

    Neighbouring samples form blocks. The blocks are shuffled and dealt to the ranks, and each
    block's samples are scattered over a sliding window, so only the window needs to fit in memory.
    With no more blocks than that, it is a full shuffle.

    In one process, each pass has a new order. With several, call `set_epoch`, as for the
    DistributedSampler that this is.

    Args:
        block_size: The samples in a block.
        window: The blocks that each rank mixes at a time.
        remainder: Where the ranks cannot have equal numbers: "pad" repeats a few samples, "drop"
            leaves a few out, and "keep" gives each sample exactly once, for evaluation.
    """

    def __init__(
        self,
        dataset: Sized,
        *,
        block_size: int = 32,
        window: int = 1024,
        num_replicas: int | None = None,
        rank: int | None = None,
        seed: int = 0,
        remainder: str = "pad",
    ) -> None:
        for name, value in (("block_size", block_size), ("window", window)):
            if not isinstance(value, Integral) or value < 1:
                raise ValueError(f"{name}={value!r} is not valid. Use a number from 1 up.")
        if remainder not in ("pad", "drop", "keep"):
            raise ValueError(f"remainder={remainder!r} is not valid. Use 'pad', 'drop' or 'keep'.")
        if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
            num_replicas = 1 if num_replicas is None else num_replicas
            rank = 0 if rank is None and num_replicas == 1 else rank
        data: Any = dataset
        super().__init__(data, num_replicas, rank, seed=seed, drop_last=remainder == "drop")
        self.block_size = block_size
        self.window = window
        self.remainder = remainder
        self._length = len(dataset)
        # One rank's extra pass must not put it out of step.
        self._advances = self.num_replicas == 1

    def set_epoch(self, epoch: int) -> None:
        self.epoch, self._advances = epoch, False

    def _share(self) -> range:
        """This rank's positions in the sequence of shuffled blocks."""
        total = self._length if self.remainder == "keep" else self.total_size
        start, stop = (total * rank // self.num_replicas for rank in (self.rank, self.rank + 1))
        return range(start, stop)

    def __len__(self) -> int:
        return len(self._share())

    def __iter__(self) -> Iterator[int]:
        entropy = [self.seed % 2**64, self.epoch]
        self.epoch += self._advances
        share, size = self._share(), self.block_size
        if not share:
            return
        blocks = np.random.default_rng(entropy).permutation(-(-self._length // size))
        indices = (blocks[:, None] * size + np.arange(size)).ravel()
        mine = indices[indices < self._length].take(np.arange(share.start, share.stop), mode="wrap")
        # The window wraps around, so that the first batches are as well mixed as any.
        reach = min(self.window * size, len(mine))
        delays = np.random.default_rng([*entropy, self.rank + 1]).random(len(mine)) * reach
        order = np.argsort((np.arange(len(mine)) + delays) % len(mine), kind="stable")
        for start in range(0, len(order), 1 << 16):
            yield from mine[order[start : start + (1 << 16)]].tolist()
