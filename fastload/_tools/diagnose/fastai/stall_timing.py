"""Puts a stopwatch into a Learner for the training part of one epoch."""

import copyreg
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fastai.callback.core import Callback
from fastai.callback.hook import Hook, Hooks
from fasttransform import Pipeline

from fastload._tools.diagnose.page import WAITING
from fastload._tools.diagnose.stopwatch import Stopwatch

TRANSFORMS, FORWARD, BACKWARD, OPTIMISER = "batch transforms", "forward", "backward", "optimiser"
LOOP = "fastai's loop"
STAGES = (WAITING, TRANSFORMS, FORWARD, BACKWARD, OPTIMISER, LOOP)

# What the Learner does after each event of a step. The loss counts as a part of the forward pass.
_AFTER = {
    "before_batch": FORWARD,
    "after_pred": FORWARD,
    "after_loss": LOOP,
    "before_backward": BACKWARD,
    "after_cancel_backward": LOOP,
    "after_backward": LOOP,
    "before_step": OPTIMISER,
    "after_cancel_step": LOOP,
    "after_step": OPTIMISER,
    "after_cancel_batch": LOOP,
    "after_batch": WAITING,
}


@dataclass
class _Proxy:
    """A function that is pickled as the one that it replaces, since an error skips the clean-up."""

    original: Callable[..., Any]
    replacement: Callable[..., Any]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.replacement(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, ((self.original,), 0)


class Timing:
    """It takes itself out at the first event that is not a step's."""

    def __init__(self, learn: Any, watch: Stopwatch, own: Callback) -> None:
        self._learn = learn
        self._watch = watch
        self._own = own
        self._undo: list[Callable[[], object]] = []
        self._unhook: list[Callable[[], object]] = []
        self._replace_dispatch()
        dl = learn.dl
        pipeline = vars(vars(dl).get("dl", dl)).get("after_batch")  # DistributedDL wraps one.
        if isinstance(pipeline, Pipeline):
            self._time_pipeline(pipeline)
        watch.start(WAITING)

    def _replace_dispatch(self) -> None:
        own, had = vars(self._learn), vars(self._learn).get("_call_one")
        own["_call_one"] = _Proxy(self._learn._call_one, self._dispatch)
        self._undo.append(lambda: own.update(_call_one=had) if had else own.pop("_call_one"))

    def _time_pipeline(self, pipeline: Any) -> None:
        """It keeps its identity and its type, on which fastai and fastload both depend."""
        base, watch = type(pipeline), self._watch

        def call(self: Any, batch: Any) -> Any:
            with watch.section(TRANSFORMS):
                return base.__call__(self, batch)

        def reduce(self: Any, protocol: int) -> tuple[Any, ...]:
            return copyreg._reconstructor, (base, object, None), vars(self)  # type: ignore[attr-defined]

        pipeline.__class__ = type(
            base.__name__, (base,), {"__call__": call, "__reduce_ex__": reduce}
        )
        self._undo.append(lambda: setattr(pipeline, "__class__", base))

    def _dispatch(self, event: str) -> None:
        if event not in _AFTER or not self._learn.training:
            _run(self._unhook)
            _run(self._undo)
            return self._learn._call_one(event)  # type: ignore[no-any-return]
        self._watch.switch(LOOP)
        callbacks = self._learn.cbs.sorted("order")
        for callback in callbacks:
            if callback is self._own or not _handles(callback, event):
                callback(event)
                continue
            with self._watch.section(type(callback).__name__):
                callback(event)
        if event == "before_batch":  # With `every`, a callback's hooks are new in each step.
            for callback in callbacks:
                self._time_hooks(callback)
        if event == "after_batch":
            _run(self._unhook)
            self._watch.lap(WAITING)
        else:
            self._watch.switch(_AFTER[event])

    def _time_hooks(self, callback: Any) -> None:
        """They run inside the model, and their time is their callback's."""
        for value in vars(callback).values():
            hooks = (
                value if isinstance(value, Hooks) else [value] if isinstance(value, Hook) else []
            )
            for hook in hooks:
                table = hook.hook.hooks_dict_ref()
                if table is not None and hook.hook.id in table:
                    self._time_hook(table, hook.hook.id, type(callback).__name__)

    def _time_hook(self, table: dict[int, Any], key: int, name: str) -> None:
        original = table[key]

        def timed(*arguments: Any) -> Any:
            with self._watch.section(name):
                return original(*arguments)

        table[key] = _Proxy(original, timed)
        self._unhook.append(lambda: key in table and table.update({key: original}))


def _handles(callback: Any, event: str) -> bool:
    kind = type(callback)
    return hasattr(kind, event) or event in vars(callback) or kind.__call__ is not Callback.__call__


def _run(actions: list[Callable[[], object]]) -> None:
    while actions:
        actions.pop()()
