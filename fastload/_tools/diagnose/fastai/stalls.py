"""StallReport."""

import copy
import os
from pathlib import Path
from typing import Any

from fastai.callback import hook as fastai_hooks
from fastai.callback.core import Callback

from fastload._integrations.fastai.activations import ActivationStats
from fastload._runtime.cores import rank_and_world
from fastload._tools.diagnose import markup
from fastload._tools.diagnose.fastai import stall_findings as findings
from fastload._tools.diagnose.fastai.stall_timing import Timing
from fastload._tools.diagnose.page import Page
from fastload._tools.diagnose.stopwatch import GpuClock, HostClock, Stopwatch
from fastload._tools.diagnose.text import as_text


class StallReport(Callback):
    """Splits a training step into waiting for data, batch transforms, forward, backward, the
    optimiser and each callback, and names what is costly.

    It prints its report when a fit ends. `learn.stall_report` keeps that of the latest fit, also
    after `fit(cbs=StallReport())`. It adds no synchronisation, and an export does not need it.
    """

    order = 1000  # So that its timing starts after every other callback's before_train.

    def __init__(self) -> None:
        super().__init__()
        self._watch = Stopwatch(HostClock())
        self._training = findings.Training()
        self._has_trained = False  # In this fit, which may be only a prediction.

    @property
    def name(self) -> str:
        # fastai deletes the attribute of this name when it removes a callback, as fit() does.
        return "stall_report" if self.learn is not None else "removed_stall_report"

    @property
    def seconds(self) -> dict[str, float]:
        """The mean time of each part of a step. A callback is under its class's name."""
        return findings.in_order(self._watch.results()[1])

    @property
    def culprit(self) -> str | None:
        """The costliest key of `seconds` that is worth a change. None for a healthy run."""
        return next(iter(findings.stalls(self.seconds, self._training)), None)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the report as one HTML file, and returns its path."""
        return markup.save(self._page(), path)

    def before_fit(self) -> None:
        self._has_trained = False

    def before_train(self) -> None:
        if hasattr(self.learn, "lr_finder"):
            return
        if not self._has_trained:
            device = next(self.learn.model.parameters()).device
            self._watch = Stopwatch(GpuClock(device) if device.type == "cuda" else HostClock())
            self._training = _training(self.learn, is_on_gpu=device.type == "cuda")
            self._has_trained = True
        Timing(self.learn, self._watch, self)

    def after_fit(self) -> None:
        if self._has_trained and rank_and_world()[0] == 0:
            print(self)

    def _page(self) -> Page:
        return findings.page_of(*self._watch.results(), self._training)

    def __str__(self) -> str:
        return as_text(self._page())

    def _repr_html_(self) -> str:
        return markup.as_html(self._page())

    def __deepcopy__(self, memo: dict[int, Any]) -> "StallReport":
        result = memo[id(self)] = StallReport()
        result.__dict__["learn"] = copy.deepcopy(self.learn, memo)
        return result

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return Callback, ()


def _training(learn: Any, is_on_gpu: bool) -> findings.Training:
    def names(kind: type, but: type | tuple[()] = ()) -> frozenset[str]:
        found = (x for x in learn.cbs if isinstance(x, kind) and not isinstance(x, but))
        return frozenset(type(x).__name__ for x in found)

    return findings.Training(
        is_on_gpu,
        has_our_loader=hasattr(type(vars(learn.dl).get("dl", learn.dl)), "_stock"),
        stock_activation_stats=names(fastai_hooks.ActivationStats, but=ActivationStats),
        periodic=names(fastai_hooks.HookCallback),
    )
