"""The iterator of the native path."""

from typing import Any

from torch.utils.data.dataloader import _BaseDataLoaderIter

from fastload._engines.cores import rank_and_world
from fastload._iteration import seeds
from fastload._iteration.batches import BatchMaker
from fastload._iteration.prefetch import Prefetcher
from fastload._iteration.skipping import Skipper
from fastload._iteration.tensors import TensorBatchMaker
from fastload._notices import Notices
from fastload._route import Images, Route


class NativeIterator(_BaseDataLoaderIter):
    """torch's base class opens the sampler and draws the base seed, as it does for its own."""

    def __init__(self, loader: Any, route: Route, notices: Notices) -> None:
        super().__init__(loader)
        self._notices = notices
        self._epoch = 0
        self._begin(loader, route)

    def restart(self, loader: Any, route: Route) -> None:
        """The next epoch under persistent_workers, which keeps the base seed."""
        self._prefetcher.close()
        self._epoch += 1
        self._begin(loader, route)

    def _begin(self, loader: Any, route: Route) -> None:
        assert route.native
        ahead = 0
        if loader.num_workers > 0:
            super()._reset(loader)  # With workers, torch opens the sampler a second time.
            ahead = loader.num_workers * (loader.prefetch_factor or 2)
        # Many scripts give all ranks one seed, and their augmentations must still differ.
        key = seeds.derive(int(self._base_seed), self._epoch, rank_and_world()[0])
        self._maker: Any
        if isinstance(route.native, Images):
            self._maker = BatchMaker(loader, route.native, route.placement, self._notices, key)
        else:
            self._maker = TensorBatchMaker(loader, route.native, route.placement, route.buffers)
        skips = route.skips_errors and isinstance(route.native, Images)
        self._skipper = Skipper(self._notices) if skips else None
        self._prefetcher = Prefetcher(
            self._sampler_iter, self._auto_collation, self._maker.start, route.threads, ahead
        )

    def _next_data(self) -> Any:
        if self._skipper:
            return self._skipper.next(
                lambda: self._maker.attempt(self._prefetcher.next(self._timeout))
            )
        return self._maker.finish(self._prefetcher.next(self._timeout))
