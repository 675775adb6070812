"""From the parts of a fastai step to a culprit, advice and a page."""

from collections.abc import Iterator
from dataclasses import dataclass

from fastload._tools.diagnose import verdict
from fastload._tools.diagnose.advice import COSTLY_STATS, OUR_ACTIVATION_STATS
from fastload._tools.diagnose.fastai.stall_timing import STAGES, TRANSFORMS
from fastload._tools.diagnose.page import WAITING, Advice, Breakdown, Page, Panel, Span, duration

_LEAST_SECONDS = 0.002  # Any callback is a large share of a tiny model's step.
_COSTLY_CALLBACK, _COSTLY_TRANSFORMS = 0.1, 0.25


@dataclass(frozen=True)
class Training:
    """What the advice depends on, besides the times."""

    is_on_gpu: bool = False
    has_our_loader: bool = False
    stock_activation_stats: frozenset[str] = frozenset()  # The names of such callbacks.
    periodic: frozenset[str] = frozenset()  # Those that take `every`.


def in_order(seconds: dict[str, float]) -> dict[str, float]:
    """The stages as they run, and then the callbacks, the costliest first."""
    callbacks = sorted(seconds.keys() - {*STAGES}, key=seconds.__getitem__, reverse=True)
    return {name: seconds.get(name, 0.0) for name in (*STAGES, *callbacks)} if seconds else {}


def stalls(seconds: dict[str, float], training: Training) -> list[str]:
    """The parts that cost enough to be worth a change, the costliest first."""
    total = sum(seconds.values())

    def is_stall(name: str) -> bool:
        if name in training.stock_activation_stats:
            return seconds[name] >= COSTLY_STATS * total
        limits = {WAITING: verdict.WAITING, TRANSFORMS: _COSTLY_TRANSFORMS}
        if name in STAGES and name not in limits:
            return False
        return seconds[name] >= max(limits.get(name, _COSTLY_CALLBACK) * total, _LEAST_SECONDS)

    return sorted(filter(is_stall, seconds), key=seconds.__getitem__, reverse=True)


def page_of(
    steps: int, seconds: dict[str, float], recent: list[dict[str, float]], training: Training
) -> Page:
    if not steps:
        return Page("No steps yet", "Train with this callback, and then read it again.")
    total, found = sum(seconds.values()), stalls(seconds, training)
    summary = f"A training step takes {duration(total)}."
    for name in found:
        summary += f" Without {name} it would be at most {total / (total - seconds[name]):,.2f}x"
        summary += " as fast."
    groups = {name: _group(name) for name in seconds}
    clock = "the GPU's clock, so a wait that its queue hides is not counted"
    return Page(
        headline=f"Stall: {found[0]}" if found else "No stall",
        summary=summary,
        advice=tuple(_advice(name, seconds[name] / total, training) for name in found),
        breakdowns=(Breakdown("One training step", in_order(seconds), groups=groups),),
        timeline=(Panel(f"The latest {len(recent)} steps", [*_spans(recent)]),),
        note=f"The mean of {steps:,} steps{f', on {clock}' if training.is_on_gpu else ''}. "
        "A callback's time includes its hooks in the model.",
    )


def _advice(name: str, share: float, training: Training) -> Advice:
    if name == WAITING:
        text = f"The loop waits for data for {share:.0%} of a step."
        if training.has_our_loader:
            return Advice(f"{text} Find out why.", "print(fastload.diagnose(learn.dls, step))")
        return Advice(
            f"{text} Try fastload's loaders. fastload.diagnose(dls, step) finds the cause.",
            "learn.dls = fastload.fastai.wrap_dls(learn.dls)",
        )
    if name == TRANSFORMS:
        text = f"batch_tfms take {share:.0%} of a step."
        if not training.is_on_gpu:
            return Advice(f"{text} They are meant for a GPU. On the CPU, use fewer or smaller.")
        return Advice(
            f"{text} If they are fastai's aug_transforms, try fastload's.",
            "from fastload.fastai import aug_transforms",
        )
    text = f"{name} takes {share:.0%} of a step, which no loader can make up for."
    if name in training.stock_activation_stats:
        return Advice(f"{text} {OUR_ACTIVATION_STATS.text}", OUR_ACTIVATION_STATS.code)
    if name in training.periodic:
        return Advice(f"{text} Run it less often.", f"{name}(..., every=20)")
    return Advice(f"{text} Run it less often, or remove it.", f"learn.remove_cb({name})")


def _group(name: str) -> str:
    return name if name in (WAITING, TRANSFORMS) else "model" if name in STAGES else "callbacks"


def _spans(steps: list[dict[str, float]]) -> Iterator[Span]:
    now = 0.0
    for step in steps:
        groups = dict.fromkeys((WAITING, TRANSFORMS, "model", "callbacks"), 0.0)
        for name, seconds in step.items():
            groups[_group(name)] += seconds
        for name, seconds in groups.items():
            yield Span(now, now + seconds, name)
            now += seconds
