"""Serves any of fastai's loaders by running fastai's own pipelines under the tracer."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from fastai.torch_core import set_seed
from torch.utils.data import Dataset, get_worker_info

from fastload._compile import naming
from fastload._integrations.fastai.data import compiling
from fastload._ir.errors import Unsupported
from fastload._runtime.workers import WorkerSettings


class TracedItems(Dataset[Any]):
    """The items as they are after `after_item`. None for one that is skipped."""

    def __init__(self, dl: Any, stock: type) -> None:
        """`stock` is the loader's class. Raises Unsupported."""
        compiling.require_batches_of_indices(dl, stock)
        self.d = dl  # fastai's name for it, which code in a worker may look for.
        # A change in these outdates what was learned of the dataset.
        pipelines = [
            tl.tfms for tl in getattr(dl.dataset, "tls", [dl.dataset]) if hasattr(tl, "tfms")
        ]
        self.steps = [x for y in (*pipelines, dl.after_item) for x in getattr(y, "fs", [y])]
        self.split = str(getattr(dl.dataset, "split_idx", None))

    def __len__(self) -> int:
        return int(self.d.n)

    def __getitem__(self, index: Any) -> Any:
        return self.d.do_item(index)

    def workers(self) -> WorkerSettings:
        own = vars(self.d.fake_l)
        count = own["num_workers"]
        return WorkerSettings(count, _start_worker, own["timeout"]) if count else WorkerSettings()

    def orders(self, indices: Iterable[Any]) -> Iterator[list[Any]]:
        """An empty one for each process follows, which has it give up the items that it holds."""
        rest = iter(indices)
        yield from iter(lambda: [*itertools.islice(rest, self.d.bs)], [])
        yield from ([] for _ in range(self.workers().num_workers or 1))


def _start_worker(worker: int) -> None:
    info: Any = get_worker_info()
    dl = info.dataset.d
    torch.set_num_threads(1)
    dl.num_workers, dl.offs = info.num_workers, worker
    set_seed(info.seed)
    dl.wif()


@dataclass
class Collation:
    """fastai's own. As there, later items take the place of one that is skipped."""

    dl: Any = field(compare=False)
    steps: list[Any] = field(init=False)
    waiting: list[Any] = field(default_factory=list, compare=False)

    def __post_init__(self) -> None:
        self.steps = [*getattr(self.dl.before_batch, "fs", ())]

    def __call__(self, samples: list[Any]) -> Any:
        """The number of items and their batch. None while there is none to give."""
        items, size = [*self.waiting, *(x for x in samples if x is not None)], self.dl.bs
        if not items or len(items) < size == len(samples):
            self.waiting = items
            return None
        self.waiting = items[size:]
        return [len(items[:size]), self.dl.do_batch(items[:size])]


def described(cause: Unsupported) -> Unsupported:
    """In fastai's terms, since the user has never heard of our dataset."""
    return type(cause)(str(cause).replace(naming.described(TracedItems), "its pipeline", 1))
