"""`fastload run --compare`: both loaders' speeds, and what limits the gain."""

import warnings
from dataclasses import dataclass
from typing import Any

from fastload._loader import DataLoader
from fastload._pipeline.iteration.shadow import stock_copy
from fastload._pipeline.loader_state import LoaderState
from fastload._pipeline.wrapping import unwrapped
from fastload._runtime.isolation import NoAnswer, in_a_child
from fastload._tools.diagnose.experiment import measure_alone
from fastload._tools.diagnose.measurements import Measurements
from fastload._tools.diagnose.subject import Subject, is_fastais, subject_of
from fastload._tools.diagnose.verdict import Cause, judge
from fastload._tracing.trace import KEPT

_SECONDS = 3.0
_NOTABLE = 0.15  # The share of the loader's time from which one place is named.
_OFTEN = 0.25  # Of the samples.
_STAGES = {"read": "reading files", "decode": "decoding", "transform": "the transforms"}


@dataclass(frozen=True)
class Comparison:
    """The speeds are in images a second, of each loader alone."""

    stock: float
    fastload: float
    limit: str

    def __str__(self) -> str:
        return (
            f"Alone, the stock loader gives {self.stock:,.0f} images/s and fastload "
            f"{self.fastload:,.0f}: {self.fastload / self.stock:.1f}x.\nThe limit is {self.limit}."
        )


def compare(loader: Any) -> Comparison:
    """Times copies of the loader, so that its next epoch stays as it was."""
    if not subject_of(loader).workers:
        try:  # Without workers, the samples would change this process's dataset.
            return in_a_child(lambda: _compare(loader), None)
        except NoAnswer:  # As where the loader uses CUDA.
            pass
    return _compare(loader)


def _compare(loader: Any) -> Comparison:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # They are for the loader's own epoch to give.
        stock, ours = map(subject_of, _copies(loader))
        theirs, found = measure_alone(stock, _SECONDS), measure_alone(ours, _SECONDS)
        stats = ours.stats()
        size = stats.images / stats.batches if stats and stats.batches else 1
        limit = _limit(found, ours)
    return Comparison(size / theirs.loader.period, size / found.loader.period, limit)


def _copies(loader: Any) -> tuple[Any, Any]:
    """The stock loader, and fastload's."""
    if is_fastais(loader, "fastai.data.load", "DataLoader"):
        from fastload._integrations.fastai.data.loader import accelerated

        return accelerated(loader, {"engine": "stock"}), accelerated(loader, {})
    ours = stock_copy(loader)
    ours.__class__ = DataLoader
    ours._fastload = LoaderState(ours, loader._fastload.given(loader))
    return stock_copy(loader, dataset=unwrapped(loader.dataset)[0]), ours


def _limit(found: Measurements, subject: Subject) -> str:
    setup, loader = found.setup, found.loader
    shares = found.loader_profile.shares.items()
    own = [x for x in shares if x[0].kind in ("user", "transform") and x[1] >= _NOTABLE]
    place = "".join(f"{spot.name}, with {share:.0%} of the time" for spot, share in own[:1])
    if setup.obstacle:
        return f"{place or 'the dataset'}. It runs as it is, because {setup.obstacle}"
    cause = judge(found).cause
    if cause == Cause.STORAGE and not place:
        return f"the storage, at {1000 * loader.read_latency:.1f} ms for each file"
    if profile := subject.loader.explain()._profile:
        for line, count in profile.early.most_common(2):
            if count >= _OFTEN * profile.samples and line != KEPT:  # The profiler keeps images.
                return f"{place or 'Python code'}. Pixels are needed at once by {line}"
    if place:
        return place
    if cause == Cause.OPENING:
        return "the start of each epoch, since the epochs are short"
    if not loader.stages:
        return f"the workers' share of {setup.cores} cores"
    stage = max(loader.stages, key=loader.stages.__getitem__)
    return f"{_STAGES.get(stage, stage)}, in {setup.threads} native threads"
