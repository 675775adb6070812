"""The loader under test, whichever library it is from."""

import contextlib
import itertools
import sys
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from torch.utils import data

from fastload._compile.datasets.tree import innermost
from fastload._device import cuda
from fastload._integrations.install import switch
from fastload._loader import DataLoader
from fastload._pipeline.config import Options
from fastload._pipeline.explanation import Explanation
from fastload._pipeline.state import snapshot
from fastload._pipeline.wrapping import unwrapped
from fastload._runtime import seeds
from fastload._runtime.cores import default_threads
from fastload._runtime.stats import Stats
from fastload._runtime.warning_log import is_library
from fastload._tools.diagnose import sizes
from fastload._tools.diagnose.measurements import Setup
from fastload._tracing.profile import SAMPLES_FOR_A_VERDICT

_MOST = 0.9
# Their datasets run the transforms that the user has given them.
_TAKE_TRANSFORMS = "torch", "torchvision", "timm", "datasets", "fastload"


def is_fastais(value: Any, module: str, name: str) -> bool:
    """It does not import fastai, which takes seconds."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


def subject_of(loader: Any) -> "Subject":
    """Raises TypeError."""
    if is_fastais(loader, "fastai.data.core", "DataLoaders"):
        loader = loader.train
    if is_fastais(loader, "fastai.data.load", "DataLoader"):
        return FastaiSubject(loader)
    if isinstance(loader, data.DataLoader):  # Accelerate's claims to be the one within it.
        return TorchSubject(vars(loader).get("base_dataloader", loader))
    if not isinstance(loader, Iterable) or isinstance(loader, str | bytes):
        raise TypeError(
            f"loader is of type {type(loader).__name__}, which gives no batches. Give a DataLoader."
        )
    # DALI's iterators are their own iterables, and start again by themselves.
    if isinstance(loader, Iterator) and not hasattr(loader, "reset"):
        raise TypeError("loader is an iterator, which would be used up. Give the loader itself.")
    return Subject(loader)


class Subject:
    """Any iterable of batches."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.workers = 0
        self.backlog = 2  # The batches that it may have ready.

    def setup(self, has_gpu: bool) -> Setup:
        has_idle_gpu = not has_gpu and cuda.available()
        return Setup(
            default_threads(), workers=self.workers, has_idle_gpu=has_idle_gpu, **self._settings()
        )

    def _settings(self) -> dict[str, Any]:
        return {"library": None}

    def stats(self) -> Stats | None:
        return None

    def early_steps(self) -> dict[str, float]:
        """See Measurements."""
        return {}

    def _order(self) -> tuple[Any, Any]:
        """What holds the state behind the order of samples: a sampler, and a generator."""
        return self.loader, None

    @contextlib.contextmanager
    def borrowed(self) -> Iterator[None]:
        """Afterwards the next epoch, and the global generators, are as they would have been."""
        sampler, generator = self._order()
        saved = snapshot.take(sampler, generator)
        try:
            with snapshot.as_it_was(saved, sampler, generator):
                yield
        finally:
            snapshot.restore_samplers(saved, sampler, overrides_epoch=True)
            snapshot.restore_generators(saved, sampler, generator)

    def stop_workers(self) -> None:
        """For those that outlive an iterator."""


class TorchSubject(Subject):
    """It works on a copy, so the user's persistent workers and loaded state stay untouched."""

    def __init__(self, loader: Any) -> None:
        is_own = isinstance(loader, DataLoader)
        self._is_copy = is_own or type(loader).__iter__ is data.DataLoader.__iter__
        if self._is_copy:
            original, loader = loader, object.__new__(type(loader))
            vars(loader).update(vars(original), _iterator=None)
            if is_own:
                vars(loader).update(_fastload=original._fastload.on_loan())
        self._is_ours = is_own or switch.patch_loader(loader)
        super().__init__(loader)
        self.workers = loader.num_workers
        self.backlog = max(self.workers * (loader.prefetch_factor or 2), 3 * self._is_ours)

    def _settings(self) -> dict[str, Any]:
        loader = self.loader
        settings = {"library": "torch", "is_persistent": loader.persistent_workers}
        if not self._is_ours:
            return {**settings, **_prospects(self._explain_ours)}
        return {**settings, **_our_settings(self, loader._fastload.options(loader))}

    def _explain_ours(self) -> Explanation:
        loader = self.loader
        shared = ("num_workers", "collate_fn", "worker_init_fn", "multiprocessing_context")
        keywords = {name: getattr(loader, name) for name in shared}
        if loader.batch_size is None and loader.batch_sampler is not None:
            keywords["batch_sampler"] = loader.batch_sampler
        else:
            keywords["batch_size"] = loader.batch_size
        ours = DataLoader(loader.dataset, device="cpu", **keywords)
        if loader.batch_size and ours.explain().engine != "stock":
            _run_some_samples(ours)
        return ours.explain()

    def stats(self) -> Stats | None:
        return self.loader._fastload.stats() if self._is_ours else None

    def early_steps(self) -> dict[str, float]:
        dataset = unwrapped(self.loader.dataset)[0]
        module = type(innermost(dataset)[0]).__module__
        is_own = not is_library(getattr(sys.modules.get(module), "__file__", None) or "")
        can_move = is_own or module.partition(".")[0] in _TAKE_TRANSFORMS
        return sizes.early_steps(dataset) if can_move else {}

    def _order(self) -> tuple[Any, Any]:
        return self.loader._index_sampler, self.loader.generator

    def stop_workers(self) -> None:
        if self._is_copy:
            self.loader._iterator = None


class FastaiSubject(Subject):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        switch.patch_loader(loader)
        self._is_ours = "_loader_state" in vars(loader)
        self.workers = loader.fake_l.num_workers
        self.backlog = max(2 * self.workers, 3 * self._is_ours)

    def _settings(self) -> dict[str, Any]:
        from fastload._integrations.fastai.data.loader import accelerated

        if self._is_ours:
            return {
                "library": "fastai",
                **_our_settings(self, self.loader._loader_state.checked),
            }
        prospects = _prospects(lambda: accelerated(self.loader, {"engine": "auto"}).explain())
        return {"library": "fastai", **prospects}

    def stats(self) -> Stats | None:
        return self.loader.stats() if self._is_ours else None


def _our_settings(subject: Subject, options: Options) -> dict[str, Any]:
    explanation, stats = subject.loader.explain(), subject.stats()
    return {
        "engine": explanation.engine,
        **_prospects(lambda: explanation),
        "threads": options.threads or default_threads(),
        "has_cache": bool(options.cache or (stats and stats.cache_hits)),
        "is_cached": bool(stats and stats.cache_hits >= _MOST * max(stats.images, 1)),
    }


def _run_some_samples(loader: DataLoader[Any]) -> None:
    """Only batches show whether tracing a dataset pays."""
    states = seeds.get_states()
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "fastload")
            count = -(-SAMPLES_FOR_A_VERDICT // (loader.batch_size or 1))
            deque(itertools.islice(loader, count), maxlen=0)
    finally:
        seeds.set_states(states)


def _prospects(explain: Callable[[], Explanation]) -> dict[str, Any]:
    """What stands in fastload's way with this loader, and whether a cache would help."""
    try:
        explanation = explain()
    except Exception as error:  # A loader that is only imagined must not end the diagnosis.
        return {"obstacle": f"trying it raised {type(error).__name__}: {error}"}
    if explanation.engine != "stock":
        return {"gains_from_a_cache": explanation._gains_from_a_cache}
    return {"obstacle": str(explanation).splitlines()[0].partition("because ")[2].rstrip(".")}
