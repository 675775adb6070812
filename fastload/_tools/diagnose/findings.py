"""Puts measurements and their verdict into words and charts."""

import statistics
from collections.abc import Iterator

from fastload import _core
from fastload._tools.diagnose.advice import DOMINANT, advise
from fastload._tools.diagnose.measurements import GpuFacts, Measurements, Phase, Profile
from fastload._tools.diagnose.page import WAITING, Breakdown, Curve, Page, Panel, Span, duration
from fastload._tools.diagnose.verdict import Cause, Verdict

_LISTED = 5
_SUMMARIES = {
    Cause.STORAGE: "The loop waits for a loader that is itself waiting for its data.",
    Cause.WORK: "The loop waits for a loader that is busy decoding and transforming.",
    Cause.OPENING: "The loader keeps up within an epoch, but the loop waits at the start of each.",
    Cause.CROWDING: "The loader keeps up, but it takes cores that the step needs.",
    Cause.TRANSFER: "Copying batches to the GPU holds the loop back.",
    Cause.CPU_STEP: "Input is not the limit. The step sets the pace, and uses no GPU.",
    Cause.FULL_GPU: "Input is not the limit, and the GPU is full.",
    Cause.LIGHT_STEP: "Input is not the limit. The step is too light to fill the GPU.",
    Cause.SYNCHRONISING: "Input is not the limit. The step synchronises, so the GPU runs dry.",
    Cause.DATA_PARALLEL: "Input is not the limit. The step uses nn.DataParallel.",
    Cause.UNKNOWN_GPU_USE: "Input is not the limit. Whether the GPU is full could not be read.",
}


def page_of(found: Measurements, verdict: Verdict, calls: int | None) -> Page:
    """`calls` are those of the user's step. None if a copy of a Learner took them."""
    gain = f"Fixing input could make the loop at most {verdict.max_speedup:,.2f}x as fast."
    phases = {"Loader alone": found.loader, "Together": found.together, "Step alone": found.step}
    return Page(
        headline=f"Bottleneck: {verdict.bottleneck}",
        summary=f"{_SUMMARIES[verdict.cause]} {gain}",
        evidence=(*_speeds(found, verdict), *_machine(found), *_skipped(found.skipped)),
        advice=advise(found, verdict),
        breakdowns=tuple(x for x in _breakdowns(found, verdict) if x.parts),
        timeline=tuple(_panel(title, x) for title, x in phases.items() if x.marks),
        note="A copy of the Learner took the steps, so yours is as it was."
        if calls is None
        else f"step was called for real, {calls:,} times, so its changes to the model remain.",
    )


def _speeds(found: Measurements, verdict: Verdict) -> Iterator[str]:
    def pace(phase: Phase) -> str:
        samples = found.batch.samples
        rate = f", {samples / phase.period:,.0f} samples/s" if samples else ""
        return f"{duration(phase.period)} a batch{rate}"

    together, setup = found.together, found.setup
    yield f"The step alone, on one held batch: {pace(found.step)}."
    yield f"The loader alone: {pace(found.loader)}. The first took {duration(found.first_batch)}."
    waits = f"The loop waited {together.wait / together.period:.0%} of the time"
    if together.opening > together.period / 100:
        waits += f", {together.opening / together.wait:.0%} of that for an epoch's first batch"
    yield f"Together: {pace(together)}. {waits}."
    makers = [f"the {setup.engine} engine"] * setup.is_native
    makers += [f"threads={setup.threads}"] * bool(found.loader.stages)
    if setup.library and (found.workers_busy is not None or not found.loader.stages):
        makers.append(f"num_workers={setup.workers}")
    yield (
        f"Alone, the loader used {found.loader.usage.cores:.1f} of {setup.cores} cores"
        + (f" ({', '.join(makers)})" if makers else "")
        + f", and was blocked for {verdict.blocked:.0%} of its time."
    )
    if found.loader.read_latency >= _core.Latency.SLOW_SECONDS:
        yield (
            f"Storage: {duration(found.loader.read_latency)} for each file, with "
            f"{found.loader.reads_under_way:.1f} reads under way on average."
        )


