"""Makes a loader and a step of a fastai Learner."""

import copy
from collections.abc import Callable
from typing import Any, TypeVar

import torch

T = TypeVar("T")

# These write files, show progress or load other weights.
_OUTWARD = tuple(
    f"fastai.callback.{name}"
    for name in ("progress", "tracker", "wandb", "tensorboard", "neptune", "comet", "azureml")
)


def within_a_fit(learn: Any, work: Callable[[Any, Callable[[Any], object]], T]) -> T:
    """Calls `work` with the training loader and a step. A copy of the Learner takes the steps."""
    from fastai.callback.core import Callback, CancelFitException

    shared = {id(x): x for x in (learn.dls, *learn.dls.loaders)}
    shared |= {id(x): x.detach() for x in vars(learn).values() if isinstance(x, torch.Tensor)}
    shared |= {id(x): Callback() for x in learn.cbs if type(x).__module__ in _OUTWARD}
    twin, results = copy.deepcopy(learn, shared), []

    def before_train(_: Any) -> None:
        twin.n_iter = len(twin.dl)
        results.append(work(twin.dl, lambda batch: twin.one_batch(0, batch)))
        raise CancelFitException

    with twin.no_logging():
        twin.fit(
            1, cbs=type("Diagnosing", (Callback,), {"order": 1000, "before_train": before_train})()
        )
    return results[0]
