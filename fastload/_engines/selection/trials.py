"""Finds how engines do with a loader on its GPU: from what is remembered, or else by a trial."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fastload._engines.selection import child, verdicts
from fastload._engines.selection.candidates import Candidates
from fastload._engines.selection.sample import areas
from fastload._engines.selection.verdicts import Verdict, VerdictFile

# The hybrid engine comes early, since a fault of its kernels rules out the engines that share them.
_ORDER = "cpu", "hybrid", "nvjpeg", "dali"


class Trials:
    def __init__(self, candidates: Candidates) -> None:
        self._candidates = candidates
        self.place = verdicts.place_for(candidates.cuda)
        self.has_run = False  # Otherwise every verdict was remembered.
        self.warning_log: list[str] = []
        self._refusal: str | None = None  # Why there can be no child.

    def verdicts(
        self, names: Sequence[str], is_timed: bool = False, retries_faults: bool = False
    ) -> dict[str, Verdict]:
        with verdicts.opened(self.place) as file:
            known = file.workloads.setdefault(self._workload(), {})
            for name in file.unfinished:
                known[name] = Verdict(cause="its trial ended an earlier run", is_fault=True)

            def is_open(name: str) -> bool:
                if name not in known:
                    return True
                if known[name].cause:
                    return retries_faults
                return is_timed and not known[name].rate

            if wanted := [name for name in _ORDER if name in names and is_open(name)]:
                self.has_run = True
                self._run(wanted, is_timed, known, file)
            return {name: known[name] for name in names}

    def is_news(self, fault: Verdict) -> bool:
        """Whether no notice has yet been given of this on the machine."""
        with verdicts.opened(self.place) as file:
            return file.is_news(str(fault.cause))

    def _run(
        self, names: list[str], is_timed: bool, known: dict[str, Verdict], file: VerdictFile
    ) -> None:
        with contextlib.ExitStack() as stack:
            process, is_auto = None, self._candidates.config.name == "auto"
            for name in names:
                kernels = known.get("hybrid", Verdict())
                if is_auto and kernels.is_fault and self._candidates.needs_kernels(name):
                    known[name] = kernels
                    continue
                if not (process and process.is_sound):
                    stack.close()
                    process = self._child(stack, file)
                if process:
                    known[name] = process.try_engine(name, is_timed)
                    file.unfinished.discard(name)
                else:
                    known[name] = self._here(name, is_timed, file)

    def _child(self, stack: contextlib.ExitStack, file: VerdictFile) -> child.Child | None:
        if self._refusal:
            return None
        try:
            return stack.enter_context(child.started(self._candidates))
        except child.NoChild as error:
            self._refusal = str(error)
        if file.is_news("no child"):
            self.warning_log.append(
                f"No second process can use {self._candidates.cuda.device}, as in exclusive-"
                f"process mode ({self._refusal}). So engines are tried in this one. If one ends "
                "it, the next run leaves that engine out."
            )
        return None

    def _here(self, name: str, is_timed: bool, file: VerdictFile) -> Verdict:
        if name == "cpu":
            return self._candidates.try_engine(name, is_timed)
        file.unfinished.add(name)
        try:
            if not file.save() and self._candidates.config.name == "auto":
                cause = f"it cannot be tried safely unless {self.place.parent} can be written"
                return Verdict(cause=cause, is_fault=True, may_pass=True)
            verdict = self._candidates.try_engine(name, is_timed)
        except KeyboardInterrupt:
            file.unfinished.discard(name)
            raise
        self._require_sound_context(name, verdict)
        file.unfinished.discard(name)
        return verdict

    def _require_sound_context(self, name: str, verdict: Verdict) -> None:
        try:
            self._candidates.cuda.drain()
        except RuntimeError:
            raise RuntimeError(
                f"The trial of fastload's {name} engine has broken this process's CUDA context: "
                f"{verdict.cause}. Run the script again, and engine='auto' will leave it out."
            ) from None

    def _workload(self) -> str:
        """A digest of the compiled transforms, the settings and the kind of data."""
        config, sample = self._candidates.config, self._candidates.sample
        records, sizes = sample.sources.records, areas(self._candidates.few[1])
        kinds = [] if records is None else np.unique(records["kind"][sample.rows]).tolist()
        suffixes = {Path(str(sample.file(i))).suffix.lower() for i in range(len(sample.rows))}
        return verdicts.digest(
            (
                (config.threads, config.batch_size),
                (config.transforms, config.approximate_decode, config.has_steps and config.size),
                (config.output_spec.dtype, config.output_spec.channels_last),
                (kinds, int(np.median(sizes) if len(sizes) else 0).bit_length(), sorted(suffixes)),
            )
        )
