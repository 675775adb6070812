"""Makes the same few batches through the stock loader and through fastload's."""

import copy
import itertools
import multiprocessing
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import data

from fastload._ir.exactness import Exactness
from fastload._loader import DataLoader
from fastload._pipeline.explanation import Explanation
from fastload._pipeline.wrapping import unwrapped
from fastload._runtime import seeds
from fastload._runtime.isolation import NoAnswer, in_a_child
from fastload._runtime.workers import StockLoader
from fastload._tools.verify.samples import Sample, samples_of

_MOST_IN_A_BATCH = 16
_SEED = 1

Batches = list[list[Sample] | Exception]


@dataclass(frozen=True)
class Runs:
    """Both loaders' batches for one seed, and how fastload made its own."""

    stock: Batches
    ours: Batches
    engine: str
    exactness: Exactness
    dtype: torch.dtype | None  # To which fastload was asked to cast the images.


def _beside(
    stock: Batches, loader: Any, run: Callable[[], Batches], dtype: torch.dtype | None
) -> Runs:
    """Runs fastload's loader, and finds out what may have changed its pixels."""
    profile = loader.explain()._profile
    ours = run()
    explanation: Explanation = loader.explain()
    # These batches may have shown that tracing does not pay. Then explain() no longer covers them.
    rounded = explanation._exactness.rounded.union(profile.rounded if profile else ())
    exactness = Exactness(rounded, explanation._exactness.lossy)
    return Runs(stock, ours, explanation.engine, exactness, dtype)


def runs_of(loader: Any, count: int) -> Runs:
    """Raises TypeError for what is not a loader."""
    for _ in range(4):  # A Learner, fastai's DataLoaders, and the wrappers of Accelerate and timm.
        own = getattr(loader, "__dict__", {})
        inner = next((own[x] for x in ("dls", "dl", "base_dataloader", "loader") if x in own), None)
        if isinstance(loader, data.Dataset):
            break
        loader = own["loaders"][0] if "loaders" in own else loader if inner is None else inner
    if isinstance(loader, data.DataLoader):
        return _TorchRuns(loader, count).runs()
    if (load := sys.modules.get("fastai.data.load")) and isinstance(loader, load.DataLoader):
        return _fastai_runs(loader, count)
    raise TypeError(
        f"loader is of type {type(loader).__name__}. Give a DataLoader of torch's, fastai's or "
        "fastload's."
    )


def _collect(batches: Iterator[Any], sizes: list[int | None]) -> Batches:
    result: Batches = []
    for size in sizes:
        try:
            result.append(samples_of(next(batches), size))
        except StopIteration:
            break
        except Exception as error:
            result.append(error.with_traceback(None))
    return result


class _TorchRuns:
    def __init__(self, loader: Any, count: int) -> None:
        loader_state = vars(loader).get("_fastload")
        self._loader = loader
        self._given = {**(loader_state.given(loader) if loader_state else {}), "on_error": "raise"}
        self._sampling: dict[str, Any]
        if isinstance(loader.dataset, data.IterableDataset):
            size = loader.batch_size and min(loader.batch_size, _MOST_IN_A_BATCH)
            self._sampling, self._sizes = {"batch_size": size}, [size] * count
        elif loader._auto_collation:
            batches = [[*x][:_MOST_IN_A_BATCH] for x in self._first_indices(count)]
            self._sampling, self._sizes = {"batch_sampler": batches}, [*map(len, batches)]
        else:
            indices = self._first_indices(count)
            self._sampling, self._sizes = {"batch_size": None, "sampler": indices}, [None] * count
        # In a worker, each run starts from the dataset as it is now, and leaves it so.
        self._workers = int(not multiprocessing.current_process().daemon)

    def _first_indices(self, count: int) -> list[Any]:
        """From a copy of the sampler, so that the loader's next epoch stays as it was."""
        loader = self._loader
        try:
            sampler = copy.deepcopy(loader._index_sampler, {id(loader.dataset): loader.dataset})
        except TypeError:  # It holds a generator, or a handle.
            sampler = range(len(loader.dataset))
            if loader._auto_collation:
                sampler = data.BatchSampler(sampler, loader.batch_size or _MOST_IN_A_BATCH, False)
        with seeds.as_in_a_worker(0):
            return [*itertools.islice(sampler, count)]

    def runs(self) -> Runs:
        dataset = unwrapped(self._loader.dataset)[0]
        expected = self._run(self._built(StockLoader, dataset))
        needs_this_process = not self._loader.num_workers and all(
            isinstance(x, Exception) for x in expected
        )
        if needs_this_process:  # As code that uses CUDA does.
            self._workers = 0
            expected = self._run(self._built(StockLoader, dataset))
        pins = self._loader.pin_memory
        ours = self._built(DataLoader, self._loader.dataset, pin_memory=pins, **self._given)
        return _beside(expected, ours, lambda: self._run(ours), ours._fastload.options(ours).dtype)

    def _built(self, kind: type[Any], dataset: Any, **options: Any) -> Any:
        loader = self._loader
        if self._workers:
            context = loader.multiprocessing_context if loader.num_workers else "fork"
            init = loader.worker_init_fn if loader.num_workers else None
            options.update(num_workers=1, multiprocessing_context=context, worker_init_fn=init)
        return kind(
            dataset,
            collate_fn=loader.collate_fn,
            generator=torch.Generator().manual_seed(_SEED),
            **self._sampling,
            **options,
        )

    def _run(self, loader: Any) -> Batches:
        with seeds.as_in_a_worker(_SEED), warnings.catch_warnings():
            warnings.simplefilter("ignore")  # They are for the loader's own epoch to give.
            return _collect(iter(loader), self._sizes)


def _fastai_runs(given: Any, count: int) -> Runs:
    """Up to the batch transforms, which fastload leaves to fastai."""
    from fastload._integrations.fastai.data.loader import accelerated

    dl = accelerated(given, {"on_error": "raise"})
    size = min(dl.bs or 1, _MOST_IN_A_BATCH, dl.n)
    indices = [*range(0, dl.n, max(dl.n // (size * count), 1))][: size * count]
    chunks = [indices[i : i + size] for i in range(0, len(indices), size)]
    dl.bs, dl.drop_last, dl.fake_l.num_workers = dl.bs and size, False, 0

    def run(kind: Any) -> Batches:
        with seeds.as_in_a_worker(_SEED), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            kind.before_iter(dl)
            batches = map(lambda chunk: next(kind.create_batches(dl, iter(chunk))), chunks)  # noqa: C417
            return _collect(batches, [dl.bs and len(chunk) for chunk in chunks])

    try:  # Apart, so that a transform with a generator of its own draws the same for both.
        stock = in_a_child(lambda: run(dl._stock), None)
    except NoAnswer:
        stock = run(dl._stock)
    return _beside(stock, dl, lambda: run(type(dl)), dl._loader_state.checked.dtype)
