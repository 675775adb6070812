"""diagnose, and its report."""

import functools
import inspect
import math
import os
from collections.abc import Callable
from numbers import Real
from pathlib import Path
from typing import Any

from fastload._tools.diagnose import learner, markup
from fastload._tools.diagnose.experiment import measure
from fastload._tools.diagnose.findings import page_of
from fastload._tools.diagnose.page import Page
from fastload._tools.diagnose.subject import is_fastais, subject_of
from fastload._tools.diagnose.text import as_text
from fastload._tools.diagnose.verdict import Bottleneck, Verdict, judge


class Diagnosis:
    """What limits a training loop. `str()` gives the evidence, and a notebook shows charts too.

    Attributes:
        bottleneck: "storage", "cpu" (decoding, transforms, too few workers), "transfer" (to the
            GPU), or "step" where input is not the limit.
        max_speedup: How many times as fast the loop would be if input cost nothing.
        advice: What to change, the most promising first. Empty for a healthy run.
    """

    def __init__(self, verdict: Verdict, page: Page) -> None:
        self.bottleneck: Bottleneck = verdict.bottleneck
        self.max_speedup: float = verdict.max_speedup
        self.advice: list[str] = [*map(str, page.advice)]
        self._page = page

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the report as one HTML file, and returns its path."""
        return markup.save(self._page, path)

    def __repr__(self) -> str:
        return as_text(self._page)

    def _repr_html_(self) -> str:
        return markup.as_html(self._page)


def diagnose(
    loader: Any, step: Callable[[Any], object] | None = None, *, seconds: float = 3.0
) -> Diagnosis:
    """Finds what limits a training loop, by timing the loader alone, the step alone, and both.

    **`step` is called for real**, many times on one batch, so it trains whatever model it holds.
    The global random generators and the loader's next epoch are left as they were.

    Args:
        loader: torch's, fastload's or fastai's loader, or any other iterable of batches. A fastai
            Learner needs no `step`: a copy of it takes the steps, and it is left as it was.
        step: The body of the training loop. It takes one batch, as the loader gives it.
        seconds: The time for each of the three timings. Distributed ranks, which must take the
            same number of steps, time 48 batches instead.
    """
    if is_fastais(loader, "fastai.learner", "Learner"):
        if step is None:
            return learner.within_a_fit(loader, functools.partial(_diagnose, seconds, True))
        loader = loader.dls
    return _diagnose(seconds, False, loader, step)


def _diagnose(seconds: float, is_a_copy: bool, loader: Any, step: Any) -> Diagnosis:
    subject = subject_of(loader)
    step = _checked(step)
    if isinstance(seconds, bool) or not isinstance(seconds, Real) or not 0 < seconds < math.inf:
        raise ValueError(f"seconds={seconds!r} is not valid. Use a number above 0.")
    found, calls = measure(subject, step, float(seconds))
    verdict = judge(found)
    return Diagnosis(verdict, page_of(found, verdict, None if is_a_copy else calls))


def _checked(step: Callable[[Any], object] | None) -> Callable[[Any], object]:
    fix = "Give a function of one batch, such as `def step(batch): images, labels = batch; ...`."
    if step is None:
        raise TypeError(f"step is missing, and only a fastai Learner has its own. {fix}")
    if not callable(step):
        raise TypeError(f"step is of type {type(step).__name__}, which cannot be called. {fix}")
    try:
        inspect.signature(step, follow_wrapped=False).bind(None)
    except TypeError:
        raise TypeError(f"step does not take exactly one argument. {fix}") from None
    except ValueError:  # Some built-in functions have no signature.
        pass
    return step
