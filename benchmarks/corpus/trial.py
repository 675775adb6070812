"""Takes one case through both loaders: their batches must agree, and then they are timed."""

import importlib
import random
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils import data

import fastload
from benchmarks.corpus import compare
from benchmarks.corpus.fixtures import Case, Data

SAMPLES = 8  # In a draw.
FALLBACK_DRAWS = 6  # Where both sides run the same code, a few are enough.
FEWEST_DRAWS, MOST_DRAWS, DRAW_SECONDS = 24, 64, 3.0
FEWEST_EPOCHS, MOST_EPOCHS, EPOCH_SECONDS = 3, 7, 0.8


@dataclass
class Result:
    engine: str = "-"
    notice: str = ""
    verdict: str = "values not compared"
    milliseconds: tuple[float, float] | None = None  # For an image: stock's, and ours.

    @property
    def is_wrong(self) -> bool:
        return self.verdict.startswith("WRONG")

    @property
    def is_accelerated(self) -> bool:
        return self.engine != "stock" and not self.is_wrong

    @property
    def ratio(self) -> float:
        return self.milliseconds[0] / self.milliseconds[1] if self.milliseconds else 1.0


def _seed(number: int) -> None:
    random.seed(number)
    np.random.seed(number)
    torch.manual_seed(number)


def _loader(
    case: Case, is_ours: bool, workers: int = 0, cache: str | None = None, in_order: bool = False
) -> Any:
    """The training loader as the case has it, or `in_order` its first samples."""
    _seed(0)
    if case.fastai:
        names = importlib.import_module("fastload.fastai" if is_ours else "fastai.vision.all")
        loaders = case.fastai(names, {"num_workers": workers, "device": torch.device("cpu")})
        loader = (names.wrap_dls(loaders, cache=cache) if cache else loaders).train
        if in_order:
            loader.shuffle, loader.drop_last, loader.n = False, False, SAMPLES
        return loader
    arguments: dict[str, Any] = (
        case.arguments | {"num_workers": workers} | ({"cache": cache} if cache else {})
    )
    if in_order:
        arguments.update(sampler=range(SAMPLES), shuffle=False, drop_last=False)
    return (fastload.DataLoader if is_ours else data.DataLoader)(case.dataset, **arguments)


def _draws(case: Case, stock: Any, ours: Any, most: int) -> tuple[compare.Draws, compare.Draws]:
    expected, found, start = compare.Draws(), compare.Draws(), time.process_time()
    while (count := len(expected.skeletons)) < most:
        is_late = count >= FEWEST_DRAWS and time.process_time() - start > DRAW_SECONDS
        if is_late or (count == 4 and expected.is_deterministic()):
            break
        expected.add(list(stock), case.pairs)
    for _ in range(count):
        found.add(list(ours), case.pairs)
    return expected, found


def _verdict(case: Case, twin: Case, most: int) -> str:
    """A difference counts only if a second, independent set of draws shows one too."""
    stock, ours = _loader(case, False, in_order=True), _loader(twin, True, in_order=True)
    for attempt in (1, 2):
        _seed(attempt)
        draws = _draws(case, stock, ours, most)
        problem = compare.layout_difference(*draws)
        agree, text = (False, problem) if problem else compare.value_difference(*draws)
        if agree:
            return f"values agree ({text})"
    return f"WRONG: {text}"


def _survey(loader: Any) -> tuple[list[Any], list[int]]:
    batches = [(compare.skeleton(batch), compare.batch_length(batch)) for batch in loader]
    return [skeleton for skeleton, _ in batches], [length for _, length in batches]


def _timed(case: Case, loaders: tuple[Any, Any], images: int, workers: int) -> tuple[float, float]:
    """Milliseconds for each image, in the best of epochs that alternate between the two."""
    times: tuple[list[float], list[float]] = [], []
    clock = time.perf_counter if workers else time.process_time
    for loader in loaders if case.fastai else ():
        loader.after_batch = type(loader.after_batch)()
    while len(times[0]) < (FEWEST_EPOCHS if sum(times[0]) > EPOCH_SECONDS else MOST_EPOCHS):
        for loader, seconds in zip(loaders, times, strict=True):
            start = clock()
            for _ in loader:
                pass
            seconds.append(clock() - start)
    return 1000 * min(times[0]) / images, 1000 * min(times[1]) / images


def run_case(
    make: Callable[[Data], Case], inputs: Data, skip: str | None, workers: int, cache: str | None
) -> Result:
    result = Result()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        _seed(0)
        stock = _loader(case := make(inputs), False, workers)
        skeletons, lengths = _survey(stock)  # Also the warm-up.
        try:
            _seed(0)
            twin = make(inputs)  # So that fastload meets a dataset that nothing has read yet.
            found, found_lengths = _survey(ours := _loader(twin, True, workers, cache))
            result.engine = ours.explain().engine
            problem = compare.skeleton_difference(skeletons, found)
            if problem or lengths != found_lengths:
                result.verdict = f"WRONG: {problem or 'the batch sizes'}"
            if skip != "timing" and not result.is_wrong:
                result.milliseconds = _timed(case, (stock, ours), sum(lengths), workers)
            if skip != "values" and not result.is_wrong:
                most = FALLBACK_DRAWS if result.engine == "stock" else MOST_DRAWS
                result.verdict = _verdict(case, twin, most)
        except Exception as error:
            result.verdict = f"WRONG: raised {error!r}"
    warning_log = (str(warning.message) for warning in caught)
    result.notice = next((text for text in warning_log if text.startswith("fastload:")), "")
    return result