def _machine(found: Measurements) -> Iterator[str]:
    if readings := found.together.readings:
        cpu, disk, network = (
            statistics.fmean(getattr(x, name) for x in readings)
            for name in ("cpu", "disk", "network")
        )
        yield (
            f"The whole machine, with both running: CPU {cpu:.0%}, memory "
            f"{max(x.memory for x in readings):.0%}, {disk / 1e6:,.1f} MB/s from disks and "
            f"{network / 1e6:,.1f} MB/s from the network."
        )
    if found.gpu:
        yield from _gpu(found, found.gpu)


def _gpu(found: Measurements, gpu: GpuFacts) -> Iterator[str]:
    alone, together = found.step.gpu, found.together.gpu
    if alone is None or together is None:
        use = f"had {gpu.backlog:.0%} of a step left to do when step returned"
        use += f"; {gpu.nvml_error}" if gpu.nvml_error else ""
    else:
        use = f"was busy {alone:.0%} of the time with the step alone, and {together:.0%} together"
    yield f"{gpu.name} {use}. Its memory is {gpu.memory:.0%} full."
    if found.batch.is_on_gpu:
        yield f"Batches arrive on the GPU. Uploading one as uint8 takes {duration(gpu.upload)}."
    else:
        memory = "pinned" if found.batch.is_pinned else "pageable"
        size = f"{found.batch.bytes / 1e6:,.1f} MB"
        yield f"Uploading a batch ({size} of {memory} memory) takes {duration(gpu.upload)}."
    if gpu.synchronisations:
        lines = ", ".join(f"{n} in {line}" for line, n in [*gpu.synchronisations.items()][:_LISTED])
        yield f"Synchronisations in a step: {sum(gpu.synchronisations.values())} ({lines})."


def _skipped(skipped: dict[str, str]) -> Iterator[str]:
    for name, error in [*skipped.items()][:_LISTED]:
        yield f"Skipped {name} ({error})."
    if len(skipped) > _LISTED:
        yield f"Skipped {len(skipped) - _LISTED:,} more files."


def _breakdowns(found: Measurements, verdict: Verdict) -> Iterator[Breakdown]:
    losses, period = verdict.losses, found.together.period
    lost = {"uploading": losses.uploading, "sharing cores with the loader": losses.crowding}
    turn = {WAITING: losses.waiting, **{name: x for name, x in lost.items() if x > period / 100}}
    turn["step"] = period - sum(turn.values())
    yield Breakdown("One turn of the loop", turn)
    profile = found.loader_profile
    if found.loader.stages and profile.share_of("user") < DOMINANT:
        yield Breakdown("A batch in the loader, over all threads", found.loader.stages)
    else:
        yield Breakdown("The loader's time", _largest(profile), is_timed=False)
    yield Breakdown("The step's time on the host", _largest(found.step_profile), is_timed=False)


def _largest(profile: Profile) -> dict[str, float]:
    parts = {spot.name: x for spot, x in [*profile.shares.items()][:_LISTED] if x >= 0.01}
    rest = 1 - sum(parts.values())
    return {**parts, "the rest": rest} if parts and rest >= 0.01 else parts


def _panel(title: str, phase: Phase) -> Panel:
    start = phase.marks[0].asked
    spans = [Span(x.asked - start, x.got - start, WAITING) for x in phase.marks]
    spans += [Span(x.got - start, x.done - start, "step") for x in phase.marks]

    def curve(name: str, scale: float, unit: str) -> Curve:
        values = ((x.time - start, getattr(x, name)) for x in phase.readings)
        return Curve([(time, value * scale) for time, value in values if value is not None], unit)

    curves = {
        "GPU": curve("gpu", 100, "%"),
        "CPU": curve("cpu", 100, "%"),
        "Memory": curve("memory", 100, "%"),
        "Disk": curve("disk", 1e-6, "MB/s"),
        "Network": curve("network", 1e-6, "MB/s"),
    }
    return Panel(title, spans, {name: x for name, x in curves.items() if x.points})
